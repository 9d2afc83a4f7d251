//! The states that the Decofile has been in, and the changes of its stored copy among them.

use super::{Model, Time, Value};

const WEEK: Time = 7 * 86_400_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DecofileState {
    pub created_at: Time,
    /// When any field of the spec last changed.
    pub edited_at: Time,
    /// When the spec came to name its present source.
    pub deployed_at: Time,
    pub commit: Option<u8>,
    /// The stored copy, if it is current.
    pub copy: Option<Value>,
}

/// One state, for as long as it lasted.
#[derive(Clone, Copy)]
pub struct Period {
    pub from: Time,
    /// `Time::MAX` for the present state.
    pub until: Time,
    pub state: Option<DecofileState>,
}

impl Period {
    pub fn commit(&self) -> Option<u8> {
        self.state?.commit
    }

    pub fn copy(&self) -> Option<Value> {
        self.state?.copy
    }
}

/// A change of the stored copy by value, with each period in which that copy was current, until the next such change.
pub struct Change {
    pub content: Value,
    pub periods: Vec<Period>,
}

impl Change {
    pub fn came_at(&self) -> Time {
        self.periods[0].from
    }

    pub fn went_at(&self) -> Time {
        self.periods[self.periods.len() - 1].until
    }

    fn states(&self) -> impl Iterator<Item = DecofileState> {
        self.periods.iter().filter_map(|period| period.state)
    }

    /// When the spec changed to bring this copy.
    pub fn date(&self) -> Time {
        self.states().next().map_or(0, |state| state.deployed_at)
    }
}

impl Model {
    pub fn decofile_is(&mut self, now: Time, state: Option<DecofileState>) {
        self.timeline.push((now, state));
    }

    pub(super) fn periods(&self) -> impl Iterator<Item = Period> {
        let ends = self.timeline.iter().skip(1).map(|(from, _)| *from).chain([Time::MAX]);
        self.timeline.iter().zip(ends).map(|(&(from, state), until)| Period { from, until, state })
    }

    pub fn lacked_decofile_since(&self, since: Time) -> bool {
        self.periods().any(|period| period.until >= since && period.state.is_none())
    }

    /// Whether a Decofile that came back with its last stored copy would lose a version of this week, if found anew.
    pub fn overrides_stored_copy(&self, now: Time) -> bool {
        let last_copy = self.periods().filter(|period| period.copy().is_some()).last();
        let seen = last_copy.filter(|period| self.was_seen(period, 0)).and_then(|period| period.copy());
        seen.zip(self.history.live.top()).is_some_and(|(copy, top)| copy != top.content && now < top.at + WEEK)
    }

    /// The changes of the stored copy, oldest first.
    pub(super) fn changes(&self) -> Vec<Change> {
        let mut changes: Vec<Change> = Vec::new();
        for period in self.periods() {
            match (period.copy(), changes.last_mut()) {
                (None, _) => {}
                (Some(content), Some(last)) if last.content == content => last.periods.push(period),
                (Some(content), _) => changes.push(Change { content, periods: vec![period] }),
            }
        }
        changes
    }

    /// Whether the workers must have seen this period, by looking at `since` or later.
    pub(super) fn was_seen(&self, period: &Period, since: Time) -> bool {
        self.known_at(period.from.max(since)) < period.until
    }

    /// Whether a worker that acts at `now` can be going by what it read in this period.
    pub(super) fn may_be_read(&self, period: &Period, now: Time) -> bool {
        period.from <= now && (period.until >= now || self.known_at(period.until) >= now)
    }

    /// Kubernetes keeps only the time of the spec's last edit. So a worker that first sees a change after another edit
    /// takes that edit for its date, and this is the latest date that a worker can have given the change.
    pub(super) fn latest_date(&self, change: &Change) -> Time {
        let first_seen = change.periods.iter().find(|period| self.was_seen(period, 0)).or(change.periods.last());
        first_seen.and_then(|period| period.state).map_or(0, |state| state.edited_at)
    }

    /// The earliest date that a worker can have given the change. A worker that does not see the spec go to another
    /// commit and back keeps the date on which the spec first asked for this one.
    pub(super) fn earliest_date(&self, change: &Change) -> Time {
        let commit = change.periods[0].commit();
        let before: Vec<Period> = self.periods().filter(|period| period.until <= change.came_at()).collect();
        let is_awaiting = |period: &&Period| period.commit() == commit && period.copy().is_none();
        let unbroken = before.iter().rev().take_while(|period| is_awaiting(period) || !self.was_seen(period, 0));
        unbroken.filter(is_awaiting).filter_map(|period| Some(period.state?.deployed_at)).fold(change.date(), Time::min)
    }

    /// The change that a `found` or a `deploy` version with this content, made at this time, was taken from.
    pub(super) fn change_behind(&self, content: Value, at: Time) -> Option<Change> {
        let was_there = |change: &Change| change.periods.iter().any(|period| self.may_be_read(period, at));
        self.changes().into_iter().rfind(|change| change.content == content && was_there(change))
    }
}
