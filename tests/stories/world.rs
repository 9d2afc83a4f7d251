//! What the stories of one family share: one NATS, clusters with an API server and a worker each, and the client.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, OnceLock},
    time::Duration,
};

use async_nats::jetstream::{self, consumer::pull::OrderedConfig};
use base64::{Engine, engine::general_purpose::STANDARD};
use futures::{StreamExt, future::join_all};
use parking_lot::Mutex;
use serde_json::{Value, json};
use testbed::{
    Api, Site, Stack, Worker, api,
    stack::{RESULT, STATE, is_final},
    text,
};
use tokio::sync::{RwLock, Semaphore};

use super::client::Client;

/// More calls at once would only make each slower, until those with a time limit fail on a busy machine.
const CALLS_AT_ONCE: usize = 6;

pub struct World {
    pub stack: Stack,
    client: OnceLock<Client>,
    clusters: Vec<Cluster>,
    flags: &'static str,
    /// A restart locks this, since a question that no worker answers rightly fails.
    answering: RwLock<()>,
    calls: Semaphore,
    /// The latest result by cluster and sequence.
    results: Arc<Mutex<HashMap<(String, String), Value>>>,
}

struct Cluster {
    name: &'static str,
    api: Api,
    kubeconfig: PathBuf,
    worker: Mutex<Option<Worker>>,
    /// The logs of the workers that the cluster has had before this one.
    earlier_logs: Mutex<String>,
}

impl World {
    /// Each cluster's worker runs with `flags`.
    pub async fn start(names: &[&'static str], flags: &'static str) -> Self {
        let (stack, others) = tokio::join!(Stack::new(), join_all(names[1..].iter().map(|_| Api::shared())));
        for api in &others {
            api.create("/api/v1/namespaces", &json!({ "metadata": { "name": stack.namespace } })).await;
        }
        let cluster = |(name, api): (&&'static str, Api)| {
            let kubeconfig = api.kubeconfig(stack.folder.path(), api::WORKER);
            Cluster { name, api, kubeconfig, worker: Mutex::default(), earlier_logs: Mutex::default() }
        };
        let world = Self {
            clusters: names.iter().zip([stack.api.clone()].into_iter().chain(others)).map(cluster).collect(),
            stack,
            client: OnceLock::new(),
            flags,
            answering: RwLock::default(),
            calls: Semaphore::new(CALLS_AT_ONCE),
            results: Arc::default(),
        };
        for cluster in &world.clusters {
            world.start_worker(cluster).await;
        }
        world.read_results().await;
        world
    }

    pub fn client(&self) -> &Client {
        self.client.get_or_init(|| Client::start(&self.stack))
    }

    async fn start_worker(&self, cluster: &Cluster) {
        let mut command = self.stack.command(&format!("run --cluster {} {}", cluster.name, self.flags));
        let worker = Worker::start(command.env("KUBECONFIG", &cluster.kubeconfig)).await;
        *cluster.worker.lock() = Some(worker);
    }

    async fn read_results(&self) {
        let stream = jetstream::new(self.stack.client.clone()).get_stream(RESULT).await.unwrap();
        let mut messages = stream.create_consumer(OrderedConfig::default()).await.unwrap().messages().await.unwrap();
        let results = self.results.clone();
        tokio::spawn(async move {
            while let Some(message) = messages.next().await {
                // After an error, such as a missed heartbeat, an ordered consumer goes on where it was.
                let Ok(message) = message else { continue };
                let result: Value = serde_json::from_slice(&message.payload).unwrap();
                let key = (text(&result["cluster"]).into(), text(&result["sequence"]).into());
                let mut results = results.lock();
                if !results.get(&key).is_some_and(is_final) {
                    results.insert(key, result);
                }
            }
        });
    }

    pub async fn restart_worker(&self, cluster: usize, is_killed: bool) {
        let _alone = self.answering.write().await;
        if is_killed {
            return self.kill_worker(cluster, Duration::ZERO).await;
        }
        self.clusters[cluster].take_worker().stop().await;
        self.start_worker(&self.clusters[cluster]).await;
    }

    /// The cluster has no worker for the time `away`, whatever the stories are doing.
    pub async fn kill_worker(&self, cluster: usize, away: Duration) {
        self.clusters[cluster].take_worker().kill();
        tokio::time::sleep(away).await;
        self.start_worker(&self.clusters[cluster]).await;
    }

    /// Runs something that can go on while a worker restarts.
    pub async fn in_turn<T>(&self, call: impl Future<Output = T>) -> T {
        let _turn = self.calls.acquire().await;
        call.await
    }

    /// Runs something that asks the workers.
    pub async fn while_answering<T>(&self, call: impl Future<Output = T>) -> T {
        let _no_restart = self.answering.read().await;
        self.in_turn(call).await
    }

    pub fn site(&self, cluster: usize, name: &str) -> Site {
        Site { api: self.clusters[cluster].api.clone(), ..self.stack.site_without_decofile(name) }
    }

    /// Null while the event has no result in that cluster.
    pub fn result(&self, cluster: usize, sequence: &str) -> Value {
        self.results.lock().get(&(self.clusters[cluster].name.into(), sequence.into())).cloned().unwrap_or_default()
    }

    /// Null while the site has no record in that cluster.
    pub async fn record(&self, cluster: usize, site: &Site) -> Value {
        let subject = format!("$KV.decocast-state.target.{}.{}", self.clusters[cluster].name, site.tokens());
        let got = self.stack.js(&format!("STREAM.MSG.GET.{STATE}"), json!({ "last_by_subj": subject })).await;
        let payload = STANDARD.decode(text(&got["message"]["data"])).unwrap();
        serde_json::from_slice::<Value>(&payload).unwrap_or_default()["value"].take()
    }

    /// For a report: the site's record in that cluster, and what its workers have logged about the site.
    pub async fn evidence(&self, cluster: usize, site: &Site) -> String {
        let (record, Cluster { name, worker, earlier_logs, .. }) =
            (self.record(cluster, site).await, &self.clusters[cluster]);
        let latest = worker.lock().as_ref().map(|worker| worker.log()).unwrap_or_default();
        let log = earlier_logs.lock().clone() + &latest;
        let lines: Vec<&str> = log.lines().filter(|line| line.contains(&site.name)).collect();
        format!("--- the record and the log in {name}\n{record}\n{}\n", lines.join("\n"))
    }
}

impl Cluster {
    fn take_worker(&self) -> Worker {
        let worker = self.worker.lock().take().unwrap();
        self.earlier_logs.lock().push_str(&worker.log());
        worker
    }
}
