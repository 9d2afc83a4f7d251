//! Saying that a publish is stored, and waiting for what becomes of it.

use std::time::Duration;

use serde_json::{Value, json};

use super::{
    CommandResult, Exit,
    output::{self, Output},
    results,
};
use crate::{
    domain::target::Target,
    ops::{
        check::Site,
        duplicate,
        follow::Answers,
        publish::Published,
        until_live::{self, Liveness},
    },
    wire::proto::ResultEvent,
};

/// `what` was published. `more` are further fields for the JSON output.
pub async fn report(
    site: Site<'_>,
    published: Published,
    what: &str,
    until_live: bool,
    more: Value,
    out: &Output,
) -> CommandResult {
    let (Site { connection, target, timeout, .. }, sequence) = (site, published.sequence);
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
                until_live::until_live(connection, target, follower, timeout, show).await?;
            (answers, Some(not_live))
        }
        Some(follower) => (follower.wait(timeout, show).await?, None),
    };
    let conflict = match published.duplicate {
        true => duplicate::conflict(site, sequence, published.revision.as_deref()).await?,
        false => None,
    };
    let unanswered: Vec<&str> = answers.unanswered.iter().map(|run| run.cluster.as_str()).collect();
    let mut printed = json!({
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
    });
    for (name, value) in more.as_object().into_iter().flatten() {
        printed[name] = value.clone();
    }
    out.json(&printed);
    if let Some(conflict) = conflict {
        output::note(&format!(
            "This content is not live: its id was published as sequence {sequence}, {conflict}. Publish it under a new --id."
        ));
        return Ok(Exit::BadNews);
    }
    Ok(exit(target, timeout, &answers, not_live))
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
