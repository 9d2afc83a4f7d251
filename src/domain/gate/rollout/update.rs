//! Every change to a target's rollouts. Each is safe to apply again, by any worker of any cluster.

use super::{
    Rollout, Rollouts,
    standing::{RolloutStage, Standing},
    waves::Waves,
};
use crate::domain::{
    cleanup::LONGEST_EVENT_LIFE,
    event::{
        Event, Message,
        order::{Order, Rank},
    },
    time::Millis,
};

/// The most rollouts that a target's list keeps. A hold lets 16 events wait, and each may have a rollout.
const MOST_ROLLOUTS: usize = 32;

#[derive(Clone, Debug)]
pub enum RolloutUpdate {
    /// Begins the rollout of a publish that has waves, or that takes over another's. Any other publish changes nothing.
    Begin(Beginning),
    Report {
        rank: Rank,
        stored_at: Millis,
        cluster: String,
        stage: RolloutStage,
    },
    /// Ops end the wait for the first `waves` waves.
    Promote {
        order: Order,
        waves: usize,
    },
}

#[derive(Clone, Debug)]
pub struct Beginning {
    pub order: Order,
    pub stored_at: Millis,
    pub waves: Option<Waves>,
    /// The clusters that the event concerns. An empty list means all.
    pub concerned: Vec<String>,
    /// Set for a change of some blocks that passes a hold, to when the hold began. The change is made to what is live,
    /// and so is not built on what the hold keeps waiting.
    pub passes_hold_since: Option<Millis>,
}

impl RolloutUpdate {
    /// `None` for a rollback, which takes no waves. `held_since` is when the oldest hold on the site began.
    pub fn begin(event: &Event, message: &Message, held_since: Option<Millis>) -> Option<Self> {
        let details = &message.details;
        let beginning = Beginning {
            order: event.rank.order,
            stored_at: event.published_at,
            waves: details.waves.clone(),
            concerned: message.clusters.clone(),
            passes_hold_since: held_since.filter(|_| details.passes_hold && !details.built_on.is_empty()),
        };
        details.rollback.is_none().then_some(Self::Begin(beginning))
    }

    pub fn report(event: &Event, cluster: &str, stage: RolloutStage) -> Self {
        Self::Report { rank: event.rank, stored_at: event.published_at, cluster: cluster.into(), stage }
    }

    /// Whether [`Self::apply`] must be told which clusters there are.
    pub fn needs_clusters(&self, rollouts: &Rollouts) -> bool {
        matches!(self, Self::Begin(Beginning { order, waves: Some(_), .. }) if rollouts.of(*order).is_none())
    }

    pub fn would_change(&self, rollouts: &Rollouts, now: Millis) -> bool {
        let mut changed = rollouts.clone();
        self.apply(&mut changed, &[], now);
        changed != *rollouts
    }

    pub fn apply(&self, rollouts: &mut Rollouts, known_clusters: &[String], now: Millis) {
        match self {
            Self::Begin(beginning) if rollouts.of(beginning.order).is_some() => {}
            Self::Begin(beginning) => {
                if let Some(rollout) = beginning.rollout(rollouts, known_clusters) {
                    rollouts.add(rollout, now);
                }
            }
            Self::Report { rank, stored_at, cluster, stage } => {
                if matches!(stage, RolloutStage::Failed(_)) && rollouts.of(rank.order).is_none() {
                    rollouts.add(Rollout { order: rank.order, stored_at: *stored_at, ..Rollout::default() }, now);
                }
                let standing = Standing { replay: rank.replay, at: now, stage: stage.clone() };
                if let Some(Rollout { standings, .. }) = rollouts.of_mut(rank.order)
                    && standings.get(cluster).is_none_or(|earlier| earlier.is_replaced_by(&standing))
                {
                    standings.insert(cluster.clone(), standing);
                }
            }
            Self::Promote { order, waves } => {
                if let Some(rollout) = rollouts.of_mut(*order) {
                    rollout.promoted = rollout.promoted.max(*waves).min(rollout.waves.last_index());
                }
            }
        }
    }
}

impl Beginning {
    fn rollout(&self, rollouts: &Rollouts, known: &[String]) -> Option<Rollout> {
        let rollout = Rollout { order: self.order, stored_at: self.stored_at, ..Rollout::default() };
        if let Some(waves) = &self.waves {
            return Some(match waves.names().find(|name| !known.contains(name)) {
                // The event is invalid, and the next publish must not take over a wait for a cluster that cannot
                // answer.
                Some(unknown) => Rollout { unknown_cluster: Some(unknown.clone()), ..rollout },
                None => Rollout { waves: waves.clone().with_the_rest(known).narrowed_to(&self.concerned), ..rollout },
            });
        }
        // A publish without waves takes over the rollout whose unproven content it is built on.
        let is_built_on = |earlier: &Rollout| {
            earlier.order < self.order && !self.passes_hold_since.is_some_and(|since| earlier.is_kept_out_since(since))
        };
        let earlier = rollouts.under_way_at(self.stored_at, is_built_on)?;
        let bake_ends = |(cluster, standing): (&String, &Standing)| match standing.stage {
            RolloutStage::Baking { until } => Some((cluster.clone(), until)),
            RolloutStage::Baked(_) => Some((cluster.clone(), standing.at)),
            _ => None,
        };
        let mut bakes_end = earlier.bakes_end.clone();
        bakes_end.extend(earlier.standings.iter().filter_map(bake_ends));
        // Time that failed content spent baking does not count for the content that is built on it.
        bakes_end.retain(|_, _| earlier.failure().is_none());
        let waves = earlier.waves.clone().narrowed_to(&self.concerned);
        let is_promoted = |wave: &&Vec<String>| wave.iter().all(|it| earlier.waves.index_of(it) < earlier.promoted);
        let promoted = waves.clusters.iter().take_while(is_promoted).count();
        Some(Rollout { waves, bakes_end, promoted, ..rollout })
    }
}

impl Rollouts {
    fn of_mut(&mut self, order: Order) -> Option<&mut Rollout> {
        self.0.iter_mut().find(|rollout| rollout.order == order)
    }

    fn add(&mut self, rollout: Rollout, now: Millis) {
        self.0.retain(|earlier| !earlier.is_forgotten(now));
        self.0.insert(self.0.partition_point(|other| other.order < rollout.order), rollout);
        self.0.drain(..self.0.len().saturating_sub(MOST_ROLLOUTS));
    }

    /// When the list stops mattering to any event, unless it changes before then.
    pub fn forgotten_at(&self) -> Millis {
        self.0.iter().map(Rollout::forgotten_at).max().unwrap_or_default()
    }
}

impl Rollout {
    fn is_forgotten(&self, now: Millis) -> bool {
        self.forgotten_at() <= now
    }

    fn forgotten_at(&self) -> Millis {
        /// A publish may wait under a hold for longer than NATS keeps its event.
        const LONGEST_HOLD: std::time::Duration = std::time::Duration::from_secs(90 * 86_400);
        let changed_at = self.standings.values().map(|standing| standing.at).fold(self.stored_at, Millis::max);
        let is_over = self.is_proven() || self.given_up_at().is_some();
        changed_at + if is_over { LONGEST_EVENT_LIFE } else { LONGEST_HOLD }
    }
}
