//! The cluster that `KUBECONFIG` names, through `kubectl` and `helm` as a user would.

use std::fs;
use std::io::Write;

use serde_json::{Value, json};
use tokio::process::Command;
use tracekeep_service::pki::{AUTHORITY_LIFETIME, Authority};
use tracekeep_tests::{eventually, first_row, output, repository};

pub(crate) const SYSTEM: &str = "tracekeep-e2e";
/// The stand-ins' namespace, which has not opted in.
pub(crate) const WORLD: &str = "e2e-world";
/// On every namespace that the tests make, so that they can be cleared away.
const OURS: &str = "tracekeep.dev/e2e";
const HOSTS: [&str; 2] = ["api.openai.com", "payments.example.com"];

/// `words` is split at spaces; `more` is not.
pub(crate) async fn try_kubectl(words: &str, more: &[&str]) -> Result<String, String> {
    output(Command::new("kubectl").args(words.split(' ')).args(more)).await
}

pub(crate) async fn kubectl(words: &str) -> String {
    try_kubectl(words, &[]).await.unwrap_or_else(|error| panic!("kubectl {words}: {error}"))
}

pub(crate) async fn get(namespace: &str, object: &str) -> Value {
    serde_json::from_str(&kubectl(&format!("get -n {namespace} {object} -o json")).await).unwrap()
}

pub(crate) async fn try_apply(namespace: &str, manifest: impl ToString) -> Result<String, String> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(manifest.to_string().as_bytes()).unwrap();
    try_kubectl(&format!("apply -n {namespace} -f"), &[file.path().to_str().unwrap()]).await
}

pub(crate) async fn apply(namespace: &str, manifest: impl ToString) {
    try_apply(namespace, manifest).await.unwrap();
}

pub(crate) async fn namespace(name: &str, mut labels: Value) {
    labels[OURS] = "true".into();
    apply(name, json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})).await;
    eventually("the default account", async || {
        try_kubectl(&format!("get -n {name} serviceaccount default"), &[]).await.ok()
    })
    .await;
}

/// The values of the first row, from the CLI in the store's pod.
pub(crate) async fn row(sql: &str) -> Value {
    first_row(&store_cli(&["sql", "--json", sql]).await)
}

pub(crate) async fn store_cli(args: &[&str]) -> String {
    try_kubectl(&format!("exec -n {SYSTEM} tracekeep-store-0 -- tracekeep"), args).await.unwrap()
}

pub(crate) fn container(name: &str, args: &[&str]) -> Value {
    json!({
        "name": name,
        "image": "localhost/tracekeep/agent:e2e",
        "imagePullPolicy": "Never",
        "args": args,
        "securityContext": {
            "runAsNonRoot": true,
            "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    })
}

pub(crate) fn pod(name: &str, template: &Value) -> Value {
    let metadata = json!({"name": name, "labels": template["metadata"]["labels"]});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]})
}

pub(crate) async fn run_job(namespace: &str, name: &str, template: &Value) {
    let spec = json!({"backoffLimit": 0, "template": template});
    apply(namespace, json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec})).await;
    let ended = async || {
        Some(get(namespace, &format!("job/{name}")).await["status"].take())
            .filter(|status| status["succeeded"] == 1 || status["failed"] == 1)
    };
    if eventually(name, ended).await["succeeded"] != 1 {
        panic!(
            "{name} failed: {:?}",
            try_kubectl(&format!("logs -n {namespace} --all-containers job/{name}"), &[]).await
        );
    }
}

/// Tracekeep, installed, and the stand-ins that agents call.
pub(crate) struct Installation {
    standin_ip: String,
    standin_pod_ips: String,
}

impl Installation {
    pub(crate) async fn new() -> Self {
        Self::remove().await;
        namespace(WORLD, json!({})).await;
        offer_volume().await;
        let authority = Authority::generate("Company CA").unwrap();
        let (ca_file, certified) =
            (tempfile::NamedTempFile::new().unwrap(), authority.issue(HOSTS, AUTHORITY_LIFETIME).unwrap());
        fs::write(&ca_file, authority.certificate()).unwrap();
        let install = async {
            namespace(SYSTEM, json!({"pod-security.kubernetes.io/enforce": "restricted"})).await;
            let values = "image.repository=localhost/tracekeep,image.tag=e2e,image.pullPolicy=Never,cluster=e2e,store.persistence.storageClass=e2e";
            let mut helm = Command::new("helm");
            helm.args(["install", "tracekeep", "--wait", "--namespace", SYSTEM, "--set", values])
                .arg(repository().join("charts/tracekeep"));
            output(helm.arg(format!("--set-file=sidecar.extraCAs={}", ca_file.path().display()))).await.unwrap();
        };
        tokio::join!(install, start_standins(json!({"tls.crt": certified.certificate, "tls.key": certified.key})));
        // A ready pod is not at once in kube-proxy's rules.
        let probe =
            json!({"apiVersion": "tracekeep.dev/v1alpha1", "kind": "TracePolicy", "metadata": {"name": "probe"}});
        eventually("the webhook", async || try_apply(WORLD, &probe).await.ok()).await;
        let ips = kubectl(&format!("get -n {WORLD} pod/standin -o jsonpath={{.status.podIPs[*].ip}}")).await;
        let standin_ip = get(WORLD, "service/standin").await["spec"]["clusterIP"].as_str().unwrap().to_owned();
        Self { standin_ip, standin_pod_ips: ips.replace(' ', ",") }
    }

