//! `decocast check`

use std::time::Duration;

use futures::future::try_join_all;

use super::{
    Outcome, Status,
    output::{Output, unless_zero},
    publish::concerned,
};
use crate::{
    domain::{target::Target, time::duration},
    nats::{Connection, NatsError, checks::Checks},
    wire::{
        names::token,
        proto::{CheckReply, PodCheck, RevisionCheck, Verdict},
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
    /// How long each cluster has to answer
    #[arg(long, env = "DECOCAST_TIMEOUT", default_value = "30s", value_name = "DURATION", value_parser = duration)]
    timeout: Duration,
}

pub async fn run(args: Args, bus: &Connection, out: &Output) -> Outcome {
    let clusters = concerned(bus, &args.clusters).await?;
    let replies = try_join_all(clusters.iter().map(|cluster| ask(bus, cluster, &args))).await?;
    out.json(&replies);
    let mut worst = Status::Fine;
    for reply in &replies {
        let (verdict, status) = match reply.verdict() {
            Verdict::HotSwap => ("hot swap", Status::Fine),
            Verdict::FullDeploy => ("full deploy", Status::BadNews),
            Verdict::Unknown | Verdict::Unspecified => ("unknown", Status::CannotTell),
        };
        worst = worst.max(status);
        out.line(&format!("{}: {verdict} ({}): {}", reply.cluster, reply.reason, reply.message));
        let revision =
            |it: &RevisionCheck| [it.name.clone(), it.service.clone(), if it.has_token { "yes" } else { "no" }.into()];
        out.table(["REVISION", "SERVICE", "TOKEN"], reply.revisions.iter().map(revision));
        let pod = |it: &PodCheck| {
            [it.name.clone(), it.answer.clone(), unless_zero(it.http_status), it.revision.chars().take(12).collect()]
        };
        out.table(["POD", "PROBE", "HTTP", "SERVES"], reply.pods.iter().map(pod));
    }
    Ok(worst)
}

async fn ask(bus: &Connection, cluster: &str, args: &Args) -> Result<CheckReply, NatsError> {
    let message = match Checks::new(bus).ask(cluster, &args.target, args.timeout).await {
        Ok(Ok(reply)) => return Ok(CheckReply { cluster: cluster.into(), ..reply }),
        Ok(Err(error)) => format!("the answer cannot be read: {error}"),
        Err(NatsError::NoResponders(_)) => "no worker of this cluster is running".into(),
        Err(NatsError::Timeout(_)) => "no worker answered within --timeout".into(),
        Err(error) => return Err(error),
    };
    Ok(CheckReply {
        cluster: cluster.into(),
        verdict: Verdict::Unknown.into(),
        reason: "NoAnswer".into(),
        message,
        ..CheckReply::default()
    })
}
