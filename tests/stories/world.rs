//! What all stories share: one NATS, two clusters with an API server and a worker each, and the client.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use async_nats::jetstream::{self, consumer::pull::OrderedConfig};
use base64::{Engine, engine::general_purpose::STANDARD};
use futures::StreamExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use testbed::{
    Api, Site, Stack, Worker, api,
    stack::{RESULT, STATE, is_final},
    text,
};
use tokio::sync::{RwLock, Semaphore};

use super::{client::Client, step::CLUSTERS};

/// More calls at once would only make each slower, until those with a time limit fail on a busy machine.
const CALLS_AT_ONCE: usize = 6;

pub struct World {
    pub stack: Stack,
    pub client: Client,
    clusters: [(Api, PathBuf); 2],
    workers: [Mutex<Option<Worker>>; 2],
    /// The log of the worker that each cluster had before its last restart.
    earlier_logs: [Mutex<String>; 2],
    /// A restart locks this, since a question that no worker answers rightly fails.
    answering: RwLock<()>,
    calls: Semaphore,
    /// The latest result by cluster and sequence.
    results: Arc<Mutex<HashMap<(String, String), Value>>>,
}

impl World {
    pub async fn start() -> Self {
        let (stack, second) = tokio::join!(Stack::new(), Api::shared());
        second.create("/api/v1/namespaces", &json!({ "metadata": { "name": stack.namespace } })).await;
        let world = Self {
            client: Client::start(&stack),
            clusters: [stack.api.clone(), second].map(|api| {
                let kubeconfig = api.kubeconfig(stack.folder.path(), api::WORKER);
                (api, kubeconfig)
            }),
            stack,
            workers: Default::default(),
            earlier_logs: Default::default(),
            answering: RwLock::default(),
            calls: Semaphore::new(CALLS_AT_ONCE),
            results: Arc::default(),
        };
        for cluster in 0..CLUSTERS.len() {
            world.start_worker(cluster).await;
        }
        world.read_results().await;
        world
    }

    /// A worker has its default settings, except that a killed one's work is taken over sooner.
    async fn start_worker(&self, cluster: usize) {
        let mut command = self.stack.command(&format!("run --cluster {} --ack-wait 10s", CLUSTERS[cluster]));
        let worker = Worker::start(command.env("KUBECONFIG", &self.clusters[cluster].1)).await;
        *self.workers[cluster].lock() = Some(worker);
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
        let mut worker = self.workers[cluster].lock().take().unwrap();
        *self.earlier_logs[cluster].lock() = worker.log();
        if is_killed {
            worker.kill();
        } else {
            worker.stop().await;
        }
        self.start_worker(cluster).await;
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
        Site { api: self.clusters[cluster].0.clone(), ..self.stack.site_without_decofile(name) }
    }

    /// Null while the event has no result in that cluster.
    pub fn result(&self, cluster: usize, sequence: &str) -> Value {
        self.results.lock().get(&(CLUSTERS[cluster].into(), sequence.into())).cloned().unwrap_or_default()
    }

    /// Null while the site has no record in that cluster.
    pub async fn record(&self, cluster: usize, site: &Site) -> Value {
        let subject = format!("$KV.decocast-state.target.{}.{}", CLUSTERS[cluster], site.tokens());
        let got = self.stack.js(&format!("STREAM.MSG.GET.{STATE}"), json!({ "last_by_subj": subject })).await;
        let payload = STANDARD.decode(text(&got["message"]["data"])).unwrap();
        serde_json::from_slice::<Value>(&payload).unwrap_or_default()["value"].take()
    }

    /// What the cluster's last two workers have logged about a site.
    pub fn log_of(&self, cluster: usize, site: &Site) -> String {
        let latest = self.workers[cluster].lock().as_ref().map(|worker| worker.log()).unwrap_or_default();
        let log = self.earlier_logs[cluster].lock().clone() + &latest;
        log.lines().filter(|line| line.contains(&site.name)).collect::<Vec<_>>().join("\n")
    }
}
