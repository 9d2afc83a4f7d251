//! How much a worker gets through, and what that costs it.

use std::time::Duration;

use testbed::{Worker, stack::RESULT};

use super::{
    Bench, Cost, MB,
    fixture::{Contender, Group},
    pods::PodKind,
    report::{Row, Timing},
};

impl Bench {
    /// Worker CPU in milliseconds for one publish to each site of `group`.
    async fn cpu(&self, worker: &Worker, group: &Group, size: usize, rounds: usize) -> f64 {
        let before = worker.cpu_seconds();
        for _ in 0..rounds {
            self.fixture.deliver(Contender::Worker, group, size).await;
        }
        (worker.cpu_seconds() - before) * 1000.0 / rounds as f64
    }

    fn tenfold(&mut self, what: &str, unit: &str, [small, large]: [f64; 2]) {
        let row = Row::new(format!("ten times the {what}"), &[]);
        let row = row
            .with(format!("worker CPU per {unit} before, ms"), small)
            .with(format!("worker CPU per {unit} after, ms"), large);
        self.add(row.at_most("ratio", large / small, 1.3));
    }

    pub(super) async fn one_large_site(&mut self, hundred: &Group) {
        let ten = self.fixture.group("ten", 1, 10, PodKind::Prompt).await;
        // The guard would refuse 4 MB after 40 MB as a mass deletion, so each size has a site of its own.
        let larger = self.fixture.group("larger", 1, 10, PodKind::Prompt).await;
        let thousand = self.fixture.group("thousand", 1, 1000, PodKind::Prompt).await;
        let mut row = Row::new("peak memory for one publish, on a new worker", &[]);
        for (group, megabytes) in [(&ten, 4), (&thousand, 4), (&larger, 40)] {
            let worker = self.fixture.worker("").await;
            self.fixture.deliver(Contender::Worker, group, megabytes * MB).await;
            let peak = worker.memory("VmHWM") as f64 / MB as f64;
            row = row.at_most(
                format!("{megabytes} MB to {} pods, MB", group.pods.len()),
                peak,
                40.0 + 2.0 * megabytes as f64,
            );
            self.fixture.stack.until_versions_are_saved().await;
            row = row.with("the same once its version is saved, MB", worker.memory("VmHWM") as f64 / MB as f64);
            worker.stop().await;
        }
        self.add(row);
        if !self.args.quick {
            let worker = self.fixture.worker("").await;
            let pods = [
                self.cpu(&worker, hundred, 4 * MB, 30).await / 100.0,
                self.cpu(&worker, &thousand, 4 * MB, 5).await / 1000.0,
            ];
            self.tenfold("pods, 100 to 1,000, at 4 MB", "pod", pods);
            let content =
                [self.cpu(&worker, &ten, 4 * MB, 50).await / 4.0, self.cpu(&worker, &larger, 40 * MB, 8).await / 40.0];
            self.tenfold("content, 4 to 40 MB, to 10 pods", "MB", content);
            worker.stop().await;
        }
    }

    /// Each contender runs alone, so that the worker's watches cost the floor nothing.
    pub(super) async fn throughput(&mut self, many: &Group) {
        let (sites, bursts) = (many.sites.len(), self.pick(2, 3));
        let (mut ours, mut floor, mut row) = (Vec::new(), Vec::new(), Row::new("", &[]));
        for _ in 0..self.pick(1, 3) {
            let worker = self.fixture.worker("").await;
            self.fixture.deliver(Contender::Worker, many, 10_000).await;
            let spent = Cost::of(&worker).await;
            for _ in 0..bursts {
                ours.push(self.fixture.deliver(Contender::Worker, many, 10_000).await);
            }
            row = spent.since(&worker, sites * bursts, "publish", Row::new("", &[])).await;
            worker.stop().await;
            let _floor = self.fixture.baseline(Contender::Floor, "").await;
            self.fixture.deliver(Contender::Floor, many, 10_000).await;
            for _ in 0..bursts {
                floor.push(self.fixture.deliver(Contender::Floor, many, 10_000).await);
            }
        }
        let timings = [Timing::new("decocast", ours), Timing::new("floor", floor)];
        let [ours, floor] = timings.each_ref().map(|timing| sites as f64 * 1000.0 / timing.median);
        let row = Row { work: format!("10 KB to each of {sites} sites of 3 pods"), timings: timings.into(), ..row };
        self.add(row.with("events a second", ours).with("events a second, floor", floor).at_least(
            "times the floor",
            ours / floor,
            0.6,
        ));
    }

