//! A site in the API server: its Decofile, its pods, and its Knative Service and Revisions.

use std::{
    io::Write,
    net::SocketAddr,
    ops::Deref,
    sync::atomic::{AtomicU32, Ordering},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::{Api, Behavior, SECRET, Server, address, text, until};

pub const ID: &str = "app.deco/deploymentId";
pub const VARIABLE: &str = "DECO_RELEASE_RELOAD_TOKEN";

#[derive(Clone)]
pub struct Site {
    pub api: Api,
    pub namespace: String,
    pub name: String,
}

pub struct Pod {
    pub name: String,
    pub path: String,
    pub server: Server,
    api: Api,
    _kubelet: AbortOnDropHandle<()>,
}

/// How a pod differs from a healthy one.
#[derive(Clone)]
pub struct PodSpec {
    /// What its process checks requests against: see [`Server`].
    pub token: Option<String>,
    /// Its container's variables, when they do not simply give that token.
    pub env: Option<Value>,
    pub behavior: Behavior,
    pub address: Option<SocketAddr>,
    /// What it boots from, if not content number 0.
    pub file: Option<String>,
    pub revision: u32,
    pub edit: fn(&mut Value),
}

impl Default for PodSpec {
    fn default() -> Self {
        let token = Some(format!("{SECRET}-{:x}", fastrand::u64(..)));
        Self { token, env: None, behavior: Behavior::Healthy, address: None, file: None, revision: 1, edit: |_| {} }
    }
}

impl PodSpec {
    pub fn tokenless() -> Self {
        Self { token: None, ..Self::default() }
    }

    pub fn behavior(behavior: Behavior) -> Self {
        Self { behavior, ..Self::default() }
    }

    pub fn booting(file: &str) -> Self {
        Self { file: Some(file.into()), ..Self::default() }
    }

    pub fn unlabelled(self) -> Self {
        Self { edit: |pod| drop(pod["metadata"]["labels"].as_object_mut().unwrap().remove(ID)), ..self }
    }

    fn container(&self) -> Value {
        let given = self
            .token
            .iter()
            .filter(|token| !token.is_empty())
            .map(|token| json!({ "name": VARIABLE, "value": token }));
        // The operator gives every site this `envFrom`.
        let (env, imports) =
            (self.env.clone().unwrap_or_else(|| given.collect()), json!([{ "secretRef": { "name": "valkey-acl" } }]));
        json!({ "name": "app", "image": "site", "env": env, "envFrom": imports })
    }
}

impl Site {
    /// `namespace/name`
    pub fn target(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    /// `namespace.name`
    pub fn tokens(&self) -> String {
        format!("{}.{}", self.namespace, self.name)
    }

    pub fn path(&self) -> String {
        format!("/apis/deco.sites/v1alpha1/namespaces/{}/decofiles/{}", self.namespace, self.name)
    }

    pub async fn create(&self, mut spec: Value) {
        spec["source"] = if spec["github"].is_null() { "inline" } else { "github" }.into();
        let decofile = json!({ "apiVersion": "deco.sites/v1alpha1", "kind": "Decofile", "metadata": { "name": self.name }, "spec": spec });
        self.api.create(self.path().rsplit_once('/').unwrap().0, &decofile).await;
    }

    pub async fn delete(&self) {
        self.api.delete(&self.path()).await;
    }

    pub async fn set_spec(&self, spec: Value) {
        self.api.patch(&self.path(), json!({ "spec": spec })).await;
    }

    pub async fn set_commit(&self, commit: &str) {
        self.set_spec(json!({ "github": { "commit": commit } })).await;
    }

    pub async fn set_status(&self, status: Value) {
        self.api.patch(&format!("{}/status", self.path()), json!({ "status": status })).await;
    }

    /// Writes the ConfigMap, as the operator does.
    pub async fn store_copy(&self, content: impl AsRef<[u8]>) {
        let mut encoder = brotli::CompressorWriter::new(Vec::new(), 4096, 2, 22);
        encoder.write_all(content.as_ref()).unwrap();
        let (maps, name) =
            (format!("/api/v1/namespaces/{}/configmaps", self.namespace), format!("decofile-{}", self.name));
        let map =
            json!({ "metadata": { "name": name }, "data": { "decofile.bin": STANDARD.encode(encoder.into_inner()) } });
        if self.api.call(reqwest::Method::PUT, &format!("{maps}/{name}"), Some(&map)).await.0 == 404 {
            self.api.create(&maps, &map).await;
        }
    }

    /// What the operator does after a change to the spec: it stores the content, and then says so.
    pub async fn reconcile(&self, content: impl AsRef<[u8]>) {
        self.store_copy(content).await;
        let commit = self.resource().await["spec"]["github"]["commit"].take();
        self.set_status(json!({ "githubCommit": commit, "lastUpdated": jiff::Timestamp::now() })).await;
    }

    pub async fn resource(&self) -> Value {
        self.api.get(&self.path()).await
    }

    /// Null while there is none.
    pub async fn condition(&self) -> Value {
        let resource = self.resource().await;
        let mut conditions = resource["status"]["conditions"].as_array().into_iter().flatten();
        conditions.find(|condition| condition["type"] == "PodsNotified").cloned().unwrap_or_default()
    }

    pub async fn until_condition(&self, status: &str, reason: &str) -> Value {
        let wanted =
            async || Some(self.condition().await).filter(|it| it["status"] == status && it["reason"] == reason);
        until(&format!("the condition is {status}, {reason}"), wanted).await
    }

    /// Whether the condition is True about this content.
    pub async fn is_true_for(&self, content: &str) -> bool {
        let condition = self.condition().await;
        condition["status"] == "True"
            && text(&condition["message"]).contains(&format!("timestamp:{}", super::revision(content.as_bytes())))
    }

    pub async fn pod(&self) -> Pod {
        self.pod_with(PodSpec::default()).await
    }

    pub async fn pods(&self, count: usize, spec: impl Fn() -> PodSpec) -> Vec<Pod> {
        let mut pods = Vec::new();
        for _ in 0..count {
            pods.push(self.pod_with(spec()).await);
        }
        pods
    }

    pub async fn pod_with(&self, spec: PodSpec) -> Pod {
        let server = Server::start(
            spec.address.unwrap_or((address(), 18_000).into()),
            spec.token.clone(),
            spec.behavior.clone(),
        )
        .await;
        server.boot(spec.file.as_deref());
        let (name, path) = self.register(server.address, &spec).await;
        let (api, status, restarts) = (self.api.clone(), format!("{path}/status"), AtomicU32::new(1));
        let kubelet = server.supervise(move || {
            let (api, status) = (api.clone(), status.clone());
            let containers = [started(restarts.fetch_add(1, Ordering::Relaxed))];
            let patch = json!({ "status": { "containerStatuses": containers } });
            // The Pod may have been deleted meanwhile, so the answer does not matter.
            async move {
                api.call(reqwest::Method::PATCH, &status, Some(&patch)).await;
            }
        });
        Pod { name, path, server, api: self.api.clone(), _kubelet: kubelet }
    }

    /// Creates the Pod for a server at `address`, and gives its name and path.
    pub async fn register(&self, address: SocketAddr, spec: &PodSpec) -> (String, String) {
        static NEXT: AtomicU32 = AtomicU32::new(1);
        let name = format!("{}-{}", self.name, NEXT.fetch_add(1, Ordering::Relaxed));
        let mut app = spec.container();
        app["ports"] = json!([{ "containerPort": address.port() }]);
        let mut pod = json!({
            "metadata": { "name": name, "labels": {
                ID: self.name, "serving.knative.dev/service": self.service(), "serving.knative.dev/revision": self.revision(spec.revision),
            } },
            "spec": { "containers": [app, { "name": "queue-proxy", "image": "queue", "ports": [{ "containerPort": 18_012 }] }] },
            "status": {
                "phase": "Running", "podIP": address.ip(), "podIPs": [{ "ip": address.ip() }],
                "conditions": [{ "type": "Ready", "status": "True" }], "containerStatuses": [started(0)],
            },
        });
        (spec.edit)(&mut pod);
        let pods = format!("/api/v1/namespaces/{}/pods", self.namespace);
        self.api.create(&pods, &pod).await;
        self.api.patch(&format!("{pods}/{name}/status"), json!({ "status": pod["status"] })).await;
        (name.clone(), format!("{pods}/{name}"))
    }

    pub fn service(&self) -> String {
        format!("{}-site", self.name.replace('.', "-"))
    }

    pub fn revision(&self, number: u32) -> String {
        format!("{}-{number:05}", self.service())
    }

    pub fn knative(&self, plural: &str) -> String {
        format!("/apis/serving.knative.dev/v1/namespaces/{}/{plural}", self.namespace)
    }

    /// A Service as the operator leaves it: unless `injected`, its template has no label.
    pub fn service_object(&self, spec: &PodSpec, injected: bool) -> Value {
        json!({
            "apiVersion": "serving.knative.dev/v1", "kind": "Service",
            "metadata": { "name": self.service(), "labels": { ID: self.name }, "annotations": { "deco.sites/decofile-inject": "true" } },
            "spec": { "template": { "metadata": { "labels": { ID: injected.then_some(&self.name) } }, "spec": { "containers": [spec.container()] } } },
        })
    }

    /// Sends all of the Service's traffic to one revision.
    pub async fn route_to(&self, revision: u32) {
        let traffic = json!([{ "revisionName": self.revision(revision), "percent": 100 }]);
        let path = format!("{}/{}/status", self.knative("services"), self.service());
        self.api.patch(&path, json!({ "status": { "traffic": traffic } })).await;
    }

    /// Does what Knative would: creates or updates the Service, and makes `spec.revision` its latest.
    pub async fn deploy(&self, spec: &PodSpec, injected: bool) {
        let (path, mut service) =
            (format!("{}/{}", self.knative("services"), self.service()), self.service_object(spec, injected));
        let mut labels = json!({ "serving.knative.dev/service": self.service() });
        match injected {
            true => labels[ID] = self.name.clone().into(),
            false if spec.revision == 1 => service["spec"]["template"]["metadata"] = json!({}),
            false => {}
        }
        match spec.revision {
            1 => self.api.create(&self.knative("services"), &service).await,
            _ => self.api.patch(&path, service).await,
        };
        let name = self.revision(spec.revision);
        let revision = json!({
            "apiVersion": "serving.knative.dev/v1", "kind": "Revision",
            "metadata": { "name": name, "labels": labels }, "spec": { "containers": [spec.container()] },
        });
        self.api.create(&self.knative("revisions"), &revision).await;
        let status = json!({ "latestCreatedRevisionName": name, "latestReadyRevisionName": name, "traffic": [{ "revisionName": name }] });
        self.api.patch(&format!("{path}/status"), json!({ "status": status })).await;
    }
}

fn started(restarts: u32) -> Value {
    let id = format!("containerd://{:x}", fastrand::u64(..));
    json!({ "name": "app", "image": "site", "imageID": "", "ready": true, "restartCount": restarts, "containerID": id })
}

impl Pod {
    pub async fn set_status(&self, status: Value) {
        self.api.patch(&format!("{}/status", self.path), json!({ "status": status })).await;
    }

    pub async fn delete(&self) {
        self.api.delete(&self.path).await;
    }

    /// Its container starts again, without the content that it was sent.
    pub async fn restart(&self) {
        self.boot(None);
        self.set_status(json!({ "containerStatuses": [started(1)] })).await;
    }
}

impl Deref for Pod {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}
