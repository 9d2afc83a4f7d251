//! Bad content, pages, and what the guard, a canary and a hold must come to.

use std::sync::Arc;

use super::{
    nats::{Payload, name},
    pods::{Behavior, value_of},
    scenario::{Action, EVERY_FAULT},
    workers::Call,
    world::{POLICY, World, millis},
};
use crate::domain::{
    event::{Content, Event, reason::Reason},
    gate::{
        findings::{Fault, Inventory},
        guard::Guard,
    },
    machine::effect::{NoContent, Response},
    site::pod::Pod,
};

/// The numbers of two contents.
pub const HAS_FINDING: u8 = 3;
pub const BREAKS_PAGES: u8 = 4;

fn is(revision: &str, content: u8) -> bool {
    value_of(revision).0 == u128::from(content)
}

pub fn inventory_of(revision: &str) -> Inventory {
    let fault = is(revision, HAS_FINDING).then(|| Fault { key: 1, block: "error".into(), missing: None });
    Inventory { faults: fault.into_iter().collect(), ..Inventory::default() }
}

impl World {
    pub fn fetch_pages(&mut self, call: Call, listed: &Pod, pages: usize) {
        let (status, answers_in) = match self.index_of(listed).map(|index| &self.pods[index]) {
            None => (0, 1),
            Some(pod) => match pod.behavior {
                Behavior::Hang => (0, millis(POLICY.request_timeout)),
                Behavior::Status(status) => (status, 1),
                _ => (if is(&pod.serves, BREAKS_PAGES) { 500 } else { 200 }, 10),
            },
        };
        self.tell(|| format!("worker {} fetches the pages of {}: {status}", call.worker, listed.name));
        self.respond(call, answers_in, Ok(Response::Pages(vec![status; pages])));
    }

    pub fn pod_content(&self, listed: &Pod) -> Result<Arc<Content>, NoContent> {
        let pod = self.index_of(listed).map(|index| &self.pods[index]).filter(|pod| pod.names_revision().is_some());
        let value = value_of(&pod.ok_or(NoContent::unavailable("the pod does not answer"))?.serves).0;
        Ok(Arc::new(Content { revision: format!("served {value}"), ..Content::default() }))
    }

    /// Only strict events have that content, so no pod is ever sent it.
    pub fn check_guard_lets_through(&mut self, sent: &Event) {
        let is_excused = self.expectations.has_forced || self.expectations.has_bad_files;
        self.require(is_excused || !is(&sent.revision, HAS_FINDING), || {
            "a pod is sent content that has a finding".into()
        });
    }

    /// An event that was published between a hold and its release does not take over meanwhile.
    pub fn check_hold_stops(&mut self, head: &Event) {
        if head.rank.replay > 0 || self.expectations.has_lost_data || self.expectations.was_deleted {
            return;
        }
        let index = head.rank.order.sequence as usize - 1;
        let is_release = |event: &super::nats::StoredEvent| event.hold_request().map(|request| request.release);
        let (earlier, later) = self.nats.events.split_at(index);
        let is_held = earlier.iter().rev().find_map(is_release) == Some(false)
            && later.iter().all(|it| is_release(it) != Some(true));
        let passes = matches!(later[0].payload, Payload::Publish { by_ops: true, .. });
        self.require(!is_held || passes, || format!("{} takes over through a hold", name(head.rank)));
    }

    pub fn check_no_pod_is_left_unproven(&mut self) {
        let was_accepted =
            |serves: &str| self.expectations.heads.iter().any(|head| value_of(&head.revision) == value_of(serves));
        let unproven =
            self.pods.iter().find(|pod| !pod.loaded_file && !was_accepted(&pod.serves)).map(|pod| pod.serves.clone());
        // Without the record or the Decofile, nobody knows of that pod.
        let is_excused = self.expectations.has_lost_data || self.expectations.was_deleted;
        self.require(unproven.is_none() || is_excused, || {
            format!("a pod is left on {}, which was never accepted", unproven.unwrap())
        });
    }

