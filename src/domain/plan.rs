//! Which pods are sent the head now.

use std::collections::BTreeMap;

use super::{
    pod::Pod,
    progress::PodProgress,
    record::Head,
    time::{Millis, earliest},
};

#[derive(Debug, Default)]
pub struct Plan {
    /// Indexes of pods. Those that failed last time come last, so that they cannot crowd out the others.
    pub send: Vec<usize>,
    /// A retry is due, and the pods must be resolved afresh for it: addresses are reused.
    pub look_again: bool,
    pub wake_at: Option<Millis>,
}

/// `pods` were resolved at `seen`. A pod that is `busy` has a request in flight, and gets no second one.
pub fn plan(
    head: &Head,
    pods: &[Pod],
    progress: &BTreeMap<String, PodProgress>,
    busy: impl Fn(&Pod) -> bool,
    seen: Millis,
    now: Millis,
) -> Plan {
    let mut plan = Plan::default();
    let mut troubled = Vec::new();
    for (index, pod) in pods.iter().enumerate().filter(|(_, pod)| !busy(pod)) {
        let Some(lane) = progress.get(&pod.uid) else { continue };
        match lane.due(pod, head, now) {
            Some(due) if due <= seen && lane.failures_in_a_row > 0 => troubled.push(index),
            Some(due) if due <= seen => plan.send.push(index),
            Some(due) if due <= now => plan.look_again = true,
            later => plan.wake_at = earliest(plan.wake_at, later),
        }
    }
    plan.send.extend(troubled);
    plan
}
