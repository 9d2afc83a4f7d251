//! Printing diffs and findings.

use super::output::Output;
use crate::{content::diff::Diff, wire::proto::Finding};

const LONGEST_VALUE: usize = 160;

pub fn finding(finding: &Finding) -> String {
    format!("finding: {}: {}", finding.kind, finding.message)
}

pub fn diff(out: &Output, diff: &Diff) {
    diff.added.iter().for_each(|id| out.line(&format!("+ {id}")));
    diff.removed.iter().for_each(|id| out.line(&format!("- {id}")));
    for block in &diff.changed {
        out.line(&format!("~ {}", block.block));
        for field in &block.fields {
            let path = if field.path.is_empty() { "the block" } else { &field.path };
            out.line(&match field.excerpts(LONGEST_VALUE) {
                [Some(before), Some(after)] => format!("    ~ {path}: {before} → {after}"),
                [Some(before), None] => format!("    - {path}: {before}"),
                [None, after] => format!("    + {path}: {}", after.unwrap_or_default()),
            });
        }
        if block.has_more {
            out.line("    and more fields");
        }
    }
    out.line(&diff.summary());
}
