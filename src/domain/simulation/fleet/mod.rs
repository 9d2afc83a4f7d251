//! Runs three clusters side by side. Each is a [`World`], and they share the publish stream, the rollouts, the wide
//! holds and the stored contents.
//!
//! The model of one cluster's versions knows nothing of waves and withdrawals, so here it judges nothing. The
//! [`oracle`] judges what the clusters do together, beside the checks that need no model.

mod oracle;
mod scenario;
mod shared;

use std::cell::RefCell;

use proptest::test_runner::{Config, RngSeed, TestCaseError, TestError, TestRunner};

pub use self::oracle::Observation;
use self::{
    oracle::Oracle,
    scenario::{FleetAction, Placement},
};
use super::{
    judge::{Check, Judge, Reached},
    model::Flags,
    pods::SimPod,
    scenario::Fault,
    variable,
    world::{RESTING_MILLIS, World},
};
use crate::domain::seeded;

const CLUSTERS: [&str; 3] = ["eks", "gke", "mgc"];
const CASES: u32 = 150;
/// A quick run aims a fault at one in this many effects.
const EFFECTS_APART: usize = 23;
const MOST_TURNS: u32 = 200_000;

struct Fleet {
    now: u64,
    clusters: Vec<World>,
    oracle: Oracle,
    judge: Judge,
    story: Option<Vec<String>>,
}

impl Fleet {
    fn new(placement: Placement, tell: bool) -> Self {
        let cluster = |(name, has_site): (&&str, bool)| {
            let mut world = World::new(Flags::DEFAULT, tell);
            world.join_fleet(name, has_site);
            world
        };
        let clusters = CLUSTERS.iter().zip(placement).map(cluster).collect();
        let mut fleet = Self {
            now: 0,
            clusters,
            oracle: Oracle::new(placement),
            judge: Judge::default(),
            story: tell.then(Vec::new),
        };
        fleet.act(FleetAction::Wait { millis: 10_000 });
        fleet
    }

    fn play(&mut self, actions: &[FleetAction]) {
        actions.iter().for_each(|action| self.act(*action));
        self.clusters.iter_mut().for_each(World::end_faults);
        self.act(FleetAction::ReleaseAll);
        self.come_to_rest();
        // Whatever has happened, the next rollout goes through.
        self.oracle.begin_last_rollout();
        self.act(scenario::rollout([0, 1, 2], 5));
        self.come_to_rest();
    }

    fn come_to_rest(&mut self) {
        self.run_until(self.now + RESTING_MILLIS);
        self.clusters.iter_mut().for_each(|world| world.sweep(false));
        self.run_until(self.now + RESTING_MILLIS);
        let is_idle = self.clusters.iter().all(|world| world.next_at().is_none());
        self.judge.require(Check::WorkersComeToRest, is_idle, || "they still work after a day".into());
        for index in 0..CLUSTERS.len() {
            self.clusters[index].check_at_rest();
            self.take_news_of(index);
        }
        let served: Vec<Vec<_>> = self.clusters.iter().map(|it| it.pods.iter().map(SimPod::value).collect()).collect();
        self.oracle.judge_at_rest(&served, &mut self.judge);
    }

    /// One cluster runs at a time, and the others then learn what it has shared.
    fn run_until(&mut self, end: u64) {
        for _ in 0..MOST_TURNS {
            let next = (0..CLUSTERS.len()).filter_map(|index| Some((self.clusters[index].next_at()?, index))).min();
            let Some((at, index)) = next.filter(|(at, _)| *at <= end && self.judge.violation.is_none()) else { return };
            self.set_time(at);
            self.clusters[index].run_until(at);
            self.take_news_of(index);
        }
        self.judge.require(Check::WorkersComeToRest, false, || "they are in a busy loop".into());
    }

    fn set_time(&mut self, now: u64) {
        self.now = now;
        self.clusters.iter_mut().for_each(|world| world.now = now);
    }

