//! How soon content is live after a backlog, a worker's death and a pod's cold start.

use jiff::Timestamp;
use serde_json::json;
use testbed::{PodSpec, Worker, eventually, ms, sized};

use super::{
    Bench,
    fixture::{Contender, Group, millis_between},
    pods::PodKind,
    report::{Row, Timing},
};

const WAITING: usize = 25;

/// The order in which a backlog's events were stored.
#[derive(Clone, Copy, PartialEq)]
enum Order {
    InTurn,
    SiteBySite,
}

impl Bench {
    pub(super) async fn return_to_a_backlog(&mut self) {
        let group = self.fixture.group("waiting", self.pick(20, 100), 3, PodKind::Prompt).await;
        let worker = self.fixture.worker("").await;
        self.fixture.deliver(Contender::Worker, &group, 50_000).await;
        worker.stop().await;
        for (order, label) in [(Order::InTurn, "in turn"), (Order::SiteBySite, "site by site")] {
            let (mut many, mut one, mut posts) = (Vec::new(), Vec::new(), 0.0_f64);
            for _ in 0..self.pick(1, 5) {
                one.push(self.time_backlog(&group, 1, order).await.0);
                let (took, posts_a_pod) = self.time_backlog(&group, WAITING, order).await;
                many.push(took);
                posts = posts.max(posts_a_pod);
            }
            let timings = [Timing::new("backlog", many), Timing::new("one each", one)];
            let work =
                format!("a worker returns to {} sites × {WAITING} events of 50 KB, stored {label}", group.sites.len());
            let row = Row::new(work, &timings).at_most("POSTs a pod", posts, 1.2);
            self.add(row.at_most("times that of one event a site", timings[0].median / timings[1].median, 2.0));
        }
    }

    /// Milliseconds from starting the worker until every pod has its newest content, and the POSTs for each pod.
    async fn time_backlog(&self, group: &Group, each: usize, order: Order) -> (f64, f64) {
        let (fixture, mut events) = (&self.fixture, Vec::new());
        for _ in 0..each {
            events.push(fixture.event(Contender::Worker, 50_000).await);
        }
        let mut first = u64::MAX;
        for sites in group.sites.chunks(if order == Order::InTurn { group.sites.len() } else { 1 }) {
            for event in &events {
                first = first.min(fixture.store(Contender::Worker, sites.iter(), event).await);
            }
        }
        fixture.stack.skip_results().await;
        fixture.pods.inspect(group.pods.clone()).await;
        tokio::time::sleep(ms(1000)).await;

        let (start, worker) = (Timestamp::now(), Worker::spawn(&mut fixture.stack.command("run --cluster eks")));
        fixture.until_drained().await;
        let received = fixture.pods.inspect(group.pods.clone()).await;
        worker.stop().await;

        fixture.check(group, &events[each - 1]).await;
        fixture.stack.accounts_for(first..first + (each * group.sites.len()) as u64).await;
        let live = received.iter().filter_map(|received| received.at).max().unwrap();
        let posts: usize = received.iter().map(|received| received.requests).sum();
        (millis_between(start, live), posts as f64 / received.len() as f64)
    }

    pub(super) async fn dead_worker(&mut self) {
        let (fixture, mut samples) = (&self.fixture, [Vec::new(), Vec::new()]);
        let group = fixture.group("orphaned", 1, 3, PodKind::Prompt).await;
        let mut worker = fixture.worker("").await;
        for round in 0..self.pick(2, 10) {
            fixture.pods.set(group.pods.clone(), PodKind::Hung).await;
            let mut event = fixture.event(Contender::Worker, 50_000).await;
            fixture.store(Contender::Worker, group.sites.iter(), &event).await;
            let is_held = async || !fixture.stack.record(&group.sites[0]).await["lease"].is_null();
            eventually("the worker is delivering", is_held).await;
            let idle = fixture.worker("").await;
            fixture.pods.set(group.pods.clone(), PodKind::Prompt).await;

            let killed = Timestamp::now();
            std::mem::replace(&mut worker, idle).kill();
            if round % 2 == 1 {
                event = fixture.event(Contender::Worker, 50_000).await;
                fixture.store(Contender::Worker, group.sites.iter(), &event).await;
            }
            let served = fixture.until_served(group.pods.clone(), &event).await;
            samples[round % 2].push(millis_between(killed, served.iter().filter_map(|it| it.at).max().unwrap()));
            fixture.stack.at_rest().await;
        }
        worker.stop().await;
        let [own, newer] = samples;
        let timings = [Timing::new("its publish", own), Timing::new("a newer one", newer)];
        let row = Row::new("the worker that is delivering is killed, with a second one idle", &timings);
        self.add(row.at_most("the slowest is live after, ms", timings[0].p99.max(timings[1].p99), 3000.0));
    }

    /// Both times end when the pod has the content. The cold start's begins when the API server has answered.
    pub(super) async fn cold_start(&mut self) {
        const SIZE: usize = 30_000;
        let (stack, worker) = (&self.fixture.stack, self.fixture.worker("").await);
        let (site, mut plain, mut cold) = (stack.site("cold").await, Vec::new(), Vec::new());
        let swapped_at = |pod: &testbed::Pod| Timestamp::now() - pod.log(|log| log.swapped_at).unwrap().elapsed();
        let mut pod = site.pod().await;
        for n in 1..=self.pick(10, 100) as u64 {
            let content = sized(n, SIZE);
            let sequence = stack.send(&site, json!({ "content": content })).await;
            tokio::time::sleep(ms(50)).await;
            pod.until_serves(&content).await;
            plain.push(millis_between(self.fixture.stored_at(Contender::Worker, sequence).await, swapped_at(&pod)));

            pod.delete().await;
            let pending = |pod: &mut serde_json::Value| pod["status"]["phase"] = "Pending".into();
            pod = site.pod_with(PodSpec { edit: pending, ..PodSpec::booting(&sized(n - 1, SIZE)) }).await;
            tokio::time::sleep(ms(400)).await;
            pod.set_status(json!({ "phase": "Running" })).await;
            let running = Timestamp::now();
            tokio::time::sleep(ms(50)).await;
            pod.until_serves(&content).await;
            cold.push(millis_between(running, swapped_at(&pod)));
        }
        worker.stop().await;
        let timings = [Timing::new("cold start", cold), Timing::new("publish", plain)];
        let row = Row::new("a pod starts from a stale copy of 30 KB", &timings);
        self.add(row.at_most("times a publish to one pod", timings[0].median / timings[1].median, 3.0));
    }
}
