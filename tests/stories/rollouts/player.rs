//! Doing the steps of a story of rollouts to a real site.

use std::{collections::HashMap, fmt::Write, time::Instant};

use serde_json::{Value, json};
use testbed::{clusters::Shop, stack::is_final, storefront::*, *};

use super::{
    CLUSTERS,
    oracle::{Oracle, Seen, Upload},
    plot::{Cluster, Content, Scope, Step, Waves, Way},
};
use crate::stories::{
    player::{Disagreement, expect_exit},
    world::World,
};

/// With two pods, a delivery can be told from a canary.
const PODS: usize = 2;

pub struct Player<'a> {
    pub world: &'a World,
    /// By cluster. Where the site is lacking, its shop has no Decofile and no pods.
    pub shops: Vec<Shop>,
    oracle: Oracle,
    /// The sequence of the publish of the content with the number `n` is at `n - 1`.
    sequences: Vec<String>,
    numbers_by_revision: HashMap<String, usize>,
    opened_at: Instant,
}

fn blocks(content: Content) -> Value {
    let site = storefront(&content.number.to_string());
    if content.is_fragile { with_section(site, "pages-0", shelf(products("sale"))) } else { site }
}

fn flags(way: &Way) -> String {
    match way {
        Way::InWaves(Waves { clusters, bake }) => {
            let names = |wave: &Vec<Cluster>| wave.iter().map(|it| CLUSTERS[*it]).collect::<Vec<_>>().join(",");
            // Clusters that are not named go last.
            let named = clusters[..clusters.len() - 1].iter().map(|wave| format!("--wave {} ", names(wave)));
            format!("{}--bake {}ms", named.collect::<String>(), bake.as_millis())
        }
        Way::OnTop => String::new(),
        Way::Everywhere => "--guard canary".into(),
        Way::ThroughHold => "--through-hold".into(),
    }
}

impl<'a> Player<'a> {
    /// Deploys the site, and waits until its stored copy is its first version wherever it is.
    pub async fn open(world: &'a World, name: &str, lacking: Option<Cluster>) -> Self {
        let (namespace, copy) = (format!("{}-{name}", world.stack.namespace), blocks(Content::default()).to_string());
        let open = async |cluster: Cluster| {
            let site = Site { namespace: namespace.clone(), ..world.site(cluster, name) };
            if Some(cluster) == lacking {
                return Shop { site, pods: Vec::new() };
            }
            site.api.create("/api/v1/namespaces", &json!({ "metadata": { "name": namespace } })).await;
            site.create(json!({ "github": { "commit": "c1" } })).await;
            let pods = site.pods(PODS, || PodSpec::booting(&copy)).await;
            site.reconcile(&copy).await;
            eventually("the site is found", async || !world.record(cluster, &site).await["head"].is_null()).await;
            Shop { site, pods }
        };
        Self {
            world,
            shops: futures::future::join_all((0..CLUSTERS.len()).map(open)).await,
            oracle: Oracle::default(),
            sequences: Vec::new(),
            numbers_by_revision: [(revision(copy.as_bytes()), 0)].into(),
            opened_at: Instant::now(),
        }
    }

    pub fn target(&self) -> String {
        self.shops[0].site.target()
    }

    pub async fn play(&mut self, step: &Step) -> Result<(), Disagreement> {
        match *step {
            Step::Publish(content, ref way) => self.publish(content, way).await?,
            Step::BreakUpstream(cluster) => {
                self.shops[cluster].pods.iter().for_each(|pod| pod.set_upstream(Upstream::RefusesOneIn(1, 500)));
            }
            Step::MendUpstreams => {
                self.shops.iter().flat_map(|shop| &shop.pods).for_each(|pod| pod.set_upstream(Upstream::Sound));
            }
            Step::AwaitBake(cluster) => self.until(|| self.is_baking(cluster)).await?,
            Step::AwaitDeferral => self.until(|| self.is_deferred()).await?,
            Step::Promote { waves, full } => {
                self.oracle.promote(waves);
                self.run(&format!("promote {} --yes {}", self.target(), if full { "--full" } else { "" })).await?;
            }
            Step::Hold(scope, lasts) => {
                self.oracle.hold(lasts);
                let until = lasts.map(|lasts| format!("--until {}ms", lasts.as_millis())).unwrap_or_default();
                let output = self.cli(&format!("hold {} {until}", self.name_of(scope))).await;
                // A hold that has run out before a cluster has confirmed it counts as failed.
                expect_exit("hold", &output, (lasts.is_some() && output.code == 1).into())?;
            }
            Step::Release(scope) => {
                self.oracle.release();
                self.run(&format!("release {}", self.name_of(scope))).await?;
            }
            Step::Force(cluster) => {
                self.oracle.force(cluster);
                self.run(&format!("dlq replay {} --force --yes", text(&self.newest(cluster)["deadLetter"]))).await?;
            }
            Step::Rest(live) => {
                self.until(|| self.is_at_rest(&live)).await?;
                self.oracle.rest(&live.map(|content| content.number));
            }
        }
        self.oracle.judge(&self.seen())
    }

