//! Waiting for final results. It reads the result stream, so none that came early is missed.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    Status,
    output::{self, Output},
};
use crate::{
    nats::{
        NatsError,
        bus::Bus,
        cursor::{Scan, Start},
    },
    wire::proto::{Outcome, PodState, ResultEvent},
};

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

    /// Returns when all have answered, or no final result has come for `patience`.
    pub async fn follow(
        &mut self,
        bus: &Bus,
        filter: &str,
        mut start: Start,
        patience: Duration,
        mut each: impl FnMut(&ResultEvent),
    ) -> Result<(), NatsError> {
        let mut cursor = None;
        let mut next = async || {
            let open = match &mut cursor {
                Some(open) => open,
                None => cursor.insert(Scan::new(bus.names().result_stream(), filter.into(), start).open(bus).await?),
            };
            let message = open.follow().await.inspect_err(|_| cursor = None)?;
            start = message.as_ref().map_or(start, |message| Start::Sequence(message.sequence + 1));
            Ok(message.and_then(|message| message.result().ok()))
        };
        let mut deadline = tokio::time::Instant::now() + patience;
        while !self.unanswered.is_empty() {
            let result = match tokio::time::timeout_at(deadline, next()).await {
                Err(_) => break,
                Ok(Ok(Some(result))) => result,
                Ok(Ok(None)) => continue,
                Ok(Err(error @ NatsError::Refused(_))) => return Err(error),
                Ok(Err(_)) => {
                    tokio::time::sleep(Duration::from_millis(250)).await;
                    continue;
                }
            };
            let run = (result.cluster.clone(), result.sequence, result.replay);
            if !self.unanswered.contains(&run) {
                continue;
            }
            if result.is_final() {
                self.unanswered.remove(&run);
                // One publish has one deadline, however many clusters answer it.
                deadline = if result.replay > 0 { tokio::time::Instant::now() + patience } else { deadline };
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