    /// Events a second, for one publish to each site of `group`.
    async fn rate(&self, contender: Contender, group: &Group) -> f64 {
        let mut times = Vec::new();
        for _ in 0..self.pick(1, 3) {
            times.push(self.fixture.deliver(contender, group, 10_000).await);
        }
        group.sites.len() as f64 * 1000.0 / Timing::new(contender.prefix(), times).median
    }

    /// One floor with as many events in hand as four workers have shows how far the shared servers scale.
    async fn times_linear_of_the_floor(&self, group: &Group) -> f64 {
        let rate = async |flags: &str| {
            let _floor = self.fixture.baseline(Contender::Floor, flags).await;
            self.rate(Contender::Floor, group).await
        };
        rate("--concurrency 16").await / rate("--concurrency 4").await / 4.0
    }

    pub(super) async fn more_workers(&mut self, many: &Group) {
        let group = many.first(self.pick(64, 256));
        self.fixture.pods.set(group.pods.clone(), PodKind::Slow).await;
        let floor = self.times_linear_of_the_floor(&group).await;

        // The floor has left other content on the pods, which the sweep would repair during this row and the next.
        let worker = self.fixture.worker("").await;
        self.fixture.deliver(Contender::Worker, many, 10_000).await;
        worker.stop().await;

        let (mut workers, mut alone) = (Vec::new(), 0.0);
        let mut row = Row::new("1, 2 and 4 workers at --concurrency 4, with pods that take 200 ms", &[]);
        for count in [1, 2, 4] {
            while workers.len() < count {
                workers.push(self.fixture.worker("--concurrency 4").await);
            }
            let rate = self.rate(Contender::Worker, &group).await;
            row = row.with(format!("events a second with {count}"), rate);
            match count {
                1 => alone = rate,
                _ => row = row.at_least(format!("times linear with {count}"), rate / alone / count as f64, 0.8),
            }
        }
        self.add(row.with("times linear, the floor with 16 at once against 4", floor));
        futures::future::join_all(workers.into_iter().map(Worker::stop)).await;
        self.fixture.pods.set(group.pods, PodKind::Prompt).await;
    }

    pub(super) async fn ten_times_the_backlog(&mut self, thousand: &Group) {
        self.record_the_sites().await;
        let worker = self.fixture.worker("").await;
        let start = worker.cpu_seconds();
        worker.stop().await;
        let backlogs = [self.backlog(thousand, 10, start).await, self.backlog(thousand, 100, start).await];
        self.tenfold("backlog, 10,000 to 100,000 events of 1 KB", "event", backlogs);
    }

    pub(super) async fn ten_times_the_sites(&mut self, thousand: &Group) {
        let per_site = async |group: &Group, rounds: usize| {
            let worker = self.fixture.worker("").await;
            self.fixture.deliver(Contender::Worker, group, 10_000).await;
            (self.cpu(&worker, group, 10_000, rounds).await / group.sites.len() as f64, worker)
        };
        let (before, worker) = per_site(thousand, 5).await;
        worker.stop().await;
        let (after, worker) = per_site(&self.fixture.group("all", 10_000, 1, PodKind::Prompt).await, 1).await;
        worker.stop().await;
        self.tenfold("sites, 1,000 to 10,000", "site", [before, after]);

        let worker = self.fixture.worker("").await;
        let spent = Cost::of(&worker).await;
        tokio::time::sleep(Duration::from_secs(30)).await;
        self.add(
            spent
                .since(&worker, 30, "second", Row::new("idle, with over 10,000 Decofiles and their records", &[]))
                .await,
        );
    }

    /// Has a worker record every site and save its versions, so that the next worker has nothing to catch up with.
    async fn record_the_sites(&self) {
        let worker = self.fixture.worker("").await;
        self.fixture.stack.until_versions_are_saved().await;
        worker.stop().await;
    }

    /// CPU per event for a backlog that was stored while no worker ran, less the `start` seconds that any start takes.
    async fn backlog(&self, group: &Group, rounds: usize, start: f64) -> f64 {
        let results = self.fixture.stack.count(RESULT).await;
        let mut last = None;
        for _ in 0..rounds {
            self.fixture
                .store(
                    Contender::Worker,
                    group.sites.iter(),
                    last.insert(self.fixture.event(Contender::Worker, 1000).await),
                )
                .await;
        }
        let (worker, events) =
            (Worker::start(&mut self.fixture.stack.command("run --cluster eks")).await, rounds * group.sites.len());
        self.fixture.until_drained().await;
        assert!(self.fixture.stack.count(RESULT).await >= results + events as u64);
        self.fixture.check(group, &last.unwrap()).await;
        let spent = (worker.cpu_seconds() - start) * 1000.0 / events as f64;
        self.fixture.stack.until_versions_are_saved().await;
        worker.stop().await;
        spent
    }
}
