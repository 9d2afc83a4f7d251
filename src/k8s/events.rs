//! Kubernetes Events about a Decofile, which `kubectl describe` lists.

use http::StatusCode;
use kube::api::PostParams;
use serde_json::json;

use super::{Kube, KubeError, decofiles::DECOFILES, item::Kind};
use crate::domain::{target::Target, time::Millis};

const EVENTS: Kind =
    Kind { group: "", version: "v1", name: "Event", plural: "events", listing: "list Events", page: 100 };

pub struct KubeEvent {
    pub name: String,
    pub target: Target,
    pub decofile_uid: String,
    pub reason: &'static str,
    pub is_warning: bool,
    pub message: String,
    pub at: Millis,
}

impl Kube {
    /// An Event of the same name is left as it is.
    pub async fn create_event(&self, event: &KubeEvent) -> Result<(), KubeError> {
        let (target, at) = (&event.target, format!("{:.0}", jiff::Timestamp::from(event.at)));
        let object = json!({
            "metadata": { "name": event.name },
            "involvedObject": {
                "apiVersion": format!("{}/{}", DECOFILES.group, DECOFILES.version),
                "kind": DECOFILES.name,
                "namespace": target.namespace(),
                "name": target.name(),
                "uid": event.decofile_uid,
            },
            "type": if event.is_warning { "Warning" } else { "Normal" },
            "reason": event.reason,
            "message": event.message,
            "source": { "component": "decocast" },
            "firstTimestamp": at,
            "lastTimestamp": at,
            "count": 1,
        });
        let request =
            EVENTS.requests(Some(target.namespace())).create(&PostParams::default(), object.to_string().into());
        match self.send("create an Event", request).await {
            Err(error) if error.is(StatusCode::CONFLICT) => Ok(()),
            created => created.map(drop),
        }
    }
}
