//! What is wrong with a change of content. Real sites live for years with old faults, so only new ones are findings.

use std::collections::HashSet;

use strum::{Display, EnumString};

use crate::domain::{
    record::sync::ValueHash,
    text::{count, first_few, printable},
    versions::Undone,
};

/// The most findings that an event carries.
pub const MOST_FINDINGS: usize = 100;
/// An outline is stored with each head, so a larger site's has only a sample of its blocks.
const MOST_BLOCKS: usize = 1024;
const SAMPLE: usize = 256;
const MOST_FAULTS: usize = 1024;
const FEWEST_FOR_MASS_DELETION: usize = 10;
const MOST_CHANGED_PAGES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Display, EnumString, strum::VariantArray)]
pub enum FindingKind {
    NotBlocks,
    SiteAppRemoved,
    MassDeletion,
    RestoresRolledBack,
    DanglingReference,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub kind: FindingKind,
    /// Empty when it is about the whole site.
    pub block: String,
    pub message: String,
}

/// Checksums of a block's id, and of its value, however that is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BlockSums {
    pub id: u32,
    pub text: u32,
}

/// A reference to a block that is not there, or a top-level value that is no block.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    /// A checksum of the id that is missing, or of the value's key. The same fault has the same in any content.
    pub key: u32,
    pub block: String,
    /// `None` when `block` is itself no block.
    pub missing: Option<String>,
}

/// What one pass over some content has found. Its names are printable and cut short.
#[derive(Clone, Debug, Default)]
pub struct Inventory {
    /// Of the whole content.
    pub value: ValueHash,
    /// By the id's checksum.
    pub blocks: Vec<BlockSums>,
    pub faults: Vec<Fault>,
    pub has_site_app: bool,
    /// The pages whose path is no pattern.
    pub pages: Vec<(BlockSums, String)>,
}

/// Enough of an inventory to judge the next content by, without reading this one again.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outline {
    pub block_count: usize,
    /// All of them, or those with the lowest checksums.
    pub blocks: Vec<BlockSums>,
    /// The faults' keys, likewise.
    pub faults: Vec<u32>,
    pub has_site_app: bool,
}

impl Outline {
    fn had(&self, fault: &Fault) -> bool {
        // What is beyond a full list may have been there, and a false alarm is the worse mistake.
        let is_unknown = self.faults.len() >= MOST_FAULTS && self.faults.last() < Some(&fault.key);
        is_unknown || self.faults.binary_search(&fault.key).is_ok()
    }
}

impl Inventory {
    pub fn outline(&self) -> Outline {
        let mut faults: Vec<u32> = self.faults.iter().map(|fault| fault.key).collect();
        faults.sort_unstable();
        faults.dedup();
        faults.truncate(MOST_FAULTS);
        let kept = if self.blocks.len() <= MOST_BLOCKS { MOST_BLOCKS } else { SAMPLE };
        let blocks = self.blocks.iter().take(kept).copied().collect();
        Outline { block_count: self.blocks.len(), blocks, faults, has_site_app: self.has_site_app }
    }

    fn block(&self, id: u32) -> Option<&BlockSums> {
        self.blocks.get(self.blocks.binary_search_by_key(&id, |block| block.id).ok()?)
    }

