//! What stands between the callers and the model.

mod gateway;
mod nginx;
mod sidecar;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use reqwest::{Client, Proxy};
use tracekeep_service::tls::{H2, Roots};
use tracekeep_tests::{Process, Store};

pub(crate) use self::gateway::{Gateway, Peer};
pub(crate) use self::nginx::Nginx;
pub(crate) use self::sidecar::{Keeping, Sidecar};
use crate::load::Load;
use crate::mock::{self, Mock};
use crate::network::{REDIRECTED_CALLER, Redirect};
use crate::usage;

/// What every subject talks to.
pub(crate) struct Rig {
    pub(crate) mock: Mock,
    pub(crate) store: Store,
}

impl Rig {
    pub(crate) async fn start() -> Result<Self> {
        Ok(Self { mock: Mock::start()?, store: Store::start().await })
    }
}

/// How calls reach a subject, and go on from it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Way {
    pub(crate) is_tls: bool,
    pub(crate) is_http2: bool,
    pub(crate) is_redirected: bool,
}

/// What a caller must know to go through a subject.
#[derive(Clone)]
pub(crate) struct Entrance {
    pub(crate) url: String,
    /// A gateway writes requests and replies anew.
    pub(crate) rewrites: bool,
    proxy: Option<SocketAddr>,
    ca: String,
    way: Way,
}

impl Entrance {
    pub(crate) fn at(address: SocketAddr, ca: &str, way: Way) -> Self {
        let url = format!("{}://{}:{}", if way.is_tls { "https" } else { "http" }, mock::HOST, address.port());
        Self { url, rewrites: false, proxy: None, ca: ca.to_owned(), way }
    }

    /// To the mock, by way of the kernel's redirect to `proxy`.
    fn redirected(mock: &Mock, proxy: SocketAddr, ca: &str, way: Way) -> Result<(Self, Option<Redirect>)> {
        let server = mock.address(way.is_tls);
        Ok((Self::at(server, ca, way), Some(Redirect::new(server, proxy)?)))
    }

    pub(crate) fn client(&self) -> Result<Client> {
        let mut tls = Roots::from_pem(&self.ca)?.client_config();
        tls.alpn_protocols.retain(|name| self.way.is_http2 || name != H2);
        let client =
            Client::builder().tls_backend_preconfigured(tls).no_proxy().http2_initial_stream_window_size(1 << 20);
        let client = client.local_address(self.way.is_redirected.then_some(REDIRECTED_CALLER.into()));
        Ok(match self.proxy {
            Some(proxy) => client.proxy(Proxy::all(format!("http://{proxy}"))?).build()?,
            None => client.build()?,
        })
    }
}

pub(crate) struct Measured {
    pub(crate) cpu_per_call: Duration,
    pub(crate) peak_bytes: u64,
}

pub(crate) trait Subject {
    fn process(&self) -> &Process;

    fn entrance(&self) -> &Entrance;

    /// Waits until the spans of this many more calls have arrived, and checks them.
    async fn settle(&mut self, rig: &Rig, load: &Load, calls: u64) -> Result<()>;

    /// Its time counts until every span has been delivered.
    async fn measure(&mut self, rig: &Rig, load: &Load) -> Result<Measured> {
        // Memory that is touched for the first time costs far more than it will in the months to follow.
        let warm_up = load.run(&rig.mock, self.entrance()).await?;
        self.settle(rig, load, warm_up.len() as u64).await?;
        let before = usage::cpu_time(self.process())?;
        let latencies = load.run(&rig.mock, self.entrance()).await?;
        self.settle(rig, load, latencies.len() as u64).await?;
        let cpu_per_call = (usage::cpu_time(self.process())? - before) / latencies.len() as u32;
        Ok(Measured { cpu_per_call, peak_bytes: usage::peak_memory(self.process()) })
    }
}
