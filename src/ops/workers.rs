//! Which workers a cluster has.

use serde::Serialize;

use crate::{
    nats::{
        Connection, NatsError,
        workers::{clusters::Clusters, presence::Presence},
    },
    wire::presence::WorkerReport,
};

#[derive(Serialize)]
pub struct ClusterWorkers {
    pub name: String,
    /// Each report is empty for the admin, who may list the workers and may not read what they announce.
    pub workers: Vec<WorkerReport>,
}

/// The workers of each cluster. A cluster that has been retired is left out.
pub async fn of_each_cluster(connection: &Connection) -> Result<Vec<ClusterWorkers>, NatsError> {
    let each =
        |name: String| async { workers_of(connection, &name).await.map(|workers| ClusterWorkers { name, workers }) };
    futures::future::try_join_all(Clusters::new(connection).names().await?.into_iter().map(each)).await
}

pub async fn workers_of(connection: &Connection, cluster: &str) -> Result<Vec<WorkerReport>, NatsError> {
    let presence = Presence::new(connection, cluster);
    let listed = presence.listed().await?;
    match presence.reports(listed.iter().copied()).await {
        Err(NatsError::Refused(_)) => Ok(vec![WorkerReport::default(); listed.len()]),
        reports => Ok(reports?.into_iter().map(|(_, report)| report).collect()),
    }
}
