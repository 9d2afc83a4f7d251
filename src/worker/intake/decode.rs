//! Turning what the consumer delivers into the machine's input.

use std::sync::Arc;

use crate::{
    domain::{
        event::Event,
        machine::input::{self, ReplayRequest},
        order::{Order, Rank},
        target::Target,
    },
    nats::inbox::Delivery,
    wire::{
        self,
        event::{Publish, message},
        names::{Names, Route},
        proto,
    },
};

#[derive(Clone)]
pub struct Decoder {
    pub names: Names,
    pub cluster: String,
}

impl Decoder {
    /// `None` when the delivery is for other clusters. One that cannot be read is passed on, to be dead-lettered.
    pub fn decode(&self, delivery: Delivery) -> Option<(Target, input::Delivery)> {
        let Delivery { message: stored, epoch, ack_address, redelivered } = delivery;
        let rank = Rank { order: Order { epoch, sequence: stored.sequence }, replay: 0 };
        let mut event = Event { rank, published_at: stored.time, ack_address, ..Event::default() };
        let content_type = stored.header("Content-Type");
        let (target, source, replay) = match self.names.route(&stored.subject)? {
            Route::Publish { target } => {
                let publish = Publish::on_subject(target, content_type, &stored.payload);
                if !publish.concerns(&self.cluster) {
                    return None;
                }
                (event.id, event.commit) = (publish.id, publish.commit);
                let garbled = "the event's headers cannot be read: they must be UTF-8 lines of Name: value";
                (target, if stored.garbled { Err(garbled.into()) } else { publish.source }, None)
            }
            Route::Replay { cluster, .. } if cluster != self.cluster => return None,
            Route::Replay { target, .. } => match replay_request(content_type, &stored.payload) {
                Ok(request) => (target, Err("the message is not a publish".into()), Some(request)),
                Err(cause) => (target, Err(cause), None),
            },
        };
        let message = Arc::new(message(&stored.subject, content_type, stored.payload.clone(), source));
        let traceparent = stored.header("traceparent").into();
        Some((
            Target::lossy(target),
            input::Delivery { event, message, replay, redelivered, traceparent, watched_head: None },
        ))
    }
}

fn replay_request(content_type: &str, payload: &[u8]) -> Result<ReplayRequest, String> {
    let proto::ReplayRequest { letter, epoch, sequence, replay } =
        wire::decode(content_type, payload).map_err(|error| format!("the replay request cannot be read: {error}"))?;
    if letter == 0 {
        return Err("the replay request names no letter".into());
    }
    Ok(ReplayRequest {
        letter,
        expected_rank: (replay > 0).then_some(Rank { order: Order { epoch, sequence }, replay }),
    })
}
