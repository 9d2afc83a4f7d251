//! `decocast publish`

use std::{path::PathBuf, time::Duration};

use bytesize::ByteSize;
use serde_json::json;

use super::{
    CommandResult, Exit,
    output::{self, Output},
    results,
};
use crate::{
    content::files,
    domain::{target::Target, time::duration},
    nats::settings::NatsSettings,
    ops::{
        duplicate,
        follow::Answers,
        publish::{PublishRequest, publish},
        republish,
        until_live::{self, Liveness},
    },
    wire::{
        event::{LONGEST_FIELD, is_plain},
        names::token,
        proto::ResultEvent,
    },
};

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("content").required(true).args(["path", "from", "stored"]))]
pub struct Args {
    /// The site's Decofile
    #[arg(value_name = "NS/NAME")]
    target: Target,
    /// A JSON or gzip file, a decofile.bin, - for standard input, a .deco/blocks folder, or the site's root
    path: Option<PathBuf>,
    /// Publish an earlier publish's content again; the rollback lasts until the next publish or deploy
    #[arg(long, value_name = "SEQUENCE", conflicts_with = "commit")]
    from: Option<u64>,
    /// Deliver the copy that the Decofile has stored
    #[arg(long)]
    stored: bool,
    /// The commit that the content is of; delivery waits until the Decofile names it
    #[arg(long, value_parser = plain)]
    commit: Option<String>,
    /// An id of your own; within 24 hours, the same id is published once
    #[arg(long, value_parser = plain)]
    id: Option<String>,
    /// Only these clusters, separated by commas
    #[arg(long, env = "DECOCAST_CLUSTERS", value_delimiter = ',', value_name = "NAMES", value_parser = token)]
    clusters: Vec<String>,
    /// Wait for each cluster's outcome, and exit by them
    #[arg(long, env = "DECOCAST_WAIT")]
    wait: bool,
    /// Wait until it, a replay of it or a later publish is live in each cluster, and exit 0 only then
    #[arg(long, env = "DECOCAST_UNTIL_LIVE")]
    until_live: bool,
    /// How long to wait
    #[arg(long, env = "DECOCAST_TIMEOUT", default_value = "2m", value_name = "DURATION", value_parser = duration)]
    timeout: Duration,
    /// The largest content that the workers accept
    #[arg(long, env = "DECOCAST_MAX_CONTENT", default_value = "64MiB", value_name = "SIZE")]
    max_content: ByteSize,
}

fn plain(text: &str) -> Result<String, String> {
    if is_plain(text) {
        Ok(text.into())
    } else {
        Err(format!("use at most {LONGEST_FIELD} bytes, and no control characters"))
    }
}

pub async fn run(args: Args, nats: &NatsSettings, out: &Output) -> CommandResult {
    let Args { target, path, from, commit, id, clusters, wait, until_live, timeout, max_content, .. } = args;
    // A bad file is reported also when NATS is away.
    let mut content = path.map(|path| files::read(&path, max_content.0)).transpose()?;
    let connection = nats.connect().await?;
    if let Some(sequence) = from {
        content = Some(republish::content_of(&connection, &target, sequence, max_content.0).await?);
        output::note(
            "This rollback is in pod memory only: new pods boot from the Decofile, and are then repaired. It lasts until the next publish or deploy.",
        );
    }

    let size = content.as_ref().map(|content| content.len() as u64);
    let traceparent = std::env::var("TRACEPARENT").ok();
    let request = PublishRequest {
        target: target.clone(),
        content,
        commit,
        id,
        clusters,
        traceparent,
        follow: wait || until_live,
    };
    let bar = output::progress(size.unwrap_or(0), "uploading [{bar:30}] {bytes} of {total_bytes}");
    let published = publish(&connection, request, |bytes| bar.inc(bytes as u64)).await?;
    bar.finish_and_clear();
    let (sequence, what) =
        (published.sequence, size.map_or_else(|| "the stored copy".into(), |size| ByteSize(size).to_string()));
    out.line(&match &published.trace_id {
        Some(trace) => format!("published {what} to {target} as sequence {sequence} (trace {trace})"),
        None => format!("this id was published to {target} before, as sequence {sequence}; nothing new was sent"),
    });

    let show = |result: &ResultEvent| match result.sequence {
        own if own == sequence => results::show(out, &result.cluster, result),
        later => results::show(out, &format!("{}, sequence {later}", result.cluster), result),
    };
    let (answers, not_live) = match published.follower {
        None => (Answers::default(), None),
        Some(follower) if until_live => {
            let Liveness { answers, not_live } =
                until_live::until_live(&connection, &target, follower, timeout, show).await?;
            (answers, Some(not_live))
        }
        Some(follower) => (follower.wait(timeout, show).await?, None),
    };
    let conflict = match published.duplicate {
        true => {
            duplicate::conflict(&connection, &target, sequence, published.revision.as_deref(), max_content.0).await?
        }
        false => None,
    };
    let unanswered: Vec<&str> = answers.unanswered.iter().map(|run| run.cluster.as_str()).collect();
    out.json(&json!({
        "namespace": target.namespace(),
        "decofile": target.name(),
        "sequence": sequence.to_string(),
        "duplicate": published.duplicate,
        "revision": if published.duplicate { None } else { published.revision },
        "traceId": published.trace_id,
        "clusters": published.clusters,
        "results": answers.results.values().collect::<Vec<_>>(),
        "unanswered": unanswered,
        "live": not_live.as_ref().map(|clusters| clusters.is_empty() && conflict.is_none()),
    }));
    if let Some(conflict) = conflict {
        output::note(&format!(
            "This content is not live: its id was published as sequence {sequence}, {conflict}. Publish it under a new --id."
        ));
        return Ok(Exit::BadNews);
    }
    Ok(exit(&target, timeout, &answers, not_live))
}

/// `not_live` is given with `--until-live`.
fn exit(target: &Target, timeout: Duration, answers: &Answers, not_live: Option<Vec<String>>) -> Exit {
    let timeout = humantime::format_duration(timeout);
    let unanswered: Vec<&str> = answers.unanswered.iter().map(|run| run.cluster.as_str()).collect();
    if !unanswered.is_empty() {
        let clusters = unanswered.join(", ");
        output::note(&format!(
            "No final result from {clusters} within {timeout}. The publish stands: see `decocast status {target}`."
        ));
    }
    match not_live {
        Some(clusters) if clusters.is_empty() => Exit::Fine,
        Some(clusters) if clusters.len() == unanswered.len() => Exit::CannotTell,
        Some(clusters) => {
            output::note(&format!(
                "It is not live in {} after {timeout}. See `decocast status {target}`.",
                clusters.join(", ")
            ));
            Exit::BadNews
        }
        None => {
            let exit = results::exit(answers);
            if exit == Exit::BadNews {
                output::note(&format!("See `decocast dlq list --target {target}`."));
            }
            exit
        }
    }
}
