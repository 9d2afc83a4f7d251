//! Events that this worker has sent back to wait, and can call in early when their wait is over.
//!
//! Only a shortcut: an event that is forgotten here comes again when it is due.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use tokio::time::Instant;

use super::{Worker, consume::Reply};
use crate::domain::{event::Event, order::Rank, target::Target};

const MOST_TARGETS: usize = 10_000;
const MOST_PER_TARGET: usize = 16;

#[derive(Default)]
pub struct Parked(HashMap<Target, BTreeMap<Rank, Waiter>>);

struct Waiter {
    ack_address: String,
    due: Instant,
    for_decofile: bool,
}

#[derive(Clone, Copy)]
pub enum Cue {
    DecofileChanged,
    Head(Rank),
}

impl Parked {
    pub fn park(&mut self, target: &Target, event: &Event, delay: Duration, for_decofile: bool) {
        if self.0.len() < MOST_TARGETS {
            let waiters = self.0.entry(target.clone()).or_default();
            waiters.insert(
                event.rank,
                Waiter { ack_address: event.ack_address.subject.clone(), due: Instant::now() + delay, for_decofile },
            );
            if waiters.len() > MOST_PER_TARGET {
                waiters.pop_first();
            }
        }
    }

    pub fn forget_overdue(&mut self) {
        let now = Instant::now();
        self.0.retain(|_, waiters| {
            waiters.retain(|_, waiter| waiter.due > now);
            !waiters.is_empty()
        });
    }

    fn take(&mut self, target: &Target, cue: Cue) -> Vec<String> {
        let Some(waiters) = self.0.get_mut(target) else { return Vec::new() };
        let cued = waiters.extract_if(.., |rank, waiter| match cue {
            Cue::DecofileChanged => waiter.for_decofile,
            Cue::Head(head) => head > *rank,
        });
        cued.filter(|(_, waiter)| waiter.due > Instant::now()).map(|(_, waiter)| waiter.ack_address).collect()
    }
}

impl Worker {
    pub(super) fn call_in(&self, target: &Target, cue: Cue) {
        for ack_address in self.parked.lock().take(target, cue) {
            let bus = self.bus.clone();
            tokio::spawn(async move {
                crate::worker::consume::reply_to(&bus, &ack_address, Reply::AgainIn(Duration::ZERO)).await
            });
        }
    }
}
