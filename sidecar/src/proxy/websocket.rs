//! Relays a WebSocket session with a model, a whole message at a time, and makes a call of each
//! response. Frames pass as they came, unless a call is refused.

mod calls;

use std::io;

use tokio::sync::Mutex;
use tracekeep_budget::Rejection;
use tracekeep_genai::{
    Format, ModelSession, RequestHead, SessionStep, Termination, UnreadableReason,
    WebSocketMessage, WebSocketReader, policy_close_frame, text_frame,
};

use self::calls::SessionCalls;
use super::client::ClientContext;
use super::failure::FailureLog;
use super::stream::{PeekableStream, PeekingHalf, SendingHalf};

/// A session whose handshake has been sent.
pub(super) struct PendingSession {
    pub(super) head: RequestHead,
    pub(super) session: ModelSession,
}

struct SessionRelay<'a> {
    context: &'a ClientContext,
    calls: SessionCalls<'a>,
    /// Both directions write here, since either may have to tell the client of a refusal.
    to_client: Mutex<SendingHalf<'a>>,
    is_enforced: bool,
}

#[derive(Debug, thiserror::Error)]
enum WebSocketError {
    #[error("the client's connection failed")]
    Client(#[source] io::Error),
    #[error("the server's connection failed")]
    Server(#[source] io::Error),
    #[error("the sidecar closed the session")]
    Refused,
}

/// Reads the messages of one direction.
struct MessageSource<'a> {
    stream: PeekingHalf<'a>,
    /// There is no reader once the frames have been unreadable, and bytes then pass as they come.
    reader: Option<WebSocketReader>,
}

enum Received {
    Message(WebSocketMessage),
    /// The frames can no longer be read. These bytes of them have been held back.
    Unreadable(UnreadableReason, Vec<u8>),
    Bytes(Vec<u8>),
    End,
}

pub(super) async fn relay(
    context: &ClientContext,
    pending: PendingSession,
    client: &mut PeekableStream,
    server: &mut PeekableStream,
    log: FailureLog<'_>,
) {
    let relayed = {
        let (from_client, to_client) = client.split();
        let (from_server, to_server) = server.split();
        let relay = SessionRelay {
            context,
            is_enforced: context
                .proxy
                .is_enforced(&pending.head.host, pending.head.port),
            calls: SessionCalls::new(context, pending),
            to_client: Mutex::new(to_client),
        };
        let relayed = tokio::try_join!(
            relay.pass_requests(MessageSource::new(from_client), to_server),
            relay.pass_responses(MessageSource::new(from_server)),
        );
        if let Err(WebSocketError::Server(_)) = relayed {
            relay.calls.end_all(Termination::CLOSED);
        }
        relayed
    };
    match relayed {
        Ok(_) => {}
        Err(WebSocketError::Refused) => {
            client.close().await;
            server.close().await;
        }
        Err(error) => {
            log.debug("a WebSocket broke off", &error);
            client.reset();
            server.reset();
        }
    }
}

impl SessionRelay<'_> {
    async fn pass_requests(
        &self,
        mut client: MessageSource<'_>,
        mut server: SendingHalf<'_>,
    ) -> Result<(), WebSocketError> {
        // The client's later messages may refer to the text of one that the server never got.
        let mut has_dropped_any = false;
        loop {
            let bytes = match client.next().await.map_err(WebSocketError::Client)? {
                Received::Message(message) if message.is_control() => message.wire,
                Received::Message(message) => {
                    let is_admitted = self.admit(&message).await?;
                    has_dropped_any |= !is_admitted;
                    match (is_admitted, has_dropped_any) {
                        (false, _) => continue,
                        (true, true) => message.uncompressed(fastrand::u32(..).to_be_bytes()),
                        (true, false) => message.wire,
                    }
                }
                Received::Unreadable(reason, held) => {
                    self.on_unreadable(reason).await?;
                    held
                }
                Received::Bytes(bytes) => bytes,
                Received::End => {
                    self.calls.end_all(Termination::Aborted);
                    server.close().await;
                    return Ok(());
                }
            };
            server
                .send(&bytes[..])
                .await
                .map_err(WebSocketError::Server)?;
        }
    }

