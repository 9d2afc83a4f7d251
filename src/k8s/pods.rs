//! Finding the pods that a Decofile's publishes go to.

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
};

use http::StatusCode;
use serde::Deserialize;

use super::{
    DEPLOYMENT_ID, Kube, KubeError,
    item::{Item, Kind},
    knative::{REVISION, SERVICE},
    token::PodSpec,
};
use crate::domain::{
    event::reason::Cause,
    fingerprint,
    site::{
        Candidates, SitePods,
        pod::{KnativeOwner, Pod},
    },
    target::is_label_value,
};

pub(super) const PODS: Kind =
    Kind { group: "", version: "v1", name: "Pod", plural: "pods", listing: "list pods", page: 500 };

pub(super) type PodItem = Item<PodSpec, PodStatus>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PodStatus {
    phase: String,
    #[serde(rename = "podIP")]
    pod_ip: String,
    conditions: Vec<Condition>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: String,
    #[serde(rename = "containerID")]
    container_id: String,
    restart_count: u64,
}

impl PodItem {
    pub(super) fn pod(&self) -> Pod {
        let status = &self.status;
        let address = match status.pod_ip.parse::<IpAddr>() {
            _ if self.is_terminating() => Err(Cause::Terminating),
            _ if status.phase != "Running" => Err(Cause::NotRunning),
            Ok(ip) => Ok(SocketAddr::new(ip, self.spec.port())),
            Err(_) => Err(Cause::NoAddress),
        };
        let app = status.container_statuses.iter().find(|container| container.name == self.spec.app_name());
        let (container, restarts) = app.map_or(("", 0), |app| (&app.container_id, app.restart_count));
        let label = |key: &str| self.label(key).unwrap_or("").to_owned();
        Pod {
            name: self.name().into(),
            uid: self.uid().into(),
            container_start: fingerprint([self.uid(), container, &restarts.to_string()]),
            address,
            // Only a pod that is known to be unready may be skipped for its silence.
            ready: !status.conditions.iter().any(|it| it.r#type == "Ready" && it.status == "False"),
            token: self.spec.token(),
            owner: KnativeOwner { service: label(SERVICE), revision: label(REVISION) },
            deployment_id: self.label(DEPLOYMENT_ID).map(Into::into),
        }
    }
}

/// Where to look first for a site's pods. Either way the lookup is live and finds every pod, and only its cost differs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Neighbourhood {
    /// The namespace seems to hold this site's Knative pods alone. One list shows whether that is so.
    Alone,
    Shared,
}

impl Kube {
    pub async fn site_pods(
        &self,
        namespace: &str,
        deployment_id: &str,
        hint: Neighbourhood,
    ) -> Result<SitePods, KubeError> {
        if !is_label_value(deployment_id) {
            return Ok(SitePods::default());
        }
        let list = async |selector: &str| self.pods(Some(namespace), selector, |it| Some(it.pod())).await;
        let services = || self.services(Some(namespace), Some(deployment_id));
        let mut found =
            Candidates { namespace, deployment_id, labelled: Vec::new(), others: Vec::new(), services: None };
        if hint == Neighbourhood::Alone {
            let is_labelled = |pod: &Pod| pod.deployment_id.as_deref() == Some(deployment_id);
            (found.labelled, found.others) = list(REVISION).await?.into_iter().partition(is_labelled);
            if found.needs_services() {
                found.services = Some(services().await?);
            }
        } else {
            let selector = format!("{DEPLOYMENT_ID}={deployment_id}");
            let (labelled, services) = tokio::join!(list(&selector), services());
            found.labelled = labelled?;
            // While Services cannot be listed, the labelled pods are still served if their own Service has no others.
            let names: BTreeSet<String> = match &services {
                Ok(services) => services.iter().map(|service| service.name.clone()).collect(),
                Err(_) => found.labelled.iter().map(|pod| pod.owner.service.clone()).collect(),
            };
            for name in names.iter().filter(|name| is_label_value(name)) {
                found.others.extend(list(&format!("{SERVICE}={name},{DEPLOYMENT_ID}!={deployment_id}")).await?);
            }
            if services.is_ok() || found.needs_services() {
                found.services = Some(services?);
            }
        }
        let decofiles = if found.needs_other_decofiles() { self.decofiles(Some(namespace)).await? } else { Vec::new() };
        Ok(found.choose(&decofiles.into_iter().map(|(_, decofile)| decofile.deployment_id).collect()))
    }

    /// The revisions that have a pod, as (namespace, name).
    pub async fn revisions_with_pods(&self, namespace: Option<&str>) -> Result<Vec<(String, String)>, KubeError> {
        let serving =
            |it: PodItem| Some((it.namespace().into(), it.label(REVISION).filter(|_| !it.is_terminating())?.into()));
        self.pods(namespace, REVISION, serving).await
    }

    /// Every cluster has pods, so a 404 here is a failure and never "no pods".
    async fn pods<U>(
        &self,
        namespace: Option<&str>,
        selector: &str,
        keep: impl FnMut(PodItem) -> Option<U>,
    ) -> Result<Vec<U>, KubeError> {
        self.list(&PODS, namespace, selector, keep).await?.ok_or(KubeError::Status(PODS.listing, StatusCode::NOT_FOUND))
    }
}
