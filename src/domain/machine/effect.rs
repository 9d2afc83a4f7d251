//! What the machine asks of the worker, and the answers that it gets.

use std::{error::Error, sync::Arc, time::Duration};

use serde_json::Value;

use super::{
    input::JobId,
    lookup::Lookup,
    update::{Applied, Updated},
};
use crate::domain::{
    event::{
        AckAddress, Content, Event, Message, Source,
        blocker::Blocker,
        order::Rank,
        pending::PendingEvent,
        reason::{Outcome, Reason},
        report::EventReport,
    },
    gate::{
        canary::CanaryVerdict,
        controls::Controls,
        hold::{Hold, HoldRequest},
        pages::{PageAnswer, View},
        rollout::{Rollouts, standing::RolloutStage, update::RolloutUpdate},
    },
    record::{
        KeyState, Record,
        sync::{PodContent, RevisionKey},
    },
    site::{
        SitePods,
        answer::Answer,
        decofile::{Decofile, DecofileIdentity},
        pod::Pod,
    },
    time::{Millis, Uptime},
    versions::{
        Undone,
        version::{ContentAddress, Version},
    },
};

#[derive(Debug)]
pub enum Effect {
    /// Carry out the request, and answer it with [`super::Input::Response`]. Every request needs an answer in time.
    Request(RequestId, Trace, Request),
    /// Stop the request with this id if that is still possible, and do not answer it.
    Cancel(RequestId),
    /// The machine is done with a delivery or a claim.
    JobDone(JobId, Disposition),
    /// This job took the lease. Its slot stays in use until [`Self::OnlyWaiting`] or [`Self::LeaseEnded`].
    LeaseTaken(JobId),
    /// The owner has nothing to do but wait for pods that are slow to answer.
    OnlyWaiting,
    LeaseEnded,
    /// Something worth logging or passing on. Nothing in the machine depends on it.
    Notice(Notice),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub(super) u64);

/// The span that a request belongs under.
#[derive(Clone, Debug, Default)]
pub enum Trace {
    #[default]
    None,
    /// The span that [`Request::OpenSpan`] opened for this job.
    Job(JobId),
    /// The span of the owner's work on this event, or on a version that no event has made.
    Head(Option<Arc<Event>>),
    /// The span of one repair within the owner's work on a head.
    Repair(Option<Arc<Event>>),
}

#[derive(Debug)]
pub enum Notice {
    TookOver(Arc<Event>),
    /// The stored copy has become this version. The time is the date of its deploy.
    Followed(Box<Version>, Option<Millis>),
    /// The stored copy is not followed, for this reason.
    NotFollowed(String),
    /// The job goes on to end this event, which it has displaced as the head.
    Superseding(JobId, Arc<Event>),
    ReportFailed(Option<Arc<Event>>, Failure),
    /// A stale pod has answered its repair.
    Repair {
        event: Option<Arc<Event>>,
        pod: String,
        answer: Answer,
        detail: String,
    },
    /// Something else keeps undoing this pod's repairs.
    AnotherWriter {
        event: Option<Arc<Event>>,
        pod: String,
    },
    /// The event's content could not be saved before its source may go.
    NotSaved(Arc<Event>, Failure),
    CanaryConcluded(Option<Arc<Event>>, CanaryVerdict),
    HoldChanged(HoldRequest),
    /// The site's own hold has ended by itself.
    HoldRanOut(Hold),
    /// This version has been struck from the stack. The flag says whether pods go back.
    Withdrawn(Box<Version>, bool),
    BakeEnded(Rank, RolloutStage),
    /// The owner stopped before its work was done.
    LeaseAbandoned,
    /// A letter was stored about the Decofile with this UID, which may have been deleted meanwhile.
    LetterStored {
        decofile_uid: String,
    },
}

