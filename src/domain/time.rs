//! Time as a value.

use std::{ops::Add, time::Duration};

/// Milliseconds since 1970, by the NATS server's clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Millis(pub i64);

/// A time on one process's monotonic clock. It means nothing to another process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Uptime(pub Duration);

/// One moment on both clocks. Deadlines that workers share are in the server's time, and leases in local time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Now {
    pub server: Millis,
    pub local: Uptime,
}

impl Now {
    /// When the server's clock will show `time`. For a time in the past, that is now.
    pub fn local_time_of(self, time: Millis) -> Uptime {
        self.local + time.since(self.server)
    }
}

impl Uptime {
    /// Zero when `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

impl Add<Duration> for Uptime {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span))
    }
}

impl Millis {
    /// Zero when `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }
}

impl Add<Duration> for Millis {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_millis().try_into().unwrap_or(i64::MAX)))
    }
}

impl From<jiff::Timestamp> for Millis {
    fn from(time: jiff::Timestamp) -> Self {
        Self(time.as_millisecond())
    }
}

impl From<Millis> for jiff::Timestamp {
    fn from(time: Millis) -> Self {
        Self::from_millisecond(time.0).unwrap_or(Self::MAX)
    }
}

pub fn earliest<T: Ord>(a: Option<T>, b: Option<T>) -> Option<T> {
    a.into_iter().chain(b).min()
}

/// A duration in the largest unit that fits twice: "90s", "5m", "3d".
pub fn rough(span: Duration) -> String {
    let seconds = span.as_secs();
    let unit = [(86_400, 'd'), (3600, 'h'), (60, 'm')].into_iter().find(|(size, _)| seconds >= 2 * size);
    let (size, letter) = unit.unwrap_or((1, 's'));
    format!("{}{letter}", seconds / size)
}

/// Reads a duration such as `500ms` or `2h`, from a millisecond to a year.
pub fn duration(text: &str) -> Result<Duration, String> {
    match duration_or_zero(text)? {
        span if span < Duration::from_millis(1) => Err("it must be longer than zero".into()),
        span => Ok(span),
    }
}

pub fn duration_or_zero(text: &str) -> Result<Duration, String> {
    let span =
        humantime::parse_duration(text).map_err(|error| format!("{error}; write it like 500ms, 30s, 5m or 2h"))?;
    if span > Duration::from_secs(366 * 86_400) { Err("it must be no longer than a year".into()) } else { Ok(span) }
}
