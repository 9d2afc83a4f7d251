//! What one cluster tells the others about a publish.

use crate::domain::{
    event::{
        Event,
        reason::{Outcome, Reason},
        report::EventReport,
    },
    time::Millis,
    versions::version::ContentAddress,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Standing {
    /// The run of the publish that the stage is about.
    pub replay: u32,
    pub at: Millis,
    pub stage: RolloutStage,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RolloutStage {
    /// The cluster lacks the site.
    Absent,
    /// Ops have asked for another run.
    Replaying,
    DeadLettered(Reason),
    Delivered,
    Baking {
        until: Millis,
    },
    /// No pod could be tried for `--give-up-after` beyond the end of the bake.
    Undecided,
    /// The publish was superseded. The number is the sequence of the publish that took over, if one did.
    Superseded(Option<u64>),
    /// The bake has passed. The text tells people how it went.
    Baked(String),
    Failed(Box<PagesFailed>),
}

/// A canary or a bake has failed, which stops the publish in every cluster.
#[derive(Clone, Debug, PartialEq)]
pub struct PagesFailed {
    pub is_of_bake: bool,
    pub message: String,
    pub content: ContentAddress,
    /// The version that the content was to replace. A publish without waves names none.
    pub baseline: Option<ContentAddress>,
}

impl RolloutStage {
    /// What the other clusters must learn of an event's final `report`, if anything.
    ///
    /// A forced replay is ops' own decision about one cluster, and proves nothing to the others.
    pub fn of_final(event: &Event, report: &EventReport) -> Option<Self> {
        let details = &event.details;
        let has_waves = details.waves.is_some() || details.wave.is_some();
        if details.is_forced || !(has_waves || report.reason == Reason::CanaryFailed) {
            return None;
        }
        Some(match report.outcome() {
            Outcome::Delivered => Self::Delivered,
            Outcome::Superseded => Self::Superseded(report.superseded_by),
            Outcome::Skipped => Self::Absent,
            Outcome::DeadLettered if report.reason == Reason::CanaryFailed => Self::Failed(Box::new(PagesFailed {
                is_of_bake: false,
                message: report.message.clone(),
                content: event.address(),
                baseline: details.baseline.clone(),
            })),
            Outcome::DeadLettered => Self::DeadLettered(report.reason),
            Outcome::Retrying | Outcome::Deferred => return None,
        })
    }

    /// The stage's place in a run. Within one run, a cluster only moves forward through the stages, so workers can
    /// report them in any order.
    fn position(&self) -> u8 {
        match self {
            Self::Absent => 0,
            Self::Replaying => 1,
            Self::DeadLettered(_) => 2,
            Self::Delivered => 3,
            Self::Baking { .. } => 4,
            Self::Undecided => 5,
            Self::Superseded(_) => 6,
            Self::Baked(_) => 7,
            Self::Failed(_) => 8,
        }
    }

    /// Whether the later waves need not wait for this cluster.
    pub fn has_passed(&self) -> bool {
        matches!(self, Self::Absent | Self::Baked(_))
    }

    /// Whether the cluster has yet to come to the end of its bake.
    pub fn is_under_way(&self) -> bool {
        matches!(self, Self::Replaying | Self::Delivered | Self::Baking { .. })
    }
}

impl Standing {
    pub fn is_replaced_by(&self, other: &Self) -> bool {
        match (&self.stage, &other.stage) {
            // A canary's failure stands until ops replay its letter, since they may know that a page failed for another
            // reason. A failed bake leaves no letter.
            (RolloutStage::Failed(failed), stage) => {
                let is_another_try = matches!(stage, RolloutStage::Replaying | RolloutStage::Failed(_));
                !failed.is_of_bake && is_another_try && other.replay > self.replay
            }
            // The bake goes on beside any replay, and its verdict counts whichever run began it.
            (_, RolloutStage::Failed(failed)) if failed.is_of_bake => true,
            (RolloutStage::Baked(_), _) => false,
            (own, stage) => (other.replay, stage.position()) > (self.replay, own.position()),
        }
    }
}
