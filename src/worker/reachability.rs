//! Keeping readiness current about whether NATS and Kubernetes can be reached.

use std::{sync::Arc, time::Duration};

use super::readiness::{Need, NotReady, Readiness};
use crate::{
    k8s::Kube,
    nats::{Connection, connection::settings::NatsSettings},
};

const EVERY: Duration = Duration::from_secs(5);
const WHILE_AWAY: Duration = Duration::from_secs(1);

/// The NATS client reconnects by itself, and says why it fails only as text. One attempt of our own gives the cause.
pub async fn follow_nats(connection: Connection, settings: NatsSettings, readiness: Arc<Readiness>) {
    let mut was_away = false;
    loop {
        let is_away = !connection.is_connected();
        let failure = if is_away && was_away { settings.connect().await.err() } else { None };
        let failure = failure.filter(|_| !connection.is_connected());
        if let Some(error) = &failure {
            tracing::warn!(%error, "waiting for NATS");
        }
        let unexplained = || (!connection.is_connected()).then(NotReady::disconnected);
        readiness.set(Need::Connection, failure.as_ref().map(NotReady::from).or_else(unexplained));
        was_away = is_away;
        tokio::time::sleep(WHILE_AWAY).await;
    }
}

pub async fn follow_kubernetes(kube: Kube, readiness: Arc<Readiness>) {
    loop {
        let refusal = kube.next_refusal();
        let failure = kube.ping().await.err().as_ref().and_then(NotReady::of_kubernetes);
        readiness.set(Need::Kubernetes, failure.clone());
        match failure {
            Some(NotReady { message, .. }) => {
                tracing::warn!(error = message, "waiting for Kubernetes");
                tokio::time::sleep(WHILE_AWAY).await;
            }
            None => drop(tokio::time::timeout(EVERY, refusal).await),
        }
    }
}
