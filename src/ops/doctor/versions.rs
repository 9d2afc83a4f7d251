//! Whether the workers get their versions stored, and whether the buckets of release 0.2 are still needed.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};

use super::{Area, Check};
use crate::{
    domain::{
        target::Target,
        text::{count, first_few},
        time::Millis,
    },
    nats::{
        Connection, NatsError,
        stores::{old_buckets::OldBuckets, records::Records},
    },
};

/// A version is stored within seconds, unless something is wrong.
const OVERDUE: Duration = Duration::from_secs(60);
/// Far from NATS, round trips dominate the time that a large fleet's records take, so many are read at once.
const READS_AT_ONCE: usize = 128;
const FIX: &str = "A worker's log says why. It needs the permissions in deploy/nats-permissions.conf, and room for \
                   the bucket: see The store of versions in docs/nats.md";

/// A cluster's targets that have versions to store.
#[derive(Default)]
struct Behind {
    overdue: Vec<Target>,
    /// How many records are still being migrated, and so may need the old buckets.
    migrating: usize,
}

pub async fn check(connection: &Connection, clusters: &[&str]) -> Vec<Check> {
    look(connection, clusters).await.unwrap_or_else(|error| vec![Area::Versions.unanswered(&error)])
}

async fn look(connection: &Connection, clusters: &[&str]) -> Result<Vec<Check>, NatsError> {
    let (mut checks, mut migrating) = (Vec::new(), 0);
    let records: Vec<Records> = clusters.iter().map(|cluster| Records::new(connection, cluster)).collect();
    let (found, old) = tokio::try_join!(try_join_all(records.iter().map(behind)), OldBuckets::streams(connection))?;
    for (cluster, behind) in clusters.iter().zip(found) {
        migrating += behind.migrating;
        checks.push(match &behind.overdue[..] {
            [] => Area::Versions.ok(format!("{cluster} has no version that is overdue to be stored")),
            overdue => {
                let (sites, named) = (count(overdue.len(), "site"), first_few(overdue.iter().map(Target::to_string)));
                let message =
                    format!("{cluster} has not stored the versions of {sites}, so a rollback may fail: {named}");
                Area::Versions.warning(message, FIX)
            }
        });
    }
    if !old.is_empty() {
        let buckets = old.join(" and ");
        checks.push(if migrating > 0 {
            Area::Versions.ok(format!("keep {buckets} for now: {} yet to be migrated", count(migrating, "record")))
        } else {
            let commands: Vec<String> = old.iter().map(|stream| format!("`nats stream rm {stream}`")).collect();
            let message = format!("every record is migrated and saved, so {buckets} can be deleted");
            Area::Versions.warning(message, format!("Once no worker of release 0.2 runs: {}", commands.join(", ")))
        });
    }
    Ok(checks)
}

async fn behind(records: &Records) -> Result<Behind, NatsError> {
    let now = Millis::from(jiff::Timestamp::now());
    let read = |target: Target| async move { records.read(&target).await.map(|(record, _)| (target, record)) };
    let mut found = stream::iter(records.targets().await?).map(read).buffered(READS_AT_ONCE);
    let mut behind = Behind::default();
    while let Some((target, record)) = found.try_next().await? {
        let Some(versions) = record.map(|record| record.versions) else { continue };
        // A migrated version has no value until its content has been saved.
        let is_migrating = versions.lacks_history || versions.unsaved.iter().any(|version| version.value.is_none());
        behind.migrating += usize::from(is_migrating);
        // A record that only an earlier release has written has no stored copy, and no saver has seen it.
        let is_rewritten = !versions.lacks_history || versions.stored_copy.is_some();
        if is_rewritten && versions.unsaved.iter().any(|version| now.since(version.at) > OVERDUE) {
            behind.overdue.push(target);
        }
    }
    Ok(behind)
}
