//! Sending a pod its content a second time, when that content has other routes than the pod had.
//!
//! The runtime caches its routes by revision. A visitor who comes between the swap and the end of the reinstall caches
//! the old routes under the new revision, for good. Only another revision mends that.

use std::time::Duration;

use crate::domain::{gate::outline::Routes, policy::Policy, time::Millis};

/// How long after a swap the second revision is sent. The pod's reinstall is over by then.
const SECOND_AFTER: Duration = Duration::from_secs(3);
const MOST_FAILURES: u32 = 5;
const SECOND_SUFFIX: &str = ".2";

pub fn second_revision(revision: &str) -> String {
    format!("{revision}{SECOND_SUFFIX}")
}

/// The revision that `named` stands for, whether it is a first or a second one.
pub fn first_revision(named: &str) -> &str {
    named.strip_suffix(SECOND_SUFFIX).unwrap_or(named)
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PodRoutes {
    /// The routes of the content that the pod was last known to have.
    pub last: Option<Routes>,
    /// When the pod is to be sent the second revision.
    pub second_at: Option<Millis>,
    pub failures: u32,
}

impl PodRoutes {
    /// Notes that the pod has content with `routes`. If its earlier routes are unknown, they are taken to be
    /// `likely_before`.
    pub fn see(&mut self, routes: Routes, likely_before: Option<Routes>, now: Millis) {
        let before = self.last.replace(routes).or(likely_before);
        if routes != Routes::NONE && before.is_some_and(|before| before != routes) {
            (self.second_at, self.failures) = (Some(now + SECOND_AFTER), 0);
        }
    }

    /// Like [`Self::see`], for content that the pod has just swapped in. A second revision that was owed stays owed,
    /// and its wait starts again.
    pub fn swapped(&mut self, routes: Routes, likely_before: Option<Routes>, now: Millis) {
        self.second_at = self.second_at.map(|_| now + SECOND_AFTER);
        self.see(routes, likely_before, now);
    }

    /// Whether the pod may have stale routes, and is about to be sent what mends them.
    pub fn awaits_second(&self) -> bool {
        self.second_at.is_some() && self.failures == 0
    }

    pub fn second_confirmed(&mut self) {
        (self.second_at, self.failures) = (None, 0);
    }

    /// Schedules another try of the second revision. The pod has the content all the same, so the delivery has not
    /// failed.
    pub fn second_failed(&mut self, policy: &Policy, now: Millis) {
        self.second_at = Some(now + policy.backoff(self.failures, 0.5)).filter(|_| self.failures < MOST_FAILURES);
        self.failures = self.failures.saturating_add(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::policy::tests::POLICY;

    #[test]
    fn a_second_revision_is_owed_only_after_other_routes() {
        let [none, one, two] = [0, 1, 2].map(Routes);
        for (last, likely_before, routes, is_owed) in [
            (Some(one), Some(two), one, false),
            (Some(one), Some(two), two, true),
            (None, Some(one), two, true),
            (None, Some(Routes::UNKNOWN), two, true),
            (None, None, two, false),
            (Some(one), None, none, false),
        ] {
            let mut pod = PodRoutes { last, ..PodRoutes::default() };
            pod.swapped(routes, likely_before, Millis(0));
            assert_eq!(pod.second_at, is_owed.then_some(Millis(3000)), "{last:?} {likely_before:?} {routes:?}");
        }
    }

    #[test]
    fn it_stays_owed_through_the_next_publish_and_a_few_failures() {
        let mut pod = PodRoutes::default();
        pod.swapped(Routes(2), Some(Routes(1)), Millis(0));
        pod.swapped(Routes(2), Some(Routes(2)), Millis(1000));
        assert_eq!(pod.second_at, Some(Millis(4000)));

        let tries = std::iter::from_fn(|| pod.second_at.map(|_| pod.second_failed(&POLICY, Millis(0)))).count();
        assert_eq!(tries, 6);
    }
}
