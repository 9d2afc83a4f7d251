//! Why a worker cannot deliver, for `/readyz`, the metrics and `decocast status`.

use parking_lot::Mutex;
use strum::{EnumCount, IntoStaticStr, VariantArray};

use crate::{
    domain::text::printable,
    k8s::KubeError,
    nats::{NatsError, connection::settings::ConnectError},
};

const NO_NATS: &str = "NATS has not been reached";
const NO_KUBERNETES: &str = "Kubernetes has not been reached";
const LONGEST_MESSAGE: usize = 600;

/// The label of `decocast_not_ready`.
#[derive(Clone, Copy, Debug, PartialEq, IntoStaticStr, VariantArray)]
pub enum NotReadyReason {
    Draining,
    NatsUnreachable,
    NatsRefused,
    JetStreamUnavailable,
    StreamUnsuitable,
    StorageFull,
    KubernetesUnreachable,
    KubernetesRefused,
    DecofileCrdMissing,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NotReady {
    pub reason: NotReadyReason,
    /// What is wrong, and the setting that mends it.
    pub message: String,
}

/// What a worker needs. When several are missing, the first is the likeliest cause of the others.
#[derive(Clone, Copy, Debug, EnumCount)]
pub enum Need {
    NoShutdown,
    Connection,
    Streams,
    Storage,
    Consumer,
    Kubernetes,
}

/// Each need is kept current by one component.
pub struct Readiness(Mutex<[Option<NotReady>; Need::COUNT]>);

impl Readiness {
    pub fn new() -> Self {
        let readiness = Self(Mutex::default());
        readiness.set(Need::Connection, Some(NotReady::disconnected()));
        readiness
            .set(Need::Consumer, Some(NotReady::new(NotReadyReason::JetStreamUnavailable, "the worker is starting")));
        readiness.set(Need::Kubernetes, Some(NotReady::new(NotReadyReason::KubernetesUnreachable, NO_KUBERNETES)));
        readiness
    }

    pub fn set(&self, need: Need, missing: Option<NotReady>) {
        self.0.lock()[need as usize] = missing;
    }

    /// Gives `None` when the worker is ready.
    pub fn not_ready(&self) -> Option<NotReady> {
        self.0.lock().iter().flatten().next().cloned()
    }
}

impl NotReady {
    pub fn new(reason: NotReadyReason, message: impl ToString) -> Self {
        Self { reason, message: printable(&message.to_string(), LONGEST_MESSAGE) }
    }

    pub fn disconnected() -> Self {
        Self::new(NotReadyReason::NatsUnreachable, NO_NATS)
    }

    /// Gives `None` for an answer that shows the API server to be up, such as a 429.
    pub fn of_kubernetes(error: &KubeError) -> Option<Self> {
        Some(match error {
            KubeError::Timeout(_) | KubeError::Unreachable(..) => {
                Self::new(NotReadyReason::KubernetesUnreachable, format!("{NO_KUBERNETES}: {error}"))
            }
            KubeError::Forbidden(..) | KubeError::Credentials(_) => Self::new(NotReadyReason::KubernetesRefused, error),
            KubeError::NoDecofileCrd => Self::new(NotReadyReason::DecofileCrdMissing, error),
            _ => return None,
        })
    }
}

impl From<&ConnectError> for NotReady {
    fn from(error: &ConnectError) -> Self {
        match error {
            ConnectError::Unreachable(..) => Self::new(NotReadyReason::NatsUnreachable, format!("{NO_NATS}: {error}")),
            ConnectError::Refused(_) | ConnectError::Settings(_) => Self::new(NotReadyReason::NatsRefused, error),
        }
    }
}

impl From<&NatsError> for NotReady {
    fn from(error: &NatsError) -> Self {
        let reason = match error {
            NatsError::Refused(_) => NotReadyReason::NatsRefused,
            NatsError::Unsuitable(_) => NotReadyReason::StreamUnsuitable,
            NatsError::Full { .. } | NatsError::NoRoom { .. } => NotReadyReason::StorageFull,
            _ => NotReadyReason::JetStreamUnavailable,
        };
        Self::new(reason, error)
    }
}
