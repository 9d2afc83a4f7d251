//! What must become a version. An event or a change that makes none needs a reason which the design gives.

use super::{
    BREAKS_PAGES, Cause, Ending, GRACE, Kind, Level, Model, PROMPTLY, Publish, Tie, Time, Version,
    claims::names,
    decofile::{Change, Period},
};
use crate::domain::simulation::judge::{Check, Judge};

/// Beyond this many events under a hold, the oldest are superseded.
const MOST_WAITING: usize = 16;
/// A canary on sound pods takes less than this.
const TRIAL: Time = 15_000;

impl Model {
    /// Judges the final result of an event or of its replay, and adds it to the history.
    pub fn event_ends(&mut self, sequence: u64, ending: Ending, now: Time, judge: &mut Judge) {
        let Some(publish) = self.publish(sequence) else { return };
        if self.lost_data_at.is_none() {
            let (check, holds) = match ending {
                Ending::Delivered => (Check::DeliveredIsAVersion, self.may_be_delivered(publish)),
                Ending::Superseded => (Check::SupersededHasACause, self.may_be_superseded(publish, now)),
                Ending::Refused => (
                    Check::RefusedHasAFinding,
                    (publish.level >= Level::Refuse && self.may_have_had_finding(publish.content, now))
                        || self.base_of(publish).is_some_and(|base| self.may_have_been_undone(base.content, now)),
                ),
                Ending::CanaryFailed => (
                    Check::FailedCanaryBrokePages,
                    self.may_get_canary(publish.level) && (publish.content == BREAKS_PAGES || self.has_odd_pods),
                ),
                Ending::CanaryUndecided | Ending::GaveUp => {
                    (Check::DeadLetterHasACause, self.may_give_up(publish, now))
                }
            };
            judge.require(check, holds, || format!("event {sequence} ends as {ending:?}"));
        }
        self.publish_mut(sequence).into_iter().for_each(|publish| publish.endings.push((now, ending)));
    }

    fn may_be_delivered(&self, publish: &Publish) -> bool {
        let has_nothing_to_undo = matches!(publish.kind, Kind::Rollback { undoes, chosen: false } if !self.history.live.can_undo(undoes, publish.content));
        self.version_of(publish).is_some() || has_nothing_to_undo
    }

    fn may_be_superseded(&self, publish: &Publish, now: Time) -> bool {
        let later = || self.history.publishes.iter().filter(|later| later.sequence > publish.sequence);
        let is_overtaken = later().any(|later| {
            self.version_of(later).is_some() || matches!(later.kind, Kind::Rollback { chosen: false, .. })
        });
        // Only the newest event outlives its message.
        let room = if now >= publish.at + self.near_expiry { 1 } else { MOST_WAITING };
        let is_crowded_out = self.may_be_held(publish.at, now) && later().count() >= room;
        let own = self.version_of(publish);
        let is_deployed_over = self.history.versions.iter().any(|version| match own {
            Some(own) => version.number > own.number,
            None => {
                // Content that cannot be read is not known to be equal.
                (version.content != publish.content || publish.readable_from > publish.at)
                    && self.dates_of(version).is_some_and(|(_, latest)| publish.at + GRACE < latest)
            }
        });
        let since_stored = || self.periods().filter(|period| period.until >= publish.at);
        let is_left = matches!(publish.tie, Tie::Commit(_))
            && since_stored().skip_while(|period| !names(publish, period)).any(|period| !names(publish, &period));
        let is_deleted = since_stored().skip_while(|period| period.state.is_none()).any(|it| it.state.is_none());
        is_overtaken || is_crowded_out || is_deployed_over || is_left || is_deleted
    }

    fn may_give_up(&self, publish: &Publish, now: Time) -> bool {
        let began = publish.replays.get(publish.endings.len().wrapping_sub(1)).map_or(publish.at, |(at, _)| *at);
        let is_missing = |period: Period| match period.state {
            None => true,
            Some(state) => {
                let may_be_deployed_over = state.copy.is_none() && state.edited_at > publish.at + GRACE;
                may_be_deployed_over
                    || matches!(publish.tie, Tie::Commit(own) if state.commit.is_some_and(|it| it != own))
            }
        };
        !self.is_calm(began, now)
            || self.has_failing_pods
            || publish.readable_from > began
            || self.periods().filter(|period| self.may_be_read(period, now)).any(is_missing)
    }

