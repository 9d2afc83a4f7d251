//! What the guard knows about some content: an inventory of new content, and an outline of the baseline.

use std::collections::HashSet;

use crate::domain::{fingerprint, record::sync::ValueHash};

/// The most blocks that an outline lists in full. An outline is stored with each head, so a larger site's outline has
/// only a sample.
const MOST_BLOCKS: usize = 1024;
const SAMPLE: usize = 256;
/// The most faults, and the most paths, that an outline has.
const MOST_SUMS: usize = 1024;

/// Checksums of a block's id, and of its value, however that is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BlockSums {
    pub id: u32,
    pub text: u32,
}

/// A reference to a block that is not there, or a top-level value that is no block.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fault {
    pub block: String,
    pub block_sums: BlockSums,
    /// `None` when `block` is itself no block.
    pub missing: Option<String>,
    /// A checksum of the id that is missing, or 0.
    pub missing_sum: u32,
}

/// A block with a `path`, which may be a pattern.
#[derive(Clone, Debug)]
pub struct Page {
    pub block: BlockSums,
    pub path: String,
    pub has_sections: bool,
    /// True if the block's module is a page's. The runtime makes no route of any other block's `path`.
    pub is_routed: bool,
}

#[derive(Clone, Debug)]
pub struct Redirect {
    pub block: BlockSums,
    pub from: String,
    pub to: String,
    pub is_to_itself: bool,
}

/// A page or a redirect on which the runtime's router throws.
#[derive(Clone, Debug)]
pub struct BrokenRoute {
    pub block: String,
    pub block_sums: BlockSums,
    /// The route's invalid pattern, or `None` for a redirect that has no `from`.
    pub pattern: Option<String>,
}

/// A checksum of all that the runtime builds its routes from: the pages' ids and paths, and the redirects.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Routes(pub u32);

impl Routes {
    /// The routes of content without a page or a redirect.
    pub const NONE: Self = Self(0);
    /// Counts as different from the routes of any content.
    pub const UNKNOWN: Self = Self(u32::MAX);
}

/// What one pass over some content has found. The names in it are printable and cut short.
#[derive(Clone, Debug, Default)]
pub struct Inventory {
    /// The hash of the whole content's value.
    pub value: ValueHash,
    /// Every block, sorted by the checksum of its id.
    pub blocks: Vec<BlockSums>,
    pub faults: Vec<Fault>,
    pub has_site_app: bool,
    /// A checksum of the apps' blocks. It is 0 if there are none.
    pub apps: u32,
    pub routes: Routes,
    /// The pages, in the order in which the content has them.
    pub pages: Vec<Page>,
    pub redirects: Vec<Redirect>,
    pub broken_routes: Vec<BrokenRoute>,
    /// Sorted pairs of checksums: a block's id, and the id of a block that refers to it.
    pub used_by: Vec<(u32, u32)>,
}

/// Enough of an inventory to judge the next content by, without reading the earlier content again.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outline {
    pub block_count: usize,
    /// Every block or, for a large site, the blocks whose ids have the lowest checksums.
    pub blocks: Vec<BlockSums>,
    /// See [`Fault::key_in`].
    pub faults: Sums,
    pub has_site_app: bool,
    pub apps: u32,
    pub routes: Routes,
    /// See [`path_sum`].
    pub paths: Sums,
    pub home: Option<Home>,
    pub home_redirects_to_itself: bool,
}

/// Checksums of the id and of the path of the page that answers `/`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Home {
    pub block: u32,
    pub path: u32,
}

/// A set of checksums, in order. Of a large set, only the lowest are kept.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sums(pub Vec<u32>);

impl Sums {
    fn of(sums: impl Iterator<Item = u32>) -> Self {
        let mut sums: Vec<u32> = sums.collect();
        sums.sort_unstable();
        sums.dedup();
        sums.truncate(MOST_SUMS);
        Self(sums)
    }

