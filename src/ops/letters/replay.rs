//! Asking for replays. A worker closes each letter when its replay ends, so stopping halfway loses none.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::future::try_join_all;
use tokio::time::Instant;

use super::{Letter, NOT_REACHED, Selection, requested::requested};
use crate::{
    domain::event::order::Rank,
    nats::{
        Connection,
        stores::{events::Events, letters::Letters, results::Results},
        workers::clusters::Clusters,
    },
    ops::{
        OpsError,
        activity::{Action, Actor, Item, Outcome, Recording},
        results::{Answers, ResultReader, Run},
    },
    wire::proto::{ReplayRequest, ResultEvent},
};

/// How many replays are asked for at once. Replays share a stream with live publishes, which thus never wait behind
/// more than two batches.
const BATCH: usize = 32;
const POLL: Duration = Duration::from_millis(20);
/// How long to wait for replayed letters to close, and how many letters to wait for at most.
const CLOSING_TIME: Duration = Duration::from_secs(2);
const MOST_WATCHED_CLOSING: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum NotReplayable {
    #[error("it cannot be read")]
    Unreadable,
    #[error("it cannot be replayed, because NATS no longer held its event. Publish again, and discard it")]
    EventLost,
    #[error("its cluster no longer exists")]
    ClusterGone,
    #[error("a plain replay of it is waiting, so it cannot be forced until that has ended")]
    AskedPlainly,
    #[error("it has been forced, and that replay is waiting. To call it off, discard the letter")]
    AskedWithForce,
}

pub struct Replay<'a> {
    pub letter: &'a Letter,
    rank: Rank,
}

impl Replay<'_> {
    pub fn run(&self) -> Run {
        Run { cluster: self.letter.cluster.clone(), sequence: self.rank.order.sequence, replay: self.rank.replay }
    }

    fn item(&self) -> Item {
        Item { sequence: Some(self.rank.order.sequence), replay: self.rank.replay, ..self.letter.item() }
    }
}

pub struct Replays<'a> {
    connection: &'a Connection,
    chosen: &'a Selection,
    force: bool,
    /// The result stream's last sequence before any of the replays was asked for.
    results_before: u64,
    pub replays: Vec<Replay<'a>>,
    /// The letters that cannot be replayed, each by its number and with the cause.
    pub left_out: Vec<(u64, NotReplayable)>,
}

/// Where the results of replays that are asked for from now on will start.
///
/// Call this before choosing the letters: somebody else may replay one of them first, and a replay has only one result.
pub async fn results_so_far(connection: &Connection) -> Result<u64, OpsError> {
    Ok(Results::new(connection).last_sequence().await?)
}

impl<'a> Replays<'a> {
    /// Works out which replays to ask for, and asks for none yet. With `force`, the guard will stop none of them.
    pub async fn plan(
        connection: &'a Connection,
        chosen: &'a Selection,
        force: bool,
        results_before: u64,
    ) -> Result<Self, OpsError> {
        let clusters = Clusters::new(connection).names().await?;
        let requested = requested(connection, &chosen.letters).await?;
        let mut plan = Self { connection, chosen, force, results_before, replays: Vec::new(), left_out: Vec::new() };
        for letter in &chosen.letters {
            match letter.result() {
                None => plan.left_out.push((letter.number, NotReplayable::Unreadable)),
                Some(_) if letter.has_lost_its_event() => plan.left_out.push((letter.number, NotReplayable::EventLost)),
                Some(_) if !clusters.contains(&letter.cluster) => {
                    plan.left_out.push((letter.number, NotReplayable::ClusterGone))
                }
                Some(_) if requested.get(&letter.number) == Some(&!force) => {
                    let cause = if force { NotReplayable::AskedPlainly } else { NotReplayable::AskedWithForce };
                    plan.left_out.push((letter.number, cause))
                }
                Some(result) => plan.replays.push(Replay { letter, rank: result.rank().next_replay() }),
            }
        }
        // The newest go first, so that a site's older letters are superseded without touching its pods.
        plan.replays.sort_by_key(|replay| Reverse(replay.rank));
        Ok(plan)
    }

