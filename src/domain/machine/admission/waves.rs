//! What the other clusters mean for an event: it may be stopped, or have to wait for its wave.
//! See [`crate::domain::gate::rollout`].

use std::{sync::Arc, time::Duration};

use super::{Candidate, Transition, waiting::Waiting};
use crate::domain::{
    event::{admission::Rejection, reason::Reason, report::EventReport},
    gate::{
        bake::Bake,
        rollout::{Rollout, Turn, standing::RolloutStage, update::RolloutUpdate},
    },
    machine::{context::Context, effect::Disposition},
};

/// How often an event that waits for its wave is delivered again. The watch of the rollouts has it redelivered when the
/// wait is over, so this matters only if that request is lost.
const WHILE_AWAITED: Duration = Duration::from_secs(10);
/// Ops replay the letters of several clusters at once, and each cluster needs a moment to take its failure back.
const REPLAYED_TOGETHER_WITHIN: Duration = Duration::from_secs(3);
const SOON: Duration = Duration::from_millis(250);

impl Candidate {
    /// What the rollouts must be told before the event goes on, if anything.
    pub(super) fn rollout_update(&self, cx: &Context) -> Option<RolloutUpdate> {
        let event = Some(&self.event).filter(|event| !event.details.is_forced)?;
        let held_since = self.holds_in_force(None, cx).iter().map(|hold| hold.since.at).min();
        let begin = RolloutUpdate::begin(event, self.message.as_ref()?, held_since);
        let replay =
            (event.rank.replay > 0).then(|| RolloutUpdate::report(event, &cx.config.cluster, RolloutStage::Replaying));
        begin.into_iter().chain(replay).find(|update| update.would_change(&self.controls.rollouts, cx.now.server))
    }

    fn rollout(&self) -> Option<&Rollout> {
        self.controls.rollouts.of(self.event.rank.order).filter(|_| !self.event.details.is_forced)
    }

    pub(super) fn note_wave(&mut self, cx: &Context) {
        if let Some(wave) = self.rollout().and_then(|rollout| rollout.waves.number_of(&cx.config.cluster)) {
            Arc::make_mut(&mut self.event.details).wave = Some(wave);
        }
    }

    pub(super) fn bake(&self, cx: &Context) -> Option<Bake> {
        let terms = self.rollout()?.bake_terms(&cx.config.cluster)?;
        Some(Bake::new(terms, &self.shared_event(), &self.record.gate, self.record.newest_version()))
    }

    /// Ends the event if its rollout can no longer bring it here.
    pub(super) fn end_with_rollout(&mut self, cx: &mut Context) -> Option<Transition> {
        let rollout = self.rollout()?;
        if let Some(unknown) = &rollout.unknown_cluster {
            return Some(self.reject(Rejection::invalid(format!("the waves name {unknown}, which is no cluster")), cx));
        }
        let why =
            match (rollout.why_failed(), rollout.turn_of(&cx.config.cluster)) {
                (Some(why), _) | (None, Turn::Stopped(why)) => why,
                (None, Turn::Superseded(cluster, by)) => {
                    let message = format!("other content has replaced it in {cluster}, before it had baked there");
                    return Some(self.reject(
                        EventReport { superseded_by: by, ..EventReport::ended(Reason::Superseded, message) },
                        cx,
                    ));
                }
                (None, Turn::Come | Turn::Awaited(_)) => return None,
            };
        if self.event.letter.is_some() && cx.now.server < self.place.at + REPLAYED_TOGETHER_WITHIN {
            return Some(Transition::Done(Disposition::Redeliver(SOON)));
        }
        let report = EventReport::ended(Reason::StoppedElsewhere, format!("the publish was stopped, because {why}"));
        Some(Waiting::report(report, self, cx))
    }

    /// Sends the event back to wait, unless its wave has begun.
    pub(super) fn await_wave(&mut self, cx: &mut Context) -> Option<Transition> {
        let (rollout, cluster, now) = (self.rollout()?, &cx.config.cluster, cx.now.server);
        let Turn::Awaited(clusters) = rollout.turn_of(cluster) else {
            // The wait for the earlier waves does not count towards giving up in this cluster.
            if self.pending.was_waiting_for(Reason::AwaitingWave) {
                self.pending.since = now;
            }
            return None;
        };
        let end = self.pending.since + cx.config.policy.give_up_after + rollout.baking_before(cluster);
        // An event that a hold has delayed may expire before its wave. It is dead-lettered before it expires, since the
        // letter keeps a copy.
        let is_kept = self.record.gate.holds.kept.as_ref().is_some_and(|kept| kept.rank == self.event.rank);
        let end = self.keep_at.filter(|_| !is_kept).map_or(end, |keep_at| end.min(keep_at));
        let message = match now < end {
            true => format!("it waits until it has baked in {clusters}"),
            false => format!("it has not baked in {clusters} in time. Promote it or mend that, and replay this letter"),
        };
        let report = EventReport::waiting(Reason::AwaitingWave, message, now + WHILE_AWAITED, end, now);
        Some(Waiting::report(report, self, cx))
    }
}
