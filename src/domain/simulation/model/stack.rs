//! The stack `live`, whose top is wanted.

use super::{Value, Version};

#[derive(Clone, Default)]
pub struct Stack(Vec<Version>);

impl Stack {
    /// The stack that the last of `versions` names as its own.
    pub fn linked(versions: &[Version]) -> Self {
        let below = |above: &Version| versions.iter().find(|version| Some(version.number) == above.below).copied();
        let mut stack: Vec<Version> = std::iter::successors(versions.last().copied(), below).collect();
        stack.reverse();
        Self(stack)
    }

    pub fn top(&self) -> Option<&Version> {
        self.0.last()
    }

    /// What a plain `rollback` restores: the first version under the top that differs from it by value.
    pub fn way_back(&self) -> Option<&Version> {
        let top = self.top()?;
        self.0.iter().rfind(|version| version.content != top.content)
    }

    /// Whether the site had the version to be undone. Equal content that came only before `restored` is another
    /// version.
    pub fn can_undo(&self, undone: Value, restored: Value) -> bool {
        let first_restored = self.0.iter().position(|version| version.content == restored);
        self.position(undone).is_some_and(|index| first_restored.is_none_or(|first| first <= index))
    }

    /// Pushes the version, or puts it in the top's place if the two are equal. Gives the number of the version below
    /// it.
    pub fn push(&mut self, version: Version) -> Option<u64> {
        self.0.pop_if(|top| top.content == version.content);
        let below = self.top().map(|top| top.number);
        self.0.push(version);
        below
    }

    /// Pops until `restored` is the top. A stack that lacks that content stays as it is.
    pub fn pop_down_to(&mut self, restored: Value) {
        if let Some(index) = self.position(restored) {
            self.0.truncate(index + 1);
        }
    }

    /// Pops `undone`, and goes on down to `restored`. A cluster that skipped `restored` only loses `undone`.
    pub fn undo(&mut self, undone: Value, restored: Value) {
        if let Some(index) = self.position(undone).filter(|_| self.can_undo(undone, restored)) {
            self.0.truncate(index);
            self.pop_down_to(restored);
        }
    }

    fn position(&self, content: Value) -> Option<usize> {
        self.0.iter().rposition(|version| version.content == content)
    }
}
