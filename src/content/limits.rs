//! How much one content may hold, beside its depth. The limits are far above what any site has, and bound the
//! time and the memory that looking into content takes. The TypeScript client has the same limits.

/// The default of `--max-content`, as it is typed and in bytes.
pub const DEFAULT_MAX_CONTENT: &str = "64MiB";
pub const DEFAULT_MAX_CONTENT_BYTES: u64 = 64 << 20;
/// Real sites have at most 300 blocks.
pub const MOST_BLOCKS: usize = 200_000;
/// The most fields of one object, and items of one list.
pub const MOST_MEMBERS: usize = 200_000;
/// The most blocks, fields and items together, at any depth.
pub const MOST_VALUES: usize = 2_500_000;
/// The longest id of a block, in bytes of UTF-8. Real ids are under 200 bytes.
pub const LONGEST_ID: usize = 1024;
pub const MOST_PAGES: usize = 10_000;
pub const MOST_REFERENCES: usize = 100_000;

/// The limit that some content is past.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Excess {
    #[error("it has more than {MOST_BLOCKS} blocks")]
    Blocks,
    #[error("it has an object or a list with more than {MOST_MEMBERS} members")]
    Members,
    #[error("it has more than {MOST_VALUES} values")]
    Values,
    #[error("it has a block whose id is longer than {LONGEST_ID} bytes")]
    Id,
    #[error("it has more than {MOST_PAGES} pages")]
    Pages,
    #[error("it has more than {MOST_REFERENCES} references to blocks")]
    References,
}

/// Counts what a pass over some content has met so far. Each method fails as soon as a limit is passed.
#[derive(Default)]
pub(super) struct Tally {
    /// For each depth, how many members the object or list that is open there has had so far.
    members: Vec<usize>,
    values: usize,
    pages: usize,
    references: usize,
}

impl Tally {
    /// A value must be counted after the values inside it. A block has the depth 1.
    pub fn value(&mut self, depth: usize) -> Result<(), Excess> {
        self.members.resize(depth + 1, 0);
        let (most, excess) = if depth == 1 { (MOST_BLOCKS, Excess::Blocks) } else { (MOST_MEMBERS, Excess::Members) };
        add_one(&mut self.members[depth], most, excess)?;
        add_one(&mut self.values, MOST_VALUES, Excess::Values)
    }

    pub fn block(&mut self, id: &[u8], is_page: bool) -> Result<(), Excess> {
        if id.len() > LONGEST_ID {
            return Err(Excess::Id);
        }
        if is_page { add_one(&mut self.pages, MOST_PAGES, Excess::Pages) } else { Ok(()) }
    }

    pub fn reference(&mut self) -> Result<(), Excess> {
        add_one(&mut self.references, MOST_REFERENCES, Excess::References)
    }
}

fn add_one(count: &mut usize, most: usize, excess: Excess) -> Result<(), Excess> {
    *count += 1;
    if *count > most { Err(excess) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_of_max_content_is_the_same_as_text_and_in_bytes() {
        assert_eq!(DEFAULT_MAX_CONTENT.parse(), Ok(bytesize::ByteSize(DEFAULT_MAX_CONTENT_BYTES)));
    }
}
