//! The checksum of each watched pod, from which those of their groups are kept.

use std::collections::HashMap;

use crate::k8s::watch::{PodChecksum, WatchEvent};

#[derive(Default)]
pub struct PodIndex {
    /// By pod UID.
    pods: HashMap<String, Entry>,
}

struct Entry {
    group: String,
    checksum: u64,
    /// False while a new listing has yet to bring it again.
    confirmed: bool,
}

impl PodIndex {
    /// Gives what to add to which groups' checksums.
    pub fn apply(&mut self, event: WatchEvent<PodChecksum>) -> Vec<(String, u64)> {
        let (gone, new): (Vec<Entry>, _) = match event {
            WatchEvent::Listing => {
                self.pods.values_mut().for_each(|pod| pod.confirmed = false);
                return Vec::new();
            }
            WatchEvent::Listed => (self.pods.extract_if(|_, pod| !pod.confirmed).map(|(_, pod)| pod).collect(), None),
            WatchEvent::Gone(pod) => (self.pods.remove(&pod.uid).into_iter().collect(), None),
            WatchEvent::Present(PodChecksum { uid, group, checksum }) => {
                let old = self.pods.insert(uid, Entry { group: group.clone(), checksum, confirmed: true });
                if old.as_ref().is_some_and(|old| old.group == group && old.checksum == checksum) {
                    return Vec::new();
                }
                (old.into_iter().collect(), Some((group, checksum)))
            }
        };
        let subtracted = gone.into_iter().map(|pod| (pod.group, pod.checksum.wrapping_neg()));
        subtracted.chain(new).filter(|(_, difference)| *difference != 0).collect()
    }
}
