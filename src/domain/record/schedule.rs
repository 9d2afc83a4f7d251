//! When a worker should try to take a target's lease, going by what its watches have seen.
//!
//! Every worker follows every target this way, and whichever comes first with a free slot gets the lease.

use std::time::Duration;

use super::{
    head::HeadId,
    lease::{AFTER_DISCONNECT, ObservedLease},
    summary::{HeadSummary, Summary},
};
use crate::domain::{
    fingerprint,
    site::decofile::Decofile,
    time::{Millis, Now, Uptime, earliest},
};

/// The pod watch trails the live lists by a moment, and pods tend to change in groups. So a difference counts only this
/// long after the record was last written.
const POD_SETTLING: Duration = Duration::from_millis(100);
/// A claim that changed nothing is tried again after this long, if the target still seems due.
const BETWEEN_CLAIMS: Duration = Duration::from_secs(1);

/// Why a target seems to need a lease owner. The claim checks it against the stored record.
#[derive(Clone, Copy, Debug)]
pub struct Due {
    pub observed_lease: Option<ObservedLease>,
    /// The checksum of the target's pods as the watch has them, if that differs from the record's.
    pub watched_pods: Option<u64>,
    pub decofile_changed: bool,
    /// The pods are to be compared with the head, by whichever worker has the lease.
    pub compare: bool,
}

#[derive(Debug)]
pub struct TargetSchedule {
    pub summary: Summary,
    /// Since when the lease has been as it is.
    lease_seen: Uptime,
    /// NATS has lost the connection of the worker that the lease names.
    owner_is_gone: bool,
    record_seen: Uptime,
    /// The checksum of the pods by the watch, while it differs from the record's.
    other_pods: Option<u64>,
    /// A checksum that a lease owner has looked into already, under this head. The watch and a live list can differ for
    /// good.
    checked_pods: Option<(Option<HeadId>, u64)>,
    decofile_changed: bool,
    compare: bool,
    /// When this worker first saw the present head.
    head_seen: Uptime,
    decofile: WatchedDecofile,
    /// See [`Summary::file_watchers_until`].
    file_watchers_until: Option<Millis>,
    not_before: Uptime,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum WatchedDecofile {
    NotListedYet,
    Absent,
    Present {
        /// A fingerprint of the UID and the deployment id, which say what the condition is and which the pods are.
        site: u64,
        /// See [`Decofile::source`].
        source: u64,
    },
}

impl TargetSchedule {
    pub fn new(summary: Summary, now: Uptime) -> Self {
        Self {
            summary,
            lease_seen: now,
            owner_is_gone: false,
            record_seen: now,
            other_pods: None,
            checked_pods: None,
            decofile_changed: false,
            compare: false,
            head_seen: now,
            decofile: WatchedDecofile::NotListedYet,
            file_watchers_until: None,
            not_before: now,
        }
    }

    pub fn record_changed(&mut self, summary: Summary, now: Uptime) {
        if summary.lease != self.summary.lease {
            (self.lease_seen, self.owner_is_gone) = (now, false);
        }
        if summary.head_id() != self.summary.head_id() {
            (self.head_seen, self.compare) = (now, false);
        }
        self.decofile_changed &= summary.is_open();
        (self.summary, self.other_pods, self.record_seen, self.not_before) = (summary, None, now, now);
    }

    /// The worker whose lease has stood still for long enough to ask whether it is gone.
    pub fn silent_owner(&self, now: Uptime) -> Option<u64> {
        self.summary.lease?.worker.filter(|_| !self.owner_is_gone && now.since(self.lease_seen) >= AFTER_DISCONNECT / 2)
    }

    pub fn worker_is_gone(&mut self, worker: u64) {
        self.owner_is_gone |= self.summary.lease.is_some_and(|lease| lease.worker == Some(worker));
    }

    /// An event that still waits should hear at once that its Decofile has changed.
    pub fn decofile_changed(&mut self) {
        self.decofile_changed = self.summary.is_open();
    }

