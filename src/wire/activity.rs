//! The records of the activity: who has changed what, and what came of it.

use std::{fmt, str::FromStr};

use super::proto::{ActivityItem, ActivityOutcome, ActivityRecord, Outcome, ResultEvent};
use crate::domain::target::{Target, is_namespace};

/// See `ActivityRecord.format`.
pub const FORMAT: u32 = 1;
const FLEET: &str = "*";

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
    /// The final result of a rollback or a replay. It completes the entry that asked for the event.
    Result,
    /// A worker closed a letter. It is no entry, and is kept for whoever asks about that letter.
    LetterClosed,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Source {
    Command,
    Console,
    Worker,
    /// A rollback that only a worker has recorded, as for the admin, who cannot write activity.
    Publisher,
}

/// The sites that an entry is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Fleet,
    Namespace(String),
    Site(Target),
}

impl Scope {
    /// Whether some site can be in both scopes.
    pub fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Fleet, _) | (_, Self::Fleet) => true,
            (Self::Namespace(namespace), Self::Site(site)) | (Self::Site(site), Self::Namespace(namespace)) => {
                site.namespace() == namespace
            }
            _ => self == other,
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fleet => f.write_str(FLEET),
            Self::Namespace(namespace) => f.write_str(namespace),
            Self::Site(target) => target.fmt(f),
        }
    }
}

impl FromStr for Scope {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            FLEET => Ok(Self::Fleet),
            _ if is_namespace(text) => Ok(Self::Namespace(text.into())),
            _ => text
                .parse()
                .map(Self::Site)
                .map_err(|_| "write NAMESPACE/NAME or NAMESPACE, in lower-case letters, digits and dashes"),
        }
    }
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

    /// Something that the workers of `cluster` have done. Each of them must come to the same `key` for it.
    pub fn by_worker(cluster: &str, action: Action, key: &str, scopes: &[Scope]) -> Self {
        Self {
            cluster: cluster.into(),
            outcome: ActivityOutcome::Done.into(),
            ..Self::new(&format!("{action}:{cluster}:{key}"), action, Source::Worker, scopes)
        }
    }

    /// `None` unless `result` ends a rollback or a replay.
    pub fn of_result(result: &ResultEvent) -> Option<Self> {
        (result.is_final() && (result.replay > 0 || result.rollback.is_some())).then(|| Self {
            author: result.author.clone(),
            note: result.note.clone(),
            items: vec![result.into()],
            ..Self::by_worker(&result.cluster, Action::Result, &result.rank().to_string(), &[])
        })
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
