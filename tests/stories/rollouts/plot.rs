//! Making up a story of rollouts. The seed alone decides it, and it says what the pods serve once each has ended.

use std::time::Duration;

use fastrand::Rng;
use testbed::ms;

use super::CLUSTERS;

/// No story lasts this long, so only a promotion or a failure ends the wait for such a bake.
const ENDLESS: Duration = Duration::from_secs(3600);

/// A place in [`CLUSTERS`].
pub type Cluster = usize;

/// Each publish has a number of its own, and the site's stored copy has 0.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Content {
    pub number: usize,
    /// The home page asks the pod's upstream, and so breaks wherever that is broken.
    pub is_fragile: bool,
}

#[derive(Clone, Debug)]
pub struct Waves {
    pub clusters: Vec<Vec<Cluster>>,
    pub bake: Duration,
}

#[derive(Clone, Debug)]
pub enum Way {
    InWaves(Waves),
    /// Without waves, while the publish before is baking.
    OnTop,
    /// Without waves, and with a canary in every cluster.
    Everywhere,
    ThroughHold,
}

#[derive(Clone, Copy, Debug)]
pub enum Scope {
    Site,
    Namespace,
}

/// A step that names no content is about the newest publish.
#[derive(Clone, Debug)]
pub enum Step {
    Publish(Content, Way),
    BreakUpstream(Cluster),
    MendUpstreams,
    AwaitBake(Cluster),
    AwaitDeferral,
    /// Ends the wait for this many waves, of which the earlier ones may have been promoted before.
    Promote {
        waves: usize,
        full: bool,
    },
    Hold(Scope, Option<Duration>),
    Release(Scope),
    Force(Cluster),
    /// Every publish ends in every cluster, and each cluster's pods serve this.
    Rest([Content; CLUSTERS.len()]),
}

pub struct Story {
    /// The cluster that does not have the site, if there is one.
    pub lacking: Option<Cluster>,
    pub steps: Vec<Step>,
}

struct Plot {
    random: Rng,
    story: Story,
    published: usize,
    live: [Content; CLUSTERS.len()],
}

/// The stories begin with each of these in turn, so that every run has them all.
const EPISODES: [fn(&mut Plot); 8] = [
    Plot::bakes,
    Plot::is_promoted,
    Plot::fails_in_a_wave,
    Plot::fails_a_bake,
    Plot::fails_without_waves,
    Plot::is_taken_over,
    Plot::is_held,
    Plot::gives_way_to_a_fix,
];

pub fn story(seed: u64, number: u64, rollouts: usize) -> Story {
    let mut random = Rng::with_seed(seed);
    let lacking = (random.u8(..5) == 0).then(|| random.usize(..CLUSTERS.len()));
    let mut plot = Plot { random, story: Story { lacking, steps: Vec::new() }, published: 0, live: Default::default() };
    EPISODES[number as usize % EPISODES.len()](&mut plot);
    for _ in 1..rollouts {
        // Content that was forced is fragile, and a page that breaks under the baseline too fails no canary.
        let has_forced = plot.live.iter().any(|content| content.is_fragile);
        let episode = if has_forced { Plot::bakes } else { plot.random.choice(EPISODES).unwrap() };
        episode(&mut plot);
    }
    plot.story
}

impl Plot {
    fn bakes(&mut self) {
        let waves = self.short_waves();
        let content = self.publish(false, Way::InWaves(waves));
        self.goes_live(content);
    }

    fn is_promoted(&mut self) {
        let waves = self.waves(ENDLESS);
        let content = self.publish(false, Way::InWaves(waves.clone()));
        self.promote_to_the_end(&waves, 0);
        self.goes_live(content);
    }

    fn fails_in_a_wave(&mut self) {
        let waves = self.short_waves();
        self.fails_a_canary(Way::InWaves(waves));
    }

    fn fails_without_waves(&mut self) {
        self.fails_a_canary(Way::Everywhere);
    }

    fn fails_a_canary(&mut self, way: Way) {
        let broken = self.any_of(&[0, 1, 2]);
        self.add(Step::BreakUpstream(broken));
        let content = self.publish(true, way);
        self.is_stopped();
        self.may_be_forced(broken, content);
    }

    /// A publish that has taken the rollout over fails with it, and a hold keeps neither on the pods.
    fn fails_a_bake(&mut self) {
        let waves = self.waves(ENDLESS);
        self.publish(true, Way::InWaves(waves.clone()));
        let broken = self.promote_to_any_bake(&waves).1;
        if self.random.bool() {
            self.publish(true, Way::OnTop);
            self.add(Step::AwaitBake(broken));
        }
        let hold = self.random.choice([None, Some(Scope::Site), Some(Scope::Namespace)]).flatten();
        self.story.steps.extend(hold.map(|scope| Step::Hold(scope, None)));
        self.add(Step::BreakUpstream(broken));
        self.is_stopped();
        self.story.steps.extend(hold.map(Step::Release));
    }

