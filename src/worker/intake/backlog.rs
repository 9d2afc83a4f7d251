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
/// An event waits this much longer for each event behind it, and a worker gets through a backlog faster than that. So a
/// site's events come back newest first, and only once the other sites' newest have been reached. That matters because
/// NATS redelivers before it delivers anything new.
const DELAY_PER_EVENT: Duration = Duration::from_micros(250);
/// The events up to a site's newest are taken to be as large as the one that waits, and so to take longer.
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
        let up_to_newest = newest.sequence.saturating_sub(message.sequence);
        (newest.could_take_over && up_to_newest > 0)
            .then(|| delay(delivery.behind, up_to_newest, message.payload.len()))
    }
}

/// The delay of an event of `size` bytes, with so many events `behind` it, and so many `up_to_newest` of its site.
fn delay(behind: u64, up_to_newest: u64, size: usize) -> Duration {
    let times = |each: Duration, count: u64| each.saturating_mul(count.try_into().unwrap_or(u32::MAX));
    let for_bytes = times(times(DELAY_PER_BYTE, size as u64), up_to_newest);
    (SHORTEST_DELAY + times(DELAY_PER_EVENT, behind)).saturating_add(for_bytes).min(LONGEST_DELAY)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_whole_backlog_delays_an_event_and_its_size_counts_only_up_to_its_sites_newest() {
        for (behind, up_to_newest, size, millis) in
            [(4, 4, 0, 1001), (4000, 4, 0, 2000), (4000, 4, 900_000, 2036), (u64::MAX, u64::MAX, usize::MAX, 30_000)]
        {
            assert_eq!(delay(behind, up_to_newest, size), Duration::from_millis(millis));
        }
    }
}
