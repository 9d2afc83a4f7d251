//! Which two contents to compare, when the caller names fewer.

use super::{OpsError, check::Site, choosing::NoChoice, contents, naming::Name, versions::SiteVersions};
use crate::{content::diff::Diff, wire::proto::Version};

/// Some content, and the version that it is compared with.
pub struct Sides {
    /// `None` when no earlier version is kept.
    pub baseline: Option<(Version, String)>,
    pub content: String,
}

/// Makes the diff that a confirmation or a page shows. The work is bounded, and runs on a thread for blocking tasks.
pub async fn preview(before: String, after: String) -> Result<Diff, OpsError> {
    let compared = tokio::task::spawn_blocking(move || Diff::bounded(&before, &after)).await;
    Ok(compared.map_err(|error| OpsError::Unreadable { what: "the diff".into(), cause: error.to_string() })??)
}

/// The site's newest version, and the one before it if there is one.
pub async fn newest_two(site: Site<'_>) -> Result<(Option<Version>, Version), OpsError> {
    let versions = SiteVersions::read(site).await?;
    versions.check_current()?;
    let (newest, baseline) = versions.lists.with_baseline(None).map_err(|why| versions.explain(site, None, why))?;
    Ok((baseline.map(|it| it.version.clone()), newest.version.clone()))
}

/// What the publish with this sequence changed, or would have changed had it made a version.
pub async fn of_publish(site: Site<'_>, sequence: u64) -> Result<Sides, OpsError> {
    let (versions, name) = (SiteVersions::read(site).await?, Name::Sequence(sequence));
    let (content, baseline) = match versions.lists.with_baseline(Some(&name)) {
        Ok((chosen, baseline)) => (contents::of_version(site, chosen.version).await?, baseline),
        Err(NoChoice::NotFound) => {
            let (content, published_at) = contents::of_publish(site, sequence).await?;
            (content, versions.lists.baseline_of_publish(sequence, published_at))
        }
        Err(why) => return Err(versions.explain(site, Some(&name), why)),
    };
    let baseline = match baseline {
        Some(it) => Some((it.version.clone(), contents::of_version(site, it.version).await?)),
        None => None,
    };
    Ok(Sides { baseline, content })
}

/// What the version with this number changed. Numbers are one cluster's own, so `site` names one cluster.
pub async fn of_version(site: Site<'_>, number: u64) -> Result<Option<Sides>, OpsError> {
    let versions = SiteVersions::read(site).await?;
    let mut from_there = versions.lists.0.values().flatten().skip_while(|version| version.number != number);
    let (Some(version), before) = (from_there.next(), from_there.next()) else { return Ok(None) };
    let baseline = match before {
        Some(before) => Some((before.clone(), contents::of_version(site, before).await?)),
        None => None,
    };
    Ok(Some(Sides { baseline, content: contents::of_version(site, version).await? }))
}
