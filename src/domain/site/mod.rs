//! Which pods serve a site.
//!
//! Most carry the Decofile's deployment id. But a Knative Service that has the id can route to a revision whose pods
//! have none, or still have an earlier deployment's.

pub mod answer;
pub mod commit;
pub mod condition;
pub mod decofile;
pub mod knative;
pub mod pod;

use std::collections::BTreeSet;

use super::{
    event::reason::Cause,
    site::{knative::KnativeService, pod::Pod},
};

/// The pods that a Decofile's publishes go to.
#[derive(Clone, Debug, Default)]
pub struct SitePods {
    pub pods: Vec<Pod>,
    pub checksum: SiteChecksum,
}

/// A site's pods in a few bytes. The sum changes when a pod comes, goes, restarts or turns ready, so a pod watch that
/// arrives at another sum than the record has seen something that the last owner did not.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SiteChecksum {
    /// Every pod in these groups is sent the site's content.
    pub groups: Vec<String>,
    /// The groups of the site's Services. Their other pods count in the sum, since they may come to take its traffic.
    pub services: Vec<String>,
    pub sum: u64,
}

impl SiteChecksum {
    pub fn has_groups_of(&self, other: &Self) -> bool {
        self.groups == other.groups && self.services == other.services
    }
}

/// A label by which pods are grouped.
#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Group {
    Id,
    Revision,
    Service,
}

impl Group {
    pub fn name(self, namespace: &str, value: &str) -> String {
        format!("{namespace}/{self}={value}")
    }
}

/// The pods and Services that one lookup has found.
pub struct Candidates<'a> {
    pub namespace: &'a str,
    pub deployment_id: &'a str,
    pub labelled: Vec<Pod>,
    /// Knative's pods with another deployment id or none. The list has at least the pods of `services`.
    pub others: Vec<Pod>,
    /// The Services that have the id. `None` if they were not looked up.
    pub services: Option<Vec<KnativeService>>,
}

impl Candidates<'_> {
    /// False when the labelled pods are serving and there are no others, so that no Service could add any.
    pub fn needs_services(&self) -> bool {
        !self.others.is_empty() || !self.has_serving_pod()
    }

    fn has_serving_pod(&self) -> bool {
        self.labelled.iter().any(|pod| pod.address.is_ok())
    }

    fn routed_others(&self) -> impl Iterator<Item = (&Pod, Route)> {
        let (services, is_asleep) = (self.services.as_deref().unwrap_or_default(), !self.has_serving_pod());
        self.others.iter().filter_map(move |pod| {
            let service = services.iter().find(|service| service.name == pod.owner.service)?;
            let revision = &pod.owner.revision;
            match service.traffic.iter().filter(|(name, _)| name == revision).map(|(_, percent)| *percent).max() {
                Some(1..) => Some((pod, Route::Traffic)),
                Some(_) => Some((pod, Route::Standby)),
                None => {
                    (is_asleep && service.latest_created.as_ref() == Some(revision)).then_some((pod, Route::Standby))
                }
            }
        })
    }

    /// Whether the choice depends on which other Decofiles there are.
    pub fn needs_other_decofiles(&self) -> bool {
        self.routed_others().any(|(pod, _)| pod.deployment_id.is_some())
    }

    /// `other_ids` are the deployment ids of the namespace's Decofiles.
    pub fn choose(self, other_ids: &BTreeSet<String>) -> SitePods {
        let (mut pods, mut groups) = (Vec::new(), BTreeSet::from([Group::Id.name(self.namespace, self.deployment_id)]));
        for (pod, route) in self.routed_others() {
            if pod.deployment_id.as_ref().is_none_or(|id| !other_ids.contains(id)) {
                groups.insert(Group::Revision.name(self.namespace, &pod.owner.revision));
                pods.push(pod.clone());
            } else if route == Route::Traffic && pod.address.is_ok() {
                pods.push(Pod { address: Err(Cause::OtherDecofile), ..pod.clone() });
            }
        }
        let services: BTreeSet<&String> = match &self.services {
            Some(services) => services.iter().map(|service| &service.name).collect(),
            None => self.labelled.iter().map(|pod| &pod.owner.service).filter(|name| !name.is_empty()).collect(),
        };
        let neighbours = self.others.iter().filter(|pod| services.contains(&pod.owner.service));
        let checksum = SiteChecksum {
            groups: groups.into_iter().collect(),
            services: services.iter().map(|name| Group::Service.name(self.namespace, name)).collect(),
            sum: self.labelled.iter().chain(neighbours).map(Pod::checksum).fold(0, u64::wrapping_add),
        };
        pods.extend(self.labelled);
        SitePods { pods, checksum }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Route {
    Traffic,
    /// The pod's revision is reached by a tag alone, or a site without serving pods is about to use it.
    Standby,
}
