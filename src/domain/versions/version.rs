//! One entry of the list of what a site has been meant to serve.

use crate::domain::{
    event::{Event, order::Order},
    record::sync::ValueHash,
    time::Millis,
};

/// How a version came about.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum VersionCause {
    /// The site had no version, and this was its stored copy.
    Found,
    Publish,
    /// The stored copy changed, and no event claimed the change.
    Deploy,
    Rollback,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Version {
    /// Rises with each version of a target. It follows the clock, so it goes on rising after a record has been lost.
    pub number: u64,
    /// The number of the version under this one on the stack. See [`super::stack`].
    pub below: Option<u64>,
    pub cause: VersionCause,
    /// When the version became wanted.
    pub at: Millis,
    pub revision: String,
    /// `None` only for a version that an earlier release made, until its content has been read.
    pub value: Option<ValueHash>,
    pub commit: String,
    pub changed_blocks: Option<u32>,
    /// `None` for a deploy, for what was found, and for what a withdrawal has brought back.
    pub publish: Option<Publication>,
    /// No failure of the version's publish withdraws it: ops have forced it, or pods had long served the same content.
    pub is_proven: bool,
    /// Why the version was struck from the stack, if it was.
    pub withdrawn: Option<String>,
    /// Set if the version has brought back the one under a version that was withdrawn.
    pub withdrawal: Option<Box<Withdrawal>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Withdrawal {
    /// The revision that was withdrawn.
    pub undoes: String,
    /// Which publish was withdrawn, and why.
    pub message: String,
    /// Where the content is that was brought back.
    pub restored: ContentAddress,
    /// The [`Version::unproven_publish`] of the version that was brought back.
    pub unproven_publish: Option<Order>,
}

/// What a version remembers of the event that made it.
#[derive(Clone, Debug, PartialEq)]
pub struct Publication {
    pub order: Order,
    pub stored_at: Millis,
    pub id: String,
    pub author: String,
    pub note: String,
    pub rollback: Option<Rollback>,
}

/// What a rollback event says about itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rollback {
    /// The revision that is brought back.
    pub restores: String,
    /// The revision that is taken away. Empty if the publisher could not tell.
    pub undoes: String,
    pub undoes_value: Option<ValueHash>,
    /// The publisher chose what to restore, so the rollback applies whatever a cluster has.
    pub is_chosen: bool,
}

/// Enough to find some content again: in the store of versions or, until it is there, in its event.
#[derive(Clone, Debug, PartialEq)]
pub struct ContentAddress {
    pub revision: String,
    /// The event's sequence, and when it was stored. In a recreated stream, the sequence alone names another event.
    pub event: Option<(u64, Millis)>,
}

impl Version {
    /// The version that `event` would make. [`super::Versions::add`] gives it its number, time and place.
    pub fn of(event: &Event) -> Self {
        let details = &event.details;
        let publish = Publication {
            order: event.rank.order,
            stored_at: event.published_at,
            id: event.id.clone(),
            author: details.author.clone(),
            note: details.note.clone(),
            rollback: details.rollback.clone(),
        };
        Self {
            number: 0,
            below: None,
            cause: if details.rollback.is_some() { VersionCause::Rollback } else { VersionCause::Publish },
            at: event.published_at,
            revision: event.revision.clone(),
            value: event.value,
            commit: event.any_commit().into(),
            changed_blocks: details.changed_blocks,
            publish: Some(publish),
            is_proven: details.is_forced,
            withdrawn: None,
            withdrawal: None,
        }
    }

    /// Fills in what an earlier release's head lacked, from another copy of the same version.
    pub fn learn_from(&mut self, other: &Self) {
        (self.value, self.below) = (self.value.or(other.value), self.below.or(other.below));
    }

    /// The publish whose failure, in any cluster, withdraws this version.
    pub fn unproven_publish(&self) -> Option<Order> {
        match &self.withdrawal {
            Some(withdrawal) => withdrawal.unproven_publish,
            None => self.publish.as_ref().map(|publish| publish.order).filter(|_| !self.is_proven),
        }
    }

    pub fn address(&self) -> ContentAddress {
        if let Some(withdrawal) = &self.withdrawal {
            return withdrawal.restored.clone();
        }
        let event = self.publish.as_ref().map(|publish| (publish.order.sequence, publish.stored_at));
        ContentAddress { revision: self.revision.clone(), event }
    }

    /// Whether this version's content is equal by value to the content with this revision and value.
    pub fn has_content(&self, revision: &str, value: Option<ValueHash>) -> bool {
        self.revision == revision || (value.is_some() && self.value == value)
    }
}