    /// Whether `sum` may be in the set. A sum above the end of a full list counts as present, since a false alarm is
    /// the worse mistake.
    pub fn may_have(&self, sum: u32) -> bool {
        (self.is_sample() && self.0.last() < Some(&sum)) || self.0.binary_search(&sum).is_ok()
    }

    pub fn is_sample(&self) -> bool {
        self.0.len() >= MOST_SUMS
    }
}

pub fn path_sum(path: &str) -> u32 {
    fingerprint([path]) as u32
}

impl Fault {
    /// A key for this fault that is the same in any content. `block` is the checksum of its block's id in that content.
    pub fn key_in(&self, block: u32) -> u32 {
        block.wrapping_mul(0x9e37_79b1).rotate_left(13) ^ self.missing_sum
    }
}

impl Page {
    /// Whether the path is `/`, or a pattern such as `/*` or `/:locale?` that matches `/`.
    pub fn matches_root(&self) -> bool {
        let rest = self.path.strip_prefix('/').unwrap_or(&self.path);
        let is_optional_group = rest.starts_with(':') && rest.ends_with(['?', '*']) && !rest.contains('/');
        matches!(rest, "" | "*" | "(.*)") || is_optional_group
    }
}

impl Outline {
    /// Whether `block` is new or has another value. A block beyond a sample counts as unchanged.
    pub fn lacks(&self, block: &BlockSums) -> bool {
        let is_beyond_sample = self.is_sample() && self.blocks.last().is_some_and(|last| last.id < block.id);
        !is_beyond_sample && self.blocks.binary_search(block).is_err()
    }

    pub fn is_sample(&self) -> bool {
        self.blocks.len() < self.block_count
    }
}

impl Inventory {
    pub fn outline(&self) -> Outline {
        let kept = if self.blocks.len() <= MOST_BLOCKS { MOST_BLOCKS } else { SAMPLE };
        Outline {
            block_count: self.blocks.len(),
            blocks: self.blocks.iter().take(kept).copied().collect(),
            faults: Sums::of(self.faults.iter().map(|fault| fault.key_in(fault.block_sums.id))),
            has_site_app: self.has_site_app,
            apps: self.apps,
            routes: self.routes,
            paths: Sums::of(self.pages.iter().map(|page| path_sum(&page.path))),
            home: self.home().map(|page| Home { block: page.block.id, path: path_sum(&page.path) }),
            home_redirects_to_itself: self.home_redirects_to_itself(),
        }
    }

    /// The pages with sections, in the order in which they are written. Of two with one path, the runtime serves the
    /// last, even if that is empty.
    pub fn served_pages(&self) -> Vec<&Page> {
        let mut seen = HashSet::new();
        let routed = self.pages.iter().rev().filter(|page| page.has_sections || page.is_routed);
        let mut pages: Vec<&Page> = routed.filter(|page| seen.insert(&page.path) && page.has_sections).collect();
        pages.reverse();
        pages
    }

    /// The page that answers `/`. The runtime prefers an exact path to a pattern.
    fn home(&self) -> Option<&Page> {
        self.served_pages().into_iter().filter(|page| page.matches_root()).max_by_key(|page| page.path == "/")
    }

    pub fn home_redirects_to_itself(&self) -> bool {
        self.redirects.iter().any(|redirect| redirect.from == "/" && redirect.is_to_itself)
    }

    pub fn block(&self, id: u32) -> Option<&BlockSums> {
        self.blocks.get(self.blocks.binary_search_by_key(&id, |block| block.id).ok()?)
    }

    /// How many blocks were added, removed or given another value. `None` if the baseline has only a sample.
    pub fn changed_blocks(&self, baseline: &Outline) -> Option<u32> {
        let unchanged = baseline.blocks.iter().filter(|block| self.block(block.id) == Some(block)).count();
        let removed = baseline.blocks.iter().filter(|block| self.block(block.id).is_none()).count();
        let changed = self.blocks.len().saturating_sub(unchanged) + removed;
        u32::try_from(changed).ok().filter(|_| !baseline.is_sample())
    }
}
