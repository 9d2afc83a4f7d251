//! Rollouts: publishes that go from cluster to cluster in waves, and publishes that a failure has stopped everywhere.
//!
//! All clusters share one list of a target's rollouts. Each cluster writes only its own [`Standing`] there, and decides
//! for itself what the others' standings mean. So a cluster can hold a publish back elsewhere, and can never make
//! another cluster deliver anything that the publish stream has not brought it.

pub mod standing;
#[cfg(test)]
mod tests;
pub mod update;
pub mod waves;

use std::{collections::BTreeMap, time::Duration};

use self::{
    standing::{PagesFailed, RolloutStage, Standing},
    waves::Waves,
};
use super::bake::BakeTerms;
use crate::domain::{
    event::{order::Order, reason::Reason},
    fingerprint,
    text::first_few,
    time::Millis,
    versions::Undone,
};

/// A target's latest rollouts, oldest first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rollouts(pub Vec<Rollout>);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rollout {
    pub order: Order,
    pub stored_at: Millis,
    /// Every cluster that the publish concerns. There are none for a publish without waves whose canary has failed,
    /// nor for one whose waves name an unknown cluster.
    pub waves: Waves,
    /// A name in the publisher's waves that no cluster has.
    pub unknown_cluster: Option<String>,
    /// For a publish that has taken over another's waves: when the earlier publish's bake ends in each cluster where
    /// that bake had begun.
    pub bakes_end: BTreeMap<String, Millis>,
    /// Ops have ended the wait for this many waves.
    pub promoted: usize,
    pub standings: BTreeMap<String, Standing>,
}

/// What the earlier waves mean for a publish in one cluster.
#[derive(Debug, PartialEq)]
pub enum Turn {
    Come,
    /// The earlier waves have not finished. The text names the clusters that are waited for.
    Awaited(String),
    /// An earlier wave has ended without baking the publish. The text says how.
    Stopped(String),
    /// Other content has replaced the publish in the named cluster before it had baked. The number is that content's
    /// sequence.
    Superseded(String, Option<u64>),
}

impl Rollouts {
    pub fn of(&self, order: Order) -> Option<&Rollout> {
        self.0.iter().find(|rollout| rollout.order == order)
    }

    /// The rollout whose later waves are still waiting, and which a publish without waves would take over now.
    pub fn under_way(&self) -> Option<&Rollout> {
        self.under_way_at(Millis(i64::MAX), |_| true)
    }

    /// The newest of the rollouts that `count`, if its content was unproven and on its way at the time `at`.
    fn under_way_at(&self, at: Millis, count: impl Fn(&Rollout) -> bool) -> Option<&Rollout> {
        // A single wave has no bake, and so proves nothing about the content that it is built on.
        let counted = self.0.iter().rev().filter(|it| it.waves.last_index() > 0 && count(it));
        // The stored times decide, and not the present state, so that clusters which look at different moments agree.
        counted
            .take_while(|it| !it.is_proven() || it.failure().is_some())
            .find(|it| !it.is_proven() && it.given_up_at().is_none_or(|given_up_at| given_up_at > at))
    }

    /// What the failed rollouts have taken back, in the form in which the guard remembers a rollback. Failures from
    /// before `whole_at`, when whole content was last accepted, are left out.
    pub fn undone_since(&self, whole_at: Option<Millis>) -> Vec<Undone> {
        let undone = |rollout: &Rollout| {
            let (.., failed) = rollout.failure().filter(|(_, at, _)| Some(*at) >= whole_at)?;
            let (restored, undone) = (failed.baseline.clone()?, failed.content.clone());
            Some(Undone { restored, undone, author: "its rollout".into(), note: rollout.why_failed()? })
        };
        self.0.iter().filter_map(undone).collect()
    }

    /// Whether a publish after the order `known`, which `cluster` has not reported on, must be kept from that cluster.
    pub fn keep_unknown_publish_from(&self, cluster: &str, known: Option<Order>) -> bool {
        let is_unknown = |it: &&Rollout| {
            Some(it.order) > known && it.waves.names().any(|name| name == cluster) && it.stage_of(cluster).is_none()
        };
        self.0.iter().filter(is_unknown).any(|it| it.failure().is_some() || it.turn_of(cluster) != Turn::Come)
    }

    /// A checksum that changes whenever `cluster` may have something to withdraw or to report. It is 0 while there is
    /// surely nothing.
    pub fn checksum_for(&self, cluster: &str) -> u64 {
        let part = |rollout: &Rollout| match rollout.failure() {
            Some((_, at, _)) => Some(format!("{} {}", rollout.order, at.0)),
            None => rollout.awaits_word_from(cluster).then(|| rollout.order.to_string()),
        };
        self.0.iter().filter_map(part).map(|part| fingerprint([part.as_str()])).fold(0, u64::wrapping_add)
    }
}

impl Rollout {
    pub fn has_waves(&self) -> bool {
        !self.waves.clusters.is_empty()
    }

    pub fn stage_of(&self, cluster: &str) -> Option<&RolloutStage> {
        self.standings.get(cluster).map(|standing| &standing.stage)
    }

    /// The first failure: in which cluster, when, and what it was.
    pub fn failure(&self) -> Option<(&str, Millis, &PagesFailed)> {
        let failures = self.standings.iter().filter_map(|(cluster, standing)| match &standing.stage {
            RolloutStage::Failed(failed) => Some((cluster.as_str(), standing.at, &**failed)),
            _ => None,
        });
        failures.min_by_key(|(_, at, _)| *at)
    }

