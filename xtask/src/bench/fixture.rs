//! The servers, the sites and the contenders, and timing a publish by the NATS server's own stamps.

use std::{
    ops::Range,
    sync::atomic::{AtomicU64, AtomicUsize, Ordering},
};

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use testbed::{pod::Swap, stack::is_final, *};

use super::pods::{PodKind, Pods, Received, TOKEN};

pub const VERSIONS: &str = "OBJ_decocast-versions";

pub struct Fixture {
    pub stack: Stack,
    pub pods: Pods,
    published: AtomicU64,
    /// How many sites the groups have.
    sites: AtomicUsize,
}

/// Sites that are alike, and the numbers of their pods.
#[derive(Clone)]
pub struct Group {
    pub sites: Vec<Site>,
    pub pods: Range<usize>,
}

/// Who takes a publish, by the prefix of its subjects.
#[derive(Clone, Copy, PartialEq)]
pub enum Contender {
    Worker,
    /// The same worker, with an event that asks for a canary.
    Canary,
    /// A second worker, with `--guard off`.
    Unguarded,
    Floor,
    Old,
}

pub struct Event {
    pub payload: bytes::Bytes,
    pub swap: Swap,
}

impl Contender {
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Worker | Self::Canary => "decocast",
            Self::Unguarded => "unguarded",
            Self::Floor => "floor",
            Self::Old => "old",
        }
    }
}

impl Group {
    pub fn first(&self, sites: usize) -> Self {
        let each = self.pods.len() / self.sites.len();
        Self { sites: self.sites[..sites].to_vec(), pods: self.pods.start..self.pods.start + sites * each }
    }
}

impl Fixture {
    pub async fn new() -> Self {
        let stack = Stack::on(Api::start(true).await, vec![Nats::start().await]).await;
        Self { stack, pods: Pods::spawn(), published: 0.into(), sites: 0.into() }
    }

    /// At default settings, but for `flags`. It returns once every site has a version, and the worker is idle.
    pub async fn worker(&self, flags: &str) -> Worker {
        let worker = Worker::start(&mut self.stack.command(&format!("run --cluster eks {flags}"))).await;
        let mut recorded = self.recorded().await;
        while recorded < self.sites.load(Ordering::Relaxed) {
            tokio::time::sleep(ms(500)).await;
            let more = async || Some(self.recorded().await).filter(|now| *now > recorded);
            recorded = until("more sites are recorded", more).await;
        }
        until_idle(&worker).await;
        worker
    }

    /// How many sites have a version in the store.
    pub async fn recorded(&self) -> usize {
        // With an offset past the end, the server counts the subjects and lists none.
        let logs = json!({ "subjects_filter": "$O.decocast-versions.C.*.*.log.eks", "offset": 1 << 30 });
        self.stack.js(&format!("STREAM.INFO.{VERSIONS}"), logs).await["total"].as_u64().unwrap_or(0) as usize
    }

    pub async fn baseline(&self, contender: Contender, flags: &str) -> Process {
        let (cluster, mut command) = (self.stack.api.cluster, process::isolated(std::env::current_exe().unwrap()));
        command
            .args(["floor", contender.prefix(), &self.stack.nats_url(), &cluster.url])
            .arg(cluster.folder.join("ca.crt"))
            .args((contender == Contender::Old).then_some("--old"));
        let process = Process::spawn(command.args(flags.split_whitespace()));
        eventually("the baseline is ready", async || process.log().contains("ready")).await;
        process
    }

    /// Each site has a namespace of its own and a stored copy, as in production. Its pods have booted from that copy.
    pub async fn group(&self, name: &str, sites: usize, each: usize, kind: PodKind) -> Group {
        self.group_storing(name, sites, each, kind, |_| content(0)).await
    }

    /// The same, with the stored copy that `stored` gives for each site's index. The pods have not booted from it.
    pub async fn group_storing(
        &self,
        name: &str,
        sites: usize,
        each: usize,
        kind: PodKind,
        stored: impl Fn(usize) -> String,
    ) -> Group {
        self.sites.fetch_add(sites, Ordering::Relaxed);
        let (pods, addresses) = self.pods.start(sites * each).await;
        self.pods.set(pods.clone(), kind).await;
        let spec = PodSpec { token: (kind != PodKind::Tokenless).then(|| TOKEN.into()), ..PodSpec::default() };
        let create = async |index: usize| {
            let site = Site { namespace: format!("sites-{name}-{index}"), ..self.stack.site_without_decofile(name) };
            site.api.create("/api/v1/namespaces", &json!({ "metadata": { "name": site.namespace } })).await;
            site.store_copy(stored(index)).await;
            site.create(json!({})).await;
            site
        };
        let sites: Vec<Site> = stream::iter(0..sites).map(create).buffered(16).collect().await;
        let register = async |(index, address): (usize, _)| drop(sites[index / each].register(address, &spec).await);
        stream::iter(addresses).enumerate().for_each_concurrent(16, register).await;
        Group { sites, pods }
    }

