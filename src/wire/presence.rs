//! What a live worker says about itself, in the description of its consumer.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkerReport {
    pub version: String,
    /// The host's name, which in Kubernetes is the pod's.
    pub host: String,
    /// Whether the worker takes a share of the sweep.
    pub sweeps: bool,
    /// What the worker's `/readyz` says, unless the worker is ready.
    pub not_ready: Option<String>,
}
