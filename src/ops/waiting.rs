//! Waiting to learn whether a publish is live: it was delivered, or a later publish took over and was delivered.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::{OpsError, check::Site, results::ResultReader};
use crate::{
    domain::{event::reason::Reason, record::head::Head},
    nats::{NatsError, stores::records::Records},
    wire::proto::{Outcome, ResultEvent},
};

/// Pods that catch up after a dead letter bring no result, so the records are read this often.
const BETWEEN_READS: Duration = Duration::from_secs(1);
/// The most publishes whose results are remembered for one cluster.
const MOST_REMEMBERED: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Until {
    /// A dead letter ends the wait.
    Outcome,
    /// After a dead letter, a replay, a later publish or pods that catch up may still make the publish live.
    Live,
}

/// How a publish stands in one cluster.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Live,
    /// The publish, or the one that took over, has no final result yet.
    Open,
    /// The publish, or the one that took over, is a dead letter.
    Failed,
    /// The guard has stopped the publish, or it is invalid.
    Refused,
    /// A deploy, a rollback or a change of the Decofile took over.
    Replaced,
    /// The site is in other clusters, and not in this one.
    Absent,
}

/// What one cluster has said about a publish and those after it.
pub struct Heard {
    sequence: u64,
    until: Until,
    /// The latest result of each publish, by sequence.
    results: BTreeMap<u64, ResultEvent>,
    has_caught_up: bool,
}

/// Gives what each cluster has said by the end. `each` sees the results that bear on the publish, as they come.
pub async fn wait(
    site: Site<'_>,
    mut reader: ResultReader,
    until: Until,
    mut each: impl FnMut(&ResultEvent),
) -> Result<BTreeMap<String, Heard>, OpsError> {
    let runs = reader.unanswered().iter();
    let mut clusters: BTreeMap<_, _> = runs.map(|run| (run.cluster.clone(), Heard::new(run.sequence, until))).collect();
    let (deadline, mut may_read_records) = (Instant::now() + site.timeout, until == Until::Live);
    while Instant::now() < deadline {
        let any = |fate: Fate| clusters.values().any(|heard| heard.fate() == fate);
        let is_lost = any(Fate::Refused) || any(Fate::Replaced) || has_failed_its_bake(&clusters);
        let may_mend = until == Until::Live && any(Fate::Failed) && !is_lost;
        if !any(Fate::Open) && !may_mend {
            break;
        }
        match reader.next(deadline.min(Instant::now() + BETWEEN_READS)).await? {
            Some(result) => {
                if let Some(heard) = clusters.get_mut(&result.cluster) {
                    heard.hear(result, &mut each);
                }
            }
            None if may_read_records => {
                may_read_records = !matches!(read_records(site, &mut clusters).await, Err(NatsError::Refused(_)));
            }
            None => {}
        }
    }
    Ok(clusters)
}

/// Whether the publish has failed its bake. The sign is that some cluster has stopped it for a failure elsewhere, while
/// no cluster has a dead letter for another reason. The publish is then withdrawn where it was delivered, so no later
/// publish carries its changes on.
fn has_failed_its_bake(clusters: &BTreeMap<String, Heard>) -> bool {
    let is_stopped = |result: &ResultEvent| result.reason.parse() == Ok(Reason::StoppedElsewhere);
    let has_passed = |result: &ResultEvent| matches!(result.outcome(), Outcome::Delivered | Outcome::Skipped);
    let first_runs = || clusters.values().map(|heard| heard.deciding().filter(|it| it.replay == 0));
    first_runs().flatten().any(is_stopped)
        && first_runs().all(|result| result.is_some_and(|it| is_stopped(it) || has_passed(it)))
}

async fn read_records(site: Site<'_>, clusters: &mut BTreeMap<String, Heard>) -> Result<(), NatsError> {
    for (cluster, heard) in clusters.iter_mut().filter(|(_, heard)| heard.fate() == Fate::Failed) {
        let head = Records::new(site.connection, cluster).read(site.target).await?.0.and_then(|record| record.head);
        heard.has_caught_up = head.is_some_and(|head| heard.is_served_by(&head));
    }
    Ok(())
}

impl Heard {
    fn new(sequence: u64, until: Until) -> Self {
        Self { sequence, until, results: BTreeMap::new(), has_caught_up: false }
    }

    pub fn fate(&self) -> Fate {
        self.trace().0
    }

    /// The latest result of the publish itself.
    pub fn own(&self) -> Option<&ResultEvent> {
        self.results.get(&self.sequence)
    }

    /// The result that decides the fate: the publish's own, or that of a publish that took over.
    pub fn deciding(&self) -> Option<&ResultEvent> {
        self.trace().1.last().copied()
    }

    /// Goes from the publish's result to that of the publish which took over, and so on. Gives the results on the way.
    fn trace(&self) -> (Fate, Vec<&ResultEvent>) {
        let (mut way, mut next) = (Vec::new(), self.own());
        while let Some(result) = next {
            way.push(result);
            let is_own = result.sequence == self.sequence;
            let successor = result.superseded_by.filter(|successor| *successor > result.sequence);
            next = match (result.outcome(), successor) {
                _ if !is_own && self.is_undone_by(result) => return (Fate::Replaced, way),
                (Outcome::Delivered, _) => return (Fate::Live, way),
                (Outcome::Skipped, _) => return (Fate::Absent, way),
                (Outcome::Superseded, Some(successor)) => self.results.get(&successor),
                (Outcome::Superseded, None) => return (Fate::Replaced, way),
                (Outcome::DeadLettered, _) if is_own && is_refusal(result) => return (Fate::Refused, way),
                (Outcome::DeadLettered, _) if self.has_caught_up => return (Fate::Live, way),
                (Outcome::DeadLettered, _) => match self.delivered_after(result.sequence) {
                    Some(later) if self.until == Until::Live => Some(later),
                    _ => return (Fate::Failed, way),
                },
                (Outcome::Retrying | Outcome::Deferred | Outcome::Unspecified, _) => None,
            };
        }
        (Fate::Open, way)
    }

