//! What may become a version.

use super::{
    BREAKS_PAGES, Cause, GRACE, Kind, Level, Model, Publish, Stack, Tie, Time, Value, Version, claims::names,
    decofile::Change,
};
use crate::domain::simulation::judge::{Check, Judge};

impl Model {
    /// Judges a version that the workers have just made, and adds it to the history.
    pub fn version_is_made(&mut self, version: Version, judge: &mut Judge) {
        let last = self.history.versions.last().map(|last| last.number);
        judge.require(Check::NumbersRise, last < Some(version.number), || format!("{version:?} follows {last:?}"));
        let mut kind = Kind::Whole;
        match version.cause {
            Cause::Found => {
                self.judge_found(&version, judge);
                // After a restore, what lay between the earlier versions and this one is unknown.
                self.history.live = Stack::default();
            }
            Cause::Deploy => self.judge_deploy(&version, judge),
            Cause::Event(sequence) => {
                let publish = self.publish(sequence).filter(|publish| publish.content == version.content);
                judge.require(Check::VersionHasItsEventsContent, publish.is_some(), || format!("{version:?}"));
                if let Some(publish) = publish {
                    self.judge_event(publish, version.at, judge);
                    kind = publish.kind;
                }
            }
        }
        let history = &mut self.history;
        match kind {
            Kind::Whole => history.rolled_back.clear(),
            Kind::Patch { .. } => {}
            Kind::Rollback { undoes, chosen } => {
                let replaced = history.live.top().map(|top| top.content).filter(|top| *top != version.content);
                history.rolled_back.push(replaced.unwrap_or(undoes));
                history.rolled_back.retain(|content| *content != version.content);
                if chosen {
                    history.live.pop_down_to(version.content);
                } else {
                    history.live.undo(undoes, version.content);
                }
            }
        }
        history.versions.push(version);
        let check = if matches!(kind, Kind::Rollback { .. }) { Check::RollbackPops } else { Check::VersionIsPushed };
        if check == Check::RollbackPops && self.lost_data_at.is_some() {
            // After a loss, a rollback goes by whatever is left of the stack in the store of versions.
            history.live = Stack::linked(&history.versions);
            return;
        }
        let below = history.live.push(version);
        judge.require(check, version.below == below, || format!("{version:?} belongs on top of {below:?}"));
    }

    fn judge_found(&self, version: &Version, judge: &mut Judge) {
        let last = self.history.versions.last();
        let is_first = last.is_none() || self.lost_data_at.is_some();
        judge.require(Check::FoundComesFirst, is_first, || format!("{version:?} follows {last:?}"));
        let change = self.change_behind(version.content, version.at);
        judge.require(Check::CopyIsPresent, change.is_some(), || format!("{version:?} is not the stored copy"));
    }

    fn judge_deploy(&self, version: &Version, judge: &mut Judge) {
        let change = self.change_behind(version.content, version.at);
        judge.require(Check::CopyIsPresent, change.is_some(), || format!("{version:?} is not the stored copy"));
        let changes = self.changes();
        let candidates = self.may_be_behind(version, &changes);
        let mut require = |check: Check, holds: &dyn Fn(&Change) -> bool| {
            judge.require(check, candidates.iter().any(|change| holds(change)), || format!("{version:?}"));
        };
        require(Check::DeployWaitsForAnEvent, &|change| version.at >= change.date() + GRACE);
        if self.lost_data_at.is_none() {
            require(Check::DeployIsAChange, &|change| self.is_new(change, &changes));
            require(Check::DeployIsUnclaimed, &|change| {
                !self.history.publishes.iter().any(|publish| self.must_claim(publish, change, version.at))
            });
            require(Check::DeployIsNotSuperseded, &|change| {
                self.took_over().all(|(publish, _)| publish.at <= self.latest_date(change) + GRACE)
            });
        }
        if !self.history.holds.is_empty() && self.lost_data_at.is_none() {
            let since = self.certain_hold().map(|hold| hold.at);
            require(Check::HoldStopsDeploys, &|change| {
                since.is_none_or(|at| at >= change.came_at() && self.known_at(at) > version.at)
            });
        }
        self.judge_content(version.content, self.flags.guard, judge);
    }

