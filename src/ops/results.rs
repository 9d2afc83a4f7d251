//! Waiting for final results. They are read from the result stream, so none that came early is missed.
//!
//! The reader polls, because the right to create consumers would let a publisher redirect messages onto any subject.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tokio::time::Instant;

use super::OpsError;
use crate::{
    domain::{target::Target, time::Millis},
    nats::{Connection, NatsError, stores::results::Results},
    wire::proto::ResultEvent,
};

/// The pause between polls is a tenth of the time waited so far, within these bounds.
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// One publish, or one replay of it, in one cluster. It gets one final result.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Run {
    pub cluster: String,
    pub sequence: u64,
    pub replay: u32,
}

impl Run {
    pub fn of(result: &ResultEvent) -> Self {
        Self { cluster: result.cluster.clone(), sequence: result.sequence, replay: result.replay }
    }
}

/// What has been heard about some runs.
#[derive(Default)]
pub struct Answers {
    /// The runs without a final result.
    pub unanswered: BTreeSet<Run>,
    /// The latest result of each run, final or not.
    pub results: BTreeMap<Run, ResultEvent>,
}

/// Reads results as they are stored.
pub struct ResultReader {
    results: Results,
    target: Option<Target>,
    /// The sequence in the result stream up to which there is nothing more to read.
    after: u64,
    not_before: Millis,
    begun: Instant,
    answers: Answers,
}

impl ResultReader {
    /// A reader that waits for `runs`, starting after the result stream's sequence `after`. If `target` is given, all
    /// runs must be that target's.
    pub(super) fn new(
        connection: &Connection,
        target: Option<Target>,
        runs: impl Iterator<Item = Run>,
        after: u64,
    ) -> Self {
        let answers = Answers { unanswered: runs.collect(), ..Answers::default() };
        Self {
            results: Results::new(connection),
            target,
            after,
            not_before: Millis::default(),
            begun: Instant::now(),
            answers,
        }
    }

    /// Ignores the results that were stored before this time. Results from before the publish stream was created may
    /// carry the same sequences.
    pub(super) fn not_before(self, not_before: Millis) -> Self {
        Self { not_before, ..self }
    }

    pub(super) fn unanswered(&self) -> &BTreeSet<Run> {
        &self.answers.unanswered
    }

    /// The next result, whichever run it belongs to. `None` at the deadline.
    pub(super) async fn next(&mut self, deadline: Instant) -> Result<Option<ResultEvent>, OpsError> {
        while let Ok(read) =
            tokio::time::timeout_at(deadline, self.results.next(self.target.as_ref(), self.after)).await
        {
            match read {
                Ok(Some(message)) => {
                    self.after = message.sequence;
                    if message.time >= self.not_before
                        && let Ok(result) = message.result()
                    {
                        return Ok(Some(result));
                    }
                }
                Err(error @ NatsError::Refused(_)) => return Err(error.into()),
                _ if Instant::now() >= deadline => break,
                // NATS may be back before the deadline.
                Ok(None) | Err(_) => {
                    tokio::time::sleep((self.begun.elapsed() / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await
                }
            }
        }
        Ok(None)
    }

    /// Returns when every run has its final result, or when `timeout` has run out. `each` sees results as they come.
    ///
    /// One publish has one deadline, however many clusters answer it. Each replay that ends starts the time again.
    pub async fn wait(mut self, timeout: Duration, mut each: impl FnMut(&ResultEvent)) -> Result<Answers, OpsError> {
        let mut deadline = Instant::now() + timeout;
        while !self.answers.unanswered.is_empty()
            && let Some(result) = self.next(deadline).await?
        {
            let run = Run::of(&result);
            if !self.answers.unanswered.contains(&run) {
                continue;
            }
            if result.is_final() {
                self.answers.unanswered.remove(&run);
                if run.replay > 0 {
                    deadline = Instant::now() + timeout;
                }
            }
            each(&result);
            self.answers.results.insert(run, result);
        }
        Ok(self.answers)
    }
}
