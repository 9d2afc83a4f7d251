//! The part of a record that every worker watches, in order to know when the target needs one of them.

use super::{head::Stage, lease::Lease, order::Rank, reason::Cause, record::Record, site::SiteChecksum, time::Millis};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    pub rank: Option<Rank>,
    /// The head has no final result yet.
    pub open: bool,
    pub lease: Option<Lease>,
    pub due_at: Option<Millis>,
    /// `None` when there is no head that could still be sent.
    pub catch_up_until: Option<Millis>,
    pub pods: SiteChecksum,
    pub notified: Option<bool>,
}

impl Summary {
    pub fn of(record: &Record) -> Self {
        let live = record.head.as_ref().filter(|head| head.stage != Stage::Obsolete);
        // A pod that was skipped as unready is no late pod, so it is served also without a catch-up time.
        let awaits_a_pod =
            record.progress.values().any(|pod| pod.last.is_some_and(|last| last.answer.cause == Some(Cause::NotReady)));
        Self {
            rank: record.rank(),
            open: live.is_some_and(|head| !head.has_result()),
            lease: record.lease,
            due_at: record.due_at,
            catch_up_until: live
                .map(|head| if awaits_a_pod { head.catch_up_until.max(head.give_up_at) } else { head.catch_up_until }),
            pods: record.pods.clone(),
            notified: record.notified,
        }
    }

    /// Whether a pod that appeared now would be sent the head.
    pub fn serves_new_pods(&self, now: Millis) -> bool {
        self.open || Some(now) < self.catch_up_until
    }
}
