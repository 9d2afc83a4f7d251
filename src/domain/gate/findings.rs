//! What is wrong with a change of content. Real sites live for years with old faults, so only new ones are findings.

use std::collections::HashSet;

use strum::{Display, EnumString};

use super::outline::{BlockSums, BrokenRoute, Fault, Inventory, Outline, Page, path_sum};
use crate::domain::{
    text::{count, first_few, printable},
    versions::Undone,
};

/// The most findings that an event carries.
pub const MOST_FINDINGS: usize = 100;
const FEWEST_FOR_MASS_DELETION: usize = 10;
const FEWEST_FOR_LOST_PATHS: usize = 6;
/// A message shows this many characters of a page's path.
pub(super) const LONGEST_NAMED_PATH: usize = 80;

/// Findings are listed in this order, the most severe first.
#[derive(Clone, Copy, Debug, PartialEq, Display, EnumString, strum::VariantArray)]
pub enum FindingKind {
    NotBlocks,
    SiteAppRemoved,
    MassDeletion,
    PagesLost,
    RestoresRolledBack,
    DanglingReference,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub kind: FindingKind,
    /// Empty when the finding is about the whole site.
    pub block: String,
    pub message: String,
}

impl Inventory {
    /// Without a baseline, only `NotBlocks` can be told from an old fault.
    pub fn findings(&self, baseline: Option<&Outline>) -> Vec<Finding> {
        let faults = match baseline {
            Some(baseline) => self.new_faults(baseline),
            None => self.faults.iter().filter(|fault| fault.missing.is_none()).collect(),
        };
        let (dangling, scalars): (Vec<&Fault>, Vec<&Fault>) = faults.iter().partition(|fault| fault.missing.is_some());
        let of_site = baseline.into_iter().flat_map(|baseline| {
            [
                (FindingKind::SiteAppRemoved, self.site_app_removed(baseline)),
                (FindingKind::MassDeletion, self.mass_deletion(baseline)),
                (FindingKind::PagesLost, self.home_lost(baseline).or_else(|| self.paths_lost(baseline))),
            ]
        });
        let of_site =
            of_site.filter_map(|(kind, message)| Some(Finding { kind, block: String::new(), message: message? }));
        let routes = baseline.into_iter().flat_map(|baseline| self.new_broken_routes(baseline)).map(broken_route);
        let dangling = dangling.into_iter().map(dangling_reference);
        not_blocks(&scalars).into_iter().chain(of_site).chain(routes).chain(dangling).take(MOST_FINDINGS).collect()
    }

    /// The faults that `baseline` lacks. A renamed block's old faults do not count as new.
    fn new_faults(&self, baseline: &Outline) -> Vec<&Fault> {
        if self.faults.is_empty() {
            return Vec::new();
        }
        let gone: Vec<&BlockSums> = baseline.blocks.iter().filter(|block| self.block(block.id).is_none()).collect();
        let is_old = |fault: &Fault| {
            let earlier_names = gone.iter().filter(|block| block.text == fault.block_sums.text).map(|block| block.id);
            earlier_names.chain([fault.block_sums.id]).any(|id| baseline.faults.may_have(fault.key_in(id)))
        };
        self.faults.iter().filter(|fault| !is_old(fault)).collect()
    }

    fn new_broken_routes(&self, baseline: &Outline) -> Vec<&BrokenRoute> {
        let is_old_path = |pattern: &str| baseline.paths.may_have(path_sum(pattern));
        let changed = self.broken_routes.iter().filter(|route| baseline.lacks(&route.block_sums));
        changed.filter(|route| !route.pattern.as_deref().is_some_and(is_old_path)).collect()
    }

    fn site_app_removed(&self, baseline: &Outline) -> Option<String> {
        (baseline.has_site_app && !self.has_site_app)
            .then(|| "the site app is gone, so every page would answer 412".into())
    }

    /// For a baseline that has only a sample of its blocks, the number that are lost is an estimate.
    fn mass_deletion(&self, baseline: &Outline) -> Option<String> {
        let before = baseline.block_count;
        let lost_of_listed = baseline.blocks.iter().filter(|block| self.block(block.id).is_none()).count();
        let estimate = lost_of_listed.saturating_mul(before).checked_div(baseline.blocks.len())?;
        let lost = estimate.max(before.saturating_sub(self.blocks.len()));
        (before >= FEWEST_FOR_MASS_DELETION && lost * 2 > before)
            .then(|| format!("{lost} of {} are gone", count(before, "block")))
    }

    fn home_lost(&self, baseline: &Outline) -> Option<String> {
        if self.home_redirects_to_itself() && !baseline.home_redirects_to_itself {
            return Some("the home page would redirect to itself".into());
        }
        let home = baseline.home?;
        // Most sites have a page for `/*`, and that page is no home page unless it was before.
        let is_home = |page: &Page| {
            page.matches_root()
                && (page.path == "/" || page.block.id == home.block || path_sum(&page.path) == home.path)
        };
        if self.served_pages().into_iter().any(is_home) || self.redirects.iter().any(|redirect| redirect.from == "/") {
            return None;
        }
        Some(match self.pages.iter().find(|page| page.block.id == home.block) {
            Some(page) if page.matches_root() && page.has_sections => {
                "a page without sections has the home page's path, and would be served in its place".into()
            }
            Some(page) if page.matches_root() => "the home page has no sections left".into(),
            Some(page) => format!("the home page has moved to {}, and no page has taken its place", page.path),
            None => "the home page is gone".into(),
        })
    }

    /// A path that a redirect has taken over is not lost.
    fn paths_lost(&self, baseline: &Outline) -> Option<String> {
        let before = &baseline.paths.0;
        if before.len() < FEWEST_FOR_LOST_PATHS || self.routes == baseline.routes {
            return None;
        }
        let paths = self.pages.iter().map(|page| &page.path).chain(self.redirects.iter().map(|it| &it.from));
        let kept: HashSet<u32> = paths.map(|path| path_sum(path)).collect();
        let lost = before.iter().filter(|path| !kept.contains(path)).count();
        let counted = count(before.len(), if baseline.paths.is_sample() { "sampled path" } else { "path" });
        (lost * 2 > before.len()).then(|| format!("{lost} of {counted} have no page any more"))
    }
}

fn not_blocks(scalars: &[&Fault]) -> Option<Finding> {
    let block = scalars.first()?.block.clone();
    let keys = first_few(scalars.iter().map(|fault| format!("\"{}\"", fault.block)));
    let message = format!(
        "the top level has a string, number or boolean under {keys}: this may be one block, an error or another file"
    );
    Some(Finding { kind: FindingKind::NotBlocks, block, message })
}

fn broken_route(BrokenRoute { block, pattern, .. }: &BrokenRoute) -> Finding {
    let message = match pattern {
        Some(pattern) => format!(
            "the path {} of \"{block}\" is no valid URL pattern, so other pages would answer 500",
            printable(pattern, LONGEST_NAMED_PATH)
        ),
        None => format!("the redirect \"{block}\" has no `from`, so every page would answer 500"),
    };
    Finding { kind: FindingKind::PagesLost, block: block.clone(), message }
}

fn dangling_reference(Fault { block, missing, .. }: &Fault) -> Finding {
    let message = format!("\"{block}\" refers to \"{}\", which is not there", missing.as_deref().unwrap_or(""));
    Finding { kind: FindingKind::DanglingReference, block: block.clone(), message }
}

/// Adds the finding that the content still has all that `rollback` took back, at its place in the order of severity.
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
