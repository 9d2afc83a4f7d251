//! The last release beside this version. The checks look only at what users see: what pods serve, results, and what
//! commands print and exit with. So they hold however this version stores its state.

mod client;
mod commands;
mod docs;
mod fixtures;
mod installation;
mod rolling;
mod stored;

use std::path::PathBuf;

use testbed::worker;

#[derive(clap::Args)]
pub struct Args {
    /// The release's source tree, with its TypeScript dependencies installed
    tree: PathBuf,
    /// The release's binary
    binary: PathBuf,
}

pub async fn run(release: Args) {
    stored::check(&release).await;
    println!("ok: this version opens and finishes what the release has stored");
    fixtures::check(&release).await;
    println!("ok: the events, results, dead letters and records of version 0.1 open whole");
    rolling::check(&release).await;
    println!("ok: a rolling upgrade under continuous publishes loses and reorders nothing");
    commands::check(&release, &release.binary).await;
    println!("ok: the commands in the release's docs work against this version's workers, with the release's binary");
    commands::check(&release, &worker::binary()).await;
    println!("ok: the same commands work with this version's binary");
    client::check(&release).await;
    println!(
        "ok: the TypeScript in the release's docs works against this version's workers, with the release's client"
    );
}
