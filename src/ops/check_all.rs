//! Checking every site of the fleet.

use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use serde::Serialize;

use super::{
    OpsError,
    check::{NO_ANSWER, ask},
    clusters,
    wanted::lacks_the_site,
};
use crate::{
    domain::{
        event::reason::Cause,
        site::knative::trouble,
        target::Target,
        text::{count, first_few},
    },
    nats::{
        Connection,
        workers::checks::{Ask, Checks, Question},
    },
    wire::proto::{CheckReply, PodCheck, Sync, Verdict},
};

/// One worker answers this many checks at once.
const CHECKS_AT_ONCE: usize = 16;
/// Bounds the listing of a worker that never sends the last page.
const MOST_PAGES: usize = 1000;

/// What is wrong with a site. The gravest kind comes first.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum ProblemKind {
    #[strum(to_string = "full deploy")]
    FullDeploy,
    #[strum(to_string = "stale")]
    Stale,
    #[strum(to_string = "unreachable")]
    Unreachable,
    /// A pod answered 429, or no worker could look.
    #[strum(to_string = "unknown")]
    Unknown,
}

#[derive(Serialize)]
pub struct Problem {
    pub cluster: String,
    /// `None` when the problem is about the whole cluster.
    pub target: Option<String>,
    pub problem: ProblemKind,
    pub message: String,
}

/// The sites to check.
#[derive(Default)]
pub struct Fleet {
    /// Each target with its cluster's name.
    pub sites: Vec<(String, Target)>,
    /// The clusters whose sites could not all be listed.
    pub problems: Vec<Problem>,
}

impl Fleet {
    pub async fn list(
        connection: &Connection,
        asked: &[String],
        namespace: Option<&str>,
        timeout: Duration,
    ) -> Result<Self, OpsError> {
        let mut fleet = Self::default();
        for cluster in clusters::choose(connection, asked).await? {
            let targets = fleet.targets_of(connection, &cluster, timeout).await?;
            let chosen = targets.into_iter().filter(|target| namespace.is_none_or(|it| it == target.namespace()));
            fleet.sites.extend(chosen.map(|target| (cluster.clone(), target)));
        }
        Ok(fleet)
    }

    async fn targets_of(
        &mut self,
        connection: &Connection,
        cluster: &str,
        timeout: Duration,
    ) -> Result<Vec<Target>, OpsError> {
        let (checks, start, mut targets) = (Checks::new(connection), Target::lossy(""), Vec::new());
        let mut note =
            |problem, message| self.problems.push(Problem { cluster: cluster.into(), target: None, problem, message });
        for _ in 0..MOST_PAGES {
            match ask(&checks, cluster, targets.last().unwrap_or(&start), Ask::Sites.into(), timeout).await? {
                CheckReply { sites: Some(page), .. } if page.targets.is_empty() => return Ok(targets),
                CheckReply { sites: Some(page), .. } => {
                    targets.extend(page.targets.iter().filter_map(|name| name.parse::<Target>().ok()));
                }
                CheckReply { reason, message, .. } if reason == NO_ANSWER => {
                    note(ProblemKind::Unknown, message);
                    return Ok(Vec::new());
                }
                _ => break,
            }
        }
        note(ProblemKind::Unknown, "a worker has not listed all of the cluster's Decofiles: try again".into());
        Ok(targets)
    }

    /// Gives one item for each site as its answer comes, with `None` for a site that has no problem.
    pub fn check<'a>(
        &'a self,
        checks: &'a Checks,
        timeout: Duration,
    ) -> impl Stream<Item = Result<Option<Problem>, OpsError>> {
        let check = move |(cluster, target): &'a (String, Target)| async move {
            let found = judge(&ask(checks, cluster, target, Question::default(), timeout).await?);
            let (cluster, target) = (cluster.clone(), Some(target.to_string()));
            Ok(found.map(|(problem, message)| Problem { cluster, target, problem, message }))
        };
        stream::iter(self.sites.iter().map(check)).buffer_unordered(CHECKS_AT_ONCE)
    }
}

fn judge(reply: &CheckReply) -> Option<(ProblemKind, String)> {
    let stale: Vec<String> =
        reply.pods.iter().filter(|pod| pod.sync() == Sync::Stale).map(|pod| pod.name.clone()).collect();
    let in_trouble = |pod: &PodCheck| {
        let cause: Cause = pod.answer.parse().ok()?;
        Some((cause, format!("{} {}", pod.name, trouble(cause)?)))
    };
    let troubled: Vec<(Cause, String)> = reply.pods.iter().filter_map(in_trouble).collect();
    match reply.verdict() {
        Verdict::FullDeploy => Some((ProblemKind::FullDeploy, reply.message.clone())),
        Verdict::HotSwap if !stale.is_empty() => Some((
            ProblemKind::Stale,
            format!("other content is on {}: {}", count(stale.len(), "pod"), first_few(stale.into_iter())),
        )),
        Verdict::HotSwap if troubled.is_empty() => None,
        Verdict::HotSwap => {
            let only_limited = troubled.iter().all(|(cause, _)| *cause == Cause::RateLimited);
            let kind = if only_limited { ProblemKind::Unknown } else { ProblemKind::Unreachable };
            Some((kind, first_few(troubled.into_iter().map(|(_, words)| words))))
        }
        // A Decofile that was just deleted, or that no revision runs from, has no pods that could be in trouble.
        _ if lacks_the_site(reply) || reply.reason == "NoRevision" => None,
        Verdict::Unknown | Verdict::Unspecified => Some((ProblemKind::Unknown, reply.message.clone())),
    }
}
