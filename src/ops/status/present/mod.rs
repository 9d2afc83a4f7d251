//! How one target stands in one cluster now. The record says what is wanted, and the results what became of publishes.

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, time::Duration};

use super::{
    Place,
    backlog::Unfinished,
    decofiles::Listed,
    index::was_tried,
    reader::Read,
    recorded::{Newest, Pods},
    row::{Now, PendingDeploy, Row, State, StoppedDeploy, StoredCopy, deploy_words},
};
use crate::{
    domain::{
        event::{order::Order, reason::Reason},
        gate::{
            controls::Controls,
            hold::{Breadth, Hold, HoldRequest},
            wide_holds::WideHolds,
        },
        site::decofile::source_of_commit,
        time::Millis,
        versions::stored_copy::UnreadCopy,
    },
    ops::rollout::RolloutView,
    wire::{
        proto,
        proto::{Outcome, ResultEvent, SiteSpec},
    },
};

/// The operator's copy can come two minutes after the spec. A deploy that takes longer than this is stuck.
const DEPLOYED_WITHIN: Duration = Duration::from_secs(300);

/// All that is known about one place.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub place: &'a Place,
    pub listed: Listed<'a>,
    pub read: &'a Read,
    /// The number of each event's open letter.
    pub letters: Option<&'a BTreeMap<Order, u64>>,
    /// The newest publish that the cluster has not acknowledged. It may have a result already.
    pub unfinished: Option<Unfinished>,
    pub hold_request: Option<&'a HoldRequest>,
    pub wide_holds: &'a WideHolds,
    pub rollout: Option<&'a (Order, RolloutView)>,
    pub now: Millis,
}

impl<'a> Facts<'a> {
    /// The place's row. `None` if the cluster lacks the Decofile, and no publish to it is open or failing.
    pub fn row(self) -> Option<Row> {
        let now = self.standing()?;
        let newest = self.newest();
        let mut row = match (self.latest_news(), self.settled()) {
            (Some(result), _) => Row::of_result(result.clone()),
            (None, Some(settled)) => Row::of_version(self.place, &settled.version),
            (None, None) => Row::blank(self.place),
        };
        let is_about_newest = |newest: &&Newest| !row.has_result() || newest.order() == Some(row.result.rank().order);
        if let Some(settled) = self.settled().filter(is_about_newest) {
            (row.time, row.live) = (Some(settled.version.at.into()), settled.has_arrived);
            if now.state == Some(State::Live) {
                show_as_delivered(&mut row.result, &settled.pods);
            }
        }
        let last_delivered = self.last_delivered();
        Some(Row { version: newest.map(|newest| (&newest.version).into()), last_delivered, now, ..row })
    }

    /// How the site stands. `None` in the same cases as [`Self::row`].
    pub fn standing(self) -> Option<Now> {
        let (failure, pending, holds) = (self.failure(), self.pending_publish(), self.holds());
        let has_decofile = match self.listed {
            Listed::Present(_) => true,
            Listed::Absent => false,
            Listed::Unknown => {
                self.read.record.as_ref().is_some_and(|record| !record.awaits_decofile)
                    || holds.first().is_some_and(|hold| hold.breadth == Breadth::Site)
            }
        };
        let is_open = self.read.results.last().is_some_and(|result| !result.is_final());
        if !(has_decofile || is_open || failure.is_some() || pending.is_some()) {
            return None;
        }
        let (record, newest) = (self.read.record.as_deref(), self.newest());
        let differs = record.zip(newest).and_then(|(record, it)| record.versions.stored_copy_differs(&it.version));
        let shown = |hold: &Hold| proto::Hold::new(&hold.breadth.around(&self.place.0), hold);
        let has_frozen_redeploy = |hold: &&Hold| {
            record
                .zip(newest)
                .is_some_and(|(record, it)| hold.has_frozen_redeploy(&it.version, record.versions.deployed_at))
        };
        let mut now = Now {
            // Once the pods have caught up with a publish, its letter no longer counts as a failure, but is still open.
            letter: failure.or(self.read.results.last()).and_then(|result| self.letter_of(result)),
            stale_pods: if let Some(Pods::Lack { stale, .. }) = self.pods() { *stale } else { 0 },
            repairs: newest.map_or(0, |newest| newest.repairs),
            repaired_at: newest.and_then(|newest| newest.repaired_at).map(Into::into),
            pending_sequence: pending.map(|publish| publish.sequence.to_string()),
            pending_since: pending.map(|publish| publish.published_at.into()),
            pending_deploy: self.pending_deploy(),
            stopped_deploy: record.and_then(|record| record.stopped_deploy.clone()),
            stored_copy: differs.map(|differs| if differs { StoredCopy::Differs } else { StoredCopy::Same }),
            unsaved_versions: record.map_or(0, |record| record.overdue_versions(self.now)),
            rollout: self
                .rollout
                .filter(|(order, _)| self.newest_publish() <= Some(*order))
                .map(|(_, view)| view.clone()),
            hold: holds.first().map(shown),
            holds: holds.iter().map(shown).collect(),
            held_publishes: record.filter(|_| !holds.is_empty()).map_or(0, |record| record.held_publishes),
            redeployed_under: holds.iter().filter(has_frozen_redeploy).map(|hold| shown(hold).scope).collect(),
            ..Now::default()
        };
        let (failing, stale) = (self.why_failing(&now), self.why_stale(&now));
        now.state = Some(if failure.is_some() || failing.is_some() {
            State::Failing
        } else if stale.is_some() {
            State::Stale
        } else {
            self.calm_state(&now)
        });
        let unread = || self.unread_copy().map(|it| format!("the stored copy cannot be used: {}", it.cause));
        Some(Now { trouble: failing.or(stale).or_else(unread), ..now })
    }

