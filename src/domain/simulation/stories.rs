//! Scenarios that are written out. A scenario with a known ending tests the model too, since it does not rest on the
//! model.

use super::{
    aimed_faults,
    kubernetes::Outage,
    model::{
        BREAKS_PAGES,
        Ending::{self, *},
        Flags, HAS_FINDING, Level, Tie, Value,
    },
    pods::{Behavior, PODS},
    scenario::{
        Action::{self, *},
        ROLL_BACK, Source, Store, deploy, lagging, publish, publish_commit, publish_for_commit, wait,
    },
    world::World,
};

/// Typical scenarios, which together reach every kind of effect.
pub fn typical() -> Vec<Vec<Action>> {
    let pod = |behavior| SetPod { pod: 0, behavior };
    let load = |pod, content| LoadFile { pod, content: Some(content) };
    vec![
        vec![publish(3), Wait { millis: 10 }, publish(1), wait(1), RestartPod { pod: 1 }, wait(1)],
        vec![pod(Behavior::Tokenless), publish(1), wait(1), ReplacePod { pod: 0 }, Replay { letter: 0 }, wait(1)],
        vec![pod(Behavior::Status(404)), publish(2), wait(1), pod(Behavior::Healthy), publish(1), wait(1)],
        vec![
            pod(Behavior::Tokenless),
            Fill { store: Store::Letters, seconds: 2 },
            publish(2),
            wait(1),
            publish(1),
            wait(1),
        ],
        vec![publish(1), wait(1), load(0, 2), load(1, 1), Sweep, wait(1)],
        vec![Kubernetes { outage: Outage::Down, seconds: 8 }, publish(2), wait(7), deploy(1), wait(20)],
        vec![pod(Behavior::AppliesLate), publish(2), wait(1), pod(Behavior::Healthy), publish(1), wait(40)],
        vec![pod(Behavior::Slow), publish(2), wait(1), pod(Behavior::Healthy), publish(1), wait(10)],
        vec![DeleteDecofile, publish(1), wait(40), deploy(0), Replay { letter: 0 }, PublishInvalid, wait(1)],
        vec![pod(Behavior::Status(429)), publish(2), wait(1), deploy(1), wait(6), ReplaceConsumer, wait(1)],
        vec![deploy(1), wait(7), DeleteDecofile, wait(31), RemakeDecofile { lag: 0 }, wait(2)],
    ]
}

/// How a story must end: each event's result, and the content that every pod serves.
struct End<'a>(&'a [Ending], Value);

/// Plays `before` without faults and then `story`, with `fault` armed in between. Gives the number of the story's
/// effects.
#[track_caller]
fn play(before: &[Action], fault: Option<Action>, story: &[Action], end: &End) -> u32 {
    let run = |tell: bool| {
        let mut world = World::new(Flags::DEFAULT, tell);
        world.act(wait(1));
        world.act_out(before);
        let effects_before = world.effects_run;
        fault.iter().chain(story).for_each(|action| world.act(*action));
        let effects = world.effects_run - effects_before;
        world.end_faults();
        world.act(wait(400));
        let publishes = world.model.history.publishes.iter();
        let endings: Vec<Ending> = publishes.filter_map(|publish| Some(publish.endings.last()?.1)).collect();
        let served: Vec<Value> = world.pods.iter().map(|pod| pod.value()).collect();
        let is_right = world.judge.violation.is_none() && endings == end.0 && served == [end.1; PODS];
        (effects, (!is_right).then(|| format!("{}\n\nIt ends as {endings:?} on {served:?}.", world.account())))
    };
    let (effects, failure) = run(false);
    if failure.is_some() {
        panic!("{}\n\nThe scenario: {before:?} {fault:?} {story:?}", run(true).1.unwrap_or_default());
    }
    effects
}

#[track_caller]
fn ends(story: &[Action], end: End) {
    play(&[], None, story, &end);
}

/// A fault strikes after each effect of `story` in turn, and the story must end the same.
#[track_caller]
fn always_ends(before: &[Action], story: &[Action], end: End) {
    for fault in aimed_faults(play(before, None, story, &end)) {
        play(before, Some(fault), story, &end);
    }
}

const LIVE_ON_1: [Action; 2] = [publish(1), wait(1)];
const COLD_START: Action = RestartPod { pod: 1 };

fn with_canary(content: Value) -> Action {
    PublishGuarded { content, tie: Tie::Untied, guard: Level::Canary }
}

#[test]
fn a_canary_that_fails_leaves_every_pod_on_the_baseline_whatever_strikes() {
    let story = [with_canary(BREAKS_PAGES), wait(5)];
    always_ends(&LIVE_ON_1, &story, End(&[Delivered, CanaryFailed], 1));
    ends(&story, End(&[CanaryFailed], 0));
}

#[test]
fn a_canary_that_passes_goes_live_whatever_strikes() {
    always_ends(&LIVE_ON_1, &[with_canary(2), wait(5)], End(&[Delivered; 2], 2));
}

#[test]
fn a_trailing_cluster_keeps_its_version_when_the_commit_that_was_rolled_back_elsewhere_arrives() {
    let story = [Action::RollBackAhead { undoes: 2 }, wait(10), deploy(2), wait(20), COLD_START, wait(10)];
    ends(&[&LIVE_ON_1[..], &story].concat(), End(&[Delivered; 2], 1));
}

