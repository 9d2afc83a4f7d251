//! In a backlog, an event goes back to NATS once if a newer event for its site is still to come. So the consumer soon
//! reaches each site's newest event, and the others are superseded afterwards without touching a pod.
//!
//! This only delays events. If the newest event does not take over, the others come back and are admitted as usual.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::decode::Decoder;
use crate::{
    domain::{target::Target, time::Millis},
    nats::{
        stores::events::Events,
        workers::{clock::Clock, inbox::Delivery},
    },
    wire::names::Route,
};

/// An event that has waited less than this is in no backlog, and is not worth a read.
const SHORTEST_WAIT: Duration = Duration::from_millis(100);
/// The least that an older event waits, which gives the newest event time to take over.
const SHORTEST_DELAY: Duration = Duration::from_secs(1);
const LONGEST_DELAY: Duration = Duration::from_secs(30);
/// An event waits this much longer for each event behind it, and more if it is large. A worker gets through a backlog
/// faster than that. So a site's events come back newest first, and only once every site's newest has been reached,
/// which matters because NATS redelivers before it delivers anything new.
const DELAY_PER_EVENT: Duration = Duration::from_micros(250);
const DELAY_PER_BYTE: Duration = Duration::from_nanos(10);
const MOST_TARGETS: usize = 50_000;

pub struct Backlog {
    events: Events,
    clock: Arc<Clock>,
    /// Each site has a lock of its own, so that its events share one read when they arrive together.
    newest: Mutex<HashMap<Target, Arc<tokio::sync::Mutex<Newest>>>>,
}

/// A site's last publish in the stream, as of the latest read.
#[derive(Clone, Copy, Default)]
struct Newest {
    sequence: u64,
    time: Millis,
    could_take_over: bool,
}

impl Backlog {
    pub fn new(events: Events, clock: Arc<Clock>) -> Self {
        Self { events, clock, newest: Mutex::default() }
    }

    /// How long the delivery should wait in NATS, if at all.
    pub(super) async fn delay(&self, delivery: &Delivery, decoder: &Decoder) -> Option<Duration> {
        let message = &delivery.message;
        if delivery.times_delivered > 1 {
            return None;
        }
        if delivery.behind == 0 {
            *self.newest.lock() = HashMap::new();
            return None;
        }
        let Route::Publish { target, by_ops: false } = message.route(&decoder.names)? else { return None };
        let (target, has_waited) =
            (Target::from_tokens(target).ok()?, self.clock.now().server.since(message.time) >= SHORTEST_WAIT);
        let entry = {
            let mut all = self.newest.lock();
            if all.len() >= MOST_TARGETS {
                all.clear();
            }
            if has_waited { all.entry(target.clone()).or_default().clone() } else { all.get(&target)?.clone() }
        };
        let mut newest = entry.lock().await;
        // The times are compared too, since a remembered sequence may be from before the stream was recreated.
        if newest.sequence < message.sequence || newest.time < message.time {
            *newest = Newest { sequence: message.sequence, time: message.time, could_take_over: false };
            if has_waited
                && let Ok(Some(last)) = self.events.last_publish(&target).await
                && last.sequence > message.sequence
            {
                let publish = last.publish(&decoder.names);
                let could_take_over = publish.source.is_ok() && publish.concerns(&decoder.cluster);
                *newest = Newest { sequence: last.sequence, time: last.time, could_take_over };
            }
        }
        let behind = delivery.behind.try_into().unwrap_or(u32::MAX);
        let each =
            DELAY_PER_EVENT + DELAY_PER_BYTE.saturating_mul(message.payload.len().try_into().unwrap_or(u32::MAX));
        (newest.could_take_over && newest.sequence > message.sequence)
            .then(|| (SHORTEST_DELAY + each.saturating_mul(behind)).min(LONGEST_DELAY))
    }
}
