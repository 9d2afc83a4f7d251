//! Doing a story's steps to a real site.

use std::{collections::HashMap, time::Duration};

use serde_json::{Value, json};
use testbed::{
    CommandOutput, PATIENCE, Pod, PodSpec, Site, eventually, ms, revision,
    stack::{DEAD, PUBLISH, RESULT},
    text,
};
use tokio::time::{Instant, sleep_until};

use super::{
    blocks::{self, IDS, sha},
    model::{Commit, Content, Link, Outcome, Time},
    step::{By, CLUSTERS, LEADING, Model, Operator, Step},
    world::World,
};

/// A change and an event count as one within five seconds, and Kubernetes keeps whole seconds.
const PAST_THE_SAME_CHANGE: Duration = ms(6100);

/// What was seen, and what the model says instead.
pub type Disagreement = String;

pub struct Player<'a> {
    pub world: &'a World,
    pub places: [Place; 2],
    /// Makes the choices that the model does not care about.
    pub random: fastrand::Rng,
    pub contents_by_revision: HashMap<String, Content>,
    /// What `status` has called each version's content: its revision, and its sequence if it has one.
    pub names: HashMap<Content, Vec<String>>,
    pub sequences: HashMap<Time, String>,
    last_event: Instant,
    last_commit: Instant,
}

/// The site in one cluster.
pub struct Place {
    pub site: Site,
    pub pod: Option<Pod>,
    pub generation: u64,
    pub commit_set_at: jiff::Timestamp,
}

/// A publish, a patch or a rollback, as the command and as the client take it.
struct Call {
    by: By,
    words: String,
    input: String,
    method: &'static str,
    options: Value,
}

impl<'a> Player<'a> {
    pub fn new(world: &'a World, name: &str, seed: u64) -> Self {
        Self {
            world,
            places: std::array::from_fn(|cluster| Place {
                site: world.site(cluster, name),
                pod: None,
                generation: 0,
                commit_set_at: jiff::Timestamp::MIN,
            }),
            random: fastrand::Rng::with_seed(seed),
            contents_by_revision: HashMap::new(),
            names: HashMap::new(),
            sequences: HashMap::new(),
            last_event: Instant::now(),
            last_commit: Instant::now(),
        }
    }

    pub fn target(&self) -> String {
        self.places[LEADING].site.target()
    }

    pub async fn play(&mut self, step: Step, before: &Model, after: &Model) -> Result<(), Disagreement> {
        self.keep_apart(step, before).await;
        let world = self.world;
        match step {
            Step::Set { .. } | Step::Rollback { .. } | Step::Hold | Step::Release => {
                world.while_answering(self.act(step, before, after)).await
            }
            Step::RestartWorker { .. } => self.act(step, before, after).await,
            _ => world.in_turn(self.act(step, before, after)).await,
        }
    }

    /// Waits wherever the model goes by which of a commit and an event came first.
    async fn keep_apart(&self, step: Step, before: &Model) {
        let mut clusters = before.clusters.iter();
        if matches!(step, Step::Publish { .. } | Step::Set { .. } | Step::Rollback { .. })
            && clusters.clone().any(|cluster| cluster.lags() || cluster.deploy.is_some())
        {
            sleep_until(self.last_commit + PAST_THE_SAME_CHANGE).await;
        }
        if matches!(step, Step::SetCommit { .. } | Step::Publish { just_after: Some(_), .. })
            && clusters.any(|cluster| cluster.waiting().any(|event| !event.is_tied()))
        {
            sleep_until(self.last_event + PAST_THE_SAME_CHANGE).await;
        }
    }

