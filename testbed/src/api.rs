//! kube-apiserver on etcd, without nodes. A worker follows every Decofile that it sees, so each test has a server to
//! itself while it runs, from a pool.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::{Child, Stdio},
    sync::Arc,
};

use parking_lot::Mutex;
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    PATIENCE, address,
    certs::Authority,
    eventually, http_client,
    process::{isolated, root, tool},
};

pub const ADMIN: &str = "admin-bearer";
/// Has the role in `deploy/base/rbac.yaml`, so every test also shows that the role is enough.
pub const WORKER: &str = "worker-bearer";

/// A static is never dropped, so the servers end when our end of their shell's input closes.
const SUPERVISOR: &str = r#"
"$ETCD" --data-dir etcd --listen-client-urls "http://$IP:12379" --advertise-client-urls "http://$IP:12379" \
  --listen-peer-urls "http://$IP:12380" --initial-advertise-peer-urls "http://$IP:12380" \
  --initial-cluster "default=http://$IP:12380" --quota-backend-bytes 8000000000 >etcd.log 2>&1 &
etcd=$!
"$APISERVER" --etcd-servers "http://$IP:12379" --bind-address "$IP" --advertise-address "$IP" --secure-port 16443 \
  --tls-cert-file api.crt --tls-private-key-file api.key --cert-dir . --endpoint-reconciler-type=none \
  --token-auth-file tokens.csv --authorization-mode=RBAC --service-account-issuer "https://$IP:16443" \
  --service-account-key-file api.crt --service-account-signing-key-file api.key \
  --service-cluster-ip-range 10.96.0.0/16 --disable-admission-plugins=ServiceAccount >api.log 2>&1 &
api=$!
trap '' INT TERM
read -r _
kill -9 $etcd $api
wait
rm -rf "$PWD"
"#;

pub struct Cluster {
    pub url: String,
    pub folder: PathBuf,
    pub ca: String,
    /// Holds the shell's input open.
    supervisor: Mutex<Child>,
}

#[derive(Clone)]
pub struct Api {
    pub cluster: &'static Cluster,
    pub client: reqwest::Client,
    _loan: Option<Arc<Loan>>,
}

/// The servers that no test is using.
static POOL: Mutex<Vec<&Cluster>> = Mutex::new(Vec::new());

