//! `decocast dlq show`

use super::select::{Filter, Letter};
use crate::{
    cli::{
        Outcome, Status,
        output::{self, Output},
    },
    domain::reason::Reason,
    nats::connection::Connection,
};

pub async fn run(filter: &Filter, bus: &Connection, out: &Output) -> Outcome {
    let selection = filter.select(bus, true).await?;
    match selection.letters.as_slice() {
        [one] if filter.is_one_number() => out.json(one),
        _ if filter.is_one_number() => {}
        many => out.json(&many),
    }
    for (index, letter) in selection.letters.iter().enumerate() {
        if index > 0 {
            out.line("");
        }
        print(out, letter);
    }
    let unreadable = selection.letters.iter().any(|letter| letter.error.is_some());
    Ok(selection.status.max(if unreadable { Status::CannotTell } else { Status::Fine }))
}

fn print(out: &Output, letter: &Letter) {
    let field = |name: &str, value: &str| {
        if !value.is_empty() {
            out.line(&format!("{:<10}{value}", format!("{name}:")));
        }
    };
    let age = output::rough(output::now().since(letter.stored_at.into()));
    field("Letter", &format!("{}, stored {:.0} ({age} ago)", letter.number, letter.stored_at));
    field("Target", &format!("{} in {}", letter.target, letter.cluster));
    field("Reason", &letter.reason);
    let Some((body, result)) = letter.body.as_ref().and_then(|body| Some((body, body.result.as_ref()?))) else {
        return;
    };
    field("Message", &result.message);
    field("Sequence", &result.sequence.to_string());
    field("Replays", &output::unless_zero(result.replay));
    for (name, value) in
        [("Id", &result.id), ("Commit", &result.commit), ("Revision", &result.revision), ("Trace", &result.trace_id)]
    {
        field(name, value);
    }
    for redeploy in &body.redeploy {
        field("Redeploy", &format!("Service {} (revision {})", redeploy.service, redeploy.revision));
    }
    if !result.pods.is_empty() {
        out.line("");
        out.pods(result.pods.iter());
    }
    field("Unlisted", &output::unless_zero(result.pods_omitted));
    let (advice, verb) = match letter.reason.parse().ok() {
        Some(Reason::MissingReloadToken) => ("Redeploy the site: only new pods can get a token. Then", "replay"),
        Some(Reason::InvalidEvent) => ("Mend the publisher and publish again. Then", "discard"),
        Some(Reason::DecofileNotFound) => {
            ("Check the name, and that the Decofile has reached this cluster. Then", "replay")
        }
        Some(Reason::CommitMismatch) => ("Once the Decofile names the event's commit", "replay"),
        Some(Reason::ContentUnavailable) => ("Publish again, or restore the content and then", "replay"),
        Some(Reason::KubernetesUnavailable) => ("Check the API server and the worker's RBAC rules. Then", "replay"),
        Some(Reason::RateLimited) => ("Find what answers 429, and lift the limit. Then", "replay"),
        _ => ("Mend or replace the pods that failed. Then", "replay"),
    };
    out.line("");
    out.line(&format!("{advice}:"));
    out.line(&format!("  decocast dlq {verb} {}{}", letter.number, if verb == "replay" { " --wait" } else { "" }));
}
