//! `decocast status`

use super::{
    CommandResult, Exit,
    output::{self, Output},
    results,
};
use crate::{
    domain::{target::Target, time::Millis},
    nats::Connection,
    ops::status::{Row, Status, status},
    wire::proto,
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only this site
    #[arg(value_name = "NS/NAME")]
    target: Option<Target>,
    /// Every publish of the last 7 days, newest first
    #[arg(long, requires = "target")]
    history: bool,
}

pub async fn run(args: Args, connection: &Connection, out: &Output) -> CommandResult {
    let Status { rows, unreadable, unanswered } = status(connection, args.target.as_ref(), args.history).await?;
    for (sequence, cause) in unreadable {
        output::note(&format!("Result {sequence} cannot be read: {cause}."));
    }
    out.json(&rows);
    print(out, &args, &rows);
    if rows.is_empty() {
        output::note("No results in the last 7 days.");
    }
    if let Some(sequence) = unanswered {
        output::note(&format!("Sequence {sequence} is published and has no result yet. Is a worker running?"));
    }

    let is_newest =
        |row: &&Row| !args.history || rows.first().is_some_and(|first| first.result.rank() == row.result.rank());
    let is_failing =
        |row: &Row| matches!(row.result.outcome(), proto::Outcome::DeadLettered | proto::Outcome::Retrying);
    Ok(if rows.iter().filter(is_newest).any(is_failing) {
        Exit::BadNews
    } else if unanswered.is_some() || args.target.is_some() && rows.is_empty() {
        Exit::CannotTell
    } else {
        Exit::Fine
    })
}

fn print(out: &Output, args: &Args, rows: &[Row]) {
    let now = output::now();
    let cells = |Row { result, last_delivered }: &Row| {
        let next = result.next_attempt_at.map(|at| match Millis::from(at).since(now) {
            wait if wait.as_secs() == 0 => "now".into(),
            wait => format!("in {}", output::rough(wait)),
        });
        [
            format!("{}/{}", result.namespace, result.decofile),
            result.cluster.clone(),
            if result.replay == 0 {
                result.sequence.to_string()
            } else {
                format!("{} replay {}", result.sequence, result.replay)
            },
            result.published_at.map(|at| output::rough(now.since(at.into()))).unwrap_or_default(),
            output::outcome(result.outcome()).into(),
            if result.outcome() == proto::Outcome::Delivered { String::new() } else { result.reason.clone() },
            next.unwrap_or_default(),
            last_delivered.clone().unwrap_or_default(),
        ]
    };
    if args.history {
        let past = |row: &Row| {
            let [_, cluster, sequence, age, outcome, reason, ..] = cells(row);
            let short = |text: &str| text.chars().take(12).collect();
            [
                sequence,
                cluster,
                age,
                outcome,
                reason,
                short(&row.result.commit),
                short(&row.result.revision),
                row.result.id.clone(),
            ]
        };
        return out.table(
            ["SEQUENCE", "CLUSTER", "AGE", "OUTCOME", "REASON", "COMMIT", "REVISION", "ID"],
            rows.iter().map(past),
        );
    }
    out.table(
        ["TARGET", "CLUSTER", "SEQUENCE", "AGE", "OUTCOME", "REASON", "NEXT TRY", "DELIVERED"],
        rows.iter().map(cells),
    );
    for Row { result, .. } in
        rows.iter().filter(|row| args.target.is_some() && row.result.outcome() != proto::Outcome::Delivered)
    {
        out.line("");
        results::show(out, &result.cluster, result);
    }
}
