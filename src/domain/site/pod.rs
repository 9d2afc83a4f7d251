//! A site's pod, reduced to what a delivery needs.

use std::{net::SocketAddr, sync::Arc};

use secrecy::SecretString;

use crate::domain::event::reason::Cause;

#[derive(Clone, Debug)]
pub enum Token {
    Missing,
    /// The pod may have a token, but its value is not in the pod's spec.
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
    /// Identifies one run of the site's container. It changes when the container restarts, and so loses the content in
    /// its memory.
    pub container_start: u64,
    /// Where to send, or why the pod is skipped.
    pub address: Result<SocketAddr, Cause>,
    pub ready: bool,
    pub token: Token,
    pub owner: KnativeOwner,
    /// The pod's `app.deco/deploymentId` label.
    pub deployment_id: Option<String>,
}

impl Pod {
    /// This pod's part of a [`super::SiteChecksum`].
    pub fn checksum(&self) -> u64 {
        if self.address.is_ok() { self.container_start.rotate_left(u32::from(self.ready)) } else { 0 }
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// A serving pod with the deployment id "a".
    pub fn pod(number: u64) -> Pod {
        Pod {
            name: format!("pod-{number}"),
            uid: number.to_string(),
            container_start: number,
            address: Ok(([127, 0, 0, 1], 1).into()),
            ready: true,
            token: Token::Readable(Arc::new("token".into())),
            owner: KnativeOwner::default(),
            deployment_id: Some("a".into()),
        }
    }
}
