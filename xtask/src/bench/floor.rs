//! The baseline: the least that the job needs, with no ordering, lease, validation or trace.
//!
//! With `--old` it keeps the operator's schedule: 10 pods at a time, and 3 attempts 2 s and 4 s apart.

use std::{convert::Infallible, sync::Arc, time::Duration};

use async_nats::jetstream;
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE},
};
use bytes::Bytes;
use futures::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use testbed::{api, http_client, revision, text};
use tokio::sync::Semaphore;

#[derive(clap::Args)]
pub struct Args {
    prefix: String,
    nats: String,
    api: String,
    ca: std::path::PathBuf,
    #[arg(long)]
    old: bool,
    #[arg(long, default_value = "256")]
    concurrency: usize,
}

struct Floor {
    args: Args,
    nats: async_nats::Client,
    http: reqwest::Client,
    /// As many requests at once as the worker makes. With more, the API server spends its time on handshakes.
    kubernetes: Semaphore,
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    object: Option<String>,
}

#[derive(Deserialize)]
struct Pods {
    items: Vec<Pod>,
}

#[derive(Deserialize)]
struct Pod {
    spec: PodSpec,
    status: PodStatus,
}

#[derive(Deserialize)]
struct PodSpec {
    containers: Vec<Container>,
}

#[derive(Deserialize)]
struct Container {
    #[serde(default)]
    env: Vec<Variable>,
}

#[derive(Deserialize)]
struct Variable {
    value: String,
}

#[derive(Deserialize)]
struct PodStatus {
    #[serde(rename = "podIP")]
    ip: String,
}

pub async fn run(args: Args) {
    let nats = async_nats::ConnectOptions::new().read_buffer_capacity(u16::MAX).connect(&args.nats).await.unwrap();
    let (js, prefix) = (jetstream::new(nats.clone()), args.prefix.clone());
    let log = |kind: &str| jetstream::stream::Config {
        name: format!("{prefix}_{kind}").to_uppercase(),
        subjects: vec![format!("{prefix}.{kind}.>")],
        ..Default::default()
    };
    js.get_or_create_stream(log("result")).await.unwrap();
    let config = jetstream::consumer::pull::Config {
        durable_name: Some("floor".into()),
        ack_wait: Duration::from_secs(600),
        ..Default::default()
    };
    let consumer =
        js.get_or_create_stream(log("publish")).await.unwrap().get_or_create_consumer("floor", config).await.unwrap();
    let ca = reqwest::Certificate::from_pem(&std::fs::read(&args.ca).unwrap()).unwrap();
    let floor = Arc::new(Floor {
        args,
        nats,
        kubernetes: Semaphore::new(64),
        http: http_client().tls_certs_only([ca]).timeout(Duration::from_secs(30)).build().unwrap(),
    });
    let events = consumer.messages().await.unwrap();
    println!("ready");
    let work = events.map(|event| tokio::spawn(floor.clone().deliver(event.unwrap())));
    work.buffer_unordered(floor.args.concurrency).for_each(async |done| done.unwrap()).await;
}

