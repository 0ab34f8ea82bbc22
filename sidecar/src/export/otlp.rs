//! Sends spans to an OTLP endpoint, over HTTP or gRPC.
//!
//! An error keeps only the status of the endpoint's response. Its text could quote a span or a key.

mod failure;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::HeaderMap;
use http::header::{CONTENT_TYPE, TE};
use http_body_util::{BodyExt, Limited};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use prost::Message as _;
use reqwest::{Response, Url};
use tokio::task::spawn_blocking;
use tracekeep_pipeline::PipelineMetrics;
use tracekeep_protocol::drops::{DropReason, DroppedItem};
use tracekeep_service::tls::Roots;

use super::exporter::{DeliveryError, Exporter};
use super::spool::MergedBatch;
use super::spooled_request;
use crate::metrics::{ExportDestination, SidecarMetrics};
use crate::own_sockets;

pub(crate) const TRACES_HTTP_PATH: &str = "/v1/traces";
pub(crate) const TRACES_GRPC_PATH: &str =
    "/opentelemetry.proto.collector.trace.v1.TraceService/Export";
const TIMEOUT: Duration = Duration::from_secs(30);

/// No response to an export is longer.
const MAX_RESPONSE_BYTES: usize = 1 << 20;
/// A gRPC message starts with a byte that says whether it is compressed, and then its length.
const GRPC_PREFIX_BYTES: usize = 5;

#[derive(Clone, Debug)]
pub(crate) struct OtlpEndpoint {
    pub(crate) url: Url,
    pub(crate) protocol: OtlpProtocol,
    pub(crate) headers: HeaderMap,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum OtlpProtocol {
    #[value(alias = "http/protobuf")]
    Http,
    Grpc,
}

pub(super) struct OtlpClient {
    client: reqwest::Client,
    url: Url,
    protocol: OtlpProtocol,
    metrics: Arc<SidecarMetrics>,
}

impl OtlpClient {
    pub(super) fn new(
        endpoint: OtlpEndpoint,
        roots: &Roots,
        metrics: Arc<SidecarMetrics>,
    ) -> reqwest::Result<Self> {
        let mut client = own_sockets::track_client(roots.http_client(), endpoint.url.as_str())
            .default_headers(endpoint.headers)
            .timeout(TIMEOUT)
            .redirect(reqwest::redirect::Policy::none());

        let mut url = endpoint.url;
        match endpoint.protocol {
            OtlpProtocol::Http if url.path().ends_with(TRACES_HTTP_PATH) => {}
            OtlpProtocol::Http => {
                let base = url.path().trim_end_matches('/');
                url.set_path(&format!("{base}{TRACES_HTTP_PATH}"));
            }
            OtlpProtocol::Grpc => {
                url.set_path(TRACES_GRPC_PATH);
                client = client.http2_prior_knowledge();
            }
        }

        Ok(Self {
            client: client.build()?,
            url,
            protocol: endpoint.protocol,
            metrics,
        })
    }

    async fn post(&self, content_type: &str, body: Bytes) -> Result<Response, DeliveryError> {
        let request = self
            .client
            .post(self.url.clone())
            .header(CONTENT_TYPE, content_type)
            .header(TE, "trailers")
            .body(body);
        // The URL may hold a key.
        let response = request.send().await.map_err(reqwest::Error::without_url)?;
        if !response.status().is_success() {
            return Err(failure::of_http(
                response.status(),
                response.headers(),
                SystemTime::now(),
            ));
        }
        Ok(response)
    }

    /// Returns the response's message, which is empty if it cannot be read.
    async fn call_http(&self, message: Bytes) -> Result<Bytes, DeliveryError> {
        let response = self.post("application/x-protobuf", message).await?;
        let body = Limited::new(reqwest::Body::from(response), MAX_RESPONSE_BYTES);
        // The status has said that the batch is taken, so it must not be sent again.
        Ok(body.collect().await.unwrap_or_default().to_bytes())
    }

    async fn call_grpc(&self, message: &[u8]) -> Result<Bytes, DeliveryError> {
        let uncompressed = [0];
        let length = (message.len() as u32).to_be_bytes();
        let framed = [&uncompressed[..], &length, message].concat();

        let response = self.post("application/grpc", framed.into()).await?;
        let (head, body) = http::Response::from(response).into_parts();
        let body = body.collect().await?;
        // A response with no message has its status among the headers.
        failure::check_grpc(body.trailers().unwrap_or(&head.headers))?;
        let framed = body.to_bytes();
        Ok(framed.slice(GRPC_PREFIX_BYTES.min(framed.len())..))
    }

    /// Counts the spans that the destination has refused out of a batch that it took.
    fn count_rejected(&self, response: Bytes, batch_bytes: usize) {
        let response = ExportTraceServiceResponse::decode(response).unwrap_or_default();
        let rejected = response
            .partial_success
            .map_or(0, |partial| partial.rejected_spans);
        if rejected > 0 {
            tracing::warn!(
                rejected,
                "the OTLP destination refused some spans of a batch, which are lost"
            );
        }
        // No batch has more spans than bytes.
        for _ in 0..rejected.min(batch_bytes as i64) {
            self.metrics
                .record_drop(DroppedItem::OtlpSpan, DropReason::Rejected);
        }
    }
}

async fn encode_request(batch: MergedBatch) -> anyhow::Result<Bytes> {
    if batch.messages.as_slice().is_empty() {
        return Ok(batch.joined_payloads());
    }
    // Parsing the messages would hold up the leases and the health checks, which share this thread.
    spawn_blocking(move || Ok(spooled_request::expand(&batch)?.encode_to_vec().into())).await?
}

impl Exporter for OtlpClient {
    const DESTINATION: ExportDestination = ExportDestination::Otlp;

    async fn export(&mut self, batch: MergedBatch) -> Result<(), DeliveryError> {
        let request = encode_request(batch)
            .await
            .map_err(DeliveryError::Rejected)?;
        let batch_bytes = request.len();
        let response = match self.protocol {
            OtlpProtocol::Http => self.call_http(request).await?,
            OtlpProtocol::Grpc => self.call_grpc(&request).await?,
        };
        self.count_rejected(response, batch_bytes);
        Ok(())
    }
}
