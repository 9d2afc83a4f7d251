//! A model of the API server and the operator: one Decofile under an optimistic lock, its stored copy, its pods, and
//! outages.

use std::sync::Arc;

use super::{
    chores::Chore,
    contents::{Writer, content, revision},
    model::{DecofileState, Value},
    publishers::sha,
    scenario::Source,
    workers::WorkerEvent,
    world::{Happening, World},
};
use crate::domain::{
    event::{Content, blocker::Blocker, reason::Reason},
    machine::effect::{LiveSite, NoContent, Patch, Trace},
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
    /// Kubernetes answers, and the place that holds the stored copy does not.
    CopyUnreadable,
}

pub struct Kubernetes {
    pub decofile: Option<Arc<Decofile>>,
    /// Counts the changes of the Decofile, those of its condition aside.
    pub changes: u64,
    /// The condition was last written for an event that had not become a version.
    pub condition_is_an_admissions: bool,
    /// What the spec names, or last named.
    source: Source,
    /// What the ConfigMap was made from. The ConfigMap is deleted with its Decofile.
    stored: Option<Source>,
    /// What a pod boots from, or loads: the last content that the ConfigMap had.
    pub file: Value,
    /// The times of the model's [`DecofileState`].
    created_at: u64,
    pub edited_at: u64,
    deployed_at: u64,
    /// The current outage, and the time at which it ends.
    outage: Option<(Outage, u64)>,
}

impl Kubernetes {
    pub fn new() -> Self {
        let (source, outage) = (Source::Commit(0), None);
        Self {
            decofile: None,
            changes: 0,
            condition_is_an_admissions: false,
            source,
            stored: None,
            file: 0,
            created_at: 0,
            edited_at: 0,
            deployed_at: 0,
            outage,
        }
    }

    pub fn end_outage(&mut self) {
        self.outage = None;
    }

    pub fn condition(&self) -> Option<ObservedCondition> {
        observed_condition("Ours", &self.decofile.as_ref()?.conditions)
    }

    pub fn condition_message(&self) -> &str {
        let condition = self.decofile.as_ref().and_then(|decofile| decofile.conditions.first());
        condition.and_then(|condition| condition["message"].as_str()).unwrap_or("")
    }

    fn current_copy(&self) -> Option<Value> {
        let is_current = |stored: &Source| match self.source {
            Source::Commit(_) => *stored == self.source,
            Source::Inline(content) => stored.content() == content,
        };
        self.stored.filter(is_current).map(Source::content)
    }
}

impl World {
    pub fn begin_outage(&mut self, outage: Outage, seconds: u64) {
        let until = self.now + seconds * 1000;
        self.model.disturb(self.now, until);
        self.expectations.real_failure |= outage != Outage::Throttled;
        if outage == Outage::CopyUnreadable {
            self.model.copy_first_failed_at.get_or_insert(self.now);
        }
        self.kubernetes.outage = Some((outage, until));
    }

    /// Kubernetes keeps its times in whole seconds.
    fn this_second(&self) -> (u64, Option<Millis>) {
        let second = self.now / 1000 * 1000;
        (second, Some(Millis(self.clock_offset / 1000 * 1000 + second as i64)))
    }

    pub fn deploy(&mut self, source: Source, lag: u64) {
        if self.kubernetes.decofile.is_some() && self.kubernetes.source == source {
            return;
        }
        // A Decofile that is made again with the same source is no new deploy.
        if std::mem::replace(&mut self.kubernetes.source, source) != source {
            self.kubernetes.deployed_at = self.this_second().0;
        }
        let old = self.kubernetes.decofile.as_deref().cloned().unwrap_or_else(|| self.empty_decofile());
        self.write_spec(Decofile { commit: source.commit().map(sha), is_inline: source.commit().is_none(), ..old });
        match lag {
            0 => self.operator_stores(source),
            _ => self.after(lag * 1000, Happening::OperatorStores(source)),
        }
    }

    fn empty_decofile(&mut self) -> Decofile {
        self.kubernetes.created_at = self.this_second().0;
        Decofile {
            uid: self.new_id().to_string(),
            generation: 0,
            resource_version: String::new(),
            deployment_id: "site".into(),
            commit: None,
            stored_commit: None,
            stored_at: None,
            is_inline: false,
            created_at: self.this_second().1,
            spec_changed_at: None,
            storage: Storage::ConfigMap { name: String::new() },
            conditions: Vec::new(),
        }
    }

    pub fn edit_spec(&mut self) {
        if let Some(old) = self.kubernetes.decofile.as_deref().cloned() {
            self.write_spec(old);
        }
    }

