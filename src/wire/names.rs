//! Subjects, streams and buckets.

use crate::domain::{event::reason::Reason, target::Target};

/// Only ops may publish under `replay`, so their other requests go there too, with one of these tokens in the place of
/// a cluster's name. No cluster's name can have a `~`.
pub const HOLD: &str = "~hold";
const WIDE_HOLDS: &str = "~holds";
const PROMOTE: &str = "~promote";
const CHANGE: &str = "~change";
const PUBLISH_BY_OPS: &str = "~publish";

#[derive(Clone, Debug)]
pub struct Names {
    prefix: String,
}

/// What a subject of the publish stream asks for. The target is as written, and may name no Decofile.
#[derive(Debug, PartialEq)]
pub enum Route<'a> {
    /// `by_ops` says that the event came on the subject which passes a hold.
    Publish {
        target: &'a str,
        by_ops: bool,
    },
    Hold {
        target: &'a str,
    },
    /// A request to hold or release namespaces, or the fleet.
    WideHold,
    Promote {
        target: &'a str,
    },
    Replay {
        cluster: &'a str,
        target: &'a str,
    },
}

/// What a dead letter's subject says, so that it is known even when the letter cannot be read.
#[derive(Clone, Debug)]
pub struct LetterAddress {
    pub cluster: String,
    pub reason: String,
    pub target: Target,
}

/// Accepts a prefix or a cluster's name: one token, valid in subjects, keys and stream names.
pub fn token(text: &str) -> Result<String, String> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
    if (1..=63).contains(&text.len()) && text.bytes().all(allowed) {
        Ok(text.into())
    } else {
        Err("use 1 to 63 letters, digits, dashes or underscores".into())
    }
}

impl Names {
    pub fn new(prefix: &str) -> Self {
        Self { prefix: prefix.into() }
    }

    /// `<prefix>.<rest>`
    pub fn subject(&self, rest: &str) -> String {
        format!("{}.{rest}", self.prefix)
    }

    /// What follows `<prefix>.<kind>.` in a subject.
    pub fn after<'a>(&self, kind: &str, subject: &'a str) -> Option<&'a str> {
        subject.strip_prefix(&self.prefix)?.strip_prefix('.')?.strip_prefix(kind)?.strip_prefix('.')
    }

    pub fn publish(&self, target: &Target) -> String {
        self.subject(&format!("publish.{}", target.tokens()))
    }

    pub fn replay(&self, cluster: &str, target: &Target) -> String {
        self.subject(&format!("replay.{cluster}.{}", target.tokens()))
    }

    pub fn hold(&self, target: &Target) -> String {
        self.replay(HOLD, target)
    }

    /// All requests about namespaces and the fleet share one subject, so that one read shows whether there is a new one.
    pub fn wide_holds(&self) -> String {
        self.subject(&format!("replay.{WIDE_HOLDS}.wide"))
    }

    pub fn promote(&self, target: &Target) -> String {
        self.replay(PROMOTE, target)
    }

    /// Where ops publish through a hold.
    pub fn publish_by_ops(&self, target: &Target) -> String {
        self.replay(PUBLISH_BY_OPS, target)
    }

    pub fn activity(&self, action: &str) -> String {
        self.subject(&format!("activity.{action}"))
    }

    /// Where the console of release 0.2 recorded its changes.
    pub fn change(&self) -> String {
        self.subject(&format!("replay.{CHANGE}.console"))
    }

    pub fn result(&self, cluster: &str, target: &Target) -> String {
        self.subject(&format!("result.{cluster}.{}", target.tokens()))
    }

    pub fn dead(&self, cluster: &str, reason: Reason, target: &Target) -> String {
        self.subject(&format!("dead.{cluster}.{reason}.{}", target.tokens()))
    }

    /// A filter for dead letters. `None` stands for any.
    pub fn dead_filter(&self, cluster: Option<&str>, reason: Option<&str>, target: Option<&Target>) -> String {
        let target = target.map_or_else(|| ">".into(), Target::tokens);
        self.subject(&format!("dead.{}.{}.{target}", cluster.unwrap_or("*"), reason.unwrap_or("*")))
    }

    pub fn check(&self, cluster: &str, target: &Target) -> String {
        self.subject(&format!("check.{cluster}.{}", target.tokens()))
    }

    pub fn route<'a>(&self, subject: &'a str) -> Option<Route<'a>> {
        if let Some(target) = self.after("publish", subject) {
            return Some(Route::Publish { target, by_ops: false });
        }
        Some(match self.after("replay", subject)?.split_once('.')? {
            (HOLD, target) => Route::Hold { target },
            (WIDE_HOLDS, _) => Route::WideHold,
            (PROMOTE, target) => Route::Promote { target },
            (PUBLISH_BY_OPS, target) => Route::Publish { target, by_ops: true },
            (cluster, target) => Route::Replay { cluster, target },
        })
    }

    pub fn letter_address(&self, subject: &str) -> LetterAddress {
        let mut parts = self.after("dead", subject).unwrap_or("").splitn(3, '.');
        let mut next = || parts.next().unwrap_or("");
        LetterAddress { cluster: next().into(), reason: next().into(), target: Target::lossy(next()) }
    }

    pub fn publish_stream(&self) -> String {
        self.stream("PUBLISH")
    }

    pub fn result_stream(&self) -> String {
        self.stream("RESULT")
    }

    pub fn dead_stream(&self) -> String {
        self.stream("DEAD")
    }

    pub fn activity_stream(&self) -> String {
        self.stream("ACTIVITY")
    }

    fn stream(&self, kind: &str) -> String {
        format!("{}_{kind}", self.prefix.to_ascii_uppercase())
    }

    pub fn consumer(&self, cluster: &str) -> String {
        format!("{}-{cluster}", self.prefix)
    }

    /// The start of the name of each worker's own consumer, which must not start like the name of a cluster's consumer.
    pub fn presence(&self, cluster: &str) -> String {
        format!("{}_worker_{cluster}_", self.prefix)
    }

    pub fn content_bucket(&self) -> String {
        format!("{}-content", self.prefix)
    }

    pub fn letters_bucket(&self) -> String {
        format!("{}-letters", self.prefix)
    }

    pub fn versions_bucket(&self) -> String {
        format!("{}-versions", self.prefix)
    }

    /// The buckets `wanted` and `copies` of release 0.2.
    pub fn old_buckets(&self) -> [String; 2] {
        ["wanted", "copies"].map(|kind| format!("{}-{kind}", self.prefix))
    }

    pub fn state_bucket(&self) -> String {
        format!("{}-state", self.prefix)
    }
}
