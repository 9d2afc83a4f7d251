//! Why a use case has no answer. Each message says what to do about it.

use super::republish::NoContent;
use crate::{
    domain::target::Target,
    k8s::{KubeConfigError, KubeError},
    nats::NatsError,
};

#[derive(Debug, thiserror::Error)]
pub enum OpsError {
    #[error(
        "JetStream is not enabled on this NATS server or account: start the server with -js. Behind a leaf node, check --nats-domain"
    )]
    NoJetStream,
    #[error(
        "decocast's streams do not exist: start a worker with `decocast run --cluster NAME`, or check --prefix and --nats-domain. `decocast doctor` says more"
    )]
    NoStreams,
    #[error("no cluster is listening: start a worker with `decocast run --cluster NAME`")]
    NoClusters,
    #[error("there is no cluster {asked}: choose from {}", known.join(", "))]
    UnknownCluster { asked: String, known: Vec<String> },
    #[error("a worker of {0} is still running: stop them all first")]
    StillRunning(String),
    #[error("{0}. The event may be stored all the same: with --id, trying again is safe")]
    MaybePublished(#[source] NatsError),
    #[error("sequence {sequence} {cause}. See `decocast status {target} --history`")]
    NoContent {
        target: Target,
        sequence: u64,
        #[source]
        cause: NoContent,
    },
    #[error("the workers of {cluster} take no events; stopped after {asked} letters. Check them, and run this again")]
    ReplaysNotTaken { cluster: String, asked: usize },
    #[error(transparent)]
    Nats(NatsError),
    #[error(transparent)]
    Kubernetes(#[from] KubeError),
    #[error(transparent)]
    Kubeconfig(#[from] KubeConfigError),
}

impl From<NatsError> for OpsError {
    fn from(error: NatsError) -> Self {
        match error {
            NatsError::NoJetStream => Self::NoJetStream,
            error if error.is_missing_stream() => Self::NoStreams,
            error => Self::Nats(error),
        }
    }
}
