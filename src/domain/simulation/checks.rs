//! The guarantees of `docs/guarantees.md`, as checks on the models. What is wanted comes from [`super::model`].

use super::{
    contents::value_of,
    judge::Check,
    model::{Cause, Ending, PROMPTLY, Sending, Value, Version},
    nats::name,
    pods::{Behavior, PODS, SimPod, Stamp, stamp},
    workers::Call,
    world::{Happening, World},
};
use crate::domain::{
    event::{
        Event,
        order::Rank,
        reason::{Outcome, Reason},
    },
    machine::effect::{EventResult, Trace},
    site::condition::ObservedCondition,
};

/// A pod may take this long to finish what it was doing before its behaviour changed.
const POD_RECOVERY: u64 = 30_000;
/// A pod whose file watcher loads a stored copy that is not wanted is repaired within this long.
pub const FILE_WATCHER_REPAIR: u64 = 5000;
/// The content of the publish that ends each scenario.
pub const LAST_CONTENT: Value = 9;

/// What the scenario has done so far that excuses a delay or a False condition.
#[derive(Default)]
pub struct Expectations {
    /// Something has failed in another way than with a 429, or the guard may have had something to stop.
    pub real_failure: bool,
    pub was_deleted: bool,
    pub decofile_changed_at: u64,
    pub files_loaded: u32,
    /// A worker has been held up for so long that NATS may have given its events to others, which it cannot know.
    pub has_late_worker: bool,
    /// A found version has been sent, which only a publish that is then stopped can explain.
    pub awaits_stopped_publish: bool,
}

impl World {
    /// After a loss, only what the condition names is sure to outrank the events that come back.
    pub fn expect_losses(&mut self) {
        self.expectations.awaits_stopped_publish = false;
        let named = self.kubernetes.condition().filter(|it| it.head == it.order);
        let named = named.and_then(|it| Some((it.published_at?, it.order?.sequence)));
        // The condition of a site that has had no event outranks none.
        let named = named.filter(|(_, sequence)| *sequence > 0);
        for pod in &mut self.pods {
            (pod.newest_sent, pod.newest_version) = (pod.newest_sent.min(named), 0);
        }
    }

    fn has_lost_data(&self) -> bool {
        self.model.lost_data_at.is_some()
    }

    fn stamp_of(&self, sequence: u64) -> Stamp {
        (self.nats.events[sequence as usize - 1].time, sequence)
    }

    /// The newest version, if the site has a Decofile and its pods must be sent that version.
    fn sent_version(&self) -> Option<Version> {
        let top = self.model.history.live.top().filter(|_| self.kubernetes.decofile.is_some())?;
        (self.model.sending(top, self.now) == Sending::Must).then_some(*top)
    }
}

/// Guarantee 1: nothing is lost.
impl World {
    pub fn check_acknowledged(&mut self, rank: Rank) {
        let has_result = self.nats.final_result(rank).is_some();
        self.judge.require(Check::ResultComesBeforeAck, has_result, || name(rank));
    }

    pub fn check_final_result(&mut self, result: &EventResult) {
        let (rank, reason) = (result.event.rank, result.report.reason);
        let ending = match (result.report.outcome(), reason) {
            (Outcome::Delivered, _) => Ending::Delivered,
            (Outcome::Superseded, _) => Ending::Superseded,
            (_, Reason::ContentRefused) => Ending::Refused,
            (_, Reason::CanaryFailed) => Ending::CanaryFailed,
            (_, Reason::CanaryUndecided) => Ending::CanaryUndecided,
            _ => Ending::GaveUp,
        };
        self.model.event_ends(rank.order.sequence, ending, self.now, &mut self.judge);
        if result.report.outcome() == Outcome::DeadLettered {
            let has_letter = self.nats.letters.iter().any(|letter| letter.result.event.rank == rank);
            self.judge.require(Check::LetterComesBeforeResult, has_letter, || name(rank));
        } else if ending == Ending::Delivered
            && self.model.version_made_by(rank.order.sequence).is_some_and(|it| self.model.lost_data_at < Some(it.at))
        {
            self.check_success(rank.order.sequence, "the result");
        }
    }