    /// New content, inline or uploaded as its size demands.
    pub async fn event(&self, contender: Contender, size: usize) -> Event {
        let guard = if contender == Contender::Canary { "GUARD_CANARY" } else { "GUARD_UNSPECIFIED" };
        let content = sized(self.published.fetch_add(1, Ordering::Relaxed), size);
        let payload = match size < 1_000_000 {
            true => format!(r#"{{"content":{content},"guard":"{guard}"}}"#),
            false => {
                let prefix = if contender == Contender::Unguarded { contender.prefix() } else { "decocast" };
                json!({ "object": self.stack.upload_under(prefix, content.as_bytes()).await, "guard": guard })
                    .to_string()
            }
        };
        Event { payload: payload.into(), swap: Swap::of(content.as_bytes()) }
    }

    /// Stores `event` once for each of `sites`, and gives the first sequence.
    pub async fn store<'a>(&self, contender: Contender, sites: impl Iterator<Item = &'a Site>, event: &Event) -> u64 {
        let store = async |site: &Site| {
            self.stack
                .store(&format!("{}.publish.{}", contender.prefix(), site.tokens()), &[], event.payload.clone())
                .await
        };
        stream::iter(sites).map(store).buffered(64).fold(u64::MAX, async |first, sequence| first.min(sequence)).await
    }

    pub async fn stored_at(&self, contender: Contender, sequence: u64) -> jiff::Timestamp {
        let stream = format!("{}_PUBLISH", contender.prefix().to_uppercase());
        time(&self.stack.js(&format!("STREAM.MSG.GET.{stream}"), json!({ "seq": sequence })).await["message"]["time"])
    }

    /// Milliseconds from the first event being stored to the last final result, for one publish to each site.
    pub async fn time(&self, contender: Contender, group: &Group, size: usize, outcome: &str) -> f64 {
        let event = self.event(contender, size).await;
        let results = format!("{}_RESULT", contender.prefix().to_uppercase());
        let state = async || self.stack.js(&format!("STREAM.INFO.{results}"), Value::Null).await["state"].take();
        let mut live = self.stack.client.subscribe(format!("{}.result.>", contender.prefix())).await.unwrap();
        let wanted = state().await["last_seq"].as_u64().unwrap() + group.sites.len() as u64;
        let first = self.store(contender, group.sites.iter(), &event).await;
        for _ in &group.sites {
            let result = tokio::time::timeout(PATIENCE, live.next()).await.expect("a result").unwrap();
            let result: Value = serde_json::from_slice(&result.payload).unwrap();
            assert!(is_final(&result) && result["outcome"] == outcome, "{result}");
        }
        let last =
            until("the results are stored", async || Some(state().await).filter(|state| state["last_seq"] == wanted))
                .await;
        if outcome == "OUTCOME_DELIVERED" {
            self.check(group, &event).await;
        }
        time(&last["last_ts"]).duration_since(self.stored_at(contender, first).await).as_secs_f64() * 1000.0
    }

    pub async fn deliver(&self, contender: Contender, group: &Group, size: usize) -> f64 {
        self.time(contender, group, size, "OUTCOME_DELIVERED").await
    }

    /// Waits until these pods have the event's content, and gives what they have had.
    pub async fn until_served(&self, pods: Range<usize>, event: &Event) -> Vec<Received> {
        let has_it = |received: &Received| received.swap.as_ref() == Some(&event.swap);
        until("the pods have it", async || {
            Some(self.pods.inspect(pods.clone()).await).filter(|all| all.iter().all(has_it))
        })
        .await
    }

    /// Waits until every event is acknowledged, for as long as their number keeps falling.
    pub async fn until_drained(&self) {
        let mut left = u64::MAX;
        while left > 0 {
            tokio::time::sleep(ms(250)).await;
            left =
                until("the backlog shrinks", async || self.stack.backlog("eks").await.filter(|now| *now < left)).await;
        }
    }

    pub async fn check(&self, group: &Group, event: &Event) {
        let received = self.pods.inspect(group.pods.clone()).await;
        assert!(received.iter().all(|received| received.swap.as_ref() == Some(&event.swap)), "a pod lacks the content");
    }
}

pub async fn until_idle(worker: &Worker) {
    let calm = async || {
        let before = worker.cpu_seconds();
        tokio::time::sleep(ms(400)).await;
        // That leaves room for a sweep.
        worker.cpu_seconds() - before < 0.015
    };
    eventually("the worker is idle", calm).await;
}

pub fn millis_between(start: jiff::Timestamp, end: jiff::Timestamp) -> f64 {
    end.duration_since(start).as_secs_f64() * 1000.0
}
