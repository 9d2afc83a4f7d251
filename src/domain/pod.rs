//! A site's pod, reduced to what a delivery needs.

use std::{net::SocketAddr, sync::Arc};

use secrecy::SecretString;

use super::reason::Cause;

#[derive(Clone, Debug)]
pub enum Token {
    Missing,
    /// There may be one, but its value is not in the pod's spec.
    Unreadable,
    Readable(Arc<SecretString>),
}

/// A Knative revision and its Service. Either is empty for a pod that Knative did not start.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct KnativeOwner {
    pub service: String,
    pub revision: String,
}

#[derive(Clone, Debug)]
pub struct Pod {
    pub name: String,
    pub uid: String,
    /// Changes when the container restarts, and so loses the content in its memory.
    pub container_start: u64,
    /// Where to send, or why the pod is skipped.
    pub address: Result<SocketAddr, Cause>,
    pub ready: bool,
    pub token: Token,
    pub owner: KnativeOwner,
}

impl Pod {
    /// This pod's share of a sum that changes when a site's pods come, go, restart or turn ready.
    pub fn checksum(&self) -> u64 {
        if self.address.is_ok() { self.container_start.rotate_left(u32::from(self.ready)) } else { 0 }
    }
}

/// The pods that a Decofile's publishes go to.
#[derive(Clone, Debug, Default)]
pub struct SitePods {
    pub pods: Vec<Pod>,
    /// The labels by which they were found.
    pub groups: Vec<String>,
}

impl SitePods {
    pub fn checksum(&self) -> SiteChecksum {
        SiteChecksum {
            groups: self.groups.clone(),
            sum: self.pods.iter().map(Pod::checksum).fold(0, u64::wrapping_add),
        }
    }
}

/// A fleet in a few bytes. A pod watch that arrives at another sum has seen a late pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SiteChecksum {
    pub groups: Vec<String>,
    pub sum: u64,
}
