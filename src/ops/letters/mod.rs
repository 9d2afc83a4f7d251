//! Choosing dead letters, and replaying or discarding them.

pub mod open;
pub mod replay;
mod requested;

use std::{collections::BTreeSet, time::Duration};

use futures::future::join_all;
use serde::{Serialize, Serializer};

use super::{
    OpsError,
    activity::{Action, Actor, Item, Outcome, Recording},
};
pub use crate::nats::stores::letters::LetterFilter;
use crate::{
    domain::{
        event::reason::Reason,
        target::Target,
        time::{Millis, duration},
    },
    nats::{Connection, NatsError, jetstream::message::StoredMessage, stores::letters::Letters},
    wire::proto::{DeadLetter, ResultEvent},
};

const DISCARDS_AT_ONCE: usize = 16;
const HAD_CLOSED: &str = "it had closed already";
const BEING_DELIVERED: &str = "its replay is being delivered already, so it was not discarded";
const NOT_REACHED: &str = "it was left as it is, after an earlier failure";

/// Which letters are meant.
pub enum Choice<'a> {
    Numbers(BTreeSet<u64>),
    Matching { filter: LetterFilter<'a>, since: Option<Millis> },
}

/// How much of each letter to keep.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// Without the event's bytes and the pods.
    Brief,
    Whole,
}

/// A dead letter: what its subject says, and its body if that can be read.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Letter {
    pub number: u64,
    pub stored_at: jiff::Timestamp,
    pub cluster: String,
    #[serde(serialize_with = "as_text")]
    pub target: Target,
    pub reason: String,
    #[serde(flatten)]
    pub body: Option<DeadLetter>,
    /// Why there is no body.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

fn as_text<S: Serializer>(target: &Target, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(target)
}

#[derive(Default)]
pub struct Selection {
    /// The oldest first.
    pub letters: Vec<Letter>,
    /// The numbers that were asked for, and that no open letter has.
    pub not_open: Vec<u64>,
}

/// Reads a reason that a user has typed.
pub fn reason(text: &str) -> Result<Reason, String> {
    Reason::of_dead_letters().find(|reason| reason.as_str().eq_ignore_ascii_case(text)).ok_or_else(|| {
        format!("choose from {}", Reason::of_dead_letters().map(Reason::as_str).collect::<Vec<_>>().join(", "))
    })
}

/// Reads a time, or how long ago it was.
pub fn since(text: &str) -> Result<Millis, String> {
    let ago = |ago: Duration| Millis(super::now().0 - ago.as_millis() as i64);
    text.parse::<jiff::Timestamp>().map(Millis::from).or_else(|_| duration(text).map(ago))
}

pub async fn select(connection: &Connection, choice: Choice<'_>, detail: Detail) -> Result<Selection, OpsError> {
    let (letters, mut selection) = (Letters::new(connection), Selection::default());
    match choice {
        Choice::Numbers(numbers) => {
            for number in numbers {
                match letters.get(number).await? {
                    Some(message) => selection.letters.push(Letter::read(&letters, &message, detail)),
                    None => selection.not_open.push(number),
                }
            }
        }
        Choice::Matching { filter, since } => {
            let mut cursor = letters.read(filter).await?;
            while let Some(message) = cursor.next().await? {
                if since.is_none_or(|since| message.time >= since) {
                    selection.letters.push(Letter::read(&letters, &message, detail));
                }
            }
        }
    }
    Ok(selection)
}

/// Closes letters without delivering them, and says what came of each. `ended` is called as each letter is dealt with.
pub async fn discard(
    connection: &Connection,
    chosen: &Selection,
    actor: &Actor,
    ended: impl Fn(&Item),
) -> Result<Vec<Item>, OpsError> {
    let delivering = requested::being_delivered(connection, &chosen.letters).await?;
    let (too_late, open): (Vec<_>, Vec<_>) =
        chosen.letters.iter().map(Letter::item).partition(|it| delivering.contains(&it.letter()));
    let too_late = too_late.into_iter().map(|item| item.ended(Outcome::NoEffect, BEING_DELIVERED));
    let (to_close, items) = (open.len(), open.into_iter().chain(too_late).chain(chosen.closed_items()).collect());
    let mut recording = Recording::new(connection, actor, Action::Discard, &[]).with_items(items).begin().await?;
    let (letters, mut failure) = (Letters::new(connection), None);
    let (open, closed) = recording.items.split_at_mut(to_close);
    closed.iter().for_each(&ended);
    for batch in open.chunks_mut(DISCARDS_AT_ONCE) {
        if failure.is_some() {
            batch.iter_mut().for_each(|item| *item = item.clone().ended(Outcome::Failed, NOT_REACHED));
            continue;
        }
        let closings: Vec<_> = batch.iter().map(|item| close(&letters, item.letter())).collect();
        for (item, was_open) in batch.iter_mut().zip(join_all(closings).await) {
            let (outcome, message) = match was_open.map_err(OpsError::from) {
                Ok(true) => (Outcome::Done, "discarded"),
                Ok(false) => (Outcome::NoEffect, HAD_CLOSED),
                Err(error) => match failure.insert(error).outcome() {
                    Outcome::TimedOut => (Outcome::TimedOut, "NATS did not answer, so it may still be open"),
                    _ => (Outcome::Failed, "NATS did not remove it"),
                },
            };
            *item = item.clone().ended(outcome, message);
            ended(item);
        }
    }
    let items = recording.items.clone();
    recording.end(failure.map_or(Ok(items), Err)).await
}

