//! The publishes that a cluster delivered before it kept versions, as far as their results tell.

use std::collections::BTreeMap;

use crate::{
    domain::{
        event::order::Order,
        target::Target,
        versions::{
            retention::MOST_KEPT,
            version::{Publication, Rollback, Version, VersionCause},
        },
    },
    nats::{
        Connection, NatsError,
        stores::{events::Events, results::Results},
    },
    wire::proto::{Outcome, ResultEvent},
};

pub struct History {
    cluster: String,
    events: Events,
    results: Results,
}

impl History {
    pub fn new(connection: &Connection, cluster: &str) -> Self {
        Self { cluster: cluster.into(), events: Events::new(connection), results: Results::new(connection) }
    }

    /// The target's delivered publishes, oldest first, as versions that have no `number`, `below` or `value` yet.
    pub(super) async fn delivered(&self, target: &Target) -> Result<Vec<Version>, NatsError> {
        let (created, mut delivered) = (self.events.created().await?, BTreeMap::<Order, Version>::new());
        let read = self.results.read_all(target, |message| {
            // Results of an earlier publish stream may carry the same sequences.
            let result = message.result().ok().filter(|_| message.time >= created);
            let result = result.filter(|it| it.cluster == self.cluster && was_wanted(it));
            delivered.extend(result.and_then(|result| Some((result.rank().order, version_of(result)?))));
            if delivered.len() > MOST_KEPT {
                delivered.pop_first();
            }
        });
        read.await?;
        Ok(delivered.into_values().collect())
    }
}

/// A publish that failed on some pods was wanted all the same, and they may have caught up with it.
fn was_wanted(result: &ResultEvent) -> bool {
    result.outcome() == Outcome::Delivered || (result.outcome() == Outcome::DeadLettered && !result.pods.is_empty())
}

fn version_of(result: ResultEvent) -> Option<Version> {
    let (order, stored_at) = (result.rank().order, result.published_at?.into());
    let ResultEvent { id, author, note, commit, revision, restores, changed_blocks, .. } = result;
    let rollback = restores.map(|_| Rollback { restores: revision.clone(), is_chosen: true, ..Rollback::default() });
    Some(Version {
        number: 0,
        below: None,
        cause: if rollback.is_some() { VersionCause::Rollback } else { VersionCause::Publish },
        at: stored_at,
        revision,
        value: None,
        commit,
        changed_blocks,
        publish: Some(Publication { order, stored_at, id, author, note, rollback }),
        is_proven: false,
        withdrawn: None,
        withdrawal: None,
    })
}
