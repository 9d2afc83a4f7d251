//! A site's events take turns at being admitted, so that a busy site cannot fill the slots with slow work.
//!
//! The events that wait go in rounds, each round from its newest event down. So one event of a round takes over, and
//! the others find that they are superseded.

use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, oneshot},
    time::Instant,
};

use crate::domain::target::Target;

/// A round of several events lasts at least this long, which bounds what one site asks of Kubernetes.
const SHORTEST_ROUND: Duration = Duration::from_millis(100);
/// The most bytes that a site's waiting events may take. Beyond that, the oldest go back to NATS, so that there is room
/// to pull the events of other sites.
const MOST_BYTES: usize = 8 << 20;
/// An event passes its turn on after this long even if it is not done, so that one slow read does not hold up the
/// site's next event.
const LONGEST_TURN: Duration = Duration::from_millis(250);
/// Superseded events that have passed their turn on may take one in this many slots, for all sites together. Far from
/// NATS, a flood would otherwise take them all.
const SLOTS_PER_OVERLAP: usize = 8;

pub struct Turns {
    lines: Mutex<HashMap<Target, Line>>,
    overlapping: Semaphore,
}

/// One site's waiting events. A line exists only while one of the site's events has the turn.
struct Line {
    /// The events by their sequence, each with its size.
    waiting: BTreeMap<u64, (usize, oneshot::Sender<Turn>)>,
    bytes: usize,
    /// The sequence that has the turn.
    current: u64,
    next_round_at: Instant,
    round_begun: Instant,
}

/// An event's right to be taken in. Dropping the turn passes it to the site's next event.
pub struct Turn {
    turns: Arc<Turns>,
    target: Target,
    not_before: Instant,
}

pub enum Asked {
    Granted(Turn),
    Queued(Queued),
}

pub struct Queued(oneshot::Receiver<Turn>);

impl Queued {
    /// `None` if the event has lost its place, and should go back to NATS.
    pub async fn wait(self) -> Option<Turn> {
        let turn = self.0.await.ok()?;
        // The sleep is skipped where possible, since even a timer that is due takes a millisecond.
        if turn.not_before > Instant::now() {
            tokio::time::sleep_until(turn.not_before).await;
        }
        Some(turn)
    }
}

impl Turns {
    pub fn new(slots: usize) -> Self {
        Self { lines: Mutex::default(), overlapping: Semaphore::new(slots / SLOTS_PER_OVERLAP) }
    }

    pub fn ask(self: &Arc<Self>, target: &Target, sequence: u64, bytes: usize) -> Asked {
        let (mut lines, now) = (self.lines.lock(), Instant::now());
        let Some(line) = lines.get_mut(target) else {
            let line =
                Line { waiting: BTreeMap::new(), bytes: 0, current: sequence, next_round_at: now, round_begun: now };
            lines.insert(target.clone(), line);
            return Asked::Granted(Turn { turns: self.clone(), target: target.clone(), not_before: now });
        };
        let (sender, receiver) = oneshot::channel();
        line.bytes = line.bytes + bytes - line.waiting.insert(sequence, (bytes, sender)).map_or(0, |(bytes, _)| bytes);
        while line.bytes > MOST_BYTES && line.waiting.len() > 1 {
            line.bytes -= line.waiting.pop_first().map_or(0, |(_, (bytes, _))| bytes);
        }
        Asked::Queued(Queued(receiver))
    }

    fn next(&self, target: &Target) -> Option<(oneshot::Sender<Turn>, Instant)> {
        let (mut lines, now) = (self.lines.lock(), Instant::now());
        let line = lines.get_mut(target)?;
        let next = std::iter::from_fn(|| line.take_next(now)).find(|(sender, _)| !sender.is_closed());
        if next.is_none() {
            lines.remove(target);
        }
        next
    }
}