    /// Whether nothing but a fault can keep this event from becoming a version at once.
    pub fn must_pass_at_once(&self, sequence: u64) -> bool {
        let Some(publish) = self.publish(sequence) else { return false };
        let is_sound = publish.content != super::HAS_FINDING
            && self.history.publishes.iter().all(|other| !matches!(other.kind, Kind::Rollback { .. }));
        is_sound
            && !matches!(publish.tie, Tie::Commit(_))
            && !self.has_had_canary()
            && self.history.holds.is_empty()
            && self.lost_data_at.is_none()
    }

    /// Whether this event made no version, and can have written the condition after `version` was made.
    pub fn may_have_failed_after(&self, sequence: u64, version: &Version) -> bool {
        let is_later = |publish: &Publish| match version.cause {
            Cause::Event(own) => own < sequence,
            Cause::Found | Cause::Deploy => publish.endings.iter().any(|(at, _)| *at >= version.at),
        };
        self.publish(sequence).is_some_and(|publish| self.version_of(publish).is_none() && is_later(publish))
            || (version.cause == Cause::Found && self.publish(sequence).is_some())
    }

    /// Once all is at rest, each change of the stored copy that nothing stood in the way of must have become a version.
    pub fn judge_at_rest(&self, now: Time, judge: &mut Judge) {
        let changes = self.changes();
        if changes.last().is_some_and(|change| change.went_at() > now) {
            let has_version = !self.history.versions.is_empty();
            judge.require(Check::SiteIsFound, has_version, || "a site with a stored copy has no version".into());
        }
        if self.lost_data_at.is_some() {
            return;
        }
        for (index, change) in changes.iter().enumerate().skip(1) {
            let is_owed = |due: Time| {
                change.periods.iter().any(|period| period.from <= due && due < period.until)
                    && self.must_be_noticed(change, &changes[..index])
                    && self.must_pass(change, due)
            };
            if is_owed(self.due_at(change).min(now)) || is_owed(now) {
                // An event with equal content that passes meanwhile leaves the change nothing to bring.
                let mut since = self.history.versions.iter().filter(|version| version.at >= change.came_at());
                let is_made = since.any(|version| {
                    version.content == change.content
                        && change.periods.iter().any(|period| self.may_be_read(period, version.at))
                });
                judge.require(Check::DeployIsMade, is_made, || {
                    format!(
                        "the stored copy changed to {} at {} ms, and made no version",
                        change.content,
                        change.came_at()
                    )
                });
            }
        }
    }

    /// When an unclaimed change has been judged at the latest, if it stays current and the site is not held.
    fn due_at(&self, change: &Change) -> Time {
        let trial = if self.may_get_canary(self.flags.guard) { TRIAL } else { 0 };
        let due = self.calm_for(change.came_at(), GRACE + 2 * PROMPTLY + trial);
        let is_steady = change.periods[0].until > due;
        if is_steady { due } else { Time::MAX }
    }

    /// A change back to what the workers saw last is no change to them.
    fn must_be_noticed(&self, change: &Change, earlier: &[Change]) -> bool {
        let last_seen = earlier.iter().rposition(|it| it.periods.iter().any(|period| self.was_seen(period, 0)));
        last_seen.is_some_and(|index| earlier[index..].iter().all(|it| it.content != change.content))
    }

    fn must_pass(&self, change: &Change, due: Time) -> bool {
        let (content, level) = (change.content, self.flags.guard);
        let was_held = self.may_be_held(change.date(), due);
        let is_superseded = self.history.publishes.iter().filter(|publish| publish.at <= due).any(|publish| {
            let is_rollback = matches!(publish.kind, Kind::Rollback { .. });
            // A release goes newest first, and a rollback drops whatever waits.
            let margin = if was_held || is_rollback { 0 } else { GRACE };
            (is_rollback || self.version_of(publish).is_some())
                && publish.at + GRACE > self.earliest_date(change) + 2 * margin
        });
        let may_be_stopped = (level >= Level::Refuse
            && (self.may_have_had_finding(content, change.came_at()) || self.may_have_had_finding(content, due)))
            || (self.may_get_canary(level) && (content == BREAKS_PAGES || self.has_odd_pods));
        !self.may_be_held(due.saturating_sub(GRACE + 2 * PROMPTLY + TRIAL), due)
            && !is_superseded
            && !may_be_stopped
            && !self.history.publishes.iter().any(|publish| self.may_claim(publish, change, due))
    }
}