    /// Stores the requests as fast as the workers take them. `asked` is told how many more have been stored.
    pub async fn ask(
        &self,
        timeout: Duration,
        actor: &Actor,
        mut asked: impl FnMut(usize),
    ) -> Result<Vec<Item>, OpsError> {
        let action = if self.force { Action::Force } else { Action::Replay };
        let mut recording =
            Recording::new(self.connection, actor, action, &[]).with_items(self.items()).begin().await?;
        let mut stored = 0;
        let count = |more: usize| {
            stored += more;
            asked(more);
        };
        let result = self.store_requests(timeout, count).await;
        for (index, item) in recording.items.iter_mut().take(self.replays.len()).enumerate() {
            // The batch that failed may be stored in part, so the results of its letters are still looked for.
            if index < stored {
                *item = item.clone().ended(Outcome::Pending, "the replay is asked for");
            } else if index >= stored + BATCH {
                *item = item.clone().ended(Outcome::Failed, NOT_REACHED);
            }
        }
        let items = recording.items.clone();
        recording.end(result.map(|()| items)).await
    }

    /// An item for each letter that was chosen. The letters to be replayed come first, and have no outcome yet.
    fn items(&self) -> Vec<Item> {
        let causes: BTreeMap<_, _> = self.left_out.iter().map(|(number, cause)| (number, cause)).collect();
        let left_out = |letter: &Letter| Some(letter.item().ended(Outcome::Failed, causes.get(&letter.number)?));
        let others = self.chosen.letters.iter().filter_map(left_out).chain(self.chosen.closed_items());
        self.replays.iter().map(Replay::item).chain(others).collect()
    }

    async fn store_requests(&self, timeout: Duration, mut asked: impl FnMut(usize)) -> Result<(), OpsError> {
        let (events, force) = (Events::new(self.connection), self.force);
        for (index, batch) in self.replays.chunks(BATCH).enumerate() {
            if index > 0 {
                self.wait_for_room(batch, index * BATCH, timeout).await?;
            }
            let request = async |Replay { letter, rank }: &Replay<'_>| {
                let (epoch, sequence) = (rank.order.epoch, rank.order.sequence);
                let request = ReplayRequest { letter: letter.number, epoch, sequence, replay: rank.replay, force };
                events.request_replay(&letter.cluster, &letter.target, &request).await
            };
            try_join_all(batch.iter().map(request)).await?;
            asked(batch.len());
        }
        Ok(())
    }

    async fn wait_for_room(&self, batch: &[Replay<'_>], asked: usize, timeout: Duration) -> Result<(), OpsError> {
        let (clusters, deadline) = (Clusters::new(self.connection), Instant::now() + timeout);
        for cluster in batch.iter().map(|replay| &replay.letter.cluster).collect::<BTreeSet<_>>() {
            while clusters.consumer(cluster).await?.is_none_or(|consumer| consumer.undelivered > BATCH as u64) {
                if Instant::now() > deadline {
                    return Err(OpsError::ReplaysNotTaken { cluster: cluster.clone(), asked });
                }
                tokio::time::sleep(POLL).await;
            }
        }
        Ok(())
    }

    /// Waits for the replays' results, and gives up once no replay has ended for `timeout`. `each` sees the results as
    /// they come.
    pub async fn wait(&self, timeout: Duration, each: impl FnMut(&ResultEvent)) -> Result<Answers, OpsError> {
        let runs = self.replays.iter().map(Replay::run);
        let answers = ResultReader::new(self.connection, None, runs, self.results_before).wait(timeout, each).await?;
        if answers.unanswered.is_empty() {
            self.wait_until_closed().await?;
        }
        Ok(answers)
    }

    /// What was asked for and what came of it, as the JSON that the command and the API give.
    pub fn summary(&self, answers: &Answers) -> serde_json::Value {
        let number = |replay: &Replay<'_>| replay.letter.number;
        let unanswered = self.replays.iter().filter(|replay| answers.unanswered.contains(&replay.run()));
        serde_json::json!({
            "replayed": self.replays.iter().map(number).collect::<Vec<_>>(),
            "results": answers.results.values().collect::<Vec<_>>(),
            "unanswered": unanswered.map(number).collect::<Vec<_>>(),
        })
    }

    /// A letter closes just after its replay's result. Waiting for that keeps the next listing true.
    async fn wait_until_closed(&self) -> Result<(), OpsError> {
        let (letters, deadline) = (Letters::new(self.connection), Instant::now() + CLOSING_TIME);
        for replay in self.replays.iter().rev().take(MOST_WATCHED_CLOSING) {
            while Instant::now() < deadline && letters.get(replay.letter.number).await?.is_some() {
                tokio::time::sleep(POLL / 2).await;
            }
        }
        Ok(())
    }
}