    fn delivered_after(&self, sequence: u64) -> Option<&ResultEvent> {
        self.results.values().find(|later| later.sequence > sequence && later.outcome() == Outcome::Delivered)
    }

    /// Unlike a later publish, a rollback to other content does not carry the publish's changes on.
    fn is_undone_by(&self, later: &ResultEvent) -> bool {
        later.rollback.is_some() && self.own().is_some_and(|own| own.revision != later.revision)
    }

    /// Whether every pod has been found to have the version of the publish, or of a later publish.
    fn is_served_by(&self, head: &Head) -> bool {
        let Some((publish, own)) = head.version.publish.as_ref().zip(self.own()) else { return false };
        let own = own.rank().order;
        matches!(head.upkeep.latest, Some((Reason::NotificationSucceeded, _)))
            && (publish.order == own || (publish.order > own && publish.rollback.is_none()))
    }

    fn hear(&mut self, result: ResultEvent, mut each: impl FnMut(&ResultEvent)) {
        let is_of_interest = result.sequence >= self.sequence && (result.replay == 0 || self.until == Until::Live);
        let is_news = match self.results.get(&result.sequence) {
            Some(known) if known.outcome() == Outcome::Delivered => false,
            Some(known) => (result.replay, result.is_final()) >= (known.replay, known.is_final()),
            None => self.results.len() < MOST_REMEMBERED || result.sequence == self.sequence,
        };
        if !is_of_interest || !is_news || self.fate() == Fate::Live {
            return;
        }
        let (sequence, seen) = (result.sequence, self.trace().1.iter().map(|it| it.sequence).collect::<Vec<_>>());
        self.results.insert(sequence, result);
        // A successor's result can come before the result that names it, and is then shown after that.
        for result in self.trace().1.into_iter().filter(|it| it.sequence == sequence || !seen.contains(&it.sequence)) {
            each(result);
        }
    }
}

/// Whether the publish is live in every cluster that has the site, and there is such a cluster.
pub fn is_live(clusters: &BTreeMap<String, Heard>) -> bool {
    let mut fates = clusters.values().map(Heard::fate).filter(|fate| *fate != Fate::Absent).peekable();
    fates.peek().is_some() && fates.all(|fate| fate == Fate::Live)
}

fn is_refusal(result: &ResultEvent) -> bool {
    result.reason.parse().is_ok_and(|reason: Reason| reason.is_the_guards() || reason == Reason::InvalidEvent)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::proto::Rollback;

    /// Reads `SEQUENCE WHAT`, where a `'` after the sequence marks a replay.
    fn result(text: &str) -> ResultEvent {
        let (sequence, what) = text.split_once(' ').unwrap();
        let (outcome, superseded_by) = match what {
            "delivered" | "rollback" => (Outcome::Delivered, None),
            "deferred" => (Outcome::Deferred, None),
            "deployed" => (Outcome::Superseded, None),
            _ => match what.strip_prefix("by ") {
                Some(successor) => (Outcome::Superseded, successor.parse().ok()),
                None => (Outcome::DeadLettered, None),
            },
        };
        ResultEvent {
            sequence: sequence.trim_end_matches('\'').parse().unwrap(),
            replay: sequence.ends_with('\'').into(),
            revision: sequence.into(),
            outcome: outcome.into(),
            reason: what.into(),
            superseded_by,
            rollback: (what == "rollback").then(Rollback::default),
            ..ResultEvent::default()
        }
    }

    #[test]
    fn a_publish_is_live_only_if_it_or_a_publish_that_took_over_was_delivered() {
        use Fate::{Failed, Live, Open, Refused, Replaced};
        for (results, expected) in [
            ("5 delivered", [Live, Live]),
            ("4 delivered, 5 deferred", [Open, Open]),
            ("6 delivered", [Open, Open]),
            ("5 by 6", [Open, Open]),
            ("5 by 6, 6 by 7, 7 delivered", [Live, Live]),
            ("6 delivered, 5 by 6", [Live, Live]),
            ("5 by 6, 6 NotificationFailed", [Failed, Failed]),
            ("5 by 6, 6 NotificationFailed, 6' delivered", [Failed, Live]),
            ("5 by 6, 6 deployed", [Replaced, Replaced]),
            ("5 deployed, 6 delivered", [Replaced, Replaced]),
            ("5 by 6, 6 rollback", [Replaced, Replaced]),
            ("5 rollback", [Live, Live]),
            ("5 NotificationFailed, 5' deferred", [Failed, Open]),
            ("5 NotificationFailed, 5' delivered", [Failed, Live]),
            ("5 NotificationFailed, 6 delivered", [Failed, Live]),
            ("5 NotificationFailed, 6 rollback", [Failed, Replaced]),
            ("5 CommitMismatch, 5' ContentRefused, 6 delivered", [Failed, Refused]),
            ("5 ContentRefused, 6 delivered", [Refused, Refused]),
            ("6 delivered, 5 CanaryFailed", [Refused, Refused]),
            ("5 InvalidEvent, 6 delivered", [Refused, Refused]),
        ] {
            let fates = [Until::Outcome, Until::Live].map(|until| {
                let mut heard = Heard::new(5, until);
                results.split(", ").for_each(|text| heard.hear(result(text), |_| ()));
                heard.fate()
            });
            assert_eq!(fates, expected, "{results}");
        }
    }
}
