//! Turning what the consumer delivers into the machine's input.

use std::sync::Arc;

use crate::{
    domain::{
        event::{
            Event,
            order::{Order, Rank},
        },
        gate::rollout::update::{Beginning, RolloutUpdate},
        machine::input::{self, OpsRequest, ReplayRequest},
        target::Target,
    },
    nats::workers::inbox::Delivery,
    wire::{
        self,
        event::{NO_PUBLISH, Publish, may_have_waves},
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
    /// The promotion, or the start of a rollout, that a delivery brings. The update must be stored before any later
    /// event of the target is admitted.
    pub fn rollout_update(&self, delivery: &Delivery) -> Option<(Target, RolloutUpdate)> {
        let (stored, content_type) = (&delivery.message, delivery.message.header("Content-Type"));
        let (target, update) = match stored.route(&self.names)? {
            Route::Promote { target } => {
                let proto::PromoteRequest { epoch, sequence, waves } =
                    wire::decode(content_type, &stored.payload).ok()?;
                (target, RolloutUpdate::Promote { order: Order { epoch, sequence }, waves: waves as usize })
            }
            Route::Publish { target, .. } if delivery.times_delivered == 1 && may_have_waves(&stored.payload) => {
                let Publish { source, details, clusters, .. } = stored.publish(&self.names);
                let order = Order { epoch: delivery.epoch, sequence: stored.sequence };
                let waves = Some(details.waves.filter(|_| source.is_ok())?);
                let (stored_at, concerned) = (stored.time, clusters);
                (
                    target,
                    RolloutUpdate::Begin(Beginning { order, stored_at, waves, concerned, passes_hold_since: None }),
                )
            }
            _ => return None,
        };
        Some((Target::from_tokens(target).ok()?, update))
    }

    /// `None` when the machine has nothing to do with the delivery, as when it is for other clusters. An event that
    /// cannot be read is passed on, to be dead-lettered.
    pub fn decode(&self, delivery: Delivery) -> Option<(Target, input::Delivery)> {
        let Delivery { message: stored, epoch, ack_address, redelivered, .. } = delivery;
        let rank = Rank { order: Order { epoch, sequence: stored.sequence }, replay: 0 };
        let mut event = Event { rank, published_at: stored.time, ack_address, ..Event::default() };
        let content_type = stored.header("Content-Type");
        let no_publish = || Publish::invalid(NO_PUBLISH.into());
        let (target, mut publish, request) = match stored.route(&self.names)? {
            Route::Publish { target, .. } => (target, stored.publish(&self.names), None),
            Route::Hold { target } => (target, no_publish(), Some(OpsRequest::Hold(stored.hold_request(&self.names)?))),
            // Every worker reads the wide holds from the stream by itself, and a promotion has been stored by now.
            Route::WideHold | Route::Promote { .. } => return None,
            Route::Replay { cluster, .. } if cluster != self.cluster => return None,
            Route::Replay { target, .. } => match replay_request(content_type, &stored.payload) {
                Ok(request) => (target, no_publish(), Some(OpsRequest::Replay(request))),
                Err(cause) => (target, Publish::invalid(cause), None),
            },
        };
        if !publish.concerns(&self.cluster) {
            return None;
        }
        if stored.garbled && request.is_none() {
            publish.source = Err("the event's headers cannot be read: they must be UTF-8 lines of Name: value".into());
        }
        (event.id, event.commit) = (publish.id.clone(), publish.commit.clone());
        let message = Arc::new(publish.into_message(&stored.subject, content_type, stored.payload.clone()));
        let traceparent = stored.header("traceparent").into();
        Some((
            Target::lossy(target),
            input::Delivery { event, message, request, keep_at: None, redelivered, traceparent, watched_head: None },
        ))
    }
}

fn replay_request(content_type: &str, payload: &[u8]) -> Result<ReplayRequest, String> {
    let proto::ReplayRequest { letter, epoch, sequence, replay, force } =
        wire::decode(content_type, payload).map_err(|error| format!("the replay request cannot be read: {error}"))?;
    if letter == 0 {
        return Err("the replay request names no letter".into());
    }
    Ok(ReplayRequest {
        letter,
        force,
        expected_rank: (replay > 0).then_some(Rank { order: Order { epoch, sequence }, replay }),
    })
}
