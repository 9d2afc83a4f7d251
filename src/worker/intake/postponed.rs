//! The events that this worker has sent back to NATS to wait, so that it can ask for them early when their wait is over.
//!
//! The list is bounded. An event that is not on it still comes again when its delay ends, but misses any commit that
//! its Decofile has named only meanwhile.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::domain::{
    event::{order::Rank, reason::Reason},
    target::Target,
};

const MOST_TARGETS: usize = 10_000;
const MOST_PER_TARGET: usize = 16;
const PRUNE_EVERY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Postponed(Mutex<State>);

#[derive(Default)]
struct State {
    events: HashMap<Target, BTreeMap<Rank, Entry>>,
    pruned: Option<Instant>,
}

struct Entry {
    ack_subject: String,
    due: Instant,
    reason: Reason,
}

/// What may end a wait.
#[derive(Clone, Copy)]
pub enum Wake {
    DecofileChanged,
    /// A wave may have begun, or a failure may have stopped any event that waits.
    RolloutsChanged,
    /// The event with this rank has passed the gate, so older events are superseded.
    Head(Rank),
}

/// Whether an event that waits for `reason` is woken when its Decofile changes. Even an event that waits for a release
/// or a wave must see the Decofile name its commit, or it would afterwards wait for a commit that has passed.
pub fn minds_the_decofile(reason: Reason) -> bool {
    reason.waits_for_decofile() || reason.is_planned_wait()
}

impl Postponed {
    pub fn add(&self, target: &Target, rank: Rank, ack_subject: &str, delay: Duration, reason: Reason) {
        let (mut state, now) = (self.0.lock(), Instant::now());
        if state.pruned.is_none_or(|at| now >= at + PRUNE_EVERY) {
            state.pruned = Some(now);
            state.events.retain(|_, entries| {
                entries.retain(|_, entry| entry.due > now);
                !entries.is_empty()
            });
        }
        if state.events.len() < MOST_TARGETS || state.events.contains_key(target) {
            let entries = state.events.entry(target.clone()).or_default();
            entries.insert(rank, Entry { ack_subject: ack_subject.into(), due: now + delay, reason });
            if entries.len() > MOST_PER_TARGET {
                entries.pop_first();
            }
        }
    }

    /// Takes an event off the list, for a caller that asks for the event again by itself.
    pub fn forget(&self, target: &Target, rank: Rank) {
        self.0.lock().events.get_mut(target).and_then(|entries| entries.remove(&rank));
    }

    /// Forgets the events whose wait is over, and gives their ack subjects.
    ///
    /// An event whose delay has ended is left out. NATS may have delivered it again, and a second redelivery would give
    /// it to two workers.
    pub fn wake(&self, target: &Target, wake: Wake) -> Vec<String> {
        let mut state = self.0.lock();
        let Some(entries) = state.events.get_mut(target) else { return Vec::new() };
        let woken = entries.extract_if(.., |rank, entry| match wake {
            Wake::DecofileChanged => minds_the_decofile(entry.reason),
            Wake::RolloutsChanged => true,
            Wake::Head(head) => head > *rank,
        });
        woken.filter(|(_, entry)| entry.due > Instant::now()).map(|(_, entry)| entry.ack_subject).collect()
    }

    /// For a worker that stops: forgets the events that a change of their Decofile would wake, and gives their ack
    /// subjects. Another worker must watch for those events from now on.
    pub fn hand_over(&self) -> Vec<String> {
        let targets: Vec<Target> = self.0.lock().events.keys().cloned().collect();
        targets.iter().flat_map(|target| self.wake(target, Wake::DecofileChanged)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn rank(sequence: usize) -> Rank {
        format!("1.{sequence}.0").parse().unwrap()
    }

    fn site(number: usize) -> Target {
        Target::new("sites", &format!("s{number}")).unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn an_event_is_woken_once_by_what_it_waits_for_and_never_after_it_is_due() {
        let postponed = Postponed::default();
        postponed.add(&site(0), rank(0), "forgotten", MINUTE, Reason::CommitMismatch);
        postponed.forget(&site(0), rank(0));
        postponed.add(&site(0), rank(1), "commit", MINUTE, Reason::CommitMismatch);
        postponed.add(&site(0), rank(2), "content", MINUTE, Reason::ContentUnavailable);
        postponed.add(&site(0), rank(3), "newest", MINUTE, Reason::ContentUnavailable);

        assert_eq!(postponed.wake(&site(0), Wake::DecofileChanged), ["commit"]);
        assert_eq!(postponed.wake(&site(0), Wake::Head(rank(3))), ["content"]);
        tokio::time::advance(MINUTE).await;
        assert_eq!(postponed.wake(&site(0), Wake::Head(rank(4))), [""; 0]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_full_list_takes_no_more_targets_until_its_events_are_due() {
        let postponed = Postponed::default();
        let is_taken = |number| {
            postponed.add(&site(number), rank(1), "ack", MINUTE, Reason::DecofileNotFound);
            postponed.0.lock().events.contains_key(&site(number))
        };
        assert!((0..MOST_TARGETS).all(is_taken) && !is_taken(MOST_TARGETS));
        postponed.add(&site(0), rank(2), "later", MINUTE, Reason::Held);
        assert_eq!(postponed.wake(&site(0), Wake::DecofileChanged), ["ack", "later"]);

        tokio::time::advance(MINUTE).await;

        assert!(is_taken(MOST_TARGETS));
    }
}
