//! A Kubernetes object with only the fields that we read.

use std::{borrow::Cow, collections::BTreeMap};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::{
    Resource,
    core::{DynamicResourceScope, Request},
};
use serde::{Deserialize, Deserializer};

/// The annotation by which a Knative Service asks the operator for its Decofile and a reload token.
pub const INJECT: &str = "deco.sites/decofile-inject";

/// A kind of resource, and how to list it.
#[derive(Clone, Debug)]
pub struct Kind {
    pub group: &'static str,
    pub version: &'static str,
    pub name: &'static str,
    pub plural: &'static str,
    /// Completes "asked to …" in errors.
    pub listing: &'static str,
    /// Items in one page of a list.
    pub page: u32,
}

impl Kind {
    /// Builds the requests for this kind, in one namespace or in all.
    pub fn requests(&self, namespace: Option<&str>) -> Request {
        Request::new(<Item<(), ()> as Resource>::url_path(self, namespace))
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct Item<Spec, Status> {
    #[serde(deserialize_with = "slim")]
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub spec: Spec,
    #[serde(default)]
    pub status: Status,
}

impl<Spec, Status> Item<Spec, Status> {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or("")
    }

    pub fn namespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or("")
    }

    pub fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or("")
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.metadata.labels.as_ref()?.get(key).map(String::as_str)
    }

    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }
}

/// Skips the managed fields and all annotations but one, which are most of an object's metadata.
fn slim<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Slim {
        name: Option<String>,
        namespace: Option<String>,
        uid: Option<String>,
        resource_version: Option<String>,
        generation: Option<i64>,
        labels: Option<BTreeMap<String, String>>,
        deletion_timestamp: Option<Time>,
        annotations: Option<Annotations>,
    }
    #[derive(Deserialize)]
    struct Annotations {
        #[serde(rename = "deco.sites/decofile-inject")]
        inject: Option<String>,
    }
    let Slim { name, namespace, uid, resource_version, generation, labels, deletion_timestamp, annotations } =
        Slim::deserialize(deserializer)?;
    Ok(ObjectMeta {
        name,
        namespace,
        uid,
        resource_version,
        generation,
        labels,
        deletion_timestamp,
        annotations: annotations.and_then(|it| it.inject).map(|value| [(INJECT.to_owned(), value)].into()),
        ..ObjectMeta::default()
    })
}

impl<Spec, Status> Resource for Item<Spec, Status> {
    type DynamicType = Kind;
    type Scope = DynamicResourceScope;

    fn kind(kind: &Kind) -> Cow<'_, str> {
        kind.name.into()
    }

    fn group(kind: &Kind) -> Cow<'_, str> {
        kind.group.into()
    }

    fn version(kind: &Kind) -> Cow<'_, str> {
        kind.version.into()
    }

    fn plural(kind: &Kind) -> Cow<'_, str> {
        kind.plural.into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
