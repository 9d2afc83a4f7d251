//! Corner cases that random scenarios seldom reach. The model judges them.

use super::{
    assert_holds,
    kubernetes::Outage,
    model::{BREAKS_PAGES, Flags, HAS_FINDING, HAS_NEW_PAGE, Level, Tie},
    pods::{Behavior, PODS},
    scenario::{Action, Fault, Source, Store, deploy, lagging, publish, publish_commit, wait},
    world::{POLICY, World},
};

#[test]
fn a_decofile_that_is_made_again_gets_its_condition_after_a_pause() {
    let inline = Action::Deploy { source: Source::Inline(1), lag: 0 };
    assert_holds(Flags::DEFAULT, &[inline, publish(1), wait(10), Action::RemakeDecofile { lag: 120 }]);
}

#[test]
fn a_decofile_that_is_made_again_during_a_report_gets_its_condition() {
    let for_commit = Action::Publish { content: 0, tie: Tie::ForCommit(0) };
    let delivered = [Action::Fill { store: Store::Results, seconds: 4 }, for_commit, wait(4)];
    let remade = [Action::DeployIfDelivered { lag: 0 }, Action::RemakeDecofile { lag: 0 }];
    assert_holds(Flags::DEFAULT, &[&delivered[..], &remade].concat());
}

#[test]
fn the_condition_comes_to_rest_when_a_failing_pods_content_is_lost() {
    let hangs = Action::SetPod { pod: 0, behavior: Behavior::Hang };
    let claims = [hangs, Action::Publish { content: 1, tie: Tie::ForCommit(1) }, wait(4), publish(0)];
    let inline = |content| Action::Deploy { source: Source::Inline(content), lag: 0 };
    let unsaved = [Action::Fill { store: Store::Versions, seconds: 34 }, inline(2), Action::Wait { millis: 34_304 }];
    assert_holds(Flags::DEFAULT, &[&claims[..], &unsaved, &[inline(1)]].concat());
}

#[test]
fn a_canarys_pod_goes_back_if_content_that_passed_makes_no_version() {
    let flags = Flags { guard: Level::Canary, follow_decofiles: false, catch_up: None };
    let [lagging, next] = [(1, 120), (2, 0)].map(|(commit, lag)| lagging(commit, lag));
    assert_holds(flags, &[wait(1), lagging, publish_commit(1), Action::Wait { millis: 500 }, next]);
}

#[test]
fn a_canarys_pod_that_fails_on_its_way_back_is_retried_past_the_catch_up_time() {
    let flags = Flags { guard: Level::Canary, catch_up: Some(60_000), ..Flags::DEFAULT };
    let tried = [wait(1), publish(1), wait(200), publish(BREAKS_PAGES), wait(1)];
    let set_pods = |behavior| (0..PODS).map(move |pod| Action::SetPod { pod, behavior });
    let remade = [wait(5), Action::DeleteDecofile, wait(10), Action::RemakeDecofile { lag: 0 }];
    for meanwhile in [&[wait(200)][..], &remade] {
        let failing = set_pods(Behavior::Status(503)).chain(meanwhile.to_vec()).chain(set_pods(Behavior::Healthy));
        assert_holds(flags, &tried.into_iter().chain(failing).collect::<Vec<_>>());
    }
}

#[test]
fn a_pod_stays_owed_the_newest_version_when_it_confirms_an_older_one() {
    let flags = Flags { catch_up: Some(60_000), ..Flags::DEFAULT };
    let slow = Action::SetPod { pod: 0, behavior: Behavior::Slow };
    assert_holds(flags, &[wait(1), slow, publish(1), wait(1), publish(2), wait(2), Action::DeleteDecofile]);
}

#[test]
fn a_pod_whose_routes_a_dead_owner_did_not_save_gets_its_second_revision() {
    for after in 0..40 {
        let new_page = [wait(1), publish(1), wait(5), Action::Arm { after, fault: Fault::Freeze { seconds: 24 } }];
        let back = [publish(HAS_NEW_PAGE), Action::Wait { millis: 100 }, publish(1), wait(1), publish(1)];
        assert_holds(Flags::DEFAULT, &[&new_page[..], &back].concat());
    }
}

#[test]
fn the_second_revision_is_sent_even_past_the_catch_up_time() {
    let flags = Flags { catch_up: Some(1000), ..Flags::DEFAULT };
    assert_holds(flags, &[wait(1), publish(1), wait(5), publish(HAS_NEW_PAGE)]);
}

#[test]
fn a_second_restore_is_noticed_at_the_sequence_that_the_first_one_lost() {
    let first = [wait(1), Action::BackUp, publish(1), wait(1), publish(2), wait(1), Action::Restore];
    let second = [publish(1), wait(4), Action::BackUp, publish(2), wait(1), Action::Restore];
    assert_holds(Flags::DEFAULT, &[&first[..], &second, &[wait(5), Action::Sweep]].concat());
}

