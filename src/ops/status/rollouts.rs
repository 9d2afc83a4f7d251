//! The newest rollout of each target. After the first reading, only what has changed is read again.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};

use super::{READS_AT_ONCE, Scope};
use crate::{
    domain::{event::order::Order, gate::rollout::Rollouts, target::Target},
    nats::{Connection, NatsError, stores::rollouts::RolloutStore},
    ops::rollout::RolloutView,
};

/// The most changes that one update reads. The next update reads the rest.
const MOST_CHANGES: usize = 2000;

#[derive(Default)]
pub struct NewestRollouts {
    pub by_target: BTreeMap<Target, (Order, RolloutView)>,
    /// The sequence of the state bucket up to which every change has been read.
    read_up_to: Option<u64>,
}

impl NewestRollouts {
    /// Gives the targets whose rollout may have changed.
    pub async fn update(&mut self, connection: &Connection, scope: &Scope) -> Result<Vec<Target>, NatsError> {
        let read = match self.read(&RolloutStore::new(connection), scope).await {
            // If the rollouts are a later release's, or this user may not read them, the results are still worth
            // showing.
            Err(NatsError::Record(..) | NatsError::Refused(_)) => Vec::new(),
            read => read?,
        };
        let mut changed = Vec::new();
        for (target, rollouts) in read.into_iter().filter(|(target, _)| scope.includes_target(target)) {
            let newest = RolloutView::newest(&rollouts);
            if self.by_target.remove(&target) != newest {
                changed.push(target.clone());
            }
            self.by_target.extend(newest.map(|newest| (target, newest)));
        }
        Ok(changed)
    }

    async fn read(&mut self, store: &RolloutStore, scope: &Scope) -> Result<Vec<(Target, Rollouts)>, NatsError> {
        let targets = match (&scope.target, &mut self.read_up_to) {
            (Some(target), _) => vec![target.clone()],
            (None, Some(after)) => {
                let mut changes = Vec::new();
                while changes.len() < MOST_CHANGES
                    && let Some(change) = store.next_change(*after).await?
                {
                    *after = change.sequence;
                    changes.push((change.target, change.rollouts));
                }
                return Ok(changes);
            }
            (None, read_up_to) => {
                let (targets, sequence) = store.targets().await?;
                *read_up_to = Some(sequence);
                targets.into_iter().filter(|target| scope.includes_target(target)).collect()
            }
        };
        let read = |target: Target| async move { store.read(&target).await.map(|(rollouts, _)| (target, rollouts)) };
        stream::iter(targets).map(read).buffer_unordered(READS_AT_ONCE).try_collect().await
    }
}
