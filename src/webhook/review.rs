//! Reading an `AdmissionReview`, and answering it.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::{json, value::RawValue};

use crate::{
    domain::{pod::Token, text::clean},
    k8s::knative::ServiceSpec,
    wire,
};

const INJECT: &str = "deco.sites/decofile-inject";
const WARNING: &str = "this Service asks for Decofile injection but has no DECO_RELEASE_RELOAD_TOKEN, so its pods \
                       will refuse every publish (MissingReloadToken): redeploy once its Decofile exists";

#[derive(Default)]
pub struct Review {
    uid: String,
    /// The Service, as `namespace/name`, if it would start without its token.
    pub tokenless: Option<String>,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    request: Request<'a>,
}

/// The object is read apart, so that one which we do not understand is still admitted under its uid.
#[derive(Deserialize)]
struct Request<'a> {
    uid: String,
    #[serde(borrow)]
    object: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Service {
    api_version: String,
    kind: String,
    metadata: Metadata,
    spec: ServiceSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    namespace: String,
    annotations: BTreeMap<String, String>,
    deletion_timestamp: Option<String>,
}

pub fn read(body: &[u8]) -> Review {
    let Ok(Envelope { request }) = serde_json::from_slice(body) else { return Review::default() };
    let service = request.object.and_then(|object| serde_json::from_str::<Service>(object.get()).ok());
    let tokenless = service.filter(|service| {
        service.api_version.starts_with("serving.knative.dev/")
            && service.kind == "Service"
            && service.metadata.deletion_timestamp.is_none()
            && service.metadata.annotations.get(INJECT).is_some_and(|asked| asked == "true")
            && matches!(service.spec.token(), Token::Missing)
    });
    let name = |Service { metadata, .. }| clean(&format!("{}/{}", metadata.namespace, metadata.name), 200);
    Review { uid: request.uid, tokenless: tokenless.map(name) }
}

impl Review {
    pub fn reply(&self) -> Bytes {
        let warnings: Vec<&str> = self.tokenless.iter().map(|_| WARNING).collect();
        wire::json(&json!({
            "apiVersion": "admission.k8s.io/v1",
            "kind": "AdmissionReview",
            "response": { "uid": self.uid, "allowed": true, "warnings": warnings },
        }))
    }
}
