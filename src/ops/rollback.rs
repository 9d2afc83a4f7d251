//! Going back to an earlier version.

use futures::FutureExt;

use super::{
    OpsError,
    activity::{Action, Actor, Recording, Scope},
    check::Site,
    contents::{self, EventObject, Named},
    diff::preview,
    expect::Expectation,
    hold::listing,
    naming::{Name, RevisionPrefix, VersionName},
    publish::{Draft, PublishRequest, Published},
    versions::SiteVersions,
    wanted::{InCluster, WantedByCluster},
};
use crate::{
    content::{self, diff::Diff},
    domain::{
        event::Details,
        gate::{guard::Guard, hold::Breadth},
        scope,
        versions::version,
    },
    nats::{NatsError, stores::events::Events},
    wire::proto::{Hold, HoldRequest, Version},
};

/// A rollback that has been worked out, and not yet published.
pub struct Rollback {
    /// The version to bring back, by the name that the user gave or else by a name that the user could give.
    pub to: VersionName,
    pub restored: Named,
    /// The site's newest version, if that is known.
    pub undone: Option<Version>,
    /// The diff against the undone version, or why it cannot be shown.
    pub diff: Result<Diff, OpsError>,
    /// Why the restored content was withdrawn, if that is how its last version ended in some cluster.
    pub withdrawn: Option<String>,
    /// The newest content that waits. The rollback drops it, and everything older.
    pub dropped: Option<RevisionPrefix>,
    /// The expectation that the site stays as this plan has found it. `None` if no worker has described the site.
    pub shown: Option<Expectation>,
    is_chosen: bool,
    hold: Option<Hold>,
    may_be_held: bool,
}

/// A rollback as a confirmation showed it.
#[derive(Clone)]
pub struct Shown {
    pub to: VersionName,
    /// True if the user named `to`. Otherwise `to` is where a plain rollback led.
    pub is_chosen: bool,
    pub expected: Option<Expectation>,
}

/// A rollback that has been stored.
pub struct RolledBack {
    pub diff: Option<Diff>,
    pub published: Published,
    /// The hold that this user may not pass.
    pub waits_for: Option<Hold>,
}

impl Rollback {
    /// Works out a rollback. Without `to`, it goes back to the first version under the newest that has other content.
    pub async fn plan(site: Site<'_>, to: Option<&VersionName>) -> Result<Self, OpsError> {
        // The expectation is taken before the versions are listed, so that it fails if a version has come which the
        // list lacks.
        let clusters = match WantedByCluster::ask(site.briefly()).await {
            // A rollback to a named version can do without a worker.
            Err(OpsError::CannotTell { .. }) if to.is_some() => None,
            clusters => Some(clusters?),
        };
        let shown = match &clusters {
            Some(clusters) => Some(Expectation::of(site, clusters).await?),
            None => None,
        };
        let versions = SiteVersions::read(site).await?;
        let undone = versions.lists.newest().map(|newest| newest.version.clone());
        let read_restored = async {
            match to {
                Some(to) => Ok((to.clone(), contents::named_in(site, &versions, to).await?)),
                None => previous(site, &versions).await,
            }
        };
        let read_undone = async {
            contents::of_version(site, undone.as_ref().ok_or_else(|| OpsError::NoVersions(site.target.clone()))?).await
        };
        let ((name, restored), before) = tokio::try_join!(Box::pin(read_restored), Box::pin(read_undone).map(Ok))?;
        let diff = async { preview(before?, restored.content.clone()).await }.await;
        let revision = content::revision(restored.content.as_bytes());
        let last_tried = versions.lists.0.values().filter_map(|list| list.iter().find(|it| it.revision == revision));
        let withdrawn = last_tried.map(|it| it.withdrawn.clone()).find(|why| !why.is_empty());
        let mut waiting = clusters.iter().flat_map(WantedByCluster::each).map(|it| &it.wanted.waiting_revision);
        let dropped = waiting.find(|revision| !revision.is_empty()).map(|revision| RevisionPrefix::of(revision));
        let hold = clusters.as_ref().and_then(WantedByCluster::hold).cloned();
        let may_be_held = hold.is_some() || clusters.as_ref().is_none_or(|it| !it.have_all_answered());
        Ok(Self {
            to: name,
            restored,
            undone,
            diff,
            withdrawn,
            dropped,
            shown,
            is_chosen: to.is_some(),
            hold,
            may_be_held,
        })
    }

    /// With `hold`, the site is frozen first, so that no publish can come between the two. A hold that the site
    /// has already keeps its reason, and loses its end.
    pub async fn publish(
        self,
        site: Site<'_>,
        request: PublishRequest,
        hold: bool,
        actor: &Actor,
    ) -> Result<RolledBack, OpsError> {
        let recording = begin(site, &self.to, hold, actor).await?;
        end(site, recording, self.store(site, request, hold, actor).await).await
    }

