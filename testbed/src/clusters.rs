//! Several clusters on one NATS, each with an API server of its own and a worker under the shipped permissions.

use std::{ops::Deref, path::PathBuf};

use serde_json::{Value, json};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{
    Api, Pod, PodSpec, Site, Stack, Worker, api, eventually,
    roles::{role, with_roles},
    stack::is_final,
    text, until,
    worker::CommandOutput,
};

/// Each API server takes 300 MB, and stays in the pool until the last test has ended.
static AT_ONCE: Semaphore = Semaphore::const_new(2);

pub struct Clusters {
    members: Vec<Member>,
    pub stack: Stack,
    flags: String,
    _turn: SemaphorePermit<'static>,
}

struct Member {
    name: &'static str,
    worker: Option<Worker>,
    api: Api,
    kubeconfig: PathBuf,
}

/// One site in one cluster.
pub struct Shop {
    pub site: Site,
    pub pods: Vec<Pod>,
}

impl Shop {
    pub fn has(&self, blocks: &Value) -> bool {
        self.pods.iter().all(|pod| pod.has(&blocks.to_string()))
    }

    pub async fn until_has(&self, blocks: &Value) {
        eventually("every pod has the content", async || self.has(blocks)).await;
    }

    pub fn uploads(&self) -> usize {
        self.pods.iter().map(|pod| pod.uploads()).sum()
    }
}

impl Deref for Clusters {
    type Target = Stack;

    fn deref(&self) -> &Stack {
        &self.stack
    }
}

impl Clusters {
    /// The workers have the product's default guard, and these `flags`.
    pub async fn start(names: &[&'static str], flags: &str) -> Self {
        let (turn, stack) = (AT_ONCE.acquire().await.unwrap(), with_roles().await);
        let mut clusters = Self { members: Vec::new(), stack, flags: flags.into(), _turn: turn };
        for name in names {
            clusters.join(name).await;
        }
        clusters
    }

    /// Adds a cluster, and starts its worker.
    pub async fn join(&mut self, name: &'static str) {
        let api = match self.members.is_empty() {
            true => self.stack.api.clone(),
            false => {
                let api = Api::shared().await;
                api.create("/api/v1/namespaces", &json!({ "metadata": { "name": self.namespace } })).await;
                api
            }
        };
        let kubeconfig = api.kubeconfig(self.folder.path(), api::WORKER);
        self.members.push(Member { name, worker: None, api, kubeconfig });
        self.start_worker(name).await;
    }

    fn member(&self, name: &str) -> usize {
        self.members.iter().position(|member| member.name == name).unwrap()
    }

    pub async fn start_worker(&mut self, name: &str) {
        let index = self.member(name);
        let mut command = self.run(&format!("--cluster {name} --canary-settle 50ms {} {}", role("worker"), self.flags));
        command.env_remove("DECOCAST_GUARD").env("KUBECONFIG", &self.members[index].kubeconfig);
        self.members[index].worker = Some(Worker::start(&mut command).await);
    }

    pub fn kill_worker(&mut self, name: &str) {
        let index = self.member(name);
        self.members[index].worker.take().unwrap().kill();
    }

    pub fn worker_of(&self, name: &str) -> &Worker {
        self.members[self.member(name)].worker.as_ref().unwrap()
    }

    /// A site without a Decofile yet.
    pub fn site_in(&self, cluster: &str, name: &str) -> Site {
        Site { api: self.members[self.member(cluster)].api.clone(), ..self.site_without_decofile(name) }
    }

    /// A site at the commit `c1` whose pods have booted from `blocks`, once that is its first version.
    pub async fn shop(&self, cluster: &str, name: &str, blocks: &Value, pods: usize) -> Shop {
        let (site, copy) = (self.site_in(cluster, name), blocks.to_string());
        site.create(json!({ "github": { "commit": "c1" } })).await;
        let pods = site.pods(pods, || PodSpec::booting(&copy)).await;
        site.reconcile(copy).await;
        let key = format!("target.{cluster}.{}", site.tokens());
        let is_compared = |record: &Value| !record["head"].is_null() && record["lease"].is_null();
        eventually("the site is found", async || self.state(&key).await.iter().any(is_compared)).await;
        Shop { site, pods }
    }

    /// Runs a command as ops.
    pub async fn ops(&self, words: &str) -> CommandOutput {
        self.cli(&format!("{words} {}", role("ops"))).await
    }

    /// Publishes `blocks` with the command, as ops, and gives the sequence.
    pub async fn publish_with(&self, shop: &Shop, blocks: &Value, flags: &str) -> u64 {
        self.file("site.json", blocks.to_string());
        let printed = self.ops(&format!("publish {} site.json -o json {flags}", shop.site.target())).await;
        text(&printed.exits(0).json()["sequence"]).parse().unwrap()
    }

    /// Waits for a result of the publish, or of a replay of it, in `cluster`.
    pub async fn result_in(&self, cluster: &str, sequence: u64, replay: u32, is_it: impl Fn(&Value) -> bool) -> Value {
        let is_of_run =
            |it: &Value| it["cluster"] == cluster && it["replay"].as_u64().unwrap_or(0) == u64::from(replay);
        let find = async || self.results_of(sequence).await.into_iter().find(|it| is_of_run(it) && is_it(it));
        until(&format!("event {sequence} has the result in {cluster}"), find).await
    }

    /// Waits until the publish ends in `cluster`, and checks why.
    pub async fn ends_in(&self, cluster: &str, sequence: u64, reason: &str) -> Value {
        let result = self.result_in(cluster, sequence, 0, is_final).await;
        assert_eq!(result["reason"], reason, "{result}");
        result
    }

    pub async fn delivered_in(&self, cluster: &str, sequence: u64) -> Value {
        self.ends_in(cluster, sequence, "NotificationSucceeded").await
    }

    /// Waits until the publish waits in `cluster` for this reason, and fails at once if it ends instead.
    pub async fn waits_in(&self, cluster: &str, sequence: u64, reason: &str) -> Value {
        let result = self.result_in(cluster, sequence, 0, |it| it["reason"] == reason || is_final(it)).await;
        assert!(result["reason"] == reason && !is_final(&result), "{result}");
        result
    }
}