    async fn publish(&mut self, content: Content, way: &Way) -> Result<(), Disagreement> {
        let (target, text_of_site) = (self.target(), blocks(content).to_string());
        self.oracle.publish(way);
        self.numbers_by_revision.insert(revision(text_of_site.as_bytes()), content.number);
        let file = self.world.stack.file(&format!("{target}.json"), text_of_site);
        let printed = self.run(&format!("publish {target} {} -o json {}", file.display(), flags(way))).await?.json();
        self.sequences.push(text(&printed["sequence"]).into());
        Ok(())
    }

    async fn cli(&self, words: &str) -> CommandOutput {
        self.world.in_turn(self.world.stack.cli(words)).await
    }

    async fn run(&self, words: &str) -> Result<CommandOutput, Disagreement> {
        let output = self.cli(words).await;
        expect_exit(words, &output, 0).map(|()| output)
    }

    fn name_of(&self, scope: Scope) -> String {
        match scope {
            Scope::Site => self.target(),
            Scope::Namespace => self.shops[0].site.namespace.clone(),
        }
    }

    /// Waits until `check` passes. An upload that the oracle forbids ends the wait at once.
    async fn until(&self, check: impl Fn() -> Result<(), Disagreement>) -> Result<(), Disagreement> {
        let start = Instant::now();
        loop {
            self.oracle.judge(&self.seen())?;
            match check() {
                Err(_) if start.elapsed() < PATIENCE => tokio::time::sleep(ms(100)).await,
                outcome => return outcome,
            }
        }
    }

    /// The latest result of the newest publish.
    fn newest(&self, cluster: Cluster) -> Value {
        self.world.result(cluster, self.sequences.last().unwrap())
    }

    fn is_baking(&self, cluster: Cluster) -> Result<(), Disagreement> {
        let (seen, result) = (self.seen_in(&self.shops[cluster]), self.newest(cluster));
        let since = seen.delivered_at(&[self.sequences.len()]).filter(|_| result["outcome"] == "OUTCOME_DELIVERED");
        let is_baking = since.is_some_and(|since| seen.has_fetched_between(since, Instant::now()));
        is_baking.then_some(()).ok_or_else(|| format!("{} does not bake: {result}", CLUSTERS[cluster]))
    }

    fn is_deferred(&self) -> Result<(), Disagreement> {
        let is_free =
            |cluster: &Cluster| !self.shops[*cluster].pods.is_empty() && self.newest(*cluster)["reason"] != "Held";
        let free = (0..CLUSTERS.len()).find(is_free);
        free.map_or(Ok(()), |it| Err(format!("the publish is not held in {}: {}", CLUSTERS[it], self.newest(it))))
    }

    fn is_at_rest(&self, live: &[Content]) -> Result<(), Disagreement> {
        for (cluster, (name, shop)) in CLUSTERS.iter().zip(&self.shops).enumerate() {
            if let Some(open) = self.sequences.iter().find(|it| !is_final(&self.world.result(cluster, it))) {
                return Err(format!("sequence {open} has not ended in {name}"));
            }
            if !shop.has(&blocks(live[cluster])) {
                return Err(format!("a pod in {name} does not serve content {}", live[cluster].number));
            }
        }
        Ok(())
    }

    fn seen(&self) -> Vec<Seen> {
        self.shops.iter().map(|shop| self.seen_in(shop)).collect()
    }

    fn seen_in(&self, shop: &Shop) -> Seen {
        let mut seen = Seen { pods: shop.pods.len(), ..Seen::default() };
        for (index, pod) in shop.pods.iter().enumerate() {
            pod.log(|log| {
                let upload = |(at, revision): &(Instant, String)| Upload {
                    at: *at,
                    pod: index,
                    content: self.numbers_by_revision[revision.trim_end_matches(".2")],
                };
                seen.uploads.extend(log.arrivals.iter().map(upload));
                seen.page_requests.extend(log.requests.iter().filter(|it| it.page.is_some()).map(|it| it.at));
            });
        }
        seen.uploads.sort_by_key(|upload| upload.at);
        seen
    }

    /// Each cluster's uploads, and its latest result of each publish.
    pub fn history(&self) -> String {
        let mut history = String::new();
        for (cluster, seen) in self.seen().iter().enumerate() {
            writeln!(history, "--- the uploads and the results in {}", CLUSTERS[cluster]).unwrap();
            for Upload { at, pod, content } in &seen.uploads {
                writeln!(history, "{:8.2?}: content {content} to pod {pod}", *at - self.opened_at).unwrap();
            }
            for sequence in &self.sequences {
                writeln!(history, "{}", self.world.result(cluster, sequence)).unwrap();
            }
        }
        history
    }

    /// Ends the bakes that promotions have left running.
    pub async fn clear_away(&self) {
        for shop in self.shops.iter().filter(|shop| !shop.pods.is_empty()) {
            shop.site.delete().await;
            futures::future::join_all(shop.pods.iter().map(Pod::delete)).await;
        }
    }
}
