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
    /// Identifies one run of the site's container. It changes when that restarts, and so loses the content in its memory.
    pub container_start: u64,
    /// Where to send, or why the pod is skipped.
    pub address: Result<SocketAddr, Cause>,
    pub ready: bool,
    pub token: Token,
    pub owner: KnativeOwner,
}

impl Pod {
    /// This pod's part of a [`SiteChecksum`].
    pub fn checksum(&self) -> u64 {
        if self.address.is_ok() { self.container_start.rotate_left(u32::from(self.ready)) } else { 0 }
    }
}

/// The pods that a Decofile's publishes go to.
#[derive(Clone, Debug, Default)]
pub struct SitePods {
    pub pods: Vec<Pod>,
    /// The labels by which they were found. The pod watch keeps a sum for each such group.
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

/// A site's pods in a few bytes. The sum changes when a pod comes, goes, restarts or turns ready, so a pod watch that
/// arrives at another sum than the record has seen something that the last holder did not.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SiteChecksum {
    pub groups: Vec<String>,
    pub sum: u64,
}