/// What is left to do for a job.
#[derive(Debug)]
pub enum Disposition {
    /// Nothing. An event has been acknowledged, or will be by whichever worker finishes it.
    Nothing,
    Ack,
    /// Have NATS deliver the message again after this long. A job that has no delivery is run again instead.
    Redeliver(Duration),
    /// Like `Redeliver`, but the wait may be cut short: by a newer head, and by a change to the Decofile if `reason`
    /// waits for one.
    Postpone {
        rank: Rank,
        delay: Duration,
        reason: Reason,
    },
    /// A follow could not read what it needs, and is to be tried again with backoff.
    Blocked(Blocker),
    /// The claim found no head, so the target needs no worker.
    NoHead,
    Failed(Failure),
}

/// Each request's comment names the [`Response`] that answers it. A request to NATS may fail instead.
#[derive(Debug)]
pub enum Request {
    /// `Record`
    ReadRecord,
    /// `Written`
    WriteRecord(Arc<Record>, KeyState),
    /// `Pending`
    ReadPending(Rank),
    /// `Written`
    WritePending(Rank, Box<PendingEvent>, KeyState),
    /// `Done`
    ErasePending(KeyState),
    /// `Controls`
    ReadControls,
    /// `Rollouts`, as they are after the update.
    UpdateRollouts(Box<RolloutUpdate>),
    /// `Placement`, of a target that has no Decofile here.
    ReadPlacement,

    /// `Site`: the Decofile and its pods, read live.
    ReadSite,
    /// `Decofile`
    ReadDecofile,
    /// `Patch`: replaces all conditions, unless the Decofile has changed since it was read. `reason` is that of our own
    /// condition.
    WriteConditions { read: Arc<Decofile>, conditions: Vec<Value>, reason: Reason },

    /// `Message`: the message that an event came in, from its dead letter or from the publish stream.
    FindMessage(Arc<Event>),
    /// `Content`. The Decofile is needed for a stored copy only.
    FetchContent { message: Arc<Message>, source: Source, decofile: Option<Arc<Decofile>> },

    /// `Content`
    FetchStoredCopy(Arc<Decofile>),
    /// `Content`: a version's content, from wherever it is. If the Decofile is given, its stored copy is tried too.
    FetchVersion(ContentAddress, Option<Arc<Decofile>>),
    /// `FileRevision`: the revision that a pod names after loading this content from a file.
    HashAsFile(ContentAddress, Arc<Decofile>),
    /// `Done`: puts the content in the store of versions.
    SaveContent(Arc<Content>),
    /// `Versions`: the target's log in the store of versions, oldest first.
    ReadVersions,
    /// `Restored`: the newest of the `rollbacks` whose every change `content` still has, and `baseline` has not.
    FindRestored { content: Arc<Content>, rollbacks: Vec<Undone>, baseline: Option<ContentAddress> },

    /// `Pod`. No request to a pod may begin after `not_after`.
    Probe { pod: Pod, not_after: Uptime },
    /// `Pod`
    Upload { pod: Pod, content: Arc<Content>, not_after: Uptime },

    /// `Pod`: a probe without the token.
    AskRevision { pod: Pod, not_after: Uptime },
    /// `Pod`: the value of the content that the pod serves, if that is still this revision.
    HashPodContent { pod: Pod, revision: RevisionKey, not_after: Uptime },
    /// `Pages`. An empty `host` stands for the pod's address.
    FetchPages { pod: Pod, host: String, views: Vec<View> },

    /// `Placed`
    PublishResult { result: Arc<EventResult>, letter: Option<OwnLetter> },
    /// `Outcome`: that of the result with this sequence.
    ReadOutcome(u64),
    /// `HasResult`: whether the event has a final result.
    FindFinalResult(Arc<Event>),
    /// `Done`
    Ack(AckAddress),
    /// `Done`: has NATS deliver a waiting event at once.
    Redeliver(AckAddress),

