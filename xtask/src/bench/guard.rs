//! What the guard, a canary and a diff cost.

use std::time::Instant;

use testbed::sized;

use super::{
    Bench, MB,
    fixture::{Contender, Group},
    pods::PodKind,
    report::{Row, Timing},
};

impl Bench {
    /// Two workers take turns on the same pods. Neither sweeps, since each would undo the other's publishes.
    pub(super) async fn cost_of_the_guard(&mut self) {
        let works = [
            ("50 KB to 3 pods", 1, 3, 50_000, self.pick(60, 500)),
            ("4 MB to 100 prompt pods", 1, 100, 4 * MB, self.pick(7, 60)),
            ("10 KB to each of 100 sites", 100, 3, 10_000, self.pick(3, 30)),
        ];
        let mut groups = Vec::new();
        for (index, (_, sites, pods, ..)) in works.iter().enumerate() {
            groups.push(self.fixture.group(&format!("guarded{index}"), *sites, *pods, PodKind::Prompt).await);
        }
        let off = "--sweep 0 --guard off --prefix unguarded --condition-type Unguarded";
        let _workers = [self.fixture.worker("--sweep 0").await, self.fixture.worker(off).await];
        for ((work, _, _, size, rounds), group) in works.into_iter().zip(&groups) {
            let timings = self.race([(Contender::Worker, group), (Contender::Unguarded, group)], size, rounds).await;
            let row = Row::new(format!("{work}, with the guard on auto and off"), &timings);
            self.add(row.at_most("times that with the guard off", timings[0].median / timings[1].median, 1.05));
        }
    }

    pub(super) async fn canary(&mut self, hundred: &Group) {
        let worker = self.fixture.worker("").await;
        self.fixture.deliver(Contender::Worker, hundred, 4 * MB).await;
        let timings = self.race([(Contender::Canary, hundred)], 4 * MB, self.pick(2, 15)).await;
        let results = self.fixture.stack.messages(testbed::stack::RESULT, &results_of(hundred), 0).await;
        assert!(String::from_utf8_lossy(&results.last().unwrap().payload).contains("passed with 1 page"));
        self.add(Row::new("4 MB to 100 prompt pods, after a canary", &timings).at_most(
            "p99, ms",
            timings[0].p99,
            2000.0,
        ));
        worker.stop().await;
    }

    /// The whole command, on two publishes that differ in one field.
    pub(super) async fn diff(&mut self) {
        let (stack, worker) = (&self.fixture.stack, self.fixture.worker("").await);
        let (site, before) = (stack.site("diffed").await, sized(1, 4 * MB));
        let mut sequences = Vec::new();
        for content in [before.replacen("price:asc", "price:desc", 1), before] {
            sequences.push(stack.publish_object(&site, content).await);
        }
        stack.at_rest().await;
        let mut samples = Vec::new();
        for _ in 0..self.pick(3, 15) {
            let start = Instant::now();
            stack.cli(&format!("diff {} {} {}", site.target(), sequences[0], sequences[1])).await.says("props.sort");
            samples.push(start.elapsed().as_secs_f64() * 1000.0);
        }
        let timings = [Timing::new("decocast", samples)];
        self.add(Row::new("a diff of two 4 MB publishes", &timings).at_most("p99, ms", timings[0].p99, 1000.0));
        worker.stop().await;
    }
}

fn results_of(group: &Group) -> String {
    format!("decocast.result.eks.{}", group.sites[0].tokens())
}
