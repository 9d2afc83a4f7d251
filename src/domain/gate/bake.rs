//! A bake: after a wave has been delivered, its canary's pages are fetched again and again before the next wave begins.

use std::time::Duration;

use super::{
    Change, Gate,
    pages::Check,
    rollout::standing::{PagesFailed, RolloutStage},
};
use crate::domain::{
    event::{
        Event,
        order::{Order, Rank},
    },
    gate::Arc,
    time::Millis,
    versions::version::{ContentAddress, Version},
};

/// The most bakes that a record keeps. A bake pauses while a newer version is on top, and goes on if that version is
/// withdrawn.
const MOST_BAKES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BakeTerms {
    pub length: Duration,
    /// Set if the publish has taken over what was left of another's bake.
    pub ends_at: Option<Millis>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Bake {
    pub rank: Rank,
    pub terms: BakeTerms,
    pub host: String,
    pub checks: Vec<Check>,
    /// How the canary went, which says why there are no checks.
    pub remark: String,
    pub content: ContentAddress,
    pub baseline: Option<ContentAddress>,
    /// `None` until the pods have the content.
    pub stage: Option<RolloutStage>,
    /// The other clusters have yet to be told of `stage`.
    pub is_unreported: bool,
}

impl Bake {
    /// The bake of `event`, which is about to pass `gate` and to replace `top`.
    pub fn new(terms: BakeTerms, event: &Arc<Event>, gate: &Gate, top: Option<&Version>) -> Self {
        let earlier = top.and_then(|top| gate.open_bake_of(top)).map_or(&[][..], |bake| &bake.checks);
        // A page is held to how it was under the last proven content, so that unproven content excuses no fault.
        let strictest = |check: &Check| earlier.iter().find(|it| it.view == check.view).unwrap_or(check).clone();
        let checks = match gate.tried_for(&Change::Publish(event.clone())) {
            Some(tried) => tried.checks.iter().map(strictest).collect(),
            None if top.is_some_and(|top| top.has_content(&event.revision, event.value)) => earlier.into(),
            None => Vec::new(),
        };
        Self {
            rank: event.rank,
            terms,
            host: event.details.guard_host.clone(),
            checks,
            remark: event.details.remark.clone(),
            content: event.address(),
            baseline: event.details.baseline.clone(),
            stage: None,
            is_unreported: false,
        }
    }

    pub fn is_open(&self) -> bool {
        self.stage.as_ref().is_none_or(RolloutStage::is_under_way)
    }

    /// The stage with which the bake begins.
    pub fn beginning(&self, now: Millis) -> RolloutStage {
        match (self.checks.is_empty(), self.remark.as_str()) {
            (false, _) => RolloutStage::Baking { until: self.terms.ends_at.unwrap_or(now + self.terms.length) },
            (true, "") => RolloutStage::Baked("the pods had the content already".into()),
            (true, remark) => RolloutStage::Baked(format!("there was nothing to bake, since {remark}")),
        }
    }

    pub fn failure(&self, why: &str) -> RolloutStage {
        let (content, baseline) = (self.content.clone(), self.baseline.clone());
        let message = format!("the bake failed: {why}");
        RolloutStage::Failed(Box::new(PagesFailed { is_of_bake: true, message, content, baseline }))
    }
}

impl Gate {
    pub fn open_bake_of(&self, version: &Version) -> Option<&Bake> {
        self.bakes.iter().find(|bake| Some(bake.rank.order) == version.unproven_publish() && bake.is_open())
    }

    /// Updates the bakes for a new top version. `next` is that version's bake, if it has one in this cluster.
    ///
    /// A bake that has begun is kept under a version that bakes too, unless that takes its version's place on the
    /// stack. A bake that has ended is kept until it has been reported.
    pub fn replace_bakes(&mut self, next: Option<Bake>, replaced: Option<Order>) {
        let may_go_on = |bake: &Bake| next.is_some() && bake.stage.is_some() && Some(bake.rank.order) != replaced;
        self.bakes.retain(|bake| !bake.is_open() || may_go_on(bake));
        self.bakes.extend(next);
        self.bakes.drain(..self.bakes.len().saturating_sub(MOST_BAKES));
    }

    /// Moves a publish's bake to its replay with this `rank`, and has the bake's stage reported again.
    pub fn replay_bake(&mut self, rank: Rank) {
        for bake in self.bakes.iter_mut().filter(|bake| bake.rank.order == rank.order) {
            (bake.rank, bake.is_unreported) = (rank, bake.stage.is_some());
        }
    }

    pub fn advance_bake(&mut self, order: Order, stage: &RolloutStage) {
        let is_news = |bake: &&mut Bake| bake.stage.is_none() || (bake.is_open() && !stage.is_under_way());
        if let Some(bake) = self.bakes.iter_mut().find(|bake| bake.rank.order == order).filter(is_news) {
            (bake.stage, bake.is_unreported) = (Some(stage.clone()), true);
        }
    }

    /// The other clusters have been told of the `reported` bakes, as they were then.
    pub fn note_reported(&mut self, reported: &[Bake]) {
        self.bakes.retain(|bake| bake.is_open() || !reported.contains(bake));
        self.bakes.iter_mut().filter(|bake| reported.contains(bake)).for_each(|bake| bake.is_unreported = false);
    }
}