impl Line {
    /// Takes the event whose turn is next out of the line. Gives the time before which that event must not begin.
    fn take_next(&mut self, now: Instant) -> Option<(oneshot::Sender<Turn>, Instant)> {
        let (sequence, not_before) = match self.waiting.range(..self.current).next_back() {
            Some((older, _)) => {
                self.next_round_at = self.round_begun + SHORTEST_ROUND;
                (*older, now)
            }
            None => {
                self.round_begun = self.next_round_at.max(now);
                (*self.waiting.last_key_value()?.0, self.round_begun)
            }
        };
        let (bytes, sender) = self.waiting.remove(&sequence)?;
        (self.bytes, self.current) = (self.bytes - bytes, sequence);
        Some((sender, not_before))
    }
}

impl Turn {
    /// Runs the event's admission, and passes the turn on when that ends, or earlier.
    ///
    /// An event that seems superseded mostly waits for NATS, so the site's next event need not wait for it. One at a
    /// time, such events would be fewer than one publisher can store.
    pub async fn during<T>(self, seems_superseded: bool, admission: impl Future<Output = T>) -> T {
        let turns = self.turns.clone();
        let pass_on = async {
            let _place = tokio::select! {
                place = turns.overlapping.acquire(), if seems_superseded => Some(place),
                () = tokio::time::sleep(LONGEST_TURN) => None,
            };
            drop(self);
            std::future::pending::<Infallible>().await
        };
        tokio::select! {
            done = admission => done,
            never = pass_on => match never {},
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if let Some((sender, not_before)) = self.turns.next(&self.target) {
            // If the event no longer waits, the turn is dropped, and so goes to the event after it.
            let _ = sender.send(Self { turns: self.turns.clone(), target: self.target.clone(), not_before });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn rounds_go_from_the_newest_down_and_the_oldest_lose_their_place_when_too_many_wait() {
        let (turns, target, start) = (Arc::new(Turns::new(16)), "sites/a".parse().unwrap(), Instant::now());
        let Asked::Granted(first) = turns.ask(&target, 1, 1) else { panic!() };
        assert!(matches!(turns.ask(&"sites/b".parse().unwrap(), 2, 1), Asked::Granted(_)));
        let served = Mutex::new(Vec::new());
        let take = async |sequence: u64, arrives_after: u64| {
            tokio::time::sleep(Duration::from_millis(arrives_after)).await;
            let Asked::Queued(queued) = turns.ask(&target, sequence, MOST_BYTES / 3) else { panic!() };
            if let Some(_turn) = queued.wait().await {
                served.lock().push((sequence, start.elapsed().as_millis()));
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        let finish_first = async {
            tokio::time::sleep(Duration::from_millis(10)).await;
            drop(first);
        };

        tokio::join!(take(3, 1), take(4, 2), take(5, 3), take(6, 4), take(7, 15), finish_first);

        assert_eq!(*served.lock(), [(6, 10), (5, 20), (4, 30), (7, 110)]);
        assert!(turns.lines.lock().is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn only_superseded_events_overlap_and_only_so_many_and_a_slow_event_passes_its_turn_on() {
        for (seems_superseded, takes, expected) in
            [(false, 10, vec![0, 10, 20]), (false, 900, vec![0, 250, 500]), (true, 10, vec![0, 0, 0, 10])]
        {
            let (turns, target, start) = (Arc::new(Turns::new(16)), "sites/a".parse().unwrap(), Instant::now());
            let admit = async |asked: Asked| {
                let turn = match asked {
                    Asked::Granted(turn) => turn,
                    Asked::Queued(queued) => queued.wait().await.unwrap(),
                };
                let begun = start.elapsed().as_millis();
                turn.during(seems_superseded, tokio::time::sleep(Duration::from_millis(takes))).await;
                begun
            };
            let asked: Vec<_> =
                (0..expected.len() as u64).rev().map(|sequence| turns.ask(&target, sequence, 1)).collect();

            assert_eq!(futures::future::join_all(asked.into_iter().map(admit)).await, expected);
        }
    }
}
