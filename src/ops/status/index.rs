//! Finding the result that speaks for each publish, by the results' headers alone.

use std::collections::BTreeMap;

use super::UnreadableResult;
use crate::{
    domain::{order::Rank, target::Target},
    nats::{NatsError, results::Results},
    wire::proto::Outcome,
};

/// The results of one target in one cluster. They are stored as they happen, not in the order of their events.
#[derive(Default)]
pub struct Index {
    /// The result that speaks for each run: a final one if there is any, and else the latest.
    pub runs: BTreeMap<Rank, Entry>,
    pub last_delivered: Option<Rank>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    is_final: bool,
    pub sequence: u64,
}

/// Sorts the results out by their headers, and gives an index for each subject.
pub async fn index(
    results: &Results,
    target: Option<&Target>,
    history: bool,
    unreadable: &mut Vec<(u64, UnreadableResult)>,
) -> Result<BTreeMap<String, Index>, NatsError> {
    let (mut cursor, mut indexes) = (results.index(target).await?, BTreeMap::<String, Index>::new());
    while let Some(message) = cursor.next().await? {
        let Some(rank) = message.rank() else {
            unreadable.push((message.sequence, UnreadableResult::Foreign));
            continue;
        };
        let (outcome, index) = (message.outcome(), indexes.entry(message.subject).or_default());
        let entry = index.runs.entry(rank).or_default();
        *entry = Entry { is_final: outcome.is_final(), sequence: message.sequence }.max(*entry);
        if outcome == Outcome::Delivered {
            index.last_delivered = index.last_delivered.max(Some(rank));
        }
        if !history && index.runs.len() > 1 {
            index.runs.pop_first();
        }
    }
    Ok(indexes)
}
