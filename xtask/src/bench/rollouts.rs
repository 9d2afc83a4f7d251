//! How soon a wave begins once the one before it has baked.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use testbed::{Api, PodSpec, Site, Worker, api, eventually, stack::is_final, storefront::storefront, time, until};

use super::{
    Bench,
    fixture::millis_between,
    report::{Row, Timing},
};

const BAKE: Duration = Duration::from_secs(2);

impl Bench {
    /// A bake begins just after the first wave's result, so a time that is counted from that result is a little too long.
    pub(super) async fn wave_after_a_bake(&mut self) {
        let (stack, second) = (&self.fixture.stack, Api::start(true).await);
        second.create("/api/v1/namespaces", &json!({ "metadata": { "name": stack.namespace } })).await;
        let (copy, mut clusters) = (storefront("stored").to_string(), Vec::new());
        for (name, api) in [("eks", &stack.api), ("gke", &second)] {
            let site = Site { api: api.clone(), ..stack.site_without_decofile("waves") };
            site.store_copy(&copy).await;
            site.create(json!({})).await;
            let pods = site.pods(3, || PodSpec::booting(&copy)).await;
            let mut run = stack.command(&format!("run --cluster {name}"));
            let worker = Worker::start(run.env("KUBECONFIG", api.kubeconfig(stack.folder.path(), api::WORKER))).await;
            let key = format!("target.{name}.{}", site.tokens());
            let is_found = async || stack.state(&key).await.iter().any(|record| !record["head"].is_null());
            eventually("the site is found", is_found).await;
            clusters.push((site, pods, worker));
        }
        let ((site, later_pods, _), mut samples) = (&clusters[1], Vec::new());
        for round in 0..self.pick(3, 20) {
            let (content, bake) = (storefront(&round.to_string()).to_string(), format!("{}s", BAKE.as_secs()));
            let (start, started_at) = (Instant::now(), jiff::Timestamp::now());
            let event = json!({ "content": content, "waves": [{ "clusters": ["eks"] }], "bake": bake });
            let sequence = stack.send(site, event).await;
            // Asking NATS for the results meanwhile would take CPU from what is measured.
            futures::future::join_all(later_pods.iter().map(|pod| pod.until_has(&content))).await;

            let both = async || {
                let finals: Vec<Value> = stack.results_of(sequence).await.into_iter().filter(is_final).collect();
                Some(finals).filter(|finals| finals.len() == 2)
            };
            let results = until("both waves have ended", both).await;
            assert!(results.iter().all(|it| it["outcome"] == "OUTCOME_DELIVERED"), "{results:?}");
            let requests = later_pods.iter().flat_map(|pod| pod.requests()).filter(|it| it.page.is_some());
            let first_page = requests.map(|request| request.at).filter(|at| *at > start).min().unwrap();
            let waited = millis_between(time(&results[0]["finishedAt"]) + BAKE, started_at + (first_page - start));
            assert!(results[0]["cluster"] == "eks" && waited > 0.0, "{waited} ms after {results:?}");
            samples.push(waited);
        }
        drop(clusters);
        second.stop();
        let timings = [Timing::new("decocast", samples)];
        let row = Row::new("from the end of a bake to the next wave's canary", &timings);
        self.add(row.at_most("p99, ms", timings[0].p99, 1000.0));
    }
}
