//! Runs the [`super::machine`] that ships in several workers, over models of NATS, Kubernetes and pods.
//!
//! A scenario is a list of actions: publishes, replays, holds, deploys, pods that misbehave, and faults that strike a worker
//! after any one of its effects. The guarantees are checked while it runs. Then the faults stop, and everything must
//! come to rest on the right content. A scenario that fails is shrunk, and told as a story.
//!
//! `SIMULATION_CASES` and `SIMULATION_SEED` explore more than the fixed set.

mod checks;
mod guard;
mod kubernetes;
mod nats;
mod pods;
mod requests;
mod scenario;
mod workers;
mod world;

use proptest::test_runner::{Config, RngSeed, TestCaseError, TestError, TestRunner};

use self::{scenario::Action, world::World};

const CASES: u32 = 1500;

/// Gives the story, and what went wrong if anything did.
fn play(actions: &[Action], tell: bool) -> (Vec<String>, Option<String>) {
    let mut world = World::new(tell);
    world.play(actions);
    (world.story.unwrap_or_default(), world.violation)
}

#[track_caller]
fn assert_holds(actions: &[Action]) {
    if let (story, Some(violation)) = play(actions, true) {
        panic!("{violation}\n\n{}\n\n{violation}\n\nThe scenario: {actions:?}", story.join("\n"));
    }
}

#[test]
fn the_guarantees_hold_whatever_happens() {
    let variable = |name: &str| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let mut config = Config {
        max_shrink_iters: 5000,
        max_shrink_time: 20_000,
        ..super::seeded(variable("SIMULATION_CASES").map_or(CASES, |n| n as u32))
    };
    config.rng_seed = variable("SIMULATION_SEED").map_or(config.rng_seed, RngSeed::Fixed);
    let check = |actions: Vec<Action>| play(&actions, false).1.map_or(Ok(()), |it| Err(TestCaseError::fail(it)));
    match TestRunner::new(config).run(&scenario::any(), check) {
        Ok(()) => {}
        Err(TestError::Fail(reason, actions)) => {
            assert_holds(&actions);
            panic!("{reason}, but not when it was played again: {actions:?}");
        }
        Err(TestError::Abort(reason)) => panic!("{reason}"),
    }
}

/// Random scenarios seldom aim a fault at one particular step, so this tries each fault after every step in turn.
#[test]
fn the_guarantees_hold_with_each_fault_after_each_effect() {
    for story in scenario::typical() {
        let mut world = World::new(false);
        world.act_out(&story);
        for after in 0..world.effects_run {
            for fault in scenario::EVERY_FAULT {
                assert_holds_quietly(&[&[Action::Arm { after, fault }], &story[..]].concat());
            }
        }
    }
}

/// Nor do they often land a publish in the few milliseconds in which the one before it ends.
#[test]
fn the_guarantees_hold_with_a_second_publish_at_each_moment_of_the_first() {
    let publish = |content| Action::Publish { content, commit: None };
    for millis in 0..100 {
        assert_holds_quietly(&[publish(1), Action::Wait { millis }, publish(2), Action::Wait { millis: 1000 }]);
    }
}

#[track_caller]
fn assert_holds_quietly(actions: &[Action]) {
    if play(actions, false).1.is_some() {
        assert_holds(actions);
    }
}
