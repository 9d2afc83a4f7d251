//! The mark of each watched pod, from which the sums of their groups are kept.

use std::collections::HashMap;

use crate::k8s::watch::{PodChecksum, WatchEvent};

#[derive(Default)]
pub struct Census {
    /// By pod UID.
    pods: HashMap<String, Counted>,
}

struct Counted {
    group: String,
    mark: u64,
    confirmed: bool,
}

impl Census {
    /// What to add to which groups' sums.
    pub fn see(&mut self, seen: WatchEvent<PodChecksum>) -> Vec<(String, u64)> {
        let (gone, new): (Vec<Counted>, _) = match seen {
            WatchEvent::Listing => {
                self.pods.values_mut().for_each(|pod| pod.confirmed = false);
                return Vec::new();
            }
            WatchEvent::Listed => (self.pods.extract_if(|_, pod| !pod.confirmed).map(|(_, pod)| pod).collect(), None),
            WatchEvent::Gone(pod) => (self.pods.remove(&pod.uid).into_iter().collect(), None),
            WatchEvent::Present(PodChecksum { uid, group, mark }) => {
                let old = self.pods.insert(uid, Counted { group: group.clone(), mark, confirmed: true });
                if old.as_ref().is_some_and(|old| old.group == group && old.mark == mark) {
                    return Vec::new();
                }
                (old.into_iter().collect(), Some((group, mark)))
            }
        };
        gone.into_iter()
            .map(|pod| (pod.group, pod.mark.wrapping_neg()))
            .chain(new)
            .filter(|(_, mark)| *mark != 0)
            .collect()
    }
}
