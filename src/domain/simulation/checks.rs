//! The guarantees of `docs/guarantees.md`, as checks on the models. None of them looks inside a machine.

use super::{
    nats::name,
    pods::{Behavior, PODS, Stamp, stamp, value_of},
    workers::Call,
    world::{Happening, RETENTION, World},
};
use crate::domain::{
    event::{
        Event,
        order::{Order, Rank},
        reason::{Outcome, Reason},
    },
    machine::effect::EventResult,
    record::head::{Head, Stage},
    site::{condition::ObservedCondition, decofile::SAME_CHANGE},
};

/// After a fault, leases and deliveries may take this long to run out.
const RECOVERY: u64 = 100_000;
/// A pod may take this long to finish what it was doing before its behaviour changed.
const POD_RECOVERY: u64 = 30_000;
/// With nothing in the way, a publish reaches a pod within this long.
const PROMPTLY: u64 = 1000;

/// What the scenario has done so far that excuses a delay or a False condition.
#[derive(Default)]
pub struct Expectations {
    /// When a worker, NATS or Kubernetes was last disturbed. That may be in the future.
    disturbed_until: Option<u64>,
    /// Something has failed in another way than with a 429.
    pub real_failure: bool,
    /// A followed copy has been the head, and its condition names an event that pods need not have.
    has_followed: bool,
    /// NATS has lost something that it had stored.
    pub has_lost_data: bool,
    /// There has been a hold or a strict guard, either of which may delay a publish.
    pub has_guarded: bool,
    pub has_forced: bool,
    /// The stored copy has had bad content, which pods may have booted from.
    pub has_bad_files: bool,
    pub was_deleted: bool,
    /// Every event that has been the head.
    pub heads: Vec<Event>,
}

impl Expectations {
    pub fn disturb(&mut self, until: u64) {
        self.disturbed_until = self.disturbed_until.max(Some(until));
    }

    fn calm_since(&self, time: u64) -> bool {
        self.disturbed_until.is_none_or(|until| until + RECOVERY < time)
    }
}

impl World {
    /// After a loss, only what the condition names is sure to outrank the events that come back.
    pub fn expect_losses(&mut self) {
        self.expectations.has_lost_data = true;
        let named = self.kubernetes.condition().filter(|it| it.head == it.order);
        let named = named.and_then(|it| Some((it.published_at?, it.order?.sequence)));
        self.pods.iter_mut().for_each(|pod| pod.newest_sent = pod.newest_sent.min(named));
    }

    fn stamp_of(&self, order: Order) -> Stamp {
        (self.nats.events[order.sequence as usize - 1].time, order.sequence)
    }

    fn head(&self) -> Option<Head> {
        self.nats.record.as_ref()?.1.head.clone()
    }
}

/// Guarantee 1: nothing is lost.
impl World {
    pub fn check_acknowledged(&mut self, rank: Rank) {
        let has_result = self.nats.final_result(rank).is_some();
        self.require(has_result, || format!("{} is acknowledged before it has a final result", name(rank)));
    }

    pub fn check_final_result(&mut self, result: &EventResult) {
        let rank = result.event.rank;
        match result.report.outcome() {
            Outcome::DeadLettered => {
                let has_letter = self.nats.letters.iter().any(|letter| letter.result.event.rank == rank);
                self.require(has_letter, || format!("{} is reported as dead-lettered, and has no letter", name(rank)));
            }
            Outcome::Delivered => self.check_success(rank.order, "the result"),
            _ => {}
        }
    }

    /// The stream keeps only the first final result, but a plain subscriber hears them all.
    pub fn check_repeated_result(&mut self, rank: Rank, first: Outcome, again: Outcome) {
        self.require(first == again || self.expectations.disturbed_until.is_some(), || {
            format!("{} is announced as {}, and then as {}", name(rank), first.label(), again.label())
        });
    }

    /// A letter closes only when its event has ended otherwise, has been replayed, or a later one has been delivered.
    pub fn check_closed_letter(&mut self, number: u64) {
        let rank = self.nats.letters[number as usize - 1].result.event.rank;
        let taken_back = self.nats.final_result(rank).is_some_and(|it| it.report.outcome() != Outcome::DeadLettered);
        let replayed = self.nats.final_result(rank.next_replay()).is_some();
        let overtaken =
            self.pods.iter().any(|pod| pod.confirmed.last() >= Some(&self.stamp_of(rank.order)) || pod.since > 0);
        self.require(taken_back || replayed || overtaken, || {
            format!("letter {number} is closed, and its event is lost")
        });
    }