    /// `Placed`. `message` is `None` if NATS no longer holds the event's message.
    StoreLetter { result: Arc<EventResult>, message: Option<Arc<Message>> },
    /// `Letter`, by its number. Like `NextLetter` and `CloseLetter`, it sees only this target's letters in this
    /// cluster.
    ReadLetter(u64),
    /// `NextLetter`: the first letter with a number above `after` that a delivery may close.
    NextLetter { after: u64 },
    /// `Done`, also when the letter is not open.
    CloseLetter(u64),

    /// `Traceparent`: that of a new span for the job that asks, which continues the trace `parent`.
    OpenSpan { job: JobId, event: Arc<Event>, parent: String, link: Option<String> },
}

#[derive(Debug)]
pub enum Response {
    Done,
    Record(Option<Box<Record>>, KeyState),
    Pending(Option<Box<PendingEvent>>, KeyState),
    /// `None` when another worker wrote first.
    Written(Option<KeyState>),
    Site(Result<LiveSite, Blocker>),
    Decofile(Result<Option<Arc<Decofile>>, Blocker>),
    Patch(Result<Patch, Blocker>),
    Message(Option<Arc<Message>>),
    Content(Result<Arc<Content>, NoContent>),
    /// `None` if the content cannot be read, or cannot be hashed in that way.
    FileRevision(Option<RevisionKey>),
    Versions(Vec<Version>),
    Restored(Result<Option<Undone>, NoContent>),
    Pod(PodResponse),
    /// One answer for each view.
    Pages(Vec<PageAnswer>),
    Controls(Controls),
    Rollouts(Arc<Rollouts>),
    Placement(SitePlacement),
    /// The stored message's sequence. A duplicate gets the sequence of the first message with its id.
    Placed {
        sequence: u64,
        duplicate: bool,
    },
    Outcome(Option<Outcome>),
    HasResult(bool),
    Letter(Letter),
    /// The letter's number, and its event's rank if the letter names one.
    NextLetter(Option<(u64, Option<Rank>)>),
    Traceparent(String),
    /// The machine gives itself this answer, for [`super::context::Context::update_record`].
    Updated(Updated),
    /// The machine gives itself this answer, for [`super::context::Context::look_up`].
    Lookup(Lookup),
}

/// What a missing Decofile means.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SitePlacement {
    /// This cluster is the only one, or has or lately had a Decofile in the namespace. The missing one may be on its
    /// way.
    MayBeHere,
    /// This cluster has had no Decofile in the namespace lately, and another cluster has the missing one.
    Elsewhere,
    /// This cluster has had no Decofile in the namespace lately, and no other is known to have the missing one.
    Unknown,
}

/// A report on an event, as it is published.
#[derive(Debug)]
pub struct EventResult {
    pub event: Arc<Event>,
    pub report: EventReport,
    pub at: Millis,
}

/// The dead letter that a result announces.
#[derive(Clone, Copy, Debug)]
pub struct OwnLetter {
    pub number: u64,
    /// An earlier try stored the letter. The result is then copied from the letter, so that the two say the same.
    pub is_earlier: bool,
}

#[derive(Debug)]
pub struct LiveSite {
    pub decofile: Option<Arc<Decofile>>,
    /// Empty when there is no Decofile.
    pub pods: Result<SitePods, Blocker>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Patch {
    Written,
    /// The Decofile has changed or been deleted since it was read.
    Conflict,
}

#[derive(Debug)]
pub enum NoContent {
    /// The content was read and is no decofile, for this reason.
    Invalid(String),
    /// The content does not exist. The text says what is missing.
    Missing(String),
    Unavailable(Blocker),
    /// The stored copy differs from the Decofile's inline source, so the operator has yet to write it.
    Outdated,
    /// The memory budget has no room now. Nothing is wrong with the event.
    NoMemory,
}

impl NoContent {
    /// The blocker for an event that lacks its content for this reason. `None` if only memory is short.
    pub fn blocker(self) -> Option<Blocker> {
        Some(match self {
            Self::NoMemory => return None,
            Self::Unavailable(blocker) => blocker,
            Self::Missing(message) => Blocker::new(Reason::ContentUnavailable, message),
            Self::Outdated => {
                Blocker::new(Reason::CommitMismatch, "the stored copy is not yet that of the Decofile's inline source")
            }
            // The worker that admitted the event may have had a higher --max-content.
            Self::Invalid(flaw) => {
                Blocker::new(Reason::ContentUnavailable, format!("this worker cannot send the content: {flaw}"))
            }
        })
    }

