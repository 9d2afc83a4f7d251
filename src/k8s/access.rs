//! What this cluster serves and what this account may do there. Asking stores nothing.

use http::Request;
use serde::Deserialize;
use serde_json::json;

use super::{Kube, KubeError, decofiles::DECOFILES, item::Kind, knative::SERVICES};

/// A verb on a resource, in every namespace.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Right {
    pub verb: &'static str,
    pub group: &'static str,
    /// A resource such as `pods`, or a subresource such as `decofiles/status`.
    pub resource: &'static str,
}

/// The rights in `deploy/base/rbac.yaml`, without the verbs that no request uses.
pub const WORKER_RIGHTS: [Right; 9] = [
    right("list", "", "pods"),
    right("watch", "", "pods"),
    right("get", "", "configmaps"),
    right("get", DECOFILES.group, "decofiles"),
    right("list", DECOFILES.group, "decofiles"),
    right("watch", DECOFILES.group, "decofiles"),
    right("patch", DECOFILES.group, "decofiles/status"),
    right("list", SERVICES.group, "services"),
    right("list", SERVICES.group, "revisions"),
];
pub const AUDIT_RIGHTS: [Right; 4] = [
    right("list", "", "pods"),
    right("list", DECOFILES.group, "decofiles"),
    right("list", SERVICES.group, "services"),
    right("list", SERVICES.group, "revisions"),
];

const fn right(verb: &'static str, group: &'static str, resource: &'static str) -> Right {
    Right { verb, group, resource }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DecofileCrd {
    Missing,
    WithoutStatus,
    Complete,
}

impl Kube {
    pub async fn decofile_crd(&self) -> Result<DecofileCrd, KubeError> {
        let resources = self.resources_beside(&DECOFILES).await?;
        Ok(match ["decofiles", "decofiles/status"].map(|name| resources.iter().any(|it| it == name)) {
            [false, _] => DecofileCrd::Missing,
            [true, false] => DecofileCrd::WithoutStatus,
            [true, true] => DecofileCrd::Complete,
        })
    }

    pub async fn has_knative(&self) -> Result<bool, KubeError> {
        Ok(self.resources_beside(&SERVICES).await?.iter().any(|name| name == SERVICES.plural))
    }

    /// The resources in the kind's group and version.
    async fn resources_beside(&self, kind: &Kind) -> Result<Vec<String>, KubeError> {
        use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
        let request = Request::get(format!("/apis/{}/{}", kind.group, kind.version)).body(Vec::new());
        let request = request.map_err(kube::core::request::Error::BuildRequest);
        let list = self.read::<APIResourceList>("list its kinds of resource", request).await?.unwrap_or_default();
        Ok(list.resources.into_iter().map(|resource| resource.name).collect())
    }

    pub async fn allows(&self, Right { verb, group, resource }: Right) -> Result<bool, KubeError> {
        #[derive(Deserialize)]
        struct Review {
            status: Status,
        }
        #[derive(Deserialize)]
        struct Status {
            allowed: bool,
        }
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview",
            "spec": { "resourceAttributes": { "verb": verb, "group": group, "resource": resource, "subresource": subresource } },
        });
        let request = kube::core::Request::new("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews")
            .create(&Default::default(), review.to_string().into());
        let action = "review this account's access";
        Ok(self.read::<Review>(action, request).await?.ok_or(KubeError::Malformed(action))?.status.allowed)
    }
}
