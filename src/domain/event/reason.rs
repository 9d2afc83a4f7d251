//! The public words for what happened.

use strum::{Display, EnumString, IntoStaticStr, VariantArray};

/// Why an event ended, or still waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, IntoStaticStr, VariantArray)]
pub enum Reason {
    NotificationSucceeded,
    Superseded,
    RateLimited,
    InvalidEvent,
    KubernetesUnavailable,
    DecofileNotFound,
    CommitMismatch,
    ContentUnavailable,
    MissingReloadToken,
    NotificationFailed,
    ContentRefused,
    CanaryFailed,
    CanaryUndecided,
    Held,
    AwaitingWave,
    StoppedElsewhere,
    NotInCluster,
}

impl Reason {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// The outcome of an event that waits for this reason. `None` if no event can wait for it.
    pub fn waiting(self) -> Option<Outcome> {
        match self {
            Self::RateLimited | Self::CommitMismatch | Self::Held | Self::AwaitingWave => Some(Outcome::Deferred),
            Self::KubernetesUnavailable
            | Self::DecofileNotFound
            | Self::ContentUnavailable
            | Self::CanaryUndecided
            | Self::NotificationFailed => Some(Outcome::Retrying),
            Self::NotificationSucceeded
            | Self::Superseded
            | Self::InvalidEvent
            | Self::MissingReloadToken
            | Self::ContentRefused
            | Self::CanaryFailed
            | Self::StoppedElsewhere
            | Self::NotInCluster => None,
        }
    }

    /// Whether an event that ends for this reason was kept from the pods by the guard.
    pub fn is_the_guards(self) -> bool {
        matches!(self, Self::ContentRefused | Self::CanaryFailed | Self::CanaryUndecided)
    }

    /// Whether a wait for this reason is intended, and so counts against no deadline or objective.
    pub fn is_planned_wait(self) -> bool {
        matches!(self, Self::Held | Self::AwaitingWave)
    }

    /// Whether it is a change to the Decofile that would end the wait.
    pub fn waits_for_decofile(self) -> bool {
        matches!(self, Self::DecofileNotFound | Self::CommitMismatch)
    }

    /// The outcome of an event that ends for this reason.
    pub fn ending(self) -> Outcome {
        match self {
            Self::NotificationSucceeded => Outcome::Delivered,
            Self::Superseded => Outcome::Superseded,
            Self::NotInCluster => Outcome::Skipped,
            _ => Outcome::DeadLettered,
        }
    }

    pub fn of_dead_letters() -> impl Iterator<Item = Self> {
        Self::VARIANTS
            .iter()
            .copied()
            .filter(|reason| reason.ending() == Outcome::DeadLettered && *reason != Self::Held)
    }
}

/// Why a pod does not have the content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, IntoStaticStr, VariantArray)]
pub enum Cause {
    NotRunning,
    NoAddress,
    Terminating,
    NotReady,
    RateLimited,
    MissingReloadToken,
    TokenRejected,
    TokenUnreadable,
    Timeout,
    ConnectionRefused,
    ConnectionBroken,
    ServerError,
    Rejected,
    Redirected,
    NotReloadRoute,
    NotApplied,
    Overwritten,
    OtherDecofile,
}

impl Cause {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    pub fn state(self) -> PodState {
        match self {
            Self::NotRunning | Self::NoAddress | Self::Terminating | Self::NotReady | Self::OtherDecofile => {
                PodState::Skipped
            }
            Self::RateLimited => PodState::RateLimited,
            _ => PodState::Failed,
        }
    }

    /// Whether a retry on the same pod may succeed.
    pub fn is_transient(self) -> bool {
        matches!(
            self,
            Self::RateLimited
                | Self::Timeout
                | Self::ConnectionRefused
                | Self::ConnectionBroken
                | Self::ServerError
                | Self::Overwritten
        )
    }
}

/// What became of one pod. Results list pods in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum PodState {
    Failed,
    RateLimited,
    Skipped,
    Delivered,
}

impl PodState {
    pub fn of(cause: Option<Cause>) -> Self {
        cause.map_or(Self::Delivered, Cause::state)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Delivered,
    Superseded,
    DeadLettered,
    Skipped,
    Retrying,
    Deferred,
}

impl Outcome {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Retrying | Self::Deferred)
    }

    /// The word in logs and metric labels.
    pub fn label(self) -> &'static str {
        self.into()
    }
}