    /// The changes that a worker can have gone by when it made this deploy.
    fn may_be_behind<'a>(&self, version: &Version, changes: &'a [Change]) -> Vec<&'a Change> {
        // A worker that makes a deploy can have read either of two equal changes that came in quick succession.
        let was_there = |change: &&Change| change.periods.iter().any(|period| self.may_be_read(period, version.at));
        let is_equal = |change: &&Change| change.content == version.content;
        // A worker that has missed every change between two equal ones takes them for one.
        let may_be_missed = |change: &Change| !change.periods.iter().any(|period| self.was_seen(period, 0));
        let may_seem_to_last = |index: usize| {
            let between = changes[index..].iter().take_while(|later| !(is_equal(later) && was_there(later)));
            between.filter(|later| !is_equal(later)).all(may_be_missed)
        };
        let lasting = changes.iter().enumerate().filter(|(index, _)| may_seem_to_last(*index));
        lasting.map(|(_, change)| change).filter(is_equal).filter(|it| it.came_at() <= version.at).collect()
    }

    /// A change makes one version at most. The first stored copy is no change once an event has taken over from it.
    fn is_new(&self, change: &Change, changes: &[Change]) -> bool {
        let is_taken = |version: &Version| {
            let could_be_earlier = changes.iter().any(|earlier| {
                earlier.came_at() < change.came_at()
                    && earlier.content == change.content
                    && earlier.periods.iter().any(|period| self.may_be_read(period, version.at))
            });
            matches!(version.cause, Cause::Found | Cause::Deploy)
                && version.content == change.content
                && version.at >= change.came_at()
                && !could_be_earlier
        };
        let is_known = change.periods.len() == 1 || self.was_seen(&change.periods[0], 0);
        let is_original = std::ptr::eq(change, &changes[0]) && change.came_at() == 0 && is_known;
        !is_original && !self.history.versions.iter().any(is_taken)
    }

    fn judge_event(&self, publish: &Publish, now: Time, judge: &mut Judge) {
        let name = || format!("event {} becomes a version", publish.sequence);
        let readable = || self.periods().filter(|period| self.may_be_read(period, now));
        if self.history.live.top().is_none() && publish.level >= Level::Refuse && !publish.is_forced() {
            let is_given_up = self.copy_first_failed_at.is_some_and(|since| since + self.decofile_wait <= now);
            let has_none = is_given_up || readable().any(|period| period.copy().is_none());
            judge.require(Check::FirstPublishHasABaseline, has_none, name);
        }
        if self.lost_data_at.is_some() {
            return;
        }
        let is_in_order = self.took_over().all(|(earlier, _)| earlier.sequence < publish.sequence);
        judge.require(Check::EventsKeepTheirOrder, is_in_order, name);
        if !self.history.holds.is_empty() {
            let is_held = self.certain_hold().is_some_and(|hold| hold.sequence < publish.sequence);
            judge.require(Check::HoldStopsEvents, !is_held || publish.passes_hold, name);
        }
        let is_dropped = self.history.publishes.iter().any(|later| {
            matches!(later.kind, Kind::Rollback { .. })
                && later.sequence > publish.sequence
                && later.endings.first().is_some_and(|(_, ending)| *ending == super::Ending::Delivered)
        });
        judge.require(Check::RollbackDropsWhatWaits, !is_dropped, name);
        let may_be_tied = readable().any(|period| names(publish, &period));
        if let Tie::Commit(_) = publish.tie {
            let may_be_untied = readable().any(|period| period.state.is_some_and(|state| state.commit.is_none()));
            judge.require(Check::EventWaitsForItsCommit, may_be_tied || may_be_untied, name);
        }
        let changes_nothing = self.history.live.top().is_some_and(|top| top.content == publish.content);
        if !(changes_nothing || (may_be_tied && matches!(publish.tie, Tie::Commit(_)))) {
            let undone = self.history.versions.iter().find(|version| {
                version.content != publish.content
                    && self.dates_of(version).is_some_and(|(earliest, _)| publish.at + GRACE < earliest)
            });
            judge.require(Check::EventUndoesNoLaterDeploy, undone.is_none(), || format!("{} after {undone:?}", name()));
        }
        if let Kind::Rollback { undoes, chosen: false } = publish.kind {
            let can_undo = self.history.live.can_undo(undoes, publish.content);
            judge.require(Check::RollbackUndoesWhatTheSiteHad, can_undo || changes_nothing, name);
        }
        if let Some(base) = self.base_of(publish).filter(|_| !publish.is_forced()) {
            let next = self.history.versions.iter().find(|version| version.number > base.number);
            let is_undone = next.is_some_and(|next| self.is_rollback(next))
                && self.history.rolled_back.contains(&base.content)
                && self.history.live.top().is_some_and(|top| ![base.content, publish.content].contains(&top.content));
            judge.require(Check::PatchIsNotBuiltOnUndoneContent, !is_undone, name);
        }
        if !publish.is_forced() && !self.was_just_replaced(publish, now) {
            self.judge_content(publish.content, publish.level, judge);
        }
    }

    /// Whether the event's content was wanted until an older publish passed beside it. Had that publish been superseded
    /// instead, the guard would have compared the content with itself.
    fn was_just_replaced(&self, publish: &Publish, now: Time) -> bool {
        let is_beside = |version: &&Version| {
            let is_publish = matches!(version.cause, Cause::Event(_)) && !self.is_rollback(version);
            is_publish && version.at >= publish.at && self.known_at(version.at) >= now
        };
        let versions = &self.history.versions;
        let beside = versions.iter().rev().take_while(is_beside).count();
        versions.iter().rev().skip(1).take(beside).any(|version| version.content == publish.content)
    }

    /// The earliest and the latest date that a worker can have given a `found` or a `deploy` version.
    pub(super) fn dates_of(&self, version: &Version) -> Option<(Time, Time)> {
        let readable =
            self.periods().filter(|it| self.may_be_read(it, version.at) && it.copy() == Some(version.content));
        let states: Vec<_> = readable.filter_map(|period| period.state).collect();
        let (first, last) = (states.first()?, states.last()?);
        match version.cause {
            Cause::Event(_) => None,
            Cause::Found => Some((first.created_at, last.created_at)),
            Cause::Deploy => {
                let earliest = self.may_be_behind(version, &self.changes()).iter().map(|it| it.date()).min()?;
                Some((earliest.min(first.deployed_at), last.edited_at))
            }
        }
    }

    fn judge_content(&self, content: Value, level: Level, judge: &mut Judge) {
        if level < Level::Refuse || self.lost_data_at.is_some() {
            return;
        }
        let check = if self.history.rolled_back.is_empty() { Check::GuardRefuses } else { Check::RollbackLasts };
        judge
            .require(check, !self.has_finding(content), || format!("content {content} has a finding, and is accepted"));
        let baseline = self.history.live.top().map(|top| top.content);
        // A canary needs a pod that serves the baseline, and the baseline's content for the way back.
        let can_try = !self.has_odd_pods && !self.may_have_lost_content && self.flags.follow_decofiles;
        if level >= Level::Auto && can_try && baseline.is_some_and(|it| it != BREAKS_PAGES) {
            judge.require(Check::CanaryStops, content != BREAKS_PAGES, || {
                "content that breaks pages is accepted".into()
            });
        }
    }
}
