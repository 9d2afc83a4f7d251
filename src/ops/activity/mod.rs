//! Who has changed what, and what came of it.
//!
//! A use case that changes something wraps its work in a [`Recording`]. The workers add the final results of rollbacks
//! and replays, so an outcome is known also when nobody waited for it. A [`Journal`] reads both.

mod entry;
mod journal;
mod recording;

pub use self::{
    entry::{Entry, Filter, closer_of},
    journal::{Journal, read},
    recording::{Actor, Recording},
};
pub use crate::{
    domain::scope::Scope,
    wire::{
        activity::{Action, Source},
        proto::{ActivityItem as Item, ActivityOutcome as Outcome},
    },
};
