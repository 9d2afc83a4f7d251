//! Knative Services and Revisions. A cluster without Knative has none.

use serde::Deserialize;

use super::{
    DEPLOYMENT_ID, Kube, KubeError,
    item::{INJECT, Item, Kind},
    token::PodSpec,
};
use crate::domain::{
    site::{
        knative::{KnativeRevision, KnativeService},
        pod::Token,
    },
    target::is_label_value,
};

pub(super) const SERVICE: &str = "serving.knative.dev/service";
pub(super) const REVISION: &str = "serving.knative.dev/revision";
const ROUTING_STATE: &str = "serving.knative.dev/routingState";

pub const SERVICES: Kind = Kind {
    group: "serving.knative.dev",
    version: "v1",
    name: "Service",
    plural: "services",
    listing: "list Knative Services",
    page: 500,
};
const REVISIONS: Kind = Kind { name: "Revision", plural: "revisions", listing: "list Knative Revisions", ..SERVICES };

pub type ServiceItem = Item<ServiceSpec, ServiceStatus>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ServiceSpec {
    template: Template,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Template {
    spec: PodSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceStatus {
    latest_created_revision_name: Option<String>,
    latest_ready_revision_name: Option<String>,
    traffic: Vec<Traffic>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Traffic {
    revision_name: Option<String>,
    percent: Option<u32>,
}

/// Stands for a part of an object that is not read.
#[derive(Clone, Default, Deserialize)]
struct Ignored {}

impl ServiceItem {
    /// Whether the Service asks the operator for a reload token, and its next revision would have none.
    pub fn would_start_without_token(&self) -> bool {
        let asks = self.metadata.annotations.as_ref().and_then(|all| all.get(INJECT)).is_some_and(|it| it == "true");
        asks && !self.is_terminating() && matches!(self.spec.template.spec.token(), Token::Missing)
    }
}

impl Kube {
    /// The Services that are labelled with `deployment_id`, or all Services if that is `None`.
    pub async fn services(
        &self,
        namespace: Option<&str>,
        deployment_id: Option<&str>,
    ) -> Result<Vec<KnativeService>, KubeError> {
        if deployment_id.is_some_and(|id| !is_label_value(id)) {
            return Ok(Vec::new());
        }
        let selector = deployment_id.map_or_else(String::new, |id| format!("{DEPLOYMENT_ID}={id}"));
        let keep = |item: ServiceItem| {
            let share = |it: &Traffic| Some((it.revision_name.clone()?, it.percent.unwrap_or(100)));
            let traffic = item.status.traffic.iter().filter_map(share).collect();
            Some(KnativeService {
                namespace: item.namespace().into(),
                name: item.name().into(),
                deployment_id: item.label(DEPLOYMENT_ID).map(Into::into),
                traffic,
                latest_ready: item.status.latest_ready_revision_name,
                latest_created: item.status.latest_created_revision_name,
            })
        };
        Ok(self.list(&SERVICES, namespace, &selector, keep).await?.unwrap_or_default())
    }

    pub async fn revisions(&self, namespace: Option<&str>) -> Result<Vec<KnativeRevision>, KubeError> {
        let keep = |item: Item<PodSpec, Ignored>| {
            Some(KnativeRevision {
                namespace: item.namespace().into(),
                name: item.name().into(),
                service: item.label(SERVICE).unwrap_or("").into(),
                deployment_id: item.label(DEPLOYMENT_ID).map(Into::into),
                token: item.spec.token(),
                routable: item.label(ROUTING_STATE).map(|state| state != "reserve"),
                deleted: item.is_terminating(),
            })
        };
        Ok(self.list(&REVISIONS, namespace, "", keep).await?.unwrap_or_default())
    }
}
