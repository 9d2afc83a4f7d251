//! What can happen in a scenario.

use proptest::{prelude::*, sample::select};

use super::{
    guard::{BREAKS_PAGES, HAS_FINDING},
    kubernetes::Outage,
    pods::Behavior,
};
use crate::domain::gate::guard::Guard;

#[derive(Clone, Copy, Debug)]
pub enum Action {
    Wait {
        millis: u64,
    },
    Publish {
        content: u8,
        commit: Option<u8>,
    },
    PublishGuarded {
        content: u8,
        commit: Option<u8>,
        guard: Guard,
    },
    /// Ops publish through any hold, past the guard.
    RollBack {
        content: u8,
    },
    Hold,
    Release,
    /// Workers that start on the target from now on have this `--guard`.
    GuardCopies {
        guard: Guard,
    },
    StoreCopy {
        content: u8,
    },
    PublishInvalid,
    /// Its object cannot be read for this long.
    PublishUnavailable {
        content: u8,
        seconds: u64,
    },
    /// Asks for the replay of an open letter, counted from the newest.
    Replay {
        letter: usize,
    },
    /// The same, past the guard.
    Force {
        letter: usize,
    },
    /// The Decofile changes, and is created if it is missing.
    Deploy {
        commit: Option<u8>,
    },
    DeleteDecofile,
    SetPod {
        pod: usize,
        behavior: Behavior,
    },
    /// The pod's file watcher loads this content.
    LoadFile {
        pod: usize,
        content: u8,
    },
    Sweep,
    /// A worker finds that no event has claimed the Decofile's last change.
    Follow,
    BackUp,
    /// NATS goes back to the last backup, if there is one.
    Restore,
    LoseRecord,
    /// It boots from the stored copy.
    RestartPod {
        pod: usize,
    },
    ReplacePod {
        pod: usize,
    },
    Kubernetes {
        outage: Outage,
        seconds: u64,
    },
    /// The dead-letter stream, or else the result stream, takes nothing for this long.
    FillStream {
        letters: bool,
        seconds: u64,
    },
    /// The consumer is deleted, and its replacement starts again at the oldest unacknowledged event.
    ReplaceConsumer,
    /// The fault strikes whichever worker makes the request that follows this many more.
    Arm {
        after: u32,
        fault: Fault,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The request takes effect, and the worker dies before it hears of that.
    Crash,
    /// The request takes effect, and its answer is lost.
    LoseAnswer,
    LoseRequest,
    Delay {
        millis: u64,
    },
    /// The worker stands still, just before the request leaves it.
    Freeze {
        seconds: u64,
    },
    /// The same, and the others see its connection close, although it lives on and is not told.
    CutOff {
        seconds: u64,
    },
    /// SIGTERM, with this long to drain.
    Stop {
        millis: u64,
    },
    Reconnect,
}

pub const EVERY_FAULT: [Fault; 9] = [
    Fault::Crash,
    Fault::LoseAnswer,
    Fault::LoseRequest,
    Fault::Delay { millis: 4000 },
    Fault::Freeze { seconds: 45 },
    Fault::CutOff { seconds: 3 },
    Fault::Stop { millis: 0 },
    Fault::Stop { millis: 25_000 },
    Fault::Reconnect,
];

/// Between them these reach every kind of effect.
pub fn typical() -> Vec<Vec<Action>> {
    use Action::*;
    let publish = |content| Publish { content, commit: None };
    let wait = |seconds: u64| Wait { millis: seconds * 1000 };
    let pod = |behavior| SetPod { pod: 0, behavior };
    vec![
        vec![publish(0), Wait { millis: 10 }, publish(1), wait(1), publish(2), wait(1), RestartPod { pod: 1 }, wait(1)],
        vec![pod(Behavior::Tokenless), publish(0), wait(1), ReplacePod { pod: 0 }, Replay { letter: 0 }, wait(1)],
        vec![pod(Behavior::Status(404)), publish(0), wait(1), pod(Behavior::Healthy), publish(1), wait(1)],
        vec![
            pod(Behavior::Tokenless),
            FillStream { letters: true, seconds: 5 },
            publish(0),
            wait(1),
            publish(1),
            wait(1),
        ],
        vec![publish(1), wait(1), LoadFile { pod: 0, content: 2 }, LoadFile { pod: 1, content: 1 }, Sweep, wait(1)],
        vec![publish(2), wait(1), Deploy { commit: Some(1) }, Follow, wait(1)],
        vec![
            Deploy { commit: Some(0) },
            Publish { content: 2, commit: Some(0) },
            wait(1),
            Deploy { commit: Some(1) },
            RestartPod { pod: 1 },
            wait(1),
            Deploy { commit: Some(0) },
            wait(2000),
        ],
        vec![
            Kubernetes { outage: Outage::Down, seconds: 8 },
            publish(1),
            wait(7),
            Deploy { commit: Some(1) },
            wait(20),
        ],
        vec![pod(Behavior::AppliesLate), publish(0), wait(1), pod(Behavior::Healthy), publish(1), wait(40)],
        vec![pod(Behavior::Slow), publish(0), wait(1), pod(Behavior::Healthy), publish(1), wait(10)],
        vec![
            DeleteDecofile,
            publish(0),
            wait(40),
            Deploy { commit: None },
            Replay { letter: 0 },
            PublishInvalid,
            wait(1),
        ],
        vec![
            pod(Behavior::Status(429)),
            publish(0),
            wait(1),
            Deploy { commit: Some(0) },
            wait(1),
            ReplaceConsumer,
            wait(1),
        ],
    ]
}

pub fn any() -> impl Strategy<Value = Vec<Action>> {
    let with_guards = prop_oneof![4 => action(), 1 => guard_action()];
    prop_oneof![prop::collection::vec(action(), 0..40), prop::collection::vec(with_guards, 0..40)]
}

fn guard_action() -> impl Strategy<Value = Action> {
    let (content, commit) = (select(vec![0, 1, 2, HAS_FINDING, BREAKS_PAGES]), prop::option::weighted(0.3, 0..2u8));
    let strict = || select(vec![Guard::Refuse, Guard::Canary, Guard::Canary]);
    prop_oneof![
     12 => (content, commit, strict()).prop_map(|(content, commit, guard)| Action::PublishGuarded { content, commit, guard }),
     6 => select(vec![Action::Hold, Action::Release]),
     2 => (0..3u8).prop_map(|content| Action::RollBack { content }),
     1 => Just(Action::Force { letter: 0 }),
     1 => strict().prop_map(|guard| Action::GuardCopies { guard }),
     1 => select(vec![HAS_FINDING, BREAKS_PAGES]).prop_map(|content| Action::StoreCopy { content }),
    ]
}

fn action() -> impl Strategy<Value = Action> {
    let (content, pod) = (|| 0..3u8, || 0..super::pods::PODS);
    let commit = || prop::option::weighted(0.4, 0..2u8);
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
    let outage = select(vec![Outage::Down, Outage::Throttled, Outage::PodsForbidden, Outage::WritesFail]);
    prop_oneof![
        12 => prop_oneof![0..50u64, 0..3000u64, 0..40_000u64, 0..150_000u64].prop_map(|millis| Action::Wait { millis }),
        10 => (content(), commit()).prop_map(|(content, commit)| Action::Publish { content, commit }),
        1 => Just(Action::PublishInvalid),
        1 => (content(), 0..200u64).prop_map(|(content, seconds)| Action::PublishUnavailable { content, seconds }),
        2 => (0..2usize).prop_map(|letter| Action::Replay { letter }),
        3 => prop::option::weighted(0.6, 0..2u8).prop_map(|commit| Action::Deploy { commit }),
        1 => prop_oneof![Just(Action::DeleteDecofile), Just(Action::ReplaceConsumer)],
        6 => (pod(), behavior).prop_map(|(pod, behavior)| Action::SetPod { pod, behavior }),
        3 => (pod(), content()).prop_map(|(pod, content)| Action::LoadFile { pod, content }),
        3 => Just(Action::Sweep),
        1 => Just(Action::Follow),
        2 => select(vec![Action::BackUp, Action::BackUp, Action::Restore, Action::LoseRecord]),
        1 => pod().prop_map(|pod| Action::RestartPod { pod }),
        1 => pod().prop_map(|pod| Action::ReplacePod { pod }),
        2 => (outage, 0..150u64).prop_map(|(outage, seconds)| Action::Kubernetes { outage, seconds }),
        1 => (prop::bool::ANY, 0..150u64).prop_map(|(letters, seconds)| Action::FillStream { letters, seconds }),
        8 => (0..30u32, fault()).prop_map(|(after, fault)| Action::Arm { after, fault }),
    ]
}

fn fault() -> impl Strategy<Value = Fault> {
    prop_oneof![
        3 => Just(Fault::Crash),
        3 => Just(Fault::LoseAnswer),
        1 => Just(Fault::LoseRequest),
        2 => (0..4500u64).prop_map(|millis| Fault::Delay { millis }),
        2 => (1..70u64).prop_map(|seconds| Fault::Freeze { seconds }),
        2 => prop_oneof![Just(0), 0..25_000u64].prop_map(|millis| Fault::Stop { millis }),
        1 => Just(Fault::Reconnect), 2 => (1..30u64).prop_map(|seconds| Fault::CutOff { seconds }),
    ]
}
