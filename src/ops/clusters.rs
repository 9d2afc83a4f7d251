//! Choosing clusters, and retiring one.

use super::OpsError;
use crate::{
    domain::target::Target,
    nats::{
        Connection, NatsError,
        connection::DEADLINE,
        workers::{checks::Checks, clusters::Clusters},
    },
};

/// The clusters that were `asked` for, or all if none was. An unknown name is an error, since a request to that cluster
/// would never be answered.
pub async fn choose(connection: &Connection, asked: &[String]) -> Result<Vec<String>, OpsError> {
    let mut known = Clusters::new(connection).names().await?;
    if known.is_empty() {
        return Err(OpsError::NoClusters);
    }
    if let Some(unknown) = asked.iter().find(|name| !known.contains(name)) {
        return Err(OpsError::UnknownCluster { asked: unknown.clone(), known });
    }
    known.retain(|name| asked.is_empty() || asked.contains(name));
    Ok(known)
}

/// A cluster that can be retired, because none of its workers runs.
pub struct Retirement {
    clusters: Clusters,
    cluster: String,
    /// How many events will never get a result in this cluster.
    pub unfinished: u64,
}

impl Retirement {
    pub async fn prepare(connection: &Connection, cluster: &str) -> Result<Self, OpsError> {
        choose(connection, &[cluster.to_owned()]).await?;
        // Any running worker answers a check, and would create the consumer again.
        match Checks::new(connection).ask(cluster, &Target::lossy(""), Default::default(), DEADLINE).await {
            Err(NatsError::NoResponders(_)) => {}
            Ok(_) => return Err(OpsError::StillRunning(cluster.into())),
            Err(error) => return Err(error.into()),
        }
        let clusters = Clusters::new(connection);
        let unfinished = clusters.consumer(cluster).await?.map_or(0, |consumer| consumer.backlog);
        Ok(Self { clusters, cluster: cluster.into(), unfinished })
    }

    pub async fn apply(self) -> Result<(), OpsError> {
        Ok(self.clusters.retire(&self.cluster).await?)
    }
}
