//! What is true of a target now, which its last result may no longer say.

use serde::Serialize;

use crate::{
    domain::{
        event::{order::Order, reason::Reason},
        record::{Record, head::Head, summary::Summary},
    },
    wire::proto::Outcome,
};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Live,
    /// Some pod has lost the content, or started without it, and has not been repaired.
    Stale,
    /// It is being retried, or has an open dead letter.
    Failing,
    /// Its dead letter has closed without a replay, and no pod is known to be in trouble.
    Discarded,
    /// It is deferred, or has no result yet.
    Waiting,
    Superseded,
    /// It is held, and has had no publish lately.
    Held,
}

/// What the target's record adds to its last result.
#[derive(Default)]
pub struct Present {
    /// The head's order and the latest word on it, if every serving pod has it.
    pub live: Option<(Order, String)>,
    /// Set if some pod lacks the head after its result.
    pub trouble: Option<String>,
    pub stale_pods: u32,
    /// The publish that the pods are kept on, once it has reached them.
    pub wanted: Option<Order>,
}

impl Present {
    pub fn of(record: &Record) -> Self {
        let Some(head) = record.head.as_ref().filter(|head| head.has_result()) else { return Self::default() };
        let stale_pods = Summary::of(record).head.map_or(0, |content| content.stale_pods);
        let is_failing = match &head.upkeep.latest {
            Some((reason, _)) => !matches!(reason, Reason::NotificationSucceeded | Reason::RateLimited),
            None => !head.upkeep.was_live && record.notified == Some(false),
        };
        let has_arrived = head.upkeep.was_live || caught_up(head).is_some() || head.event.is_none();
        let wanted = head.version.publish.as_ref().filter(|_| has_arrived).map(|publish| publish.order);
        let latest = head.upkeep.latest.as_ref().map(|(_, message)| message.clone());
        if is_failing || stale_pods > 0 {
            return Self {
                live: None,
                trouble: Some(latest.unwrap_or_else(|| "some pods lack the content".into())),
                stale_pods,
                wanted,
            };
        }
        Self { live: caught_up(head).zip(latest), wanted, ..Self::default() }
    }

    pub fn state(&self, outcome: Outcome, order: Order, has_open_letter: bool) -> State {
        match outcome {
            _ if self.live.as_ref().is_some_and(|(live, _)| *live == order) && outcome.is_final() => State::Live,
            Outcome::Retrying => State::Failing,
            Outcome::DeadLettered if has_open_letter => State::Failing,
            Outcome::Deferred | Outcome::Unspecified => State::Waiting,
            _ if self.trouble.is_some() => State::Stale,
            Outcome::DeadLettered => State::Discarded,
            Outcome::Superseded => State::Superseded,
            Outcome::Delivered => State::Live,
        }
    }
}

/// The order of the head's event, if the pods have all been found to have it since its result.
pub fn caught_up(head: &Head) -> Option<Order> {
    let succeeded = matches!(head.upkeep.latest, Some((Reason::NotificationSucceeded, _)));
    head.version.publish.as_ref().filter(|_| succeeded).map(|publish| publish.order)
}
