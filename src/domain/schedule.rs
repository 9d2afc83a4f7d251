//! When a worker should try to take a target's lease, going by what its watches have seen.
//!
//! Every worker follows every target this way, and whichever comes first with a free slot gets the lease.

use std::time::Duration;

use super::{
    lease::ObservedLease,
    order::Rank,
    summary::Summary,
    time::{Now, Uptime, earliest},
};

/// The pod watch trails the live lists by a moment, and pods tend to change in groups.
const POD_SETTLING: Duration = Duration::from_millis(100);
/// A claim that changed nothing is tried again after this long, if the target still seems due.
const BETWEEN_CLAIMS: Duration = Duration::from_secs(1);

/// Why a target seems to need a holder. The claim checks it against the stored record.
#[derive(Clone, Copy, Debug)]
pub struct Due {
    pub observed_lease: Option<ObservedLease>,
    /// The checksum of its pods by the watch, if that differs from the record's.
    pub watched_pods: Option<u64>,
    pub decofile_changed: bool,
}

#[derive(Debug)]
pub struct TargetSchedule {
    pub summary: Summary,
    /// Since when the lease has been as it is.
    lease_seen: Uptime,
    /// Since when the watch has seen other pods than the record, and their checksum.
    other_pods: Option<(Uptime, u64)>,
    /// A checksum that a holder has looked into already, under this head. The watch and a live list can differ for good.
    checked_pods: Option<(Option<Rank>, u64)>,
    decofile_changed: bool,
    not_before: Uptime,
}

impl TargetSchedule {
    pub fn new(summary: Summary, now: Uptime) -> Self {
        Self {
            summary,
            lease_seen: now,
            other_pods: None,
            checked_pods: None,
            decofile_changed: false,
            not_before: now,
        }
    }

    pub fn record_changed(&mut self, summary: Summary, now: Uptime) {
        if summary.lease != self.summary.lease {
            self.lease_seen = now;
        }
        self.decofile_changed &= summary.open;
        (self.summary, self.other_pods, self.not_before) = (summary, None, now);
    }

    /// An event that still waits should hear at once that its Decofile has changed.
    pub fn decofile_changed(&mut self) {
        self.decofile_changed = self.summary.open;
    }

    /// When to claim the target. `watched_pods` is the checksum of its pods, once the watch has listed them.
    pub fn claim_at(&mut self, watched_pods: Option<u64>, now: Now) -> Option<Uptime> {
        let summary = &self.summary;
        let is_news = |sum: &u64| {
            *sum != summary.pods.sum
                && self.checked_pods != Some((summary.rank, *sum))
                && summary.serves_new_pods(now.server)
        };
        let since = self.other_pods.map_or(now.local, |(since, _)| since);
        self.other_pods = watched_pods.filter(is_news).map(|sum| (since, sum));
        let at = match summary.lease {
            Some(lease) => self.lease_seen + lease.length(),
            None if self.decofile_changed => now.local,
            None => earliest(
                summary.due_at.map(|at| now.local_time_of(at)),
                self.other_pods.map(|(since, _)| since + POD_SETTLING),
            )?,
        };
        Some(at.max(self.not_before))
    }

    pub fn begin_claim(&mut self, now: Uptime) -> Due {
        self.not_before = now + BETWEEN_CLAIMS;
        Due {
            observed_lease: self
                .summary
                .lease
                .map(|lease| ObservedLease { lease, unchanged_for: now.since(self.lease_seen) }),
            watched_pods: self.other_pods.map(|(_, sum)| sum),
            decofile_changed: self.decofile_changed,
        }
    }

    /// This worker has taken the lease for `due`, so its holder looks into all of that.
    pub fn claimed(&mut self, due: Due) {
        if let Some(sum) = due.watched_pods {
            self.checked_pods = Some((self.summary.rank, sum));
        }
        self.decofile_changed &= !due.decofile_changed;
    }
}
