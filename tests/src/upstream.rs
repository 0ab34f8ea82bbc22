//! Stands in for the internet: one router, served with and without TLS, behind a proxy that answers
//! for every host. No test dials anything but loopback.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use axum::Router;
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracekeep_service::pki::{AUTHORITY_LIFETIME, Authority};
use tracekeep_service::{accept, bind, serve, tls};

const HOSTS: [&str; 9] = [
    "api.openai.com",
    "api.anthropic.com",
    "api.x.ai",
    "generativelanguage.googleapis.com",
    "us-central1-aiplatform.googleapis.com",
    "payments.example.com",
    "tool.test",
    "other.test",
    "127.0.0.1",
];

pub struct Upstream {
    /// The certificate of the CA that signed the server's, as PEM.
    pub ca: String,
    /// The key and the certificate of the server, as PEM, for a stand-in in another language.
    pub identity: String,
    pub plain: SocketAddr,
    pub secure: SocketAddr,
    pub proxy: SocketAddr,
    heads: Arc<Mutex<Vec<String>>>,
    _stop: DropGuard,
}

impl Upstream {
    pub fn standin() -> Self {
        Self::start(tracekeep_standin::router())
    }

    pub fn start(router: Router) -> Self {
        Self::offering(router, &[tls::H2, tls::HTTP1])
    }

    /// Starts an upstream that offers only these ALPN protocols.
    pub fn offering(router: Router, protocols: &[&[u8]]) -> Self {
        let authority = Authority::generate("Upstream CA").unwrap();
        let certified = authority.issue(HOSTS, AUTHORITY_LIFETIME).unwrap();
        let mut config = ServerConfig::clone(&tls::server_config(&certified).unwrap());
        config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();

        let listen = || bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        let plain = listen();
        let secure = listen();
        let proxy = listen();
        let stop = CancellationToken::new();
        let heads = Arc::<Mutex<Vec<String>>>::default();
        let upstream = Self {
            ca: authority.certificate().to_owned(),
            identity: certified.key + &certified.certificate,
            plain: plain.local_addr().unwrap(),
            secure: secure.local_addr().unwrap(),
            proxy: proxy.local_addr().unwrap(),
            heads: heads.clone(),
            _stop: stop.clone().drop_guard(),
        };

        tokio::spawn(serve(plain, None, router.clone(), stop.clone()));
        tokio::spawn(serve(secure, Some(config.into()), router, stop.clone()));
        let ports = RouterPorts {
            plain: upstream.plain.port(),
            secure: upstream.secure.port(),
        };
        tokio::spawn(stop.run_until_cancelled_owned(async move {
            loop {
                let client = accept(&proxy).await;
                tokio::spawn(proxy_connection(client, ports, heads.clone()));
            }
        }));
        upstream
    }

    /// Returns the head of the first request on each connection to the proxy.
    pub fn proxied_heads(&self) -> Vec<String> {
        self.heads.lock().unwrap().clone()
    }
}

#[derive(Clone, Copy)]
struct RouterPorts {
    plain: u16,
    secure: u16,
}

/// Sends ports 80 and 443 of any host to the router, and any other port to that port on loopback.
async fn proxy_connection(
    mut client: TcpStream,
    ports: RouterPorts,
    heads: Arc<Mutex<Vec<String>>>,
) -> io::Result<()> {
    let head = read_head(&mut client).await;
    heads.lock().unwrap().push(head.clone());

    let target = head.split(' ').nth(1).unwrap_or_default();
    let uri: http::Uri = target.parse().map_err(io::Error::other)?;
    let port = match uri.port_u16().unwrap_or(80) {
        80 => ports.plain,
        443 => ports.secure,
        other => other,
    };
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    server.set_nodelay(true)?;

    if head.starts_with("CONNECT") {
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    } else {
        server.write_all(head.as_bytes()).await?;
    }
    tokio::io::copy_bidirectional(&mut client, &mut server).await?;
    Ok(())
}

/// Reads an HTTP head and not a byte more.
pub async fn read_head(stream: &mut (impl AsyncRead + Unpin)) -> String {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n")
        && let Ok(byte) = stream.read_u8().await
    {
        head.push(byte.into());
    }

    head
}