    /// The stream keeps only the first final result, but a plain subscriber hears them all.
    pub fn check_repeated_result(&mut self, rank: Rank, first: Outcome, again: Outcome) {
        let is_excused = self.model.was_disturbed() || self.expectations.was_deleted;
        self.judge.require(Check::RepeatedResultIsTheSame, first == again || is_excused, || {
            format!("{} is announced as {}, and then as {}", name(rank), first.label(), again.label())
        });
    }

    /// A letter closes only when its event has ended otherwise, has been replayed, or a later one has been delivered.
    pub fn check_closed_letter(&mut self, number: u64) {
        let rank = self.nats.letters[number as usize - 1].result.event.rank;
        let taken_back = self.nats.final_result(rank).is_some_and(|it| it.report.outcome() != Outcome::DeadLettered);
        let replayed = self.nats.final_result(rank.next_replay()).is_some();
        let own = self.stamp_of(rank.order.sequence);
        let overtaken = self.pods.iter().any(|pod| pod.confirmed.last() >= Some(&own) || pod.since > 0);
        self.judge.require(Check::ClosedLetterLosesNothing, taken_back || replayed || overtaken, || {
            format!("letter {number} is closed, and its event is lost")
        });
    }

    /// The janitor closes a letter only if the site has been without a Decofile since the letter's event was stored.
    pub fn check_orphaned_letter(&mut self, number: u64) {
        let rank = self.nats.letters[number as usize - 1].result.event.rank;
        let stored_at = self.nats.events[rank.order.sequence as usize - 1].stored_at;
        self.judge.require(Check::JanitorClosesOnlyOrphans, self.model.lacked_decofile_since(stored_at), || name(rank));
    }

    /// A record must not take with it a version that is not in the store.
    pub fn check_removal(&mut self) {
        let unlogged = self.model.history.versions.iter().find(|it| !self.nats.versions.log.contains_key(&it.number));
        if !self.has_lost_data() {
            self.judge.require(Check::RemovalLosesNothing, unlogged.is_none(), || format!("it loses {unlogged:?}"));
            let overrides = self.model.overrides_stored_copy(self.now);
            self.judge
                .require(Check::RemovalUndoesNothing, !overrides, || "the stored copy is not what is wanted".into());
        }
    }

    pub fn check_at_rest(&mut self) {
        let has_lost_data = self.has_lost_data();
        for event in &self.nats.events {
            // The record keeps the event that outlives its message under a hold.
            let is_carried_on = event.has_expired(self.now)
                && (has_lost_data || event.hold_request().is_some() || self.nats.final_result(event.rank).is_some());
            self.judge.require(Check::EveryEventEnds, event.acked || is_carried_on, || name(event.rank));
        }
        for letter in self.nats.letters.iter().filter(|letter| letter.open && !has_lost_data) {
            let rank = letter.result.event.rank;
            let outcome = self.nats.final_result(rank).map(|result| result.report.outcome());
            let has_its_result = outcome == Some(Outcome::DeadLettered)
                || (outcome == Some(Outcome::Superseded) && self.expectations.has_late_worker);
            self.judge.require(Check::OpenLetterHasItsResult, has_its_result, || name(rank));
        }
        let busy =
            self.nats.record.as_ref().is_some_and(|(_, record)| record.lease.is_some() || record.due_at.is_some());
        let is_idle = !busy && self.workers.iter().all(|worker| worker.is_idle());
        let is_at_rest = is_idle || self.has_lost_wanted_content();
        self.judge.require(Check::WorkersComeToRest, is_at_rest, || "the target is left leased or due".into());
        if self.expectations.awaits_stopped_publish {
            let is_explained = self.model.may_have_stopped_a_publish();
            self.judge.require(Check::WatchedVersionIsNotSent, is_explained, || "every publish has passed".into());
        }
        self.model.judge_at_rest(self.now, &mut self.judge);
        self.check_store();
        self.check_pods_ended_on_the_newest();
    }