    fn is_taken_over(&mut self) {
        let is_endless = self.random.bool();
        let waves = if is_endless { self.waves(ENDLESS) } else { self.short_waves() };
        self.publish(false, Way::InWaves(waves.clone()));
        let content = if is_endless {
            let wave = self.promote_to_any_bake(&waves).0;
            let content = self.publish(false, Way::OnTop);
            self.promote_to_the_end(&waves, wave);
            content
        } else {
            self.await_bake(&waves.clusters[0]);
            self.publish(false, Way::OnTop)
        };
        self.goes_live(content);
    }

    fn is_held(&mut self) {
        let (scope, waves) = (self.scope(), self.short_waves());
        let lasts = self.random.bool().then(|| ms(self.random.u64(3000..6000)));
        self.add(Step::Hold(scope, lasts));
        let content = self.publish(false, Way::InWaves(waves));
        if lasts.is_none() {
            self.add(Step::AwaitDeferral);
            self.add(Step::Release(scope));
        }
        self.goes_live(content);
    }

    fn gives_way_to_a_fix(&mut self) {
        let (scope, waves) = (self.scope(), self.short_waves());
        self.add(Step::Hold(scope, None));
        self.publish(false, Way::InWaves(waves));
        if self.random.bool() {
            self.add(Step::AwaitDeferral);
        }
        let fix = self.publish(false, Way::ThroughHold);
        self.live = [fix; CLUSTERS.len()];
        // The publish that waited ends as superseded, and so the release sets nothing free.
        self.add(Step::Rest(self.live));
        self.add(Step::Release(scope));
        self.add(Step::Rest(self.live));
    }

    /// Gives the wave that is baking then, and one of its clusters.
    fn promote_to_any_bake(&mut self, waves: &Waves) -> (usize, Cluster) {
        let wave = self.random.usize(..waves.clusters.len() - 1);
        for earlier in 0..wave {
            self.await_bake(&waves.clusters[earlier]);
            self.add(Step::Promote { waves: earlier + 1, full: false });
        }
        (wave, self.await_bake(&waves.clusters[wave]))
    }

    fn promote_to_the_end(&mut self, waves: &Waves, from: usize) {
        let last = waves.clusters.len() - 1;
        for wave in from..last {
            self.await_bake(&waves.clusters[wave]);
            let full = self.random.u8(..3) == 0;
            self.add(Step::Promote { waves: if full { last } else { wave + 1 }, full });
            if full {
                return;
            }
        }
    }

    fn await_bake(&mut self, wave: &[Cluster]) -> Cluster {
        let cluster = self.any_of(wave);
        self.add(Step::AwaitBake(cluster));
        cluster
    }

    fn goes_live(&mut self, content: Content) {
        self.live = [content; CLUSTERS.len()];
        self.add(Step::Rest(self.live));
    }

    fn is_stopped(&mut self) {
        self.add(Step::Rest(self.live));
        self.add(Step::MendUpstreams);
    }

    /// `cluster` is where the canary has failed, which surely has a letter.
    fn may_be_forced(&mut self, cluster: Cluster, content: Content) {
        if self.random.bool() {
            self.add(Step::Force(cluster));
            self.live[cluster] = content;
            self.add(Step::Rest(self.live));
        }
    }

    fn publish(&mut self, is_fragile: bool, way: Way) -> Content {
        self.published += 1;
        let content = Content { number: self.published, is_fragile };
        self.add(Step::Publish(content, way));
        content
    }

    fn short_waves(&mut self) -> Waves {
        let bake = ms(self.random.u64(1000..3000));
        self.waves(bake)
    }

    /// Two or three waves. Each has a cluster with the site, so that none passes by itself.
    fn waves(&mut self, bake: Duration) -> Waves {
        let mut order: Vec<Cluster> = (0..CLUSTERS.len()).filter(|it| Some(*it) != self.story.lacking).collect();
        self.random.shuffle(&mut order);
        let extra = self.story.lacking.or_else(|| order.pop_if(|_| self.random.bool()));
        let mut clusters: Vec<Vec<Cluster>> = order.into_iter().map(|cluster| vec![cluster]).collect();
        self.random.choice(&mut clusters).unwrap().extend(extra);
        Waves { clusters, bake }
    }

    /// One of `clusters` that has the site.
    fn any_of(&mut self, clusters: &[Cluster]) -> Cluster {
        let having: Vec<Cluster> = clusters.iter().copied().filter(|it| Some(*it) != self.story.lacking).collect();
        self.random.choice(having).unwrap()
    }

    fn scope(&mut self) -> Scope {
        self.random.choice([Scope::Site, Scope::Namespace]).unwrap()
    }

    fn add(&mut self, step: Step) {
        self.story.steps.push(step);
    }
}