    fn write_spec(&mut self, decofile: Decofile) {
        let (edited_at, spec_changed_at) = self.this_second();
        self.kubernetes.edited_at = edited_at;
        self.change_decofile(Some(Decofile { generation: decofile.generation + 1, spec_changed_at, ..decofile }));
    }

    /// The operator drops its work if the spec has come to name another source meanwhile.
    pub fn operator_stores(&mut self, source: Source) {
        let kubernetes = &mut self.kubernetes;
        let is_needed = kubernetes.source == source && kubernetes.stored != Some(source);
        let Some(old) = kubernetes.decofile.as_deref().filter(|_| is_needed).cloned() else { return };
        (kubernetes.stored, kubernetes.file) = (Some(source), source.content());
        self.tell(|| format!("the operator stores {source:?}"));
        let stored_at = Some(self.new_id().to_string());
        self.change_decofile(Some(Decofile { stored_commit: source.commit().map(sha), stored_at, ..old }));
    }

    pub fn delete_decofile(&mut self) {
        if self.kubernetes.decofile.is_some() {
            (self.expectations.was_deleted, self.kubernetes.stored) = (true, None);
            self.change_decofile(None);
            if self.model.lost_data_at.is_some() {
                // The condition was the last place that knew the order of what NATS had lost.
                self.expect_losses();
            }
            self.broadcast(|| WorkerEvent::Chore(Chore::ReadLetter { after: 0, was_deleted: true }));
        }
    }

    pub fn remake_decofile(&mut self, lag: u64) {
        self.delete_decofile();
        self.deploy(self.kubernetes.source, lag);
    }

    fn change_decofile(&mut self, decofile: Option<Decofile>) {
        let resource_version = self.new_id().to_string();
        self.kubernetes.decofile = decofile.map(|decofile| Arc::new(Decofile { resource_version, ..decofile }));
        let Kubernetes { created_at, edited_at, deployed_at, source, .. } = self.kubernetes;
        let (commit, copy) = (source.commit(), self.kubernetes.current_copy());
        let state = DecofileState { created_at, edited_at, deployed_at, commit, copy };
        self.model.decofile_is(self.now, self.kubernetes.decofile.is_some().then_some(state));
        self.kubernetes.changes += 1;
        self.expectations.decofile_changed_at = self.now;
        self.broadcast(|| WorkerEvent::DecofileSeen);
    }

    pub fn site_pods(&self) -> SitePods {
        let labelled = self.pods.iter().map(|pod| pod.listed()).collect();
        Candidates { namespace: "sites", deployment_id: "a", labelled, others: Vec::new(), services: None }
            .choose(&Default::default())
    }

    /// Fails during an outage of the whole API server, or during the outage `or`.
    fn reach(&self, or: Option<Outage>) -> Result<(), Blocker> {
        match self.kubernetes.outage.filter(|(_, until)| self.now < *until) {
            Some((Outage::Throttled, _)) => Err(Blocker::new(Reason::RateLimited, "Kubernetes answered 429")),
            Some((Outage::CopyUnreadable, _)) if or == Some(Outage::CopyUnreadable) => {
                Err(Blocker::new(Reason::ContentUnavailable, "the stored copy's URL fails"))
            }
            Some((outage, _)) if outage == Outage::Down || Some(outage) == or => {
                Err(Blocker::new(Reason::KubernetesUnavailable, "Kubernetes fails"))
            }
            _ => Ok(()),
        }
    }

    pub fn read_decofile(&self) -> Result<Option<Arc<Decofile>>, Blocker> {
        self.reach(None).map(|()| self.kubernetes.decofile.clone())
    }

    /// `read` is the Decofile as the worker knows it. The worker checks an inline source's copy against the live spec.
    pub fn read_stored_copy(&self, read: &Decofile) -> Result<Arc<Content>, NoContent> {
        self.reach(Some(Outage::CopyUnreadable)).map_err(NoContent::Unavailable)?;
        let stored = self.kubernetes.stored.ok_or(NoContent::Missing("there is no ConfigMap".into()))?;
        if read.is_inline && self.kubernetes.source != Source::Inline(stored.content()) {
            return Err(NoContent::Outdated);
        }
        Ok(content(revision(Writer::Operator, stored.content())))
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
        trace: &Trace,
        read: &Decofile,
        conditions: Vec<serde_json::Value>,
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
        self.kubernetes.condition_is_an_admissions = matches!(trace, Trace::Job(_));
        self.check_condition(before, matches!(trace, Trace::Head(Some(_))));
        Ok(Patch::Written)
    }
}
