//! What a live worker says about itself, in the description of its consumer.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkerReport {
    pub version: String,
    /// In Kubernetes, its pod's name.
    pub host: String,
    /// Whether it takes a share of the sweep.
    pub sweeps: bool,
    /// What its `/readyz` says, unless that is ready.
    pub not_ready: Option<String>,
}
