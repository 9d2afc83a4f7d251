//! `decocast check`

use std::time::Duration;

use futures::TryStreamExt;

use super::{
    CommandResult, Exit, output,
    output::{Output, unless_zero},
};
use crate::{
    domain::{
        target::{Target, namespace},
        text::count,
        time::duration,
    },
    nats::{Connection, workers::checks::Checks},
    ops::{
        check::check,
        check_all::{Fleet, Problem, ProblemKind},
        wanted::lacks_the_site,
    },
    wire::{
        names::token,
        proto::{CheckReply, PodCheck, RevisionCheck, StoredCopy, Sync, Verdict, Wanted},
    },
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The site's Decofile
    #[arg(value_name = "NS/NAME", required_unless_present = "all")]
    target: Option<Target>,
    /// Check every site, and list those that are stale, unreachable or would need a full deploy
    #[arg(long, conflicts_with = "target")]
    all: bool,
    /// With --all, only this namespace
    #[arg(short, long, value_name = "NS", value_parser = namespace, conflicts_with = "target")]
    namespace: Option<String>,
    /// Only these clusters, separated by commas
    #[arg(long, env = "DECOCAST_CLUSTERS", value_delimiter = ',', value_name = "NAMES", value_parser = token)]
    clusters: Vec<String>,
    /// Exit 1 also when a pod is stale, and 2 when a cluster is away
    #[arg(long, env = "DECOCAST_STRICT")]
    strict: bool,
    /// How long each cluster has to answer
    #[arg(long, env = "DECOCAST_TIMEOUT", default_value = "30s", value_name = "DURATION", value_parser = duration)]
    timeout: Duration,
}

pub async fn run(args: Args, connection: &Connection, out: &Output) -> CommandResult {
    let Some(target) = &args.target else { return check_all(&args, connection, out).await };
    let replies = check(connection, target, &args.clusters, args.timeout).await?;
    out.json(&replies);
    let has_no_say = |reply: &CheckReply| lacks_the_site(reply) || (reply.unanswered && !args.strict);
    let (mut worst, has_other) = (Exit::Fine, !replies.iter().all(has_no_say));
    for reply in &replies {
        let (verdict, status) = match reply.verdict() {
            Verdict::HotSwap => ("hot swap", Exit::Fine),
            Verdict::FullDeploy => ("full deploy", Exit::BadNews),
            _ if has_no_say(reply) && has_other => ("unknown", Exit::Fine),
            Verdict::Unknown | Verdict::Unspecified => ("unknown", Exit::CannotTell),
        };
        let is_stale = reply.pods.iter().any(|pod| pod.sync() == Sync::Stale);
        worst = worst.max(if args.strict && is_stale { Exit::BadNews } else { status });
        out.line(&format!("{}: {verdict} ({}): {}", reply.cluster, reply.reason, reply.message));
        reply.wanted.iter().for_each(|wanted| out.line(&format!("{}: {}", reply.cluster, about_content(wanted))));
        reply.hold.iter().for_each(|hold| out.line(&format!("{}: {}", reply.cluster, hold.message())));
        let revision =
            |it: &RevisionCheck| [it.name.clone(), it.service.clone(), if it.has_token { "yes" } else { "no" }.into()];
        out.table(["REVISION", "SERVICE", "TOKEN"], reply.revisions.iter().map(revision));
        let pod = |it: &PodCheck| {
            [
                it.name.clone(),
                it.answer.clone(),
                unless_zero(it.http_status),
                it.revision.chars().take(12).collect(),
                it.sync().words().into(),
            ]
        };
        out.table(["POD", "PROBE", "HTTP", "SERVES", "SYNC"], reply.pods.iter().map(pod));
    }
    Ok(worst)
}

fn about_content(wanted: &Wanted) -> String {
    let Some(version) = &wanted.version else { return "the site has no version yet".into() };
    let mut words = format!("{} is wanted", version.words());
    if !wanted.is_sent {
        words += ", and pods are only compared with it";
    }
    if wanted.stored_copy() == StoredCopy::Differs {
        words += "; the stored copy differs, so new pods boot from other content";
    }
    words
}

async fn check_all(args: &Args, connection: &Connection, out: &Output) -> CommandResult {
    let mut fleet = Fleet::list(connection, &args.clusters, args.namespace.as_deref(), args.timeout).await?;
    let (mut problems, checks) = (std::mem::take(&mut fleet.problems), Checks::new(connection));
    let show = |Problem { cluster, target, problem, message }: &Problem| {
        let place = target.as_ref().map_or_else(|| cluster.clone(), |target| format!("{target} in {cluster}"));
        out.line(&format!("{place}: {problem}: {message}"));
    };
    problems.iter().for_each(show);
    let bar = output::progress(fleet.sites.len() as u64, "checking [{bar:30}] {pos} of {len}");
    let mut answers = std::pin::pin!(fleet.check(&checks, args.timeout));
    while let Some(found) = answers.try_next().await? {
        bar.inc(1);
        found.iter().for_each(|problem| bar.suspend(|| show(problem)));
        problems.extend(found);
    }
    bar.finish_and_clear();
    problems.sort_by(|one, other| (&one.target, &one.cluster).cmp(&(&other.target, &other.cluster)));
    out.json(&problems);
    let (sites, found) = (count(fleet.sites.len(), "site"), count(problems.len(), "problem"));
    output::note(&format!("Checked {sites}, counting each once per cluster, and found {found}."));
    let exit = |it: &Problem| if it.problem == ProblemKind::Unknown { Exit::CannotTell } else { Exit::BadNews };
    // A namespace that is misspelt must not pass for a healthy one.
    let without_problems =
        if fleet.sites.is_empty() && args.namespace.is_some() { Exit::CannotTell } else { Exit::Fine };
    Ok(problems.iter().map(exit).max().unwrap_or(without_problems))
}
