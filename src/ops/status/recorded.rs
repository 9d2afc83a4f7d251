//! What a status keeps of a target's record. A whole record, with its pods and its outline, is too large to keep for
//! every site of a fleet.

use std::time::Duration;

use super::row::StoppedDeploy;
use crate::domain::{
    event::{order::Order, reason::Reason},
    gate::{Change, Stopped, hold::Holds},
    record::{Record, head::Head, progress::PodProgress},
    text::count,
    time::Millis,
    versions::{Versions, version::Version},
};

/// A version is stored within seconds, unless something is wrong.
const SAVED_WITHIN: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct Recorded {
    pub newest: Option<Newest>,
    pub versions: Versions,
    pub holds: Holds,
    pub held_publishes: u32,
    /// The record is only there for a skipped event.
    pub awaits_decofile: bool,
    pub stopped_deploy: Option<StoppedDeploy>,
}

/// The newest version, and whether the pods have it.
#[derive(Clone)]
pub struct Newest {
    pub version: Version,
    /// See [`Head::source`].
    pub source: Option<u64>,
    pub pods: Pods,
    /// The version has reached the pods at some time, or has never had to.
    pub has_arrived: bool,
    pub repairs: u32,
    pub repaired_at: Option<Millis>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Pods {
    /// The version's event has no final result yet, and its progress says how the pods stand.
    BeingDelivered,
    /// No event made the version, and the pods have yet to be compared with it.
    BeingCompared,
    Lack {
        stale: u32,
        why: String,
    },
    /// Since the version's result, every serving pod has been found to have the version. The text is the message that
    /// says so.
    CaughtUp(String),
    /// Nothing has been learned since the result.
    AsReported,
}

impl Recorded {
    pub fn of(record: Record) -> Self {
        let newest = record.head.as_ref().map(|head| Newest::of(head, &record));
        let stopped_deploy = match record.gate.stopped {
            Some(Stopped { change: Change::Deploy(deploy), reason, message }) => Some(StoppedDeploy {
                commit: deploy.commit,
                revision: deploy.revision,
                reason: reason.to_string(),
                message,
            }),
            _ => None,
        };
        let Holds { applied, hold, released_at, waiting, kept_until, .. } = record.gate.holds;
        let holds = Holds { applied, hold, released_at, ..Holds::default() };
        let held_publishes = waiting.len().try_into().unwrap_or(u32::MAX);
        Self {
            newest,
            versions: record.versions,
            holds,
            held_publishes,
            awaits_decofile: kept_until.is_some(),
            stopped_deploy,
        }
    }

    pub fn overdue_versions(&self, now: Millis) -> usize {
        self.versions.unsaved.iter().filter(|version| now.since(version.at) > SAVED_WITHIN).count()
    }
}

impl Newest {
    fn of(head: &Head, record: &Record) -> Self {
        let (pods, upkeep) = (Pods::of(head, record), &head.upkeep);
        let had_no_need_to = head.event.is_none() && !matches!(pods, Pods::Lack { .. });
        let has_arrived = upkeep.was_live || matches!(pods, Pods::CaughtUp(_)) || had_no_need_to;
        Self {
            version: head.version.clone(),
            source: head.source,
            pods,
            has_arrived: has_arrived && head.has_result(),
            repairs: upkeep.repairs,
            repaired_at: upkeep.repaired_at,
        }
    }

    /// The order of the publish that made the version, if a publish did.
    pub fn order(&self) -> Option<Order> {
        self.version.publish.as_ref().map(|publish| publish.order)
    }
}

impl Pods {
    fn of(head: &Head, record: &Record) -> Self {
        let stale = record.stale_pods().try_into().unwrap_or(u32::MAX);
        let lack = |why: String| Self::Lack { stale, why };
        let has_never_arrived = head.event.is_some() && !head.upkeep.was_live;
        match &head.upkeep.latest {
            _ if !head.has_result() => Self::BeingDelivered,
            Some((Reason::NotificationSucceeded, message)) if stale == 0 => Self::CaughtUp(message.clone()),
            Some((Reason::RateLimited, _)) if stale == 0 => Self::AsReported,
            Some((reason, message)) if *reason != Reason::NotificationSucceeded => lack(message.clone()),
            _ if stale > 0 => lack(other_content(stale, record.is_only_watched())),
            None if has_never_arrived && record.notified == Some(false) => lack("some pods lack the content".into()),
            None if head.event.is_none() && is_being_compared(head, record) => Self::BeingCompared,
            _ => Self::AsReported,
        }
    }
}

fn other_content(pods: u32, is_only_watched: bool) -> String {
    let pods = count(pods as usize, "pod");
    if is_only_watched {
        format!(
            "other content than the stored copy is on {pods}. Nothing is repaired before the next publish or deploy"
        )
    } else {
        format!("other content than is wanted is on {pods}")
    }
}

fn is_being_compared(head: &Head, record: &Record) -> bool {
    let is_in_question = |pod: &PodProgress| pod.sync.to_ask || pod.sync.undecided(head.content_id()).is_some();
    record.comparison_is_due() || record.progress.values().any(is_in_question)
}
