//! The time by the NATS server, so that workers agree on deadlines whatever their own clocks say.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    domain::time::{Millis, Now, Uptime},
    nats::{Connection, NatsError, stores::state::StateBucket},
};

/// Readings differ by their round trips, so a smaller difference than this is not drift.
const LEAST_DRIFT_MILLIS: u64 = 100;
/// A stamp that is further ahead than this is taken to come from another server's clock, and is ignored.
const LONGEST_ROUND_TRIP_MILLIS: i64 = 1000;

/// The server's time at an instant of this process.
#[derive(Clone, Copy)]
pub struct Reading {
    pub server: Millis,
    pub at: Instant,
}

pub struct Clock {
    started: Instant,
    reading: Mutex<Reading>,
}

impl Clock {
    pub fn new(reading: Reading) -> Self {
        Self { started: Instant::now(), reading: Mutex::new(reading) }
    }

    pub fn adjust(&self, reading: Reading) {
        if (reading.server + reading.at.elapsed()).0.abs_diff(self.now().server.0) > LEAST_DRIFT_MILLIS {
            *self.reading.lock() = reading;
        }
    }

    /// Moves the clock forward to a received message's `stamp`. A reading lags by its round trip, and the stamp proves
    /// that the server's clock has come at least that far.
    pub fn catch_up_with(&self, stamp: Millis) {
        if (1..=LONGEST_ROUND_TRIP_MILLIS).contains(&stamp.0.saturating_sub(self.now().server.0)) {
            *self.reading.lock() = Reading { server: stamp, at: Instant::now() };
        }
    }

    pub fn now(&self) -> Now {
        let (Reading { server, at }, now) = (*self.reading.lock(), Instant::now());
        Now { server: server + now.duration_since(at), local: Uptime(now.duration_since(self.started)) }
    }

    /// When a timer for `time` should fire. A time that is more than a day ahead is cut to a day.
    pub fn instant(&self, time: Uptime) -> Instant {
        self.started + time.0.min(self.started.elapsed() + Duration::from_secs(86_400))
    }
}

/// Asks NATS what time it is.
#[derive(Clone)]
pub struct ServerTime {
    bucket: StateBucket,
    subject: String,
}

impl ServerTime {
    pub fn new(connection: &Connection, cluster: &str) -> Self {
        let bucket = StateBucket::new(connection);
        Self { subject: bucket.subject(&format!("clock.{cluster}")), bucket }
    }

    /// Not every server version tells its time, but each stamps what it stores.
    pub async fn read(&self) -> Result<Reading, NatsError> {
        self.bucket.stream.connection.store(&self.subject, Default::default(), "{}".into()).await?;
        let at = Instant::now();
        let stamped = self.bucket.stream.last_on(&self.subject).await?;
        Ok(Reading { server: stamped.ok_or_else(|| NatsError::Malformed(self.subject.clone()))?.time, at })
    }

    /// Fails if NATS has no room for a record of `size` bytes. The probe goes to the clock's key, whose value nobody
    /// reads.
    pub async fn check_room(&self, size: usize) -> Result<(), NatsError> {
        let padded = format!("{{}}{}", " ".repeat(size));
        self.bucket.stream.connection.store(&self.subject, Default::default(), padded.into()).await.map(drop)
    }

    pub(in crate::nats) async fn purge(&self) -> Result<(), NatsError> {
        self.bucket.stream.purge(&self.subject).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_clock_follows_real_drift_and_ignores_the_noise_of_a_round_trip() {
        let reading = |millis| Reading { server: Millis(millis), at: Instant::now() };
        let clock = Clock::new(reading(1000));
        tokio::time::advance(Duration::from_secs(1)).await;

        clock.adjust(reading(2090));
        assert_eq!(clock.now().server, Millis(2000));
        clock.adjust(reading(1500));
        assert_eq!(clock.now(), Now { server: Millis(1500), local: Uptime(Duration::from_secs(1)) });

        [1400, 1650, 9000].into_iter().for_each(|stamp| clock.catch_up_with(Millis(stamp)));
        assert_eq!(clock.now().server, Millis(1650));
    }
}
