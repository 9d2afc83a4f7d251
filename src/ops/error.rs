//! Why a use case has no answer. Each message says what to do about it.

use super::{
    activity::Outcome,
    contents::NoContent,
    naming::{Name, RevisionPrefix, VersionName},
};
use crate::{
    content::{blocks::PatchError, diff::DiffError, validate::Flaw},
    domain::{
        target::{BadTarget, Target},
        text::first_few,
    },
    k8s::{KubeConfigError, KubeError},
    nats::NatsError,
};

const HOLD_STAYS: &str = "The site is now held, until it is released";
const MAY_BE_HELD: &str = "Nothing was rolled back, but the site may be held";

#[derive(Debug, thiserror::Error)]
pub enum OpsError {
    #[error(
        "JetStream is not enabled on this NATS server or account: start the server with -js. Behind a leaf node, check --nats-domain"
    )]
    NoJetStream,
    #[error(
        "decocast's streams do not exist: start a worker with `decocast run --cluster NAME`, or check --prefix and --nats-domain. `decocast doctor` says more"
    )]
    NoStreams,
    #[error("no cluster is listening: start a worker with `decocast run --cluster NAME`")]
    NoClusters,
    #[error("there is no cluster {asked}: choose from {}", known.join(", "))]
    UnknownCluster { asked: String, known: Vec<String> },
    #[error("a worker of {0} is still running: stop them all first")]
    StillRunning(String),
    #[error(
        "{0}. The event may be stored all the same: see `decocast status NS/NAME --history`. Only a publish with --id is safe to repeat unseen"
    )]
    MaybePublished(#[source] NatsError),
    #[error("{0}. {MAY_BE_HELD}: see `decocast holds`")]
    MaybeHeld(#[source] NatsError),
    #[error("sequence {sequence} {cause}. See `decocast status {target} --history`")]
    NoContent {
        target: Target,
        sequence: u64,
        #[source]
        cause: NoContent,
    },
    #[error("no cluster has the Decofile {0}: check the name")]
    NoSuchSite(Target),
    #[error("{cluster} cannot say what the site serves: {message}. To go on without it, give --clusters")]
    CannotTell { cluster: String, message: String },
    #[error("the clusters disagree: {}. Choose with --clusters", .0.join(", and "))]
    ClustersDisagree(Vec<String>),
    #[error("{what} cannot be read: {cause}")]
    Unreadable { what: String, cause: String },
    #[error("{0} has no version: it has had no publish, and no stored copy has been found. Check the name")]
    NoVersions(Target),
    #[error("{target} has no version {name}, or it is no longer kept. See `decocast status {target} --history`")]
    NoSuchVersion { target: Target, name: Name },
    #[error("more than one revision starts like that: {}", first_few(.0.iter().map(RevisionPrefix::to_string)))]
    AmbiguousRevision(Vec<RevisionPrefix>),
    #[error("the site's newest content is {found}, and {expected} was expected. No content was changed")]
    Unexpected { expected: String, found: String },
    /// A rollback has frozen the site, and has then failed.
    #[error("{0}. {HOLD_STAYS}")]
    AfterHold(Box<OpsError>),
    #[error("{cluster} could not look at the content: {cause}")]
    NotReviewed { cluster: String, cause: String },
    #[error("{1} has no earlier version {0}. See `decocast status {1} --history`")]
    NothingEarlier(&'static str, Target),
    #[error("{0}, so nothing was published. Ops lift a hold with `decocast release`, or pass it with --through-hold")]
    Held(String),
    #[error(
        "the Decofile has changed in {0}, and its stored copy has yet to be judged, so nothing was published. If this change is that commit's, give --commit"
    )]
    DeployPending(String),
    #[error("sequence {sequence} has yet to be judged in {cluster}, so nothing was published: see `decocast status`")]
    Unfinished { cluster: String, sequence: u64 },
    #[error(
        "so many holds do not fit one NATS message, so nothing was held: release some, shorten --note, or use --all"
    )]
    TooManyHolds,
    #[error("other content has come to wait since that was shown. Nothing was changed")]
    OtherContentWaits,
    #[error("a hold of that scope has changed since it was shown. Nothing was changed")]
    OtherHolds,
    #[error("no publish of {0} waits for a wave, or its rollout has failed. See `decocast status {0}`")]
    NothingToPromote(Target),
    #[error("the rollout has gone on to another wave or another publish since that was shown. Nothing was changed")]
    RolloutMovedOn,
    #[error("other publishes kept coming between, so nothing was published: try again")]
    Overtaken,
    #[error("{0}. Nothing was published")]
    Patch(#[from] PatchError),
    #[error("with these changes, {0}. Nothing was published")]
    PatchedContent(Flaw),
    #[error("the contents cannot be compared: {0}")]
    Diff(#[from] DiffError),
    #[error("the workers of {cluster} take no events; stopped after {asked} letters. Check them, and run this again")]
    ReplaysNotTaken { cluster: String, asked: usize },
    #[error("NATS is away")]
    NatsIsAway,
    #[error("it was confirmed before, and is not made a second time")]
    AlreadyMade,
    #[error("a rollback no longer leads to {}. Nothing was changed", .0.words())]
    LeadsElsewhere(VersionName),
    #[error(transparent)]
    Target(#[from] BadTarget),
    #[error(transparent)]
    Nats(NatsError),
    #[error(transparent)]
    Kubernetes(#[from] KubeError),
    #[error(transparent)]
    Kubeconfig(#[from] KubeConfigError),
}

impl OpsError {
    /// The error that stopped a change, whether or not the change had placed a hold by then.
    pub fn cause(&self) -> &Self {
        if let Self::AfterHold(cause) = self { cause } else { self }
    }

    /// What came of a change that ended with this error. After a time-out, it may have been made all the same.
    pub fn outcome(&self) -> Outcome {
        match self.cause() {
            Self::MaybePublished(_) | Self::MaybeHeld(_) | Self::Nats(NatsError::Timeout(_)) => Outcome::TimedOut,
            _ => Outcome::Failed,
        }
    }

    /// The message without flags and NATS subjects. It is for pages and the activity, whose readers have typed no
    /// command.
    pub fn plain_words(&self) -> String {
        match self {
            Self::NoJetStream => "JetStream does not answer on this NATS server".into(),
            Self::NoStreams => "decocast's streams do not exist: start a worker, which creates them".into(),
            Self::NoClusters => "no cluster is listening: start a worker".into(),
            Self::MaybePublished(_) => {
                "NATS did not answer in time, and may have stored it all the same: see the site's history".into()
            }
            Self::NoContent { sequence, cause, .. } => format!("publish {sequence} {cause}"),
            Self::CannotTell { cluster, message } => {
                format!("the cluster {cluster} cannot say what the site serves: {message}")
            }
            Self::ClustersDisagree(each) => {
                format!("the clusters disagree: {}. Choose a version in the site's history", each.join(", and "))
            }
            Self::NoSuchVersion { target, name } => format!("{target} has no version {name}, or it is no longer kept"),
            Self::Unreadable { what, .. } => {
                format!("{what} cannot be read: it is no longer kept, or no worker answers")
            }
            Self::NothingEarlier(what, target) => format!("{target} has no earlier version {what}"),
            Self::NothingToPromote(target) => {
                format!("no publish of {target} waits for a wave, or its rollout has failed")
            }
            Self::TooManyHolds => {
                "so many holds do not fit one NATS message, so nothing was held: release some, or hold the fleet".into()
            }
            Self::MaybeHeld(_) => format!("NATS did not answer in time. {MAY_BE_HELD}"),
            Self::AfterHold(cause) => format!("{}. {HOLD_STAYS}", cause.plain_words()),
            Self::Nats(error) => error.plain_words().into(),
            other => other.to_string(),
        }
    }
}

impl From<NatsError> for OpsError {
    fn from(error: NatsError) -> Self {
        match error {
            NatsError::NoJetStream => Self::NoJetStream,
            error if error.is_missing_stream() => Self::NoStreams,
            error => Self::Nats(error),
        }
    }
}
