//! How long one publish takes.

use testbed::{Process, Worker, ms};

use super::{
    Bench, Cost, MB,
    fixture::{Contender, Group},
    pods::PodKind,
    report::{Row, Timing},
};

/// One row of 4 MB to a hundred pods.
struct LargePublish {
    kind: PodKind,
    label: &'static str,
    /// In quick mode, and otherwise.
    rounds: (usize, usize),
    most_times_the_floor: f64,
    /// The target against the old schedule, if the row has one.
    least_times_faster: Option<f64>,
}

const PROMPT: LargePublish = LargePublish {
    kind: PodKind::Prompt,
    label: "prompt pods",
    rounds: (7, 90),
    most_times_the_floor: 1.15,
    least_times_faster: None,
};
const SLOW: LargePublish = LargePublish {
    kind: PodKind::Slow,
    label: "pods that take 200 ms",
    rounds: (3, 15),
    most_times_the_floor: 1.25,
    least_times_faster: Some(3.5),
};

impl Bench {
    /// Takes turns, with another contender first each round, after one round that warms them up.
    pub(super) async fn race<const N: usize>(
        &self,
        contenders: [(Contender, &Group); N],
        size: usize,
        rounds: usize,
    ) -> [Timing; N] {
        self.race_with_pauses(contenders, size, rounds, async || ()).await
    }

    async fn race_with_pauses<const N: usize>(
        &self,
        contenders: [(Contender, &Group); N],
        size: usize,
        rounds: usize,
        before_each_round: impl AsyncFn(),
    ) -> [Timing; N] {
        let mut samples = contenders.map(|_| Vec::new());
        for round in 0..=rounds {
            before_each_round().await;
            for turn in (0..N).map(|turn| (turn + round) % N) {
                tokio::time::sleep(ms(15)).await;
                let (contender, group) = contenders[turn];
                let took = self.fixture.deliver(contender, group, size).await;
                samples[turn].extend((round > 0).then_some(took));
            }
        }
        std::array::from_fn(|turn| Timing::new(contenders[turn].0.prefix(), samples[turn].clone()))
    }

    pub(super) async fn against_the_baselines(&mut self, hundred: &Group) {
        let small = self.fixture.group("small", 1, 3, PodKind::Prompt).await;
        let their_small = self.fixture.group("their-small", 1, 3, PodKind::Prompt).await;
        let tokenless = self.fixture.group("tokenless", 1, 16, PodKind::Tokenless).await;
        let (worker, their_hundred, _baselines) = self.contenders().await;

        let (rounds, spent) = (self.pick(60, 500), Cost::of(&worker).await);
        let timings = self.race([(Contender::Worker, &small), (Contender::Floor, &their_small)], 50_000, rounds).await;
        let row = Row::new("50 KB to 3 pods", &timings).at_most(
            "over the floor, ms",
            timings[0].median - timings[1].median,
            5.0,
        );
        self.add(spent.since(&worker, rounds + 1, "publish", row).await);

        for case in [&SLOW, &PROMPT] {
            self.large_publish(&worker, [hundred, &their_hundred], case).await;
        }

        let (mut ours, mut old, mut sent) = (Vec::new(), Vec::new(), 0);
        for _ in 0..self.pick(1, 3) {
            for _ in 0..5 {
                ours.push(self.fixture.time(Contender::Worker, &tokenless, 4 * MB, "OUTCOME_DEAD_LETTERED").await);
                sent = sent.max(
                    self.fixture
                        .pods
                        .inspect(tokenless.pods.clone())
                        .await
                        .iter()
                        .map(|received| received.body_bytes)
                        .sum(),
                );
            }
            old.push(self.fixture.time(Contender::Old, &tokenless, 4 * MB, "OUTCOME_DEAD_LETTERED").await);
            self.fixture.pods.inspect(tokenless.pods.clone()).await;
        }
        let timings = [Timing::new("decocast", ours), Timing::new("old", old)];
        let row = Row::new("the verdict on 16 pods without a token, 4 MB", &timings);
        let row = row.at_least("times sooner than the old schedule", timings[1].median / timings[0].median, 100.0);
        self.add(row.at_most("body bytes sent", sent as f64, 1000.0));
        worker.stop().await;
    }

    pub(super) async fn large_publish_alone(&mut self, hundred: &Group) {
        let (worker, their_hundred, _baselines) = self.contenders().await;
        self.large_publish(&worker, [hundred, &their_hundred], &PROMPT).await;
    }

    /// The worker, a hundred pods for the baselines, and the baselines. They have pods of their own, since the worker's
    /// sweep would repair what they send.
    async fn contenders(&self) -> (Worker, Group, [Process; 2]) {
        let their_hundred = self.fixture.group("their-hundred", 1, 100, PodKind::Prompt).await;
        let worker = self.fixture.worker("").await;
        let baseline = async |contender: Contender| self.fixture.baseline(contender, "").await;
        (worker, their_hundred, [baseline(Contender::Floor).await, baseline(Contender::Old).await])
    }

    async fn large_publish(&mut self, worker: &Worker, [ours, theirs]: [&Group; 2], case: &LargePublish) {
        let &LargePublish { kind, label, rounds: (quick, full), most_times_the_floor, least_times_faster } = case;
        let rounds = self.pick(quick, full);
        self.fixture.pods.set(ours.pods.clone(), kind).await;
        self.fixture.pods.set(theirs.pods.clone(), kind).await;
        let spent = Cost::of(worker).await;
        let contenders = [(Contender::Worker, ours), (Contender::Floor, theirs), (Contender::Old, theirs)];
        // Without a pause the worker would store eight versions at a time, on the cores that a timed delivery needs.
        let saved = async || self.fixture.stack.until_versions_are_saved().await;
        let timings = self.race_with_pauses(contenders, 4 * MB, rounds, saved).await;
        saved().await;
        let row = Row::new(format!("4 MB to 100 {label}"), &timings);
        let row = row.at_most("times the floor", timings[0].median / timings[1].median, most_times_the_floor);
        let (name, faster) = ("times faster than the old schedule", timings[2].median / timings[0].median);
        let row = match least_times_faster {
            Some(least) => row.at_least(name, faster, least),
            None => row.with(name, faster),
        };
        self.add(spent.since(worker, rounds + 1, "publish", row).await);
    }
}