/// Gives a server back to the pool when its test has no more use for it.
struct Loan(&'static Cluster);

impl Drop for Loan {
    fn drop(&mut self) {
        POOL.lock().push(self.0);
    }
}

impl Cluster {
    fn spawn() -> Self {
        let (folder, ip, authority) = (tempfile::tempdir().unwrap().keep(), address().to_string(), Authority::new());
        authority.issue(&folder, "api", &ip);
        let tokens = format!("{ADMIN},admin,1,system:masters\n{WORKER},system:serviceaccount:decocast:decocast,2\n");
        fs::write(folder.join("tokens.csv"), tokens).unwrap();
        let mut shell = isolated("sh");
        shell
            .args(["-c", SUPERVISOR])
            .current_dir(&folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        shell.env("IP", &ip).env("ETCD", tool("etcd")).env("APISERVER", tool("kube-apiserver"));
        Self {
            url: format!("https://{ip}:16443"),
            folder,
            ca: authority.pem(),
            supervisor: shell.spawn().unwrap().into(),
        }
    }
}

impl Api {
    /// A server without Decofiles, which no other test uses meanwhile.
    pub async fn shared() -> Self {
        let free = POOL.lock().pop();
        let api = match free {
            Some(cluster) => Self::of(cluster),
            None => Self::start(true).await,
        };
        let left = api.get("/apis/deco.sites/v1alpha1/decofiles").await;
        let namespaces: BTreeSet<&str> =
            left["items"].as_array().unwrap().iter().map(|item| super::text(&item["metadata"]["namespace"])).collect();
        for namespace in namespaces {
            api.delete(&format!("/apis/deco.sites/v1alpha1/namespaces/{namespace}/decofiles")).await;
        }
        Self { _loan: Some(Arc::new(Loan(api.cluster))), ..api }
    }

    /// A server that lasts as long as this process.
    pub async fn start(knative: bool) -> Self {
        let api = Self::bare().await;
        let crds: Value = serde_json::from_slice(&fs::read(root().join("deploy/sandbox/crds.json")).unwrap()).unwrap();
        for crd in crds["items"].as_array().unwrap().iter().take(if knative { 3 } else { 1 }) {
            api.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", crd).await;
            let [group, version, plural] = ["/spec/group", "/spec/versions/0/name", "/spec/names/plural"]
                .map(|at| super::text(crd.pointer(at).unwrap()));
            eventually("the CRD is served", async || {
                api.call(Method::GET, &format!("/apis/{group}/{version}/{plural}"), None).await.0 == 200
            })
            .await;
        }
        api.kubectl(&["apply", "-f", "deploy/base/namespace.yaml", "-f", "deploy/base/rbac.yaml"]).await;
        api
    }

    /// Ends it early.
    pub fn stop(&self) {
        // Waiting closes the shell's input.
        self.cluster.supervisor.lock().wait().unwrap();
    }

    /// Without CRDs or roles.
    pub async fn bare() -> Self {
        let api = Self::of(Box::leak(Box::new(Cluster::spawn())));
        eventually("kube-apiserver is ready", async || api.call(Method::GET, "/readyz", None).await.0 == 200).await;
        api
    }

    fn of(cluster: &'static Cluster) -> Self {
        let ca = reqwest::Certificate::from_pem(cluster.ca.as_bytes()).unwrap();
        Self { cluster, client: http_client().tls_certs_only([ca]).build().unwrap(), _loan: None }
    }

    pub fn kubeconfig(&self, folder: &Path, token: &str) -> PathBuf {
        let cluster =
            json!({ "server": self.cluster.url, "certificate-authority": self.cluster.folder.join("ca.crt") });
        kubeconfig(folder, cluster, token)
    }

    /// `kubectl proxy` with the admin's rights, and its URL.
    pub async fn open_proxy(&self) -> (super::Process, String) {
        let (ip, mut command) = (address().to_string(), isolated(tool("kubectl")));
        command.env("KUBECONFIG", self.kubeconfig(&self.cluster.folder, ADMIN));
        let proxy =
            super::Process::spawn(command.args(["proxy", "--port=18001", "--address", &ip, "--accept-hosts", &ip]));
        eventually("kubectl proxy listens", async || proxy.log().contains("Starting to serve")).await;
        (proxy, format!("http://{ip}:18001"))
    }

    /// Its standard output and its standard error.
    pub async fn kubectl(&self, args: &[&str]) -> (String, String) {
        let mut command = isolated(tool("kubectl"));
        command.env("HOME", &self.cluster.folder).env("KUBECONFIG", self.kubeconfig(&self.cluster.folder, ADMIN));
        let output = super::CommandOutput::of(command.args(args).current_dir(root()), b"").await;
        assert_eq!(output.code, 0, "kubectl {args:?}: {}", output.err);
        (output.out, output.err)
    }

    pub async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> (u16, Value) {
        self.call_as(ADMIN, method, path, body).await
    }

    pub async fn call_as(&self, token: &str, method: Method, path: &str, body: Option<&Value>) -> (u16, Value) {
        let kind = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request =
            self.client.request(method, format!("{}{path}", self.cluster.url)).bearer_auth(token).timeout(PATIENCE);
        let request = request.header("content-type", kind).body(body.map(Value::to_string).unwrap_or_default());
        let Ok(response) = request.send().await else { return (0, Value::Null) };
        (response.status().as_u16(), serde_json::from_slice(&response.bytes().await.unwrap()).unwrap_or_default())
    }

    async fn must(&self, method: Method, path: &str, body: Option<&Value>) -> Value {
        let (status, answer) = self.call(method.clone(), path, body).await;
        assert!((200..300).contains(&status), "{method} {path}: {status} {answer}");
        answer
    }

    pub async fn get(&self, path: &str) -> Value {
        self.must(Method::GET, path, None).await
    }

    pub async fn create(&self, path: &str, object: &Value) -> Value {
        self.must(Method::POST, path, Some(object)).await
    }

    pub async fn patch(&self, path: &str, patch: Value) -> Value {
        self.must(Method::PATCH, path, Some(&patch)).await
    }

    pub async fn delete(&self, path: &str) {
        self.must(Method::DELETE, path, None).await;
    }
}

pub fn kubeconfig(folder: &Path, cluster: Value, token: &str) -> PathBuf {
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "testbed",
        "clusters": [{ "name": "testbed", "cluster": cluster }],
        "users": [{ "name": "testbed", "user": { "token": token } }],
        "contexts": [{ "name": "testbed", "context": { "cluster": "testbed", "user": "testbed" } }],
    });
    let path = folder.join(format!("kubeconfig-{:08x}", fastrand::u32(..)));
    fs::write(&path, config.to_string()).unwrap();
    path
}