    /// Notes the Decofile as the watch has it. When it comes back, or has other pods, they are compared at once.
    pub fn see_decofile(&mut self, decofile: Option<&Decofile>) {
        let present = |it: &Decofile| WatchedDecofile::Present {
            site: fingerprint([&*it.uid, &it.deployment_id]),
            source: it.source(),
        };
        let seen = decofile.map_or(WatchedDecofile::Absent, present);
        let has_changed = match (self.decofile, seen) {
            (WatchedDecofile::NotListedYet, _) | (_, WatchedDecofile::Absent) => false,
            // Another source may end a pause of the repairs, in which the target is due only when the pause runs out.
            (WatchedDecofile::Present { site: before, .. }, WatchedDecofile::Present { site, .. })
                if site == before =>
            {
                self.decofile != seen && self.summary.due_at.is_some()
            }
            _ => true,
        };
        self.compare |= has_changed && self.summary.head.is_some() && !self.summary.is_open();
        self.decofile = seen;
        self.file_watchers_until = decofile.and_then(|decofile| self.summary.file_watchers_until(decofile));
    }

    /// The newest version, if the target has a Decofile.
    pub fn head(&self) -> Option<&HeadSummary> {
        self.summary.head.as_ref().filter(|_| matches!(self.decofile, WatchedDecofile::Present { .. }))
    }

    /// Whether the pods' file watchers may be about to load other content than the newest version.
    pub fn is_swept_often(&self, now: Millis) -> bool {
        Some(now) < self.file_watchers_until
    }

    /// The head that a sweep should check. `None` if it is under half an interval old, since the pods have only just
    /// confirmed it.
    pub fn to_sweep(&self, interval: Duration, now: Now) -> Option<&HeadSummary> {
        self.head().filter(|_| now.local.since(self.head_seen) >= interval / 2)
    }

    /// Takes in what the pods have named, in a sweep for the head with this id. Says whether they are to be compared.
    pub fn swept(&mut self, id: HeadId, named_sum: u64) -> bool {
        self.compare |= self.summary.head.as_ref().is_some_and(|head| head.id == id && head.named_sum != named_sum);
        self.compare
    }

    /// When to claim the target. `watched_pods` is the checksum of its pods, once the watch has listed them.
    pub fn claim_at(&mut self, watched_pods: Option<u64>, now: Now) -> Option<Uptime> {
        let summary = &self.summary;
        let is_news = |sum: &u64| {
            *sum != summary.pods.sum && self.checked_pods != Some((summary.head_id(), *sum)) && summary.head.is_some()
        };
        self.other_pods = watched_pods.filter(is_news);
        let at = match summary.lease {
            _ if self.compare => now.local,
            Some(lease) => self.lease_seen + lease.expires_after(self.owner_is_gone),
            None if self.decofile_changed => now.local,
            None => earliest(
                summary.due_at.map(|at| now.local_time_of(at)),
                self.other_pods.map(|_| self.record_seen + POD_SETTLING),
            )?,
        };
        Some(at.max(self.not_before))
    }

    /// Whether the target would be claimed only to retry what has failed, which can give way to other work.
    pub fn is_only_retrying(&self) -> bool {
        let has_news = self.compare || self.decofile_changed || self.other_pods.is_some();
        self.summary.lease.is_none() && !has_news
    }

    pub fn begin_claim(&mut self, now: Now) -> Due {
        let now = now.local;
        self.not_before = now + BETWEEN_CLAIMS;
        Due {
            observed_lease: self.summary.lease.map(|lease| ObservedLease {
                lease,
                unchanged_for: now.since(self.lease_seen),
                worker_is_gone: self.owner_is_gone,
            }),
            watched_pods: self.other_pods,
            decofile_changed: self.decofile_changed,
            compare: std::mem::take(&mut self.compare),
        }
    }

    pub fn claim_failed(&mut self, due: Due) {
        self.compare |= due.compare;
    }

    /// Notes that this worker has taken the lease for `due`, so that the same causes do not lead to another claim.
    pub fn claimed(&mut self, due: Due) {
        if let Some(sum) = due.watched_pods {
            self.checked_pods = Some((self.summary.head_id(), sum));
        }
        self.decofile_changed &= !due.decofile_changed;
    }
}
