//! Takes one request through the budgets to its server.

use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{Method, Response, StatusCode};
use tracekeep_genai::Termination;

use super::Http1Connection;
use super::destination::{Destination, RequestTarget, decline_h2c};
use super::download::{AfterResponse, Download};
use super::head::Http1Request;
use super::local::{BadProxyRequest, respond, respond_and_close};
use super::round_trip::RoundTrip;
use super::servers::OpenServer;
use super::upload::Upload;
use crate::proxy::call::{CallPlan, refusal};
use crate::proxy::dial::{AlpnOffer, DialError, DialTarget};
use crate::proxy::exchange::Exchange;
use crate::proxy::failure::{ConnectionAborted, FailureLog};

const CONTINUE: &[u8] = b"HTTP/1.1 100 Continue\r\n\r\n";

/// A request that has been read as far as its head.
struct PendingRequest {
    upload: Upload,
    /// True while the client waits to be told to send its body.
    awaits_continue: bool,
    /// True if the connection can outlast a response of ours.
    is_persistent: bool,
}

impl Http1Connection<'_> {
    pub(super) async fn forward(
        &mut self,
        mut request: Http1Request,
        target: &RequestTarget,
    ) -> Result<AfterResponse, ConnectionAborted> {
        let context = self.context;
        let proxy = &*context.proxy;
        let _in_progress = proxy.requests.token();
        let log = FailureLog::of(&target.server);
        let decoder = request.body();
        let is_ambiguous = request.is_ambiguous();
        let is_strict = (is_ambiguous || decoder.is_chunked())
            && proxy.is_enforced(&target.host, target.server.address.port);
        if is_ambiguous && is_strict {
            BadProxyRequest::Unenforceable
                .refuse(self.client, log)
                .await;
            return Err(ConnectionAborted);
        }

        let mut edit = self.destination.edit(&request, &target.server);
        if proxy.current_policy().plain_relay().is_none() {
            decline_h2c(&request.head.headers, &mut edit);
        }
        let expects_continue = request.expects_continue() && !decoder.is_done();
        let is_persistent = request.is_persistent();
        let call = if request.method == Method::CONNECT {
            Ok(CallPlan::default())
        } else {
            CallPlan::begin(context, target.take_head(&mut request))
        };
        let exchange = call.as_ref().ok().and_then(|call| call.exchange.clone());
        let mut pending = PendingRequest {
            upload: Upload::new(decoder, exchange),
            awaits_continue: expects_continue,
            is_persistent,
        };
        let mut call = match call {
            Ok(call) => call,
            Err(overloaded) => {
                let response = refusal(log, StatusCode::SERVICE_UNAVAILABLE, &overloaded);
                return self.answer(pending, response).await;
            }
        };

        self.session = call.session.take();
        if call.reads_ahead {
            self.read_ahead(&mut pending, log).await?;
        }
        if let Some(rejection) = self.ask_budgets(&call).await? {
            return self.answer(pending, rejection).await;
        }
        let mut added_usage = false;
        if call.wants_usage
            && !request.is_http10
            && let Some(length) = pending.upload.ask_for_usage()
        {
            edit.remove(TRANSFER_ENCODING);
            edit.remove(CONTENT_LENGTH);
            edit.add(&CONTENT_LENGTH, length.to_string().as_bytes());
            added_usage = true;
        }

        let exchange = call.exchange.as_ref();
        let mut server = match self.server_for(&target.server).await? {
            Ok(server) => server,
            Err(error) => return Err(self.fail_dial(pending.upload, exchange, &error, log).await),
        };
        let round_trip = RoundTrip {
            head: request.head.edited(&edit),
            upload: &mut pending.upload,
            download: Download {
                method: &request.method,
                exchange,
                log,
                has_continued: expects_continue && !pending.awaits_continue,
                added_usage,
                has_responded: false,
            },
            socket: context.socket,
            is_strict,
        };
        let after = round_trip.run(self.client, &mut server.stream).await?;
        self.servers.current = Some(server);
        Ok(after)
    }

    async fn read_ahead(
        &mut self,
        pending: &mut PendingRequest,
        log: FailureLog<'_>,
    ) -> Result<(), ConnectionAborted> {
        if pending.awaits_continue {
            pending.awaits_continue = false;
            let sent = self.client.send(CONTINUE).await;
            sent.map_err(|_| ConnectionAborted)?;
        }
        let buffer = self.context.proxy.queue.request_buffer();
        let read = pending.upload.read_ahead(self.client, buffer).await;
        read.map_err(|error| {
            log.debug("the client's request broke off", &error);
            ConnectionAborted
        })
    }

    /// Returns the response to give instead of the server's, if a route or a budget rejects the call.
    async fn ask_budgets(
        &mut self,
        call: &CallPlan,
    ) -> Result<Option<Response<String>>, ConnectionAborted> {
        let Some(exchange) = call.to_admit() else {
            return Ok(None);
        };
        tokio::select! {
            biased;
            admitted = exchange.admit(&self.context.proxy.admission) => Ok(admitted.err().map(|rejection| rejection.response())),
            () = self.context.wait_until_left(self.client) => Err(ConnectionAborted),
        }
    }

    /// Responds in the server's place. A client may not read until it has sent its whole request.
    async fn answer(
        &mut self,
        mut pending: PendingRequest,
        response: Response<String>,
    ) -> Result<AfterResponse, ConnectionAborted> {
        let is_read = !pending.awaits_continue && pending.upload.discard(self.client).await.is_ok();
        if is_read && pending.is_persistent {
            respond(self.client, response).await?;
            return Ok(AfterResponse::NextRequest);
        }
        respond_and_close(self.client, response).await;
        Ok(AfterResponse::Close)
    }

    /// Returns the connection to send a request over. The outer error is the client's leaving.
    async fn server_for(
        &mut self,
        server: &DialTarget,
    ) -> Result<Result<OpenServer, DialError>, ConnectionAborted> {
        let target = match &self.destination {
            Destination::PerRequest => server,
            Destination::Fixed(fixed) => fixed,
        };
        if let Some(open) = self.servers.take(target) {
            return Ok(Ok(open));
        }

        let dialer = &self.context.proxy.dialer;
        let first_hop = match (&self.destination, target.forwarding_proxy()) {
            (Destination::PerRequest, Some(proxy)) => DialTarget::direct(proxy.address.clone()),
            _ => target.clone(),
        };
        let dialing = Box::pin(dialer.dial(&first_hop, AlpnOffer::Http1));
        let log = FailureLog::of(target);
        let dialed = self
            .context
            .wait_for_dial(dialing, self.client, log)
            .await?;
        Ok(dialed.map(|dialed| OpenServer {
            target: target.clone(),
            stream: dialed.stream,
        }))
    }

    async fn fail_dial(
        &mut self,
        mut upload: Upload,
        exchange: Option<&Exchange>,
        error: &DialError,
        log: FailureLog<'_>,
    ) -> ConnectionAborted {
        log.dial_error(error);
        upload.read_rest_briefly(self.client).await;
        if let Some(exchange) = exchange {
            exchange.end(Termination::Broken(error.error_type()));
        }
        self.client.reset();
        ConnectionAborted
    }
}
