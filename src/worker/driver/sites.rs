//! The machine's requests to Kubernetes.

use std::sync::Arc;

use http::StatusCode;
use serde_json::Value;
use tracing::Instrument;

use crate::{
    domain::{
        event::{blocker::Blocker, reason::Reason},
        machine::effect::{LiveSite, Patch},
        site::{SitePods, decofile::Decofile},
        target::Target,
    },
    k8s::Kube,
    nats::{Connection, stores::records::PodLimit},
    telemetry::trace::Traced,
    worker::watches::{DecofileIndex, PodIndex},
};

pub struct SiteAccess {
    connection: Connection,
    kube: Kube,
    decofiles: Arc<DecofileIndex>,
    pods: Arc<PodIndex>,
}

impl SiteAccess {
    pub fn new(connection: &Connection, kube: Kube, decofiles: Arc<DecofileIndex>, pods: Arc<PodIndex>) -> Self {
        Self { connection: connection.clone(), kube, decofiles, pods }
    }

    pub async fn read(&self, target: &Target) -> Result<LiveSite, Blocker> {
        let span = tracing::info_span!("resolve pods");
        let site = self.decofile_and_pods(target).instrument(span.clone()).await;
        match site.as_ref().and_then(|site| site.pods.as_ref()) {
            Ok(site) => span.tag("decocast.pods", site.pods.len() as i64),
            Err(blocker) => span.blocked_by(blocker),
        }
        site
    }

    async fn decofile_and_pods(&self, target: &Target) -> Result<LiveSite, Blocker> {
        // The watch's deployment id lets both reads run at once. The live Decofile then confirms it.
        let watched_id = self.decofiles.deployment_id(target);
        let namespace = target.namespace();
        let list = async |id: &str| self.kube.site_pods(namespace, id, self.pods.neighbourhood(namespace, id)).await;
        let by_watched_id = async { Some(list(watched_id.as_deref()?).await) };
        let (decofile, listed) = tokio::join!(self.kube.decofile(target), by_watched_id);
        let decofile = decofile?;
        let pods = match (&decofile, listed) {
            (None, _) => Ok(SitePods::default()),
            (Some(live), Some(pods)) if Some(&live.deployment_id) == watched_id.as_ref() => pods,
            (Some(live), _) => list(&live.deployment_id).await,
        };
        let limit = PodLimit::of(&self.connection);
        let pods = pods.map_err(Blocker::from).and_then(|site| match site.pods.len() {
            // The answers of so many pods would not fit the record, so each new owner would send to them all again.
            count if count > limit.pods => Err(Blocker::new(
                Reason::NotificationFailed,
                format!("{}, and this one has {count}: raise it", limit.words()),
            )),
            _ => Ok(site),
        });
        Ok(LiveSite { decofile: decofile.map(Arc::new), pods })
    }

    pub async fn decofile(&self, target: &Target) -> Result<Option<Arc<Decofile>>, Blocker> {
        let span = tracing::info_span!("read Decofile");
        let read = self.kube.decofile(target).instrument(span.clone()).await;
        read.map(|decofile| decofile.map(Arc::new))
            .map_err(Blocker::from)
            .inspect_err(|blocker| span.blocked_by(blocker))
    }

    pub async fn write_conditions(
        &self,
        target: &Target,
        read: &Decofile,
        conditions: Vec<Value>,
        reason: Reason,
    ) -> Result<Patch, Blocker> {
        let span = tracing::info_span!("write condition", decocast.reason = reason.as_str());
        match self.kube.set_conditions(target, read, conditions).instrument(span.clone()).await {
            Ok(()) => Ok(Patch::Written),
            Err(error) if error.is(StatusCode::CONFLICT) || error.is(StatusCode::NOT_FOUND) => Ok(Patch::Conflict),
            Err(error) => Err(Blocker::from(error)).inspect_err(|blocker| span.blocked_by(blocker)),
        }
    }
}
