//! How soon a hold of a large fleet is in force, and what the release of many publishes costs a site that was free.

use std::{cell::Cell, collections::HashSet, time::Instant};

use async_nats::Subscriber;
use futures::StreamExt;
use serde_json::Value;
use testbed::{PATIENCE, Site, Worker, ms, stack::is_final, text};

use super::{
    Bench, Cost,
    bystander::{Bystander, against_calm},
    fixture::{Contender, Group, until_idle},
    pods::PodKind,
    report::{Row, Timing},
};

impl Bench {
    /// A hold is on Decofiles, so the sites that get no publish are scaled to zero, and are quicker to set up.
    pub(super) async fn holds(&mut self) {
        let (waiting, all) = (self.pick(50, 1000), self.pick(200, 10_000));
        let waiting = self.fixture.group("waiting", waiting, 1, PodKind::Prompt).await;
        let free = self.fixture.group("beside-release", 1, 3, PodKind::Prompt).await;
        let quiet = self.fixture.group("quiet", all - waiting.sites.len() - 1, 0, PodKind::Prompt).await;
        let worker = self.fixture.worker("").await;
        self.release_beside(&worker, &waiting, &free).await;
        self.hold_all(&worker, &quiet.sites, all).await;
    }

    /// The whole command is timed, which ends once the worker has confirmed the hold for all `sites`.
    async fn hold_all(&mut self, worker: &Worker, witnesses: &[Site], sites: usize) {
        let (fixture, rounds, mut samples) = (&self.fixture, self.pick(3, 10), Vec::new());
        let before = Cost::of(worker).await;
        for witness in witnesses.iter().rev().take(rounds) {
            let (event, mut results) = (fixture.event(Contender::Worker, 1000).await, self.results().await);
            let start = Instant::now();
            let held = fixture.stack.cli("hold --all --yes -o json").await.exits(0).json();
            samples.push(start.elapsed().as_secs_f64() * 1000.0);
            assert_eq!(held["scopes"][0]["clusters"][0]["sites"], sites, "{held}");
            fixture.store(Contender::Worker, [witness].into_iter(), &event).await;
            until_each_has(&mut results, std::slice::from_ref(witness), "Held").await;
            until_idle(worker).await;
            fixture.stack.cli("release --all").await.exits(0);
            fixture.until_drained().await;
            until_idle(worker).await;
        }
        let timings = [Timing::new("decocast", samples)];
        let row = Row::new(format!("hold --all on {sites} sites"), &timings).at_most("p99, ms", timings[0].p99, 2000.0);
        let row = before.since(worker, rounds, "round", row).await;
        self.add(row);
    }

    /// Each site has a namespace of its own, and one command holds or releases all those of `waiting`.
    async fn release_beside(&mut self, worker: &Worker, waiting: &Group, free: &Group) {
        let (fixture, span) = (&self.fixture, self.span(10) / 2);
        let scopes = waiting.sites.iter().map(|site| site.namespace.as_str()).collect::<Vec<_>>().join(" ");
        let healthy = Bystander::new(fixture, free);
        let (mut calm, mut troubled, mut took) = (healthy.sample_once_warm(span).await, Vec::new(), Vec::new());
        for _ in 0..self.pick(1, 5) {
            fixture.stack.cli(&format!("hold {scopes}")).await.exits(0);
            let (event, mut results) = (fixture.event(Contender::Worker, 10_000).await, self.results().await);
            fixture.store(Contender::Worker, waiting.sites.iter(), &event).await;
            until_each_has(&mut results, &waiting.sites, "Held").await;
            until_idle(worker).await;

            let (start, is_over) = (Instant::now(), Cell::new(false));
            let release = async {
                fixture.stack.cli(&format!("release {scopes}")).await.exits(0);
                until_each_has(&mut results, &waiting.sites, "NotificationSucceeded").await;
                took.push(start.elapsed().as_secs_f64() * 1000.0);
                is_over.set(true);
            };
            let meanwhile = async {
                while !is_over.get() {
                    troubled.extend(healthy.sample(ms(1)).await);
                }
            };
            tokio::join!(release, meanwhile);

            fixture.check(waiting, &event).await;
            until_idle(worker).await;
            calm.extend(healthy.sample(span).await);
        }
        let work = format!("50 KB during the release of {} waiting publishes", waiting.sites.len());
        let all_are_live = Timing::new("release", took).median;
        self.add(against_calm(work, calm, troubled, 2.0).with("all of them are live after, ms", all_are_live));
    }

    async fn results(&self) -> Subscriber {
        self.fixture.stack.client.subscribe("decocast.result.>").await.unwrap()
    }
}

/// Waits until each of `sites` has had a result with this reason. None may end for another.
async fn until_each_has(results: &mut Subscriber, sites: &[Site], reason: &str) {
    let mut left: HashSet<&str> = sites.iter().map(|site| site.namespace.as_str()).collect();
    while !left.is_empty() {
        let result = tokio::time::timeout(PATIENCE, results.next()).await.expect("a result").unwrap();
        let result: Value = serde_json::from_slice(&result.payload).unwrap();
        if result["reason"] == reason {
            left.remove(text(&result["namespace"]));
        }
        assert!(!is_final(&result) || !left.contains(text(&result["namespace"])), "{result}");
    }
}
