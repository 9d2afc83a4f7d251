//! The publish stream: storing publishes and ops' requests, and reading them again.

use async_nats::{HeaderMap, header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE};
use bytes::Bytes;

use crate::{
    domain::{
        gate::hold::{HoldRequest, Place},
        scope::Scope,
        target::Target,
        time::Millis,
    },
    nats::{
        Connection, NatsError,
        jetstream::{
            message::{StoredMessage, headers, millis},
            once::{self, Outgoing, Placed},
            stream::Stream,
        },
    },
    wire::{
        self, Encoding,
        event::Publish,
        names::{HOLD, Names, Route},
        proto::{self, PublishEvent, ReplayRequest},
    },
};

/// The header that marks a request as ops'. The subject alone proves nothing: anyone who may use the JetStream API can
/// have its answer sent to any subject, but cannot give that answer a header.
pub(in crate::nats) const OPS_REQUEST: &str = "Decocast-Request";
/// The most bytes that a [`Storing`] adds to a publish's headers.
const LONGEST_CONDITION: usize = "Nats-Expected-Last-Subject-Sequence: 18446744073709551615\r\n".len();

/// How many of a target's earlier requests are searched for the start of its hold.
const MOST_HOLD_REQUESTS: usize = 64;

#[derive(Clone)]
pub struct Events(Stream);

/// How a publish is stored.
#[derive(Clone, Copy)]
pub enum Storing {
    Plainly,
    /// The publish is stored only if the target's last publish has this sequence. 0 means that the target must have
    /// none.
    After(u64),
    /// The publish goes on the subject that only ops may use. `after` is as in [`Self::After`], for that subject.
    ThroughHold {
        after: Option<u64>,
    },
}

impl StoredMessage {
    /// What the message's subject asks for. `None` also for a message on one of ops' subjects that lacks
    /// [`OPS_REQUEST`].
    pub fn route<'a>(&'a self, names: &Names) -> Option<Route<'a>> {
        let needs_header =
            |route: &Route<'_>| !matches!(route, Route::Replay { .. } | Route::Publish { by_ops: false, .. });
        names.route(&self.subject).filter(|route| !needs_header(route) || !self.header(OPS_REQUEST).is_empty())
    }

    pub fn publish(&self, names: &Names) -> Publish {
        Publish::in_stream(names, &self.subject, self.header("Content-Type"), &self.payload)
    }

    pub fn hold_request(&self, names: &Names) -> Option<HoldRequest> {
        let Route::Hold { .. } = self.route(names)? else { return None };
        Some(self.hold_request_with_scopes()?.0)
    }

    pub(super) fn hold_request_with_scopes(&self) -> Option<(HoldRequest, Vec<Scope>)> {
        let request: proto::HoldRequest = wire::decode(self.header("Content-Type"), &self.payload).ok()?;
        Some(request.read(self.place()))
    }

    pub fn place(&self) -> Place {
        Place { at: self.time, sequence: self.sequence }
    }
}

fn message_id(target: &Target, event: &PublishEvent) -> String {
    if event.id.is_empty() { String::new() } else { format!("{}:{}", target.tokens(), event.id) }
}

fn publish_headers(traceparent: &str) -> HeaderMap {
    headers([("Content-Type", Encoding::Json.content_type()), ("traceparent", traceparent)])
}

impl Events {
    pub fn new(connection: &Connection) -> Self {
        Self(Stream::new(connection, connection.names().publish_stream()))
    }

    /// The most bytes that `event` may take as JSON.
    pub fn room_for(&self, target: &Target, event: &PublishEvent, traceparent: &str) -> usize {
        let for_id = once::header_bytes(&message_id(target, event));
        self.0.connection.room_beside(&publish_headers(traceparent)).saturating_sub(for_id + LONGEST_CONDITION)
    }

    pub async fn publish(
        &self,
        target: &Target,
        event: &PublishEvent,
        traceparent: &str,
        storing: Storing,
    ) -> Result<Placed, NatsError> {
        let (names, mut headers) = (self.0.connection.names(), publish_headers(traceparent));
        let subject = match storing {
            Storing::Plainly => names.publish(target),
            Storing::After(sequence) => {
                headers.insert(NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, sequence.to_string());
                names.publish(target)
            }
            Storing::ThroughHold { after } => {
                after
                    .iter()
                    .for_each(|sequence| headers.insert(NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, sequence.to_string()));
                headers.insert(OPS_REQUEST, "publish");
                names.publish_by_ops(target)
            }
        };
        let (id, payload) = (message_id(target, event), Encoding::Json.encode(event));
        self.0.store_once_unread(Outgoing { subject, id, headers, payload }).await
    }

    pub async fn request_hold(&self, target: &Target, request: &proto::HoldRequest) -> Result<u64, NatsError> {
        self.request(&self.0.connection.names().hold(target), "hold", Encoding::Json.encode(request)).await
    }

