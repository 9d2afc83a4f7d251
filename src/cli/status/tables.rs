//! The tables of `decocast status`.

use crate::{
    cli::output::Output,
    domain::{
        text::count,
        time::{Millis, rough},
    },
    ops::{
        self,
        changed_blocks::Headlines,
        status::{Row, State},
    },
    wire::proto::{Outcome, ResultEvent},
};

pub fn age(time: impl Into<Millis>) -> String {
    rough(ops::now().since(time.into()))
}

fn short(hash: &str) -> String {
    hash.chars().take(12).collect()
}

/// `name`, and which replay of that publish `result` is.
fn run(name: &str, result: &ResultEvent) -> String {
    if result.replay == 0 { name.into() } else { format!("{name} replay {}", result.replay) }
}

/// Why a publish was not delivered.
fn reason(result: &ResultEvent) -> String {
    if result.outcome() == Outcome::Delivered { String::new() } else { result.reason.clone() }
}

pub fn present(out: &Output, rows: &[Row]) {
    let row = |row: &Row| {
        let version = row.version.as_ref();
        [
            row.target().to_string(),
            row.result.cluster.clone(),
            row.now.state.map(|state| state.to_string()).unwrap_or_default(),
            version.map(|version| format!("{} {}", version.cause().words(), version.name())).unwrap_or_default(),
            version.and_then(|version| version.time).map(age).unwrap_or_default(),
            last_publish(row),
            trouble(row),
            pending(row),
            pods(row),
            row.now.stored_copy.map(|copy| copy.to_string()).unwrap_or_default(),
        ]
    };
    let header =
        ["TARGET", "CLUSTER", "STATE", "VERSION", "AGE", "PUBLISH", "REASON", "PENDING", "PODS", "STORED COPY"];
    out.table(header, rows.iter().map(row));
}

fn last_publish(row: &Row) -> String {
    let outcome = match row.result.outcome() {
        _ if !row.has_result() => return String::new(),
        Outcome::DeadLettered if row.now.letter.is_none() => "discarded",
        outcome => outcome.words(),
    };
    format!("{} {outcome}", run(&row.result.sequence.to_string(), &row.result))
}

fn trouble(row: &Row) -> String {
    if let Some(stopped) = &row.now.stopped_deploy {
        return format!("deploy stopped: {}", stopped.reason);
    }
    if row.follows_withdrawal() && !row.has_result() {
        return "withdrawn".into();
    }
    match row.result.next_attempt_at.map(|at| Millis::from(at).since(ops::now())) {
        Some(wait) if wait.as_secs() == 0 => format!("{}, next try now", row.result.reason),
        Some(wait) => format!("{}, next try in {}", row.result.reason, rough(wait)),
        None => reason(&row.result),
    }
}

fn pending(Row { now, .. }: &Row) -> String {
    let publish = now.pending_sequence.clone().zip(now.pending_since);
    let deploy = now.pending_deploy.as_ref().map(|it| (format!("deploy {}", short(&it.commit)), it.since));
    let each = publish.into_iter().chain(deploy).map(|(what, since)| format!("{} for {}", what.trim_end(), age(since)));
    each.collect::<Vec<_>>().join(", ")
}

fn pods(Row { now, .. }: &Row) -> String {
    match (now.stale_pods, now.repaired_at) {
        (0, _) if now.state == Some(State::Stale) => "not live".into(),
        (0, Some(at)) => format!("{}, {} ago", count(now.repairs as usize, "repair"), age(at)),
        (0, None) => String::new(),
        (stale, _) => format!("{stale} stale"),
    }
}

pub fn history(out: &Output, rows: &[Row], headlines: &Headlines, with_targets: bool) {
    let cells = |row: &Row| {
        let (result, outcome) = (&row.result, row.has_result().then(|| row.result.outcome().words()));
        [
            run(row.name.as_deref().unwrap_or(""), result),
            result.cluster.clone(),
            row.time.map(|time| format!("{time:.0}")).unwrap_or_default(),
            row.version.as_ref().map_or("", |version| version.cause().words()).into(),
            outcome.unwrap_or("").into(),
            reason(result),
            short(if result.commit.is_empty() { &result.for_commit } else { &result.commit }),
            short(&result.revision),
            result.id.clone(),
            if row.live {
                "live"
            } else if row.is_withdrawn() {
                "withdrawn"
            } else {
                ""
            }
            .into(),
            result.changed_blocks.map(|blocks| blocks.to_string()).unwrap_or_default(),
            result.author.clone(),
            result.note.clone(),
            headlines.of(row).unwrap_or("").into(),
        ]
    };
    let header = [
        "NAME", "CLUSTER", "TIME", "VERSION", "OUTCOME", "REASON", "COMMIT", "REVISION", "ID", "LIVE", "BLOCKS",
        "AUTHOR", "NOTE", "CHANGED",
    ];
    let with_target = |it: &Row| with_targets.then(|| it.target().to_string()).into_iter().chain(cells(it)).collect();
    let header: Vec<&str> = with_targets.then_some("TARGET").into_iter().chain(header).collect();
    out.table_of(&header, rows.iter().filter(|row| row.name.is_some()).map(with_target));
}
