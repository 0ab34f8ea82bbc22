//! A pod's network for one test: namespaces of its own, with a cluster's DNS and an operator.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Body;
use axum::routing::post;
use futures::{StreamExt, future, stream};
use tokio::net::UdpSocket;
use tokio::process::Command;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracekeep_policy::EffectivePolicy;
use tracekeep_protocol::control::{self, PolicyUpdate, StoreAccess};
use tracekeep_service::pki::{AUTHORITY_LIFETIME, Authority};
use tracekeep_service::{bind, serve, tls};

const INSIDE_VARIABLE: &str = "TRACEKEEP_TEST_IN_POD";
/// Every address of 10.9.0.0/24 is then on the loopback interface, and the pod's own is the first.
const SET_UP: &str = r#"ip link set lo up && ip address add 10.9.0.1/24 dev lo &&
    mount --bind "$0" /etc/resolv.conf && exec "$@""#;
const RESOLV_CONF: &str = "nameserver 127.0.0.1\nsearch shop.svc.cluster.test svc.cluster.test cluster.test\noptions ndots:5\n";

pub(super) const OPERATOR_HOST: &str = "operator.tracekeep.svc";
const OPERATOR_RECORD: &str = "operator.tracekeep.svc.cluster.test";
const OPERATOR_IP: Ipv4Addr = Ipv4Addr::new(10, 9, 0, 2);
pub(super) const PAYMENTS_IP: Ipv4Addr = Ipv4Addr::new(10, 9, 0, 3);

/// Runs `test` in a network that leads nowhere, by running the current test again in there.
pub(super) async fn in_a_pod(test: impl AsyncFnOnce(ClusterDns)) {
    if std::env::var_os(INSIDE_VARIABLE).is_some() {
        return test(ClusterDns::start().await).await;
    }

    let resolv_conf = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&resolv_conf, RESOLV_CONF).unwrap();
    let name = std::thread::current().name().unwrap().to_owned();
    let mut command = Command::new("unshare");
    command
        .args(["--map-root-user", "--net", "--mount", "sh", "-c", SET_UP])
        .arg(resolv_conf.path())
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", &name])
        .env(INSIDE_VARIABLE, "1");
    let output = command.kill_on_drop(true).output().await.unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(printed.contains("1 passed"), "{printed}");
}

/// A DNS server that knows a few names, and says of any other that it does not exist.
#[derive(Clone)]
pub(super) struct ClusterDns(Arc<Mutex<DnsState>>);

struct DnsState {
    records: Vec<(&'static str, Ipv4Addr)>,
    is_failing: bool,
}

impl ClusterDns {
    async fn start() -> Self {
        let dns = Self(Arc::new(Mutex::new(DnsState {
            records: vec![
                ("kubernetes.default.svc.cluster.test", Ipv4Addr::LOCALHOST),
                ("payments.example.com", PAYMENTS_IP),
            ],
            is_failing: false,
        })));
        dns.add_operator();

        let socket = UdpSocket::bind("127.0.0.1:53").await.unwrap();
        let server = dns.clone();
        tokio::spawn(async move {
            let mut query = [0; 512];
            while let Ok((_, client)) = socket.recv_from(&mut query).await {
                let answer = server.answer(&query);
                socket.send_to(&answer, client).await.unwrap();
            }
        });
        dns
    }

    pub(super) fn add_operator(&self) {
        let records = &mut self.0.lock().unwrap().records;
        records.push((OPERATOR_RECORD, OPERATOR_IP));
    }

    pub(super) fn remove_operator(&self) {
        let records = &mut self.0.lock().unwrap().records;
        records.retain(|(name, _)| *name != OPERATOR_RECORD);
    }

    /// While it is failing, the server cannot say whether a name that it lacks exists.
    pub(super) fn set_failing(&self, is_failing: bool) {
        self.0.lock().unwrap().is_failing = is_failing;
    }

    fn answer(&self, query: &[u8]) -> Vec<u8> {
        const HEADER_BYTES: usize = 12;
        const TYPE_A: u8 = 1;
        const SERVER_FAILURE: u8 = 2;
        const NAME_ERROR: u8 = 3;

        let mut labels = Vec::new();
        let mut end = HEADER_BYTES;
        while query[end] != 0 {
            let label = &query[end + 1..][..query[end].into()];
            labels.push(String::from_utf8_lossy(label));
            end += 1 + label.len();
        }
        let name = labels.join(".");

        let state = self.0.lock().unwrap();
        let record = state.records.iter().find(|(known, _)| *known == name);
        let code = match record {
            Some(_) => 0,
            None if state.is_failing => SERVER_FAILURE,
            None => NAME_ERROR,
        };
        let record = record.filter(|_| query[end + 2] == TYPE_A);
        let mut answer = query[..2].to_vec();
        answer.extend([
            0x85,
            0x80 | code,
            0,
            1,
            0,
            record.is_some().into(),
            0,
            0,
            0,
            0,
        ]);
        answer.extend(&query[HEADER_BYTES..end + 5]);
        if let Some((_, ip)) = record {
            answer.extend([0xc0, HEADER_BYTES as u8, 0, TYPE_A, 0, 1, 0, 0, 0, 0, 0, 4]);
            answer.extend(ip.octets());
        }
        answer
    }
}

/// Gives each sidecar that connects one update, and keeps its stream open.
pub(super) struct FakeOperator {
    authority: Authority,
    update: String,
}

impl FakeOperator {
    const PORT: u16 = 443;

    pub(super) fn new(policy: &EffectivePolicy, store: StoreAccess) -> Self {
        let authority = Authority::generate("Operator CA").unwrap();
        let ca = authority.certificate().to_owned();
        let update = control::line(&PolicyUpdate::new(
            control::format_of(policy),
            1,
            policy,
            Some(store),
            ca,
        ));
        Self { authority, update }
    }

    pub(super) fn ca(&self) -> &str {
        self.authority.certificate()
    }

    /// Serves until the guard is dropped.
    pub(super) fn serve(&self) -> DropGuard {
        let stop = CancellationToken::new();
        let update = self.update.clone();
        let stopped = stop.clone();
        let open_stream = async move |acks: Body| {
            let acks = acks.into_data_stream().filter_map(|_| future::ready(None));
            let updates = stream::iter([Ok::<_, Infallible>(update)]).chain(acks);
            Body::from_stream(updates.take_until(stopped.cancelled_owned()))
        };

        let certified = self.authority.issue([OPERATOR_HOST], AUTHORITY_LIFETIME);
        let tls = tls::server_config(&certified.unwrap()).unwrap();
        let listener = bind(SocketAddr::from((OPERATOR_IP, Self::PORT))).unwrap();
        let router = Router::new().route(control::PATH, post(open_stream));
        tokio::spawn(serve(listener, Some(tls), router, stop.clone()));
        stop.drop_guard()
    }
}
