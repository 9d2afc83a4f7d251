//! An event's original message: fresh from the consumer, again from the stream, or out of a dead letter.

use bytes::Bytes;

use super::Worker;
use crate::{
    domain::{
        decofile::DecofileIdentity,
        event::{Event, Source},
        order::{Order, Rank},
        target::Target,
    },
    nats::{
        NatsError,
        connection::Connection,
        events::Events,
        inbox::Delivery,
        letters::Letters,
        message::StoredMessage,
        objects::{ObjectError, Objects},
    },
    wire::{
        self,
        event::Publish,
        names::{Names, Route},
        proto::{DeadLetter, ReplayRequest},
    },
};

/// No server's `max_payload` is larger.
const LARGEST_EVENT: u64 = 64 << 20;

#[derive(Clone, Debug, Default)]
pub struct Origin {
    pub subject: String,
    pub content_type: String,
    pub payload: Bytes,
    /// The name of a dead letter's own copy of the object.
    copy: Option<String>,
}

/// What a delivery asks of this cluster.
pub struct Request {
    pub target: Target,
    pub event: Event,
    pub origin: Origin,
    pub ask: Ask,
    /// The trace of the failure that is replayed.
    pub link: String,
}

pub enum Ask {
    Deliver(Source),
    Invalid(String),
    /// A replay of a letter that is no longer open.
    Closed(u64),
}

impl Origin {
    fn of(message: &StoredMessage) -> Self {
        let content_type = message.header("Content-Type").chars().take(256).collect();
        Self { subject: message.subject.clone(), content_type, payload: message.payload.clone(), copy: None }
    }

    pub fn publish(&self, names: &Names) -> Publish {
        let Some(Route::Publish { target }) = names.route(&self.subject) else {
            return Publish::invalid("the message is not a publish".into());
        };
        let publish = Publish::decode(&self.content_type, &self.payload);
        let target = Target::from_tokens(target).map_err(|error| format!("the subject is wrong: {error}"));
        Publish { source: target.and(publish.source), ..publish }
    }

    pub fn object(&self, bus: &Connection, name: &str) -> (Objects, String) {
        match &self.copy {
            Some(copy) => (Letters::new(bus).copies, copy.clone()),
            None => (Objects::content(bus), name.into()),
        }
    }
}

impl Ask {
    fn of(source: Result<Source, String>) -> Self {
        source.map_or_else(Self::Invalid, Self::Deliver)
    }
}

impl Worker {
    /// `None` when the delivery is for other clusters.
    pub(super) async fn request(&self, delivery: &Delivery) -> Result<Option<Request>, NatsError> {
        let Delivery { message, epoch, ack_address, .. } = delivery;
        let rank = Rank { order: Order { epoch: *epoch, sequence: message.sequence }, replay: 0 };
        let event = Event { rank, published_at: message.time, ack_address: ack_address.clone(), ..Event::default() };
        let (origin, link) = (Origin::of(message), String::new());
        match self.bus.names().route(&message.subject) {
            Some(Route::Publish { target }) => {
                let publish = origin.publish(self.bus.names());
                let garbled = "the event's headers cannot be read: they must be UTF-8 lines of Name: value";
                let publish =
                    if message.garbled { Publish { source: Err(garbled.into()), ..publish } } else { publish };
                let concerned = publish.concerns(self.cluster());
                let event = Event { id: publish.id, commit: publish.commit, ..event };
                Ok(concerned.then(|| Request {
                    target: Target::lossy(target),
                    event,
                    origin,
                    ask: Ask::of(publish.source),
                    link,
                }))
            }
            Some(Route::Replay { cluster, target }) if cluster == self.cluster() => self
                .replay(Request { target: Target::lossy(target), event, origin, ask: Ask::Closed(0), link })
                .await
                .map(Some),
            _ => Ok(None),
        }
    }

