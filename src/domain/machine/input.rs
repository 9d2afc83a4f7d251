//! What the worker tells the machine.

use std::sync::Arc;

use super::effect::{Failure, RequestId, Response};
use crate::domain::{
    event::{Event, Message, order::Rank},
    gate::hold::HoldRequest,
    record::schedule::Due,
    time::Millis,
};

#[derive(Debug)]
pub enum Input {
    /// The consumer has delivered an event for this target.
    Delivery(JobId, Box<Delivery>),
    /// The scheduler has found that the target may need a lease owner.
    Claim(JobId, Due),
    /// The Decofile's stored copy may have changed, or a deploy may be due. See
    /// [`crate::domain::record::summary::Summary::follow_in`].
    Follow(JobId),
    /// The record may be out of line with the [`crate::domain::gate::controls::Controls`], or a hold may have run out.
    Reconcile(JobId),
    Response(RequestId, Result<Response, Failure>),
    /// The watch has seen the target's record written at this sequence.
    RecordChanged(u64),
    /// A watch has seen the target's Decofile or pods change.
    SiteChanged,
    /// The worker's NATS connection now has this number.
    Reconnected(u64),
    /// The time given by [`super::Machine::wake_at`] has come.
    Timer,
    /// The worker is to stop: finish what is in flight, and start nothing new.
    Drain,
    /// The worker is to stop at once.
    Abort,
}

/// Names a delivery, a claim, a follow or a reconcile. The worker chooses it, and holds one of its slots until the job
/// is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(pub u64);

#[derive(Debug)]
pub struct Delivery {
    /// A replay request starts as an event with the request's own place in the stream.
    pub event: Event,
    pub message: Arc<Message>,
    /// Set if the message is a valid request from ops, and not an event.
    pub request: Option<OpsRequest>,
    /// When the message is about to expire.
    pub keep_at: Option<Millis>,
    /// A worker may have begun on the message before.
    pub redelivered: bool,
    /// The message's `traceparent` header.
    pub traceparent: String,
    /// The rank of the newest event that has passed the gate, as the watch last saw it.
    pub watched_head: Option<Rank>,
}

#[derive(Debug)]
pub enum OpsRequest {
    Replay(ReplayRequest),
    Hold(HoldRequest),
}

#[derive(Clone, Copy, Debug)]
pub struct ReplayRequest {
    pub letter: u64,
    /// The rank that the asker expects the replay to have, and waits for a result under.
    pub expected_rank: Option<Rank>,
    /// The guard must not stop the replay.
    pub force: bool,
}
