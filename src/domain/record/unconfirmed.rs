//! Requests that may still reach a pod.

use crate::domain::time::Millis;

/// A request that was never answered, and so may yet overwrite newer content on the pod.
///
/// Once the pod has confirmed other content, it is sent that content once more, a `--request-timeout` later.
#[derive(Clone, Debug, PartialEq)]
pub struct UnconfirmedSend {
    /// The content that it carried. `None` when there were several requests, with different contents.
    pub revision: Option<String>,
    /// When to resend, set once the pod has confirmed other content. The risk is over once the pod confirms a request
    /// that began at or after this time.
    pub resend_at: Option<Millis>,
}

impl UnconfirmedSend {
    pub fn about(revision: &str) -> Self {
        Self { revision: Some(revision.into()), resend_at: None }
    }

    /// Merges `new` into `slot`. The wait for the resend starts again.
    pub fn add(slot: &mut Option<Self>, new: Self) {
        let mixed = slot.as_ref().is_some_and(|old| old.revision != new.revision);
        *slot = Some(Self { revision: if mixed { None } else { new.revision }, resend_at: None });
    }

    pub fn could_overwrite(&self, revision: &str) -> bool {
        self.revision.as_deref() != Some(revision)
    }
}
