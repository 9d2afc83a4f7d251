//! Pacing downloads, which share one connection with every other request of the process.
//!
//! Whatever has been asked for and has not arrived waits in the link's queue, in front of every later answer. So only a
//! window of bytes is on its way at once. The window grows while chunks come as quickly as on an idle link, and shrinks
//! once they are delayed. That keeps any link full, and the queue in front of it short.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

const SMALLEST: u64 = 256 << 10;
const FIRST: u64 = 1 << 20;
/// The largest window. Bytes that are on their way are outside the memory budget.
const LARGEST: u64 = 16 << 20;
/// A worker reads no faster than this many bytes a second. On a link with short round trips, a window for a higher rate
/// would only leave chunks waiting in memory.
const FASTEST: f64 = 250e6;
/// How much longer than on an idle link a chunk may take.
const QUEUE_DELAY: Duration = Duration::from_millis(100);

pub struct Window {
    /// Downloads that wait for a place queue on this lock, and so are served in order.
    line: tokio::sync::Mutex<()>,
    state: Mutex<State>,
    freed: Notify,
}

struct State {
    size: u64,
    in_flight: u64,
    /// How long a chunk takes on the idle link.
    idle_time: Duration,
}

/// The right to have one chunk on its way.
pub struct Place<'a> {
    window: &'a Window,
    bytes: u64,
    taken_at: Instant,
    is_alone: bool,
    /// True if at least half of the window was in use. A window that is mostly empty shows nothing about whether the
    /// link could carry a larger one.
    is_window_in_use: bool,
}

impl Window {
    pub const fn new() -> Self {
        let state = Mutex::new(State { size: FIRST, in_flight: 0, idle_time: Duration::MAX });
        Self { line: tokio::sync::Mutex::const_new(()), state, freed: Notify::const_new() }
    }

    /// Every holder of a place has a deadline, so this wait ends too.
    pub async fn take(&self, bytes: u64) -> Place<'_> {
        let _first_in_line = self.line.lock().await;
        loop {
            if let Some(place) = self.take_if_free(bytes) {
                return place;
            }
            self.freed.notified().await;
        }
    }

    /// Gives a place only if nobody waits for one.
    pub fn try_take(&self, bytes: u64) -> Option<Place<'_>> {
        let _first_in_line = self.line.try_lock().ok()?;
        self.take_if_free(bytes)
    }

    fn take_if_free(&self, bytes: u64) -> Option<Place<'_>> {
        let (mut state, bytes) = (self.state.lock(), bytes.clamp(1, LARGEST));
        let is_alone = state.in_flight == 0;
        if !is_alone && state.in_flight + bytes > state.size {
            return None;
        }
        state.in_flight += bytes;
        let is_window_in_use = state.in_flight * 2 >= state.size;
        Some(Place { window: self, bytes, taken_at: Instant::now(), is_alone, is_window_in_use })
    }
}

impl Place<'_> {
    /// Notes that the chunk has come, and sizes the window by how long that took.
    pub fn arrived(self) {
        let (mut state, took) = (self.window.state.lock(), self.taken_at.elapsed());
        // A chunk that was alone measures the link anew, which may have changed with a reconnection.
        state.idle_time = if self.is_alone { took } else { state.idle_time.min(took) };
        let factor = (state.idle_time + QUEUE_DELAY).div_duration_f64(took).clamp(0.5, 2.0);
        if factor < 1.0 || self.is_window_in_use {
            // Each chunk scales its own share, so a whole window of them scales the window by the factor.
            let change = self.bytes as f64 * (factor - 1.0);
            let largest = ((state.idle_time.as_secs_f64() * FASTEST) as u64).clamp(FIRST, LARGEST);
            state.size = state.size.saturating_add_signed(change as i64).clamp(SMALLEST, largest);
        }
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.window.state.lock().in_flight -= self.bytes;
        self.window.freed.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    const CHUNK: u64 = 128 << 10;

    /// The window is tried against a model of a link, on a clock that the test moves.
    #[tokio::test(start_paused = true)]
    async fn the_window_keeps_a_link_full_and_its_queue_short() {
        for (bytes_per_second, millis) in [(2.5e6, 150), (0.5e6, 300), (50e6, 150), (200e6, 2)] {
            let (window, start, one_way) = (Window::new(), Instant::now(), Duration::from_millis(millis) / 2);
            let sending = Duration::from_secs_f64(CHUNK as f64 / bytes_per_second);
            let (free_at, longest_wait) = (Cell::new(start), Cell::new(Duration::ZERO));
            let fetch = async |index: u32| {
                let place = window.take(CHUNK).await;
                let asked_at = Instant::now() + one_way;
                // The first chunks do not count, since the first window is only a guess.
                if index > 32 {
                    longest_wait.set(longest_wait.get().max(free_at.get() - asked_at));
                }
                free_at.set(free_at.get().max(asked_at) + sending);
                tokio::time::sleep_until(free_at.get() + one_way).await;
                place.arrived();
            };

            futures::future::join_all((0..4000).map(fetch)).await;

            let (slowdown, wait) = (start.elapsed().div_duration_f64(sending * 4000), longest_wait.get());
            assert!(slowdown < 1.2 && wait < 3 * QUEUE_DELAY, "{bytes_per_second}: {slowdown}, {wait:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_window_stays_small_on_a_short_link_whose_reader_is_the_bottleneck() {
        let (window, mut asked) = (Window::new(), std::collections::VecDeque::new());
        for _ in 0..1000 {
            asked.extend(std::iter::from_fn(|| window.try_take(CHUNK)));
            assert!(asked.len() <= 8);
            tokio::time::advance(Duration::from_micros(200)).await;
            asked.pop_front().unwrap().arrived();
        }
    }
}
