//! How each Decofile stands in each cluster now, and the versions and publishes that led there.
//!
//! A [`Tracker`] reads the facts: the workers' lists of Decofiles, the records, the results, the letters and the
//! backlog. [`present`] and [`history`] make rows of them, and do no I/O.

mod backlog;
mod decofiles;
mod history;
mod index;
mod logs;
mod present;
mod reader;
mod recorded;
mod rollouts;
mod row;
mod tracker;

pub use self::{
    row::{Row, State, StoredCopy},
    tracker::Tracker,
};
use super::OpsError;
use crate::{
    domain::{scope, target::Target, time::Millis},
    nats::Connection,
    wire::proto::Hold,
};

const READS_AT_ONCE: usize = 32;

/// A target, and a cluster's name.
pub type Place = (Target, String);

/// What a status covers. `None` stands for any.
#[derive(Clone, Default)]
pub struct Scope {
    pub target: Option<Target>,
    pub namespace: Option<String>,
    pub cluster: Option<String>,
    /// If this is set, there is a row for each version and publish, and not only for the present state.
    pub history: Option<HistoryFilter>,
}

/// Which rows of a history are shown. `None` stands for any.
#[derive(Clone, Default, PartialEq)]
pub struct HistoryFilter {
    pub since: Option<Millis>,
    pub author: Option<String>,
}

#[derive(Default)]
pub struct Status {
    /// The rows are sorted by target and cluster or, in a history, with the newest first.
    pub rows: Vec<Row>,
    /// The results that were left out, by their sequence in the result stream, and why.
    pub unreadable: Vec<(u64, String)>,
    /// The clusters whose workers have not listed their Decofiles. Their rows are those of their records.
    pub unlisted: Vec<String>,
    /// The holds of the fleet and of namespaces that bear on the scope, also where they cover no site yet.
    pub wide_holds: Vec<Hold>,
}

pub async fn status(connection: &Connection, scope: Scope) -> Result<Status, OpsError> {
    let mut tracker = Tracker::new(connection, scope);
    tracker.update().await?;
    Ok(tracker.status())
}

impl Scope {
    pub fn history_of(target: &Target, filter: HistoryFilter) -> Self {
        Self { target: Some(target.clone()), history: Some(filter), ..Self::default() }
    }

    pub fn includes(&self, (target, cluster): &Place) -> bool {
        self.includes_target(target) && self.includes_cluster(cluster)
    }

    fn includes_target(&self, target: &Target) -> bool {
        self.target.as_ref().is_none_or(|only| only == target)
            && self.namespace.as_ref().is_none_or(|only| only == target.namespace())
    }

    fn overlaps(&self, other: &scope::Scope) -> bool {
        let own = self.target.clone().map(scope::Scope::Site).or(self.namespace.clone().map(scope::Scope::Namespace));
        own.is_none_or(|own| own.overlaps(other))
    }

    fn includes_cluster(&self, cluster: &str) -> bool {
        self.cluster.as_ref().is_none_or(|only| only == cluster)
    }
}

impl HistoryFilter {
    fn includes(&self, row: &Row) -> bool {
        self.since.is_none_or(|since| row.time.is_some_and(|time| Millis::from(time) >= since))
            && self.author.as_ref().is_none_or(|author| *author == row.result.author)
    }
}
