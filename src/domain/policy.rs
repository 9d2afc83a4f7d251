//! How long to wait, and when to stop.

use std::time::{Duration, SystemTime};

/// The longest wait between two attempts, whatever backoff or `Retry-After` says.
pub const LONGEST_DELAY: Duration = Duration::from_secs(300);
/// The pauses between a pod's three quick attempts.
pub const QUICK_PAUSES: [Duration; 2] = [Duration::from_millis(150), Duration::from_millis(500)];

const USUAL_SWEEP: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub request_timeout: Duration,
    pub retry_delay: Duration,
    pub rate_limit_delay: Duration,
    pub give_up_after: Duration,
    pub decofile_wait: Duration,
    /// `Duration::MAX` stands for as long as the content is wanted.
    pub catch_up: Duration,
    /// Zero when there are no sweeps.
    pub sweep: Duration,
    /// Whether pods are sent deploys, or only compared with them.
    pub follow_decofiles: bool,
}

impl Policy {
    /// Repairs that are undone within this long of each other suggest that another program writes to the pod.
    pub fn repair_window(&self) -> Duration {
        if self.sweep.is_zero() { USUAL_SWEEP } else { self.sweep }.saturating_mul(10)
    }

    /// The wait after `earlier` durable retries. `jitter`, from 0 to 1, spreads it by a fifth either way.
    pub fn backoff(&self, earlier: u32, jitter: f64) -> Duration {
        let doubled = self.retry_delay.saturating_mul(1 << earlier.min(24)).min(LONGEST_DELAY);
        doubled.mul_f64(0.8 + 0.4 * jitter.clamp(0.0, 1.0)).min(LONGEST_DELAY)
    }

    /// The wait after a 429. `Retry-After: 0` must not become a busy loop.
    pub fn deferral(&self, retry_after: Option<Duration>) -> Duration {
        let shortest = self.rate_limit_delay.min(Duration::from_secs(1));
        retry_after.map_or(self.rate_limit_delay, |asked| asked.clamp(shortest, LONGEST_DELAY))
    }
}

/// Reads a `Retry-After` header: seconds, or a date.
pub fn retry_after(text: &str, now: SystemTime) -> Option<Duration> {
    let text = text.trim();
    if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()) {
        return Some(Duration::from_secs(text.parse().unwrap_or(u64::MAX)));
    }
    httpdate::parse_http_date(text).ok().map(|date| date.duration_since(now).unwrap_or_default())
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub const POLICY: Policy = Policy {
        request_timeout: Duration::from_secs(30),
        retry_delay: Duration::from_secs(5),
        rate_limit_delay: Duration::from_secs(20),
        give_up_after: Duration::from_secs(3600),
        decofile_wait: Duration::from_secs(300),
        catch_up: Duration::MAX,
        sweep: USUAL_SWEEP,
        follow_decofiles: true,
    };

    #[test]
    fn backoff_doubles_with_jitter_up_to_five_minutes() {
        let seconds = |earlier, jitter| POLICY.backoff(earlier, jitter).as_secs_f64().round() as u64;
        assert_eq!([0, 1, 2, 6, u32::MAX].map(|n| seconds(n, 0.5)), [5, 10, 20, 300, 300]);
        assert_eq!([seconds(1, 0.0), seconds(1, 1.0), seconds(9, 0.0), seconds(9, 1.0)], [8, 12, 240, 300]);
    }

    #[test]
    fn retry_after_is_kept_within_bounds() {
        let seconds = |asked: Option<u64>| POLICY.deferral(asked.map(Duration::from_secs)).as_secs();
        assert_eq!([None, Some(0), Some(7), Some(u64::MAX)].map(seconds), [20, 1, 7, 300]);
    }
}