    /// Works the rollback out again, and publishes it only if it is still the one that was `shown`.
    pub async fn publish_shown(
        site: Site<'_>,
        shown: &Shown,
        hold: bool,
        actor: &Actor,
    ) -> Result<RolledBack, OpsError> {
        let recording = begin(site, &shown.to, hold, actor).await?;
        let stored = async {
            if let Some(expected) = &shown.expected {
                expected.check(site).await?;
            }
            let plan = Self::plan(site, shown.is_chosen.then_some(&shown.to)).await?;
            if plan.to != shown.to {
                return Err(OpsError::LeadsElsewhere(shown.to.clone()));
            }
            let request = PublishRequest { expected: shown.expected.clone(), ..Default::default() };
            plan.store(site, request, hold, actor).await
        };
        end(site, recording, stored.await).await
    }

    async fn store(
        self,
        site: Site<'_>,
        request: PublishRequest,
        hold: bool,
        actor: &Actor,
    ) -> Result<RolledBack, OpsError> {
        let details = self.details(actor);
        let hold_request = if hold { missing_hold(site, &details).await } else { None };
        let expected = request.expected.clone();
        let request = PublishRequest { content: Some(self.restored.content), commit: None, details, ..request };
        let draft = Draft::with_object(site, request, EventObject::new(site)).await?;
        if let Some(hold_request) = &hold_request {
            // The expectation is checked before the hold, so that a rollback which is out of date freezes nothing. The
            // draft checks it again under the hold, so that no publish is undone unseen.
            if let Some(expected) = expected {
                expected.check(site).await?;
            }
            match Events::new(site.connection).request_hold(site.target, hold_request).await {
                Err(error @ NatsError::Timeout(_)) => return Err(OpsError::MaybeHeld(error)),
                requested => requested?,
            };
        }
        let stored = async {
            if hold || self.may_be_held {
                match draft.store_if_expected(true).await {
                    // The admin's rollback waits for the release, like any publish.
                    Err(OpsError::Nats(NatsError::Refused(_))) => {}
                    done => return Ok(RolledBack { diff: self.diff.ok(), published: done?, waits_for: None }),
                }
            }
            Ok(RolledBack {
                diff: self.diff.ok(),
                published: draft.store_if_expected(false).await?,
                waits_for: self.hold,
            })
        };
        stored.await.map_err(|error| if hold_request.is_some() { OpsError::AfterHold(Box::new(error)) } else { error })
    }

    fn details(&self, Actor { author, note, .. }: &Actor) -> Details {
        let rollback = version::Rollback {
            restores: content::revision(self.restored.content.as_bytes()),
            undoes: self.undone.as_ref().map(|undone| undone.revision.clone()).unwrap_or_default(),
            undoes_value: self.undone.as_ref().and_then(|undone| undone.value.parse().ok()),
            is_chosen: self.is_chosen,
        };
        Details {
            author: author.clone(),
            note: if note.is_empty() { format!("rollback to {}", self.to) } else { note.clone() },
            // Another Decofile's content was made for other code, so the guard looks at it.
            guard: self.restored.is_own.then_some(Guard::Off),
            restores: self.restored.first_sequence,
            rollback: Some(rollback),
            ..Details::default()
        }
    }
}

/// The request that holds the site until a release, unless every cluster says that it is held so already. A request
/// replaces the site's hold, and so repeats that hold's reason.
async fn missing_hold(site: Site<'_>, details: &Details) -> Option<HoldRequest> {
    let is_held = |it: &InCluster| it.hold.as_ref().is_some_and(Hold::awaits_own_release);
    let known: Vec<Hold> = match WantedByCluster::ask(site.briefly()).await {
        Ok(all) if all.have_all_answered() && all.each().iter().all(is_held) => return None,
        Ok(all) => all.each().iter().filter_map(|it| it.hold.clone()).collect(),
        Err(_) => {
            // If the records cannot be read either, only the earlier hold's reason is lost.
            let status = listing::read(site.connection, &[scope::Scope::Site(site.target.clone())]).await;
            status.iter().flat_map(listing::holds).map(|listed| listed.hold).collect()
        }
    };
    let (author, note) = match known.into_iter().find(|hold| hold.breadth() == Breadth::Site) {
        Some(hold) => (hold.author, hold.note),
        None => (details.author.clone(), details.note.clone()),
    };
    Some(HoldRequest { author, note, ..Default::default() })
}

async fn begin<'a>(site: Site<'_>, to: &VersionName, hold: bool, actor: &'a Actor) -> Result<Recording<'a>, OpsError> {
    let detail = format!("to {}{}", to.words(), if hold { ", and hold it" } else { "" });
    let scopes = [Scope::Site(site.target.clone())];
    Recording::new(site.connection, actor, Action::Rollback, &scopes).with_detail(detail).begin().await
}

async fn end(
    site: Site<'_>,
    mut recording: Recording<'_>,
    stored: Result<RolledBack, OpsError>,
) -> Result<RolledBack, OpsError> {
    recording.items = stored.iter().flat_map(|it| it.published.items(site.target)).collect();
    recording.end(stored).await
}

async fn previous(site: Site<'_>, versions: &SiteVersions) -> Result<(VersionName, Named), OpsError> {
    versions.check_current()?;
    let previous = versions.lists.previous().map_err(|why| versions.explain(site, None, why))?;
    let name = previous.first_sequence().map_or_else(|| previous.version.name(), Name::Sequence);
    Ok((name.into(), Named::of(site, previous).await?))
}