impl Floor {
    async fn deliver(self: Arc<Self>, message: jetstream::Message) {
        let target = message.subject.splitn(3, '.').nth(2).unwrap();
        let (namespace, name) = target.split_once('.').unwrap();
        let decofile = format!("{}/apis/deco.sites/v1alpha1/namespaces/{namespace}/decofiles/{name}", self.args.api);
        let pods = format!(
            "{}/api/v1/namespaces/{namespace}/pods?labelSelector=app.deco%2FdeploymentId%3D{name}",
            self.args.api
        );
        let get = |url: &str| self.call(self.http.get(url));
        let ((revision, content), resource, pods) =
            tokio::join!(self.content(&message.payload), get(&decofile), get(&pods));

        let opening = Bytes::from(format!(r#"{{"timestamp":"{revision}","source":"decocast","decofile":"#));
        let body: Arc<[Bytes]> = [opening].into_iter().chain(content).chain(["}".into()]).collect();
        let pods: Pods = serde_json::from_slice(&pods).unwrap();
        let posts = stream::iter(pods.items).map(|pod| tokio::spawn(self.clone().post(pod, body.clone())));
        let confirmed = posts
            .buffer_unordered(if self.args.old { 10 } else { 128 })
            .fold(true, async |all, done| all & done.unwrap())
            .await;

        let mut conditions = serde_json::from_slice::<Value>(&resource).unwrap()["status"]["conditions"]
            .as_array()
            .cloned()
            .unwrap_or_default();
        conditions.retain(|condition| condition["type"] != "Baseline");
        conditions.push(json!({
            "type": "Baseline", "status": if confirmed { "True" } else { "False" }, "reason": "Measured",
            "message": format!("timestamp:{revision} {}", self.args.prefix), "lastTransitionTime": "2026-01-01T00:00:00Z",
        }));
        let patch =
            self.http.patch(format!("{decofile}/status")).header("content-type", "application/merge-patch+json");
        let patch = patch.header("accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1");
        self.call(patch.body(json!({ "status": { "conditions": conditions } }).to_string())).await;
        let outcome = if confirmed { "OUTCOME_DELIVERED" } else { "OUTCOME_DEAD_LETTERED" };
        let result = json!({ "sequence": message.info().unwrap().stream_sequence.to_string(), "outcome": outcome, "finishedAt": "" });
        self.nats
            .request(format!("{}.result.eks.{target}", self.args.prefix), result.to_string().into())
            .await
            .unwrap();
        message.ack().await.unwrap();
    }

    async fn call(&self, request: reqwest::RequestBuilder) -> Bytes {
        let _turn = self.kubernetes.acquire().await;
        request.bearer_auth(api::WORKER).send().await.unwrap().error_for_status().unwrap().bytes().await.unwrap()
    }

    /// An object's chunks are neither copied nor hashed: its record has the digest.
    async fn content(&self, payload: &Bytes) -> (String, Vec<Bytes>) {
        let event: Event<'_> = serde_json::from_slice(payload).unwrap();
        let Some(name) = event.object else {
            let content = payload.slice_ref(event.content.unwrap().get().as_bytes());
            return (revision(&content), vec![content]);
        };
        let call = async |operation: &str, body: Value| {
            let reply = self
                .nats
                .request(format!("$JS.API.{operation}.OBJ_decocast-content"), body.to_string().into())
                .await
                .unwrap();
            serde_json::from_slice::<Value>(&reply.payload).unwrap()
        };
        let meta = call(
            "STREAM.MSG.GET",
            json!({ "last_by_subj": format!("$O.decocast-content.M.{}", URL_SAFE.encode(name)) }),
        )
        .await;
        let meta: Value = serde_json::from_slice(&STANDARD.decode(text(&meta["message"]["data"])).unwrap()).unwrap();
        let inbox = self.nats.new_inbox();
        let chunks = self.nats.subscribe(inbox.clone()).await.unwrap();
        let filter = format!("$O.decocast-content.C.{}", text(&meta["nuid"]));
        let config =
            json!({ "deliver_subject": inbox, "filter_subject": filter, "ack_policy": "none", "mem_storage": true });
        call("CONSUMER.CREATE", json!({ "stream_name": "OBJ_decocast-content", "config": config })).await;
        let chunks = chunks.take(meta["chunks"].as_u64().unwrap() as usize).map(|chunk| chunk.payload).collect().await;
        let digest = URL_SAFE.decode(&text(&meta["digest"])["SHA-256=".len()..]).unwrap();
        (digest.iter().map(|byte| format!("{byte:02x}")).collect(), chunks)
    }

    async fn post(self: Arc<Self>, pod: Pod, body: Arc<[Bytes]>) -> bool {
        let token = pod.spec.containers[0].env.first().map_or("", |variable| &variable.value);
        for pause in if self.args.old { &[0, 2, 4][..] } else { &[0] } {
            if *pause > 0 {
                tokio::time::sleep(Duration::from_secs(*pause)).await;
            }
            let frames = stream::iter(body.to_vec()).map(|part| Ok::<_, Infallible>(http_body::Frame::data(part)));
            let request = self.http.post(format!("http://{}:18000/.decofile/reload", pod.status.ip));
            let request = request
                .header("authorization", format!("Token {token}"))
                .header("content-length", body.iter().map(Bytes::len).sum::<usize>());
            let response = request.body(reqwest::Body::wrap(http_body_util::StreamBody::new(frames))).send().await;
            if let Ok(response) = response.and_then(reqwest::Response::error_for_status) {
                return response.bytes().await.is_ok();
            }
        }
        false
    }
}
