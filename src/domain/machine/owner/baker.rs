//! Running the newest version's bake, in rounds. Each round tries the canary's pages on one pod that has the version.
//!
//! A round changes nothing on its pod, so the owner gives its lease up between two rounds, and any owner runs the next.

use std::time::Duration;

use super::work::Work;
use crate::domain::{
    event::{order::Rank, reason::Cause},
    gate::{
        bake::Bake,
        pages::{Watch, describe},
        rollout::standing::RolloutStage,
    },
    machine::{
        context::{Context, Lifecycle, Task},
        effect::{Failure, Notice, PodResponse, Request, RequestId, Response, Trace},
        gate_update::GateUpdate,
        update::Update,
    },
    record::{
        head::Head,
        sync::{Named, RevisionKey},
    },
    site::pod::Pod,
    text::count,
    time::Millis,
};

const ROUNDS_IN_BAKE: u32 = 20;
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Baker {
    round: Option<Round>,
    /// The update of the record that is under way.
    update: Option<RequestId>,
    next_round_at: Millis,
}

struct Round {
    rank: Rank,
    pod: Pod,
    watch: Watch,
    request: Option<RequestId>,
    /// When the pages are fetched again, unless a request is under way.
    wake_at: Millis,
}

impl Baker {
    pub fn awaits(&self, id: RequestId) -> bool {
        self.update == Some(id) || self.round.as_ref().is_some_and(|round| round.request == Some(id))
    }

    pub fn is_running(&self) -> bool {
        self.round.is_some() || self.update.is_some()
    }

    /// Starts whatever the bake needs next. Gives the time at which there is more to do.
    pub fn advance(&mut self, work: &Work, cx: &mut Context) -> Option<Millis> {
        let (baking, now) = (open_bake(work), cx.now.server);
        let is_stopping = cx.lifecycle != Lifecycle::Running;
        let is_void = |round: &mut Round| {
            is_stopping
                || !baking.is_some_and(|(head, bake)| bake.rank == round.rank && can_tell(&round.pod, head, work))
        };
        self.round.take_if(is_void).and_then(|round| round.request).into_iter().for_each(|id| cx.requests.cancel(id));
        let (head, bake) = baking.filter(|_| self.update.is_none())?;
        if is_stopping || self.next_round_at > now {
            return Some(self.next_round_at.max(now));
        }
        if work.set_aside == Some(head.id()) && !work.needs_lookup() {
            return self.note(bake, RolloutStage::Baked("the site has been deleted".into()), cx);
        }
        match (&bake.stage, &mut self.round) {
            (None, _) if head.has_result() && head.upkeep.was_live => self.note(bake, bake.beginning(now), cx),
            (_, Some(round)) => round.advance(bake, work, cx),
            (&Some(RolloutStage::Baking { until }), None) if !work.needs_lookup() => {
                self.begin_round(head, bake, until, work, cx)
            }
            _ => None,
        }
    }

    fn begin_round(
        &mut self,
        head: &Head,
        bake: &Bake,
        until: Millis,
        work: &Work,
        cx: &mut Context,
    ) -> Option<Millis> {
        let (listed, now) = (work.serving.as_ref()?.snapshot.listed_pods(), cx.now.server);
        // One container may restart for any reason, and so may two of a large site's. So a bake fails only at two
        // restarts, or at half as many as there are pods if that is more.
        if head.upkeep.deaths as usize >= listed.len().div_ceil(2).max(2) {
            let why = format!("{} under the content", count(head.upkeep.deaths as usize, "container restart"));
            return self.note(bake, bake.failure(&why), cx);
        }
        let pods: Vec<&Pod> = listed.iter().filter(|pod| can_tell(pod, head, work)).collect();
        if let Some(pod) = pods.get((cx.jitter() * pods.len() as f64) as usize) {
            let watch = Watch::new(bake.checks.clone());
            let round = Round { rank: bake.rank, pod: Pod::clone(pod), watch, request: None, wake_at: now };
            return self.round.insert(round).advance(bake, work, cx);
        }
        if now >= until
            && listed.iter().all(|pod| matches!(pod.address, Err(Cause::Terminating | Cause::OtherDecofile)))
        {
            return self.note(bake, RolloutStage::Baked("the site had no pod left at the end".into()), cx);
        }
        self.pause(bake, until, cx)
    }

