//! Striking from the stack the versions whose publish has failed in some cluster.

use super::version::{Version, VersionCause, Withdrawal};
use crate::domain::event::order::Order;

/// What a withdrawal does to a stack.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Strike {
    /// The versions that are struck, and those that now have another version below them.
    pub rewritten: Vec<Version>,
    /// If the top is struck, the new version that takes pods back to the highest version that is not struck.
    pub new_top: Option<Version>,
}

/// `stack` is from its top down. Its last version is never struck, since pods must serve something.
pub fn strike(stack: &[&Version], why_failed: impl Fn(Order) -> Option<String>) -> Strike {
    let (mut rewritten, mut kept, mut top_message) = (Vec::new(), None::<Version>, None);
    for version in stack.iter().rev() {
        let failure = version.unproven_publish().and_then(|order| Some((order.sequence, why_failed(order)?)));
        let message = failure.filter(|_| kept.is_some());
        top_message = message.map(|(sequence, why)| format!("sequence {sequence} was withdrawn, because {why}"));
        let changed = match &top_message {
            Some(message) => Version { withdrawn: Some(message.clone()), ..Version::clone(version) },
            None => {
                let below = kept.as_ref().map(|kept| kept.number).or(version.below);
                kept.insert(Version { below, ..Version::clone(version) }).clone()
            }
        };
        rewritten.extend((changed != **version).then_some(changed));
    }
    let new_top = top_message.zip(kept).zip(stack.first()).map(|((message, restored), top)| {
        let (undoes, unproven_publish) = (top.revision.clone(), restored.unproven_publish());
        let withdrawal = Some(Box::new(Withdrawal { undoes, message, restored: restored.address(), unproven_publish }));
        Version { cause: VersionCause::Rollback, changed_blocks: None, publish: None, withdrawal, ..restored }
    });
    Strike { rewritten, new_top }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{
        event::{Event, order::Rank},
        versions::stack::stack,
    };

    /// Version `n` is of the publish `n`. A capital F marks one that has failed, and P one that has failed and is
    /// proven.
    fn left_after(marks: &str) -> Vec<String> {
        let version = |(mark, number): (char, u64)| {
            let rank = Rank { order: Order { epoch: 1, sequence: number }, replay: 0 };
            let version = Version::of(&Event { rank, revision: format!("r{number}"), ..Event::default() });
            Version { number, below: (number > 1).then(|| number - 1), is_proven: mark == 'P', ..version }
        };
        let mut versions: Vec<Version> = marks.chars().zip(1..).map(version).collect();
        let has_failed = |order: Order| marks.as_bytes()[order.sequence as usize - 1] != b'.';
        let Strike { rewritten, new_top } = strike(&stack(&versions), |order| has_failed(order).then(String::new));
        versions.extend(rewritten.into_iter().chain(new_top.map(|top| Version { number: 99, ..top })));
        stack(&versions).iter().rev().map(|version| version.revision.clone()).collect()
    }

    #[test]
    fn failed_versions_leave_the_stack_wherever_they_are() {
        for (marks, left) in [
            ("...", "r1 r2 r3"),
            ("..F", "r1 r2"),
            (".F.", "r1 r3"),
            (".FF", "r1"),
            (".F.F", "r1 r3"),
            (".P", "r1 r2"),
            ("F", "r1"),
        ] {
            assert_eq!(left_after(marks).join(" "), left, "{marks}");
        }
    }
}
