//! Naming the blocks that each version of a history changed.
//!
//! A version stores only how many blocks it changed. The names come from a diff with the version before it, so they are
//! worded as in `diff`, and versions from earlier releases have them too.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;

use super::{OpsError, check::Site, contents, status::Row, versions::SiteVersions};
use crate::content::diff::{Diff, DiffError};

const MOST_REMEMBERED: usize = 4096;

/// A version, by its cluster and its number there.
pub type Place = (String, u64);

/// A cache of headlines, by the revisions of the two contents that were compared.
#[derive(Default)]
pub struct ChangedBlocks(Mutex<HashMap<[String; 2], String>>);

/// For each version, a few words that name its changed blocks and are safe to print.
#[derive(Default)]
pub struct Headlines(HashMap<Place, String>);

pub fn place_of(row: &Row) -> Option<Place> {
    Some((row.result.cluster.clone(), row.version.as_ref()?.number))
}

impl Headlines {
    pub fn of(&self, row: &Row) -> Option<&str> {
        self.0.get(&place_of(row)?).map(String::as_str)
    }
}

impl ChangedBlocks {
    /// Makes headlines for `places` in their order, until `patience` runs out. A site's first version is left out, and
    /// so is any whose contents cannot be read, since a history is of use without the names.
    pub async fn read(&self, site: Site<'_>, places: &[Place], patience: Duration) -> Headlines {
        let mut headlines = Headlines::default();
        if !places.is_empty() {
            let _ = tokio::time::timeout(patience, self.fill(site, places, &mut headlines)).await;
        }
        headlines
    }

    async fn fill(&self, site: Site<'_>, places: &[Place], headlines: &mut Headlines) -> Result<(), OpsError> {
        let versions = SiteVersions::read(site).await?;
        // A history goes from the newest down, so one version's baseline is the next one's content.
        let mut last_baseline: Option<(&String, String)> = None;
        for place @ (cluster, number) in places {
            let mut from_there =
                versions.lists.0.get(cluster).into_iter().flatten().skip_while(|it| it.number != *number);
            let (Some(version), Some(before)) = (from_there.next(), from_there.next()) else { continue };
            let key = [before.revision.clone(), version.revision.clone()];
            if let Some(known) = self.0.lock().get(&key) {
                headlines.0.insert(place.clone(), known.clone());
                continue;
            }
            let after = match last_baseline.take().filter(|(revision, _)| **revision == version.revision) {
                Some((_, content)) => Ok(content),
                None => contents::of_version(site, version).await,
            };
            let (Ok(after), Ok(old)) = (after, contents::of_version(site, before).await) else { continue };
            let compare = move || match Diff::bounded(&old, &after) {
                Err(DiffError::TooManyValues) => (Ok("too large to compare here".into()), old),
                diff => (diff.map(|diff| diff.headline()), old),
            };
            let Ok((Ok(headline), old)) = tokio::task::spawn_blocking(compare).await else { continue };
            last_baseline = Some((&before.revision, old));
            let mut known = self.0.lock();
            if known.len() >= MOST_REMEMBERED {
                known.clear();
            }
            known.insert(key, headline.clone());
            headlines.0.insert(place.clone(), headline);
        }
        Ok(())
    }
}
