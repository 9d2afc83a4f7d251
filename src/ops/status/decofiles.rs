//! Which Decofiles each cluster has. Only its workers can say: a Decofile may have no record, and a record or a result
//! may outlast its Decofile.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::future::join_all;
use tokio::time::Instant;

use super::{Place, Scope};
use crate::{
    domain::target::Target,
    nats::{
        Connection,
        workers::checks::{Ask, Checks},
    },
    wire::proto::SiteSpec,
};

const ANSWER_WITHIN: Duration = Duration::from_secs(5);
/// Bounds the listing of a worker that never sends the last page.
const MOST_PAGES: u32 = 1000;
/// A list is asked for again after this long for each page that it took, so that a watch costs workers little.
const REST_PER_PAGE: Duration = Duration::from_millis(200);
/// After a failure, the workers are not asked again for this many times as long as the attempt took, so that a hung
/// worker delays few updates.
const REST_PER_TIME_TAKEN: u32 = 3;

#[derive(Default)]
pub struct Decofiles(BTreeMap<String, Listing>);

/// Each Decofile's spec. A worker of an earlier release names its Decofiles, and gives no specs.
type Specs = BTreeMap<Target, Option<SiteSpec>>;

struct Listing {
    /// `None` if no worker has given the whole list.
    specs: Option<Specs>,
    fresh_until: Instant,
}

/// What the workers have said about one Decofile.
#[derive(Clone, Copy)]
pub enum Listed<'a> {
    Present(Option<&'a SiteSpec>),
    Absent,
    Unknown,
}

/// What an update has changed.
#[derive(Default)]
pub struct Relisted {
    /// The places whose Decofile has come, gone or changed.
    pub places: BTreeSet<Place>,
    /// The clusters whose workers have begun or ceased to answer.
    pub switched: BTreeSet<String>,
}

impl Decofiles {
    pub async fn update(&mut self, connection: &Connection, mut clusters: Vec<String>, scope: &Scope) -> Relisted {
        let (checks, now, mut relisted) = (Checks::new(connection), Instant::now(), Relisted::default());
        clusters.retain(|cluster| scope.includes_cluster(cluster));
        for (retired, listing) in self.0.extract_if(.., |cluster, _| !clusters.contains(cluster)) {
            relisted.note(&retired, listing.specs.as_ref(), None);
            relisted.switched.insert(retired);
        }
        clusters.retain(|cluster| self.0.get(cluster).is_none_or(|listing| listing.fresh_until <= now));
        let asked: Vec<_> = clusters.iter().map(|cluster| Listing::ask(&checks, cluster, scope)).collect();
        let listings = join_all(asked).await;
        for (cluster, listing) in clusters.into_iter().zip(listings) {
            let before = self.0.get(&cluster).and_then(|before| before.specs.as_ref());
            relisted.note(&cluster, before, listing.specs.as_ref());
            self.0.insert(cluster, listing);
        }
        relisted
    }

    pub fn get(&self, (target, cluster): &Place) -> Listed<'_> {
        match self.0.get(cluster).and_then(|listing| listing.specs.as_ref()) {
            Some(specs) => specs.get(target).map_or(Listed::Absent, |spec| Listed::Present(spec.as_ref())),
            None => Listed::Unknown,
        }
    }

    pub fn places(&self) -> impl Iterator<Item = Place> {
        self.0.iter().flat_map(|(cluster, listing)| {
            listing.specs.iter().flat_map(BTreeMap::keys).map(|target| (target.clone(), cluster.clone()))
        })
    }

    pub fn unlisted_clusters(&self) -> Vec<String> {
        self.0.iter().filter(|(_, listing)| listing.specs.is_none()).map(|(cluster, _)| cluster.clone()).collect()
    }
}

impl Relisted {
    fn note(&mut self, cluster: &str, before: Option<&Specs>, after: Option<&Specs>) {
        if before.is_some() != after.is_some() {
            self.switched.insert(cluster.into());
        }
        let differs = |target: &&Target| before.and_then(|it| it.get(*target)) != after.and_then(|it| it.get(*target));
        let targets = before.into_iter().chain(after).flat_map(Specs::keys).filter(differs);
        self.places.extend(targets.map(|target| (target.clone(), cluster.into())));
    }
}

impl Listing {
    async fn ask(checks: &Checks, cluster: &str, scope: &Scope) -> Self {
        let (begun, mut specs, mut pages) = (Instant::now(), BTreeMap::new(), 0);
        let mut after = scope.target.as_ref().and_then(just_before).unwrap_or_else(|| Target::lossy(""));
        let is_whole = loop {
            let reply = checks.ask(cluster, &after, Ask::Sites.into(), ANSWER_WITHIN).await;
            let Some(page) = reply.ok().and_then(Result::ok).and_then(|reply| reply.sites) else { break false };
            if page.targets.is_empty() {
                break true;
            }
            let given = page.specs.into_iter().map(Some).chain(std::iter::repeat(None));
            for (name, spec) in page.targets.iter().zip(given) {
                let Ok(target) = name.parse::<Target>() else { continue };
                if scope.includes_target(&target) {
                    specs.insert(target.clone(), spec);
                }
                after = target;
            }
            if is_past(scope, &after) || pages == MOST_PAGES {
                break pages < MOST_PAGES;
            }
            pages += 1;
        };
        let rest =
            if is_whole { REST_PER_PAGE * pages.saturating_sub(1) } else { begun.elapsed() * REST_PER_TIME_TAKEN };
        Self { specs: is_whole.then_some(specs), fresh_until: Instant::now() + rest }
    }
}

/// A target that sorts shortly before `target`, so that a listing need not start from the first.
fn just_before(target: &Target) -> Option<Target> {
    let shorter = target.name().get(..target.name().len().checked_sub(1)?)?;
    Target::new(target.namespace(), shorter.trim_end_matches(['-', '.'])).ok()
}

/// Whether no target that sorts after `last` is in `scope`.
fn is_past(scope: &Scope, last: &Target) -> bool {
    scope.target.as_ref().is_some_and(|only| last >= only)
        || scope.namespace.as_deref().is_some_and(|only| last.namespace() > only)
}
