//! The release binary against two baselines, on the same servers in the same run. See docs/performance.md.

mod bystander;
mod capacity;
mod catalogue;
mod diffs;
mod disk;
mod far;
mod fixture;
mod fleet;
pub mod floor;
mod guard;
mod hard;
mod holds;
mod latency;
pub mod pods;
mod recovery;
mod report;
mod rollouts;
mod versions;

use std::{path::PathBuf, time::Instant};

use clap::ValueEnum;
use testbed::Worker;

use self::{fixture::Fixture, pods::PodKind, report::Row};

const MB: usize = 1_000_000;

#[derive(Clone, clap::Args)]
pub struct Args {
    /// Fewer runs and fewer sites, in a few minutes
    #[arg(long)]
    quick: bool,
    /// Only these parts
    #[arg(long, value_delimiter = ',')]
    only: Vec<Part>,
    /// Also measure the disk and the versions of this folder of blocks
    #[arg(long, value_name = "FOLDER")]
    blocks: Option<PathBuf>,
    #[arg(short, long, default_value = "text", value_parser = ["text", "json"])]
    output: String,
}

/// Each has servers of its own, so that none is slowed by what another has left. Those after `Fleet` repeat rows of
/// the others, and run only when they are asked for.
#[derive(Clone, Copy, PartialEq, PartialOrd, ValueEnum)]
enum Part {
    Latency,
    Guard,
    Memory,
    Sites,
    Recovery,
    Hung,
    Stalled,
    Busy,
    Hard,
    Checks,
    Far,
    Disk,
    Versions,
    DayOne,
    Holds,
    Rollouts,
    Scale,
    Fleet,
    /// The last row of `fleet`, without the rows before it
    Sweep,
    /// One row of `latency`
    LargePublish,
    /// One row of `guard`
    Canary,
    /// One row of `guard`
    Diff,
    /// One row of `sites`
    Throughput,
    /// One row of `sites`
    Workers,
    /// One row of `sites`
    Deferred,
    /// One row of `recovery`
    ColdStart,
    /// One row of `recovery`
    DeadWorker,
    /// Two rows of `recovery`
    Backlog,
    /// One row of `scale`
    LongBacklog,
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

impl Bench {
    async fn run(&mut self, part: Part) {
        let hundred = async || self.fixture.group("hundred", 1, 100, PodKind::Prompt).await;
        let many = async || self.fixture.group("many", self.pick(200, 1000), 3, PodKind::Prompt).await;
        let thousand = async || self.fixture.group("few", 1000, 1, PodKind::Prompt).await;
        match part {
            Part::Latency => {
                let hundred = hundred().await;
                self.against_the_baselines(&hundred).await;
            }
            Part::Guard => {
                let hundred = hundred().await;
                self.cost_of_the_guard().await;
                self.canary(&hundred).await;
                self.diff().await;
            }
            Part::Memory => {
                let hundred = hundred().await;
                self.one_large_site(&hundred).await;
            }
            Part::Sites => {
                let many = many().await;
                self.throughput(&many).await;
                self.more_workers(&many).await;
                self.beside_deferred_sites(&many).await;
            }
            Part::Recovery => {
                self.cold_start().await;
                self.dead_worker().await;
                self.return_to_a_backlog().await;
            }
            Part::Hung => {
                let many = many().await;
                self.beside_hung_sites(&many).await;
            }
            Part::Stalled => self.beside_stalled_sites().await,
            Part::Busy => self.beside_a_busy_site().await,
            Part::Hard => {
                self.hard_content().await;
                self.hard_diffs().await;
            }
            Part::Checks => self.beside_checks_of_hung_sites().await,
            Part::Far => {
                self.round_trips_to_a_pod().await;
                self.objects_over_a_narrow_link().await;
                self.commands_far_from_nats().await;
            }
            Part::Disk => self.disk_for_edits().await,
            Part::Versions => self.room_for_versions().await,
            Part::DayOne => self.day_one().await,
            Part::Holds => self.holds().await,
            Part::Rollouts => self.wave_after_a_bake().await,
            Part::Scale => {
                let thousand = thousand().await;
                self.ten_times_the_backlog(&thousand).await;
                self.ten_times_the_sites(&thousand).await;
            }
            Part::Fleet => self.large_fleet().await,
            Part::Sweep => self.sweep_alone().await,
            Part::LargePublish => self.large_publish_alone(&hundred().await).await,
            Part::Canary => self.canary(&hundred().await).await,
            Part::Diff => self.diff().await,
            Part::Throughput => self.throughput(&many().await).await,
            Part::Workers => self.more_workers(&many().await).await,
            Part::Deferred => self.beside_deferred_sites(&many().await).await,
            Part::ColdStart => self.cold_start().await,
            Part::DeadWorker => self.dead_worker().await,
            Part::Backlog => self.return_to_a_backlog().await,
            Part::LongBacklog => self.ten_times_the_backlog(&thousand().await).await,
        }
    }
}

pub async fn run(args: Args) {
    let is_wanted = |part: &&Part| match args.only.is_empty() {
        true => **part <= Part::Fleet && !(args.quick && **part == Part::Scale),
        false => args.only.contains(part),
    };
    let mut rows = Vec::new();
    for part in Part::value_variants().iter().filter(is_wanted) {
        let start = Instant::now();
        let mut bench = Bench { fixture: Fixture::new().await, args: args.clone(), rows };
        bench.run(*part).await;
        bench.fixture.stack.api.stop();
        rows = bench.rows;
        eprintln!("({} took {:.0?})\n", part.to_possible_value().unwrap().get_name(), start.elapsed());
    }
    if args.output == "json" {
        println!("{:#}", serde_json::json!(rows));
    }
}