    pub fn check_at_rest(&mut self) {
        for index in 0..self.nats.events.len() {
            let (acked, rank) = (self.nats.events[index].acked, self.nats.events[index].rank);
            self.require(acked, || format!("{} is never acknowledged", name(rank)));
        }
        let stray =
            self.nats.letters.iter().filter(|letter| letter.open).map(|letter| letter.result.event.rank).find(|rank| {
                self.nats.final_result(*rank).is_none_or(|result| result.report.outcome() != Outcome::DeadLettered)
            });
        self.require(stray.is_none() || self.expectations.has_lost_data, || {
            format!("{} has an open letter, and did not end as one", name(stray.unwrap()))
        });
        let busy =
            self.nats.record.as_ref().is_some_and(|(_, record)| record.lease.is_some() || record.due_at.is_some());
        self.require(!busy && self.workers.iter().all(|worker| worker.is_idle()), || {
            "the target is left leased or due".into()
        });
        self.check_pods_ended_on_the_newest();
    }
}

/// Guarantee 2: the newest wins.
impl World {
    /// An event that no commit ties to the Decofile must not undo a deploy that came while it waited.
    pub fn check_new_head(&mut self, event: &Event) {
        self.expectations.has_followed |= event.rank.is_followed();
        self.expectations.heads.push(event.clone());
        self.check_hold_stops(event);
        let Some(decofile) = self.kubernetes.decofile.as_deref().filter(|_| !event.rank.is_followed()) else { return };
        let is_older = decofile.names(&event.commit).is_none()
            && decofile.generation > 1
            && decofile.spec_changed_at > Some(event.published_at + SAME_CHANGE)
            && !event.decofile_identity.moved_on(&event.commit, Some(decofile));
        let is_equal = value_of(&event.revision).0 == u128::from(self.kubernetes.stored_copy);
        self.require(!is_older || is_equal, || format!("{} undoes a later deploy", name(event.rank)));
    }

    /// `event` is that of the content, and `None` for a request that changes nothing.
    pub fn check_request(&mut self, index: usize, call: Call, event: Option<&Event>) {
        let other = self.pods[index].in_flight.replace(call).filter(|other| self.is_awaited(*other));
        self.require(other.is_none(), || "a pod has two requests in flight".into());
        event.into_iter().for_each(|event| self.check_guard_lets_through(event));
        // The way back from a canary is the one exception.
        let was_head = |event: &&Event| self.expectations.heads.iter().any(|head| head.rank == event.rank);
        let order = event.filter(was_head).filter(|event| !event.rank.is_followed()).map(stamp);
        if order.is_some() {
            self.require(order >= self.pods[index].newest_sent, || "a pod is sent older content after newer".into());
            self.pods[index].newest_sent = order;
        }
    }

    /// A pod that has confirmed the head must still serve it, whatever reached it late, and without a sweep.
    pub fn check_pods_ended_on_the_newest(&mut self) {
        let Some(head) = self.head().filter(|_| !self.expectations.has_lost_data) else { return };
        let event = &head.event;
        if event.decofile_identity.moved_on(&event.commit, self.kubernetes.decofile.as_deref())
            || self.deployed_since(event.published_at)
        {
            return;
        }
        let delivered = self.nats.final_result(event.rank).is_some_and(|it| it.report.outcome() == Outcome::Delivered);
        for pod in 0..PODS {
            let (serves, untroubled) = (self.pods[pod].serves.clone(), self.pods[pod].refused < Some(stamp(event)));
            if delivered && untroubled && !self.pods[pod].loaded_file {
                self.require(value_of(&serves) == value_of(&event.revision), || {
                    format!("a pod ends on {serves}, after {} was delivered", name(event.rank))
                });
            }
        }
    }

    pub fn check_last_publish_is_live(&mut self) {
        let Some(rank) = self.nats.events.last().map(|event| event.rank) else { return };
        let delivered = self.nats.final_result(rank).is_some_and(|it| it.report.outcome() == Outcome::Delivered);
        self.require(delivered, || "the last publish is not delivered".into());
        let served = self.pods.iter().all(|pod| pod.serves == "content 9");
        self.require(served, || "a pod does not end on the last publish".into());
        let condition = self.kubernetes.condition().map(|it| (it.notified, it.order));
        self.require(condition == Some((true, Some(rank.order))), || {
            "the condition does not end on the last publish".into()
        });
    }
}

/// Guarantee 3: trouble stays local.
impl World {
    /// While only pods misbehave, a publish must reach the healthy ones at once.
    pub fn expect_prompt_delivery(&mut self, rank: Rank, commit: Option<u8>) {
        if commit.is_none() && self.kubernetes.decofile.is_some() {
            self.after(PROMPTLY, Happening::CheckPrompt { rank, since: self.now });
        }
    }

