//! Which clusters have live workers, at what version, and whether those can deliver.

use std::{collections::BTreeSet, time::Duration};

use serde::Serialize;

use super::{Area, Check};
use crate::{
    domain::{target::Target, text::count},
    nats::{Connection, NatsError, checks::Checks, clusters::Clusters, presence::Presence},
    wire::presence::WorkerReport,
};

const ANSWER_WITHIN: Duration = Duration::from_secs(2);

#[derive(Serialize)]
pub struct ClusterWorkers {
    pub name: String,
    /// A version is empty where this user may not read it, or the worker does not announce it.
    pub workers: Vec<WorkerReport>,
}

pub async fn check(connection: &Connection) -> (Vec<ClusterWorkers>, Vec<Check>) {
    let names = match Clusters::new(connection).names().await {
        Ok(names) if names.is_empty() => {
            return (
                Vec::new(),
                vec![Area::Workers.failed("no cluster has joined", "Start a worker: `decocast run --cluster NAME`")],
            );
        }
        Ok(names) => names,
        Err(error) if error.is_missing_stream() => return Default::default(),
        Err(error) => return (Vec::new(), vec![Area::Workers.unanswered(&error)]),
    };
    let (mut clusters, mut checks) = (Vec::new(), Vec::new());
    let found = futures::future::join_all(names.iter().map(|name| workers_of(connection, name))).await;
    for (name, workers) in names.into_iter().zip(found) {
        match workers {
            Ok(workers) => {
                checks.extend(describe(&name, &workers));
                checks.extend(consumer(connection, &name).await);
                clusters.push(ClusterWorkers { name, workers });
            }
            Err(error) => checks.push(Area::Workers.unanswered(&error)),
        }
    }
    (clusters, checks)
}

async fn workers_of(connection: &Connection, cluster: &str) -> Result<Vec<WorkerReport>, NatsError> {
    let presence = Presence::new(connection, cluster);
    let listed = presence.listed().await?;
    let announced = match presence.reports(listed.iter().copied()).await {
        Err(NatsError::Refused(_)) => vec![WorkerReport::default(); listed.len()],
        reports => reports?.into_iter().map(|(_, report)| report).collect(),
    };
    // Workers of version 0.1 do not announce themselves, and one that was killed stays announced for some seconds.
    Ok(match Checks::new(connection).ask(cluster, &Target::lossy(""), Default::default(), ANSWER_WITHIN).await {
        Ok(_) if announced.is_empty() => vec![WorkerReport::default()],
        Err(NatsError::NoResponders(_)) => Vec::new(),
        _ => announced,
    })
}

fn describe(cluster: &str, workers: &[WorkerReport]) -> Vec<Check> {
    if workers.is_empty() {
        let fix = format!(
            "Start its workers, and see their /readyz. If it is gone for good, run `decocast retire {cluster}`"
        );
        return vec![Area::Workers.failed(format!("{cluster} has no live worker"), fix)];
    }
    let versions: BTreeSet<&str> =
        workers.iter().map(|it| if it.version.is_empty() { "unknown" } else { &it.version }).collect();
    let listed = versions.iter().copied().collect::<Vec<_>>().join(" and ");
    let alive = format!("{cluster} has {}, at version {listed}", count(workers.len(), "live worker"));
    let alive = match versions.len() {
        1 => Area::Workers.ok(alive),
        _ => Area::Workers.warning(alive, "Finish the rollout: a new feature may need every worker"),
    };
    let not_ready = workers.iter().filter_map(|worker| {
        let which = if worker.host.is_empty() { "a worker".into() } else { format!("the worker {}", worker.host) };
        let message = format!("{which} of {cluster} is not ready: {}", worker.not_ready.as_ref()?);
        Some(Area::Workers.failed(message, "See DecocastNoWorker in docs/runbook.md"))
    });
    [alive].into_iter().chain(not_ready).collect()
}

/// Ops may have made or changed the cluster's consumer.
async fn consumer(connection: &Connection, cluster: &str) -> Option<Check> {
    let state = Clusters::new(connection).consumer(cluster).await.ok()??;
    let name = connection.names().consumer(cluster);
    let fix = "Delete the consumer: a worker creates it again, and goes on where it was";
    if state.limits_deliveries {
        return Some(
            Area::Workers.failed(format!("the consumer {name} has max_deliver, which drops events that wait"), fix),
        );
    }
    let message = format!("the consumer {name} has max_ack_pending, so events that wait can hold up all others");
    state.limits_pending.then(|| Area::Workers.warning(message, fix))
}