    /// Whether the same read may work later, with no change to the content.
    pub fn is_temporary(&self) -> bool {
        match self {
            Self::NoMemory | Self::Unavailable(_) => true,
            Self::Invalid(_) | Self::Missing(_) | Self::Outdated => false,
        }
    }

    /// Whether a stored copy that was not read for this reason is worth waiting for. Kubernetes is always expected
    /// back, however long the copy has been unreadable.
    pub fn may_soon_be_read(&self, is_long_unreadable: bool) -> bool {
        let is_the_copys_fault = matches!(self, Self::Unavailable(it) if it.reason == Reason::ContentUnavailable);
        self.is_temporary() && !(is_the_copys_fault && is_long_unreadable)
    }

    pub fn unavailable(message: impl AsRef<str>) -> Self {
        Self::Unavailable(Blocker::new(Reason::ContentUnavailable, message))
    }
}

#[derive(Debug)]
pub enum PodResponse {
    /// The request's `not_after` had passed before a socket was free.
    NotSent,
    /// The pod let a probe in. That confirms nothing: the content has yet to be sent.
    ProbeAccepted,
    /// The answer to an upload, or a probe's refusal or silence. The text is what a failing pod said.
    Answered(Answer, String),
    Revision(Option<RevisionKey>),
    Value(Result<PodContent, Unread>),
}

/// Why a pod's content could not be read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unread {
    /// The pod has no route that gives its content, or gives what is not a decofile.
    ForGood,
    ForNow,
}

#[derive(Debug)]
pub enum Letter {
    NotOpen,
    Unreadable,
    Open(Box<OpenLetter>),
}

/// What a replay needs from a dead letter.
#[derive(Debug)]
pub struct OpenLetter {
    /// The rank of the run that failed.
    pub rank: Rank,
    pub id: String,
    pub commit: String,
    pub published_at: Option<Millis>,
    pub decofile_identity: DecofileIdentity,
    /// `None` if the letter does not hold its event.
    pub message: Option<Arc<Message>>,
    /// The trace of the failure.
    pub traceparent: String,
}

/// Why a step could not be taken. A write that failed may still have been stored.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Nats(Arc<dyn Error + Send + Sync>),
    /// NATS has answered no, and will until somebody changes a permission or a limit.
    #[error(transparent)]
    NatsRefuses(Arc<dyn Error + Send + Sync>),
    #[error("NATS did not answer in time about the target's record")]
    RecordTimeout,
    #[error("another worker keeps changing the target's record")]
    RecordContended,
    #[error("a request ended without its answer; please report this as a bug")]
    WrongResponse,
}

impl Failure {
    /// A step of the machine was resumed with a response that it had not asked for, which is a bug. A worker tries
    /// again, and many steps hide the failure. So unit tests and the simulation stop here.
    #[track_caller]
    pub(super) fn wrong_response() -> Self {
        if cfg!(test) {
            panic!("the step at {} got a response that it had not asked for", std::panic::Location::caller());
        }
        Self::WrongResponse
    }
}

impl Response {
    /// For a step that expects the answer to an update of the record.
    pub(super) fn updated(self) -> Result<(Arc<Record>, Applied), Failure> {
        match self {
            Self::Updated(Updated { record, applied, .. }) => Ok((record, applied)),
            _ => Err(Failure::wrong_response()),
        }
    }
}
