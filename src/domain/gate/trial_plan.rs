//! Which pages a canary tries, and how.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::{
    findings::LONGEST_NAMED_PATH,
    guard::is_page_path,
    outline::{Inventory, Outline, Page, Redirect, path_sum},
};
use crate::domain::text::{first_few, printable};

/// Few pages are tried, because a canary renders each one twice at once, on a pod that also serves shoppers.
const MOST_CHANGED_PAGES: usize = 4;
const MOST_WITH_CARRIED_ON: usize = 12;
const LONGEST_LOOP: usize = 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TrialPlan {
    pub paths: Vec<String>,
    /// The `paths` for which the baseline has no page.
    pub added: Vec<String>,
    /// The `Host` of each request. If it is empty, the requests name the pod's address.
    pub host: String,
    /// The changed pages that are not among the `paths`, as the result names them.
    pub untried: String,
    /// Whether the pod is sent the second revision before it is judged. See [`crate::domain::record::routes`].
    pub needs_second_revision: bool,
}

impl TrialPlan {
    /// The publisher's `guard_paths`, if there are any, are tried in place of the pages that change.
    pub fn new(content: &Inventory, baseline: &Outline, guard_paths: &[String], host: &str) -> Self {
        let pages = content.served_pages();
        let (changed, unchanged): (Vec<&Page>, Vec<&Page>) = pages.iter().partition(|page| baseline.lacks(&page.block));
        let users = content.users_of_changed_blocks(baseline);
        let affected: Vec<&Page> = unchanged.into_iter().filter(|page| users.contains(&page.block.id)).collect();

        // Where `/` redirects, as to a language's home page, shoppers see that page in its place.
        let front = content.redirects.iter().rfind(|redirect| redirect.from == "/").map(|redirect| &redirect.to);
        let loops = content.new_loops(baseline).into_iter().map(|redirect| &redirect.from);
        let mut seen = HashSet::from(["/"]);
        let candidates = front.into_iter().chain(loops).chain(changed.iter().chain(&affected).map(|page| &page.path));
        let literal = candidates.filter(|path| is_literal(path) && seen.insert(path));
        let paths: Vec<String> = match guard_paths {
            [] => ["/".to_owned()].into_iter().chain(literal.take(MOST_CHANGED_PAGES).cloned()).collect(),
            named => named.iter().cloned().collect::<BTreeSet<_>>().into_iter().collect(),
        };
        let is_added = |path: &&String| {
            let had_page = baseline.paths.may_have(path_sum(path)) || (*path == "/" && baseline.home.is_some());
            !had_page && pages.iter().any(|page| page.path == **path)
        };
        // A shared block, such as a header, affects many pages, and those that are tried stand for the rest. No tried
        // page stands for a page whose path is a pattern.
        let worth_naming = changed.iter().chain(affected.iter().filter(|page| !is_literal(&page.path)));
        let untried: Vec<&&Page> = worth_naming.filter(|page| !paths.contains(&page.path)).collect();
        Self {
            added: paths.iter().filter(is_added).cloned().collect(),
            untried: first_few(untried.iter().map(|page| printable(&page.path, LONGEST_NAMED_PATH))),
            paths,
            host: host.into(),
            needs_second_revision: content.routes != baseline.routes || content.apps != baseline.apps,
        }
    }

    /// Adds the pages that are still baking for the baseline, if `content` still has them.
    pub fn carry_on<'a>(&mut self, content: &Inventory, baking: impl Iterator<Item = &'a String>) {
        let pages = content.served_pages();
        for path in baking.filter(|path| pages.iter().any(|page| page.path == **path)) {
            if !self.paths.contains(path) && self.paths.len() < MOST_WITH_CARRIED_ON {
                self.paths.push(path.clone());
            }
        }
    }
}

fn is_literal(path: &str) -> bool {
    is_page_path(path) && !path.contains(['*', ':', '(', '{'])
}

impl Inventory {
    /// The redirects of changed blocks that lead back to where they began, also by way of others.
    fn new_loops(&self, baseline: &Outline) -> Vec<&Redirect> {
        let path_of = |address: &'_ str| address.split(['?', '#']).next().unwrap_or_default().to_owned();
        let next: HashMap<&String, String> = self.redirects.iter().map(|it| (&it.from, path_of(&it.to))).collect();
        let comes_back = |from: &String| {
            std::iter::successors(next.get(from), |path| next.get(*path)).take(LONGEST_LOOP).any(|path| path == from)
        };
        let is_new = |redirect: &&Redirect| self.routes != baseline.routes && baseline.lacks(&redirect.block);
        self.redirects.iter().filter(is_new).filter(|it| it.is_to_itself || comes_back(&it.from)).collect()
    }

    /// The checksums of the ids of the blocks that refer to a changed block, also through other blocks.
    fn users_of_changed_blocks(&self, baseline: &Outline) -> HashSet<u32> {
        let mut users = HashSet::new();
        let mut to_visit: Vec<u32> = self.blocks.iter().filter(|it| baseline.lacks(it)).map(|it| it.id).collect();
        while let Some(block) = to_visit.pop() {
            let first = self.used_by.partition_point(|(used, _)| *used < block);
            let own = self.used_by.iter().skip(first).take_while(|(used, _)| *used == block);
            to_visit.extend(own.map(|(_, user)| *user).filter(|user| users.insert(*user)));
        }
        users
    }
}
