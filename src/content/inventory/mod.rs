//! One pass over some content, for its value hash and what the guard needs. The pass builds no tree, since every
//! publish pays for it.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
};

use flate2::Crc;

use super::{
    limits::{Excess, Tally},
    value::{Node, characters, try_walk},
};
use crate::domain::{
    gate::{
        outline::{BlockSums, BrokenRoute, Fault, Inventory, Page, Redirect},
        pattern,
    },
    text::printable,
};

const LONGEST_NAME: usize = 128;
/// A path that is cut to this length is too long for a canary to ask for.
const LONGEST_PATH: usize = 520;
/// The most faults, and below the most redirects, that an inventory lists. The guard does not see any beyond those.
const MOST_FAULTS: usize = 10_000;
const MOST_REDIRECTS: usize = 10_000;

type Text<'a> = Cow<'a, [u8]>;

/// One top-level member.
#[derive(Default)]
struct Block<'a> {
    id: Text<'a>,
    /// A checksum of the block's value.
    value: u32,
    /// The first byte of the block's value, which tells its JSON type.
    kind: u8,
    resolve_type: Option<Text<'a>>,
    path: Option<Text<'a>>,
    has_sections: bool,
    /// Set once the member that is being read has `variants`. True if the `value` of some variant is an object, or a
    /// list that is not empty.
    has_variant_with_items: Option<bool>,
    /// Each `__resolveType` in the block that is neither a module nor built in, and so names another block.
    references: Vec<Text<'a>>,
    /// The depth and the text of the last `from` and `to`, until the object that has them ends.
    from_and_to: [Option<(usize, Text<'a>)>; 2],
    redirects: Vec<[Text<'a>; 2]>,
    /// True if the block's `redirect` is an object.
    has_redirect: bool,
    /// True if one of the block's members is an object whose `from` is a string.
    has_from: bool,
    /// A checksum of the block's redirects and of its list of routes.
    routes: u32,
}

/// The answer means something only if `json` passes [`super::validate::validate_json`]. JSON that is not an object has
/// no blocks.
///
/// The pass ends as soon as the content is past a limit.
pub fn inventory(json: &[u8]) -> Result<Inventory, Excess> {
    let (mut inventory, mut notable) = (Inventory::default(), HashMap::new());
    let is_object = json.trim_ascii_start().starts_with(b"{");
    let (mut open, mut tally, mut redirects_left) = (Block::default(), Tally::default(), MOST_REDIRECTS);
    let value = try_walk(json, |node| {
        tally.value(node.depth)?;
        if node.depth > 1 || !is_object {
            open.note_redirect(&node, &mut redirects_left);
            return open.note(node, &mut tally);
        }
        let block = std::mem::take(&mut open).closed_by(node);
        tally.block(&block.id, block.page_path().is_some())?;
        let id = checksum(b'b', &block.id);
        // JavaScript keeps the last of two blocks with one id. Only notable blocks are kept whole, the rest as checksums.
        inventory.blocks.push(BlockSums { id, text: if block.kind == b'n' { 0 } else { block.value | 1 } });
        if block.is_notable() {
            notable.insert(id, (inventory.blocks.len(), Box::new(block)));
        } else if !notable.is_empty() {
            notable.remove(&id);
        }
        Ok(())
    })?;
    inventory.value = value.unwrap_or_default();
    let mut notable: Vec<(usize, Box<Block<'_>>)> = notable.into_values().collect();
    notable.sort_unstable_by_key(|(position, _)| *position);
    let notable: Vec<(BlockSums, Box<Block<'_>>)> = notable
        .into_iter()
        .filter_map(|(position, block)| Some((*inventory.blocks.get(position - 1)?, block)))
        .collect();

    inventory.blocks.reverse();
    inventory.blocks.sort_by_key(|block| block.id);
    inventory.blocks.dedup_by_key(|block| block.id);
    // The runtime finds no block under a key whose value is null.
    inventory.blocks.retain(|block| block.text != 0);
    notable.into_iter().for_each(|(sums, block)| block.add_to(&mut inventory, sums));
    inventory.used_by.sort_unstable();
    Ok(inventory)
}

/// About how many bytes of memory an inventory takes.
pub fn memory_of(inventory: &Inventory) -> u64 {
    fn of_list<T>(list: &[T], texts: impl Fn(&T) -> usize) -> usize {
        size_of_val(list) + list.iter().map(texts).sum::<usize>()
    }
    let length = |text: &Option<String>| text.as_ref().map_or(0, String::len);
    let lists = [
        size_of_val(&inventory.blocks[..]),
        size_of_val(&inventory.used_by[..]),
        of_list(&inventory.faults, |fault| fault.block.len() + length(&fault.missing)),
        of_list(&inventory.pages, |page| page.path.len()),
        of_list(&inventory.redirects, |redirect| redirect.from.len() + redirect.to.len()),
        of_list(&inventory.broken_routes, |route| route.block.len() + length(&route.pattern)),
    ];
    lists.iter().sum::<usize>() as u64
}

impl<'a> Block<'a> {
    /// Takes in a node that is inside this block.
    fn note(&mut self, node: Node<'a>, tally: &mut Tally) -> Result<(), Excess> {
        let string = || if node.text.starts_with(b"\"") { characters(node.text) } else { None };
        let is_own_member = node.depth == 2;
        match node.key.as_deref() {
            Some(b"path") if is_own_member => self.path = string(),
            Some(b"routes") if is_own_member => self.routes = self.routes.wrapping_add(short(node.hash)),
            Some(b"sections") if is_own_member => {
                let is_chosen_later = node.text.starts_with(b"{") && self.has_variant_with_items != Some(false);
                self.has_sections = has_items(node.text) || is_chosen_later;
            }
            // A page's sections may be a flag, as `sections.variants[].value`.
            Some(b"variants") if node.depth == 3 => {
                self.has_variant_with_items.get_or_insert(false);
            }
            Some(b"value") if node.depth == 5 && (has_items(node.text) || node.text.starts_with(b"{")) => {
                self.has_variant_with_items = Some(true);
            }
            Some(b"redirect") if is_own_member => self.has_redirect = node.text.starts_with(b"{"),
            Some(b"from") => {
                self.from_and_to[0] = string().map(|text| (node.depth, text));
                self.has_from |= node.depth == 3 && node.text.starts_with(b"\"");
            }
            Some(b"to") => self.from_and_to[1] = string().map(|text| (node.depth, text)),
            Some(b"__resolveType") => {
                let Some(id) = string() else { return Ok(()) };
                let is_module = [&b".ts"[..], b".tsx", b".js"].iter().any(|ending| id.ends_with(ending));
                if !is_module && *id != *b"resolved" {
                    tally.reference()?;
                    self.references.push(id.clone());
                }
                if is_own_member {
                    self.resolve_type = Some(id);
                }
            }
            _ => {}
        }
        if is_own_member {
            self.has_variant_with_items = None;
        }
        Ok(())
    }

    /// A redirect is an object with a `from` that is a path, and a `to`. The object's own node comes after those two
    /// members.
    fn note_redirect(&mut self, node: &Node<'a>, redirects_left: &mut usize) {
        let [from, to] = self.from_and_to.each_mut().map(|member| member.take_if(|(depth, _)| *depth > node.depth));
        if let (Some((_, from)), Some((_, to))) = (from, to)
            && from.starts_with(b"/")
        {
            self.routes = self.routes.wrapping_add(short(node.hash));
            // A block's first redirect may be a broken route, so it is always kept.
            if *redirects_left > 0 || self.redirects.is_empty() {
                *redirects_left = redirects_left.saturating_sub(1);
                self.redirects.push([from, to]);
            }
        }
    }

    /// The block's own node comes after every node inside the block.
    fn closed_by(self, node: Node<'a>) -> Self {
        let kind = node.text.first().copied().unwrap_or_default();
        Self { value: short(node.hash), id: node.key.unwrap_or_default(), kind, ..self }
    }

    fn is_scalar(&self) -> bool {
        !matches!(self.kind, b'{' | b'[' | b'n')
    }

    fn is_app(&self) -> bool {
        let module = self.resolve_type.as_deref().unwrap_or_default();
        module.starts_with(b"apps/") || memchr::memmem::find(module, b"/apps/").is_some()
    }

    fn is_page(&self) -> bool {
        self.resolve_type.as_deref().is_some_and(|module| module.ends_with(b"pages/Page.tsx"))
    }

    /// The block's `path`, if that is a URL's path or a pattern.
    fn page_path(&self) -> Option<&[u8]> {
        self.path.as_deref().map(<[u8]>::trim_ascii).filter(|path| matches!(path, [b'/' | b'*', ..]))
    }

    fn is_notable(&self) -> bool {
        let may_have_route = self.path.is_some() || self.routes != 0 || self.has_redirect;
        self.is_scalar() || self.is_app() || may_have_route || !self.references.is_empty()
    }

    fn add_to(self, inventory: &mut Inventory, sums: BlockSums) {
        if self.is_app() {
            inventory.has_site_app |= self.resolve_type.as_ref().is_some_and(|it| it.ends_with(b"apps/site.ts"));
            inventory.apps = inventory.apps.wrapping_add(sums.id.rotate_left(7) ^ sums.text);
        }
        self.add_references_to(inventory, sums);
        self.add_routes_to(inventory, sums);
        if let Some(pattern) = self.broken_route().filter(|_| inventory.broken_routes.len() < MOST_FAULTS) {
            let (block, pattern) = (shown(&self.id, LONGEST_NAME), pattern.map(shown_path));
            inventory.broken_routes.push(BrokenRoute { block, block_sums: sums, pattern });
        }
    }

    /// `Some` if the router throws on this block, with the pattern that is to blame, if one is.
    fn broken_route(&self) -> Option<Option<&[u8]>> {
        let is_redirect = self.resolve_type.as_deref() == Some(b"website/loaders/redirect.ts".as_slice());
        if is_redirect && self.has_redirect && !self.has_from {
            return Some(None);
        }
        // Any other redirect is looked up by its text, and never compiled.
        let is_pattern = |from: &&[u8]| from.contains(&b'*') || memchr::memmem::find(from, b"/:").is_some();
        let route = match is_redirect {
            true => self.redirects.first().map(|[from, _]| &**from).filter(is_pattern),
            false => self.path.as_deref().filter(|path| self.is_page() && path.starts_with(b"/")),
        };
        route.filter(|route| str::from_utf8(route).is_ok_and(pattern::is_invalid)).map(Some)
    }

    fn add_references_to(&self, inventory: &mut Inventory, sums: BlockSums) {
        let name = |text: &[u8]| shown(text, LONGEST_NAME);
        let fault = || Fault { block: name(&self.id), block_sums: sums, ..Fault::default() };
        let mut seen = HashSet::new();
        for id in self.references.iter().filter(|id| seen.insert(*id)) {
            let used = checksum(b'b', id);
            if inventory.block(used).is_some() {
                inventory.used_by.push((used, sums.id));
            } else if inventory.faults.len() < MOST_FAULTS {
                inventory.faults.push(Fault { missing: Some(name(id)), missing_sum: checksum(b'r', id), ..fault() });
            }
        }
        if self.is_scalar() && inventory.faults.len() < MOST_FAULTS {
            inventory.faults.push(fault());
        }
    }

    fn add_routes_to(&self, inventory: &mut Inventory, sums: BlockSums) {
        let path = self.page_path();
        let own_route = path.map_or(0, |path| sums.id.rotate_left(7) ^ checksum(b'p', path));
        inventory.routes.0 = inventory.routes.0.wrapping_add(self.routes).wrapping_add(own_route);
        if let Some(path) = path {
            inventory.pages.push(Page {
                block: sums,
                path: shown_path(path),
                has_sections: self.has_sections,
                is_routed: self.is_page(),
            });
        }
        for [from, to] in self.redirects.iter().take(MOST_REDIRECTS - inventory.redirects.len()) {
            let is_to_itself = from.trim_ascii() == to.trim_ascii();
            inventory.redirects.push(Redirect {
                block: sums,
                from: shown_path(from),
                to: shown_path(to),
                is_to_itself,
            });
        }
    }
}

fn shown_path(path: &[u8]) -> String {
    shown(path.trim_ascii(), LONGEST_PATH)
}

/// `text` made printable, and cut to `characters`. Only its start is decoded, so showing a huge text many times takes
/// no time.
fn shown(text: &[u8], characters: usize) -> String {
    let start = text.get(..(characters + 1) * 4).unwrap_or(text);
    printable(&String::from_utf8_lossy(start), characters)
}

fn has_items(value: &[u8]) -> bool {
    value.strip_prefix(b"[").is_some_and(|rest| !rest.trim_ascii_start().starts_with(b"]"))
}

fn short(hash: u128) -> u32 {
    (hash >> 96) as u32
}

/// Outlines store these checksums, so the formula must never change. `kind` keeps different uses of one text apart.
fn checksum(kind: u8, text: &[u8]) -> u32 {
    let mut sum = Crc::new();
    sum.update(&[kind]);
    sum.update(text);
    // The CRCs of similar ids follow a pattern. The multiplication breaks that up, so that the blocks with the lowest
    // checksums are a fair sample.
    (u64::from(sum.sum()).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32
}

#[cfg(test)]
mod tests;
