//! Listing a site's versions. Each cluster's workers are asked, and for a cluster that has none the list is read from
//! NATS itself.

use futures::future::try_join_all;

use super::{
    OpsError,
    check::{Site, ask},
    choosing::{NoChoice, VersionLists},
    clusters,
    naming::{Name, RevisionPrefix},
    wanted::Silence,
};
use crate::{
    nats::{
        NatsError,
        stores::{records::Records, versions::VersionStore},
        workers::checks::{Ask, Checks, Question},
    },
    wire::proto::Version,
};

/// Bounds the listing of a worker that never sends the last page.
const MOST_PAGES: usize = 1000;

/// A site's versions in each cluster, also if its Decofile has been deleted.
pub struct SiteVersions {
    pub lists: VersionLists,
    /// The clusters whose workers gave no list. Their lists are what this user may read from NATS, and can lack the
    /// newest versions.
    pub silent: Vec<Silence>,
}

impl SiteVersions {
    pub async fn read(site: Site<'_>) -> Result<Self, OpsError> {
        let clusters = clusters::choose(site.connection, site.clusters).await?;
        let read = try_join_all(clusters.iter().map(|cluster| in_cluster(site, cluster))).await?;
        let (lists, silent): (Vec<_>, Vec<_>) = read.into_iter().unzip();
        let lists = VersionLists(clusters.into_iter().zip(lists).collect());
        Ok(Self { lists, silent: silent.into_iter().flatten().collect() })
    }

    /// Fails if no worker has answered, since the newest version may then be missing.
    pub fn check_current(&self) -> Result<(), OpsError> {
        match self.silent.first() {
            Some(silence) if self.silent.len() == self.lists.0.len() => Err(silence.clone().into()),
            _ => Ok(()),
        }
    }

    /// The error for a choice that failed. `name` is what the user gave, if anything.
    pub(super) fn explain(&self, site: Site<'_>, name: Option<&Name>, why: NoChoice) -> OpsError {
        let target = site.target.clone();
        match (why, name) {
            (NoChoice::NotFound, Some(name)) => OpsError::NoSuchVersion { target, name: name.clone() },
            (NoChoice::NotFound, None) => OpsError::NoVersions(target),
            (NoChoice::NothingEarlier, _) => OpsError::NothingEarlier("with other content to go back to", target),
            (NoChoice::Ambiguous(revisions), _) => {
                OpsError::AmbiguousRevision(revisions.iter().map(|revision| RevisionPrefix::of(revision)).collect())
            }
            (NoChoice::Disagree(each), _) => OpsError::ClustersDisagree(each),
        }
    }
}

async fn in_cluster(site: Site<'_>, cluster: &str) -> Result<(Vec<Version>, Option<Silence>), NatsError> {
    Ok(match from_workers(site, cluster).await? {
        Ok(list) => (list, None),
        Err(silence) => (from_nats(site, cluster).await?, Some(silence)),
    })
}

async fn from_workers(site: Site<'_>, cluster: &str) -> Result<Result<Vec<Version>, Silence>, NatsError> {
    let (checks, mut list) = (Checks::new(site.connection), Vec::<Version>::new());
    for _ in 0..MOST_PAGES {
        let question = Question { before: list.last().map(|version| version.number), ..Ask::Versions.into() };
        let mut reply = ask(&checks, cluster, site.target, question, site.briefly().timeout).await?;
        let Some(page) = reply.versions.take() else { return Ok(Err(Silence::of(reply))) };
        list.extend(page.versions);
        if !page.has_more {
            break;
        }
    }
    Ok(Ok(list))
}

async fn from_nats(site: Site<'_>, cluster: &str) -> Result<Vec<Version>, NatsError> {
    // The record is read before the log, so that a version which is saved meanwhile is in one of the two.
    let record = unless_refused(Records::new(site.connection, cluster).read(site.target).await.map(|read| read.0))?;
    let log = unless_refused(VersionStore::new(site.connection).log(cluster, site.target).await)?;
    Ok(record.unwrap_or_default().all_versions(log).iter().rev().map(Version::from).collect())
}

/// Treats a refused read as empty, since the admin's role may not read everything that ops may.
fn unless_refused<T: Default>(read: Result<T, NatsError>) -> Result<T, NatsError> {
    match read {
        Err(NatsError::Refused(_)) => Ok(T::default()),
        read => read,
    }
}