    async fn act(&mut self, step: Step, before: &Model, after: &Model) -> Result<(), Disagreement> {
        let (stack, target) = (&self.world.stack, self.target());
        match step {
            Step::Create { content, pod } => {
                for cluster in 0..CLUSTERS.len() {
                    self.start_pod(cluster, pod).await;
                    self.create(cluster, 0, content).await;
                }
            }
            Step::Publish { content, link, by, is_pretty, just_after } => {
                if let (Some(operator), Link::Commit(commit)) = (just_after, link) {
                    self.set_commit(LEADING, commit, operator, before, after).await;
                }
                let blocks = blocks::site(content);
                let input = if is_pretty { format!("{blocks:#}") } else { blocks.to_string() };
                let (words, options) = (format!("publish {target} -"), json!({ "content": input }));
                return self.send(Call { by, words, input, method: "publish", options }.with(link), after).await;
            }
            Step::Set { block, text, link, by } => {
                let (id, block) = (IDS[block], blocks::block(text));
                let (words, options) = if text == 0 {
                    (format!("publish {target} --unset {id}"), json!({ "unset": [id] }))
                } else {
                    let file = stack.file(&format!("{target}/{id}.json"), block.to_string());
                    (format!("publish {target} --set {id}={}", file.display()), json!({ "set": { id: block } }))
                };
                let call = Call { by, words, input: String::new(), method: "patch", options };
                return self.send(call.with(link), after).await;
            }
            Step::Rollback { to, by, holds } => {
                let (mut words, mut options) = (format!("rollback {target} --yes"), json!({}));
                if let Some(name) = to.and_then(|content| self.random.choice(&self.names[&content])) {
                    (words, options) = (format!("{words} --to {name}"), json!({ "to": name }));
                }
                words += if holds { " --hold" } else { "" };
                return self.send(Call { by, words, input: String::new(), method: "rollback", options }, after).await;
            }
            Step::Hold => return expect_exit("hold", &stack.cli(&format!("hold {target}")).await, 0),
            Step::Release => return expect_exit("release", &stack.cli(&format!("release {target}")).await, 0),
            Step::SetCommit { cluster, commit, operator } => {
                self.set_commit(cluster, commit, operator, before, after).await;
            }
            Step::StoreCopy { cluster, operator } => self.operate(cluster, operator, before, after).await,
            Step::EditSpec { cluster } => {
                let place = &mut self.places[cluster];
                place.site.set_spec(json!({ "github": { "path": format!("blocks-{}", after.now) } })).await;
                place.generation += 1;
            }
            Step::MakeAgain { cluster } => {
                let (commit, content) = after.clusters[cluster].copy;
                self.places[cluster].delete_decofile().await;
                let letters = format!("decocast.dead.{}.*.{}", CLUSTERS[cluster], self.places[cluster].site.tokens());
                let are_closed = async || stack.messages(DEAD, &letters, 0).await.is_empty();
                eventually("the Decofile's dead letters are closed", are_closed).await;
                self.create(cluster, commit, content).await;
            }
            Step::ColdStart { cluster } => self.start_pod(cluster, after.clusters[cluster].copy.1).await,
            Step::ScaleToZero { cluster } => self.places[cluster].delete_pod().await,
            Step::RestartWorker { cluster, is_killed } => self.world.restart_worker(cluster, is_killed).await,
            Step::ExpireEvents => {
                let site = self.places[LEADING].site.tokens();
                for (stream, kind) in [(PUBLISH, "publish"), (PUBLISH, "replay.*"), (RESULT, "result.*")] {
                    let filter = json!({ "filter": format!("decocast.{kind}.{site}") });
                    assert_eq!(stack.js(&format!("STREAM.PURGE.{stream}"), filter).await["success"], true);
                }
            }
        }
        Ok(())
    }

    /// Makes the call, and compares its exit status with the model's.
    async fn send(&mut self, call: Call, after: &Model) -> Result<(), Disagreement> {
        let outcomes = after.outcomes();
        let (waits, is_refused) = (outcomes.contains(&Outcome::Waits), outcomes.contains(&Outcome::Refused));
        let (wait, exit) = match outcomes.is_empty() {
            true => (Some(PATIENCE), 2),
            false if !waits => (Some(PATIENCE), is_refused.into()),
            // A patch would spend so short a time on its questions, and a refusal may or may not come within it.
            false if call.method == "publish" && !is_refused && self.random.bool() => (Some(ms(100)), 2),
            false => (None, 0),
        };
        let output = match call.by {
            By::Command => {
                let flags = wait.map(|wait| format!("--wait --timeout {}ms", wait.as_millis())).unwrap_or_default();
                let mut command = self.world.stack.command(&format!("{} -o json {flags}", call.words));
                CommandOutput::of(&mut command, call.input.as_bytes()).await
            }
            By::Client => {
                self.world.client().call(call.method, &self.target(), call.options, wait.map(|it| it.as_millis())).await
            }
        };
        self.last_event = Instant::now();
        expect_exit(call.method, &output, exit)?;
        let published: Value = serde_json::from_str(&output.out).unwrap_or_default();
        if published["sequence"].is_null() != outcomes.is_empty() {
            return Err(format!("the outcomes should be {outcomes:?}, and the call says {output:?}"));
        }
        if let Some(event) = after.clusters[LEADING].events.last().filter(|_| !outcomes.is_empty()) {
            self.sequences.insert(after.now, text(&published["sequence"]).into());
            self.contents_by_revision.entry(text(&published["revision"]).into()).or_insert(event.content);
        }
        if exit == 0 && wait.is_some() { self.compare_pods(after, true) } else { Ok(()) }
    }

