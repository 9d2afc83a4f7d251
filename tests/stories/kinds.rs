//! The kinds of step that a run must reach, so that a change to the plots cannot quietly stop testing one.

use super::{
    model::{Cluster, Link, Outcome},
    step::{By, LEADING, Model, Operator, Step, TRAILING},
};

/// Every kind, and whether the step from `before` to `after` is of it.
pub fn of(step: Step, before: &Model, after: &Model) -> Vec<(&'static str, bool)> {
    use Step::*;
    let outcomes = after.outcomes();
    let is_delivered = outcomes.first() == Some(&Outcome::Delivered);
    let anywhere = |holds: &dyn Fn(&Cluster, &Cluster) -> bool| {
        after.now > 1 && before.clusters.iter().zip(&after.clusters).any(|(old, new)| holds(old, new))
    };
    let is_new = |old: &Cluster, new: &Cluster, cause| old.had.len() < new.had.len() && new.wanted().cause == cause;
    let is_refused_as = |kind| {
        outcomes.first() == Some(&Outcome::Refused)
            && before.clusters[LEADING].finding(after.clusters[LEADING].events.last().unwrap().content) == Some(kind)
    };
    let has_new_copy = |old: &Cluster, new: &Cluster| old.copy.1 != new.copy.1;
    let is_unwanted = |cluster: &Cluster| cluster.copy.1 != cluster.wanted().content;
    let is_loaded = matches!(
        step,
        SetCommit { operator: Operator::StoresAndPodLoads, .. }
            | StoreCopy { operator: Operator::StoresAndPodLoads, .. }
    );
    let waiting = |cluster: &Cluster| cluster.waiting().count();
    vec![
        ("publish by the command", matches!(step, Publish { by: By::Command, .. })),
        ("publish by the client", matches!(step, Publish { by: By::Client, .. })),
        ("publish without a commit", matches!(step, Publish { link: Link::None, .. })),
        ("publish just after the Decofile", matches!(step, Publish { just_after: Some(_), .. })),
        ("publish with --for-commit", matches!(step, Publish { link: Link::ForCommit(_), .. })),
        ("publish that waits for its commit", !after.is_held() && outcomes.get(TRAILING) == Some(&Outcome::Waits)),
        ("publish under a hold", after.is_held() && outcomes.contains(&Outcome::Waits)),
        ("--set by the command", is_delivered && matches!(step, Set { by: By::Command, .. })),
        ("patch by the client", is_delivered && matches!(step, Set { by: By::Client, .. })),
        ("--set with --commit", matches!(step, Set { link: Link::Commit(_), .. })),
        ("--set that does nothing", outcomes.is_empty() && matches!(step, Set { .. })),
        ("refusal of a dangling reference", is_refused_as("DanglingReference")),
        ("refusal of what was rolled back", is_refused_as("RestoresRolledBack")),
        ("rollback by the command", is_delivered && matches!(step, Rollback { to: None, by: By::Command, .. })),
        ("rollback by the client", is_delivered && matches!(step, Rollback { to: None, by: By::Client, .. })),
        ("rollback with --to", matches!(step, Rollback { to: Some(_), .. })),
        ("rollback with --hold", is_delivered && matches!(step, Rollback { holds: true, .. })),
        (
            "rollback of what a cluster never had",
            is_delivered && matches!(step, Rollback { .. }) && anywhere(&|old, new| old.had.len() == new.had.len()),
        ),
        ("hold", matches!(step, Hold)),
        ("release of a publish", matches!(step, Release) && anywhere(&|old, new| is_new(old, new, "publish"))),
        ("release of a deploy", matches!(step, Release) && anywhere(&|old, new| is_new(old, new, "deploy"))),
        ("deploy without an event", !matches!(step, Release) && anywhere(&|old, new| is_new(old, new, "deploy"))),
        ("deploy that is stopped", anywhere(&|old, new| !old.has_stopped_deploy && new.has_stopped_deploy)),
        (
            "commit that an event waited for",
            matches!(step, SetCommit { .. }) && anywhere(&|old, new| waiting(new) < waiting(old)),
        ),
        (
            "copy that changes nothing",
            anywhere(&|old, new| has_new_copy(old, new) && is_unwanted(new) && !new.is_held && !new.has_stopped_deploy),
        ),
        ("file watcher undone", is_loaded && anywhere(&|old, new| has_new_copy(old, new) && is_unwanted(new))),
        ("operator that lags", matches!(step, StoreCopy { .. })),
        ("other edit of the spec", matches!(step, EditSpec { .. })),
        ("Decofile made again", matches!(step, MakeAgain { .. })),
        (
            "cold start from another copy",
            matches!(step, ColdStart { cluster } if is_unwanted(&after.clusters[cluster])),
        ),
        ("scale to zero", matches!(step, ScaleToZero { .. })),
        ("stale pod that is only watched", matches!(step, Create { content, pod } if content != pod)),
        ("worker restart", matches!(step, RestartWorker { .. })),
        ("events that expire", matches!(step, ExpireEvents) && anywhere(&|_, new| !new.events.is_empty())),
    ]
}
