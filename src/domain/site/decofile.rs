//! The Decofile resource.

use std::time::Duration;

use super::commit;
use crate::domain::{fingerprint, time::Millis};

/// An admin updates the Decofile and publishes within this long of each other, in either order.
pub const SAME_CHANGE: Duration = Duration::from_secs(5);

/// How long an event waits for its deleted Decofile to be created again.
pub const DELETION_GRACE: Duration = Duration::from_secs(5);

/// Where the operator keeps the content that new pods boot from.
#[derive(Clone, Debug, PartialEq)]
pub enum Storage {
    ConfigMap {
        name: String,
    },
    Url {
        url: Option<String>,
        sha256: Option<String>,
    },
    /// `tanstack-kv`: the site has no pods to notify.
    Podless,
}

#[derive(Clone, Debug)]
pub struct Decofile {
    pub uid: String,
    pub generation: i64,
    pub resource_version: String,
    pub deployment_id: String,
    /// The commit that the spec names.
    pub commit: Option<String>,
    /// The commit that the operator last stored.
    pub stored_commit: Option<String>,
    /// The operator's `lastUpdated`. It only shows that the stored copy may have changed.
    pub stored_at: Option<String>,
    pub storage: Storage,
    /// The spec holds the content itself.
    pub is_inline: bool,
    pub created_at: Option<Millis>,
    pub spec_changed_at: Option<Millis>,
    /// The conditions are kept whole, because a patch must write the other writers' conditions back as they are.
    pub conditions: Vec<serde_json::Value>,
}

/// The Decofile that an event was checked against, so that a later change to it can be noticed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DecofileIdentity {
    /// Empty until the event has been checked against a Decofile.
    pub uid: String,
    /// The Decofile's generation when it first named the event's commit. `None` until it does.
    pub generation: Option<i64>,
}

/// One state of one Decofile's spec.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spec {
    /// A fingerprint of the Decofile's UID. It is short because a record holds many specs.
    pub decofile: u32,
    pub generation: i64,
}

impl Spec {
    fn new(uid: &str, generation: i64) -> Self {
        Self { decofile: fingerprint([uid]) as u32, generation }
    }

    pub fn is_at_or_before(self, other: Self) -> bool {
        self.decofile == other.decofile && self.generation <= other.generation
    }
}

impl DecofileIdentity {
    pub fn spec(&self) -> Option<Spec> {
        self.generation.map(|generation| Spec::new(&self.uid, generation))
    }
}

/// The [`Decofile::source`] of any Decofile whose stored copy is made from `commit`.
pub fn source_of_commit(commit: &str) -> u64 {
    fingerprint([commit])
}

impl Decofile {
    /// The commit that the stored copy is made from. An inline source has none.
    pub fn github_commit(&self) -> Option<&str> {
        self.commit.as_deref().filter(|_| !self.is_inline)
    }

    pub fn spec(&self) -> Spec {
        Spec::new(&self.uid, self.generation)
    }

    /// A fingerprint that changes when the spec may ask for other content. For an inline source, that is any change of
    /// the spec.
    pub fn source(&self) -> u64 {
        if self.is_inline {
            fingerprint([&*self.uid, &self.generation.to_string()])
        } else {
            fingerprint(self.commit.as_deref())
        }
    }

    /// When the spec came to be as it is.
    pub fn changed_at(&self) -> Option<Millis> {
        // `spec_changed_at` also moves when the spec's writer sets a label, so it counts only after the first
        // generation.
        self.spec_changed_at.filter(|_| self.generation > 1).or(self.created_at)
    }

    /// Whether the spec names `commit`. `None` when the two cannot be compared.
    pub fn names(&self, commit: &str) -> Option<bool> {
        commit::matches(self.commit.as_deref(), commit)
    }

    /// Whether the operator has yet to store the commit that the spec names. An inline source has none, and only a
    /// comparison by value shows whether its copy is current.
    pub fn stored_commit_lags(&self) -> bool {
        match (self.github_commit(), &self.stored_commit) {
            (None, _) => false,
            (Some(named), Some(stored)) => !commit::same(named, stored),
            // The operator writes `stored_commit` late. While the spec has never changed, any copy is of its commit.
            (Some(_), None) => self.generation > 1,
        }
    }

    /// Whether the stored copy may be of another commit than an event for `commit` asks for.
    pub fn stores_another(&self, commit: &str) -> bool {
        match self.names(commit) {
            Some(_) => !self.stored_commit.as_deref().is_some_and(|stored| commit::same(stored, commit)),
            None => self.stored_commit_lags(),
        }
    }

    /// A fingerprint that changes with the spec and with the stored copy, and not with conditions.
    pub fn fingerprint(&self) -> u64 {
        let rest = format!("{} {:?} {:?} {:?}", self.generation, self.stored_commit, self.stored_at, self.storage);
        fingerprint([&*self.uid, &rest])
    }

    /// How an event for `commit` remembers this Decofile.
    pub fn identity(&self, commit: &str) -> DecofileIdentity {
        DecofileIdentity {
            uid: self.uid.clone(),
            generation: (self.names(commit) == Some(true)).then_some(self.generation),
        }
    }
}