    /// Returns false if the message is refused, and the session goes on without it.
    async fn admit(&self, message: &WebSocketMessage) -> Result<bool, WebSocketError> {
        let Some(steps) = self
            .calls
            .read(|session| session.on_client_message(&message.payload))
        else {
            self.on_unreadable(UnreadableReason::Malformed).await?;
            return Ok(true);
        };
        for step in steps {
            let begun = match step {
                SessionStep::Begin { call, .. } => Some(call),
                _ => None,
            };
            if let Err(refusal) = self.calls.apply(step, message).await {
                let can_go_on = begun.is_some_and(|call| self.calls.cancel(call));
                self.refuse(refusal.format, &refusal.rejection, can_go_on)
                    .await?;
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn pass_responses(&self, mut server: MessageSource<'_>) -> Result<(), WebSocketError> {
        loop {
            let bytes = match server.next().await.map_err(WebSocketError::Server)? {
                Received::Message(message) => {
                    self.record(&message).await?;
                    message.wire
                }
                Received::Unreadable(reason, held) => {
                    self.on_unreadable(reason).await?;
                    held
                }
                Received::Bytes(bytes) => bytes,
                Received::End => {
                    self.calls.end_all(Termination::CLOSED);
                    self.to_client.lock().await.close().await;
                    return Ok(());
                }
            };
            self.send_to_client(&bytes).await?;
        }
    }

    /// Shows a server's message to its call before the client can act on it.
    async fn record(&self, message: &WebSocketMessage) -> Result<(), WebSocketError> {
        if let Some((code, reason)) = message.failure() {
            self.calls.fail_all(code, reason);
        }
        if message.is_control() {
            return Ok(());
        }
        let Some(steps) = self
            .calls
            .read(|session| session.on_server_message(&message.payload))
        else {
            return self.on_unreadable(UnreadableReason::Malformed).await;
        };
        for step in steps {
            if let Err(refusal) = self.calls.apply(step, message).await {
                // The server is at work already, and only the end of the session stops it.
                return self.refuse(refusal.format, &refusal.rejection, false).await;
            }
        }
        Ok(())
    }

    async fn refuse(
        &self,
        format: &Format,
        rejection: &Rejection,
        can_go_on: bool,
    ) -> Result<(), WebSocketError> {
        if self.calls.has_error_events() {
            self.send_to_client(&text_frame(&rejection.event(format)))
                .await?;
        }
        if can_go_on {
            return Ok(());
        }
        self.close(rejection.message()).await
    }

    /// A session that cannot be read would be a way around the routes and budgets that cover it.
    async fn on_unreadable(&self, reason: UnreadableReason) -> Result<(), WebSocketError> {
        self.context.proxy.metrics.record_unreadable(reason);
        if !self.is_enforced {
            return Ok(());
        }
        self.close(&format!(
            "Tracekeep cannot check a message against the policy ({reason})."
        ))
        .await
    }

    async fn close(&self, reason: &str) -> Result<(), WebSocketError> {
        self.send_to_client(&policy_close_frame(reason)).await?;
        Err(WebSocketError::Refused)
    }

    async fn send_to_client(&self, bytes: &[u8]) -> Result<(), WebSocketError> {
        let sent = self.to_client.lock().await.send(bytes).await;
        sent.map_err(WebSocketError::Client)
    }
}

impl<'a> MessageSource<'a> {
    fn new(stream: PeekingHalf<'a>) -> Self {
        Self {
            stream,
            reader: Some(WebSocketReader::default()),
        }
    }

    async fn next(&mut self) -> io::Result<Received> {
        loop {
            let peeked = self.stream.peeked();
            let (taken, received) = match &mut self.reader {
                None => (
                    peeked.len(),
                    (!peeked.is_empty()).then(|| Received::Bytes(peeked.to_vec())),
                ),
                Some(reader) => match reader.read_frame(peeked) {
                    Ok((taken, message)) => (taken, message.map(Received::Message)),
                    Err(reason) => {
                        let held = reader.held().to_vec();
                        self.reader = None;
                        return Ok(Received::Unreadable(reason, held));
                    }
                },
            };
            self.stream.consume(taken);
            if let Some(received) = received {
                return Ok(received);
            }
            if taken == 0 && !self.stream.peek_more().await? {
                return Ok(Received::End);
            }
        }
    }
}
