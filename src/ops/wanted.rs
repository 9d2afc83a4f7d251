//! What a site's pods are kept on. Each cluster has its own answer, and most use cases need them to agree.

use super::{OpsError, check::Site, contents};
use crate::{
    domain::event::reason::Reason,
    nats::workers::checks::{Ask, Question},
    wire::proto::{CheckReply, Hold, Wanted, WantedSource},
};

/// One cluster that has the site.
pub struct InCluster {
    pub cluster: String,
    pub wanted: Wanted,
    pub hold: Option<Hold>,
}

/// Never empty.
pub struct Clusters(Vec<InCluster>);

pub fn lacks_the_site(reply: &CheckReply) -> bool {
    reply.reason.parse() == Ok(Reason::DecofileNotFound)
}

impl Clusters {
    pub async fn ask(site: Site<'_>) -> Result<Self, OpsError> {
        Self::of(site, site.ask(Question { ask: Ask::Wanted, ..Question::default() }).await?)
    }

    pub(super) fn of(site: Site<'_>, replies: Vec<CheckReply>) -> Result<Self, OpsError> {
        let read = |reply: CheckReply| match reply {
            CheckReply { cluster, wanted: Some(wanted), hold, .. } => Ok(InCluster { cluster, wanted, hold }),
            CheckReply { cluster, message, .. } => Err(OpsError::CannotTell { cluster, message }),
        };
        let found: Vec<InCluster> =
            replies.into_iter().filter(|reply| !lacks_the_site(reply)).map(read).collect::<Result<_, _>>()?;
        if found.is_empty() { Err(OpsError::NoSuchSite(site.target.clone())) } else { Ok(Self(found)) }
    }

    pub fn each(&self) -> &[InCluster] {
        &self.0
    }

    pub fn hold(&self) -> Option<&Hold> {
        self.0.iter().find_map(|it| it.hold.as_ref())
    }

    /// The first cluster's answer, if all the others want the same content.
    pub fn agreed(&self) -> Result<&InCluster, OpsError> {
        let agreed = self.0.first().filter(|first| self.0.iter().all(|it| it.wanted.revision == first.wanted.revision));
        agreed.ok_or_else(|| {
            OpsError::ClustersDisagree(
                self.0.iter().map(|it| format!("{} has {}", it.cluster, describe(&it.wanted))).collect(),
            )
        })
    }
}

pub fn describe(wanted: &Wanted) -> String {
    match wanted.source() {
        WantedSource::Publish => format!("sequence {}", wanted.sequence),
        WantedSource::StoredCopy => "the stored copy".into(),
        WantedSource::None | WantedSource::Unspecified => "no publish since its last deploy".into(),
    }
}

impl InCluster {
    /// The wanted content. Where there is none, it is what a pod serves, or else the stored copy.
    pub async fn content(&self, site: Site<'_>) -> Result<String, OpsError> {
        if self.wanted.source() == WantedSource::Publish
            && let Ok(Some(content)) = contents::in_event(site, self.wanted.sequence).await
            && crate::content::revision(content.as_bytes()) == self.wanted.revision
        {
            return Ok(content);
        }
        self.copied(site, Ask::Content).await
    }

    pub async fn stored_copy(&self, site: Site<'_>) -> Result<String, OpsError> {
        self.copied(site, Ask::Stored).await
    }

    async fn copied(&self, site: Site<'_>, ask: Ask) -> Result<String, OpsError> {
        let site = Site { clusters: std::slice::from_ref(&self.cluster), ..site };
        let answers = Clusters::of(site, site.ask(Question { ask, ..Question::default() }).await?)?;
        let object = &crate::nats::stores::copies::name(site.target, &answers.agreed()?.wanted.revision);
        let unreadable = |cause: String| OpsError::NoWantedContent { cluster: self.cluster.clone(), cause };
        contents::copy(site, object).await?.map_err(|cause| unreadable(format!("its copy {cause}")))
    }
}