    pub fn why_failed(&self) -> Option<String> {
        self.failure().map(|(cluster, _, failed)| format!("in {cluster}, {}", failed.message))
    }

    /// The clusters that the wave with this index still waits for.
    fn awaited_by(&self, index: usize) -> impl Iterator<Item = &String> {
        let earlier = self.waves.clusters.iter().take(index).skip(self.promoted).flatten();
        earlier.filter(|cluster| !self.stage_of(cluster).is_some_and(RolloutStage::has_passed))
    }

    /// The index of the first wave that has neither baked nor been promoted, or else of the last wave.
    pub fn current_wave(&self) -> usize {
        let last = self.waves.last_index();
        self.awaited_by(last).next().map_or(last, |cluster| self.waves.index_of(cluster))
    }

    /// Whether the last wave has nothing left to wait for.
    pub fn is_proven(&self) -> bool {
        self.current_wave() == self.waves.last_index()
    }

    /// The clusters after the current wave, less those that lack the site.
    fn later_clusters(&self) -> impl Iterator<Item = &String> {
        let later = self.waves.clusters.iter().skip(self.current_wave() + 1).flatten();
        later.filter(|cluster| self.stage_of(cluster) != Some(&RolloutStage::Absent))
    }

    /// Whether a later cluster could still deliver the publish, if ops ended the wait.
    pub fn can_be_promoted(&self) -> bool {
        let is_superseded = |cluster: &String| matches!(self.stage_of(cluster), Some(RolloutStage::Superseded(_)));
        let mut current = self.awaited_by(self.current_wave() + 1);
        self.failure().is_none() && !current.any(is_superseded) && !self.later_clusters().all(is_superseded)
    }

    /// When it became clear that the publish will not get through its waves by itself.
    pub fn given_up_at(&self) -> Option<Millis> {
        let is_awaited = |cluster: &String| self.awaited_by(self.waves.last_index()).any(|it| it == cluster);
        let ends = |(cluster, standing): &(&String, &Standing)| match standing.stage {
            RolloutStage::Failed(_) | RolloutStage::DeadLettered(Reason::AwaitingWave | Reason::InvalidEvent) => true,
            _ => !standing.stage.is_under_way() && is_awaited(cluster),
        };
        self.standings.iter().filter(ends).map(|(_, standing)| standing.at).chain(self.overtaken_at()).min()
    }

    /// When later events had left the publish no wave to go on to, while no cluster is baking it. A cluster that is
    /// away cannot say so itself, and would keep a rollout open that ops have rolled back.
    fn overtaken_at(&self) -> Option<Millis> {
        let ends = self.later_clusters().map(|cluster| {
            let standing = self.standings.get(cluster)?;
            matches!(standing.stage, RolloutStage::Superseded(Some(_))).then_some(standing.at)
        });
        let is_idle = !self.standings.values().any(|standing| standing.stage.is_under_way());
        ends.collect::<Option<Vec<_>>>()?.into_iter().max().filter(|_| is_idle)
    }

    /// Whether a hold that began at `since` has kept the publish out of every cluster.
    fn is_kept_out_since(&self, since: Millis) -> bool {
        let has_passed_gate = |it: &Standing| it.stage.is_under_way() || matches!(it.stage, RolloutStage::Baked(_));
        self.stored_at >= since && !self.standings.values().any(has_passed_gate)
    }

    /// Whether `cluster` has yet to say how its bake has ended.
    pub fn awaits_word_from(&self, cluster: &str) -> bool {
        self.bake_terms(cluster).is_some() && self.stage_of(cluster).is_none_or(RolloutStage::is_under_way)
    }

    /// The terms on which `cluster` bakes the publish. `None` in the last wave, which does not bake.
    pub fn bake_terms(&self, cluster: &str) -> Option<BakeTerms> {
        let terms = BakeTerms { length: self.waves.bake, ends_at: self.bakes_end.get(cluster).copied() };
        (self.waves.index_of(cluster) < self.waves.last_index()).then_some(terms)
    }

    /// How long the waves before that of `cluster` bake in all.
    pub fn baking_before(&self, cluster: &str) -> Duration {
        self.waves.bake.saturating_mul(self.waves.index_of(cluster).try_into().unwrap_or(u32::MAX))
    }

    pub fn turn_of(&self, cluster: &str) -> Turn {
        let awaited: Vec<&String> = self.awaited_by(self.waves.index_of(cluster)).collect();
        let end = |earlier: &&String| match self.stage_of(earlier)? {
            RolloutStage::DeadLettered(reason) => {
                Some(Turn::Stopped(format!("in {earlier}, which goes earlier, it is a dead letter ({reason})")))
            }
            RolloutStage::Undecided => Some(Turn::Stopped(format!("in {earlier}, no pod could be tried in its bake"))),
            RolloutStage::Superseded(by) => Some(Turn::Superseded((*earlier).clone(), *by)),
            _ => None,
        };
        let in_current_wave = awaited.iter().filter(|it| self.waves.index_of(it) == self.current_wave());
        match awaited.iter().find_map(end) {
            Some(end) => end,
            None if awaited.is_empty() => Turn::Come,
            None => Turn::Awaited(first_few(in_current_wave.map(|it| (*it).clone()).collect::<Vec<_>>().into_iter())),
        }
    }
}
