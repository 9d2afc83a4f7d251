//! The last release beside this version. The checks look only at what users see: what pods serve, results, and what
//! commands print and exit with. So they hold however this version stores its state.

mod client;
mod commands;
mod docs;
mod fixtures;
mod installation;
mod limits;
mod rolling;
mod stored;

use std::path::PathBuf;

use clap::ValueEnum;
use testbed::worker;

#[derive(clap::Args)]
pub struct Args {
    /// The release's source tree, with its TypeScript dependencies installed
    tree: PathBuf,
    /// The release's binary
    binary: PathBuf,
    /// Only these checks
    #[arg(long, value_delimiter = ',')]
    only: Vec<Check>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Check {
    Stored,
    Fixtures,
    Rolling,
    OldCommand,
    NewCommand,
    Client,
    Limits,
}

pub async fn run(release: Args) {
    let checks = if release.only.is_empty() { Check::value_variants() } else { &release.only };
    for check in checks {
        println!("ok: {}", check.run(&release).await);
    }
}

impl Check {
    /// Gives what the check has shown.
    async fn run(self, release: &Args) -> &'static str {
        match self {
            Self::Stored => {
                stored::check(release).await;
                "this version opens and finishes what the release has stored, whose publishes become versions"
            }
            Self::Fixtures => {
                fixtures::check(release).await;
                "the events, results, dead letters and records of version 0.1 open whole"
            }
            Self::Rolling => {
                rolling::check(release).await;
                "a rolling upgrade under continuous publishes loses and reorders nothing"
            }
            Self::OldCommand => {
                commands::check(release, &release.binary).await;
                "the commands in the release's docs work against this version's workers, with the release's binary"
            }
            Self::NewCommand => {
                commands::check(release, &worker::binary()).await;
                "the commands in the release's docs work with this version's binary"
            }
            Self::Client => {
                client::check(release).await;
                "the TypeScript in the release's docs works against this version's workers, with the release's client"
            }
            Self::Limits => {
                limits::check(release).await;
                "where the release's command and client need its bucket of copies, they fail and change nothing"
            }
        }
    }
}
