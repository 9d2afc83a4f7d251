//! `decocast dlq replay`

use std::time::Duration;

use super::Bulk;
use crate::{
    cli::{
        CommandError, CommandResult, Exit,
        activity::warn_if_unrecorded,
        output::{self, Output},
        results,
    },
    domain::{text::count, time::duration},
    nats::Connection,
    ops::{
        letters::replay::{Replays, results_so_far},
        results::Answers,
    },
    wire::proto::{Outcome, ResultEvent},
};

/// With more letters than this, only the failures are printed.
const FEW: usize = 20;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    bulk: Bulk,
    /// Deliver them whatever the guard finds, and without a canary
    #[arg(long)]
    force: bool,
    /// Wait for the outcomes, and exit by them
    #[arg(long, env = "DECOCAST_WAIT")]
    wait: bool,
    /// How long to wait without any letter making progress
    #[arg(long, env = "DECOCAST_TIMEOUT", default_value = "2m", value_name = "DURATION", value_parser = duration)]
    timeout: Duration,
}

pub async fn run(args: Args, connection: &Connection, out: &Output) -> CommandResult {
    let results_before = results_so_far(connection).await?;
    let (chosen, mut exit) = args.bulk.confirmed_letters("Replay", connection, out).await?;
    let (Some(chosen), actor) = (chosen, args.bulk.byline.into()) else { return Ok(exit) };
    let plan = Replays::plan(connection, &chosen, args.force, results_before).await?;
    for (number, cause) in &plan.left_out {
        output::note(&format!("Letter {number} is left out: {cause}."));
        exit = Exit::BadNews;
    }
    let bar = output::progress(plan.replays.len() as u64, "replaying [{bar:30}] {pos} of {len}");
    plan.ask(args.timeout, &actor, |asked| bar.inc(asked as u64)).await?;
    bar.finish_and_clear();
    warn_if_unrecorded(&actor);
    out.line(&format!("asked for the replay of {}", count(plan.replays.len(), "dead letter")));

    let answers = if args.wait { wait(&plan, args.timeout, out).await? } else { Answers::default() };
    out.json(&plan.summary(&answers));
    Ok(exit.max(results::exit(&answers)))
}

async fn wait(plan: &Replays<'_>, timeout: Duration, out: &Output) -> Result<Answers, CommandError> {
    let total = plan.replays.len();
    let bar = output::progress(total as u64, "waiting [{bar:30}] {pos} of {len}");
    let show = |result: &ResultEvent| {
        bar.inc(result.is_final().into());
        if total <= FEW || result.outcome() == Outcome::DeadLettered {
            let lead = format!("{}/{} in {}", result.namespace, result.decofile, result.cluster);
            bar.suspend(|| results::show(out, &lead, result));
        }
    };
    let answers = plan.wait(timeout, show).await?;
    bar.finish_and_clear();
    if total > 1 {
        let tally = |outcome: Outcome| {
            let number = answers.results.values().filter(|result| result.outcome() == outcome).count();
            format!("{number} {}", outcome.words())
        };
        out.line(&[Outcome::Delivered, Outcome::Superseded, Outcome::DeadLettered].map(tally).join(", "));
    }
    if !answers.unanswered.is_empty() {
        let replays = count(answers.unanswered.len(), "replay");
        output::note(&format!("No final result yet for {replays}. They go on: see `decocast status`."));
    }
    Ok(answers)
}
