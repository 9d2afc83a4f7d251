//! `decocast check`

use std::time::Duration;

use super::{
    CommandResult, Exit,
    output::{Output, unless_zero},
};
use crate::{
    domain::{target::Target, time::duration},
    nats::Connection,
    ops::check::check,
    wire::{
        names::token,
        proto::{PodCheck, RevisionCheck, Sync, Verdict},
    },
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The site's Decofile
    #[arg(value_name = "NS/NAME")]
    target: Target,
    /// Only these clusters, separated by commas
    #[arg(long, env = "DECOCAST_CLUSTERS", value_delimiter = ',', value_name = "NAMES", value_parser = token)]
    clusters: Vec<String>,
    /// Exit 1 also when a pod is stale
    #[arg(long, env = "DECOCAST_STRICT")]
    strict: bool,
    /// How long each cluster has to answer
    #[arg(long, env = "DECOCAST_TIMEOUT", default_value = "30s", value_name = "DURATION", value_parser = duration)]
    timeout: Duration,
}

pub async fn run(args: Args, connection: &Connection, out: &Output) -> CommandResult {
    let replies = check(connection, &args.target, &args.clusters, args.timeout).await?;
    out.json(&replies);
    let mut worst = Exit::Fine;
    for reply in &replies {
        let (verdict, status) = match reply.verdict() {
            Verdict::HotSwap => ("hot swap", Exit::Fine),
            Verdict::FullDeploy => ("full deploy", Exit::BadNews),
            Verdict::Unknown | Verdict::Unspecified => ("unknown", Exit::CannotTell),
        };
        let is_stale = reply.pods.iter().any(|pod| pod.sync() == Sync::Stale);
        worst = worst.max(if args.strict && is_stale { Exit::BadNews } else { status });
        out.line(&format!("{}: {verdict} ({}): {}", reply.cluster, reply.reason, reply.message));
        reply.hold.iter().for_each(|hold| out.line(&format!("{}: {}", reply.cluster, hold.message())));
        let revision =
            |it: &RevisionCheck| [it.name.clone(), it.service.clone(), if it.has_token { "yes" } else { "no" }.into()];
        out.table(["REVISION", "SERVICE", "TOKEN"], reply.revisions.iter().map(revision));
        let pod = |it: &PodCheck| {
            let sync = match it.sync() {
                Sync::Current => "current",
                Sync::Stale => "stale",
                Sync::Unknown | Sync::Unspecified => "unknown",
            };
            [
                it.name.clone(),
                it.answer.clone(),
                unless_zero(it.http_status),
                it.revision.chars().take(12).collect(),
                sync.into(),
            ]
        };
        out.table(["POD", "PROBE", "HTTP", "SERVES", "SYNC"], reply.pods.iter().map(pod));
    }
    Ok(worst)
}
