//! Runs the [`super::machine`] that ships in several workers, over models of NATS, Kubernetes and pods.
//!
//! A scenario is a list of actions: what users do, pods that misbehave, and faults that strike a worker after any one
//! of its effects. While it runs, the [`model`] judges each version and result, and [`checks`] the guarantees. Then the
//! faults stop, and everything must come to rest on the right content. A scenario that fails is shrunk, and told as a
//! story. The [`fleet`] runs several clusters together.
//!
//! `SIMULATION_CASES` asks for a longer run, and `SIMULATION_SEED` for other scenarios.

mod checks;
mod chores;
mod contents;
mod corners;
mod fleet;
mod follower;
mod judge;
mod kubernetes;
mod model;
mod nats;
mod pods;
mod publishers;
mod random;
mod requests;
mod scenario;
mod stories;
mod workers;
mod world;

use std::cell::RefCell;

use proptest::test_runner::{Config, RngSeed, TestCaseError, TestError, TestRunner};

use self::{
    judge::Reached,
    model::Flags,
    scenario::{Action, EVERY_FAULT, wait},
    world::World,
};

const CASES: u32 = 500;

fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap())
}

/// The actions that each aim one fault at one of so many effects. A long run tries every fault after every effect. A
/// quick run tries a crash, and one of the other faults in turn.
fn aimed_faults(effects: u32) -> impl Iterator<Item = Action> {
    let (is_long, others) = (variable("SIMULATION_CASES").is_some(), EVERY_FAULT.len() - 1);
    (0..effects).flat_map(move |after| {
        let is_tried = move |index: &usize| is_long || *index == 0 || *index == 1 + after as usize % others;
        (0..EVERY_FAULT.len()).filter(is_tried).map(move |index| Action::Arm { after, fault: EVERY_FAULT[index] })
    })
}

fn play(flags: Flags, actions: &[Action], tell: bool) -> World {
    let mut world = World::new(flags, tell);
    world.play(actions);
    world
}

#[track_caller]
fn assert_holds(flags: Flags, actions: &[Action]) {
    if play(flags, actions, false).judge.violation.is_some() {
        panic!("{}\n\nThe scenario: {flags:?} {actions:?}", play(flags, actions, true).account());
    }
}

#[test]
fn the_guarantees_hold_whatever_happens() {
    let mut config = Config {
        max_shrink_iters: 5000,
        max_shrink_time: 20_000,
        ..super::seeded(variable("SIMULATION_CASES").map_or(CASES, |n| n as u32))
    };
    config.rng_seed = variable("SIMULATION_SEED").map_or(config.rng_seed, RngSeed::Fixed);
    let reached = RefCell::new(Reached::default());
    let check = |(flags, actions): (Flags, Vec<Action>)| {
        let judge = play(flags, &actions, false).judge;
        reached.borrow_mut().add(&judge.reached);
        judge.violation.map_or(Ok(()), |(check, _)| Err(TestCaseError::fail(format!("{check:?}"))))
    };
    match TestRunner::new(config).run(&random::scenario(), check) {
        Ok(()) => {}
        Err(TestError::Fail(reason, (flags, actions))) => {
            assert_holds(flags, &actions);
            panic!("{reason}, but not when it was played again: {flags:?} {actions:?}");
        }
        Err(TestError::Abort(reason)) => panic!("{reason}"),
    }
    let counts: Vec<_> = reached.into_inner().counts().filter(|(check, _)| !check.is_about_clusters()).collect();
    println!("How often each check was reached: {counts:?}");
    let unreached: Vec<_> = counts.iter().filter(|(_, count)| *count == 0).collect();
    assert!(unreached.is_empty(), "no scenario reaches these checks: {unreached:?}");
}

/// Random scenarios seldom aim a fault at one particular step, so this aims one at every step in turn.
#[test]
fn the_guarantees_hold_with_a_fault_after_each_effect() {
    for story in stories::typical() {
        let mut world = World::new(Flags::DEFAULT, false);
        world.act(wait(1));
        let effects_before = world.effects_run;
        world.act_out(&story);
        for fault in aimed_faults(world.effects_run - effects_before) {
            assert_holds(Flags::DEFAULT, &[&[wait(1), fault], &story[..]].concat());
        }
    }
}
