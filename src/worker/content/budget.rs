//! `--memory-budget`. Content is held only against a reservation, which ends with the last request that carries it.
//!
//! Large contents wait their turn. Small contents have a pool of their own, so they never wait behind large ones.

use std::{io, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::FutureExt;
use memmap2::{MmapMut, MmapOptions};
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::Instant,
};

const UNIT: u64 = 1024;
/// Content is small up to this size, or up to an eighth of the small contents' pool if that is more.
const SMALL: u64 = 1 << 20;
/// How long memory counts as short after some content has found no room. Such content may have gone back to NATS, and
/// asks again within this time.
const SHORT_FOR: Duration = Duration::from_secs(3);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub struct Budget {
    small: Pool,
    large: Pool,
    /// Each large content that waits holds one of the worker's slots, so only so many may wait.
    queue_places: Semaphore,
    /// Each content that waits for room holds a clone, so the count of references shows whether any waits.
    waiting: Arc<()>,
    short_until: Mutex<Instant>,
}

#[derive(Clone)]
struct Pool {
    free: Arc<Semaphore>,
    size: u32,
    /// The most that one content may take.
    largest: u64,
}

/// The budget has no room now. Nothing is wrong with the event.
#[derive(Debug)]
pub struct NoMemory;

pub struct Reservation {
    pool: Pool,
    permit: OwnedSemaphorePermit,
}

/// Bytes, and what accounts for them until they are dropped.
struct Held<T>(Bytes, T);

impl<T> AsRef<[u8]> for Held<T> {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// Content that is being read.
pub struct Buffer {
    memory: Memory,
    length: usize,
    reservation: Reservation,
}

/// Large contents get an anonymous mapping, which goes back to the system as soon as it is dropped. The allocator would
/// keep that memory.
enum Memory {
    Heap(Vec<u8>),
    Mapped(MmapMut),
}

/// Why a [`Buffer`] refused a write. The write's `io::Error` wraps this value.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Overflow {
    #[error("the content is larger than its buffer")]
    Capacity,
    #[error("the content is larger than its reservation, and the budget has no more")]
    Budget,
}

impl Overflow {
    /// `None` if the write failed for another reason, such as corrupt input to a decoder.
    pub fn behind(error: &io::Error) -> Option<Self> {
        error.get_ref()?.downcast_ref().copied()
    }
}

impl Pool {
    fn new(bytes: u64, largest: u64) -> Self {
        let size = u32::try_from(bytes.div_ceil(UNIT)).unwrap_or(u32::MAX);
        Self { free: Arc::new(Semaphore::new(size as usize)), size, largest: largest.min(u64::from(size) * UNIT) }
    }

    fn units(&self, bytes: u64) -> u32 {
        u32::try_from(bytes.div_ceil(UNIT)).unwrap_or(u32::MAX).min(self.size)
    }

    fn take_now(&self, bytes: u64) -> Option<Reservation> {
        let permit = self.free.clone().try_acquire_many_owned(self.units(bytes)).ok()?;
        Some(Reservation { pool: self.clone(), permit })
    }

    async fn take(&self, bytes: u64) -> Result<Reservation, NoMemory> {
        let waited = tokio::time::timeout(LONGEST_WAIT, self.free.clone().acquire_many_owned(self.units(bytes))).await;
        Ok(Reservation { pool: self.clone(), permit: waited.map_err(|_| NoMemory)?.map_err(|_| NoMemory)? })
    }
}

impl Budget {
    pub fn new(budget: u64, largest: u64, slots: usize) -> Self {
        let small = (budget / 8).min(budget.saturating_sub(largest));
        Self {
            small: Pool::new(small, SMALL.max(small / 8)),
            large: Pool::new(budget - small, u64::MAX),
            queue_places: Semaphore::new(slots.div_ceil(2)),
            waiting: Arc::default(),
            short_until: Mutex::new(Instant::now()),
        }
    }

    pub fn in_use(&self) -> u64 {
        [&self.small, &self.large]
            .map(|pool| u64::from(pool.size) - pool.free.available_permits() as u64)
            .iter()
            .sum::<u64>()
            * UNIT
    }

    /// Whether some content is being kept waiting.
    pub fn is_short(&self) -> bool {
        Arc::strong_count(&self.waiting) > 1 || *self.short_until.lock() > Instant::now()
    }

    /// The most that large contents can hold together.
    pub fn capacity(&self) -> u64 {
        self.large.largest
    }

    /// Reserves without waiting. A task that holds a reservation already must not wait for another.
    pub fn reserve_now(&self, bytes: u64) -> Option<Reservation> {
        let small = (bytes <= self.small.largest).then(|| self.small.take_now(bytes)).flatten();
        small.or_else(|| self.large.take_now(bytes))
    }

    pub async fn reserve(&self, bytes: u64) -> Result<Reservation, NoMemory> {
        if let Some(reservation) = self.reserve_now(bytes) {
            return Ok(reservation);
        }
        let is_small = bytes <= self.small.largest;
        let _waiting = self.waiting.clone();
        *self.short_until.lock() = Instant::now() + SHORT_FOR;
        if is_small {
            return self.small.take(bytes).await;
        }
        let _place = self.queue_places.try_acquire().map_err(|_| NoMemory)?;
        self.large.take(bytes).await
    }

