//! Something other than a pod that holds an event up.

use std::time::Duration;

use super::reason::Reason;
use crate::domain::{policy::Policy, text::printable};

pub const LONGEST_MESSAGE: usize = 600;
/// The longest pause of an event that waits for its Decofile. A watch wakes the event sooner, but only in the worker
/// that sent it back, so this bounds the delay when that worker has gone.
const LONGEST_DECOFILE_DELAY: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, PartialEq)]
pub struct Blocker {
    pub reason: Reason,
    pub message: String,
    /// The `Retry-After` of a 429, or a steady pause between tries for content that is unavailable.
    pub retry_after: Option<Duration>,
}

impl Blocker {
    pub fn new(reason: Reason, message: impl AsRef<str>) -> Self {
        Self { reason, message: printable(message.as_ref(), LONGEST_MESSAGE), retry_after: None }
    }

    /// How long to wait before the next try, when the event has been blocked `earlier` times in a row before.
    pub fn delay(&self, earlier: u32, policy: &Policy, jitter: f64) -> Duration {
        match (self.reason, self.retry_after) {
            (Reason::RateLimited, asked) => policy.deferral(asked),
            (Reason::ContentUnavailable, Some(pause)) => pause,
            (reason, _) if reason.waits_for_decofile() => policy.backoff(earlier, jitter).min(LONGEST_DECOFILE_DELAY),
            _ => policy.backoff(earlier, jitter),
        }
    }

    /// How long in all an event may wait for this blocker to clear.
    pub fn longest_wait(&self, policy: &Policy) -> Duration {
        if self.reason.waits_for_decofile() {
            policy.decofile_wait.min(policy.give_up_after)
        } else {
            policy.give_up_after
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::policy::tests::POLICY;

    #[test]
    fn unavailable_content_backs_off_unless_it_has_a_steady_pause() {
        let blocker = Blocker::new(Reason::ContentUnavailable, "");
        let steady = Blocker { retry_after: Some(Duration::from_secs(5)), ..blocker.clone() };
        assert_eq!([blocker, steady].map(|it| it.delay(3, &POLICY, 0.5).as_secs_f64().round()), [40.0, 5.0]);
    }
}