    /// Without a baseline, only `NotBlocks` can be told from an old fault.
    pub fn findings(&self, baseline: Option<&Outline>) -> Vec<Finding> {
        let is_new = |fault: &&Fault| baseline.map_or(fault.missing.is_none(), |baseline| !baseline.had(fault));
        let (dangling, scalars): (Vec<&Fault>, Vec<&Fault>) =
            self.faults.iter().filter(is_new).partition(|fault| fault.missing.is_some());
        let about = |kind, block: &str, message: String| Finding { kind, block: block.into(), message };
        let mut findings = Vec::new();
        if let Some(Fault { block, .. }) = scalars.first() {
            let keys = first_few(scalars.iter().map(|fault| format!("\"{}\"", fault.block)));
            let message = format!(
                "the top level has a string, number or boolean under {keys}: this may be one block, an error or another file"
            );
            findings.push(about(FindingKind::NotBlocks, block, message));
        }
        if baseline.is_some_and(|baseline| baseline.has_site_app && !self.has_site_app) {
            findings.push(about(
                FindingKind::SiteAppRemoved,
                "",
                "the site app is gone, so every page would answer 412".into(),
            ));
        }
        if let Some((lost, before)) = baseline.and_then(|baseline| self.mass_deletion(baseline)) {
            findings.push(about(
                FindingKind::MassDeletion,
                "",
                format!("{lost} of {} are gone", count(before, "block")),
            ));
        }
        findings.extend(dangling.iter().take(MOST_FINDINGS - findings.len()).map(
            |Fault { block, missing, .. }| {
                let message =
                    format!("\"{block}\" refers to \"{}\", which is not there", missing.as_deref().unwrap_or(""));
                about(FindingKind::DanglingReference, block, message)
            },
        ));
        findings
    }

    /// How many blocks are lost, of how many. For a sample, the first is an estimate.
    fn mass_deletion(&self, baseline: &Outline) -> Option<(usize, usize)> {
        let before = baseline.block_count;
        let lost_of_listed = baseline.blocks.iter().filter(|block| self.block(block.id).is_none()).count();
        let estimate = lost_of_listed.saturating_mul(before).checked_div(baseline.blocks.len())?;
        let lost = estimate.max(before.saturating_sub(self.blocks.len()));
        (before >= FEWEST_FOR_MASS_DELETION && lost * 2 > before).then_some((lost, before))
    }

    /// How many blocks were added, removed or written differently. `None` if the baseline has only a sample.
    pub fn changed_blocks(&self, baseline: &Outline) -> Option<u32> {
        let unchanged = baseline.blocks.iter().filter(|block| self.block(block.id) == Some(block)).count();
        let removed = baseline.blocks.iter().filter(|block| self.block(block.id).is_none()).count();
        let changed = self.blocks.len().saturating_sub(unchanged) + removed;
        u32::try_from(changed).ok().filter(|_| baseline.blocks.len() == baseline.block_count)
    }

    /// The pages for a canary to try when the publisher names none.
    pub fn pages_to_try(&self, baseline: &Outline) -> Vec<String> {
        let mut seen = HashSet::from(["/"]);
        let changed =
            self.pages.iter().filter(|(sums, path)| baseline.blocks.binary_search(sums).is_err() && seen.insert(path));
        ["/".to_owned()].into_iter().chain(changed.take(MOST_CHANGED_PAGES).map(|(_, path)| path.clone())).collect()
    }
}

/// Adds the finding that the content still has all that `rollback` took back, in its place by gravity.
pub fn add_restored(findings: &mut Vec<Finding>, rollback: &Undone) {
    let finding = about_rollback("the content still has every change of", rollback);
    let place = findings.partition_point(|finding| finding.kind != FindingKind::DanglingReference);
    findings.insert(place, finding);
    findings.truncate(MOST_FINDINGS);
}

/// The finding that a change of some blocks took all other blocks from what `rollback` has since taken back.
pub fn built_on_undone(rollback: &Undone) -> Finding {
    about_rollback("the change was built on", rollback)
}

fn about_rollback(relation: &str, Undone { undone, author, note, .. }: &Undone) -> Finding {
    let by = if author.is_empty() { String::new() } else { format!(" by {}", printable(author, 128)) };
    let why = if note.is_empty() { String::new() } else { format!(" ({})", printable(note, 200)) };
    let message = format!("{relation} revision {:.8}, which was rolled back{by}{why}", printable(&undone.revision, 64));
    Finding { kind: FindingKind::RestoresRolledBack, block: String::new(), message }
}

/// One line about some findings.
pub fn summary(findings: &[Finding]) -> String {
    let Some(first) = findings.first() else { return String::new() };
    match findings.len() {
        1 => format!("{}: {}", first.kind, first.message),
        all => format!("{}: {}; and {} more", first.kind, first.message, all - 1),
    }
}