#[test]
fn a_pod_that_boots_from_a_refused_commit_is_kept_on_the_deploy_before_whatever_strikes() {
    let before = [deploy(1), publish_commit(1), wait(10), deploy(2), wait(10)];
    let story = [deploy(HAS_FINDING), publish_commit(HAS_FINDING), wait(1), COLD_START, wait(1)];
    always_ends(&before, &story, End(&[Delivered, Refused], 2));
}

#[test]
fn a_hold_keeps_its_content_through_a_deploy_whatever_strikes() {
    always_ends(&[], &[Hold, wait(1), deploy(2), COLD_START, wait(1)], End(&[], 0));
}

#[test]
fn a_release_delivers_the_newest_that_passes_whatever_strikes() {
    let before = [Hold, publish(3), publish(2), publish(HAS_FINDING), wait(1)];
    always_ends(&before, &[Release, wait(3)], End(&[Superseded, Delivered, Refused], 2));
    always_ends(&[Hold, publish(3), wait(10), deploy(2), wait(10)], &[Release, wait(3)], End(&[Superseded], 2));
}

#[test]
fn a_rollback_drops_what_waits_whatever_strikes() {
    let before = [publish(1), wait(1), Hold, publish(2), deploy(3), wait(10)];
    always_ends(&before, &[ROLL_BACK, wait(1), Release, wait(3)], End(&[Delivered, Superseded, Delivered], 0));
}

#[test]
fn a_deploy_without_an_event_is_delivered_and_can_be_rolled_back() {
    always_ends(&LIVE_ON_1, &[deploy(2), wait(7)], End(&[Delivered], 2));
    ends(&[deploy(2), wait(10), publish(3), wait(1), ROLL_BACK], End(&[Delivered; 2], 2));
    ends(&[deploy(2), wait(10), ROLL_BACK, wait(1), COLD_START], End(&[Delivered], 0));
}

#[test]
fn a_rollback_lasts() {
    let rolled_back = [deploy(1), publish_commit(1), wait(10), ROLL_BACK, wait(10)];
    for then in [EditSpec, RemakeDecofile { lag: 0 }, RemakeDecofile { lag: 20 }, deploy(11), Expire] {
        ends(&[&rolled_back[..], &[then, wait(40), COLD_START]].concat(), End(&[Delivered; 2], 0));
    }
    ends(&[&rolled_back[..], &[publish(1)]].concat(), End(&[Delivered, Delivered, Refused], 0));
    let reaches_us_late = [publish_for_commit(1), wait(1), ROLL_BACK, wait(60), deploy(1), wait(10), COLD_START];
    ends(&reaches_us_late, End(&[Delivered; 2], 0));
}

#[test]
fn a_rollback_goes_to_other_content_by_value() {
    ends(&[publish(1), wait(1), publish(1), wait(1), deploy(1), wait(10), ROLL_BACK], End(&[Delivered; 3], 0));
    ends(&[publish(1), wait(1), publish(2), wait(1), ROLL_BACK, wait(1), ROLL_BACK], End(&[Delivered; 4], 0));
}

#[test]
fn a_replay_does_not_undo_a_later_deploy_that_created_the_decofile() {
    let boots = (0..PODS).map(|pod| RestartPod { pod });
    let redeployed: Vec<_> = [DeleteDecofile, publish(1), wait(40), deploy(2)].into_iter().chain(boots).collect();
    ends(&redeployed, End(&[GaveUp], 2));
    ends(&[&redeployed[..], &[Replay { letter: 0 }]].concat(), End(&[Superseded], 2));
}

#[test]
fn a_publish_goes_on_through_its_own_update_of_the_decofile() {
    let pod = |behavior| SetPod { pod: 0, behavior };
    let own_update = Deploy { source: Source::Inline(1), lag: 0 };
    let story = [pod(Behavior::Status(500)), publish(1), wait(10), own_update, wait(20), pod(Behavior::Healthy)];
    ends(&story, End(&[Delivered], 1));
}

#[test]
fn a_trailing_cluster_ends_where_its_decofile_does() {
    let story = [publish_commit(3), publish_commit(2), wait(1), deploy(2), wait(10), lagging(3, 20)];
    ends(&story, End(&[Superseded, Delivered], 3));
}

#[test]
fn a_publish_supersedes_a_deploy_whose_copy_comes_after_it() {
    ends(&[lagging(2, 120), wait(20), publish(1), wait(200), COLD_START], End(&[Delivered], 1));
}

#[test]
fn a_trailing_decofile_that_passes_a_revert_undoes_no_later_publish() {
    let published = [publish_for_commit(1), wait(1), publish_for_commit(10), wait(1), publish_for_commit(2), wait(10)];
    ends(&[&published[..], &[deploy(1), wait(10), deploy(10)]].concat(), End(&[Delivered; 3], 2));
}

#[test]
fn the_newest_publish_outlives_its_message_under_a_hold() {
    ends(&[Hold, publish(1), publish(2), Expire, Release], End(&[Superseded, Delivered], 2));
}

#[test]
fn a_decofile_that_comes_back_to_a_held_events_commit_is_a_deploy() {
    let left = [Hold, publish_commit(0), wait(40), deploy(2), publish(2), wait(10)];
    ends(&[&left[..], &[deploy(0), wait(200), Release]].concat(), End(&[Delivered, Superseded], 0));
}
