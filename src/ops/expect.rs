//! Making a change only while the site's newest content, wanted or waiting, is what the user has seen.

use std::{collections::BTreeSet, fmt, str::FromStr};

use super::{
    OpsError,
    check::Site,
    naming::{BadName, RevisionPrefix},
    versions::SiteVersions,
    wanted::WantedByCluster,
};

/// The revisions that the site's newest content may have. Without any, the site is expected to have no content.
#[derive(Clone, Debug, PartialEq)]
pub struct Expectation(Vec<RevisionPrefix>);

/// A site's newest content, by revision.
enum Newest {
    /// The revisions of the content that waits in any cluster.
    Waiting(BTreeSet<String>),
    /// What is wanted in the cluster that leads, under each revision that a cluster has for that value.
    Wanted(BTreeSet<String>),
}

impl Newest {
    async fn of(site: Site<'_>, clusters: &WantedByCluster) -> Result<Self, OpsError> {
        let waiting = clusters.each().iter().map(|it| it.wanted.waiting_revision.clone());
        let waiting: BTreeSet<String> = waiting.filter(|revision| !revision.is_empty()).collect();
        if !waiting.is_empty() {
            return Ok(Self::Waiting(waiting));
        }
        let leading = match clusters.are_equal() {
            true => None,
            false => SiteVersions::read(site).await?.lists.newest().map(|newest| newest.version.clone()),
        };
        let wanted = clusters.versions().filter(|it| leading.as_ref().is_none_or(|leading| leading.is_equal_to(it)));
        Ok(Self::Wanted(wanted.map(|version| version.revision.clone()).collect()))
    }

    fn shown(&self) -> Expectation {
        let (Self::Waiting(revisions) | Self::Wanted(revisions)) = self;
        Expectation(revisions.iter().map(|revision| RevisionPrefix::of(revision)).collect())
    }
}

impl Expectation {
    /// The expectation that the site stays as `clusters` have described it.
    pub async fn of(site: Site<'_>, clusters: &WantedByCluster) -> Result<Self, OpsError> {
        Ok(Newest::of(site, clusters).await?.shown())
    }

    /// Fails unless the expectation holds.
    pub async fn check(&self, site: Site<'_>) -> Result<WantedByCluster, OpsError> {
        let clusters = WantedByCluster::ask(site.briefly()).await?;
        self.check_against(site, &clusters).await?;
        Ok(clusters)
    }

    pub(super) async fn check_against(&self, site: Site<'_>, clusters: &WantedByCluster) -> Result<(), OpsError> {
        let newest = Newest::of(site, clusters).await?;
        let fits = |revision: &String| self.0.iter().any(|prefix| prefix.fits(revision));
        let (is_met, state) = match &newest {
            Newest::Waiting(revisions) => (revisions.iter().all(fits), ", which waits"),
            Newest::Wanted(revisions) if revisions.is_empty() => (self.0.is_empty(), ""),
            Newest::Wanted(revisions) => (revisions.iter().any(fits), ""),
        };
        if is_met {
            return Ok(());
        }
        let found = format!("{}{state}", newest.shown());
        Err(OpsError::Unexpected { expected: self.to_string(), found })
    }
}

impl From<RevisionPrefix> for Expectation {
    fn from(prefix: RevisionPrefix) -> Self {
        Self(vec![prefix])
    }
}

const NO_CONTENT: &str = "none";
const SEPARATOR: &str = " or ";

impl fmt::Display for Expectation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let revisions: Vec<String> = self.0.iter().map(RevisionPrefix::to_string).collect();
        f.write_str(&if revisions.is_empty() { NO_CONTENT.into() } else { revisions.join(SEPARATOR) })
    }
}

/// Reads what [`fmt::Display`] writes, so that a form can carry an expectation.
impl FromStr for Expectation {
    type Err = BadName;

    fn from_str(text: &str) -> Result<Self, BadName> {
        text.split(SEPARATOR).filter(|_| text != NO_CONTENT).map(str::parse).collect::<Result<_, _>>().map(Self)
    }
}