    pub fn check_prompt_delivery(&mut self, rank: Rank, since: u64) {
        let is_healthy = |pod: &&super::pods::SimPod| {
            pod.behavior == Behavior::Healthy && (pod.changed_at == 0 || pod.changed_at + POD_RECOVERY < since)
        };
        // Pods that hang can take up the whole of --fanout.
        let troubled = PODS - self.pods.iter().filter(is_healthy).count();
        if self.expectations.calm_since(since) && !self.expectations.has_guarded && troubled < self.config.fanout {
            let reached =
                self.pods.iter().filter(is_healthy).all(|pod| pod.newest_sent >= Some(self.stamp_of(rank.order)));
            self.require(reached, || format!("a healthy pod is kept waiting for {}", name(rank)));
        }
    }
}

/// Guarantee 4: the status is true.
impl World {
    pub fn check_condition(&mut self, before: Option<ObservedCondition>) {
        let Some(ObservedCondition { notified, order: Some(order), .. }) = self.kubernetes.condition() else { return };
        let is_later =
            before.and_then(|it| it.published_at) < self.kubernetes.condition().and_then(|it| it.published_at);
        self.require(
            before.and_then(|it| it.order) <= Some(order) || (self.expectations.has_lost_data && is_later),
            || "the condition goes back to an older event".into(),
        );
        if notified && !self.expectations.has_followed {
            self.check_success(order, "the condition");
        } else if !notified {
            self.require(self.expectations.real_failure, || {
                format!("the condition is False, and nothing failed but {}", Reason::RateLimited)
            });
        }
    }

    /// Every pod that existed when the event was published must have confirmed it.
    fn check_success(&mut self, order: Order, claimant: &str) {
        let published = self.nats.events[order.sequence as usize - 1].stored_at;
        let confirmed =
            self.pods.iter().all(|pod| pod.since >= published.max(1) || pod.confirmed.contains(&self.stamp_of(order)));
        self.require(confirmed, || {
            format!("{claimant} claims event {} for a pod that never confirmed it", order.sequence)
        });
    }
}

/// Guarantee 6: it stays live.
impl World {
    /// The head, if the Decofile stands for it. One that is marked obsolete counts too, unless its event had expired
    /// while it was not wanted.
    fn wanted(&self) -> Option<Head> {
        let (head, decofile) = (self.head()?, self.kubernetes.decofile.as_deref()?);
        let is_outranked = self.kubernetes.condition().and_then(|it| it.successor_of(&head.event)).is_some();
        let may_be_gone =
            self.expectations.has_lost_data || self.deployed_since(RETENTION.keep_at(head.event.published_at));
        (self.nats.record.as_ref()?.1.wants_head(decofile)
            && !is_outranked
            && !(head.stage == Stage::Obsolete && may_be_gone))
            .then_some(head)
    }

    /// Whether the condition is True, unless it is about a newer event that never took over, or a later commit.
    fn condition_about(&self, head: &Head) -> Option<bool> {
        let condition = self.kubernetes.condition();
        let is_about_another = condition.is_some_and(|it| {
            it.order > Some(head.event.rank.order) && (it.order != head.event.overrides || it.head != it.order)
        });
        let is_only_pinned = self.kubernetes.decofile.as_deref().is_some_and(|decofile| !head.is_wanted_by(decofile));
        (!is_about_another && !is_only_pinned).then(|| condition.is_some_and(|it| it.notified))
    }

    pub fn check_condition_admits_stale_pods(&mut self) {
        let Some(head) = self.wanted() else { return };
        let refuses = |pod: &&super::pods::SimPod| matches!(pod.behavior, Behavior::Tokenless | Behavior::Ignores);
        let is_stale =
            self.pods.iter().filter(refuses).any(|pod| value_of(&pod.serves) != value_of(&head.event.revision));
        self.require(!is_stale || self.condition_about(&head) != Some(true), || {
            "the condition stays True for content that a pod lacks".into()
        });
    }

    pub fn check_pods_serve_what_is_wanted(&mut self) {
        let Some(head) = self.wanted() else { return };
        let stale =
            self.pods.iter().map(|pod| pod.serves.clone()).find(|it| value_of(it) != value_of(&head.event.revision));
        self.require(stale.is_none(), || {
            format!("a pod stays on {}, and {} is wanted", stale.unwrap(), head.event.revision)
        });
        self.require(self.condition_about(&head) != Some(false), || {
            "the condition is not True, and every pod has the content".into()
        });
    }
}
