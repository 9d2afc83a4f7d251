//! The checksum of each group of watched pods, and the targets that each group serves.

use std::collections::{HashMap, HashSet};

use crate::domain::target::Target;

#[derive(Default)]
pub struct PodGroups {
    sums: HashMap<String, u64>,
    targets: HashMap<String, HashSet<Target>>,
    /// The sums mean nothing until the watch has listed the pods.
    pub listed: bool,
}

impl PodGroups {
    pub fn checksum(&self, groups: &[String]) -> Option<u64> {
        self.listed.then(|| groups.iter().filter_map(|group| self.sums.get(group).copied()).fold(0, u64::wrapping_add))
    }

    /// Adds to a group's sum, and gives the targets that it serves.
    pub fn add(&mut self, group: &str, difference: u64) -> Vec<Target> {
        let sum = self.sums.remove(group).unwrap_or(0).wrapping_add(difference);
        if sum != 0 {
            self.sums.insert(group.into(), sum);
        }
        self.targets.get(group).into_iter().flatten().cloned().collect()
    }

    pub fn move_target(&mut self, target: &Target, from: &[String], to: &[String]) {
        for group in from.iter().filter(|group| !to.contains(group)) {
            if self.targets.get_mut(group).is_some_and(|targets| targets.remove(target) && targets.is_empty()) {
                self.targets.remove(group);
            }
        }
        for group in to.iter().filter(|group| !from.contains(group)) {
            self.targets.entry(group.clone()).or_default().insert(target.clone());
        }
    }
}
