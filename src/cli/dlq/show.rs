//! `decocast dlq show`

use super::filter::Filter;
use crate::{
    cli::{
        CommandResult, Exit,
        output::{self, Output},
    },
    domain::time::rough,
    nats::Connection,
    ops,
    ops::letters::{Detail, Letter, Selection},
};

pub async fn run(filter: &Filter, connection: &Connection, out: &Output) -> CommandResult {
    let (Selection { letters, .. }, exit) = filter.select(connection, Detail::Whole).await?;
    match letters.as_slice() {
        [one] if filter.is_one_number() => out.json(one),
        _ if filter.is_one_number() => {}
        many => out.json(&many),
    }
    for (index, letter) in letters.iter().enumerate() {
        if index > 0 {
            out.line("");
        }
        print(out, letter);
    }
    let unreadable = letters.iter().any(|letter| letter.error.is_some());
    Ok(exit.max(if unreadable { Exit::CannotTell } else { Exit::Fine }))
}

fn print(out: &Output, letter: &Letter) {
    let field = |name: &str, value: &str| {
        if !value.is_empty() {
            out.line(&format!("{:<10}{value}", format!("{name}:")));
        }
    };
    let age = rough(ops::now().since(letter.stored_at.into()));
    field("Letter", &format!("{}, stored {:.0} ({age} ago)", letter.number, letter.stored_at));
    field("Target", &format!("{} in {}", letter.target, letter.cluster));
    field("Reason", &letter.reason);
    let Some((body, result)) = letter.body.as_ref().zip(letter.result()) else {
        return;
    };
    field("Message", &result.message);
    field("Sequence", &result.sequence.to_string());
    field("Replays", &output::unless_zero(result.replay));
    for (name, value) in [
        ("Author", &result.author),
        ("Note", &result.note),
        ("Id", &result.id),
        ("Commit", &result.commit),
        ("Revision", &result.revision),
        ("Trace", &result.trace_id),
    ] {
        field(name, value);
    }
    for finding in &result.findings {
        field("Finding", &format!("{}: {}", finding.kind, finding.message));
    }
    for redeploy in &body.redeploy {
        field("Redeploy", &format!("Service {} (revision {})", redeploy.service, redeploy.revision));
    }
    if !result.pods.is_empty() {
        out.line("");
        out.pods(result.pods.iter());
    }
    field("Unlisted", &output::unless_zero(result.pods_omitted));
    let (advice, number) = (letter.advice(), letter.number);
    out.line("");
    out.line(&format!("{}:", advice.first));
    out.line(&if advice.replay {
        format!("  decocast dlq replay {number}{} --wait", if advice.force { " --force" } else { "" })
    } else {
        format!("  decocast dlq discard {number}")
    });
}