    fn check_store(&mut self) {
        let (store, history) = (&self.nats.versions, &self.model.history);
        for version in history.versions.iter().filter(|version| self.model.lost_data_at < Some(version.at)) {
            let logged = store.log.get(&version.number).filter(|logged| logged.below == version.below);
            self.judge.require(Check::EveryVersionIsLogged, logged.is_some(), || format!("{version:?}"));
            // The operator may replace a stored copy that could not be saved at once.
            if matches!(version.cause, Cause::Event(_)) || !self.model.was_disturbed() {
                let is_saved = logged.is_some_and(|logged| store.contents.contains(&logged.revision));
                self.judge.require(Check::EveryContentIsSaved, is_saved, || format!("{version:?}"));
            }
        }
    }
}

/// Guarantees 2 and 7: the newest wins, and stopped content stays off the pods.
impl World {
    /// A worker that has been cut off may still ask a pod a question beside the next owner's upload.
    pub fn check_request(&mut self, index: usize, call: Call, is_upload: bool) {
        let mut in_flight = std::mem::take(&mut self.pods[index].in_flight);
        in_flight.retain(|(other, _)| self.is_awaited(*other));
        let collides = |(other, uploads): &(Call, bool)| other.worker == call.worker || (is_upload && *uploads);
        self.judge
            .require(Check::OneRequestInFlight, !in_flight.iter().any(collides), || format!("pod {index} has two"));
        // The next owner counts the upload of a worker that it takes for dead as abandoned.
        in_flight.push((call, is_upload && !self.is_cut_off(call.worker)));
        self.pods[index].in_flight = in_flight;
    }

    /// `event` is the one that the content is sent for, if there is one.
    pub fn check_upload(&mut self, index: usize, trace: &Trace, event: Option<&Event>, revision: &str) {
        let (sequence, now) = (event.map(|event| event.rank.order.sequence), self.now);
        let is_trial = self.model.may_be_on_trial(sequence, value_of(revision));
        let version = self.model.recently_wanted(sequence, value_of(revision), now).copied();
        self.judge.require(Check::OnlyVersionsAreSent, is_trial || version.is_some(), || revision.into());
        // The way back from a canary is the one exception to the order.
        // An event whose version NATS has lost may be on trial again.
        let is_tried = |version: &Version| is_trial && (event.is_none() || Some(version.at) <= self.model.lost_data_at);
        let (version, pod) = (version.filter(|version| !is_tried(version)), &mut self.pods[index]);
        pod.has_had_canary |= version.is_none();
        let Some(version) = version else { return };
        self.judge.require(Check::NoOlderVersionIsSent, version.number >= pod.newest_version, || revision.into());
        pod.newest_version = version.number;
        if let Some(sent) = event.map(stamp) {
            self.judge.require(Check::NoOlderEventIsSent, Some(sent) >= pod.newest_sent, || revision.into());
            pod.newest_sent = Some(sent);
        }
        // `--catch-up` does not cut short a delivery that lacks only its second revision.
        let is_second =
            self.model.flags.catch_up.is_some() && revision.ends_with(".2") && pod.value() == version.content;
        let is_way_back = self.model.has_had_canary();
        self.judge.require(
            Check::WatchedVersionIsNotSent,
            is_way_back || is_second || self.model.sending(&version, now) != Sending::MustNot,
            || format!("{version:?} is to be compared only"),
        );
        self.expectations.awaits_stopped_publish |= !is_way_back && self.model.is_sent_only_for_a_publish(&version);
        if matches!(trace, Trace::Repair(_)) && !is_way_back {
            let is_paused = self.model.must_pause(&version, now);
            self.judge.require(Check::RepairsPause, !is_paused, || format!("pod {index} is repaired"));
        }
    }

