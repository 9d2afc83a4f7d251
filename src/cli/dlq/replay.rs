//! `decocast dlq replay`. It only asks: the worker closes a letter, so stopping this command loses none.

use std::time::Duration;

use futures::future::try_join_all;
use serde_json::json;
use tokio::time::Instant;

use super::{
    Bulk,
    select::{Letter, Selection},
};
use crate::nats::clusters::Clusters;
use crate::nats::events::Events;
use crate::nats::letters::Letters;
use crate::nats::results::Results;
use crate::{
    cli::{
        Failure, Outcome, Status,
        follow::{self, Awaited, Since},
        output::{self, Output},
    },
    domain::{order::Rank, text::count, time::duration},
    nats::connection::Connection,
    wire::proto::{self, ReplayRequest, ResultEvent},
};

/// Replays share a stream with live publishes, which are never behind more than twice this many.
const WINDOW: usize = 32;
/// With more letters than this, only the failures are printed.
const FEW: usize = 20;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    bulk: Bulk,
    /// Wait for the outcomes, and exit by them
    #[arg(long, env = "DECOCAST_WAIT")]
    wait: bool,
    /// How long to wait without any letter making progress
    #[arg(long, env = "DECOCAST_TIMEOUT", default_value = "2m", value_name = "DURATION", value_parser = duration)]
    timeout: Duration,
}

pub async fn run(args: Args, bus: &Connection, out: &Output) -> Outcome {
    let before = Results::new(bus).last_sequence().await?;
    let (Selection { letters, mut status }, agreed) = args.bulk.agree("Replay", bus, out).await?;
    if !agreed {
        return Ok(status);
    }
    let clusters = Clusters::new(bus).names().await?;
    let mut replays = Vec::new();
    for letter in &letters {
        let result = letter.body.as_ref().and_then(|body| body.result.as_ref());
        match result.filter(|_| clusters.contains(&letter.cluster)) {
            Some(result) => replays.push((letter, Rank { replay: result.replay.saturating_add(1), ..result.rank() })),
            None => {
                let why = if result.is_some() { "its cluster no longer exists" } else { "it cannot be read" };
                output::note(&format!("Letter {} is left out: {why}.", letter.number));
                status = Status::BadNews;
            }
        }
    }
    // Newest first, so that a site's older letters are superseded without touching its pods.
    replays.sort_by_key(|(_, rank)| std::cmp::Reverse(*rank));
    ask(bus, &replays, args.timeout).await?;
    out.line(&format!("asked for the replay of {}", count(replays.len(), "dead letter")));

    let runs = replays
        .iter()
        .filter(|_| args.wait)
        .map(|(letter, rank)| (letter.cluster.clone(), rank.order.sequence, rank.replay));
    let mut awaited = Awaited::new(runs);
    if args.wait {
        wait(bus, out, &mut awaited, before, args.timeout).await?;
        closed(bus, &replays, &awaited).await?;
    }
    let unanswered = |(letter, rank): &&(&Letter, Rank)| {
        awaited.unanswered.contains(&(letter.cluster.clone(), rank.order.sequence, rank.replay))
    };
    out.json(&json!({
        "replayed": replays.iter().map(|(letter, _)| letter.number).collect::<Vec<_>>(),
        "results": awaited.results.values().collect::<Vec<_>>(),
        "unanswered": replays.iter().filter(unanswered).map(|(letter, _)| letter.number).collect::<Vec<_>>(),
    }));
    Ok(status.max(awaited.status()))
}

async fn ask(bus: &Connection, replays: &[(&Letter, Rank)], patience: Duration) -> Result<(), Failure> {
    let bar = output::progress(replays.len() as u64, "replaying [{bar:30}] {pos} of {len}");
    for (index, batch) in replays.chunks(WINDOW).enumerate() {
        let clusters: std::collections::BTreeSet<&str> =
            batch.iter().map(|(letter, _)| letter.cluster.as_str()).collect();
        let deadline = Instant::now() + patience;
        for cluster in clusters.into_iter().filter(|_| index > 0) {
            while Clusters::new(bus)
                .consumer(cluster)
                .await?
                .is_none_or(|consumer| consumer.undelivered > WINDOW as u64)
            {
                if Instant::now() > deadline {
                    let asked = index * WINDOW;
                    return Err(format!("the workers of {cluster} take no events; stopped after {asked} letters. Check them, and run this again").into());
                }
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        }
        try_join_all(batch.iter().map(async |(letter, rank)| {
            let request = ReplayRequest {
                letter: letter.number,
                epoch: rank.order.epoch,
                sequence: rank.order.sequence,
                replay: rank.replay,
            };
            Events::new(bus).request_replay(&letter.cluster, &letter.target, &request).await
        }))
        .await?;
        bar.inc(batch.len() as u64);
    }
    bar.finish_and_clear();
    Ok(())
}

async fn wait(
    bus: &Connection,
    out: &Output,
    awaited: &mut Awaited,
    before: u64,
    patience: Duration,
) -> Result<(), Failure> {
    let total = awaited.unanswered.len();
    let bar = output::progress(total as u64, "waiting [{bar:30}] {pos} of {len}");
    let each = |result: &ResultEvent| {
        bar.inc(result.is_final().into());
        if total <= FEW || result.outcome() == proto::Outcome::DeadLettered {
            bar.suspend(|| {
                follow::show(out, &format!("{}/{} in {}", result.namespace, result.decofile, result.cluster), result)
            });
        }
    };
    awaited.follow(bus, None, Since { after: before, ..Since::default() }, patience, each).await?;
    bar.finish_and_clear();
    if total > 1 {
        let tally =
            [proto::Outcome::Delivered, proto::Outcome::Superseded, proto::Outcome::DeadLettered].map(|outcome| {
                format!(
                    "{} {}",
                    awaited.results.values().filter(|result| result.outcome() == outcome).count(),
                    output::outcome(outcome)
                )
            });
        out.line(&tally.join(", "));
    }
    if !awaited.unanswered.is_empty() {
        output::note(&format!(
            "No final result yet for {}. They go on: see `decocast status`.",
            count(awaited.unanswered.len(), "replay")
        ));
    }
    Ok(())
}

/// A letter closes just after its replay's result. Waiting for that keeps the next `dlq list` true.
async fn closed(bus: &Connection, replays: &[(&Letter, Rank)], awaited: &Awaited) -> Result<(), Failure> {
    let deadline = Instant::now() + Duration::from_secs(2);
    for (letter, _) in replays.iter().rev().take(WINDOW * 8).filter(|_| awaited.unanswered.is_empty()) {
        while Instant::now() < deadline && Letters::new(bus).get(letter.number).await?.is_some() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
    Ok(())
}
