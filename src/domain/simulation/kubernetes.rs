//! A model of the API server: one Decofile under an optimistic lock, its pods, and outages.

use std::sync::Arc;

use serde_json::Value;

use super::{workers::WorkerEvent, world::World};
use crate::domain::{
    event::{Content, blocker::Blocker, reason::Reason},
    machine::effect::{LiveSite, NoContent, Patch},
    site::{
        Candidates, SitePods,
        condition::{ObservedCondition, observed_condition},
        decofile::{Decofile, Storage},
    },
    time::Millis,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outage {
    Down,
    Throttled,
    PodsForbidden,
    WritesFail,
}

pub struct Kubernetes {
    pub decofile: Option<Arc<Decofile>>,
    /// The number of its content. The operator is prompt.
    pub stored_copy: u8,
    changed_at: Option<Millis>,
    /// With the time at which it ends.
    outage: Option<(Outage, u64)>,
}

fn new_decofile(uid: u64) -> Decofile {
    Decofile {
        uid: uid.to_string(),
        generation: 1,
        resource_version: uid.to_string(),
        deployment_id: "site".into(),
        commit: None,
        stored_commit: None,
        stored_at: None,
        is_inline: false,
        created_at: None,
        spec_changed_at: None,
        storage: Storage::ConfigMap { name: String::new() },
        conditions: Vec::new(),
    }
}

impl Kubernetes {
    pub fn new() -> Self {
        Self { decofile: Some(Arc::new(new_decofile(0))), stored_copy: 0, changed_at: None, outage: None }
    }

    pub fn end_outage(&mut self) {
        self.outage = None;
    }

    pub fn condition(&self) -> Option<ObservedCondition> {
        observed_condition("Ours", &self.decofile.as_ref()?.conditions)
    }
}

impl World {
    pub fn begin_outage(&mut self, outage: Outage, seconds: u64) {
        let until = self.now + seconds * 1000;
        self.expectations.disturb(until);
        self.expectations.real_failure |= outage != Outage::Throttled;
        self.kubernetes.outage = Some((outage, until));
    }

    pub fn deploy(&mut self, commit: Option<u8>) {
        self.kubernetes.stored_copy = commit.unwrap_or((self.kubernetes.stored_copy + 1) % 3);
        let (id, commit) = (self.new_id(), commit.map(|n| format!("commit{n}")));
        let decofile = match self.kubernetes.decofile.as_deref() {
            Some(old) => {
                Decofile { generation: old.generation + 1, resource_version: id.to_string(), commit, ..old.clone() }
            }
            None => Decofile { commit, created_at: Some(self.server_time()), ..new_decofile(id) },
        };
        let (stored_commit, spec_changed_at) = (decofile.commit.clone(), Some(self.server_time()));
        self.change_decofile(Some(Decofile { stored_commit, spec_changed_at, ..decofile }));
    }

    /// The operator stores other content, and the spec stays as it is.
    pub fn store_copy(&mut self, content: u8) {
        self.kubernetes.stored_copy = content;
        self.expectations.has_bad_files = true;
        self.expectations.real_failure = true;
    }

    pub fn deployed_since(&self, time: Millis) -> bool {
        self.kubernetes.changed_at >= Some(time)
    }

    pub fn delete_decofile(&mut self) {
        self.expectations.was_deleted = true;
        self.change_decofile(None);
    }

    fn change_decofile(&mut self, decofile: Option<Decofile>) {
        self.expectations.disturb(self.now);
        self.kubernetes.changed_at = Some(self.server_time());
        self.kubernetes.decofile = decofile.map(Arc::new);
        self.broadcast(|| WorkerEvent::DecofileSeen);
    }

    pub fn site_pods(&self) -> SitePods {
        let labelled = self.pods.iter().map(|pod| pod.listed()).collect();
        Candidates { namespace: "sites", deployment_id: "a", labelled, others: Vec::new(), services: None }
            .choose(&Default::default())
    }

    /// Fails if there is an outage of everything, or the one that is named.
    fn reach(&self, or: Option<Outage>) -> Result<(), Blocker> {
        match self.kubernetes.outage.filter(|(_, until)| self.now < *until) {
            Some((Outage::Throttled, _)) => Err(Blocker::new(Reason::RateLimited, "Kubernetes answered 429")),
            Some((outage, _)) if outage == Outage::Down || Some(outage) == or => {
                Err(Blocker::new(Reason::KubernetesUnavailable, "Kubernetes fails"))
            }
            _ => Ok(()),
        }
    }

    pub fn read_decofile(&self) -> Result<Option<Arc<Decofile>>, Blocker> {
        self.reach(None).map(|()| self.kubernetes.decofile.clone())
    }

    pub fn read_stored_copy(&self) -> Result<Arc<Content>, NoContent> {
        self.reach(None).map_err(NoContent::Unavailable)?;
        Ok(Arc::new(Content { revision: format!("stored {}", self.kubernetes.stored_copy), ..Content::default() }))
    }

    pub fn read_site(&self) -> Result<LiveSite, Blocker> {
        let decofile = self.read_decofile()?;
        let pods = match decofile {
            Some(_) => self.reach(Some(Outage::PodsForbidden)).map(|()| self.site_pods()),
            None => Ok(SitePods::default()),
        };
        Ok(LiveSite { decofile, pods })
    }

    pub fn write_conditions(
        &mut self,
        worker: usize,
        read: &Decofile,
        conditions: Vec<Value>,
    ) -> Result<Patch, Blocker> {
        self.reach(Some(Outage::WritesFail))?;
        if self.kubernetes.decofile.as_ref().is_none_or(|live| live.resource_version != read.resource_version) {
            return Ok(Patch::Conflict);
        }
        self.tell(|| {
            format!("worker {worker} writes the condition {}: {}", conditions[0]["status"], conditions[0]["message"])
        });
        let (before, resource_version) = (self.kubernetes.condition(), self.new_id().to_string());
        self.kubernetes.decofile = Some(Arc::new(Decofile { conditions, resource_version, ..read.clone() }));
        self.check_condition(before);
        Ok(Patch::Written)
    }
}