    /// Also clears what an interrupted run left.
    pub(crate) async fn remove() {
        kubectl(&format!("delete namespace --selector={OURS},kubernetes.io/metadata.name!={SYSTEM}")).await;
        _ = try_kubectl("delete clustertracepolicies --all", &[]).await;
        output(Command::new("helm").args(["uninstall", "tracekeep", "--ignore-not-found", "--namespace", SYSTEM]))
            .await
            .unwrap();
        kubectl(&format!("delete namespace --selector={OURS}")).await;
        kubectl(&format!("delete persistentvolume --selector={OURS}")).await;
    }

    /// A pod template for an agent to which the stand-in is the real provider.
    pub(crate) fn agent(&self, args: &[&str]) -> Value {
        let mut agent = container("agent", args);
        let variables =
            [("OPENAI_API_KEY", "none"), ("PLAIN_MODEL", &self.standin_ip), ("GREETER", &self.standin_pod_ips)];
        agent["env"] = variables.map(|(name, value)| json!({"name": name, "value": value})).into();
        let spec = json!({"restartPolicy": "Never", "hostAliases": [{"ip": self.standin_ip, "hostnames": HOSTS}], "containers": [agent]});
        json!({"metadata": {"labels": {"app": "checkout-agent"}}, "spec": spec})
    }
}

/// Not every cluster can provision a volume, so the store gets an emptied folder of a node's.
async fn offer_volume() {
    const FOLDER: &str = "/var/lib/tracekeep-e2e";
    let mut emptier = container("empty", &["-c", "import shutil; shutil.rmtree('/folder', ignore_errors=True)"]);
    emptier["securityContext"] = json!({"runAsUser": 0});
    emptier["volumeMounts"] = json!([{"name": "folder", "mountPath": "/folder"}]);
    let volumes = json!([{"name": "folder", "hostPath": {"path": FOLDER, "type": "DirectoryOrCreate"}}]);
    let template = json!({"spec": {"restartPolicy": "Never", "containers": [emptier], "volumes": volumes}});
    run_job(WORLD, "folder", &template).await;

    let node = get(WORLD, "pods").await["items"][0]["spec"]["nodeName"].take();
    let on_node = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
    let spec = json!({
        "storageClassName": "e2e",
        "capacity": {"storage": "1Ti"},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": FOLDER},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [on_node]}},
    });
    let metadata = json!({"name": SYSTEM, "labels": {OURS: "true"}});
    apply(WORLD, json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec})).await;
}

async fn start_standins(tls: Value) {
    apply(WORLD, json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "tls"}, "stringData": tls})).await;
    let standin = |name: &str, args: &[&str]| {
        let mut standin = container(name, args);
        (standin["command"], standin["volumeMounts"]) =
            (json!(["tracekeep-standin"]), json!([{"name": "tls", "mountPath": "/tls"}]));
        standin
    };
    let containers = [
        standin("https", &["--listen=[::]:8443", "--tls-dir=/tls"]),
        standin("http", &["--listen=[::]:8080"]),
        container("greeter", &["/app/probe.py", "greet"]),
    ];
    let spec = json!({"containers": containers, "volumes": [{"name": "tls", "secret": {"secretName": "tls"}}], "terminationGracePeriodSeconds": 1});
    apply(WORLD, pod("standin", &json!({"metadata": {"labels": {"app": "standin"}}, "spec": spec}))).await;
    let ports =
        json!([{"name": "https", "port": 443, "targetPort": 8443}, {"name": "http", "port": 80, "targetPort": 8080}]);
    let service = json!({"selector": {"app": "standin"}, "ports": ports});
    apply(WORLD, json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "standin"}, "spec": service}))
        .await;
    kubectl(&format!("wait -n {WORLD} pod/standin --for=condition=Ready --timeout=120s")).await;
}
