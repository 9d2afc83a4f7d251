//! When a worker should try to take a target's lease, going by what its watches have seen.
//!
//! Every worker follows every target this way, and whichever comes first with a free slot gets the lease.

use std::time::Duration;

use super::{
    lease::{AFTER_DISCONNECT, ObservedLease},
    summary::{ContentSummary, Summary},
};
use crate::domain::{
    event::{order::Rank, retention::Retention},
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
    /// The checksum of its pods by the watch, if that differs from the record's.
    pub watched_pods: Option<u64>,
    pub decofile_changed: bool,
    /// The pods are to be compared with the head, by whichever worker has the lease.
    pub compare: bool,
    /// The head's event is about to expire.
    pub keep: bool,
}

#[derive(Debug)]
pub struct TargetSchedule {
    pub summary: Summary,
    /// Since when the lease has been as it is.
    lease_seen: Uptime,
    /// NATS has lost the connection of the worker that it names.
    owner_is_gone: bool,
    record_seen: Uptime,
    /// The checksum of the pods by the watch, while it differs from the record's.
    other_pods: Option<u64>,
    /// A checksum that a lease owner has looked into already, under this head. The watch and a live list can differ for good.
    checked_pods: Option<(Option<Rank>, u64)>,
    decofile_changed: bool,
    compare: bool,
    /// Since when the head has been the one that it is.
    head_seen: Uptime,
    /// Whether that head was wanted when it and the Decofile were last seen together.
    was_wanted: Option<bool>,
    /// Whether it then took no pin for that.
    is_standing: bool,
    /// When to keep the head's content, and how long to wait before another try.
    keep: Option<(Millis, Duration)>,
    keep_not_before: Uptime,
    not_before: Uptime,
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
            was_wanted: None,
            is_standing: false,
            keep: None,
            keep_not_before: now,
            not_before: now,
        }
    }

    pub fn record_changed(&mut self, summary: Summary, now: Uptime) {
        if summary.lease != self.summary.lease {
            (self.lease_seen, self.owner_is_gone) = (now, false);
        }
        if summary.rank != self.summary.rank {
            (self.head_seen, self.was_wanted, self.compare) = (now, None, false);
        }
        self.decofile_changed &= summary.open;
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
        self.decofile_changed = self.summary.open;
    }

    /// Notes the Decofile as the watch has it. When it comes back to the head, the pods are compared at once.
    pub fn see_decofile(&mut self, decofile: Option<&Decofile>) {
        let both = self.summary.content.as_ref().zip(decofile);
        self.is_standing = both.is_some_and(|(content, it)| content.is_wanted_by(it));
        let is_wanted = self.is_standing || both.is_some_and(|(content, it)| content.is_pinned(it));
        // A lease owner also looks when the Decofile leaves a head that was in trouble, so that `status` stops showing that.
        let was_in_trouble =
            self.summary.notified == Some(false) || self.summary.content.as_ref().is_some_and(|it| it.stale_pods > 0);
        let has_changed = self.was_wanted == Some(!is_wanted) && !self.summary.open;
        self.compare |= has_changed && (is_wanted || (was_in_trouble && self.summary.content.is_some()));
        self.was_wanted = Some(is_wanted);
    }

    /// `None` if the streams have no age limit.
    pub fn see_retention(&mut self, retention: Option<Retention>) {
        let since = self.summary.content.as_ref().and_then(|content| content.only_in_stream_since);
        let keep = retention.zip(since).map(|(retention, since)| (retention.keep_at(since), retention.between_tries()));
        self.keep = keep.filter(|(at, _)| self.summary.serves_new_pods(*at));
    }

    fn keep_at(&self, now: Now) -> Option<Uptime> {
        let (at, _) = self.keep.filter(|_| self.summary.serves_new_pods(now.server))?;
        Some(now.local_time_of(at).max(self.keep_not_before))
    }

    /// Whether the Decofile stands for the head, even if its catch-up time is over.
    pub fn has_standing_head(&self) -> bool {
        self.was_wanted == Some(true) && self.is_standing
    }

    /// The content that the pods are kept on now, if any.
    pub fn wanted(&self, now: Millis) -> Option<&ContentSummary> {
        self.summary.content.as_ref().filter(|_| self.was_wanted == Some(true) && self.summary.serves_new_pods(now))
    }

    /// What to sweep for. Pods that were sent a publish under half an interval ago have only just confirmed it.
    pub fn to_sweep(&self, interval: Duration, now: Now) -> Option<&ContentSummary> {
        self.wanted(now.server).filter(|_| now.local.since(self.head_seen) >= interval / 2)
    }

    /// Takes in what the pods have named, in a sweep for the head of this rank. Says whether they are to be compared.
    pub fn swept(&mut self, rank: Option<Rank>, named_sum: u64) -> bool {
        let is_news = self.summary.content.as_ref().is_some_and(|content| content.named_sum != named_sum);
        self.compare |= is_news && self.summary.rank == rank;
        self.compare
    }

    /// When to claim the target. `watched_pods` is the checksum of its pods, once the watch has listed them.
    pub fn claim_at(&mut self, watched_pods: Option<u64>, now: Now) -> Option<Uptime> {
        let summary = &self.summary;
        let is_news = |sum: &u64| {
            *sum != summary.pods.sum
                && self.checked_pods != Some((summary.rank, *sum))
                && summary.serves_new_pods(now.server)
        };
        self.other_pods = watched_pods.filter(is_news);
        let at = match summary.lease {
            _ if self.compare => now.local,
            Some(lease) => self.lease_seen + lease.expires_after(self.owner_is_gone),
            None if self.decofile_changed => now.local,
            None => earliest(
                earliest(summary.due_at.map(|at| now.local_time_of(at)), self.keep_at(now)),
                self.other_pods.map(|_| self.record_seen + POD_SETTLING),
            )?,
        };
        Some(at.max(self.not_before))
    }

    /// Whether it would be claimed only to try again what has failed, which can give way to other work.
    pub fn is_only_retrying(&self) -> bool {
        let has_news = self.compare || self.decofile_changed || self.other_pods.is_some();
        self.summary.lease.is_none() && !has_news
    }

    pub fn begin_claim(&mut self, now: Now) -> Due {
        let keep = self.summary.lease.is_none() && self.keep_at(now).is_some_and(|at| at <= now.local);
        let now = now.local;
        if keep && let Some((_, between_tries)) = self.keep {
            self.keep_not_before = now + between_tries;
        }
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
            keep,
        }
    }

    pub fn claim_failed(&mut self, due: Due) {
        self.compare |= due.compare;
    }

    /// This worker has taken the lease for `due`, so its owner looks into all of that.
    pub fn claimed(&mut self, due: Due) {
        if let Some(sum) = due.watched_pods {
            self.checked_pods = Some((self.summary.rank, sum));
        }
        self.decofile_changed &= !due.decofile_changed;
    }
}