/// Closes a letter. Gives false if it had closed already.
async fn close(letters: &Letters, number: u64) -> Result<bool, NatsError> {
    let Some(message) = letters.get(number).await? else { return Ok(false) };
    letters.close(&message).await.map(|()| true)
}

impl Selection {
    fn closed_items(&self) -> impl Iterator<Item = Item> {
        let closed =
            |number: &u64| Item { letter: Some(*number), ..Item::default() }.ended(Outcome::NoEffect, HAD_CLOSED);
        self.not_open.iter().map(closed)
    }
}

/// What ops should do about a letter.
pub struct Advice {
    /// The words that lead up to the command, as in "Redeploy the site. Then".
    pub first: &'static str,
    /// False if the letter can only be discarded.
    pub replay: bool,
    /// The guard, or a failure in another cluster, would stop a plain replay again.
    pub force: bool,
}

impl Letter {
    fn read(letters: &Letters, message: &StoredMessage, detail: Detail) -> Self {
        let address = letters.address(message);
        let body = message.letter().map_err(|error| error.to_string()).and_then(|mut body| {
            let result = body.result.as_mut().ok_or("it holds no result")?;
            if detail == Detail::Brief {
                result.pods_omitted = result.pods_omitted.saturating_add(std::mem::take(&mut result.pods).len() as u32);
                body.event = Vec::new();
            }
            Ok(body)
        });
        Self {
            number: message.sequence,
            stored_at: message.time.into(),
            cluster: address.cluster,
            target: address.target,
            reason: address.reason,
            error: body.as_ref().err().cloned(),
            body: body.ok(),
        }
    }

    fn item(&self) -> Item {
        Item {
            site: self.target.to_string(),
            cluster: self.cluster.clone(),
            letter: Some(self.number),
            ..Item::default()
        }
    }

    /// The final result that the letter holds, if it can be read.
    pub fn result(&self) -> Option<&ResultEvent> {
        self.body.as_ref()?.result.as_ref()
    }

    pub fn has_lost_its_event(&self) -> bool {
        self.body.as_ref().is_some_and(|body| body.event_lost)
    }

    pub fn advice(&self) -> Advice {
        if self.has_lost_its_event() {
            return Advice {
                first: "It cannot be replayed, because NATS no longer held its event. Publish again, then",
                replay: false,
                force: false,
            };
        }
        let first = match self.reason.parse() {
            Ok(Reason::InvalidEvent) => {
                return Advice { first: "Mend the publisher and publish again. Then", replay: false, force: false };
            }
            Ok(Reason::ContentRefused | Reason::CanaryFailed) => {
                let first = "Mend the content and publish again, which closes this letter. Or, if the content is as it should be";
                return Advice { first, replay: true, force: true };
            }
            Ok(Reason::CanaryUndecided) => {
                let first = "Find out why the canary's pages or pods fail. Once they work, or if the content is as it should be";
                return Advice { first, replay: true, force: true };
            }
            Ok(Reason::StoppedElsewhere) => {
                let first = "Mend what failed in the other cluster, and publish again or replay all clusters' letters together. Or, if this cluster should have the content whatever failed";
                return Advice { first, replay: true, force: true };
            }
            Ok(Reason::AwaitingWave) => "Start the workers of the earlier wave, or promote the publish past it. Then",
            Ok(Reason::MissingReloadToken) => "Redeploy the site: only new pods can get a token. Then",
            Ok(Reason::DecofileNotFound) => "Check the name, and that the Decofile has reached this cluster. Then",
            Ok(Reason::CommitMismatch) => "Once the Decofile names the event's commit",
            Ok(Reason::ContentUnavailable) => "Publish again, or restore the content and then",
            Ok(Reason::KubernetesUnavailable) => "Check the API server and the worker's RBAC rules. Then",
            Ok(Reason::RateLimited) => "Find what answers 429, and lift the limit. Then",
            _ => "Mend or replace the pods that failed. Then",
        };
        Advice { first, replay: true, force: false }
    }
}
