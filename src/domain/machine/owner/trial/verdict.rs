//! What a trial comes to, and the words for it.

use crate::domain::{
    event::{
        blocker::Blocker,
        reason::{Cause, Reason},
    },
    gate::{
        Change, Gate,
        canary::CanaryVerdict,
        pages::{Failure, Watch, describe},
        trial_plan::TrialPlan,
    },
    site::{answer::Answer, pod::Pod},
    text::count,
};

pub fn untried(change: &Change, gate: &Gate, why: &str) -> CanaryVerdict {
    gate.pass_untried(change, why)
        .map_or_else(CanaryVerdict::Blocked, |remark| CanaryVerdict::Accepted { remark, pod: None })
}

/// The verdict when no pod could be tried. `refusal` is the name and the answer of the pod that is most likely to take
/// content later.
pub fn without_pod(change: &Change, gate: &Gate, refusal: Option<(String, Answer)>) -> CanaryVerdict {
    let Some((pod, answer @ Answer { cause: Some(cause), .. })) = refusal else {
        return untried(change, gate, "the site has no pod");
    };
    match cause {
        Cause::RateLimited => rate_limited(&pod, answer),
        _ if cause.is_transient() => {
            let message = format!("no pod takes content for a canary just now, such as {pod} ({cause})");
            CanaryVerdict::Blocked(Blocker::new(Reason::NotificationFailed, message))
        }
        // The delivery that follows reports such pods as it does without a canary.
        _ => untried(change, gate, &format!("no pod takes content, such as {pod} ({cause})")),
    }
}

pub fn rate_limited(pod: &str, answer: Answer) -> CanaryVerdict {
    let blocker = Blocker::new(Reason::RateLimited, format!("the canary on {pod} answered 429"));
    CanaryVerdict::Blocked(Blocker { retry_after: answer.retry_after, ..blocker })
}

pub fn undecided(pod: &Pod, why: &str) -> CanaryVerdict {
    let message = format!("the canary on {} decided nothing: {why}", pod.name);
    CanaryVerdict::Blocked(Blocker::new(Reason::CanaryUndecided, message))
}

pub fn failed(pod: &Pod, why: &str) -> CanaryVerdict {
    CanaryVerdict::Failed(format!("the canary failed on {}: {why}", pod.name))
}

/// One pod may die for any reason, so only a second death under the same content fails the canary.
pub fn died(pod: &Pod, change: &Change, gate: &Gate) -> CanaryVerdict {
    match gate.tried_for(change).is_some_and(|tried| tried.deaths > 0) {
        true => failed(pod, "a pod has died under the content for the second time"),
        false => undecided(pod, "the pod died under the content"),
    }
}

pub fn passed(pod: &Pod, watch: &Watch, plan: &TrialPlan) -> CanaryVerdict {
    let outcome = match watch.sound_pages() {
        0 => "had no page that could tell".into(),
        pages => format!("passed with {}", count(pages, "page")),
    };
    let untried = if plan.untried.is_empty() { String::new() } else { format!(", and did not try {}", plan.untried) };
    CanaryVerdict::Accepted {
        remark: format!("the canary on {} {outcome}{untried}", pod.name),
        pod: Some(pod.uid.clone()),
    }
}

/// Blames the content for those `failures` that ended once the pod had the baseline back. `watch` has their pages under
/// the baseline.
pub fn after_way_back(pod: &Pod, failures: &[Failure], watch: &Watch) -> CanaryVerdict {
    let has_recovered = |failure: &Failure| watch.is_sound(&failure.check.view);
    // A page that cannot recover proves nothing while pages that can are still down.
    let all_recovered = failures.iter().filter(|it| it.can_recover()).all(has_recovered);
    let proven: Vec<Failure> = failures.iter().filter(|it| all_recovered || has_recovered(it)).cloned().collect();
    match proven.is_empty() {
        true => undecided(pod, &format!("{}, also with the earlier content back", describe(failures))),
        false => failed(pod, &describe(&proven)),
    }
}