    fn take_news_of(&mut self, index: usize) {
        self.share_from(index);
        let (name, world) = (CLUSTERS[index], &mut self.clusters[index]);
        if let Some(story) = self.story.as_mut().filter(|_| self.judge.violation.is_none()) {
            story.extend(world.take_story().into_iter().map(|line| format!("{name} {line}")));
        }
        for observation in std::mem::take(&mut world.observations) {
            self.oracle.observe(index, self.now, observation, &mut self.judge);
        }
        let violation = world.judge.violation.clone().map(|(check, detail)| (check, format!("in {name}, {detail}")));
        self.judge.violation = self.judge.violation.take().or(violation);
    }
}

fn play(placement: Placement, actions: &[FleetAction], tell: bool) -> Fleet {
    let mut fleet = Fleet::new(placement, tell);
    fleet.play(actions);
    fleet
}

#[track_caller]
fn assert_holds(placement: Placement, actions: &[FleetAction]) {
    if let Some((check, detail)) = play(placement, actions, false).judge.violation {
        let story = play(placement, actions, true).story.unwrap_or_default().join("\n");
        panic!("{story}\n\n{check:?} fails: {detail}\n\nThe scenario: {placement:?} {actions:?}");
    }
}

#[test]
fn rollouts_keep_their_guarantees_whatever_happens() {
    let cases = variable("SIMULATION_CASES").map_or(CASES, |cases| cases as u32);
    let mut config = Config { max_shrink_iters: 2000, max_shrink_time: 20_000, ..seeded(cases) };
    config.rng_seed = variable("SIMULATION_SEED").map_or(config.rng_seed, RngSeed::Fixed);
    let reached = RefCell::new(Reached::default());
    let check = |(placement, actions): (Placement, Vec<FleetAction>)| {
        let judge = play(placement, &actions, false).judge;
        reached.borrow_mut().add(&judge.reached);
        judge.violation.map_or(Ok(()), |(check, _)| Err(TestCaseError::fail(format!("{check:?}"))))
    };
    match TestRunner::new(config).run(&scenario::random(), check) {
        Ok(()) => {}
        Err(TestError::Fail(reason, (placement, actions))) => {
            assert_holds(placement, &actions);
            panic!("{reason}, but not when it was played again: {placement:?} {actions:?}");
        }
        Err(TestError::Abort(reason)) => panic!("{reason}"),
    }
    let counts: Vec<_> = reached.into_inner().counts().filter(|(check, _)| check.is_about_clusters()).collect();
    println!("How often each check was reached: {counts:?}");
    assert!(counts.iter().all(|(_, count)| *count > 0), "no scenario reaches some check: {counts:?}");
}

#[test]
fn rollouts_keep_their_guarantees_with_a_crash_or_a_cluster_away_after_each_effect() {
    let apart = if variable("SIMULATION_CASES").is_some() { 1 } else { EFFECTS_APART };
    for story in scenario::typical() {
        let mut fleet = Fleet::new([true; 3], false);
        let before: Vec<u32> = fleet.clusters.iter().map(|world| world.effects_run).collect();
        story.iter().for_each(|action| fleet.act(*action));
        for (cluster, world) in fleet.clusters.iter().enumerate() {
            for after in (0..world.effects_run - before[cluster]).step_by(apart) {
                for fault in [Fault::Crash, Fault::Away { seconds: 60 }] {
                    assert_holds([true; 3], &[&[FleetAction::Arm { cluster, after, fault }], &story[..]].concat());
                }
            }
        }
    }
}

#[test]
fn a_rollout_that_is_released_shortly_before_or_after_its_event_expires_loses_nothing() {
    for seconds in [1150, 1300, 1500] {
        let (hold, wait) = (FleetAction::HoldAll { seconds: Some(seconds) }, FleetAction::Wait { millis: 2_500_000 });
        assert_holds([true; 3], &[hold, scenario::rollout([0, 1, 2], 200), wait]);
    }
}
