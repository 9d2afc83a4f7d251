//! Asking each cluster whether a site can take a hot swap.

use std::time::Duration;

use futures::future::try_join_all;

use super::{OpsError, clusters};
use crate::{
    domain::target::Target,
    nats::{Connection, NatsError, checks::Checks},
    wire::proto::{CheckReply, Verdict},
};

/// Gives one reply for each of the `asked` clusters, or for all. One that does not answer gets the reason `NoAnswer`.
pub async fn check(
    connection: &Connection,
    target: &Target,
    asked: &[String],
    timeout: Duration,
) -> Result<Vec<CheckReply>, OpsError> {
    let (clusters, checks) = (clusters::choose(connection, asked).await?, Checks::new(connection));
    Ok(try_join_all(clusters.iter().map(|cluster| ask(&checks, cluster, target, timeout))).await?)
}

async fn ask(checks: &Checks, cluster: &str, target: &Target, timeout: Duration) -> Result<CheckReply, NatsError> {
    let message = match checks.ask(cluster, target, timeout).await {
        Ok(Ok(reply)) => return Ok(CheckReply { cluster: cluster.into(), ..reply }),
        Ok(Err(error)) => format!("the answer cannot be read: {error}"),
        Err(NatsError::NoResponders(_)) => "no worker of this cluster is running".into(),
        Err(NatsError::Timeout(_)) => "no worker answered within --timeout".into(),
        Err(error) => return Err(error),
    };
    Ok(CheckReply {
        cluster: cluster.into(),
        verdict: Verdict::Unknown.into(),
        reason: "NoAnswer".into(),
        message,
        ..CheckReply::default()
    })
}
