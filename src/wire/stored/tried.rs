//! What a record keeps of the trials of content whose canary has decided nothing yet.

use serde::{Deserialize, Serialize};

use super::{head::StoredContentId, is_default};
use crate::domain::{
    gate::{
        canary::Tried,
        pages::{Before, BrokenSections, Check, Device, View},
    },
    time::Millis,
};

#[derive(Serialize, Deserialize)]
pub struct StoredTried {
    content: StoredContentId,
    checks: Vec<StoredCheck>,
    sends: u32,
    deaths: u32,
    since: i64,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredCheck {
    path: String,
    #[serde(skip_serializing_if = "is_default")]
    phone: bool,
    /// Absent for a page that the baseline lacks.
    #[serde(skip_serializing_if = "is_default")]
    status: Option<u16>,
    #[serde(skip_serializing_if = "is_default")]
    was_down: bool,
    #[serde(skip_serializing_if = "is_default")]
    broken: u32,
    #[serde(skip_serializing_if = "is_default")]
    broken_names: Vec<String>,
}

impl From<&Tried> for StoredTried {
    fn from(tried: &Tried) -> Self {
        let Tried { content, checks, sends, deaths, since } = tried.clone();
        let checks = checks.into_iter().map(Into::into).collect();
        Self { content: StoredContentId(content), checks, sends, deaths, since: since.0 }
    }
}

impl From<StoredTried> for Tried {
    fn from(StoredTried { content, checks, sends, deaths, since }: StoredTried) -> Self {
        let checks = checks.into_iter().map(Into::into).collect();
        Self { content: content.0, checks, sends, deaths, since: Millis(since) }
    }
}

impl From<Check> for StoredCheck {
    fn from(Check { view, before }: Check) -> Self {
        let view = Self { path: view.path, phone: view.device == Device::Phone, ..Self::default() };
        match before {
            Before::Missing { was_down } => Self { was_down, ..view },
            Before::Sound(status, broken) => {
                Self { status: Some(status), broken: broken.count, broken_names: broken.names, ..view }
            }
        }
    }
}

impl From<StoredCheck> for Check {
    fn from(StoredCheck { path, phone, status, was_down, broken, broken_names }: StoredCheck) -> Self {
        let before = match status {
            Some(status) => {
                Before::Sound(status, BrokenSections { count: broken, names: broken_names, places: Vec::new() })
            }
            None => Before::Missing { was_down },
        };
        Self { view: View { path, device: if phone { Device::Phone } else { Device::Desktop } }, before }
    }
}