    /// A pod that has confirmed the newest version must still serve it, whatever reached it late, and without a sweep.
    pub fn check_pods_ended_on_the_newest(&mut self) {
        let Some(top) = self.sent_version().filter(|_| !self.has_lost_data()) else { return };
        for (index, pod) in self.pods.iter().enumerate() {
            let check = match top.cause {
                Cause::Event(sequence) => {
                    let endings = self.model.publish(sequence).map_or(&[][..], |publish| &publish.endings);
                    let is_delivered = endings.last().is_some_and(|(_, ending)| *ending == Ending::Delivered);
                    let may_keep_a_canary = pod.has_misbehaved && pod.has_had_canary;
                    let is_untroubled =
                        pod.refused < Some(self.stamp_of(sequence)) && !pod.loaded_file && !may_keep_a_canary;
                    (is_delivered && is_untroubled).then_some(Check::DeliveryLasts)
                }
                Cause::Deploy => {
                    let is_untroubled = !pod.has_misbehaved && pod.loaded_at < top.at;
                    is_untroubled.then_some(Check::DeployReachesPods)
                }
                Cause::Found => None,
            };
            if let Some(check) = check {
                self.judge.require(check, pod.value() == top.content, || {
                    format!("pod {index} ends on {}, and not on {top:?}", pod.serves)
                });
            }
        }
    }

    pub fn check_no_pod_is_left_unproven(&mut self) {
        // Without the record, nobody knows of a canary's pod, and without the Decofile nobody can find it.
        if self.has_lost_data() || self.kubernetes.decofile.is_none() || !self.model.has_had_canary() {
            return;
        }
        for pod in self.pods.iter().filter(|pod| !pod.loaded_file) {
            let was_accepted = self.model.history.versions.iter().any(|version| version.content == pod.value());
            self.judge.require(Check::NoPodIsLeftUnproven, was_accepted, || format!("a pod serves {}", pod.serves));
        }
    }

    /// The second revision must reach each pod that has always taken content, whatever became of the workers.
    pub fn check_routes_are_mended(&mut self) {
        if self.has_lost_data() || self.expectations.was_deleted || self.model.may_have_lost_content {
            return;
        }
        // A deploy that is not followed is delivered by someone else, and nothing may be sent over it.
        let is_ours_to_send = |top: &&Version| top.cause != Cause::Deploy || self.model.flags.follow_decofiles;
        let wanted = self.model.history.live.top().filter(is_ours_to_send).map(|top| top.content);
        let is_owed = |pod: &&SimPod| Some(pod.value()) == wanted && !pod.loaded_file && !pod.has_unrepaired_load;
        for pod in self.pods.iter().filter(is_owed).filter(|pod| !pod.has_misbehaved) {
            self.judge.require(Check::RoutesAreMended, !pod.has_stale_routes(), || format!("at {}", pod.serves));
        }
    }

    pub fn check_last_publish_is_live(&mut self) {
        let Some(rank) = self.nats.events.last().map(|event| event.rank) else { return };
        let outcome = self.nats.final_result(rank).map(|it| it.report.outcome());
        let served: Vec<Value> = self.pods.iter().map(SimPod::value).collect();
        let condition = self.kubernetes.condition().map(|it| (it.notified, it.order));
        let is_live = outcome == Some(Outcome::Delivered)
            && served == [LAST_CONTENT; PODS]
            && condition == Some((true, Some(rank.order)));
        self.judge.require(Check::LastPublishIsLive, is_live, || format!("{outcome:?}, {served:?}, {condition:?}"));
    }
}

/// Guarantee 3: trouble stays local.
impl World {
    /// While only pods misbehave, a publish must reach the healthy ones at once.
    pub fn expect_prompt_delivery(&mut self, sequence: u64) {
        if self.kubernetes.decofile.is_some() && self.model.must_pass_at_once(sequence) {
            self.after(PROMPTLY, Happening::CheckPrompt { sequence, since: self.now });
        }
    }

