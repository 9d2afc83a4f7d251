//! What one test runs on: its own NATS server and namespace, with helpers that publish and read results.

use std::{
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicU32, Ordering},
};

use async_nats::{HeaderMap, jetstream};
use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::Mutex;

use super::{
    Api, CommandOutput, Nats, PATIENCE, Pod, PodSpec, SECRET, Site, Worker, api, content, eventually, ms,
    process::isolated, text, until, worker::binary,
};

pub const PUBLISH: &str = "DECOCAST_PUBLISH";
pub const RESULT: &str = "DECOCAST_RESULT";
pub const DEAD: &str = "DECOCAST_DEAD";
pub const STATE: &str = "KV_decocast-state";

pub struct Stack {
    pub api: Api,
    pub nats: Vec<Nats>,
    pub client: async_nats::Client,
    pub namespace: String,
    pub folder: TempDir,
    pub kubeconfig: PathBuf,
    /// The results read so far.
    results: Mutex<(u64, Vec<Value>)>,
}

pub struct Message {
    pub sequence: u64,
    pub subject: String,
    pub time: jiff::Timestamp,
    pub headers: String,
    pub payload: Vec<u8>,
}

pub fn is_final(result: &Value) -> bool {
    !result["finishedAt"].is_null()
}

impl Stack {
    pub async fn new() -> Self {
        Self::on(Api::shared().await, vec![Nats::start().await]).await
    }

    /// With a worker running.
    pub async fn running(flags: &str) -> (Self, Worker) {
        let stack = Self::new().await;
        let worker = stack.worker(flags).await;
        (stack, worker)
    }

    pub async fn on(api: Api, nats: Vec<Nats>) -> Self {
        Self::connected(api, nats, async_nats::ConnectOptions::new()).await
    }

