//! What became of each target's publishes, and how it stands now.

mod backlog;
mod index;
pub mod present;
mod reader;
mod tracker;

use serde::Serialize;

use self::present::State;
pub use self::tracker::Tracker;
use super::OpsError;
use crate::{
    domain::target::Target,
    nats::Connection,
    wire::proto::{Hold, Outcome, ResultEvent},
};

const READS_AT_ONCE: usize = 32;

/// A target, and a cluster's name.
pub type Place = (Target, String);

/// What a status is of. `None` stands for any.
#[derive(Clone, Default)]
pub struct Scope {
    pub target: Option<Target>,
    pub namespace: Option<String>,
    pub cluster: Option<String>,
    /// Every publish, and not only the newest.
    pub history: bool,
}

#[derive(Default)]
pub struct Status {
    /// By target and cluster; in a history, the newest first.
    pub rows: Vec<Row>,
    /// The results that were left out, by their sequence in the result stream, and why.
    pub unreadable: Vec<(u64, String)>,
}

#[derive(Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    /// For a site that has only a pending event, this names the site and has no outcome.
    #[serde(flatten)]
    pub result: ResultEvent,
    /// The sequence of the newest publish that was delivered there.
    pub last_delivered: Option<String>,
    /// Only the newest row of each target and cluster has this, and what follows.
    pub state: Option<State>,
    /// Why the state is stale.
    pub trouble: Option<String>,
    /// The number of the publish's dead letter, while that is open.
    pub letter: Option<u64>,
    pub stale_pods: u32,
    /// Of the content that is wanted now.
    pub repairs: u32,
    pub repaired_at: Option<jiff::Timestamp>,
    /// A newer publish that has no result there yet.
    pub pending_sequence: Option<String>,
    pub pending_since: Option<jiff::Timestamp>,
    pub hold: Option<Hold>,
    /// This is the publish that the pods are kept on. Any row of a history may say so.
    pub live: bool,
}

pub async fn status(connection: &Connection, scope: Scope) -> Result<Status, OpsError> {
    let mut tracker = Tracker::new(connection, scope);
    tracker.update().await?;
    Ok(tracker.status())
}

impl Scope {
    pub fn history_of(target: &Target) -> Self {
        Self { target: Some(target.clone()), history: true, ..Self::default() }
    }

    pub fn includes(&self, (target, cluster): &Place) -> bool {
        self.target.as_ref().is_none_or(|only| only == target)
            && self.namespace.as_ref().is_none_or(|only| only == target.namespace())
            && self.cluster.as_ref().is_none_or(|only| only == cluster)
    }
}

impl Row {
    pub fn target(&self) -> Target {
        Target::lossy(&format!("{}.{}", self.result.namespace, self.result.decofile))
    }

    /// Whether on-call should look at it. In a history, so is each publish that was dead-lettered.
    pub fn is_failing(&self) -> bool {
        match self.state {
            Some(state) => matches!(state, State::Failing | State::Stale),
            None => self.result.outcome() == Outcome::DeadLettered,
        }
    }

    fn without_result((target, cluster): &Place, state: State) -> Self {
        let (namespace, decofile) = (target.namespace().into(), target.name().into());
        let result = ResultEvent { cluster: cluster.clone(), namespace, decofile, ..ResultEvent::default() };
        Self { result, state: Some(state), ..Self::default() }
    }
}
