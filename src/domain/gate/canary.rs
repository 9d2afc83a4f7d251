//! A canary: one pod gets the content first, and some of its pages are fetched before and after.

use super::Change;
use crate::domain::{event::blocker::Blocker, text::count, time::Millis};

/// A page has failed the canary after this many bad answers in a row, and passed after this many good ones. The first
/// after a reload may still come from the old content.
const FAILURES: u8 = 3;
const SUCCESSES: u8 = 2;
/// A page that comes to neither by then does not keep failing.
const MOST_ROUNDS: u8 = 8;

/// A target's one canary. An event that it is for waits in NATS meanwhile.
#[derive(Clone, Debug, PartialEq)]
pub struct Canary {
    pub change: Change,
    pub paths: Vec<String>,
    pub stage: CanaryStage,
    /// After this, nobody starts it or waits for it.
    pub until: Millis,
}

#[derive(Clone, Debug, PartialEq)]
pub enum CanaryStage {
    Requested,
    /// The pod with this UID may have the content.
    Sent(String),
    Concluded(CanaryVerdict),
}

#[derive(Clone, Debug, PartialEq)]
pub enum CanaryVerdict {
    /// It passed, or there was nothing to try. `pod` is the UID of one that has the content, and keeps it.
    Accepted {
        remark: String,
        pod: Option<String>,
    },
    Failed(String),
    /// It is tried again later.
    Blocked(Blocker),
    /// Its worker stopped, and it is tried again at once.
    Interrupted,
}

/// A container that was sent content which has not been accepted, and has not confirmed other content since.
#[derive(Clone, Debug, PartialEq)]
pub struct UnprovenPod {
    pub uid: String,
    pub container_start: u64,
}

impl CanaryVerdict {
    pub fn untried(why: &str) -> Self {
        Self::Accepted { remark: format!("no canary was tried: {why}"), pod: None }
    }
}

impl Canary {
    /// Whether repairs must leave this pod alone, although no owner is trying it any more.
    pub fn spares(&self, uid: &str) -> bool {
        matches!(&self.stage, CanaryStage::Concluded(CanaryVerdict::Accepted { pod: Some(pod), .. }) if pod == uid)
    }
}

/// The pages that can tell something, and what they have answered. A status of 0 stands for no answer.
#[derive(Debug, Default)]
pub struct Pages {
    pages: Vec<Page>,
    rounds: u8,
}

#[derive(Debug)]
struct Page {
    path: String,
    before: u16,
    after: u16,
    failures: u8,
    successes: u8,
}

fn is_good(status: u16) -> bool {
    (1..500).contains(&status) && status != 429
}

impl Page {
    fn is_undecided(&self) -> bool {
        self.failures < FAILURES && self.successes < SUCCESSES
    }
}

impl Pages {
    /// A page that is broken already, or answers 429, decides nothing.
    pub fn new(paths: &[String], before: &[u16]) -> Self {
        let good = paths.iter().zip(before).filter(|(_, status)| is_good(**status));
        let page =
            |(path, &before): (&String, &u16)| Page { path: path.clone(), before, after: 0, failures: 0, successes: 0 };
        Self { pages: good.map(page).collect(), rounds: 0 }
    }

    /// The paths to fetch next. There are none once the outcome is known.
    pub fn undecided(&self) -> Vec<String> {
        let goes_on = self.failure().is_none() && self.rounds < MOST_ROUNDS;
        self.pages.iter().filter(|page| goes_on && page.is_undecided()).map(|page| page.path.clone()).collect()
    }

    /// Takes the answers to [`Self::undecided`].
    pub fn record(&mut self, statuses: &[u16]) {
        self.rounds += 1;
        for (page, &status) in self.pages.iter_mut().filter(|page| page.is_undecided()).zip(statuses) {
            page.after = status;
            (page.failures, page.successes) = match status {
                429 => (page.failures, page.successes),
                _ if is_good(status) => (0, page.successes + 1),
                _ => (page.failures + 1, 0),
            };
        }
    }

    pub fn had_a_bad_answer(&self) -> bool {
        self.pages.iter().any(|page| page.is_undecided() && !is_good(page.after))
    }

    /// The page and both of its statuses, if one has failed.
    pub fn failure(&self) -> Option<String> {
        let Page { path, before, after, .. } = self.pages.iter().find(|page| page.failures >= FAILURES)?;
        let now = if *after == 0 { "gives no answer".into() } else { format!("answers {after}") };
        Some(format!("the page {path} answered {before} before, and now {now}"))
    }

    pub fn remark(&self, pod: &str) -> String {
        match self.pages.iter().filter(|page| page.successes >= SUCCESSES).count() {
            0 => format!("the canary on {pod} had no page that could tell"),
            passed => format!("the canary on {pod} passed with {}", count(passed, "page")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(before: u16, after: &[u16]) -> String {
        let (mut pages, mut after) = (Pages::new(&["/".into()], &[before]), after.iter().cycle());
        while !pages.undecided().is_empty() {
            pages.record(&[*after.next().unwrap()]);
        }
        pages.failure().unwrap_or_else(|| pages.remark("p"))
    }

    #[test]
    fn only_a_page_that_was_good_and_keeps_failing_fails_the_canary() {
        assert_eq!(outcome(200, &[500]), "the page / answered 200 before, and now answers 500");
        assert_eq!(outcome(404, &[200, 0, 429, 0, 0]), "the page / answered 404 before, and now gives no answer");
        assert_eq!(outcome(200, &[503, 503, 200, 302]), "the canary on p passed with 1 page");
        for (before, after) in [(500, &[500][..]), (0, &[500]), (429, &[500]), (200, &[429]), (200, &[200, 500])] {
            assert_eq!(outcome(before, after), "the canary on p had no page that could tell");
        }
    }
}
