//! A pod's cause. Version 0.2 stored some causes in `exact_cause`, with a more general word in `cause`.

use serde::{Deserialize, Serialize};

use super::{Unreadable, word};
use crate::domain::event::reason::Cause;

#[derive(Serialize, Deserialize)]
pub struct StoredCause {
    #[serde(default)]
    pub cause: Option<String>,
    /// This release never sets the field. The field stays serializable, or a rewrite would take it for a later
    /// release's and keep it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exact_cause: Option<String>,
}

impl From<Option<Cause>> for StoredCause {
    fn from(cause: Option<Cause>) -> Self {
        Self { cause: cause.map(|cause| cause.to_string()), exact_cause: None }
    }
}

impl TryFrom<StoredCause> for Option<Cause> {
    type Error = Unreadable;

    fn try_from(stored: StoredCause) -> Result<Self, Unreadable> {
        stored.exact_cause.or(stored.cause).map(|cause| word("cause", &cause)).transpose()
    }
}
