//! Which pods are sent the head now, and which are looked at first.

use super::{
    Record,
    head::Head,
    progress::{Need, PodProgress},
    sync::RevisionKey,
};
use crate::domain::{
    site::pod::Pod,
    time::{Millis, earliest},
};

#[derive(Debug, Default)]
pub struct Plan {
    /// The indexes of the pods to send to. Pods that failed last time come last, so that they cannot crowd out the
    /// others.
    pub send: Vec<usize>,
    /// The indexes of the pods to ask for their revision or, where a revision is given, for its content.
    pub inspect: Vec<(usize, Option<RevisionKey>)>,
    /// A retry is due, and the pods must be listed again first, because addresses are reused.
    pub needs_lookup: bool,
    /// When the next retry is due.
    pub wake_at: Option<Millis>,
}

/// What may be done with one pod.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// The pod has a request in flight and gets no second one, or a canary is using it.
    None,
    Compare,
    Send,
}

/// The listing of `pods` began at `listed_at`.
pub fn plan(
    head: &Head,
    pods: &[Pod],
    record: &Record,
    access: impl Fn(&Pod, &PodProgress) -> Access,
    listed_at: Millis,
    now: Millis,
) -> Plan {
    let mut plan = Plan::default();
    let mut failing = Vec::new();
    for (index, pod) in pods.iter().enumerate() {
        let Some(pod_progress) = record.progress.get(&pod.uid) else { continue };
        let Some((need, due)) = pod_progress.need(pod, head, record.retries_end(head, &pod.uid), now) else { continue };
        let access = access(pod, pod_progress);
        match need {
            _ if access == Access::None => {}
            Need::Content if access == Access::Compare => {}
            _ if due > now => plan.wake_at = earliest(plan.wake_at, Some(due)),
            _ if due > listed_at => plan.needs_lookup = true,
            Need::Question => plan.inspect.push((index, None)),
            Need::Comparison(revision) => plan.inspect.push((index, Some(revision))),
            Need::Content if pod_progress.failures_in_a_row > 0 => failing.push(index),
            Need::Content => plan.send.push(index),
        }
    }
    plan.send.extend(failing);
    plan
}
