//! Why a worker exits. Most causes are settings that can never work, since a worker waits out a server that is away.

use bytesize::ByteSize;

use crate::{
    k8s::KubeConfigError,
    nats::{NatsError, connection::settings::ConnectError},
    server::{listener::ListenError, signals::SignalError},
};

#[derive(Debug, thiserror::Error)]
pub enum WorkerError {
    #[error("--max-content must be between 1B and 1GiB")]
    MaxContent,
    #[error("--memory-budget must hold one publish of --max-content ({0})")]
    MemoryBudget(ByteSize),
    #[error("the limit of {0} open files is too low: raise it to 1024 or more (ulimit -n)")]
    FileLimit(usize),
    #[error(
        "--replicas {replicas} needs NATS 2.10 or later: on replicated streams of {version} two compare-and-swaps \
         can both succeed, so two workers could hold one lease"
    )]
    UnsafeReplicas { replicas: u8, version: String },
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error(transparent)]
    Nats(#[from] NatsError),
    #[error(transparent)]
    Kubernetes(#[from] KubeConfigError),
    #[error(transparent)]
    Listen(#[from] ListenError),
    #[error(transparent)]
    Signals(#[from] SignalError),
    #[error("a part of the worker stopped; please report this as a bug")]
    ComponentStopped,
}