    pub fn check_prompt_delivery(&mut self, sequence: u64, since: u64) {
        let is_healthy = |pod: &&SimPod| {
            pod.behavior == Behavior::Healthy && (pod.changed_at == 0 || pod.changed_at + POD_RECOVERY < since)
        };
        // Pods that hang can take up the whole of --fanout.
        let troubled = PODS - self.pods.iter().filter(is_healthy).count();
        let is_calm = self.model.known_at(since) <= self.now && self.expectations.decofile_changed_at < since;
        if is_calm && troubled < self.config.fanout && self.model.must_pass_at_once(sequence) {
            let sent = Some(self.stamp_of(sequence));
            let reached = self.pods.iter().filter(is_healthy).all(|pod| pod.newest_sent >= sent);
            self.judge.require(Check::HealthyPodsDoNotWait, reached, || format!("event {sequence} is late"));
        }
    }
}

/// Guarantee 4: the status is true.
impl World {
    pub fn check_condition(&mut self, before: Option<ObservedCondition>, is_about_event: bool) {
        let Some(ObservedCondition { notified, order: Some(order), published_at, .. }) = self.kubernetes.condition()
        else {
            return;
        };
        // A restored NATS hands out sequences again, so only the times tell which of two events that took over is
        // newer.
        let is_later =
            self.has_lost_data() && before.is_some_and(|it| it.published_at < published_at || it.head != it.order);
        let is_in_order = before.and_then(|it| it.order) <= Some(order) || is_later;
        self.judge.require(Check::ConditionKeepsItsOrder, is_in_order, || format!("it names {order} after {before:?}"));
        if !notified {
            let has_cause = self.expectations.real_failure;
            self.judge.require(Check::FalseConditionHasACause, has_cause, || "nothing failed but with a 429".into());
        } else if is_about_event {
            self.check_success(order.sequence, "the condition");
        } else {
            let versions = || self.model.history.versions.iter().filter(|it| !matches!(it.cause, Cause::Event(_)));
            let has_it = |pod: &SimPod, version: &Version| {
                pod.since > 0
                    || self.is_past_catch_up(pod, version.at)
                    || pod.confirmed_values.contains(&version.content)
            };
            // No pod is owed a version that was only watched for the whole of `--catch-up`.
            let is_owed_to_none = |version: &Version| {
                version.cause == Cause::Found && self.model.flags.catch_up.is_some_and(|it| self.now >= version.at + it)
            };
            let is_confirmed =
                versions().any(|version| is_owed_to_none(version) || self.pods.iter().all(|pod| has_it(pod, version)));
            self.judge.require(Check::DeploysSuccessIsConfirmed, is_confirmed, || "the condition is True".into());
        }
    }

    /// Whether `--catch-up` is over for content that is as old as `since`, and the pod has started again meanwhile or
    /// could not be listed in all that time.
    fn is_past_catch_up(&self, pod: &SimPod, since: u64) -> bool {
        let end = self.model.flags.catch_up.map(|catch_up| since + catch_up).filter(|end| self.now >= *end);
        end.is_some_and(|end| pod.loaded_at > since || self.model.known_at(since) > end)
    }

    /// Every pod that existed when the event was published must have confirmed it.
    fn check_success(&mut self, sequence: u64, claimant: &str) {
        let (published, stamp) = (self.nats.events[sequence as usize - 1].stored_at, self.stamp_of(sequence));
        let is_excused = |pod: &SimPod| pod.since >= published.max(1) || self.is_past_catch_up(pod, published);
        let confirmed = self.pods.iter().all(|pod| is_excused(pod) || pod.confirmed.contains(&stamp));
        self.judge.require(Check::SuccessIsConfirmed, confirmed, || {
            format!("{claimant} claims event {sequence} for a pod that never confirmed it")
        });
    }
}

/// Guarantee 6: it stays live.
impl World {
    /// The version that pods must be kept on. A version that NATS has lost, or may have outdated, is not known for
    /// sure.
    fn kept_version(&self) -> Option<Version> {
        let top = self.sent_version().filter(|top| self.model.lost_data_at < Some(top.at))?;
        let saved = self.nats.versions.log.get(&top.number).map(|logged| &logged.revision);
        saved.is_some_and(|revision| self.nats.versions.contents.contains(revision)).then_some(top)
    }

