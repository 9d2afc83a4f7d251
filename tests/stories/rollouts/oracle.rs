//! When a pod may be sent a publish. This goes by what users did and what pods logged, and uses nothing of decocast.
//!
//! Each rule is a lower bound on time, and users' times are taken before their commands. So no slowness can break one.

use std::time::{Duration, Instant};

use testbed::ms;

use super::{
    CLUSTERS,
    plot::{Cluster, Waves, Way},
};

/// Workers go by NATS's clock, of which each has only an estimate.
const CLOCKS_DIFFER_BY: Duration = ms(200);

/// What the pods of one cluster have logged. A cluster that lacks the site has no pods.
#[derive(Default)]
pub struct Seen {
    pub pods: usize,
    /// Oldest first.
    pub uploads: Vec<Upload>,
    pub page_requests: Vec<Instant>,
}

#[derive(Clone, Copy)]
pub struct Upload {
    pub at: Instant,
    pub pod: usize,
    pub content: usize,
}

/// The publish of the content with the number `n` is at `n - 1`.
#[derive(Default)]
pub struct Oracle {
    publishes: Vec<Publish>,
    hold: Option<HoldEnd>,
}

#[derive(Clone, Copy)]
enum HoldEnd {
    Release,
    At(Instant),
}

#[derive(Clone, Default)]
struct Publish {
    waves: Option<Waves>,
    /// The contents whose bake counts for this publish: that of any publish which it has taken over, and then its own.
    baked_as: Vec<usize>,
    /// When ops ended the wait for how many waves.
    promotions: Vec<(Instant, usize)>,
    hold: Option<HoldEnd>,
    forced: Option<(Cluster, Instant)>,
    /// From this moment, the publish has failed or been superseded, and has left every pod.
    over_at: Option<Instant>,
}

impl Seen {
    /// The first moment at which every pod had one of `contents`. A canary's pod alone is not enough.
    pub fn delivered_at(&self, contents: &[usize]) -> Option<Instant> {
        let mut has = vec![false; self.pods];
        let completes = |upload: &&Upload| {
            has[upload.pod] = contents.contains(&upload.content);
            !has.contains(&false)
        };
        self.uploads.iter().find(completes).map(|upload| upload.at)
    }

    pub fn has_fetched_between(&self, start: Instant, end: Instant) -> bool {
        self.page_requests.iter().any(|at| (start..end).contains(at))
    }
}

/// What users do.
impl Oracle {
    pub fn publish(&mut self, way: &Way) {
        let mut publish = match way {
            Way::InWaves(waves) => Publish { waves: Some(waves.clone()), hold: self.hold, ..Publish::default() },
            Way::OnTop => self.newest().clone(),
            Way::Everywhere => Publish { hold: self.hold, ..Publish::default() },
            Way::ThroughHold => Publish::default(),
        };
        publish.baked_as.push(self.publishes.len() + 1);
        self.publishes.push(publish);
    }

    pub fn promote(&mut self, waves: usize) {
        self.newest().promotions.push((Instant::now(), waves));
    }

    pub fn force(&mut self, cluster: Cluster) {
        self.newest().forced = Some((cluster, Instant::now()));
    }

    pub fn hold(&mut self, lasts: Option<Duration>) {
        self.hold = Some(lasts.map_or(HoldEnd::Release, |lasts| HoldEnd::At(Instant::now() + lasts)));
    }

    pub fn release(&mut self) {
        self.hold = None;
        for publish in self.publishes.iter_mut().filter(|it| matches!(it.hold, Some(HoldEnd::Release))) {
            publish.hold = Some(HoldEnd::At(Instant::now()));
        }
    }

    /// The site has come to rest on the contents `live`.
    pub fn rest(&mut self, live: &[usize]) {
        for (_, publish) in (1..).zip(&mut self.publishes).filter(|(content, _)| !live.contains(content)) {
            publish.over_at.get_or_insert(Instant::now());
        }
    }

    fn newest(&mut self) -> &mut Publish {
        self.publishes.last_mut().unwrap()
    }
}

/// What the clusters do.
impl Oracle {
    /// `seen` is by cluster.
    pub fn judge(&self, seen: &[Seen]) -> Result<(), String> {
        for (cluster, upload) in seen.iter().enumerate().flat_map(|(n, it)| it.uploads.iter().map(move |up| (n, up))) {
            let Some(index) = upload.content.checked_sub(1) else { continue };
            if let Some(why) = self.publishes[index].forbids(cluster, upload.at, seen) {
                return Err(format!("a pod in {} was sent content {}, {why}", CLUSTERS[cluster], upload.content));
            }
        }
        Ok(())
    }
}

impl Publish {
    /// Why no pod of `cluster` may be sent the publish at that moment, if none may.
    fn forbids(&self, cluster: Cluster, at: Instant, seen: &[Seen]) -> Option<String> {
        if self.forced.is_some_and(|(forced, since)| forced == cluster && since <= at) {
            return None;
        }
        if self.over_at.is_some_and(|over| over <= at) {
            return Some("which had failed or been superseded".into());
        }
        if self.hold.is_some_and(|hold| !matches!(hold, HoldEnd::At(end) if end <= at + CLOCKS_DIFFER_BY)) {
            return Some("which was held".into());
        }
        let Waves { clusters, bake } = self.waves.as_ref()?;
        let promoted = self.promotions.iter().filter(|(since, _)| *since <= at).map(|(_, waves)| *waves).max();
        let earlier = clusters.iter().take_while(|wave| !wave.contains(&cluster)).skip(promoted.unwrap_or(0));
        let has_baked = |seen: &Seen| {
            let is_long_enough = |since: Instant| since + *bake <= at + CLOCKS_DIFFER_BY;
            seen.delivered_at(&self.baked_as).is_some_and(|it| is_long_enough(it) && seen.has_fetched_between(it, at))
        };
        let awaited = earlier.flatten().find(|other| seen[**other].pods > 0 && !has_baked(&seen[**other]))?;
        Some(format!("which had not baked in {}", CLUSTERS[*awaited]))
    }
}
