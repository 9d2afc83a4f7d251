//! What a diff says about whole blocks: renames, the page that answers each path, and what editors call a block.

use std::collections::{HashMap, HashSet, VecDeque};

use super::{
    Diff, Label, Rerouted,
    lists::Traits,
    tree::{Hash, Member, Value},
};

type Rename<'m, 'a> = (&'m Member<'a>, &'m Member<'a>);

/// A removed block was renamed if an added one is equal to it, or is like it and has its path or its name.
pub fn renames<'m, 'a>(removed: &[&'m Member<'a>], added: &[&'m Member<'a>]) -> Vec<Rename<'m, 'a>> {
    let (mut origins, mut is_taken) = (vec![None; added.len()], vec![false; removed.len()]);
    for key in [None, Some("path"), Some("name")] {
        let mark = |block: Value<'_>| key.map_or(Some(block), |key| block.get([key])[0]).map(|value| value.hash);
        let mut free: HashMap<Hash, VecDeque<usize>> = HashMap::new();
        for (index, old) in removed.iter().enumerate().filter(|(index, _)| !is_taken[*index]) {
            if let Some(mark) = mark(old.value) {
                free.entry(mark).or_default().push_back(index);
            }
        }
        for (new, origin) in added.iter().zip(&mut origins).filter(|(_, origin)| origin.is_none()) {
            // Each removed block is tried once, so that many pages of one path take no quadratic time.
            let Some(index) = mark(new.value).and_then(|mark| free.get_mut(&mark)?.pop_front()) else { continue };
            if key.is_none() || Traits::of(removed[index].value).likeness(&Traits::of(new.value)).is_some() {
                (*origin, is_taken[index]) = (Some(removed[index]), true);
            }
        }
    }
    origins.into_iter().zip(added).filter_map(|(old, new)| Some((old?, *new))).collect()
}

/// The runtime serves the last of the pages that share a path. So even the order of blocks can reroute a path.
pub fn rerouted<'a>(old: &[Member<'a>], new: &[Member<'a>], renames: &[Rename<'_, 'a>]) -> Vec<Rerouted> {
    let new_ids: HashMap<&[u8], &[u8]> = renames.iter().map(|(old, new)| (&*old.key, &*new.key)).collect();
    let mut answered: HashMap<String, &Member<'a>> =
        old.iter().filter_map(|page| Some((path_of(page.value)?, page))).collect();
    let mut rerouted = Vec::new();
    for page in new.iter().rev() {
        if let Some((path, before)) = path_of(page.value).and_then(|path| answered.remove_entry(&path))
            && new_ids.get(&*before.key).copied().unwrap_or(&before.key) != &*page.key
        {
            rerouted.push(Rerouted { path, before: before.id(), after: page.id() });
        }
    }
    rerouted.reverse();
    rerouted
}

/// `None` unless the block is a page: a loader or a section can have a `path` too. Real sites have paths with spaces at
/// their ends.
fn path_of(block: Value<'_>) -> Option<String> {
    let [path, sections, kind] = block.get(["path", "sections", "__resolveType"]);
    let is_page = sections.is_some() || kind?.string()?.ends_with("pages/Page.tsx");
    Some(path.filter(|_| is_page)?.string()?.trim_matches(' ').into())
}

/// `blocks` are the new content's, and then the removed ones.
pub fn labels<'m, 'a: 'm>(diff: &Diff, blocks: impl Iterator<Item = &'m Member<'a>>) -> Vec<Label> {
    let whole: HashSet<&String> = diff.added.iter().chain(&diff.removed).collect();
    let rerouted = diff.rerouted.iter().flat_map(|it| [&it.before, &it.after]);
    let named: HashSet<&String> = diff.changed.iter().map(|it| &it.block).chain(rerouted).collect();
    let label = |member: &Member<'a>| {
        let block = Some(member.id()).filter(|id| whole.contains(id) || named.contains(id))?;
        let [name, kind] = member.value.get(["name", "__resolveType"]).map(|value| value?.string());
        let path = path_of(member.value);
        let is_wanted = path.is_some() || (whole.contains(&block) && (name.is_some() || kind.is_some()));
        is_wanted.then_some(Label { block, name, path, kind })
    };
    blocks.filter_map(label).collect()
}
