//! The command line. Exit status: 0 fine, 1 bad news, 2 wrong use or cannot tell.

mod activity;
mod arguments;
mod audit;
mod changes;
mod check;
mod diff;
mod dlq;
mod doctor;
mod error;
mod get;
mod hold;
mod holds;
mod output;
mod promote;
mod publish;
mod published;
#[cfg(test)]
mod reference;
mod results;
mod retire;
mod rollback;
mod status;
mod waves;

use std::{process::ExitCode, time::Duration};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::{
    error::CommandError,
    output::{Format, Output},
};
use crate::{
    console,
    k8s::KubeSettings,
    nats::connection::settings::NatsSettings,
    telemetry::logs::{LogSettings, Telemetry},
    webhook, worker,
};

/// Makes content publishes live on every pod of a deco site, and says what happened
#[derive(Parser)]
#[command(name = "decocast", version, max_term_width = 120)]
#[command(after_help = "Example:\n  decocast publish sites-acme/k3x9f2 .deco/blocks --wait\n\n\
                        Exit status: 0 fine, 1 the answer is bad news, 2 wrong use or cannot tell")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// How answers are printed
    #[arg(short, long, env = "DECOCAST_OUTPUT", global = true, default_value = "text", value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    nats: NatsSettings,
    #[command(flatten)]
    kube: KubeSettings,
}

#[derive(Subcommand)]
enum Command {
    /// Run a worker
    #[command(after_help = "Example:\n  decocast run --cluster eks --nats nats://nats:4222")]
    Run {
        #[command(flatten)]
        settings: worker::Settings,
        #[command(flatten)]
        logs: LogSettings,
    },
    /// Publish content to a site
    #[command(
        after_help = "Examples:\n  decocast publish sites-acme/k3x9f2 .deco/blocks --for-commit 9f2c1ab --wait\n  \
                            decocast publish sites-acme/k3x9f2 --set Header=header.json --dry-run"
    )]
    Publish(publish::Args),
    /// Show what differs between two versions or files, down to the field
    #[command(
        after_help = "Examples:\n  decocast diff sites-acme/k3x9f2\n  decocast diff sites-acme/k3x9f2 41 .deco/blocks"
    )]
    Diff(diff::Args),
    /// Print a site's content
    #[command(after_help = "Example:\n  decocast get sites-acme/k3x9f2 > site.json")]
    Get(get::Args),
    /// Go back to an earlier version
    #[command(
        after_help = "Examples:\n  decocast rollback sites-acme/k3x9f2 --hold --wait\n  decocast rollback sites-acme/k3x9f2 --to 41"
    )]
    Rollback(rollback::Args),
    /// Freeze sites, namespaces or the fleet in every cluster, so that publishes wait
    #[command(after_help = "Examples:\n  decocast hold sites-acme/k3x9f2 --note 'checkout is down'\n  \
                            decocast hold --all --until 2026-11-30T08:00:00Z --note 'Black Friday'")]
    Hold(hold::Args),
    /// End holds, and deliver the newest content that has waited
    #[command(after_help = "Examples:\n  decocast release sites-acme/k3x9f2\n  decocast release --all")]
    Release(hold::ReleaseArgs),
    /// List the holds, and how many publishes wait under each
    #[command(after_help = "Example:\n  decocast holds")]
    Holds,
    /// Let a rollout's next wave begin now
    #[command(after_help = "Example:\n  decocast promote sites-acme/k3x9f2")]
    Promote(promote::Args),
    /// Show the last publish per target and cluster
    #[command(
        after_help = "Examples:\n  decocast status --failing --watch\n  decocast status sites-acme/k3x9f2 --history"
    )]
    Status(status::Args),
    /// List who has held, released, rolled back, replayed, forced or discarded what, and what came of it
    #[command(after_help = "Examples:\n  decocast activity --since 2h\n  decocast activity sites-acme --author ana")]
    Activity(activity::Args),
    /// Ask each cluster whether a site can take a hot swap, and what its pods serve
    #[command(after_help = "Examples:\n  decocast check sites-acme/k3x9f2\n  decocast check --all")]
    Check(check::Args),
    /// List the revisions whose next publish would fail
    #[command(after_help = "Example:\n  decocast audit -n sites-acme")]
    Audit(audit::Args),
    /// Check NATS, this role's permissions, Kubernetes and the workers, and say how to mend what fails
    #[command(after_help = "Example:\n  decocast doctor --role worker")]
    Doctor(doctor::Args),
    /// List, show, replay or discard dead letters
    #[command(subcommand, after_help = "Example:\n  decocast dlq list --reason MissingReloadToken")]
    Dlq(dlq::Command),
    /// Serve live pages of the fleet, its publishes and its dead letters, and the same as JSON
    #[command(after_help = "Example:\n  decocast console --allow-changes --trace-url http://localhost:16686")]
    Console {
        #[command(flatten)]
        settings: console::Settings,
        #[command(flatten)]
        logs: LogSettings,
    },
    /// Remove a cluster whose workers have been stopped for good
    #[command(after_help = "Example:\n  decocast retire eks-old --yes")]
    Retire(retire::Args),
    /// Serve an admission webhook that warns about Services without a reload token
    #[command(after_help = "Example:\n  decocast webhook --tls-cert tls.crt --tls-key tls.key")]
    Webhook {
        #[command(flatten)]
        settings: webhook::Settings,
        #[command(flatten)]
        logs: LogSettings,
    },
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(decocast completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// How a command ended. The worst of several is the greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Exit {
    Fine,
    CannotTell,
    BadNews,
}

