//! Whether the head's content is still wanted, and what the owner does when it is not.

use std::time::Duration;

use super::{
    Owner,
    reporting::{Basis, Report},
};
use crate::domain::{
    event::{Origin, order::Rank, report::EventReport},
    machine::context::Context,
    record::head::{Head, Stage},
    site::{
        condition::observed_condition,
        decofile::{DELETION_GRACE, Decofile},
    },
};

/// How often to look for a deleted Decofile. It is short enough that the owner keeps its lease meanwhile.
const DELETION_POLL: Duration = Duration::from_secs(1);

/// Why the head is served.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wanted {
    ByDecofile,
    /// The Decofile has moved on, so the condition is no longer about the head.
    Pinned,
    /// It is not wanted, except as the way back from a canary.
    OnUnprovenPods,
}

impl Owner {
    /// Says why `head` may be served under this Decofile. If it may not, it has been dealt with.
    pub(super) fn check_wanted(&mut self, head: &Head, decofile: Option<&Decofile>, cx: &Context) -> Option<Wanted> {
        let (event, now) = (&head.event, cx.now.local);
        let rank = event.rank;
        self.deleted_since = decofile.is_none().then(|| self.deleted_since.unwrap_or(now));
        self.record.head_at(rank).into_iter().for_each(|head| head.upkeep.set_aside = false);
        let is_allowed = head.followed.is_none() || cx.config.follow_decofiles;
        let why = |decofile: &Decofile| match &self.record.gate {
            _ if is_allowed && head.is_wanted_by(decofile) => Some(Wanted::ByDecofile),
            gate if gate.is_pinned(rank, decofile) => Some(Wanted::Pinned),
            gate => (head.has_result() && !gate.unproven.is_empty()).then_some(Wanted::OnUnprovenPods),
        };
        if let Some((decofile, wanted)) = decofile.and_then(|decofile| Some((decofile, why(decofile)?))) {
            // A record that has been restored from a backup must not take the pods back in time.
            let observed = observed_condition(&cx.config.condition_type, &decofile.conditions);
            // A baseline that was taken from a pod is from now, whatever its rank.
            let newer = observed.and_then(|it| it.successor_of(event)).filter(|_| event.origin != Origin::Copy);
            let Some(newer) = newer else { return Some(wanted) };
            self.give_up_head(rank, EventReport::superseded(newer));
        } else if head.followed.is_some()
            || decofile.map_or(event.commit.is_empty(), |decofile| decofile.names(&event.commit).is_none())
        {
            self.give_up_head(rank, EventReport::moved_on());
        } else if head.is_open() && self.deleted_since.is_some_and(|since| now < since + DELETION_GRACE) {
            self.pause(rank, DELETION_POLL, cx);
        } else {
            self.set_head_aside(rank);
        }
        None
    }

    /// Stops serving a head for good. If it has no result yet, it gets this one.
    pub(super) fn give_up_head(&mut self, rank: Rank, result: EventReport) {
        (self.serving, self.content) = (None, None);
        match self.record.head_at(rank) {
            Some(head) if head.is_open() => {
                self.reports.queue(Report { result: Some(result), ..Report::about(head, Basis::Decided) });
            }
            Some(head) if head.has_result() => head.advance(Stage::Obsolete),
            _ => {}
        }
    }

    /// Stops serving a head until the Decofile names its commit again.
    fn set_head_aside(&mut self, rank: Rank) {
        let is_expiring = self.keeping_is_due();
        (self.serving, self.content) = (None, None);
        match self.record.head_at(rank) {
            Some(head) if head.is_open() => {
                self.reports
                    .queue(Report { result: Some(EventReport::moved_on()), ..Report::about(head, Basis::OtherCommit) });
            }
            // Content that is not wanted when its event expires is not worth a copy.
            Some(head) if head.has_result() && is_expiring => head.advance(Stage::Obsolete),
            Some(head) if head.has_result() => (head.upkeep.set_aside, self.set_aside) = (true, Some(rank)),
            _ => {}
        }
    }
}
