//! Receives the agent's own spans over OTLP, on HTTP and gRPC alike, and its users' feedback.

mod decode;
mod error;
mod evaluation;
mod feedback;
mod json;
mod receiver;
mod routes;
mod spans;

use std::sync::Arc;

use futures::future::join_all;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

pub(crate) use self::receiver::OtlpReceiver;

/// Serves on each listener until `stop`, and then lets the requests in progress finish.
pub(crate) async fn serve(
    receiver: OtlpReceiver,
    listeners: Vec<TcpListener>,
    stop: &CancellationToken,
) {
    let router = routes::router(Arc::new(receiver));
    let servers = listeners.into_iter().map(async |listener| {
        let served = tracekeep_service::serve(listener, None, router.clone(), stop.clone()).await;
        if let Err(error) = served {
            tracing::warn!("cannot receive the agent's spans: {error:#}");
        }
    });
    join_all(servers).await;
}
