//! Random scenarios.
//!
//! Half of the scenarios have only what users do, so that the model excuses no lateness. The others add faults.

use proptest::{prelude::*, sample::select};

use super::{
    kubernetes::Outage,
    model::{BREAKS_PAGES, Flags, HAS_FINDING, Level, Tie, Value},
    pods::{Behavior, PODS},
    scenario::{Action, Fault, ROLL_BACK, Source, Store, lagging, publish_commit, publish_for_commit, wait},
};

pub fn scenario() -> impl Strategy<Value = (Flags, Vec<Action>)> {
    let unhurried =
        (users_step(), select(vec![1, 10, 10, 40, 200])).prop_map(|(step, pause)| [step, vec![wait(pause)]].concat());
    let hurried = || prop_oneof![3 => users_step(), 2 => pause().prop_map(|it| vec![it])];
    let troubled = || prop_oneof![3 => hurried(), 2 => trouble().prop_map(|it| vec![it])];
    let with_losses = prop_oneof![12 => troubled(), 1 => loss().prop_map(|it| vec![it])];
    let steps = prop_oneof![
        prop::collection::vec(unhurried, 0..14),
        prop::collection::vec(hurried(), 0..24),
        prop::collection::vec(troubled(), 0..36),
        prop::collection::vec(with_losses, 0..36),
    ];
    (flags(), steps.prop_map(|steps| steps.concat()))
}

fn flags() -> impl Strategy<Value = Flags> {
    let guard = select(vec![Level::Auto, Level::Auto, Level::Refuse, Level::Warn, Level::Canary]);
    let catch_up = prop::option::weighted(0.1, Just(60_000));
    (guard, prop::bool::weighted(0.15), catch_up).prop_map(|(guard, is_off, catch_up)| Flags {
        guard,
        follow_decofiles: !is_off,
        catch_up,
    })
}

fn pause() -> impl Strategy<Value = Action> {
    prop_oneof![0..50u64, 0..3000u64, 0..8000u64, 0..40_000u64, 0..150_000u64]
        .prop_map(|millis| Action::Wait { millis })
}

fn content() -> impl Strategy<Value = Value> {
    prop_oneof![8 => 0..4u8, 1 => Just(HAS_FINDING), 1 => Just(BREAKS_PAGES)]
}

fn commit() -> impl Strategy<Value = u8> {
    (content(), prop::bool::weighted(0.2)).prop_map(|(content, is_twin)| content + if is_twin { 10 } else { 0 })
}

fn lag() -> impl Strategy<Value = u64> {
    select(vec![0, 0, 0, 2, 8, 20, 120])
}

fn tie() -> impl Strategy<Value = Tie> {
    prop_oneof![2 => Just(Tie::Untied), 1 => commit().prop_map(Tie::Commit), 1 => commit().prop_map(Tie::ForCommit)]
}

/// One thing that an editor, the admin, ops or the platform does.
fn users_step() -> impl Strategy<Value = Vec<Action>> {
    let gap = || select(vec![0, 1, 1, 4, 10]).prop_map(wait);
    prop_oneof![
        3 => (commit(), lag(), gap()).prop_map(|(it, lag, gap)| vec![lagging(it, lag), gap, publish_commit(it)]),
        1 => (commit(), lag(), gap()).prop_map(|(it, lag, gap)| vec![publish_commit(it), gap, lagging(it, lag)]),
        3 => (commit(), lag())
            .prop_map(|(it, lag)| vec![publish_for_commit(it), wait(4), Action::DeployIfDelivered { lag }]),
        1 => (content(), lag(), gap()).prop_map(|(content, lag, gap)| {
            vec![Action::Publish { content, tie: Tie::Untied }, gap, Action::Deploy { source: Source::Inline(content), lag }]
        }),
        1 => (commit(), select(vec![Action::Hold, ROLL_BACK]), 0..PODS).prop_map(|(it, undo, pod)| {
            vec![lagging(it, 0), wait(4), undo, wait(6), Action::LoadFile { pod, content: None }, wait(6)]
        }),
        1 => content().prop_map(|content| vec![ROLL_BACK, Action::Patch { content }]),
        24 => users_action().prop_map(|action| vec![action]),
    ]
}

