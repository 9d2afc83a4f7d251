//! What must be in place before the worker's components can start.

use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{
    Settings, WorkerError,
    readiness::{Need, Readiness},
};
use crate::{
    k8s,
    nats::{
        Connection, NatsError,
        connection::settings::{ConnectError, NatsSettings},
        setup::{layout::Store, survey::Survey, topology},
        workers::clock::{Clock, ServerTime},
    },
};

/// The file descriptors that are reserved for NATS, Kubernetes, stored copies, health checks and the runtime.
const OTHER_FILES: usize = 80 + k8s::CONNECTIONS;
const ENOUGH_FILES: u64 = 16_384;
const FEWEST_POD_SOCKETS: usize = 16;
const BETWEEN_TRIES: Duration = Duration::from_secs(1);

/// Waits for NATS for as long as it takes: a worker that exits would only be started again.
pub async fn reach_nats(
    settings: &Settings,
    nats: &NatsSettings,
    readiness: &Readiness,
) -> Result<(Connection, Clock), WorkerError> {
    let connection = loop {
        match nats.connect().await {
            Ok(connection) => break connection,
            Err(error @ ConnectError::Unreachable(..)) => {
                tracing::warn!(%error, "waiting for NATS");
                readiness.set(Need::Connection, Some((&error).into()));
            }
            Err(error) => return Err(error.into()),
        }
        tokio::time::sleep(BETWEEN_TRIES).await;
    };
    readiness.set(Need::Connection, None);
    if settings.replicas > 1
        && let Some(version) = topology::unsafe_to_replicate(&connection)
    {
        return Err(WorkerError::UnsafeReplicas { replicas: settings.replicas, version });
    }
    loop {
        let prepared = async {
            let survey = topology::ensure_streams(&connection, settings.new_streams()).await?;
            // After an upgrade, the other streams exist without the activity stream, which ops may not create.
            topology::offer(&connection, Store::Activity).await;
            Ok((survey, ServerTime::new(&connection, &settings.cluster).read().await?))
        };
        match prepared.await {
            Ok((survey, reading)) => {
                warn_of_narrower_guarantees(&survey, settings);
                return Ok((connection, Clock::new(reading)));
            }
            Err(error @ NatsError::Refused(_)) => return Err(error.into()),
            Err(error) => {
                tracing::warn!(%error, "waiting for JetStream");
                readiness.set(Need::Consumer, Some((&error).into()));
            }
        }
        tokio::time::sleep(BETWEEN_TRIES).await;
    }
}

fn warn_of_narrower_guarantees(survey: &Survey, settings: &Settings) {
    for flaw in survey.flaws() {
        tracing::warn!("{flaw}");
    }
    for stream in survey.0.iter().filter(|stream| settings.max_storage.is_some() && stream.max_bytes.is_none()) {
        tracing::warn!(stream = stream.name, "--max-storage does not apply to a stream that exists: set its max_bytes");
    }
}

/// Raises the limit on open files as far as is allowed, and says how many of them may be sockets to pods.
pub fn pod_sockets() -> Result<usize, WorkerError> {
    let limit = getrlimit(Resource::Nofile);
    let (current, wanted) =
        (limit.current.unwrap_or(ENOUGH_FILES), limit.maximum.unwrap_or(ENOUGH_FILES).min(ENOUGH_FILES));
    let raised = current < wanted && setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit }).is_ok();
    let files = if raised { wanted } else { current.min(ENOUGH_FILES) } as usize;
    files.checked_sub(OTHER_FILES).filter(|sockets| *sockets >= FEWEST_POD_SOCKETS).ok_or(WorkerError::FileLimit(files))
}