    /// Counts `more` bytes that are in memory already against the budget, until the returned `content` is dropped.
    ///
    /// The charge neither waits nor fails. If the budget has no room, the bytes are owed: they take their place in the
    /// line of large contents, and nothing behind them is let in until they have been given room or are dropped.
    pub fn charge_beside(&self, content: Bytes, more: u64) -> Bytes {
        if let Some(reservation) = self.reserve_now(more) {
            return Bytes::from_owner(Held(content, reservation));
        }
        let owed = self.large.free.clone().acquire_many_owned(self.large.units(more));
        let mut owed = Box::pin(tokio::task::unconstrained(owed));
        // One poll joins the line. The semaphore then sets permits aside for the future, until that is dropped.
        let paid = owed.as_mut().now_or_never();
        Bytes::from_owner(Held(content, (owed, paid)))
    }

    /// Room for `capacity` bytes, of which `expected` are reserved now and the rest as they arrive.
    pub async fn buffer(&self, expected: u64, capacity: u64) -> Result<Buffer, NoMemory> {
        let reservation = self.reserve(expected.min(capacity)).await?;
        let memory = if capacity <= SMALL {
            Memory::Heap(vec![0; capacity as usize])
        } else {
            let mapping = MmapOptions::new().len(capacity as usize).map_anon().map_err(|_| NoMemory)?;
            // Huge pages are asked for, since faulting in small pages takes ten times as long as the copy. The advice
            // covers only the reserved bytes.
            #[cfg(target_os = "linux")]
            let _ = mapping.advise_range(memmap2::Advice::HugePage, 0, expected.min(capacity) as usize);
            Memory::Mapped(mapping)
        };
        Ok(Buffer { memory, length: 0, reservation })
    }
}

impl Reservation {
    /// Ties the reservation to bytes that are in memory already, and gives back what they do not take.
    pub fn hold(mut self, bytes: Bytes) -> Bytes {
        self.shrink_to(bytes.len() as u64);
        Bytes::from_owner(Held(bytes, self))
    }

    fn shrink_to(&mut self, bytes: u64) {
        let spare = self.permit.num_permits().saturating_sub(self.pool.units(bytes) as usize);
        drop(self.permit.split(spare));
    }

    /// Says whether the reservation now covers `bytes`. Growing never waits, because two tasks that each waited while
    /// holding a reservation could wait for each other.
    fn grow_to(&mut self, bytes: u64) -> bool {
        let short = bytes.saturating_sub(self.permit.num_permits() as u64 * UNIT);
        let fits = bytes <= self.pool.largest;
        short == 0 || self.pool.take_now(short).filter(|_| fits).map(|more| self.permit.merge(more.permit)).is_some()
    }
}

impl Buffer {
    pub fn finish(mut self) -> Bytes {
        self.reservation.shrink_to(self.length as u64);
        Bytes::from_owner(self)
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        match &self.memory {
            Memory::Heap(memory) => &memory[..self.length],
            Memory::Mapped(memory) => &memory[..self.length],
        }
    }
}

impl io::Write for Buffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let end = self.length + bytes.len();
        let memory: &mut [u8] = match &mut self.memory {
            Memory::Heap(memory) => memory,
            Memory::Mapped(memory) => memory,
        };
        let overflow = match memory.get_mut(self.length..end) {
            None => Overflow::Capacity,
            Some(_) if !self.reservation.grow_to(end as u64) => Overflow::Budget,
            Some(room) => {
                room.copy_from_slice(bytes);
                self.length = end;
                return Ok(bytes.len());
            }
        };
        Err(io::Error::new(io::ErrorKind::StorageFull, overflow))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    const MIB: u64 = 1 << 20;

    #[tokio::test(start_paused = true)]
    async fn large_contents_wait_a_minute_at_most_and_small_ones_pass_them() {
        let (budget, start) = (Budget::new(8 * MIB, 4 * MIB, 2), Instant::now());
        let first = budget.reserve(4 * MIB).await.unwrap();
        let timed = async |bytes| (budget.reserve(bytes).await.is_ok(), start.elapsed().as_secs());

        let (waiting, no_place_to_wait, small) = tokio::join!(biased; timed(4 * MIB), timed(4 * MIB), timed(MIB));
        assert_eq!([waiting, no_place_to_wait, small], [(false, 60), (false, 0), (true, 0)]);

        let release = async {
            tokio::time::sleep(Duration::from_secs(5)).await;
            drop(first);
        };
        assert_eq!(tokio::join!(timed(4 * MIB), release).0, (true, 65));
    }

    #[tokio::test]
    async fn memory_beside_content_is_counted_even_if_the_budget_has_no_room_for_it_yet() {
        let budget = Budget::new(8 * MIB, 8 * MIB, 2);
        let first = budget.charge_beside(Bytes::new(), 6 * MIB);
        let owing = budget.charge_beside(Bytes::new(), 5 * MIB);
        assert!(budget.reserve_now(MIB).is_none());
        drop(first);
        assert_eq!(budget.in_use(), 5 * MIB);
        drop(owing);
        assert_eq!(budget.in_use(), 0);
    }

    #[tokio::test]
    async fn a_buffer_grows_its_reservation_and_says_why_it_cannot() {
        let budget = Budget::new(8 * MIB, 4 * MIB, 2);
        let overflow = async |bytes: u64| {
            let mut buffer = budget.buffer(2 * MIB, 4 * MIB).await.unwrap();
            buffer.write_all(&vec![0; bytes as usize]).err().and_then(|error| Overflow::behind(&error))
        };
        assert_eq!([overflow(4 * MIB).await, overflow(5 * MIB).await], [None, Some(Overflow::Capacity)]);

        let _other = budget.reserve(4 * MIB).await.unwrap();
        assert_eq!(overflow(4 * MIB).await, Some(Overflow::Budget));
        assert_eq!(budget.in_use(), 4 * MIB);
    }
}
