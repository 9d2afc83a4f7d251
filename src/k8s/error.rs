//! Why a request to Kubernetes failed.

use std::time::Duration;

use http::StatusCode;

use super::KubeConfigError;
use crate::domain::event::{blocker::Blocker, reason::Reason};

/// Each `&'static str` is the action that Kubernetes was asked for, such as "list pods".
#[derive(Clone, Debug, thiserror::Error)]
pub enum KubeError {
    #[error("Kubernetes answered 429 when asked to {0}")]
    Throttled(&'static str, Option<Duration>),
    #[error("Kubernetes answered {1} when asked to {0}: check this account's credentials and RBAC rules")]
    Forbidden(&'static str, StatusCode),
    #[error("Kubernetes answered {1} when asked to {0}")]
    Status(&'static str, StatusCode),
    #[error("Kubernetes did not answer in time when asked to {0}")]
    Timeout(&'static str),
    #[error("Kubernetes could not be reached to {0}: {1}")]
    Unreachable(&'static str, String),
    #[error("Kubernetes sent an answer that cannot be read when asked to {0}")]
    Malformed(&'static str),
    #[error(transparent)]
    Credentials(KubeConfigError),
    #[error("this cluster has no Decofile CRD (deco.sites/v1alpha1): install the deco operator, or check --context")]
    NoDecofileCrd,
}

impl KubeError {
    pub fn is(&self, status: StatusCode) -> bool {
        matches!(self, Self::Status(_, found) if *found == status)
    }
}

impl From<KubeError> for Blocker {
    fn from(error: KubeError) -> Self {
        match error {
            KubeError::Throttled(_, retry_after) => {
                Self { retry_after, ..Self::new(Reason::RateLimited, error.to_string()) }
            }
            _ => Self::new(Reason::KubernetesUnavailable, error.to_string()),
        }
    }
}
