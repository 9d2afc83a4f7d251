//! The Decofile resource, and whether it still stands for an event.

use super::commit;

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
    pub storage: Storage,
    /// Kept whole, because a patch must write the other writers' conditions back as they are.
    pub conditions: Vec<serde_json::Value>,
}

/// The Decofile that an event was checked against, so that a later change to it can be noticed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DecofileIdentity {
    /// Empty until the event has been checked against one.
    pub uid: String,
    /// Its generation when it first matched the event. `None` until it does.
    pub generation: Option<i64>,
}

impl DecofileIdentity {
    /// Whether the Decofile matched the event, and has since been deleted or names another commit. Where either has
    /// no commit, any change to the spec counts.
    pub fn moved_on(&self, commit: &str, now: Option<&Decofile>) -> bool {
        let Some(generation) = self.generation else { return false };
        match now.filter(|decofile| decofile.uid == self.uid) {
            None => true,
            Some(decofile) => decofile.names(commit).map_or(decofile.generation != generation, |same| !same),
        }
    }
}

impl Decofile {
    /// Whether the spec names `commit`. `None` when the two cannot be compared.
    pub fn names(&self, commit: &str) -> Option<bool> {
        commit::matches(self.commit.as_deref(), commit)
    }

    /// Whether the stored copy is known to be of another commit than the spec and the event agree on.
    pub fn stores_another(&self, commit: &str) -> bool {
        self.names(commit).is_some()
            && !self.stored_commit.as_deref().is_some_and(|stored| commit::same(stored, commit))
    }

    /// How an event for `commit` remembers this Decofile.
    pub fn identity(&self, commit: &str) -> DecofileIdentity {
        DecofileIdentity {
            uid: self.uid.clone(),
            generation: (self.names(commit) != Some(false)).then_some(self.generation),
        }
    }
}