    pub fn resume(&mut self, id: RequestId, response: Result<Response, Failure>, work: &Work, cx: &mut Context) {
        if self.update.take_if(|update| *update == id).is_some() {
            self.next_round_at = cx.now.server + if response.is_ok() { Duration::ZERO } else { SHORTEST_PAUSE };
            return;
        }
        let (Some(mut round), Some((head, bake))) = (self.round.take(), open_bake(work)) else { return };
        let Some(RolloutStage::Baking { until }) = bake.stage else { return };
        match response {
            _ if round.rank != bake.rank => {}
            Ok(Response::Pages(answers)) => {
                round.watch.record(answers);
                let pause = round.watch.pause(cx.config.canary_settle);
                self.round = Some(Round { request: None, wake_at: cx.now.server + pause, ..round });
            }
            Ok(Response::Pod(PodResponse::Revision(named))) if still_has(head, &round.pod, named, work) => {
                self.judge(&round, bake, until, cx);
            }
            // The pages of a pod that may have had other content say nothing about this content.
            _ => {
                self.pause(bake, until, cx);
            }
        }
    }

    /// A bake passes only by a sound round at its end, so time in which no worker could look is not enough by itself.
    fn judge(&mut self, Round { pod, watch, .. }: &Round, bake: &Bake, until: Millis, cx: &mut Context) {
        let failures = watch.failures();
        if !failures.is_empty() {
            self.note(bake, bake.failure(&format!("on {}, {}", pod.name, describe(&failures))), cx);
        } else if cx.now.server >= until && !watch.is_rate_limited() {
            self.note(bake, RolloutStage::Baked(format!("{} stayed sound", count(watch.sound_pages(), "page"))), cx);
        } else {
            self.pause(bake, until, cx);
        }
    }

    fn pause(&mut self, bake: &Bake, until: Millis, cx: &mut Context) -> Option<Millis> {
        let now = cx.now.server;
        if now >= until + cx.config.policy.give_up_after {
            return self.note(bake, RolloutStage::Undecided, cx);
        }
        let next = now + (bake.terms.length / ROUNDS_IN_BAKE).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        self.next_round_at = if now < until { next.min(until) } else { next };
        Some(self.next_round_at)
    }

    fn note(&mut self, bake: &Bake, stage: RolloutStage, cx: &mut Context) -> Option<Millis> {
        if !stage.is_under_way() {
            cx.notice(Notice::BakeEnded(bake.rank, stage.clone()));
        }
        let update = Update::Gate(Box::new(GateUpdate::AdvanceBake(bake.rank.order, stage)));
        self.update = Some(cx.acting_as(Task::Owner, Trace::None).update_record(update));
        None
    }
}

impl Round {
    fn advance(&mut self, bake: &Bake, work: &Work, cx: &mut Context) -> Option<Millis> {
        let (pod, views) = (self.pod.clone(), self.watch.open_views());
        let request = match views.is_empty() {
            _ if self.request.is_some() => return None,
            true => Request::AskRevision { pod, not_after: work.lease.ends_at() },
            false if self.wake_at > cx.now.server => return Some(self.wake_at),
            false => Request::FetchPages { pod, host: bake.host.clone(), views },
        };
        self.request = Some(cx.acting_as(Task::Owner, Trace::None).request(request));
        None
    }
}

fn open_bake(work: &Work) -> Option<(&Head, &Bake)> {
    let head = work.record.head.as_ref()?;
    Some((head, work.record.gate.open_bake_of(&head.version)?))
}

/// Whether the container of `pod` is still listed, has settled on the head, and has no canary's content.
fn can_tell(pod: &Pod, head: &Head, work: &Work) -> bool {
    let is_same =
        |listed: &Pod| listed.uid == pod.uid && listed.container_start == pod.container_start && listed.address.is_ok();
    let progress = work.record.progress.get(&pod.uid);
    work.serving.as_ref().is_some_and(|serving| serving.snapshot.listed_pods().iter().any(is_same))
        && progress.is_some_and(|it| it.has_confirmed(head) && !it.routes.awaits_second())
        && !work.record.gate.is_unproven(&pod.uid)
}

/// Whether `pod`, which has `named` this revision, still has the head. A pod that has booted from a file with the
/// head's content names a revision of its own, which its progress knows.
fn still_has(head: &Head, pod: &Pod, named: Option<RevisionKey>, work: &Work) -> bool {
    let named = Named::of(named, RevisionKey::of(&head.version.revision));
    !matches!(named, Named::Other(_)) || work.record.progress.get(&pod.uid).is_some_and(|it| it.sync.named == named)
}