    pub async fn request_wide_hold(&self, request: &proto::HoldRequest) -> Result<u64, NatsError> {
        self.request(&self.0.connection.names().wide_holds(), "hold", Encoding::Json.encode(request)).await
    }

    pub async fn request_promotion(&self, target: &Target, request: &proto::PromoteRequest) -> Result<u64, NatsError> {
        self.request(&self.0.connection.names().promote(target), "promote", Encoding::Json.encode(request)).await
    }

    /// Stores one of ops' requests, and gives its sequence.
    async fn request(&self, subject: &str, kind: &str, json: Bytes) -> Result<u64, NatsError> {
        let headers = headers([("Content-Type", Encoding::Json.content_type()), (OPS_REQUEST, kind)]);
        Ok(self.0.connection.store(subject, headers, json).await?.sequence)
    }

    pub async fn latest_hold_request(&self, target: &Target) -> Result<Option<HoldRequest>, NatsError> {
        let names = self.0.connection.names();
        let subject = names.hold(target);
        let latest = self.0.last_on(&subject).await?.and_then(|message| message.hold_request(names));
        let Some(latest) = latest.clone().filter(|latest| !latest.release) else { return Ok(latest) };
        let (mut after, mut hold) = (0, None);
        for _ in 0..MOST_HOLD_REQUESTS {
            let Some(earlier) = self.0.next_on(&subject, after).await?.filter(|it| it.sequence < latest.place.sequence)
            else {
                let since = latest.hold_after(hold.as_ref()).map(|hold| hold.since);
                return Ok(Some(HoldRequest { repeats: since.filter(|since| *since != latest.place), ..latest }));
            };
            if let Some(request) = earlier.hold_request(names) {
                hold = request.hold_after(hold.as_ref());
            }
            after = earlier.sequence;
        }
        Ok(Some(latest))
    }

    /// The target's first publish after the sequence `after`.
    pub async fn next_publish(&self, target: &Target, after: u64) -> Result<Option<StoredMessage>, NatsError> {
        self.0.next_on(&self.0.connection.names().publish(target), after).await
    }

    pub async fn request_replay(
        &self,
        cluster: &str,
        target: &Target,
        request: &ReplayRequest,
    ) -> Result<(), NatsError> {
        let (connection, headers) = (&self.0.connection, headers([("Content-Type", Encoding::Json.content_type())]));
        connection
            .store(&connection.names().replay(cluster, target), headers, Encoding::Json.encode(request))
            .await
            .map(drop)
    }

    /// The requests for replays of a target's letters that come after the sequence `after`, the oldest first.
    pub async fn replay_requests(
        &self,
        cluster: &str,
        target: &Target,
        mut after: u64,
    ) -> Result<Vec<ReplayRequest>, NatsError> {
        let (subject, mut requests) = (self.0.connection.names().replay(cluster, target), Vec::new());
        while let Some(message) = self.0.next_on(&subject, after).await? {
            after = message.sequence;
            requests.extend(wire::decode::<ReplayRequest>(message.header("Content-Type"), &message.payload).ok());
        }
        Ok(requests)
    }

    pub async fn get(&self, sequence: u64) -> Result<Option<StoredMessage>, NatsError> {
        self.0.get(sequence).await
    }

    pub async fn last_publish(&self, target: &Target) -> Result<Option<StoredMessage>, NatsError> {
        self.0.last_on(&self.0.connection.names().publish(target)).await
    }

    pub async fn last_publish_by_ops(&self, target: &Target) -> Result<Option<StoredMessage>, NatsError> {
        self.0.last_on(&self.0.connection.names().publish_by_ops(target)).await
    }

    pub async fn last_sequence(&self) -> Result<u64, NatsError> {
        Ok(self.0.info().await?.state.last_sequence)
    }

    /// The targets that have a publish in the stream.
    pub async fn targets(&self) -> Result<Vec<Target>, NatsError> {
        self.targets_under("publish").await
    }

    pub async fn targets_of_hold_requests(&self) -> Result<Vec<Target>, NatsError> {
        self.targets_under(&format!("replay.{HOLD}")).await
    }

    async fn targets_under(&self, kind: &str) -> Result<Vec<Target>, NatsError> {
        let names = self.0.connection.names();
        let subjects = self.0.subjects(&names.subject(&format!("{kind}.>"))).await?;
        Ok(subjects.iter().filter_map(|subject| Target::from_tokens(names.after(kind, subject)?).ok()).collect())
    }

    /// When the stream was created. A sequence from before that time names an event of an earlier stream.
    pub async fn created(&self) -> Result<Millis, NatsError> {
        Ok(millis(self.0.info().await?.created))
    }
}
