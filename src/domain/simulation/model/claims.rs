//! Whether an event claims a change of the stored copy, which is then no deploy.

use super::{
    Cause, Ending, Kind, Level, Model, PROMPTLY, Publish, Tie, Time, Version,
    decofile::{Change, Period},
};

const DAY: Time = 86_400_000;

/// Whether the copy of this period is under the event's commit, or equal to the event by value.
fn covers(publish: &Publish, period: &Period) -> bool {
    period.copy() == Some(publish.content) || names(publish, period)
}

pub fn names(publish: &Publish, period: &Period) -> bool {
    publish.named_commit().is_some_and(|commit| period.commit() == Some(commit))
}

impl Model {
    /// Whether every worker that judges the change at `now` must find it claimed by this event.
    pub(super) fn must_claim(&self, publish: &Publish, change: &Change, now: Time) -> bool {
        let version = self.version_of(publish);
        let ending = publish.endings.first();
        let stopped_at = ending.filter(|(_, it)| it.is_stopped_by_the_guard()).map(|it| it.0);
        let judged_at = version.map(|version| version.at).or(stopped_at);
        // A copy shares the fate of an event that was judged, so what happens to the event after that does not matter.
        let now = judged_at.map_or(now, |judged_at| now.min(self.known_at(judged_at.max(change.came_at()))));
        // An event that meets another worker's write comes back a moment later.
        let is_known =
            self.calm_for(publish.at, 2 * PROMPTLY) <= now || judged_at.is_some_and(|at| at < change.came_at());
        // A superseded event does not wait for content that a fault has kept from it.
        let is_readable = publish.readable_from <= publish.at && (judged_at.is_some() || !self.may_have_lost_content);
        let has_lapsed = ending.is_some_and(|(at, ending)| {
            let is_crowded_out = *ending == Ending::Superseded && self.may_be_held(publish.at, *at);
            at + DAY <= now || ((*ending == Ending::GaveUp || is_crowded_out) && version.is_none() && *at <= now)
        });
        !matches!(publish.kind, Kind::Rollback { .. })
            && is_known
            && is_readable
            && !has_lapsed
            && change.periods.iter().filter(|period| period.from <= now).all(|period| covers(publish, period))
            && !self.may_have_reached_and_left(publish, now)
            && !self.successors(publish).any(|version| version.at <= now && self.may_end_claims(version))
    }

    /// Whether a worker that judges the change at `now` can find it claimed by this event.
    pub(super) fn may_claim(&self, publish: &Publish, change: &Change, now: Time) -> bool {
        let came_at = change.came_at();
        // A deploy does not replace an event that still waits for its commit.
        let has_version = self.version_of(publish).is_some();
        let next = self.successors(publish).find(|next| has_version || matches!(next.cause, Cause::Event(_)));
        let was_stopped = publish.endings.iter().any(|(_, it)| it.is_stopped_by_the_guard());
        // An event that is refused in the moment in which it is superseded can end either way, and keep its claim.
        let may_have_been_refused = |next: &Version| {
            !has_version && publish.level >= Level::Refuse && self.may_have_had_finding(publish.content, next.at)
        };
        let ends_claim = |next: &Version| self.must_end_claims(next) && !may_have_been_refused(next);
        let was_replaced = !was_stopped && next.is_some_and(|next| next.at < came_at && ends_claim(next));
        let has_lapsed = publish.endings.len() > publish.replays.len()
            && publish.endings.last().is_some_and(|(at, ending)| {
                let never_passed = *ending == Ending::GaveUp && self.version_of(publish).is_none() && !was_stopped;
                self.known_at(at + DAY) < came_at || (never_passed && next.is_none() && self.known_at(*at) <= now)
            });
        publish.at <= now
            && change.periods.iter().any(|period| covers(publish, period))
            && !was_replaced
            && !has_lapsed
            && !self.has_reached_and_left(publish, came_at)
    }

    /// The versions that replaced or superseded the event, oldest first.
    fn successors(&self, publish: &Publish) -> impl Iterator<Item = &Version> {
        let own = self.version_of(publish).map(|version| version.number);
        let (sequence, at) = (publish.sequence, publish.at);
        self.history.versions.iter().filter(move |version| match (version.cause, own) {
            (Cause::Event(other), _) => other > sequence,
            (Cause::Deploy | Cause::Found, Some(own)) => version.number > own,
            (Cause::Deploy | Cause::Found, None) => version.at >= at,
        })
    }

    /// After a deploy, or an event that is tied by `commit`, the Decofile's own order decides.
    fn may_end_claims(&self, version: &Version) -> bool {
        match version.cause {
            Cause::Event(sequence) => self.publish(sequence).is_some_and(|it| matches!(it.tie, Tie::Commit(_))),
            Cause::Deploy | Cause::Found => true,
        }
    }

    /// An event's `commit` ties it to nothing while the Decofile has an inline source.
    fn must_end_claims(&self, version: &Version) -> bool {
        let is_inline = |period: Period| period.state.is_some_and(|state| state.commit.is_none());
        let may_be_untied = matches!(version.cause, Cause::Event(_))
            && self.periods().filter(|period| self.may_be_read(period, version.at)).any(is_inline);
        self.may_end_claims(version) && !may_be_untied
    }

    fn may_have_reached_and_left(&self, publish: &Publish, now: Time) -> bool {
        // Until the workers have read the next copy, they go by the last one that they have read.
        let is_read = |period: &Period| period.copy().is_some() && self.was_seen(period, 0);
        let last_read = self.periods().filter(|it| is_read(it) && self.known_at(it.from) <= publish.at).last();
        let since = last_read.map_or(0, |period| period.from);
        // Equal content that was there before the event, under another commit, is not where the event leads.
        let is_from_before = |period: &Period| {
            let is_elsewhere = period.commit().zip(publish.named_commit()).is_some_and(|(one, other)| one != other);
            is_elsewhere && period.from == since && last_read.is_some()
        };
        let periods = self.periods().filter(|period| period.from >= since && period.from <= now);
        let mut since_reached = periods.skip_while(|period| !covers(publish, period) || is_from_before(period));
        let Some(reached) = since_reached.next() else { return false };
        since_reached.any(|period| !covers(publish, &period) || (names(publish, &reached) && !names(publish, &period)))
    }

    fn has_reached_and_left(&self, publish: &Publish, before: Time) -> bool {
        let is_reached = |period: &Period| {
            let is_its_own = if publish.tie == Tie::Untied { covers(publish, period) } else { names(publish, period) };
            is_its_own && period.copy().is_some() && self.was_seen(period, publish.at.max(publish.readable_from))
        };
        let mut since_reached = self.periods().filter(|period| period.from < before).skip_while(|it| !is_reached(it));
        since_reached.any(|period| period.copy().is_some() && !covers(publish, &period) && self.was_seen(&period, 0))
    }
}
