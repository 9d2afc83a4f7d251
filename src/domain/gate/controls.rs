//! The gate's inputs that are stored outside the target's record.

use super::hold::{Hold, HoldRequest};
use crate::domain::gate::{Arc, rollout::Rollouts};

/// A worker reads the controls anew whenever new content asks to pass the gate. So a hold is in force as soon as it is
/// stored, whichever worker gets to which message first.
#[derive(Clone, Debug, Default)]
pub struct Controls {
    /// The latest request to hold or release this very site.
    pub hold_request: Option<HoldRequest>,
    /// The holds of the site's namespace and of the fleet.
    pub wide_holds: Vec<Hold>,
    pub rollouts: Arc<Rollouts>,
}