    /// Whether the operator replaced the wanted copy before it could be saved. Workers keep looking for such content.
    pub fn has_lost_wanted_content(&self) -> bool {
        let is_lost = |top: Version| {
            let is_a_replaced_copy = !matches!(top.cause, Cause::Event(_)) && self.kubernetes.file != top.content;
            let logged = self.nats.versions.log.get(&top.number);
            let is_saved = logged.is_some_and(|logged| self.nats.versions.contents.contains(&logged.revision));
            is_a_replaced_copy && !is_saved
        };
        self.model.may_have_lost_content && self.model.history.live.top().copied().is_some_and(is_lost)
    }

    /// Whether the condition is True, unless it is about an event or a deploy that came later and made no version.
    fn condition_about(&self, top: &Version) -> Option<bool> {
        let condition = self.kubernetes.condition();
        let named = condition.filter(|it| it.head != it.order).and_then(|it| it.order).map(|order| order.sequence);
        let is_about_event = named.is_some_and(|sequence| self.model.may_have_failed_after(sequence, top))
            || (self.has_lost_data() && (named.is_some() || self.kubernetes.condition_is_an_admissions));
        let is_about_copy = self.kubernetes.condition_message().starts_with("the stored copy is not followed")
            && self.kubernetes.file != top.content;
        (!is_about_event && !is_about_copy).then(|| condition.is_some_and(|it| it.notified))
    }

    pub fn check_condition_admits_stale_pods(&mut self) {
        let Some(top) = self.kept_version() else { return };
        let refuses = |pod: &&SimPod| matches!(pod.behavior, Behavior::Tokenless | Behavior::Ignores);
        if self.pods.iter().filter(refuses).any(|pod| pod.value() != top.content) {
            let is_admitted = self.condition_about(&top) != Some(true);
            self.judge.require(Check::ConditionAdmitsStalePods, is_admitted, || format!("a pod lacks {top:?}"));
        }
    }

    pub fn check_pods_serve_what_is_wanted(&mut self) {
        let Some(top) = self.kept_version() else { return };
        for pod in &self.pods {
            self.judge.require(Check::PodsServeWhatIsWanted, pod.value() == top.content, || {
                format!("a pod stays on {}, and {top:?} is wanted", pod.serves)
            });
        }
        if let Some(is_true) = self.condition_about(&top) {
            self.judge.require(Check::ConditionEndsTrue, is_true, || format!("every pod has {top:?}"));
        }
    }

    /// The pod's file watcher has just loaded the stored copy.
    pub fn expect_quick_repair(&mut self, pod: usize) {
        // A third repair that is undone counts as another writer's doing, and waits.
        let is_first = self.expectations.files_loaded == 1 && !self.model.has_failing_pods;
        let Some(top) = self.kept_version().filter(|top| is_first && top.content != self.pods[pod].value()) else {
            return;
        };
        if self.model.must_watch_files(self.now) {
            self.after(FILE_WATCHER_REPAIR, Happening::CheckRepaired { pod, version: top.number, since: self.now });
        }
    }

    pub fn check_quick_repair(&mut self, pod: usize, version: u64, since: u64) {
        let is_undisturbed = self.model.is_calm(since, self.now)
            && self.expectations.decofile_changed_at < since
            && self.pods[pod].loaded_at == since
            && !self.model.has_failing_pods
            && !self.model.has_had_canary()
            && self.model.must_watch_files(self.now);
        if let Some(top) = self.kept_version().filter(|top| is_undisturbed && top.number == version) {
            let is_repaired = self.pods[pod].value() == top.content;
            self.judge.require(Check::FileWatchersAreRepairedSoon, is_repaired, || format!("pod {pod} lacks {top:?}"));
        }
    }
}
