//! Finding the result that stands for each publish, by the results' headers alone.

use std::collections::{BTreeMap, BTreeSet};

use super::{Place, Scope};
use crate::{
    domain::event::order::Rank,
    nats::{NatsError, jetstream::message::StoredMessage, stores::results::Results},
    wire::proto::Outcome,
};

/// Up to this many new results are read one by one, which costs NATS less than a consumer does.
const FEW: u64 = 256;

/// The results of one target in one cluster. They are stored as they happen, not in the order of their events.
#[derive(Default)]
pub struct Index {
    /// The result that stands for each run: a final one if there is any, and else the latest.
    pub runs: BTreeMap<Rank, Entry>,
    pub last_delivered: Option<Rank>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    is_final: bool,
    pub sequence: u64,
    was_tried: bool,
}

/// Whether a publish with this outcome was tried, and so tells how the site stands. A publish that only waits, or was
/// superseded or skipped, does not.
pub fn was_tried(outcome: Outcome) -> bool {
    matches!(outcome, Outcome::Delivered | Outcome::Retrying | Outcome::DeadLettered)
}

impl Index {
    /// Keeps only what a status without a history needs: the newest run, and the newest run that was tried.
    fn trim(&mut self) {
        let newest = self.runs.keys().next_back().copied();
        let tried = self.runs.iter().rev().find(|(_, entry)| entry.was_tried).map(|(rank, _)| *rank);
        self.runs.retain(|rank, _| [newest, tried].contains(&Some(*rank)));
    }
}

#[derive(Default)]
pub struct Indexes {
    pub by_place: BTreeMap<Place, Index>,
    /// The sequences of the results that no worker wrote.
    pub foreign: BTreeSet<u64>,
    first: u64,
    last: u64,
}

impl Indexes {
    /// Takes in the results that have come or expired since the last call, and notes their places in `changed`.
    pub async fn update(
        &mut self,
        results: &Results,
        scope: &Scope,
        changed: &mut BTreeSet<Place>,
    ) -> Result<(), NatsError> {
        let (first, last) = results.sequences().await?.into_inner();
        if last < self.last {
            changed.extend(std::mem::take(self).by_place.into_keys());
        }
        if self.last == 0 || last - self.last > FEW {
            let mut cursor = results.index(scope.target.as_ref(), self.last).await?;
            while let Some(message) = cursor.next().await? {
                changed.extend(self.add(results, &message, scope));
            }
        } else {
            while self.last < last
                && let Some(message) = results.next(scope.target.as_ref(), self.last).await?
            {
                changed.extend(self.add(results, &message, scope));
            }
        }
        self.last = self.last.max(last);
        if std::mem::replace(&mut self.first, first) != first {
            self.forget_before(first, changed);
        }
        Ok(())
    }

    fn add(&mut self, results: &Results, message: &StoredMessage, scope: &Scope) -> Option<Place> {
        self.last = message.sequence;
        let Some((rank, place)) = message.rank().zip(results.address(message)) else {
            self.foreign.insert(message.sequence);
            return None;
        };
        if !scope.includes(&place) {
            return None;
        }
        let (outcome, index) = (message.outcome(), self.by_place.entry(place.clone()).or_default());
        let entry = index.runs.entry(rank).or_default();
        *entry = Entry { is_final: outcome.is_final(), sequence: message.sequence, was_tried: was_tried(outcome) }
            .max(*entry);
        if outcome == Outcome::Delivered {
            index.last_delivered = index.last_delivered.max(Some(rank));
        }
        if scope.history.is_none() {
            index.trim();
        }
        Some(place)
    }

    fn forget_before(&mut self, first: u64, changed: &mut BTreeSet<Place>) {
        self.foreign.retain(|sequence| *sequence >= first);
        self.by_place.retain(|place, index| {
            if index.runs.extract_if(.., |_, entry| entry.sequence < first).count() > 0 {
                changed.insert(place.clone());
            }
            !index.runs.is_empty()
        });
    }
}
