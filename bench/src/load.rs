//! Makes calls, and checks every reply.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use http::Request;
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use crate::mock;
use crate::workload::{Caller, Prompts, Shape};

const CONNECTIONS: u64 = 8;
/// The sidecar never slows a call down to keep up. Unpaced, it would relay more than its pipeline
/// could read on a share of two cores, and give up the excess.
const BYTES_PER_SECOND: f64 = 50e6;
const CALLS_PER_SECOND: f64 = 4000.0;

pub(crate) struct Plan {
    pub(crate) shape: Shape,
    pub(crate) prompts: Prompts,
    pub(crate) length: Duration,
    pub(crate) seed: u64,
}

/// Returns how many calls were made.
pub(crate) async fn run(plan: &Plan, proxy: SocketAddr, upstream: SocketAddr) -> Result<u32> {
    let deadline = Instant::now() + plan.length;
    let rate = CALLS_PER_SECOND.min(BYTES_PER_SECOND / plan.shape.bytes as f64);
    let period = Duration::from_secs_f64(CONNECTIONS as f64 / rate);
    let connection = async |number: u64| {
        let seed = plan.seed * CONNECTIONS + number;
        let (mut caller, stream) = (Caller::new(plan.shape, plan.prompts, seed), TcpStream::connect(proxy).await?);
        stream.set_nodelay(true)?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let mut calls = 0;
        let mut pace = tokio::time::interval(period);
        while pace.tick().await.into_std().max(Instant::now()) < deadline {
            let reply_seed = (seed << 32) + u64::from(calls);
            let request = Request::post(format!("http://{upstream}/v1/chat/completions"))
                .header("host", upstream.to_string())
                .header("content-type", "application/json")
                .header("authorization", "Bearer none")
                .header(mock::SEED_HEADER, reply_seed);
            sender.ready().await?;
            let response = sender.send_request(request.body(Full::new(caller.next_request()))?).await?;
            let (said, pieces) = mock::reply(reply_seed, plan.shape.stream);
            ensure!(response.collect().await?.to_bytes() == pieces.concat(), "a reply was changed on its way");
            caller.hear(&said);
            calls += 1;
        }
        Ok(calls)
    };
    Ok(futures::future::try_join_all((0..CONNECTIONS).map(connection)).await?.iter().sum())
}
