//! Making a change through the same use cases as the command line, and noting how far it has come.

use std::{collections::BTreeSet, time::Duration};

use axum::http::StatusCode;

use super::{Action, Change, ShownRollback, name_in_words};
use crate::{
    console::{Console, refusal::Refusal},
    domain::{event::Details, target::Target, text::count},
    ops::{
        hold::{self, HoldState},
        letters::{
            self, Choice, Detail, Letter,
            replay::{Replays, results_so_far},
        },
        publish::PublishRequest,
        results::{Answers, Run},
        rollback::Rollback,
    },
    wire::proto::{HoldRequest, Outcome, ResultEvent},
};

/// How long outcomes are waited for without any coming.
pub const PATIENCE: Duration = Duration::from_secs(120);
/// Beyond this many, only failures are listed.
const MOST_LISTED: usize = 200;

pub async fn run(console: &Console, change: &Change) -> Result<(), Refusal> {
    match &change.action {
        Action::Rollback { target, shown, hold } => roll_back(console, change, target, shown, *hold).await,
        Action::Hold(target) => set_hold(console, change, target, false).await,
        Action::Release { target, expected } => {
            if let Some(expected) = expected {
                expected.check(console.site(target)?).await?;
            }
            set_hold(console, change, target, true).await
        }
        Action::Replay { letters, force } => replay(console, change, letters, *force).await,
        Action::Discard(numbers) => {
            let letters = change.open_letters(console, numbers).await?;
            change.progress.lock().steps = letters.len();
            letters::discard(console.connection()?, &letters, || change.progress.lock().steps_done += 1).await?;
            change.remark(format!("Discarded {}.", count(letters.len(), "dead letter")));
            Ok(())
        }
    }
}

async fn roll_back(
    console: &Console,
    change: &Change,
    target: &Target,
    shown: &ShownRollback,
    hold: bool,
) -> Result<(), Refusal> {
    let site = console.site(target)?;
    let details = Details { author: change.author.clone(), note: change.note.clone(), ..Details::default() };
    let request =
        PublishRequest { details, expected: shown.expected.clone(), will_wait: true, ..PublishRequest::default() };
    if let Some(expected) = &shown.expected {
        expected.check(site).await?;
    }
    let (plan, to) = (Rollback::plan(site, shown.is_chosen.then_some(&shown.to)).await?, name_in_words(&shown.to));
    if plan.to != shown.to {
        let message = format!("a rollback no longer leads to {to}. Nothing was changed");
        return Err(Refusal::new(StatusCode::CONFLICT, message));
    }
    let published = plan.publish(site, request, hold).await?.published;
    change.progress.lock().steps = published.clusters.len();
    change.remark(format!("The content of {to} is published again, as {}.", published.sequence));
    match published.results {
        Some(reader) => all_answered(&reader.wait(PATIENCE, |result| change.hear(result)).await?),
        None => Ok(()),
    }
}

async fn set_hold(console: &Console, change: &Change, target: &Target, release: bool) -> Result<(), Refusal> {
    let request = HoldRequest { release, author: change.author.clone(), note: change.note.clone() };
    let states = hold::request(console.connection()?, target, &request).await?;
    for (cluster, state) in &states {
        let words = if *state == HoldState::Held { format!("{target} is held") } else { state.words(target) };
        change.remark(format!("{cluster}: {words}."));
    }
    let unwanted = if release { HoldState::Held } else { HoldState::Free };
    match states.iter().find(|(_, state)| *state == unwanted) {
        Some((cluster, _)) => Err(Refusal::unavailable(format!("it has not taken effect in {cluster}"))),
        None => Ok(()),
    }
}

async fn replay(console: &Console, change: &Change, numbers: &BTreeSet<u64>, force: bool) -> Result<(), Refusal> {
    let connection = console.connection()?;
    let results_before = results_so_far(connection).await?;
    let letters = change.open_letters(console, numbers).await?;
    let plan = Replays::plan(connection, &letters, results_before).await?;
    plan.left_out.iter().for_each(|(number, cause)| change.remark(format!("Letter {number} is left out: {cause}.")));
    change.progress.lock().steps = plan.replays.len();
    let (_, answers) =
        tokio::try_join!(plan.ask(force, PATIENCE, |_| ()), plan.wait(PATIENCE, |result| change.hear(result)))?;
    all_answered(&answers)
}

fn all_answered(answers: &Answers) -> Result<(), Refusal> {
    match answers.unanswered.len() {
        0 => Ok(()),
        open => Err(Refusal::unavailable(format!(
            "{} did not come in time. The workers go on trying: see the fleet",
            count(open, "final result")
        ))),
    }
}

impl Change {
    async fn open_letters(&self, console: &Console, numbers: &BTreeSet<u64>) -> Result<Vec<Letter>, Refusal> {
        let selection = letters::select(console.connection()?, Choice::Numbers(numbers.clone()), Detail::Brief).await?;
        selection.not_open.iter().for_each(|number| self.remark(format!("Letter {number} had closed already.")));
        Ok(selection.letters)
    }

    fn remark(&self, remark: String) {
        let remarks = &mut self.progress.lock().remarks;
        if remarks.len() < MOST_LISTED {
            remarks.push(remark);
        }
    }

    fn hear(&self, result: &ResultEvent) {
        let progress = &mut *self.progress.lock();
        progress.steps_done += usize::from(result.is_final());
        progress.results.retain(|earlier| Run::of(earlier) != Run::of(result));
        let has_failed = result.outcome() == Outcome::DeadLettered;
        progress.failures += usize::from(has_failed);
        if progress.results.len() < if has_failed { 2 * MOST_LISTED } else { MOST_LISTED } {
            progress.results.push(ResultEvent { pods: Vec::new(), findings: Vec::new(), ..result.clone() });
        }
    }
}
