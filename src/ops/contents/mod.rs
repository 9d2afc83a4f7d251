//! Reading content: a version's, the wanted content, the stored copy, or that of a publish which made no version.
//! Also uploading it for a new event.

mod event;
mod event_object;
mod parts;

use std::io::{self, Write};

pub use self::{
    event::{NoContent, of_publish},
    event_object::EventObject,
};
use super::{
    OpsError,
    check::Site,
    choosing::{Listed, NoChoice},
    clusters,
    naming::{Name, VersionName},
    versions::SiteVersions,
    wanted::InCluster,
};
use crate::{
    content,
    domain::target::Target,
    nats::{
        stores::versions::VersionStore,
        workers::checks::{Ask, Question},
    },
    wire::proto::Version,
};

/// The content that a version's name refers to.
pub struct Named {
    pub content: String,
    /// False for a publish that made no version.
    pub is_version: bool,
    /// False if the content is another Decofile's.
    pub is_own: bool,
    /// The site's publish that first brought the content, if one did.
    pub first_sequence: Option<u64>,
}

impl Named {
    pub(super) async fn of(site: Site<'_>, listed: Listed<'_>) -> Result<Self, OpsError> {
        let content = of_version(site, listed.version).await?;
        Ok(Self { content, is_version: true, is_own: true, first_sequence: listed.first_sequence() })
    }
}

pub async fn named(site: Site<'_>, name: &VersionName) -> Result<Named, OpsError> {
    match other_target(site, name)? {
        Some(other) => of_other(Site { target: &other, ..site }, &name.name).await,
        None => own(site, &SiteVersions::read(site).await?, &name.name).await,
    }
}

/// Like [`named`], for a caller that has read the site's `versions` already.
pub(super) async fn named_in(site: Site<'_>, versions: &SiteVersions, name: &VersionName) -> Result<Named, OpsError> {
    match other_target(site, name)? {
        Some(other) => of_other(Site { target: &other, ..site }, &name.name).await,
        None => own(site, versions, &name.name).await,
    }
}

fn other_target(site: Site<'_>, name: &VersionName) -> Result<Option<Target>, OpsError> {
    let other = name.other.as_deref().filter(|other| *other != site.target.name());
    Ok(other.map(|other| Target::new(site.target.namespace(), other)).transpose()?)
}

async fn of_other(other: Site<'_>, name: &Name) -> Result<Named, OpsError> {
    let named = own(other, &SiteVersions::read(other).await?, name).await?;
    Ok(Named { is_own: false, first_sequence: None, ..named })
}

async fn own(site: Site<'_>, versions: &SiteVersions, name: &Name) -> Result<Named, OpsError> {
    match (versions.lists.find(name), name) {
        (Ok(listed), _) => Named::of(site, listed).await,
        (Err(NoChoice::NotFound), Name::Sequence(sequence)) => {
            let (content, _) = of_publish(site, *sequence).await?;
            Ok(Named { content, is_version: false, is_own: true, first_sequence: Some(*sequence) })
        }
        (Err(why), _) => Err(versions.explain(site, Some(name), why)),
    }
}

/// Reads a version's content from the store of versions or from its event, which needs no worker. The workers are asked
/// last: only they can give a stored copy that has yet to be saved, or serve a user who may read neither.
pub async fn of_version(site: Site<'_>, version: &Version) -> Result<String, OpsError> {
    let is_its_own = |text: &String| content::revision(text.as_bytes()) == version.revision;
    let saved = VersionStore::new(site.connection).read(site.target, &version.revision, site.max_content).await;
    if let Some(text) = saved.ok().and_then(|bytes| String::from_utf8(bytes.into()).ok()) {
        return Ok(text);
    }
    if let Some(sequence) = version.sequence
        && let Some(text) = of_publish(site, sequence).await.ok().map(|(text, _)| text).filter(is_its_own)
    {
        return Ok(text);
    }
    let mut causes = Vec::new();
    for cluster in clusters::choose(site.connection, site.clusters).await? {
        match parts::read(site, &cluster, Question { revision: &version.revision, ..Ask::Content.into() }).await? {
            Ok(text) => return Ok(text),
            Err(cause) => causes.push(format!("in {cluster}, {cause}")),
        }
    }
    Err(OpsError::Unreadable { what: format!("the content of {}", version.words()), cause: causes.join("; ") })
}

/// Reads the content that is wanted in `cluster`. A site that has no version yet gives its stored copy, which is about
/// to become its `found` version.
pub async fn wanted(site: Site<'_>, cluster: &InCluster) -> Result<String, OpsError> {
    match &cluster.wanted.version {
        Some(version) => of_version(site, version).await,
        None => parts::read(site, &cluster.cluster, Ask::Stored.into()).await?.map_err(|cause| OpsError::Unreadable {
            what: "the site has no version yet, and its stored copy".into(),
            cause,
        }),
    }
}

pub async fn stored_copy(site: Site<'_>, cluster: &str) -> Result<String, OpsError> {
    let read = parts::read(site, cluster, Ask::Stored.into()).await?;
    read.map_err(|cause| OpsError::Unreadable { what: format!("the stored copy in {cluster}"), cause })
}

/// Keeps a gzip bomb from filling the memory.
struct Bounded {
    bytes: Vec<u8>,
    limit: u64,
}

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.bytes.len() as u64 > self.limit {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