    async fn create(&mut self, cluster: usize, commit: Commit, content: Content) {
        self.places[cluster].site.create(json!({ "github": { "commit": sha(commit) } })).await;
        self.places[cluster].generation = 1;
        self.store_copy(cluster, commit, content).await;
    }

    async fn set_commit(&mut self, cluster: usize, commit: Commit, operator: Operator, before: &Model, after: &Model) {
        // Two commits within one second would have the same date, and the check could not tell which the workers saw.
        if before.clusters[cluster].lags() {
            sleep_until(self.last_commit + ms(1000)).await;
        }
        self.places[cluster].commit_set_at = jiff::Timestamp::now();
        self.places[cluster].site.set_commit(&sha(commit)).await;
        self.places[cluster].generation += 1;
        self.last_commit = Instant::now();
        self.operate(cluster, operator, before, after).await;
    }

    async fn operate(&mut self, cluster: usize, operator: Operator, before: &Model, after: &Model) {
        let (commit, content) = after.clusters[cluster].copy;
        if operator != Operator::Lags {
            self.store_copy(cluster, commit, content).await;
        }
        let is_loaded = operator == Operator::StoresAndPodLoads && content != before.clusters[cluster].copy.1;
        if let Some(pod) = self.places[cluster].pod.as_ref().filter(|_| is_loaded) {
            pod.mount(&blocks::stored_copy(content));
        }
    }

    async fn store_copy(&mut self, cluster: usize, commit: Commit, content: Content) {
        let (site, copy) = (&self.places[cluster].site, blocks::stored_copy(content));
        self.contents_by_revision.insert(revision(copy.as_bytes()), content);
        site.store_copy(copy).await;
        site.set_status(json!({ "githubCommit": sha(commit), "lastUpdated": jiff::Timestamp::now() })).await;
    }

    /// The pod's container starts again, or a new pod takes its place.
    async fn start_pod(&mut self, cluster: usize, content: Content) {
        let (place, file) = (&mut self.places[cluster], blocks::stored_copy(content));
        match place.pod.as_ref().filter(|_| self.random.bool()) {
            Some(pod) => {
                pod.boot(Some(&file));
                pod.restart().await;
            }
            None => {
                place.delete_pod().await;
                place.pod = Some(place.site.pod_with(PodSpec::booting(&file)).await);
            }
        }
    }

    /// Leaves the workers nothing to spend time on during later stories.
    pub async fn clear_away(&mut self) {
        for place in &mut self.places {
            place.delete_decofile().await;
            place.delete_pod().await;
        }
    }
}

impl Place {
    /// The ConfigMap goes with its owner.
    async fn delete_decofile(&self) {
        let Site { api, namespace, name } = &self.site;
        self.site.delete().await;
        api.delete(&format!("/api/v1/namespaces/{namespace}/configmaps/decofile-{name}")).await;
    }

    async fn delete_pod(&mut self) {
        if let Some(pod) = self.pod.take() {
            pod.delete().await;
        }
    }
}

impl Call {
    fn with(mut self, link: Link) -> Self {
        let (flag, field, commit) = match link {
            Link::None => return self,
            Link::Commit(commit) => ("--commit", "commit", sha(commit)),
            Link::ForCommit(commit) => ("--for-commit", "forCommit", sha(commit)),
        };
        self.words += &format!(" {flag} {commit}");
        self.options[field] = commit.into();
        self
    }
}

pub fn expect_exit(what: &str, output: &CommandOutput, exit: i32) -> Result<(), Disagreement> {
    if output.code == exit {
        return Ok(());
    }
    Err(format!("{what} should exit {exit}, and exits {}:\n{}\n{}", output.code, output.out, output.err))
}
