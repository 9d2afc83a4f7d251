//! Whether pods are sent a version, or only compared with it.

use super::{
    BREAKS_PAGES, Cause, Ending, HAS_FINDING, Level, Model, Publish, Time, Value, Version, claims::names,
    decofile::Period,
};

/// For this long after the spec changes, the pods' file watchers may load the stored copy.
const FILE_WATCHERS: Time = 300_000;
/// By this long after a stored copy came, the copy has been judged, and repairs no longer pause for it.
const JUDGED: Time = 8000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sending {
    Must,
    /// The answer depends on what the workers have had time to see.
    May,
    MustNot,
}

impl Model {
    pub fn sending(&self, version: &Version, now: Time) -> Sending {
        let by_cause = match version.cause {
            Cause::Event(_) => Sending::Must,
            Cause::Deploy if self.flags.follow_decofiles => Sending::Must,
            Cause::Deploy => Sending::MustNot,
            Cause::Found => self.sending_found(version),
        };
        match self.flags.catch_up.map(|catch_up| version.at + catch_up) {
            None => by_cause,
            Some(_) if by_cause == Sending::MustNot => by_cause,
            // A pod that was there in time is owed the version for as long as trouble keeps it from the pod.
            Some(_) if self.has_failing_pods || self.was_disturbed() => Sending::May,
            Some(_) if self.lacked_decofile_since(version.at) => Sending::May,
            Some(end) if self.known_at(end) < now && !self.may_be_open(version, now) => Sending::MustNot,
            Some(_) => Sending::May,
        }
    }

    /// An event that has no result yet is still being delivered, and `--catch-up` does not cut that short.
    fn may_be_open(&self, version: &Version, now: Time) -> bool {
        let Cause::Event(sequence) = version.cause else { return false };
        self.publish(sequence).is_none_or(|publish| {
            publish.endings.len() <= publish.replays.len()
                || publish.endings.last().is_some_and(|(at, _)| now <= self.known_at(*at))
        })
    }

    /// A `found` version is watched first: it is sent only once a changed copy or a publish is kept off the pods.
    fn sending_found(&self, found: &Version) -> Sending {
        let was_stopped = |publish: &Publish| {
            publish.at > found.at && publish.endings.iter().any(|(_, ending)| *ending == Ending::Refused)
        };
        let has_changed = self.other_copies(found).any(|it| it.from > found.at && self.was_seen(&it, 0));
        // A publish that is still under way may claim the new copy.
        let have_ended = self.history.publishes.iter().all(|publish| publish.endings.len() > publish.replays.len());
        if (has_changed && have_ended) || self.history.publishes.iter().any(was_stopped) {
            Sending::Must
        } else if self.other_copies(found).next().is_some() || !self.history.publishes.is_empty() {
            Sending::May
        } else {
            Sending::MustNot
        }
    }

    /// The periods with another stored copy that the workers may have seen since they found this version.
    fn other_copies(&self, found: &Version) -> impl Iterator<Item = Period> {
        let later = self.periods().filter(|period| period.from >= found.at || self.may_be_read(period, found.at));
        later.filter(|period| period.copy().is_some_and(|copy| copy != found.content))
    }

    pub fn is_sent_only_for_a_publish(&self, version: &Version) -> bool {
        version.cause == Cause::Found && self.other_copies(version).next().is_none()
    }

    /// Whether some publish may have been held or has been dead-lettered. One that merely retried does not count.
    pub fn may_have_stopped_a_publish(&self) -> bool {
        let has_passed =
            |publish: &Publish| matches!(publish.endings.first(), Some((_, Ending::Delivered | Ending::Superseded)));
        !self.history.holds.is_empty() || !self.history.publishes.iter().all(has_passed)
    }

    /// The version with this content that a worker may still take for the newest. `sequence` is that of its event.
    pub fn recently_wanted(&self, sequence: Option<u64>, content: Value, now: Time) -> Option<&Version> {
        let versions = &self.history.versions;
        let is_it = |version: &Version| match version.cause {
            Cause::Event(own) => Some(own) == sequence,
            Cause::Found | Cause::Deploy => sequence.is_none() && version.content == content,
        };
        let index = versions.iter().rposition(is_it)?;
        versions.get(index + 1).is_none_or(|next| self.known_at(next.at) >= now).then(|| &versions[index])
    }

    /// Whether a canary may try this content. `sequence` is that of its event.
    pub fn may_be_on_trial(&self, sequence: Option<u64>, content: Value) -> bool {
        let is_asked_for = match sequence {
            Some(sequence) => self.publish(sequence).is_some_and(|publish| self.may_get_canary(publish.level)),
            None => {
                let is_a_copy = self.periods().any(|period| period.copy() == Some(content));
                is_a_copy && self.may_get_canary(self.flags.guard) && self.flags.follow_decofiles
            }
        };
        let was_accepted = self.history.versions.iter().any(|version| version.content == content);
        is_asked_for && (content != HAS_FINDING || was_accepted)
    }

    /// Whether content that is judged at `level` can have had a canary. At `Auto`, an app must have come or gone.
    pub fn may_get_canary(&self, level: Level) -> bool {
        let has_had_app = || {
            self.history.publishes.iter().any(|publish| publish.content == BREAKS_PAGES)
                || self.periods().any(|period| period.copy() == Some(BREAKS_PAGES))
        };
        level == Level::Canary || (level == Level::Auto && has_had_app())
    }

    pub fn has_had_canary(&self) -> bool {
        self.may_get_canary(self.flags.guard) || self.history.publishes.iter().any(|it| self.may_get_canary(it.level))
    }

    /// Whether the site must be swept every few seconds now, and repaired without a pause.
    pub fn must_watch_files(&self, now: Time) -> bool {
        let Some(period) = self.periods().last() else { return false };
        let Some(state) = period.state.filter(|state| state.copy.is_some()) else { return false };
        let is_held = self.certain_hold().is_some_and(|hold| self.known_at(hold.at) <= now);
        let is_judged = period.from + JUDGED <= now && self.history.holds.is_empty() && !self.was_disturbed();
        state.edited_at > state.created_at && now < state.edited_at + FILE_WATCHERS && (is_held || is_judged)
    }

    /// Whether repairs must pause now, since the spec names a commit that nobody has judged yet.
    pub fn must_pause(&self, version: &Version, now: Time) -> bool {
        let Some(period) = self.periods().last() else { return false };
        let Some(state) = period.state.filter(|state| state.commit.is_some() && state.copy.is_none()) else {
            return false;
        };
        let is_known_commit = self.periods().any(|it| it.from < state.deployed_at && it.commit() == state.commit)
            || self.history.publishes.iter().any(|publish| names(publish, &period));
        self.known_at(state.deployed_at) < now
            && now < state.deployed_at + self.decofile_wait
            && !is_known_commit
            && !self.may_be_open(version, now)
            && self.lost_data_at.is_none()
            && !self.may_be_held(state.deployed_at, now)
            && self.history.versions.iter().all(|version| version.at < state.deployed_at)
    }
}
