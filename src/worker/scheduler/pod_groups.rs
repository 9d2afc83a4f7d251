//! The targets that each group of watched pods matters to.

use std::collections::{HashMap, HashSet};

use crate::{
    domain::{site::SiteChecksum, target::Target},
    worker::watches::group_key,
};

#[derive(Default)]
pub struct PodGroups(HashMap<u64, Vec<Target>>);

impl PodGroups {
    pub fn targets(&self, groups: &[u64]) -> HashSet<Target> {
        groups.iter().filter_map(|group| self.0.get(group)).flatten().cloned().collect()
    }

    pub fn move_target(&mut self, target: &Target, from: &SiteChecksum, to: &SiteChecksum) {
        if from.has_groups_of(to) {
            return;
        }
        for group in keys(from) {
            let mut targets = self.0.remove(&group).unwrap_or_default();
            targets.retain(|other| other != target);
            if !targets.is_empty() {
                self.0.insert(group, targets);
            }
        }
        for group in keys(to) {
            self.0.entry(group).or_insert_with(|| Vec::with_capacity(1)).push(target.clone());
        }
    }
}

fn keys(site: &SiteChecksum) -> impl Iterator<Item = u64> {
    site.groups.iter().chain(&site.services).map(|name| group_key(name))
}
