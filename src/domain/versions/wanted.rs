//! The one place that says what a site's pods should serve, and whether they are sent it.

use super::version::VersionCause;
use crate::domain::{
    policy::Policy,
    record::{Record, head::Head},
    site::{condition::observed_condition, decofile::Decofile},
    time::Millis,
};

/// What is done about a target's newest version.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wanted {
    /// Pods that lack the version are sent it.
    Sent,
    /// Pods that lack the version are only shown as stale.
    Compared(Unsent),
    /// The version is out of date, and the stored copy must be found anew. The record has been restored from a backup,
    /// or an earlier release left it with a head that the Decofile had moved on from.
    Outdated,
}

/// Why a version is not sent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unsent {
    /// The version was found, and pods may have better content that these workers know nothing of.
    OnlyWatched,
    /// The version is a deploy, and `--follow-decofiles` is off.
    NotFollowed,
    /// `--catch-up` is over. The pods that were there before that are still owed the version.
    PastCatchUp,
    /// The Decofile asks for content that has not been judged, and pods that have it may be right.
    Paused { until: Millis },
}

/// `head` is the newest version of `record`.
pub fn wanted(
    head: &Head,
    record: &Record,
    decofile: &Decofile,
    (policy, condition_type): (&Policy, &str),
    now: Millis,
) -> Wanted {
    if is_outdated(head, record, decofile, condition_type) {
        return Wanted::Outdated;
    }
    if !head.has_result() {
        return Wanted::Sent;
    }
    let unsent = match head.version.cause {
        VersionCause::Found if record.is_only_watched() => Some(Unsent::OnlyWatched),
        VersionCause::Deploy if !policy.follow_decofiles => Some(Unsent::NotFollowed),
        _ => match pause_ends_at(head, record, decofile, policy).filter(|until| now < *until) {
            Some(until) => Some(Unsent::Paused { until }),
            None => (now >= head.catch_up_until).then_some(Unsent::PastCatchUp),
        },
    };
    unsent.map_or(Wanted::Sent, Wanted::Compared)
}

/// See [`Wanted::Outdated`].
pub fn is_outdated(head: &Head, record: &Record, decofile: &Decofile, condition_type: &str) -> bool {
    let observed = observed_condition(condition_type, &decofile.conditions);
    observed.is_some_and(|observed| observed.successor_of(&head.mark).is_some())
        || record.versions.inherited.as_ref().is_some_and(|inherited| !inherited.was_wanted(decofile))
}

/// Until when repairs pause, if the Decofile asks for content that has not been judged.
pub fn pause_ends_at(head: &Head, record: &Record, decofile: &Decofile, policy: &Policy) -> Option<Millis> {
    let (versions, gate) = (&record.versions, &record.gate);
    // A hold freezes the pods whatever the Decofile says, and so does a wave that has yet to begin here.
    if gate.holds.is_on(decofile) || gate.awaited_wave.is_some() {
        return None;
    }
    if let Some(copy) = versions.waiting_deploy() {
        return Some(copy.due_at() + policy.decofile_wait);
    }
    let is_judged = versions.has_met_source(head.source, decofile.source(), decofile.github_commit());
    decofile.changed_at().filter(|_| !is_judged).map(|at| at + policy.decofile_wait)
}