    /// How each message of the stream has ended, and what each pod serves.
    fn ending(&self) -> (Vec<Reason>, Vec<u128>) {
        let reasons =
            self.nats.events.iter().filter_map(|event| Some(self.nats.final_result(event.rank)?.report.reason));
        (reasons.collect(), self.pods.iter().map(|pod| value_of(&pod.serves).0).collect())
    }
}

/// Plays `before` in peace. Then each fault strikes after each effect of `story` in turn, and it must end the same.
#[track_caller]
fn always_ends(before: &[Action], story: &[Action], reasons: &[Reason], content: u8) {
    let play = |fault: Option<Action>, tell: bool| {
        let mut world = World::new(tell);
        world.act_out(before);
        let effects_before = world.effects_run;
        fault.iter().chain(story).for_each(|action| world.act(*action));
        let effects = world.effects_run - effects_before;
        world.end_faults();
        world.act(Action::Wait { millis: 400_000 });
        let ending = world.ending();
        world.require(ending == (reasons.to_vec(), vec![content.into(); 3]), || format!("it ends as {ending:?}"));
        (effects, world)
    };
    let faults = (0..play(None, false).0).flat_map(|after| EVERY_FAULT.map(|fault| Some(Action::Arm { after, fault })));
    for fault in [None].into_iter().chain(faults) {
        if let Some(violation) = play(fault, false).1.violation {
            let told = play(fault, true).1.story.unwrap_or_default().join("\n");
            panic!("{violation}\n\n{told}\n\n{violation}\n\nThe scenario: {fault:?} {story:?}");
        }
    }
}

const DELIVERED: Reason = Reason::NotificationSucceeded;
const LIVE_ON_1: [Action; 2] = [Action::Publish { content: 1, commit: None }, wait(1)];

const fn wait(seconds: u64) -> Action {
    Action::Wait { millis: seconds * 1000 }
}

fn guarded(content: u8, guard: Guard) -> Action {
    Action::PublishGuarded { content, commit: None, guard }
}

#[test]
fn a_canary_that_fails_leaves_every_pod_on_the_baseline_whatever_strikes() {
    let story = [guarded(BREAKS_PAGES, Guard::Canary), wait(5)];
    always_ends(&LIVE_ON_1, &story, &[DELIVERED, Reason::CanaryFailed], 1);
    always_ends(&[], &story, &[Reason::CanaryFailed], 0);
}

#[test]
fn a_canary_that_passes_goes_live_whatever_strikes() {
    always_ends(&LIVE_ON_1, &[guarded(2, Guard::Canary), wait(5)], &[DELIVERED; 2], 2);
}

#[test]
fn a_pod_that_boots_from_a_refused_commit_is_kept_on_the_baseline_whatever_strikes() {
    let before = [Action::Deploy { commit: Some(0) }, Action::Publish { content: 1, commit: Some(0) }, wait(1)];
    let story = [
        Action::Deploy { commit: Some(1) },
        Action::StoreCopy { content: HAS_FINDING },
        Action::PublishGuarded { content: HAS_FINDING, commit: Some(1), guard: Guard::Refuse },
        wait(1),
        Action::RestartPod { pod: 1 },
        wait(1),
    ];
    always_ends(&before, &story, &[DELIVERED, Reason::ContentRefused], 1);
}

#[test]
fn a_hold_keeps_its_content_through_a_deploy_and_a_release_delivers_the_newest_whatever_strikes() {
    let publish = |content| Action::Publish { content, commit: None };
    let held =
        [Action::Hold, publish(2), wait(1), Action::Deploy { commit: None }, Action::RestartPod { pod: 0 }, wait(1)];
    always_ends(&LIVE_ON_1, &held, &[DELIVERED], 1);
    let before = [&LIVE_ON_1[..], &[Action::Hold, publish(0), publish(2), wait(1)]].concat();
    always_ends(&before, &[Action::Release, wait(3)], &[DELIVERED, Reason::Superseded, DELIVERED], 2);
    let rolled_back = [Action::RollBack { content: 7 }, wait(100), Action::Release, wait(3)];
    always_ends(&before, &rolled_back, &[DELIVERED, Reason::Superseded, Reason::Superseded, DELIVERED], 7);
}
