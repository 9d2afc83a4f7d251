//! The checks that a run makes, how often each was reached, and the first that failed.

use strum::{EnumCount, VariantArray};

/// Each check is named for what must be true.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumCount, VariantArray)]
pub enum Check {
    // The machine itself.
    NoInvariantBreaks,
    WorkersComeToRest,

    // What may become a version.
    NumbersRise,
    VersionHasItsEventsContent,
    VersionIsPushed,
    RollbackPops,
    FoundComesFirst,
    FirstPublishHasABaseline,
    CopyIsPresent,
    DeployWaitsForAnEvent,
    DeployIsAChange,
    DeployIsUnclaimed,
    DeployIsNotSuperseded,
    EventsKeepTheirOrder,
    EventWaitsForItsCommit,
    EventUndoesNoLaterDeploy,
    RollbackDropsWhatWaits,
    RollbackUndoesWhatTheSiteHad,
    HoldStopsEvents,
    HoldStopsDeploys,
    GuardRefuses,
    RollbackLasts,
    PatchIsNotBuiltOnUndoneContent,
    CanaryStops,

    // What must become a version.
    SiteIsFound,
    DeployIsMade,
    DeliveredIsAVersion,
    SupersededHasACause,
    RefusedHasAFinding,
    FailedCanaryBrokePages,
    DeadLetterHasACause,

    // The store of versions, and the janitor.
    EveryVersionIsLogged,
    EveryContentIsSaved,
    RemovalLosesNothing,
    RemovalUndoesNothing,
    JanitorClosesOnlyOrphans,

    // Guarantee 1: nothing is lost.
    EveryEventEnds,
    ResultComesBeforeAck,
    LetterComesBeforeResult,
    RepeatedResultIsTheSame,
    ClosedLetterLosesNothing,
    OpenLetterHasItsResult,

    // Guarantee 2: the newest wins.
    OneRequestInFlight,
    NoOlderEventIsSent,
    NoOlderVersionIsSent,
    ConditionKeepsItsOrder,
    DeliveryLasts,
    DeployReachesPods,
    LastPublishIsLive,

    // Guarantee 3: trouble stays local.
    HealthyPodsDoNotWait,

    // Guarantee 4: the status is true.
    SuccessIsConfirmed,
    DeploysSuccessIsConfirmed,
    FalseConditionHasACause,

    // Guarantee 6: it stays live.
    PodsServeWhatIsWanted,
    ConditionAdmitsStalePods,
    ConditionEndsTrue,
    FileWatchersAreRepairedSoon,
    WatchedVersionIsNotSent,
    RepairsPause,
    RoutesAreMended,

    // Guarantee 7: stopped content stays off the pods.
    OnlyVersionsAreSent,
    NoPodIsLeftUnproven,
    // Guarantees 8 and 9, and all else that takes several clusters.
    WavesKeepTheirOrder,
    WavesAreTakenOver,
    FailedContentEndsNowhere,
    SoundContentEndsEverywhere,
    FailureHasACause,
    StopHasACause,
    SkippedLacksTheSite,
    HoldStopsEveryCluster,
}

impl Check {
    pub fn is_about_clusters(self) -> bool {
        self >= Self::WavesKeepTheirOrder
    }

    fn needs_model(self) -> bool {
        !matches!(
            self,
            Self::NoInvariantBreaks
                | Self::WorkersComeToRest
                | Self::NumbersRise
                | Self::EveryEventEnds
                | Self::ResultComesBeforeAck
                | Self::LetterComesBeforeResult
                | Self::OpenLetterHasItsResult
                | Self::OneRequestInFlight
                | Self::ConditionKeepsItsOrder
        )
    }
}

/// How often each check was made with its premise true.
pub struct Reached([u64; Check::COUNT]);

impl Default for Reached {
    fn default() -> Self {
        Self([0; Check::COUNT])
    }
}

impl Reached {
    pub fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, count)| *sum += count);
    }

    pub fn counts(&self) -> impl Iterator<Item = (Check, u64)> {
        Check::VARIANTS.iter().copied().zip(self.0)
    }
}

#[derive(Default)]
pub struct Judge {
    pub reached: Reached,
    /// The first check that failed. It ends the run.
    pub violation: Option<(Check, String)>,
    lacks_model: bool,
}

impl Judge {
    /// For one cluster of a fleet, whose versions the model cannot explain.
    pub fn without_model() -> Self {
        Self { lacks_model: true, ..Self::default() }
    }

    /// Callers test a check's premise first, so that a check which is never put to the test shows as not reached.
    pub fn require(&mut self, check: Check, holds: bool, otherwise: impl FnOnce() -> String) {
        self.reached.0[check as usize] += 1;
        if !holds && self.violation.is_none() && !(self.lacks_model && check.needs_model()) {
            self.violation = Some((check, otherwise()));
        }
    }
}
