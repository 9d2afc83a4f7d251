//! What a large fleet costs the commands that cover all of it, the console and the sweep.

use std::{ops::Range, time::Instant};

use futures::{StreamExt, stream};
use testbed::{PodSpec, Process, get, ms, stack::DEAD};

use super::{
    Bench, Cost, MB,
    bystander::{Bystander, against_calm},
    fixture::{Contender, Group},
    pods::{PodKind, TOKEN},
    report::{Row, Timing},
};

const COMMANDS: [&str; 4] = ["status", "dlq list", "audit", "check --all"];

/// What a command took.
#[derive(Clone, Copy)]
struct Spent {
    millis: f64,
    megabytes: f64,
}

impl Bench {
    pub(super) async fn large_fleet(&mut self) {
        let (few, all) = (self.pick(50, 1000), self.pick(500, 10_000));
        let first = self.grow_fleet("first", few).await;
        let before = self.run_commands(few).await;
        let rest = self.grow_fleet("rest", all - few).await;
        let after = self.run_commands(all).await;
        for ((command, before), after) in COMMANDS.iter().zip(before).zip(after) {
            let row = Row::new(format!("{command}, from {few} to {all} sites and letters"), &[])
                .with("time before, ms", before.millis)
                .with("time after, ms", after.millis)
                .with("peak memory before, MB", before.megabytes)
                .with("peak memory after, MB", after.megabytes)
                .at_most("time for each, ratio", after.millis / before.millis / 10.0, 1.3)
                .at_most("memory for each, ratio", after.megabytes / before.megabytes / 10.0, 1.3);
            self.add(row);
        }
        self.fleet_page(all).await;
        self.sweep(first.pods.start..rest.pods.end).await;
    }

    pub(super) async fn sweep_alone(&mut self) {
        let fleet = self.grow_fleet("swept", self.pick(500, 10_000)).await;
        self.sweep(fleet.pods).await;
    }

    /// Each site has a pod, a Knative Service, a publish that is live, and a later one that is a dead letter.
    async fn grow_fleet(&self, name: &str, sites: usize) -> Group {
        let (fixture, spec) = (&self.fixture, PodSpec { token: Some(TOKEN.into()), ..PodSpec::default() });
        let group = fixture.group(name, sites, 1, PodKind::Prompt).await;
        stream::iter(&group.sites).for_each_concurrent(16, |site| site.deploy(&spec, true)).await;
        let worker = fixture.worker("").await;
        fixture.deliver(Contender::Worker, &group, 1000).await;
        let mut invalid = fixture.event(Contender::Worker, 1000).await;
        invalid.payload = r#"{"content":"[]"}"#.into();
        fixture.store(Contender::Worker, group.sites.iter(), &invalid).await;
        fixture.until_drained().await;
        worker.stop().await;
        group
    }

    /// The quickest of a few runs of each.
    async fn run_commands(&self, sites: usize) -> Vec<Spent> {
        let (_worker, mut all) = (self.fixture.worker("").await, Vec::new());
        assert_eq!(self.fixture.stack.count(DEAD).await, sites as u64);
        for command in COMMANDS {
            let mut runs = Vec::new();
            for _ in 0..if command == "check --all" { 1 } else { self.pick(1, 3) } {
                runs.push(self.run_command(command, sites).await);
            }
            all.extend(runs.into_iter().min_by(|a, b| a.millis.total_cmp(&b.millis)));
        }
        all
    }

    async fn run_command(&self, command: &str, sites: usize) -> Spent {
        let start = Instant::now();
        let mut process = Process::spawn(&mut self.fixture.stack.command(command));
        let peak = process.peak_memory().await;
        let (millis, output) = (start.elapsed().as_secs_f64() * 1000.0, process.log());
        let covers_all = output.lines().count() >= sites || output.contains(&format!("{sites} "));
        assert!(process.exit_code().await != Some(2) && covers_all, "{command}: {output}");
        Spent { millis, megabytes: peak as f64 / MB as f64 }
    }

    async fn fleet_page(&mut self, sites: usize) {
        let (console, mut samples) = (self.fixture.stack.console("").await, Vec::new());
        for round in 0..self.pick(5, 50) {
            let start = Instant::now();
            let (status, page) = get(&format!("{}/?page={}", console.url, round % 5 + 1)).await.unwrap();
            samples.push(start.elapsed().as_secs_f64() * 1000.0);
            assert!(status == 200 && page.contains("sites-"), "{page}");
            tokio::time::sleep(ms(200)).await;
        }
        let timings = [Timing::new("decocast", samples)];
        let row = Row::new(format!("the console's fleet page, with {sites} sites"), &timings);
        self.add(
            row.at_most("p99, ms", timings[0].p99, 1000.0)
                .with("peak memory, MB", console.memory("VmHWM") as f64 / MB as f64),
        );
    }

    /// A worker that sweeps and one that does not take turns. Each is also watched for an interval without publishes.
    async fn sweep(&mut self, pods: Range<usize>) {
        // The default interval at 10,000 pods, and as many questions a second with fewer.
        let (fixture, interval) = (&self.fixture, ms(6) * pods.len() as u32);
        let flags = ["--sweep 0".into(), format!("--sweep {}ms", interval.as_millis())];
        let site = fixture.group("beside-sweep", 1, 3, PodKind::Prompt).await;
        let (mut samples, mut idle) = ([Vec::new(), Vec::new()], Vec::new());
        for turn in [0, 1, 1, 0] {
            let worker = fixture.worker(&flags[turn]).await;
            // A worker asks no pod in its first half interval.
            tokio::time::sleep(interval / 2).await;
            if idle.len() == turn {
                fixture.pods.inspect(pods.clone()).await;
                let before = Cost::of(&worker).await;
                tokio::time::sleep(interval).await;
                let after = Cost::of(&worker).await;
                let asked: usize = fixture.pods.inspect(pods.clone()).await.iter().map(|it| it.requests).sum();
                idle.push((after.cpu_ms - before.cpu_ms, after.kubernetes - before.kubernetes, asked));
            }
            samples[turn].extend(Bystander::new(fixture, &site).sample_once_warm(interval / 2).await);
            worker.stop().await;
        }
        let ([calm, swept], (cpu_ms, kubernetes, asked)) = (samples, idle[1]);
        let row = against_calm(format!("50 KB during a sweep of {} current pods", pods.len()), calm, swept, 1.2)
            .at_least("pods asked in one interval", asked as f64, pods.len() as f64 * 0.97)
            .at_most("the whole worker's share of a core, %", cpu_ms / interval.as_millis() as f64 * 100.0, 4.0)
            .with("the same without a sweep, %", idle[0].0 / interval.as_millis() as f64 * 100.0)
            .at_most("further Kubernetes requests", kubernetes - idle[0].1, 0.0);
        self.add(row);
    }
}
