//! The time by the NATS server, so that workers agree on deadlines whatever their own clocks say.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{NatsError, connection::Connection, state::Key};
use crate::domain::time::Millis;

pub struct Clock(Mutex<(Millis, Instant)>);

impl Clock {
    pub async fn new(bus: &Connection, cluster: &str) -> Result<Self, NatsError> {
        Ok(Self(Mutex::new(reading(bus, cluster).await?)))
    }

    /// Readings differ by their round trips, so only real drift moves the clock.
    pub async fn adjust(&self, bus: &Connection, cluster: &str) -> Result<(), NatsError> {
        let (time, at) = reading(bus, cluster).await?;
        if (time + at.elapsed()).0.abs_diff(self.now().0) > 100 {
            *self.0.lock() = (time, at);
        }
        Ok(())
    }

    pub fn now(&self) -> Millis {
        let (time, at) = *self.0.lock();
        time + at.elapsed()
    }

    pub fn instant(&self, time: Millis) -> Instant {
        Instant::now() + time.since(self.now()).min(Duration::from_secs(86_400))
    }
}

/// Not every server version tells its time, but each stamps what it stores.
async fn reading(bus: &Connection, cluster: &str) -> Result<(Millis, Instant), NatsError> {
    let subject = Key::Clock(cluster).subject(bus);
    bus.store(&subject, Default::default(), "{}".into()).await?;
    let at = Instant::now();
    let stamped = bus.last_on(&bus.state_stream(), &subject).await?.ok_or(NatsError::Malformed(subject))?;
    Ok((stamped.time, at))
}