    /// Turns a replay request into the event that its letter holds. Until then it goes by its own sequence.
    async fn replay(&self, own: Request) -> Result<Request, NatsError> {
        let asked = match wire::decode::<ReplayRequest>(&own.origin.content_type, &own.origin.payload) {
            Ok(asked) if asked.letter > 0 => asked,
            Ok(_) => return Ok(Request { ask: Ask::Invalid("the replay request names no letter".into()), ..own }),
            Err(error) => {
                return Ok(Request { ask: Ask::Invalid(format!("the replay request cannot be read: {error}")), ..own });
            }
        };
        let hint = Rank { order: Order { epoch: asked.epoch, sequence: asked.sequence }, replay: asked.replay };
        let hint = Some(hint).filter(|hint| hint.replay > 0);
        let Some(message) = self.own_letter(&own.target, asked.letter).await? else {
            let event = Event { rank: hint.unwrap_or(own.event.rank), ..own.event };
            return Ok(Request { event, ask: Ask::Closed(asked.letter), ..own });
        };
        let Some((result, letter)) = message.letter().ok().and_then(|mut letter| Some((letter.result.take()?, letter)))
        else {
            return Ok(Request { ask: Ask::Invalid(format!("letter {} cannot be read", asked.letter)), ..own });
        };
        let rank = result.rank().next_replay();
        // A recreated stream hands out the same numbers again.
        if let Some(hint) = hint.filter(|hint| *hint != rank) {
            return Ok(Request { event: Event { rank: hint, ..own.event }, ask: Ask::Closed(asked.letter), ..own });
        }
        let event = Event {
            rank,
            id: result.id,
            commit: result.commit,
            published_at: result.published_at.map_or(own.event.published_at, Into::into),
            letter: Some(asked.letter),
            decofile_identity: DecofileIdentity {
                uid: letter.decofile_uid.clone(),
                generation: Some(letter.decofile_generation).filter(|it| *it != 0),
            },
            ..own.event
        };
        let origin = self.unpack(letter).await?;
        let lost = || Ask::Invalid("the letter does not hold its event: publish again".into());
        let ask = origin.as_ref().map_or_else(lost, |origin| Ask::of(origin.publish(self.bus.names()).source));
        Ok(Request {
            target: own.target,
            event,
            origin: origin.unwrap_or_default(),
            ask,
            link: message.header("traceparent").into(),
        })
    }

    /// The letter with this number, if it is this cluster's and about `target`.
    pub(super) async fn own_letter(&self, target: &Target, number: u64) -> Result<Option<StoredMessage>, NatsError> {
        Letters::new(&self.bus).get_for(self.cluster(), target, number).await
    }

    async fn unpack(&self, letter: DeadLetter) -> Result<Option<Origin>, NatsError> {
        let payload = match letter.event_object.as_str() {
            _ if letter.event_lost => return Ok(None),
            "" => letter.event.into(),
            name => match Letters::new(&self.bus).copies.read(name, LARGEST_EVENT).await {
                Ok(payload) => payload,
                Err(ObjectError::Nats(error)) => return Err(error),
                Err(_) => return Ok(None),
            },
        };
        let copy = Some(letter.content_object).filter(|name| !name.is_empty());
        Ok(Some(Origin { subject: letter.subject, content_type: letter.content_type, payload, copy }))
    }

    /// Finds an event's message again. `None` once NATS no longer holds it.
    pub(super) async fn origin(&self, target: &Target, event: &Event) -> Result<Option<Origin>, NatsError> {
        if let Some(number) = event.letter
            && let Some(letter) = self.own_letter(target, number).await?.and_then(|message| message.letter().ok())
            && let Some(origin) = self.unpack(letter).await?
        {
            return Ok(Some(origin));
        }
        let message = Events::new(&self.bus).get(event.rank.order.sequence).await?;
        // In a recreated stream, the sequence is another event's.
        let same = |message: &StoredMessage| {
            message.time == event.published_at && message.subject == self.bus.names().publish(target)
        };
        Ok(message.filter(same).as_ref().map(Origin::of))
    }
}
