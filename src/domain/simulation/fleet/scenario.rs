//! What can happen to a fleet, and scenarios of that.

use proptest::{prelude::*, sample::select};

use super::CLUSTERS;
use crate::domain::simulation::scenario::{EVERY_FAULT, Fault};

/// Which clusters have the site.
pub type Placement = [bool; CLUSTERS.len()];
/// Each cluster's wave, counted from 0 and without gaps.
pub type WaveOf = [usize; CLUSTERS.len()];

/// Each publish has content of its own. `back` counts the publishes from the newest.
#[derive(Clone, Copy, Debug)]
pub enum FleetAction {
    Wait {
        millis: u64,
    },
    /// A publish without waves has a canary too.
    Publish {
        waves: Option<(WaveOf, u64)>,
    },
    /// From now on, the pages of that publish's content fail in this cluster.
    BreakPages {
        cluster: usize,
        back: usize,
    },
    /// The admin gives every Decofile the newest publish's content, if that has waves.
    UpdateDecofiles,
    /// Ops end the wait for this many waves of the newest publish.
    Promote {
        waves: usize,
    },
    RollBack {
        back: usize,
    },
    /// Ops replay the cluster's newest open letter.
    Replay {
        cluster: usize,
        force: bool,
    },
    HoldAll {
        seconds: Option<u64>,
    },
    ReleaseAll,
    RestartPod {
        cluster: usize,
        pod: usize,
    },
    Arm {
        cluster: usize,
        after: u32,
        fault: Fault,
    },
}

const PUBLISH: FleetAction = FleetAction::Publish { waves: None };

pub const fn rollout(wave_of: WaveOf, bake_seconds: u64) -> FleetAction {
    FleetAction::Publish { waves: Some((wave_of, bake_seconds * 1000)) }
}

const fn wait(seconds: u64) -> FleetAction {
    FleetAction::Wait { millis: seconds * 1000 }
}

const fn breaks(cluster: usize) -> FleetAction {
    FleetAction::BreakPages { cluster, back: 0 }
}

pub fn typical() -> Vec<Vec<FleetAction>> {
    let hold = FleetAction::HoldAll { seconds: Some(20) };
    vec![
        vec![rollout([0, 1, 2], 2), wait(20)],
        vec![rollout([0, 1, 1], 5), breaks(0), wait(20)],
        vec![rollout([0, 1, 2], 3), wait(7), breaks(1), wait(20)],
        vec![rollout([0, 1, 1], 8), wait(3), PUBLISH, wait(20)],
        vec![PUBLISH, breaks(2), wait(20)],
        vec![rollout([0, 1, 1], 10), FleetAction::UpdateDecofiles, wait(20)],
        vec![hold, rollout([0, 0, 1], 2), wait(40)],
    ]
}

pub fn random() -> impl Strategy<Value = (Placement, Vec<FleetAction>)> {
    let placement = prop_oneof![4 => Just([true; 3]), 1 => select(vec![[false, true, true], [true, false, true], [false, false, true]])];
    let calm = || prop_oneof![3 => users_action(), 2 => pause()];
    let troubled = prop_oneof![3 => calm(), 1 => trouble()];
    (placement, prop_oneof![prop::collection::vec(calm(), 0..20), prop::collection::vec(troubled, 0..28)])
}

fn cluster() -> impl Strategy<Value = usize> {
    0..CLUSTERS.len()
}

fn pause() -> impl Strategy<Value = FleetAction> {
    prop_oneof![0..50u64, 0..3000u64, 0..8000u64, 0..40_000u64].prop_map(|millis| FleetAction::Wait { millis })
}

fn users_action() -> impl Strategy<Value = FleetAction> {
    let waves = select(vec![[0, 1, 2], [0, 1, 1], [0, 0, 1], [1, 0, 1], [2, 1, 0]]);
    prop_oneof![
        5 => (waves, select(vec![0, 5, 20])).prop_map(|(waves, seconds)| rollout(waves, seconds)),
        4 => Just(PUBLISH),
        4 => (cluster(), select(vec![0, 0, 1])).prop_map(|(cluster, back)| FleetAction::BreakPages { cluster, back }),
        1 => Just(FleetAction::UpdateDecofiles),
        1 => (1..3usize).prop_map(|waves| FleetAction::Promote { waves }),
        1 => (1..3usize).prop_map(|back| FleetAction::RollBack { back }),
        2 => (cluster(), prop::bool::weighted(0.3)).prop_map(|(cluster, force)| FleetAction::Replay { cluster, force }),
        1 => prop::option::of(1..60u64).prop_map(|seconds| FleetAction::HoldAll { seconds }),
        1 => Just(FleetAction::ReleaseAll),
    ]
}

fn trouble() -> impl Strategy<Value = FleetAction> {
    let away = select(vec![10, 60, 200]).prop_map(|seconds| Fault::Away { seconds });
    let fault = prop_oneof![2 => select(EVERY_FAULT.to_vec()), 1 => away];
    prop_oneof![
        5 => (cluster(), 0..120u32, fault).prop_map(|(cluster, after, fault)| FleetAction::Arm { cluster, after, fault }),
        1 => (cluster(), 0..3usize).prop_map(|(cluster, pod)| FleetAction::RestartPod { cluster, pod }),
    ]
}
