//! Migrating the head of a record that release 0.1 or 0.2 stored.
//!
//! Those releases kept the newest event, and wanted it only while the Decofile stood for it. That cannot be told from
//! the record alone, so the record keeps their rule until a worker has looked at the Decofile once.

use crate::domain::site::decofile::{Decofile, DecofileIdentity};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inherited {
    /// The state of the Decofile in which the head itself was wanted. `None` if the head had been given up for good.
    pub own: Option<Standing>,
    /// The states of the Decofile in which a hold, a stopped event or a canary kept the head wanted all the same.
    pub kept_by: Vec<Standing>,
}

/// Release 0.2 kept no bytes of a head that was equal by value to the stored copy, and sent that copy in its place.
#[derive(Clone, Debug, PartialEq)]
pub struct EqualCopy {
    /// The head's revision.
    pub revision: String,
    /// The state of the Decofile in which its stored copy is the one that was compared.
    pub standing: Standing,
}

impl EqualCopy {
    pub fn stands_in_for(&self, revision: &str, decofile: &Decofile) -> bool {
        self.revision == revision && self.standing.holds_for(decofile) && !decofile.stored_commit_lags()
    }
}

/// A state of the Decofile.
#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    /// The Decofile names this commit or, where the two cannot be compared, still has the spec that the event met.
    Event { commit: String, identity: DecofileIdentity },
    /// The Decofile has this [`Decofile::fingerprint`].
    StoredCopy(u64),
    /// The Decofile has this deployment id.
    Held(String),
}

impl Standing {
    fn holds_for(&self, decofile: &Decofile) -> bool {
        match self {
            Self::Event { commit, identity } => decofile
                .names(commit)
                .unwrap_or(identity.uid == decofile.uid && identity.generation == Some(decofile.generation)),
            Self::StoredCopy(fingerprint) => *fingerprint == decofile.fingerprint(),
            Self::Held(deployment_id) => *deployment_id == decofile.deployment_id,
        }
    }
}

impl Inherited {
    pub fn was_wanted(&self, decofile: &Decofile) -> bool {
        self.own.iter().chain(&self.kept_by).any(|standing| standing.holds_for(decofile))
    }

    /// Whether only a hold has kept the Decofile's present content off the pods, so that a release should judge it.
    pub fn has_held_deploy(&self, decofile: &Decofile) -> bool {
        let mut standing = self.own.iter().chain(&self.kept_by).filter(|standing| standing.holds_for(decofile));
        standing.all(|standing| matches!(standing, Standing::Held(_)))
    }
}