    pub fn newest(self) -> Option<&'a Newest> {
        self.read.record.as_ref()?.newest.as_ref()
    }

    /// The sequence of the newest publish that has reached the pods, also if its result says otherwise or has expired.
    pub fn last_delivered(self) -> Option<String> {
        let arrived = self.newest().filter(|newest| newest.has_arrived).and_then(Newest::order);
        arrived.max(self.read.last_delivered.map(|rank| rank.order)).map(|order| order.sequence.to_string())
    }

    /// The newest version, unless its event is still being delivered.
    fn settled(self) -> Option<&'a Newest> {
        self.newest().filter(|newest| newest.pods != Pods::BeingDelivered)
    }

    fn pods(self) -> Option<&'a Pods> {
        self.newest().map(|newest| &newest.pods)
    }

    /// The order of the newest publish that has made a version or has a result.
    fn newest_publish(self) -> Option<Order> {
        self.newest().and_then(Newest::order).max(self.read.results.last().map(|result| result.rank().order))
    }

    fn letter_of(self, result: &ResultEvent) -> Option<u64> {
        self.letters?.get(&result.rank().order).copied()
    }

    /// The newest publish's result, if the row should show that and not the newest version.
    fn latest_news(self) -> Option<&'a ResultEvent> {
        let result = self.read.results.last()?;
        let Some(settled) = self.settled() else { return Some(result) };
        let order = Some(result.rank().order);
        let is_later = match settled.order() {
            Some(made_by) => order > Some(made_by),
            None => result.finished_at.map(Millis::from) >= Some(settled.version.at),
        };
        let is_news = match result.outcome() {
            _ if settled.order() == order || !result.is_final() => true,
            Outcome::DeadLettered => is_later || self.letter_of(result).is_some(),
            _ => false,
        };
        is_news.then_some(result)
    }

    /// The result of the last publish that was tried, if that is being retried or has an open letter. A newer publish
    /// that only waits, as under a hold, has mended nothing.
    fn failure(self) -> Option<&'a ResultEvent> {
        let tried = self.read.results.iter().rev().find(|result| was_tried(result.outcome()))?;
        let is_failing = match tried.outcome() {
            Outcome::Retrying => true,
            Outcome::DeadLettered => self.letter_of(tried).is_some() && !self.has_caught_up_with(tried),
            _ => false,
        };
        is_failing.then_some(tried)
    }

    fn has_caught_up_with(self, result: &ResultEvent) -> bool {
        self.newest().is_some_and(|it| it.order() == Some(result.rank().order) && matches!(it.pods, Pods::CaughtUp(_)))
    }

    /// A failure that the row's own result does not show.
    fn why_failing(self, now: &Now) -> Option<String> {
        if let Some(stopped) = &now.stopped_deploy {
            return Some(self.stopped_message(stopped));
        }
        if let Some(withdrawal) = self.newest().and_then(|newest| newest.version.withdrawal.as_ref()) {
            return Some(format!("{}. The pods are back on the version before it", withdrawal.message));
        }
        let earlier =
            self.failure().filter(|failure| Some(failure.rank()) != self.latest_news().map(|it| it.rank()))?;
        Some(format!("sequence {} has failed with {}: {}", earlier.sequence, earlier.reason, earlier.message))
    }

    fn stopped_message(self, StoppedDeploy { commit, reason, message, .. }: &StoppedDeploy) -> String {
        let (target, cluster) = self.place;
        let way_past = if reason.parse() == Ok(Reason::InvalidEvent) {
            "Mend the content, and deploy or publish that".into()
        } else {
            format!("If it is meant, run `decocast publish {target} --stored --guard warn --clusters {cluster}`")
        };
        format!("{} was stopped: {}. {way_past}", deploy_words(commit), message.trim_end_matches('.'))
    }

    fn why_stale(self, now: &Now) -> Option<String> {
        if let Some(Pods::Lack { why, .. }) = self.pods() {
            return Some(why.clone());
        }
        // A hold is meant to keep a deploy waiting.
        let deploy = now.pending_deploy.as_ref().filter(|_| now.hold.is_none())?;
        let cause = match (self.unread_copy(), deploy.revision.as_str()) {
            (Some(unread), _) => &unread.cause,
            (None, "") => "the operator has not stored its content",
            (None, _) => "the workers have not judged it",
        };
        (self.now.since(deploy.since.into()) > DEPLOYED_WITHIN)
            .then(|| format!("{} has not reached the pods, because {cause}", deploy.words()))
    }

    fn calm_state(self, now: &Now) -> State {
        let is_deploying = now.pending_deploy.is_some() || self.pods() == Some(&Pods::BeingCompared);
        match self.latest_news() {
            _ if is_deploying => State::Waiting,
            Some(result) if result.is_final() && self.has_caught_up_with(result) => State::Live,
            Some(result) => match result.outcome() {
                Outcome::Delivered => State::Live,
                Outcome::DeadLettered => State::Discarded,
                Outcome::Superseded | Outcome::Skipped => State::Superseded,
                Outcome::Deferred | Outcome::Retrying | Outcome::Unspecified => State::Waiting,
            },
            None if self.settled().is_none() && (now.pending_sequence.is_some() || self.newest().is_some()) => {
                State::Waiting
            }
            None if now.hold.is_some() => State::Held,
            None if self.settled().is_some() => State::Live,
            None => State::NoVersion,
        }
    }

    fn pending_publish(self) -> Option<Unfinished> {
        let last = self.read.results.last();
        let answered =
            last.and_then(|it| Some(Unfinished { published_at: it.published_at?.into(), sequence: it.sequence }));
        self.unfinished.filter(|unfinished| Some(*unfinished) > answered)
    }

    fn spec(self) -> Option<&'a SiteSpec> {
        if let Listed::Present(spec) = self.listed { spec } else { None }
    }

    fn holds(self) -> Vec<Hold> {
        let mut holds = self.read.record.as_ref().map(|record| record.holds.clone()).unwrap_or_default();
        // A new deployment id ends a site's hold, but the record goes on naming the hold until it is next written.
        holds.hold.take_if(|hold| self.spec().is_some_and(|spec| !hold.is_on_deployment(&spec.deployment_id)));
        let wide_holds = self.wide_holds.covering(&self.place.0, self.now);
        holds.in_force(
            &Controls { hold_request: self.hold_request.cloned(), wide_holds, ..Controls::default() },
            None,
            self.now,
        )
    }

    /// The stored copy that could not be read, unless a version has come since and matters more.
    fn unread_copy(self) -> Option<&'a UnreadCopy> {
        let unread = self.read.record.as_ref()?.versions.unread_copy.as_ref();
        unread.filter(|unread| self.newest().is_none_or(|newest| newest.version.at < unread.since))
    }

    fn pending_deploy(self) -> Option<PendingDeploy> {
        let (versions, newest) = (&self.read.record.as_ref()?.versions, self.newest()?);
        let is_unread = |spec: &&SiteSpec| {
            let commit = Some(spec.commit.as_str()).filter(|commit| !commit.is_empty());
            let source = commit.map(source_of_commit).or(spec.inline_source);
            source.is_some_and(|source| !versions.has_met_source(newest.source, source, commit))
        };
        if let Some(spec) = self.spec().filter(is_unread) {
            let since = spec.changed_at.map_or(newest.version.at, Millis::from).into();
            return Some(PendingDeploy { commit: spec.commit.clone(), revision: String::new(), since });
        }
        // If the spec names a branch, the stored copy can change while the spec stays the same.
        if let Some(unread) = self.unread_copy() {
            let commit = self.spec().map(|spec| spec.commit.clone()).unwrap_or_default();
            return Some(PendingDeploy { commit, revision: String::new(), since: unread.since.into() });
        }
        let copy = versions.waiting_deploy()?;
        // A deploy that a hold has kept waiting is not late when it is released.
        let released_at = self.read.record.as_ref()?.holds.last_changed_at().filter(|_| self.holds().is_empty());
        let since = copy.noticed_at.max(released_at.unwrap_or_default()).into();
        Some(PendingDeploy { commit: copy.commit.clone(), revision: copy.revision.clone(), since })
    }
}

/// Shows a live site's result as delivered, since a program that goes by the outcome must see neither a past failure
/// nor a missing outcome there.
fn show_as_delivered(result: &mut ResultEvent, pods: &Pods) {
    if let (Outcome::DeadLettered | Outcome::Superseded, Pods::CaughtUp(message)) = (result.outcome(), pods) {
        let message = format!("caught up after {}: {message}", result.reason);
        let (reason, earlier) = (Reason::NotificationSucceeded.to_string(), std::mem::take(result));
        *result = ResultEvent { reason, message, pods: Vec::new(), pods_omitted: 0, dead_letter: None, ..earlier };
    }
    result.set_outcome(Outcome::Delivered);
}
