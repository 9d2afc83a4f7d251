//! Waiting until a publish, a replay of it or a later publish is live in each cluster.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::{
    OpsError,
    follow::{Answers, Follower, Run},
    status::present::caught_up,
};
use crate::{
    domain::target::Target,
    nats::{Connection, NatsError, stores::records::Records},
    wire::proto::{Outcome, ResultEvent},
};

/// Pods that catch up after a dead letter bring no result, so the records are read this often.
const BETWEEN_READS: Duration = Duration::from_secs(1);

pub struct Liveness {
    /// In each cluster, the result that made it live, or else the newest.
    pub answers: Answers,
    pub not_live: Vec<String>,
}

/// What each cluster has said about one publish and those after it.
struct Clusters {
    sequence: u64,
    newest: BTreeMap<String, ResultEvent>,
    not_live: Vec<String>,
}

/// `each` sees the results as they come. A dead letter does not end the wait, since it may yet be replayed.
pub async fn until_live(
    connection: &Connection,
    target: &Target,
    mut follower: Follower,
    timeout: Duration,
    mut each: impl FnMut(&ResultEvent),
) -> Result<Liveness, OpsError> {
    let runs = follower.unanswered().clone();
    let sequence = runs.first().map_or(0, |run| run.sequence);
    let mut clusters =
        Clusters { sequence, newest: BTreeMap::new(), not_live: runs.into_iter().map(|run| run.cluster).collect() };
    let (deadline, mut may_read_records) = (Instant::now() + timeout, true);
    while !clusters.not_live.is_empty() && Instant::now() < deadline {
        match follower.next(deadline.min(Instant::now() + BETWEEN_READS)).await? {
            Some(result) => clusters.hear(result).into_iter().for_each(&mut each),
            None if may_read_records => {
                may_read_records =
                    !matches!(clusters.read_records(connection, target).await, Err(NatsError::Refused(_)));
            }
            None => {}
        }
    }
    let Clusters { newest, not_live, .. } = clusters;
    let is_open = |cluster: &&String| newest.get(*cluster).is_none_or(|result| !result.is_final());
    let unanswered =
        not_live.iter().filter(is_open).map(|cluster| Run { cluster: cluster.clone(), sequence, replay: 0 }).collect();
    let results = newest.into_values().map(|result| (Run::of(&result), result)).collect();
    Ok(Liveness { answers: Answers { unanswered, results }, not_live })
}

impl Clusters {
    /// Gives the result back if it is news.
    fn hear(&mut self, result: ResultEvent) -> Option<&ResultEvent> {
        if result.sequence < self.sequence || !self.not_live.contains(&result.cluster) {
            return None;
        }
        if result.outcome() == Outcome::Delivered {
            self.not_live.retain(|cluster| *cluster != result.cluster);
        } else if self
            .newest
            .get(&result.cluster)
            .is_some_and(|known| (known.rank(), known.is_final()) > (result.rank(), result.is_final()))
        {
            return None;
        }
        let cluster = result.cluster.clone();
        self.newest.insert(cluster.clone(), result);
        self.newest.get(&cluster)
    }

    async fn read_records(&mut self, connection: &Connection, target: &Target) -> Result<(), NatsError> {
        for (cluster, result) in
            self.newest.iter().filter(|(_, result)| result.is_final() && result.outcome() != Outcome::Delivered)
        {
            let head = Records::new(connection, cluster).read(target).await?.0.and_then(|record| record.head);
            if head
                .as_ref()
                .and_then(caught_up)
                .is_some_and(|live| live.epoch == result.epoch && live.sequence >= self.sequence)
            {
                self.not_live.retain(|other| other != cluster);
            }
        }
        Ok(())
    }
}
