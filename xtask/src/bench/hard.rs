//! What one site's mistake costs a worker: content that is hard to look into, and checks of pods that hang.

use std::time::Instant;

use futures::future::join_all;
use testbed::{hard, sized};

use super::{
    Bench, MB,
    fixture::Contender,
    pods::PodKind,
    report::{Row, Timing},
};
use crate::MIB;

const BUDGET_MIB: usize = 256;
const HUNG_CHECKS: usize = 64;

impl Bench {
    pub(super) async fn hard_content(&mut self) {
        let shrink = self.pick(10, 1);
        let at_limits = hard::at_each_limit(0).map(|(content, _)| content);
        let cases = [
            ("tiny blocks", vec![hard::tiny_blocks(5_000_000 / shrink)], "OUTCOME_DEAD_LETTERED"),
            ("a million pages, to four sites", vec![hard::pages(1_000_000 / shrink); 4], "OUTCOME_DEAD_LETTERED"),
            ("a 1 MB id with 10,000 dangling references", vec![hard::dangling(MB, 10_000)], "OUTCOME_DEAD_LETTERED"),
            ("content at each limit", vec![at_limits; self.pick(1, 8)].concat(), "OUTCOME_DELIVERED"),
        ];
        for (index, (what, contents, outcome)) in cases.into_iter().enumerate() {
            let size: usize = contents.iter().map(String::len).sum();
            let (cpu, peak) = self.cost_of(&format!("hard{index}"), &contents, outcome).await;
            let ordinary = sized(1, size.min(8 * MB));
            let (usual, _) = self.cost_of(&format!("usual{index}"), &[&ordinary], "OUTCOME_DELIVERED").await;
            let row = Row::new(format!("{what}, {} MB in all, with a budget of {BUDGET_MIB} MiB", size / MB), &[])
                .with(
                    "worker CPU per byte, times that of ordinary content",
                    cpu / size as f64 / usual * ordinary.len() as f64,
                )
                .at_most("worker peak memory, MiB", peak / MIB, (BUDGET_MIB + 256) as f64);
            self.add(row);
        }
    }

    /// The CPU seconds and the peak memory of a new worker that is given each of `contents` at once, for a site each.
    async fn cost_of(&self, name: &str, contents: &[impl AsRef<[u8]>], outcome: &str) -> (f64, f64) {
        let (fixture, stack) = (&self.fixture, &self.fixture.stack);
        let sites = fixture.group(name, contents.len(), 1, PodKind::Prompt).await.sites;
        let worker = fixture.worker(&format!("--guard warn --sweep 0 --memory-budget {BUDGET_MIB}MiB")).await;
        let mut events = Vec::new();
        for content in contents {
            events.push(serde_json::json!({ "object": stack.upload(content.as_ref()).await }));
        }
        let before = worker.cpu_seconds();
        for sequence in join_all(sites.iter().zip(events).map(|(site, event)| stack.send(site, event))).await {
            let result = stack.ended(sequence).await;
            assert_eq!(result["outcome"], outcome, "{result}");
        }
        stack.until_versions_are_saved().await;
        let cost = (worker.cpu_seconds() - before, worker.memory("VmHWM") as f64);
        worker.stop().await;
        cost
    }

    pub(super) async fn beside_checks_of_hung_sites(&mut self) {
        let (fixture, stack, rounds) = (&self.fixture, &self.fixture.stack, self.pick(3, 15));
        let healthy = fixture.group("asked", 1, 3, PodKind::Prompt).await;
        let hung = fixture.group("checked", HUNG_CHECKS, 1, PodKind::Prompt).await;
        let (_worker, target) = (fixture.worker("--sweep 0").await, healthy.sites[0].target());
        fixture.deliver(Contender::Worker, &healthy, 50_000).await;
        fixture.pods.set(hung.pods.clone(), PodKind::Stalled).await;
        let time = async |command: &str, words: &str| {
            let start = Instant::now();
            stack.cli(&format!("{command} {target}")).await.exits(0).says(words);
            start.elapsed().as_secs_f64() * 1000.0
        };
        let (mut gets, mut holds) = ([Vec::new(), Vec::new()], [Vec::new(), Vec::new()]);
        for is_troubled in [false, true].repeat(rounds) {
            let sites = if is_troubled { &hung.sites[..] } else { &[] };
            let check = async |site: &testbed::Site| {
                let (subject, request) = (format!("decocast.check.eks.{}", site.tokens()), async_nats::Request::new());
                let reply = stack.client.send_request(subject, request.timeout(Some(testbed::PATIENCE))).await.unwrap();
                assert!(String::from_utf8_lossy(&reply.payload).contains("Timeout"), "the pod does not hang");
            };
            let meanwhile = async {
                // By then the checks have made their lookups, which would share the cores with the commands.
                tokio::time::sleep(testbed::ms(1000)).await;
                gets[usize::from(is_troubled)].push(time("get", "pages-0").await);
                holds[usize::from(is_troubled)].push(time("hold", "is held").await);
                time("release", "is released").await;
            };
            tokio::join!(join_all(sites.iter().map(check)), meanwhile);
        }
        for (command, [calm, troubled]) in [("get", gets), ("hold", holds)] {
            let timings = [Timing::new("calm", calm), Timing::new("troubled", troubled)];
            let row = Row::new(format!("`{command}` beside {HUNG_CHECKS} checks of hung sites"), &timings);
            self.add(row.at_most("median, times that of the calm run", timings[1].median / timings[0].median, 2.0));
        }
    }
}
