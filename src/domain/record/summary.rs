//! The part of a record that every worker watches, in order to know when the target needs one of them.

use std::time::Duration;

use super::{
    Record,
    head::{Head, HeadId},
    lease::Lease,
};
use crate::domain::{
    event::order::Rank,
    gate::hold::{self, Hold},
    site::{SiteChecksum, decofile::Decofile},
    time::Millis,
    versions::stored_copy::StoredCopy,
};

/// For this long after a spec changes, the kubelet may hand the new stored copy to the pods' file watchers.
const FILE_WATCHERS_WITHIN: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    /// The rank of the newest event that has passed the gate.
    pub last_event: Option<Rank>,
    pub head: Option<HeadSummary>,
    pub lease: Option<Lease>,
    pub due_at: Option<Millis>,
    pub pods: SiteChecksum,
    pub notified: Option<bool>,
    /// The deployment id of the Decofile that a hold is on.
    pub held_on: Option<String>,
    /// The site's own hold has a time at which it ends by itself.
    pub hold_ends: bool,
    /// The [`hold::checksum`] of the record's copy of the wide holds.
    pub wide_holds: u64,
    /// See [`hold::Holds::due_at`].
    pub holds_due_at: Option<Millis>,
    /// A skipped event waits for the Decofile to appear.
    pub awaits_decofile: bool,
    /// See [`crate::domain::gate::Gate::rollouts_checked`].
    pub rollouts_checked: u64,
    /// The other clusters have yet to be told how some bake stands.
    pub has_unreported_bake: bool,
    /// The [`Decofile::fingerprint`] under which the stored copy was last read.
    pub copy_read_under: Option<u64>,
    /// The stored copy that was last read is not the newest version.
    pub copy_differs: bool,
    /// When the stored copy is to be looked at, even if the Decofile stays as it is.
    pub follow_at: Option<Millis>,
    /// How many versions have yet to be saved.
    pub unsaved: u32,
}

/// The newest version and the pods' state, as far as a sweep needs them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HeadSummary {
    pub id: HeadId,
    /// The head's event has no final result yet.
    pub is_open: bool,
    pub revision: String,
    /// See [`super::sync::Named::checksum`].
    pub named_sum: u64,
    pub stale_pods: u32,
}

impl Summary {
    pub fn of(record: &Record) -> Self {
        let (versions, head, holds) = (&record.versions, record.head.as_ref(), &record.gate.holds);
        let follow_at = match head {
            Some(head) if head.upkeep.is_outdated => Some(Millis(0)),
            _ => versions.waiting_deploy().filter(|copy| !holds.stop_deploy(copy)).map(StoredCopy::due_at),
        };
        Self {
            last_event: versions.last_rank(),
            head: head.map(|head| HeadSummary::of(head, record)),
            lease: record.lease,
            due_at: record.due_at,
            pods: record.pods.clone(),
            notified: record.notified,
            held_on: holds.hold.as_ref().map(|hold| hold.deployment_id.clone()),
            hold_ends: holds.hold.as_ref().is_some_and(|hold| hold.until.is_some()),
            wide_holds: hold::checksum(&holds.wide),
            holds_due_at: holds.due_at(),
            awaits_decofile: holds.kept_until.is_some(),
            rollouts_checked: record.gate.rollouts_checked,
            has_unreported_bake: record.gate.bakes.iter().any(|bake| bake.is_unreported),
            copy_read_under: versions.stored_copy.as_ref().map(|copy| copy.fingerprint),
            copy_differs: head.is_some_and(|head| versions.stored_copy_differs(&head.version) == Some(true)),
            follow_at,
            unsaved: versions.unsaved.len().try_into().unwrap_or(u32::MAX),
        }
    }

    pub fn head_id(&self) -> Option<HeadId> {
        self.head.as_ref().map(|head| head.id)
    }

    pub fn is_open(&self) -> bool {
        self.head.as_ref().is_some_and(|head| head.is_open)
    }

    /// How soon the stored copy of `decofile` is to be looked at. `None` if the record has all that there is to know.
    pub fn follow_in(&self, decofile: &Decofile, now: Millis) -> Option<Duration> {
        if self.copy_read_under != Some(decofile.fingerprint()) {
            return Some(Duration::ZERO);
        }
        self.follow_at.map(|at| at.since(now))
    }

    /// How soon the record must be brought in line with the holds. `wide` are those that cover the site now.
    pub fn reconcile_holds_in(&self, wide: &[Hold], decofile: Option<&Decofile>, now: Millis) -> Option<Duration> {
        let has_work = || {
            let has_changed = decofile.is_some_and(|decofile| self.follow_in(decofile, now).is_some());
            self.lease.is_some() || self.due_at.is_some() || has_changed
        };
        let is_outdated = hold::checksum(wide) != self.wide_holds && (self.wide_holds != 0 || has_work());
        if is_outdated || (self.awaits_decofile && decofile.is_some()) {
            return Some(Duration::ZERO);
        }
        self.holds_due_at.map(|at| at.since(now))
    }

    /// Whether the record must be brought in line with the rollouts that have this checksum.
    pub fn lags_rollouts(&self, checksum: u64) -> bool {
        self.has_unreported_bake || (checksum != 0 && checksum != self.rollouts_checked && self.head.is_some())
    }

    /// Until when the pods' file watchers may load a stored copy that is not the newest version.
    pub fn file_watchers_until(&self, decofile: &Decofile) -> Option<Millis> {
        let may_differ = self.copy_differs || self.copy_read_under? != decofile.fingerprint();
        decofile.changed_at().filter(|_| may_differ && decofile.generation > 1).map(|at| at + FILE_WATCHERS_WITHIN)
    }
}

impl HeadSummary {
    fn of(head: &Head, record: &Record) -> Self {
        Self {
            id: head.id(),
            is_open: !head.has_result(),
            revision: head.version.revision.clone(),
            named_sum: record.progress.values().map(|pod| pod.named_checksum(head)).fold(0, u64::wrapping_add),
            stale_pods: record.stale_pods().try_into().unwrap_or(u32::MAX),
        }
    }
}
