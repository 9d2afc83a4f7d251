//! Which clusters have live workers, at what version, and whether those can deliver.

use std::collections::BTreeSet;

use super::{Area, Check};
use crate::{
    domain::text::count,
    nats::{Connection, workers::clusters::Clusters},
    ops::workers::{ClusterWorkers, workers_of},
    wire::presence::WorkerReport,
};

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
    let ask = |name| futures::future::join(workers_of(connection, name), consumer(connection, name));
    let found = futures::future::join_all(names.iter().map(String::as_str).map(ask)).await;
    for (name, (workers, of_consumer)) in names.into_iter().zip(found) {
        match workers {
            Ok(workers) => {
                checks.extend(describe(&name, &workers));
                checks.extend(of_consumer);
                clusters.push(ClusterWorkers { name, workers });
            }
            Err(error) => checks.push(Area::Workers.unanswered(&error)),
        }
    }
    (clusters, checks)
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

/// Checks the cluster's consumer for harmful limits, since ops may have created or changed it.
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
