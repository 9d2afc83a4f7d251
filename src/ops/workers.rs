//! Which workers a cluster has.

use std::time::Duration;

use serde::Serialize;

use crate::{
    domain::target::Target,
    nats::{
        Connection, NatsError,
        workers::{checks::Checks, presence::Presence},
    },
    wire::presence::WorkerReport,
};

const ANSWER_WITHIN: Duration = Duration::from_secs(2);

#[derive(Serialize)]
pub struct ClusterWorkers {
    pub name: String,
    /// A version is empty where this user may not read it, or the worker does not announce it.
    pub workers: Vec<WorkerReport>,
}

pub async fn workers_of(connection: &Connection, cluster: &str) -> Result<Vec<WorkerReport>, NatsError> {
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
