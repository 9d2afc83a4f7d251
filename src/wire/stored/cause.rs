//! A pod's cause. Version 0.1 takes a record with a cause that it does not know for damaged, and so for absent. Later
//! causes therefore have a field of their own, beside the earlier cause that calls for the same treatment.

use serde::{Deserialize, Serialize};

use super::{Unreadable, word};
use crate::domain::event::reason::Cause;

#[derive(Serialize, Deserialize)]
pub struct StoredCause {
    #[serde(default)]
    pub cause: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exact_cause: Option<String>,
}

impl From<Option<Cause>> for StoredCause {
    fn from(cause: Option<Cause>) -> Self {
        let earlier = cause.map(|cause| match cause {
            Cause::NotApplied => Cause::Rejected,
            Cause::Overwritten => Cause::ServerError,
            Cause::OtherDecofile => Cause::NotRunning,
            known => known,
        });
        let text = |cause: Option<Cause>| cause.map(|cause| cause.to_string());
        Self { cause: text(earlier), exact_cause: if earlier == cause { None } else { text(cause) } }
    }
}

impl TryFrom<StoredCause> for Option<Cause> {
    type Error = Unreadable;

    fn try_from(stored: StoredCause) -> Result<Self, Unreadable> {
        stored.exact_cause.or(stored.cause).map(|cause| word("cause", &cause)).transpose()
    }
}
