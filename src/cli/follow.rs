//! Waiting for final results. It reads the result stream, so none that came early is missed.
//!
//! It polls, because the right to create consumers would let a publisher redirect messages onto any subject.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tokio::time::Instant;

use super::{
    Status,
    output::{self, Output},
};
use crate::domain::target::Target;
use crate::nats::results::Results;
use crate::{
    domain::time::Millis,
    nats::{NatsError, connection::Connection},
    wire::proto::{Outcome, PodState, ResultEvent},
};

const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Where in the result stream the answers can be.
#[derive(Default)]
pub struct Since {
    pub after: u64,
    /// Results from before the publish stream was created may carry the same sequences.
    pub stored: Millis,
}

/// One run of an event in one cluster: (cluster, sequence, replay).
pub type Run = (String, u64, u32);

pub struct Awaited {
    pub unanswered: BTreeSet<Run>,
    /// The latest for each run, final or not.
    pub results: BTreeMap<Run, ResultEvent>,
}

impl Awaited {
    pub fn new(runs: impl IntoIterator<Item = Run>) -> Self {
        Self { unanswered: runs.into_iter().collect(), results: BTreeMap::new() }
    }

    /// Returns when all have answered, or when `patience` has run out.
    pub async fn follow(
        &mut self,
        bus: &Connection,
        target: Option<&Target>,
        Since { mut after, stored }: Since,
        patience: Duration,
        mut each: impl FnMut(&ResultEvent),
    ) -> Result<(), NatsError> {
        let (stream, begun) = (Results::new(bus), Instant::now());
        let mut deadline = begun + patience;
        while !self.unanswered.is_empty() {
            let message = match tokio::time::timeout_at(deadline, stream.next(target, after)).await {
                Err(_) => break,
                Ok(Ok(Some(message))) => message,
                Ok(Err(error @ NatsError::Refused(_))) => return Err(error),
                Ok(Ok(None) | Err(_)) => {
                    tokio::time::sleep((begun.elapsed() / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
                    continue;
                }
            };
            after = message.sequence;
            let Some(result) = message.result().ok().filter(|_| message.time >= stored) else { continue };
            let run = (result.cluster.clone(), result.sequence, result.replay);
            if !self.unanswered.contains(&run) {
                continue;
            }
            if result.is_final() {
                self.unanswered.remove(&run);
                // One publish has one deadline, however many clusters answer it.
                deadline = if result.replay > 0 { Instant::now() + patience } else { deadline };
            }
            each(&result);
            self.results.insert(run, result);
        }
        Ok(())
    }

    pub fn status(&self) -> Status {
        if self.results.values().any(|result| result.outcome() == Outcome::DeadLettered) {
            Status::BadNews
        } else if self.unanswered.is_empty() {
            Status::Fine
        } else {
            Status::CannotTell
        }
    }
}

/// A result in one line, and the pods that are in trouble.
pub fn show(out: &Output, lead: &str, result: &ResultEvent) {
    out.line(&format!("{lead}: {} ({}): {}", output::outcome(result.outcome()), result.reason, result.message));
    out.pods(result.pods.iter().filter(|pod| matches!(pod.state(), PodState::Failed | PodState::RateLimited)));
}
