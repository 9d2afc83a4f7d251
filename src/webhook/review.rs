//! Reading an `AdmissionReview`, and answering it.

use bytes::Bytes;
use kube::core::admission::{AdmissionResponse, AdmissionReview, META_API_VERSION_V1, META_KIND};
use serde_json::{Value, json};

use crate::{
    domain::text::printable,
    k8s::knative::{SERVICES, ServiceItem},
    wire,
};

const WARNING: &str = "this Service asks for Decofile injection but has no DECO_RELEASE_RELOAD_TOKEN, so its pods \
                       will refuse every publish (MissingReloadToken): redeploy once its Decofile exists";

pub struct Review {
    /// The response's body, which always admits the object.
    pub reply: Bytes,
    /// The Service, as `namespace/name`, if it would start without its token.
    pub tokenless: Option<String>,
}

pub fn review(body: &[u8]) -> Review {
    let Ok(AdmissionReview::<ServiceItem> { request: Some(mut request), types, .. }) = serde_json::from_slice(body)
    else {
        return Review { reply: admit_unreadable(body), tokenless: None };
    };
    request.types = types;
    let is_service = request.kind.group == SERVICES.group && request.kind.kind == SERVICES.name;
    let tokenless = request.object.as_ref().filter(|service| is_service && service.would_start_without_token());
    let mut response = AdmissionResponse::from(&request);
    if tokenless.is_some() {
        response.warnings = Some(vec![WARNING.into()]);
    }
    Review {
        reply: wire::json(&response.into_review()),
        tokenless: tokenless.map(|service| printable(&format!("{}/{}", service.namespace(), service.name()), 200)),
    }
}

/// kube can only deny a review that it cannot parse, and this webhook must never stop a deploy.
fn admit_unreadable(body: &[u8]) -> Bytes {
    #[derive(Default, serde::Deserialize)]
    struct Partial {
        request: Request,
    }
    #[derive(Default, serde::Deserialize)]
    struct Request {
        uid: String,
    }
    let uid = serde_json::from_slice::<Partial>(body).unwrap_or_default().request.uid;
    let response: Value = json!({ "uid": uid, "allowed": true, "warnings": [] });
    wire::json(&json!({ "apiVersion": META_API_VERSION_V1, "kind": META_KIND, "response": response }))
}
