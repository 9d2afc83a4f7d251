//! The stack of versions, whose top is wanted. A rollback pops it.
//!
//! The stack is not stored by itself. Each version names the one below it, so the stack is a path through the list of
//! all versions, and a publish changes it without reading that list.

use std::collections::BTreeMap;

use super::version::Version;
use crate::domain::event::Event;

/// Where a new version goes on the stack.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Placement {
    /// It is pushed, or takes the top's place if the two are equal by value.
    OnTop,
    /// The stack is popped down to the version with this number, and the new version is pushed onto that.
    Above(Option<u64>),
}

impl Placement {
    pub(super) fn below(self, new: &Version, top: Option<&Version>) -> Option<u64> {
        match (self, top) {
            (Self::Above(below), _) => below,
            (Self::OnTop, Some(top)) if top.has_content(&new.revision, new.value) => top.below,
            (Self::OnTop, top) => top.map(|top| top.number),
        }
    }
}

/// The stack, from its top down. `versions` may come in any order, and the last of two with one number counts.
pub fn stack<'a>(versions: impl IntoIterator<Item = &'a Version>) -> Vec<&'a Version> {
    let mut by_number: BTreeMap<u64, &Version> = versions.into_iter().map(|it| (it.number, it)).collect();
    let top = by_number.pop_last().map(|(_, version)| version);
    // Each version is taken out as it is reached, so a damaged list cannot cause an endless loop.
    std::iter::successors(top, |above| by_number.remove(&above.below?)).collect()
}

/// Where the version of the rollback `event` goes. `None` if this cluster never had what the rollback undoes.
pub fn place_rollback(event: &Event, stack: &[&Version]) -> Option<Placement> {
    let is_restored = |version: &&&Version| version.has_content(&event.revision, event.value);
    let above = |version: &&Version| Placement::Above(version.below);
    let Some(rollback) = event.details.rollback.as_ref().filter(|rollback| !rollback.is_chosen) else {
        return Some(stack.iter().find(is_restored).map_or(Placement::OnTop, above));
    };
    let undone = stack.iter().position(|version| version.has_content(&rollback.undoes, rollback.undoes_value));
    let (later, from_undone) = stack.split_at(undone.unwrap_or(stack.len()));
    // A cluster that skipped the restored content gets it in place of the undone content. But a version from before the
    // restored one is not what the rollback undoes, even if the two are equal.
    let skipped = from_undone.first().filter(|_| !later.iter().any(|version| is_restored(&version)));
    from_undone.iter().find(is_restored).or(skipped).or(stack.first().filter(is_restored)).map(above)
}
