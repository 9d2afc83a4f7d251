//! Saying that a publish is stored, and waiting for what becomes of it.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use super::{
    CommandResult, Exit,
    output::{self, Output},
    results,
};
use crate::{
    ops::{
        check::Site,
        duplicate,
        publish::Published,
        waiting::{self, Fate, Heard, Until},
    },
    wire::proto::ResultEvent,
};

#[derive(Serialize)]
struct Printed<T> {
    #[serde(flatten)]
    usual: Value,
    #[serde(flatten)]
    more: T,
}

/// Says that `what` was published, and waits for the results if that was asked for. `more` has further fields for the
/// JSON output.
pub async fn report(
    site: Site<'_>,
    published: Published,
    what: &str,
    until: Until,
    more: impl Serialize,
    out: &Output,
) -> CommandResult {
    let (target, sequence) = (site.target, published.sequence);
    out.line(&match &published.trace_id {
        Some(trace) => format!("published {what} to {target} as sequence {sequence} (trace {trace})"),
        None => format!("this id was published to {target} before, as sequence {sequence}; nothing new was sent"),
    });

    let show = |result: &ResultEvent| {
        let wave = if result.waves > 1 { format!(", wave {} of {}", result.wave, result.waves) } else { String::new() };
        let later = if result.sequence == sequence { String::new() } else { format!(", sequence {}", result.sequence) };
        results::show(out, &format!("{}{wave}{later}", result.cluster), result);
    };
    let clusters = match published.results {
        Some(reader) => waiting::wait(site, reader, until, show).await?,
        None => BTreeMap::new(),
    };
    let conflict = match published.duplicate {
        true => duplicate::conflict(site, sequence, published.revision.as_deref()).await?,
        false => None,
    };
    let result_of = if until == Until::Live { Heard::deciding } else { Heard::own };
    let is_live = waiting::is_live(&clusters) && conflict.is_none();
    let usual = json!({
        "namespace": target.namespace(),
        "decofile": target.name(),
        "sequence": sequence.to_string(),
        "duplicate": published.duplicate,
        "revision": if published.duplicate { None } else { published.revision },
        "traceId": published.trace_id,
        "clusters": published.clusters,
        "results": clusters.values().filter_map(result_of).collect::<Vec<_>>(),
        "unanswered": with_fate(&clusters, Fate::Open),
        "live": (!clusters.is_empty()).then_some(is_live),
    });
    out.json(&Printed { usual, more });
    if let Some(conflict) = conflict {
        output::note(&format!(
            "This content is not live: its id was published as sequence {sequence}, {conflict}. Publish it under a new --id."
        ));
        return Ok(Exit::BadNews);
    }
    Ok(exit(site, &clusters))
}

fn with_fate(clusters: &BTreeMap<String, Heard>, fate: Fate) -> Vec<&str> {
    clusters.iter().filter(|(_, heard)| heard.fate() == fate).map(|(cluster, _)| cluster.as_str()).collect()
}

/// Chooses the exit status, and says why for each cluster in which the publish is not live.
fn exit(Site { target, timeout, .. }: Site<'_>, clusters: &BTreeMap<String, Heard>) -> Exit {
    let (timeout, mut worst) = (humantime::format_duration(timeout), Exit::Fine);
    if !clusters.is_empty() && with_fate(clusters, Fate::Absent).len() == clusters.len() {
        output::note(&format!("It is not live: none of the clusters that it was for has {target}."));
        return Exit::BadNews;
    }
    for fate in [Fate::Open, Fate::Failed, Fate::Refused, Fate::Replaced] {
        let names = with_fate(clusters, fate).join(", ");
        if names.is_empty() {
            continue;
        }
        output::note(&match fate {
            Fate::Open => {
                format!(
                    "No final result from {names} within {timeout}. The publish stands: see `decocast status {target}`."
                )
            }
            Fate::Replaced => {
                format!(
                    "It is not live in {names}: a deploy or a rollback took over, or the Decofile moved on. See `decocast status {target} --history`."
                )
            }
            _ => format!("It is not live in {names}. See `decocast dlq list --target {target}`."),
        });
        worst = worst.max(if fate == Fate::Open { Exit::CannotTell } else { Exit::BadNews });
    }
    worst
}