    pub async fn connected(api: Api, nats: Vec<Nats>, options: async_nats::ConnectOptions) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(1);
        let namespace = format!("sites-{}", NEXT.fetch_add(1, Ordering::Relaxed));
        api.create("/api/v1/namespaces", &json!({ "metadata": { "name": namespace } })).await;
        let urls: Vec<String> = nats.iter().map(Nats::url).collect();
        let options =
            options.retry_on_initial_connect().reconnect_delay_callback(|_| ms(20)).request_timeout(Some(ms(2000)));
        let (client, folder) = (options.connect(urls).await.unwrap(), tempfile::tempdir().unwrap());
        let kubeconfig = api.kubeconfig(folder.path(), api::WORKER);
        Self { api, nats, client, namespace, folder, kubeconfig, results: Mutex::default() }
    }

    /// A site without a Decofile yet.
    pub fn site_without_decofile(&self, name: &str) -> Site {
        Site { api: self.api.clone(), namespace: self.namespace.clone(), name: name.into() }
    }

    pub async fn site(&self, name: &str) -> Site {
        let site = self.site_without_decofile(name);
        site.create(json!({})).await;
        site
    }

    /// A site whose Decofile names `commit`.
    pub async fn site_at(&self, name: &str, commit: &str) -> Site {
        let site = self.site_without_decofile(name);
        site.create(json!({ "github": { "commit": commit } })).await;
        site
    }

    /// A site whose pods have booted from its stored copy, once a worker has made that copy its first version.
    pub async fn deployed_site(&self, name: &str, blocks: &Value, pods: usize) -> (Site, Vec<Pod>) {
        let (site, copy) = (self.site_at(name, "c1").await, blocks.to_string());
        let pods = site.pods(pods, || PodSpec::booting(&copy)).await;
        site.reconcile(copy).await;
        self.until_compared(&site, pods.len()).await;
        (site, pods)
    }

    /// Waits until the site has a version, and this many pods have been compared with it.
    pub async fn until_compared(&self, site: &Site, pods: usize) {
        let is_compared = |record: Value| {
            let compared = record["lanes"].as_object().map_or(0, serde_json::Map::len);
            !record["head"].is_null() && record["lease"].is_null() && compared >= pods
        };
        eventually("the pods are compared", async || is_compared(self.record(site).await)).await;
    }

    pub fn nats_url(&self) -> String {
        self.nats.iter().map(Nats::url).collect::<Vec<_>>().join(",")
    }

    pub fn file(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, bytes).unwrap();
        path
    }

    /// `deno run <words>`, in the source tree at `tree`.
    pub fn deno(&self, tree: &Path, words: &str) -> Command {
        let mut command = isolated(crate::tool("deno"));
        command
            .args(["run", "--node-modules-dir=manual", "--allow-net", "--allow-env", "--allow-read"])
            .args(words.split_whitespace());
        command.current_dir(tree).env("DENO_DIR", self.folder.path().join("deno")).env("DENO_NO_UPDATE_CHECK", "1");
        command.env("NO_COLOR", "1").env("NATS_URL", self.nats_url());
        command
    }

    /// `decocast <words>`, in the stack's folder.
    pub fn command(&self, words: &str) -> Command {
        self.command_of(&binary(), words)
    }

    /// The same with another build of decocast.
    pub fn command_of(&self, program: &Path, words: &str) -> Command {
        let mut command = isolated(program);
        command.args(words.split_whitespace()).current_dir(self.folder.path());
        command.env("NATS_URL", self.nats_url()).env("KUBECONFIG", &self.kubeconfig);
        command
    }

    pub async fn cli(&self, words: &str) -> CommandOutput {
        CommandOutput::of(&mut self.command(words), b"").await
    }

    /// `decocast run` for the cluster eks, with short delays unless `flags` say otherwise.
    pub fn run(&self, flags: &str) -> Command {
        self.run_of(&binary(), flags)
    }

    pub fn run_of(&self, program: &Path, flags: &str) -> Command {
        let mut command = self.command_of(program, &format!("run {flags}"));
        command.env("DECOCAST_CLUSTER", "eks").env("DECOCAST_LOG_LEVEL", "debug");
        // Most tests count a pod's requests, so sweeps are off unless a test asks for them.
        command.env("DECOCAST_SWEEP", "0");
        // Numbered contents have their number at the top level, which the default guard refuses as no block.
        command.env("DECOCAST_GUARD", "warn");
        command.env("DECOCAST_RETRY_DELAY", "300ms").env("DECOCAST_RATE_LIMIT_DELAY", "500ms");
        command
    }

    pub async fn worker(&self, flags: &str) -> Worker {
        Worker::start(&mut self.run(flags)).await
    }

    /// A worker with the product's default guard, where [`Self::worker`] only warns.
    pub async fn guarding_worker(&self, flags: &str) -> Worker {
        Worker::start(self.run(flags).env_remove("DECOCAST_GUARD")).await
    }

    /// `decocast console`. Its `url` is that of its pages.
    pub async fn console(&self, flags: &str) -> Worker {
        Worker::start(self.command(&format!("console {flags}")).env("USER", "ops")).await
    }

    /// Calls the JetStream API, again and again while NATS is away.
    pub async fn js(&self, operation: &str, body: Value) -> Value {
        let call = async || {
            let payload = if body.is_null() { String::new() } else { body.to_string() };
            let reply = self.client.request(format!("$JS.API.{operation}"), payload.into()).await.ok()?;
            serde_json::from_slice::<Value>(&reply.payload).ok().filter(|answer| answer["error"]["code"] != 503)
        };
        until(&format!("JetStream answers {operation}"), call).await
    }

    /// Changes some settings of a stream, as ops might.
    pub async fn configure(&self, stream: &str, settings: Value) {
        let mut config = self.js(&format!("STREAM.INFO.{stream}"), Value::Null).await["config"].take();
        config.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        let answer = self.js(&format!("STREAM.UPDATE.{stream}"), config).await;
        assert!(answer["error"].is_null(), "{answer}");
    }

    /// Stores a message, once however often it has to be tried, and gives its sequence.
    pub async fn store(&self, subject: &str, headers: &[(&str, &str)], payload: impl Into<Bytes>) -> u64 {
        let (mut map, payload) = (HeaderMap::new(), payload.into());
        map.insert("Nats-Msg-Id", format!("{:016x}", fastrand::u64(..)));
        headers.iter().for_each(|(name, value)| map.insert(*name, *value));
        let store = async || {
            let reply =
                self.client.request_with_headers(subject.to_owned(), map.clone(), payload.clone()).await.ok()?;
            serde_json::from_slice::<Value>(&reply.payload).ok()?["seq"].as_u64().filter(|sequence| *sequence > 0)
        };
        until(&format!("{subject} is stored"), store).await
    }

    pub async fn send(&self, site: &Site, event: Value) -> u64 {
        self.store(
            &format!("decocast.publish.{}", site.tokens()),
            &[("Content-Type", "application/json")],
            event.to_string(),
        )
        .await
    }

    /// Publishes content number `n`.
    pub async fn publish(&self, site: &Site, n: u64) -> u64 {
        self.send(site, json!({ "content": content(n) })).await
    }

    /// Publishes blocks under the workers' guard.
    pub async fn publish_blocks(&self, site: &Site, blocks: &Value) -> u64 {
        self.send(site, json!({ "content": blocks.to_string() })).await
    }

    /// Publishes blocks under the guard `level`, such as REFUSE.
    pub async fn publish_guarded(&self, site: &Site, level: &str, blocks: &Value) -> u64 {
        self.send(site, json!({ "content": blocks.to_string(), "guard": format!("GUARD_{level}") })).await
    }

    pub async fn publish_at(&self, site: &Site, commit: &str, n: u64) -> u64 {
        self.send(site, json!({ "commit": commit, "content": content(n) })).await
    }

    /// Writes an object with the client library, as any other program would.
    pub async fn upload(&self, bytes: &[u8]) -> String {
        self.upload_under("decocast", bytes).await
    }

    pub async fn upload_under(&self, prefix: &str, bytes: &[u8]) -> String {
        let store = jetstream::new(self.client.clone()).get_object_store(format!("{prefix}-content")).await.unwrap();
        let name = format!("upload {:x}", fastrand::u64(..));
        store.put(name.as_str(), &mut &*bytes).await.unwrap();
        name
    }

    pub async fn publish_object(&self, site: &Site, bytes: impl AsRef<[u8]>) -> u64 {
        self.send(site, json!({ "object": self.upload(bytes.as_ref()).await })).await
    }

    pub async fn messages(&self, stream: &str, filter: &str, mut after: u64) -> Vec<Message> {
        let mut messages = Vec::new();
        loop {
            let got =
                self.js(&format!("STREAM.MSG.GET.{stream}"), json!({ "seq": after + 1, "next_by_subj": filter })).await;
            let message = &got["message"];
            let Some(sequence) = message["seq"].as_u64() else {
                // Any other error than "no such message" or "no such stream" would pass for the end of the stream.
                assert!([10_037, 10_059].map(Value::from).contains(&got["error"]["err_code"]), "{got}");
                return messages;
            };
            let [headers, payload] = ["hdrs", "data"].map(|field| STANDARD.decode(text(&message[field])).unwrap());
            assert!(memchr::memmem::find(&payload, SECRET.as_bytes()).is_none(), "a token is in {stream}");
            let (subject, headers) = (text(&message["subject"]).into(), String::from_utf8(headers).unwrap());
            messages.push(Message { sequence, subject, time: super::time(&message["time"]), headers, payload });
            after = sequence;
        }
    }

    /// Those of all results that `keep` accepts.
    pub async fn results(&self, keep: impl Fn(&Value) -> bool) -> Vec<Value> {
        let (last, results) = &mut *self.results.lock().await;
        for message in self.messages(RESULT, "decocast.result.>", *last).await {
            results.extend(serde_json::from_slice(&message.payload));
            *last = message.sequence;
        }
        results.iter().filter(|result| keep(result)).cloned().collect()
    }

    pub async fn results_of(&self, sequence: u64) -> Vec<Value> {
        let sequence = sequence.to_string();
        self.results(|result| result["sequence"] == sequence).await
    }

    /// The results read so far, which are then forgotten.
    pub async fn take_results(&self) -> Vec<Value> {
        std::mem::take(&mut self.results.lock().await.1)
    }

    /// After NATS has been wiped.
    pub async fn forget_results(&self) {
        *self.results.lock().await = Default::default();
    }

    /// Leaves the results that are stored now out of all later reads.
    pub async fn skip_results(&self) {
        let last = self.js(&format!("STREAM.INFO.{RESULT}"), Value::Null).await["state"]["last_seq"].as_u64().unwrap();
        *self.results.lock().await = (last, Vec::new());
    }

    /// Waits for progress with this outcome and reason.
    pub async fn progress(&self, sequence: u64, outcome: &str, reason: &str) -> Value {
        let wanted = |result: &Value| result["outcome"] == format!("OUTCOME_{outcome}") && result["reason"] == reason;
        until(&format!("event {sequence} is {outcome}, {reason}"), async || {
            self.results_of(sequence).await.into_iter().find(wanted)
        })
        .await
    }

    /// Waits for the final result, and checks it.
    pub async fn ends(&self, sequence: u64, outcome: &str, reason: &str) -> Value {
        let result = self.ended(sequence).await;
        assert_eq!(
            (text(&result["outcome"]), text(&result["reason"])),
            (&*format!("OUTCOME_{outcome}"), reason),
            "{result}"
        );
        result
    }

    pub async fn ended(&self, sequence: u64) -> Value {
        until(&format!("event {sequence} ends"), async || self.results_of(sequence).await.into_iter().find(is_final))
            .await
    }

    pub async fn delivered(&self, sequence: u64) -> Value {
        self.ends(sequence, "DELIVERED", "NotificationSucceeded").await
    }

    pub async fn dead(&self, sequence: u64, reason: &str) -> Value {
        self.ends(sequence, "DEAD_LETTERED", reason).await
    }

    pub async fn superseded(&self, sequence: u64) -> Value {
        self.ends(sequence, "SUPERSEDED", "Superseded").await
    }

    /// The open letters, each with its `number`. That is in its result too, as in the one that was published.
    pub async fn letters(&self) -> Vec<Value> {
        let read = |message: Message| {
            let mut letter: Value = serde_json::from_slice(&message.payload).unwrap_or_default();
            letter["number"] = message.sequence.into();
            letter["result"]["deadLetter"] = message.sequence.to_string().into();
            letter
        };
        self.messages(DEAD, "decocast.dead.>", 0).await.into_iter().map(read).collect()
    }

    pub async fn count(&self, stream: &str) -> u64 {
        self.js(&format!("STREAM.INFO.{stream}"), Value::Null).await["state"]["messages"].as_u64().unwrap_or(0)
    }

    pub async fn until_count(&self, stream: &str, messages: u64) {
        eventually(&format!("{stream} holds {messages}"), async || self.count(stream).await == messages).await;
    }

    /// The values under `filter` in the state bucket.
    pub async fn state(&self, filter: &str) -> Vec<Value> {
        let messages = self.messages(STATE, &format!("$KV.decocast-state.{filter}"), 0).await;
        messages
            .iter()
            .map(|message| serde_json::from_slice::<Value>(&message.payload).unwrap_or_default()["value"].take())
            .collect()
    }

    /// A site's record in eks, or null.
    pub async fn record(&self, site: &Site) -> Value {
        self.state(&format!("target.eks.{}", site.tokens())).await.pop().unwrap_or_default()
    }

    /// Waits until no record in eks has a version that is not in the store.
    pub async fn until_versions_are_saved(&self) {
        let is_saved = |record: &Value| record["versions"].is_object() && record["versions"]["unsaved"].is_null();
        eventually("every version is saved", async || self.state("target.eks.>").await.iter().all(is_saved)).await;
    }

    /// Waits until this many workers have the consumer that shows whether they are alive.
    pub async fn until_workers_announced(&self, workers: usize) {
        let announced = async || {
            self.js(&format!("CONSUMER.NAMES.{PUBLISH}"), json!({})).await["consumers"]
                .to_string()
                .matches("_worker_")
                .count()
        };
        eventually(&format!("{workers} workers are announced"), async || announced().await == workers).await;
    }

    pub async fn backlog(&self, cluster: &str) -> Option<u64> {
        let last = self.js(&format!("STREAM.INFO.{PUBLISH}"), Value::Null).await["state"]["last_seq"].as_u64()?;
        let info = self.js(&format!("CONSUMER.INFO.{PUBLISH}.decocast-{cluster}"), Value::Null).await;
        // `num_pending` learns of a new message only after its publisher has been answered.
        let undelivered = last.saturating_sub(info["delivered"]["stream_seq"].as_u64()?);
        Some(undelivered.max(info["num_pending"].as_u64()?) + info["num_ack_pending"].as_u64()?)
    }

    /// Waits until every event is acknowledged and no target is leased or due: nothing more will be sent.
    pub async fn at_rest(&self) {
        let start = std::time::Instant::now();
        let resting = async || {
            let backlog = self.backlog("eks").await;
            let mut busy = self.state("target.eks.>").await;
            // A pause of the repairs makes a target due only minutes later, which no test waits for.
            let soon = (jiff::Timestamp::now() + PATIENCE).as_millisecond();
            busy.retain(|record| !record["lease"].is_null() || record["due_at"].as_i64().is_some_and(|at| at < soon));
            if start.elapsed() > PATIENCE - ms(2000) {
                let consumer = self.js(&format!("CONSUMER.INFO.{PUBLISH}.decocast-eks"), Value::Null).await;
                let next = self.results_of(consumer["ack_floor"]["stream_seq"].as_u64().unwrap_or(0) + 1).await;
                panic!("the workers do not come to rest:\n{consumer}\n{}\n{}", json!(busy), json!(next));
            }
            backlog == Some(0) && busy.is_empty()
        };
        eventually("the workers are at rest", resting).await;
    }

    /// Waits until the workers have reacted to every pod that exists now, so that a test can check for silence.
    ///
    /// One watch brings all pods in order, and a worker lets each change settle for the same time. So by the time
    /// that two pods of `witness`, one started after the other was served, have `content`, every earlier pod's target
    /// has been leased if it ever will be. `witness` must be within its catch-up time.
    pub async fn past_late_pods(&self, witness: &Site, content: &str) {
        let mut pods = Vec::new();
        for _ in 0..2 {
            let pod = witness.pod().await;
            pod.until_serves(content).await;
            pods.push(pod);
        }
        self.at_rest().await;
        futures::future::join_all(pods.iter().map(Pod::delete)).await;
    }

    /// Checks that each event has exactly one final result in eks, and at most one dead letter.
    pub async fn accounts_for(&self, sequences: impl IntoIterator<Item = u64>) {
        let mut finals = std::collections::HashMap::<String, u32>::new();
        for result in
            self.results(|result| is_final(result) && result["cluster"] == "eks" && result["replay"] == 0).await
        {
            *finals.entry(text(&result["sequence"]).into()).or_default() += 1;
        }
        let letters = self.letters().await;
        for sequence in sequences.into_iter().map(|sequence| sequence.to_string()) {
            assert_eq!(finals.get(&sequence), Some(&1), "final results of event {sequence}");
            assert!(
                letters.iter().filter(|letter| letter["result"]["sequence"] == sequence).count() <= 1,
                "letters of event {sequence}"
            );
        }
    }
}