type CommandResult = Result<Exit, CommandError>;

pub fn main() -> ExitCode {
    let matches = without_empty_variables(Cli::command()).get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let result = tokio::runtime::Runtime::new().map_err(CommandError::Runtime).and_then(|runtime| {
        let result = runtime.block_on(traced(cli));
        runtime.shutdown_timeout(Duration::from_millis(100));
        result
    });
    ExitCode::from(match result {
        Ok(Exit::Fine) => 0,
        Ok(Exit::BadNews) => 1,
        Ok(Exit::CannotTell) => 2,
        Err(error) => {
            output::note(&format!("error: {error}"));
            if error.is_bad_news() { 1 } else { 2 }
        }
    })
}

/// Templates and Compose files leave a variable empty when they mean to leave it out.
fn without_empty_variables(command: clap::Command) -> clap::Command {
    let is_empty = |arg: &clap::Arg| arg.get_env().and_then(std::env::var_os).is_some_and(|value| value.is_empty());
    command.mut_args(|arg| if is_empty(&arg) { arg.env(None) } else { arg }).mut_subcommands(without_empty_variables)
}

async fn traced(cli: Cli) -> CommandResult {
    let logs = match &cli.command {
        Command::Run { logs, .. } | Command::Console { logs, .. } | Command::Webhook { logs, .. } => Some(logs),
        _ => None,
    };
    let telemetry = Telemetry::start(logs)?;
    let result = dispatch(cli).await;
    telemetry.finish().await;
    result
}

async fn dispatch(Cli { command, output, nats, kube }: Cli) -> CommandResult {
    let out = Output::new(output);
    let result = match command {
        Command::Run { settings, .. } => Ok(worker::run(settings, &nats, &kube).await.map(|()| Exit::Fine)?),
        Command::Webhook { settings, .. } => Ok(webhook::run(settings).await.map(|()| Exit::Fine)?),
        Command::Console { settings, .. } => Ok(console::run(settings, &nats).await.map(|()| Exit::Fine)?),
        Command::Publish(args) => publish::run(args, &nats, &out).await,
        Command::Diff(args) => diff::run(args, &nats, &out).await,
        Command::Get(args) => get::run(args, &nats.connect().await?, &out).await,
        Command::Rollback(args) => rollback::run(args, &nats.connect().await?, &out).await,
        Command::Hold(args) => hold::hold(args, &nats.connect().await?, &out).await,
        Command::Release(args) => hold::release(args, &nats.connect().await?, &out).await,
        Command::Holds => holds::run(&nats.connect().await?, &out).await,
        Command::Promote(args) => promote::run(args, &nats.connect().await?, &out).await,
        Command::Status(args) => status::run(args, &nats.connect().await?, &out).await,
        Command::Activity(args) => activity::run(args, &nats.connect().await?, &out).await,
        Command::Check(args) => check::run(args, &nats.connect().await?, &out).await,
        Command::Audit(args) => audit::run(args, &kube, &out).await,
        Command::Doctor(args) => Ok(doctor::run(args, &nats, &kube, &out).await),
        Command::Dlq(command) => dlq::run(command, &nats.connect().await?, &out).await,
        Command::Retire(args) => retire::run(args, &nats.connect().await?, &out).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "decocast", &mut script);
            out.write(&String::from_utf8_lossy(&script));
            Ok(Exit::Fine)
        }
    };
    out.finish().and(result)
}
