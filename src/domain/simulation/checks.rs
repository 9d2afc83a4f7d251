//! The guarantees of `docs/guarantees.md`, as checks on the models. None of them looks inside a machine.

use super::{
    nats::name,
    pods::{Behavior, PODS},
    workers::Call,
    world::{Happening, World},
};
use crate::domain::{
    condition::ObservedCondition,
    machine::effect::EventResult,
    order::{Order, Rank},
    reason::{Outcome, Reason},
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
}

impl Expectations {
    pub fn disturb(&mut self, until: u64) {
        self.disturbed_until = self.disturbed_until.max(Some(until));
    }

    fn calm_since(&self, time: u64) -> bool {
        self.disturbed_until.is_none_or(|until| until + RECOVERY < time)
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
        let overtaken = self.pods.iter().any(|pod| pod.confirmed.last() >= Some(&rank.order) || pod.since > 0);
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
        self.require(stray.is_none(), || {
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
    /// `order` is that of the content, and `None` for a probe.
    pub fn check_request(&mut self, index: usize, call: Call, order: Option<Order>) {
        let other = self.pods[index].in_flight.replace(call).filter(|other| self.is_awaited(*other));
        self.require(other.is_none(), || "a pod has two requests in flight".into());
        if order.is_some() {
            self.require(order >= self.pods[index].newest_sent, || "a pod is sent older content after newer".into());
            self.pods[index].newest_sent = order;
        }
    }

    /// A pod that has confirmed the head must still serve it, whatever reached it late.
    fn check_pods_ended_on_the_newest(&mut self) {
        let Some(head) = self.nats.record.as_ref().and_then(|(_, record)| record.head.clone()) else { return };
        let event = &head.event;
        if event.decofile_identity.moved_on(&event.commit, self.kubernetes.decofile.as_deref())
            || self.deployed_since(event.published_at)
        {
            return;
        }
        let delivered = self.nats.final_result(event.rank).is_some_and(|it| it.report.outcome() == Outcome::Delivered);
        for pod in 0..PODS {
            let (serves, untroubled) = (self.pods[pod].serves.clone(), self.pods[pod].refused < Some(event.rank.order));
            if delivered
                && untroubled
                && let Some(serves) = serves
            {
                self.require(serves == event.revision, || {
                    format!("a pod ends on {serves}, after {} was delivered", name(event.rank))
                });
            }
        }
    }

    pub fn check_last_publish_is_live(&mut self) {
        let Some(rank) = self.nats.events.last().map(|event| event.rank) else { return };
        let delivered = self.nats.final_result(rank).is_some_and(|it| it.report.outcome() == Outcome::Delivered);
        self.require(delivered, || "the last publish is not delivered".into());
        let served = self.pods.iter().all(|pod| pod.serves.as_deref() == Some("content 9"));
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
        if self.expectations.calm_since(since) && troubled < self.config.fanout {
            let reached = self.pods.iter().filter(is_healthy).all(|pod| pod.newest_sent >= Some(rank.order));
            self.require(reached, || format!("a healthy pod is kept waiting for {}", name(rank)));
        }
    }
}

/// Guarantee 4: the status is true.
impl World {
    pub fn check_condition(&mut self, before: Option<ObservedCondition>) {
        let Some(ObservedCondition { notified, order: Some(order), .. }) = self.kubernetes.condition() else { return };
        self.require(before.and_then(|it| it.order) <= Some(order), || {
            "the condition goes back to an older event".into()
        });
        if notified {
            self.check_success(order, "the condition");
        } else {
            self.require(self.expectations.real_failure, || {
                format!("the condition is False, and nothing failed but {}", Reason::RateLimited)
            });
        }
    }

    /// Every pod that existed when the event was published must have confirmed it.
    fn check_success(&mut self, order: Order, claimant: &str) {
        let published = self.nats.events[order.sequence as usize - 1].stored_at;
        let confirmed = self.pods.iter().all(|pod| pod.since >= published.max(1) || pod.confirmed.contains(&order));
        self.require(confirmed, || {
            format!("{claimant} claims event {} for a pod that never confirmed it", order.sequence)
        });
    }
}