#[test]
fn a_second_request_for_a_replay_that_has_ended_announces_nothing() {
    let replay = Action::Replay { letter: 0 };
    assert_holds(Flags::DEFAULT, &[publish(HAS_FINDING), wait(4), replay, replay]);
}

#[test]
fn the_condition_names_a_canarys_pod_that_fails_on_its_way_back_past_the_catch_up_time() {
    let mut world = World::new(Flags { guard: Level::Canary, catch_up: Some(60_000), ..Flags::DEFAULT }, true);
    world.act_out(&[wait(1), publish(1), wait(200), publish(BREAKS_PAGES), wait(1)]);
    let pod = world.pods.iter().position(|pod| pod.value() == BREAKS_PAGES).unwrap();
    world.act_out(&[Action::SetPod { pod, behavior: Behavior::Status(503) }, wait(5)]);
    world.act_out(&[Action::RemakeDecofile { lag: 0 }, wait(60)]);
    assert!(world.kubernetes.condition_message().contains("1 pod failed"), "{}", world.account());
}

#[test]
fn a_version_that_was_only_watched_is_not_sent_past_the_catch_up_time() {
    let flags = Flags { catch_up: Some(60_000), ..Flags::DEFAULT };
    assert_holds(flags, &[deploy(2), wait(200), Action::Hold, publish(1)]);
}

#[test]
fn a_rollback_and_a_publish_are_each_judged_by_the_other_however_close_they_come() {
    for gap in (0..15).map(|millis| Action::Wait { millis }) {
        assert_holds(Flags::DEFAULT, &[wait(1), Action::RollBackAhead { undoes: 1 }, gap, publish(1)]);
        assert_holds(Flags::DEFAULT, &[wait(1), publish(2), gap, Action::RollBackAhead { undoes: 3 }]);
    }
}

#[test]
fn a_deploys_canary_leaves_a_pod_alone_that_answers_429() {
    let flags = Flags { guard: Level::Canary, ..Flags::DEFAULT };
    let busy = (0..PODS).map(|pod| Action::SetPod { pod, behavior: Behavior::Status(429) });
    assert_holds(flags, &[wait(1), deploy(1)].into_iter().chain(busy).collect::<Vec<_>>());
}

#[test]
fn the_guarantees_hold_with_a_second_publish_at_each_moment_of_the_first() {
    for millis in 0..100 {
        assert_holds(Flags::DEFAULT, &[publish(1), Action::Wait { millis }, publish(2), wait(1)]);
    }
}

#[test]
fn an_event_that_waits_after_a_restore_lets_none_of_the_backups_events_through() {
    let restored = [wait(1), publish(1), Action::BackUp, publish(2), wait(1), Action::Restore];
    let waits = Action::PublishUnavailable { content: 3, tie: Tie::Untied, seconds: 30 };
    assert_holds(Flags::DEFAULT, &[&restored[..], &[waits]].concat());
}

#[test]
fn a_found_version_is_not_sent_while_the_first_publish_retries() {
    let retries = Action::PublishUnavailable { content: 3, tie: Tie::Untied, seconds: 30 };
    assert_holds(Flags::DEFAULT, &[wait(1), Action::LoadFile { pod: 0, content: Some(2) }, Action::Sweep, retries]);
}

#[test]
fn a_first_publish_waits_until_the_stored_copy_is_read_or_given_up_and_little_longer() {
    for (seconds, wait_ends) in [(17, 17), (100, POLICY.decofile_wait.as_secs())] {
        let begin = [Action::Kubernetes { outage: Outage::CopyUnreadable, seconds }, publish(1)];
        assert_holds(Flags::DEFAULT, &[&begin[..], &[wait(seconds)]].concat());

        let mut world = World::new(Flags::DEFAULT, true);
        let is_delivered = |world: &World| world.pods.iter().all(|pod| pod.value() == 1);
        world.act_out(&[&begin[..], &[wait(wait_ends - 1)]].concat());
        assert!(!is_delivered(&world), "{}", world.account());
        world.act(wait(8));
        assert!(is_delivered(&world), "{}", world.account());
    }
}

#[test]
fn a_first_publish_without_a_baseline_gets_its_second_revision() {
    for source in [Source::Commit(1), Source::Inline(1)] {
        assert_holds(Flags::DEFAULT, &[Action::Deploy { source, lag: 600 }, publish(HAS_NEW_PAGE)]);
    }
}

#[test]
fn of_two_first_publishes_without_a_baseline_the_second_is_judged_by_the_first() {
    assert_holds(Flags::DEFAULT, &[lagging(1, 2), publish(0), publish(BREAKS_PAGES)]);
}

#[test]
fn a_resend_after_a_crash_does_not_bring_the_second_revision_early() {
    // The crash leaves uploads that may yet arrive, so the pods are sent their content again a time-out later.
    let crash = [wait(1), Action::Arm { after: 4, fault: Fault::Crash }, publish(1), wait(4), publish(2)];
    for millis in (9000..10_000).step_by(100) {
        assert_holds(Flags::DEFAULT, &[&crash[..], &[Action::Wait { millis }, publish(HAS_NEW_PAGE)]].concat());
    }
}
