//! Runs the testbed for `./dev demo`, `./dev soak`, `./dev bench`, `./dev compat` and `./dev install-check`.

mod bench;
mod compat;
mod demo;
mod images;
mod soak;

use clap::Parser;

const MIB: f64 = (1 << 20) as f64;

#[derive(Parser)]
#[command(bin_name = "./dev")]
enum Command {
    /// The whole story, on a local stack
    Demo {
        /// Leave the stack up, with Jaeger and the console, until Ctrl-C
        #[arg(long)]
        keep: bool,
    },
    /// Three workers under random faults
    Soak(soak::Args),
    /// The release binary against the floor
    Bench(bench::Args),
    /// The last release beside this version
    Compat(compat::Args),
    #[command(hide = true)]
    Images(images::Args),
    #[command(hide = true)]
    Pods,
    #[command(hide = true)]
    Floor(bench::floor::Args),
}

#[tokio::main]
async fn main() {
    let run = async {
        match Command::parse() {
            Command::Demo { keep } => demo::run(keep).await,
            Command::Soak(args) => soak::run(args).await,
            Command::Bench(args) => bench::run(args).await,
            Command::Compat(args) => compat::run(args).await,
            Command::Images(args) => images::run(args).await,
            Command::Pods => bench::pods::serve().await,
            Command::Floor(args) => bench::floor::run(args).await,
        }
    };
    // Dropping the run ends the servers that it started.
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate()).unwrap();
    tokio::select! {
        () = run => {}
        _ = tokio::signal::ctrl_c() => {}
        _ = terminate.recv() => {}
    }
}