fn users_action() -> impl Strategy<Value = Action> {
    let source = prop_oneof![3 => commit().prop_map(Source::Commit), 1 => content().prop_map(Source::Inline)];
    let guard = select(vec![Level::Off, Level::Warn, Level::Refuse, Level::Auto, Level::Canary, Level::Canary]);
    prop_oneof![
        10 => (content(), tie()).prop_map(|(content, tie)| Action::Publish { content, tie }),
        3 => (content(), tie(), guard).prop_map(|(content, tie, guard)| Action::PublishGuarded { content, tie, guard }),
        1 => content().prop_map(|content| Action::Patch { content }),
        8 => (source, lag()).prop_map(|(source, lag)| Action::Deploy { source, lag }),
        5 => (prop::option::weighted(0.3, 0..4usize), prop::bool::weighted(0.8))
            .prop_map(|(to, by_ops)| Action::RollBack { to, by_ops }),
        1 => content().prop_map(|undoes| Action::RollBackAhead { undoes }),
        5 => select(vec![Action::Hold, Action::Release, Action::Release]),
        2 => select(vec![Action::Replay { letter: 0 }, Action::Replay { letter: 1 }, Action::Force { letter: 0 }]),
        2 => Just(Action::EditSpec),
        2 => prop_oneof![1 => Just(Action::DeleteDecofile), 3 => lag().prop_map(|lag| Action::RemakeDecofile { lag })],
        2 => (0..PODS, prop::option::of(0..4u8)).prop_map(|(pod, content)| Action::LoadFile { pod, content }),
        2 => (0..PODS).prop_map(|pod| Action::RestartPod { pod }),
        3 => Just(Action::Sweep),
        1 => select(vec![Action::Expire, Action::WaitTwoDays]),
    ]
}

fn trouble() -> impl Strategy<Value = Action> {
    let behaviors = [
        Behavior::Healthy,
        Behavior::Healthy,
        Behavior::Slow,
        Behavior::Hang,
        Behavior::AppliesLate,
        Behavior::BreaksThenApplies,
        Behavior::Ignores,
        Behavior::Tokenless,
    ];
    let behavior =
        prop_oneof![2 => select(behaviors.to_vec()), 1 => select(vec![429, 500, 404]).prop_map(Behavior::Status)];
    let outage = select(vec![
        Outage::Down,
        Outage::Throttled,
        Outage::PodsForbidden,
        Outage::WritesFail,
        Outage::CopyUnreadable,
    ]);
    let store = select(vec![Store::Results, Store::Letters, Store::Versions, Store::Versions]);
    prop_oneof![
        1 => select(vec![Action::PublishInvalid, Action::ReplaceConsumer]),
        1 => (content(), tie(), 0..200u64)
            .prop_map(|(content, tie, seconds)| Action::PublishUnavailable { content, tie, seconds }),
        6 => (0..PODS, behavior).prop_map(|(pod, behavior)| Action::SetPod { pod, behavior }),
        1 => (0..PODS).prop_map(|pod| Action::ReplacePod { pod }),
        2 => (outage, 0..150u64).prop_map(|(outage, seconds)| Action::Kubernetes { outage, seconds }),
        2 => (store, 0..150u64).prop_map(|(store, seconds)| Action::Fill { store, seconds }),
        9 => (0..30u32, fault()).prop_map(|(after, fault)| Action::Arm { after, fault }),
    ]
}

fn loss() -> impl Strategy<Value = Action> {
    select(vec![Action::BackUp, Action::BackUp, Action::Restore, Action::LoseRecord])
}

fn fault() -> impl Strategy<Value = Fault> {
    prop_oneof![
        3 => Just(Fault::Crash),
        3 => Just(Fault::LoseAnswer),
        1 => Just(Fault::LoseRequest),
        2 => (0..4500u64).prop_map(|millis| Fault::Delay { millis }),
        2 => (1..70u64).prop_map(|seconds| Fault::Freeze { seconds }),
        2 => prop_oneof![Just(0), 0..25_000u64].prop_map(|millis| Fault::Stop { millis }),
        1 => Just(Fault::Reconnect),
        2 => (1..30u64).prop_map(|seconds| Fault::CutOff { seconds }),
    ]
}
