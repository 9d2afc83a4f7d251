//! The records of the activity: who has changed what, and what came of it.

use std::{collections::BTreeMap, sync::Arc};

use super::proto::{ActivityItem, ActivityOutcome, ActivityRecord, Outcome, ResultEvent};
use crate::domain::{
    event::{Event, Origin},
    gate::hold::Hold,
    scope::Scope,
    target::Target,
    time::{Millis, rough},
    versions::version::Version,
};

/// See `ActivityRecord.format`.
pub const FORMAT: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Action {
    Hold,
    Release,
    Rollback,
    /// A publish that passed a hold.
    ThroughHold,
    Promote,
    Replay,
    /// A replay that the guard does not judge.
    Force,
    Discard,
    /// A worker took back a version that had failed in another cluster.
    Withdrawal,
    /// A hold ran out.
    HoldEnded,
    /// A Decofile was deployed under a hold, and is frozen on what it came with.
    Frozen,
    /// The final result of a rollback, a replay or a publish through a hold. This record completes the entry that asked
    /// for the event.
    Result,
    /// A worker closed a letter. This record is not listed as an entry, and is kept for whoever asks about that letter.
    LetterClosed,
    /// A session of the console was signed out. This record is not listed as an entry, and its id names the session.
    SignedOut,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Source {
    Command,
    Console,
    Worker,
    /// A rollback or a replay that only a worker has recorded, as for the admin, who cannot write activity.
    Program,
}

impl ActivityRecord {
    pub fn new(id: &str, action: Action, source: Source, scopes: &[Scope]) -> Self {
        Self {
            format: FORMAT,
            id: id.into(),
            action: action.to_string(),
            source: source.to_string(),
            scopes: scopes.iter().map(Scope::to_string).collect(),
            ..Self::default()
        }
    }

    /// Something that the workers of `cluster` have done. Every worker must work out the same `key`, so that the record
    /// is stored once.
    pub fn by_worker(cluster: &str, action: Action, key: &str, scopes: &[Scope]) -> Self {
        Self {
            cluster: cluster.into(),
            outcome: ActivityOutcome::Done.into(),
            ..Self::new(&format!("{action}:{cluster}:{key}"), action, Source::Worker, scopes)
        }
    }

    /// One entry for each hold in `ended`, with all of its scopes. Every cluster comes to the same entries.
    pub fn holds_ended(ended: Vec<(Scope, Arc<Hold>)>) -> Vec<Self> {
        let mut by_hold = BTreeMap::<_, (Arc<Hold>, Vec<Scope>)>::new();
        for (scope, hold) in ended {
            let key = format!("{}:{}", hold.since.at.0, hold.until.unwrap_or_default().0);
            by_hold.entry(key).or_insert((hold, Vec::new())).1.push(scope);
        }
        let entry = |(key, (hold, scopes)): (String, (Arc<Hold>, Vec<Scope>))| Self {
            author: hold.author.clone(),
            note: hold.note.clone(),
            detail: format!("after {}", rough(hold.until.unwrap_or_default().since(hold.since.at))),
            ..Self::by_worker(
                "",
                Action::HoldEnded,
                &format!("{key}:{}", scopes.first().unwrap_or(&Scope::Fleet)),
                &scopes,
            )
        };
        by_hold.into_iter().map(entry).collect()
    }

    /// `version` is what a redeploy has brought to `target`, although `hold` is on it.
    pub fn frozen(cluster: &str, target: &Target, version: &Version, hold: &Hold) -> Self {
        let scopes = [Scope::Site(target.clone())];
        Self {
            detail: format!("redeployed, and frozen on the revision {:.8} that it came with", version.revision),
            note: hold.message(),
            ..Self::by_worker(cluster, Action::Frozen, &format!("{target}:{}", version.number), &scopes)
        }
    }

    /// `cluster` has struck `version` from the stack. `was_top` says that its pods go back.
    pub fn withdrawal(cluster: &str, target: &Target, version: &Version, was_top: bool) -> Self {
        let scopes = [Scope::Site(target.clone())];
        let pods = if was_top { "pods go back" } else { "pods stay on newer content" };
        Self {
            detail: format!("revision {:.8}, and {pods}", version.revision),
            note: version.withdrawn.clone().unwrap_or_default(),
            ..Self::by_worker(cluster, Action::Withdrawal, &format!("{target}:{}", version.number), &scopes)
        }
    }

    /// `None` unless `result` is the last word on a rollback, a replay or a publish through a hold.
    /// The record's detail names the action that the result ends.
    pub fn of_result(result: &ResultEvent, event: &Event) -> Option<Self> {
        let action = match (result.replay, &result.rollback) {
            // Nobody has asked for the run in which a skipped event reaches a new Decofile.
            _ if !result.is_final() || event.origin == Origin::Skipped => return None,
            (0, None) if event.details.passes_hold => Action::ThroughHold,
            (0, None) => return None,
            (0, Some(_)) => Action::Rollback,
            _ if event.details.is_forced => Action::Force,
            _ => Action::Replay,
        };
        // A replay's result names the author of the publish, and not who asked for the replay.
        let own = |text: &String| if result.replay == 0 { text.clone() } else { String::new() };
        Some(Self {
            author: own(&result.author),
            note: own(&result.note),
            detail: action.to_string(),
            items: vec![ActivityItem { letter: event.letter, ..result.into() }],
            ..Self::by_worker(&result.cluster, Action::Result, &result.rank().to_string(), &[])
        })
    }

    /// `why` completes "a worker closed it, because".
    pub fn of_closing(cluster: &str, target: &Target, (letter, stored_at): (u64, Millis), why: &str) -> Self {
        let item = ActivityItem {
            site: target.to_string(),
            cluster: cluster.into(),
            letter: Some(letter),
            ..ActivityItem::default()
        };
        Self {
            items: vec![item.ended(ActivityOutcome::Done, format!("a worker closed it, because {why}"))],
            ..Self::by_worker(cluster, Action::LetterClosed, &format!("{letter}-{}", stored_at.0), &[])
        }
    }
}

impl ActivityItem {
    pub fn ended(self, outcome: ActivityOutcome, message: impl ToString) -> Self {
        Self { outcome: outcome.into(), message: message.to_string(), ..self }
    }
}

impl From<&ResultEvent> for ActivityItem {
    fn from(result: &ResultEvent) -> Self {
        let (words, message) = (result.outcome().words(), &result.message);
        let (outcome, message) = match (result.outcome(), result.dead_letter) {
            (Outcome::Delivered, _) => (ActivityOutcome::Done, message.clone()),
            (Outcome::DeadLettered, Some(letter)) => {
                (ActivityOutcome::Failed, format!("{}: {message}. It is now letter {letter}", result.reason))
            }
            (Outcome::DeadLettered, None) => (ActivityOutcome::Failed, format!("{}: {message}", result.reason)),
            _ if result.is_final() => (ActivityOutcome::NoEffect, message.clone()),
            _ => (ActivityOutcome::Pending, format!("{words}: {message}")),
        };
        Self {
            site: format!("{}/{}", result.namespace, result.decofile),
            cluster: result.cluster.clone(),
            letter: None,
            sequence: Some(result.sequence),
            replay: result.replay,
            outcome: outcome.into(),
            message,
        }
    }
}

impl ActivityOutcome {
    pub fn words(self) -> &'static str {
        match self {
            Self::Unspecified => "no outcome recorded",
            Self::Done => "done",
            Self::Failed => "failed",
            Self::Pending => "pending",
            Self::TimedOut => "timed out",
            Self::NoEffect => "no effect",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scope_overlaps_what_it_holds_and_what_holds_it() {
        for (one, other, overlaps) in [
            ("*", "shop/a", true),
            ("*", "shop", true),
            ("shop", "shop/a", true),
            ("shop", "shop", true),
            ("shop/a", "shop/a", true),
            ("shop/a", "shop/ab", false),
            ("shop", "shops/a", false),
            ("shop", "shops", false),
        ] {
            let [a, b] = [one, other].map(|text| text.parse::<Scope>().unwrap());
            assert_eq!((a.overlaps(&b), b.overlaps(&a), a.to_string()), (overlaps, overlaps, one.into()), "{other}");
        }
    }
}
