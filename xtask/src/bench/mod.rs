//! The release binary against two baselines, on the same servers in the same run. See docs/performance.md.

mod capacity;
mod fixture;
pub mod floor;
mod guard;
mod latency;
pub mod pods;
mod report;

use testbed::Worker;

use self::{fixture::Fixture, pods::PodKind, report::Row};

const MB: usize = 1_000_000;

#[derive(clap::Args)]
pub struct Args {
    /// Fewer runs and fewer sites, in under two minutes
    #[arg(long)]
    quick: bool,
    /// Only these parts
    #[arg(long, value_delimiter = ',', value_parser = ["latency", "guard", "memory", "sites", "scale"])]
    only: Vec<String>,
    #[arg(short, long, default_value = "text", value_parser = ["text", "json"])]
    output: String,
}

struct Bench {
    fixture: Fixture,
    args: Args,
    rows: Vec<Row>,
}

impl Bench {
    /// The first number in quick mode, and the second otherwise.
    fn pick(&self, quick: usize, full: usize) -> usize {
        if self.args.quick { quick } else { full }
    }

    fn wants(&self, part: &str) -> bool {
        self.args.only.is_empty() || self.args.only.iter().any(|wanted| wanted == part)
    }

    fn add(&mut self, row: Row) {
        if self.args.output == "text" {
            println!("{}", row.text())
        } else {
            eprintln!("{}", row.text())
        }
        self.rows.push(row);
    }
}

/// What a worker has spent so far.
#[derive(Clone, Copy)]
struct Cost {
    cpu_ms: f64,
    kubernetes: f64,
    nats: f64,
}

impl Cost {
    async fn of(worker: &Worker) -> Self {
        let count = async |name: &str| worker.metric(name).await.unwrap();
        let cpu_ms = worker.cpu_seconds() * 1000.0;
        Self {
            cpu_ms,
            kubernetes: count("decocast_kubernetes_requests_total").await,
            nats: count("decocast_nats_round_trips_total").await,
        }
    }

    /// Adds what has been spent since, for each of `units`.
    async fn since(self, worker: &Worker, units: usize, unit: &str, row: Row) -> Row {
        let (now, units) = (Self::of(worker).await, units as f64);
        row.with(format!("worker CPU per {unit}, ms"), (now.cpu_ms - self.cpu_ms) / units)
            .with(format!("Kubernetes requests per {unit}"), (now.kubernetes - self.kubernetes) / units)
            .with(format!("NATS round trips per {unit}"), (now.nats - self.nats) / units)
            .with("worker peak memory, MB", worker.memory("VmHWM") as f64 / MB as f64)
    }
}

pub async fn run(args: Args) {
    let mut bench = Bench { fixture: Fixture::new().await, args, rows: Vec::new() };
    let hundred = bench.fixture.group("hundred", 1, 100, PodKind::Prompt).await;
    if bench.wants("latency") {
        bench.against_the_baselines(&hundred).await;
    }
    if bench.wants("guard") {
        bench.cost_of_warn().await;
        bench.canary(&hundred).await;
        bench.diff().await;
    }
    if bench.wants("memory") {
        bench.one_large_site(&hundred).await;
    }
    if bench.wants("sites") {
        let many = bench.fixture.group("many", bench.pick(200, 1000), 3, PodKind::Prompt).await;
        bench.throughput(&many).await;
        bench.more_workers(&many).await;
        bench.isolation(&many).await;
    }
    if bench.wants("scale") && !bench.args.quick {
        bench.ten_times_the_sites().await;
    }
    if bench.args.output == "json" {
        println!("{:#}", serde_json::json!(bench.rows));
    }
}
