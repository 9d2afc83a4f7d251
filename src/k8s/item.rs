//! A Kubernetes object with only the fields that we read.

use std::{borrow::Cow, collections::BTreeMap};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, ObjectMeta, Time};
use kube::{
    Resource,
    core::{DynamicResourceScope, Request},
};
use serde::{Deserialize, Deserializer, de::IgnoredAny};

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

    /// When the spec was last written, in whole seconds. The time also moves when the same field manager changes a
    /// label.
    pub fn spec_changed_at(&self) -> Option<jiff::Timestamp> {
        self.metadata.managed_fields.iter().flatten().filter_map(|manager| Some(manager.time.as_ref()?.0)).max()
    }

    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }
}

/// Managed fields and annotations are most of an object's metadata. This keeps one annotation, and the times of the
/// managers that own a part of the spec.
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
        creation_timestamp: Option<Time>,
        deletion_timestamp: Option<Time>,
        annotations: Option<Annotations>,
        #[serde(default)]
        managed_fields: Vec<Manager>,
    }
    #[derive(Deserialize)]
    struct Manager {
        time: Option<Time>,
        #[serde(rename = "fieldsV1")]
        fields: Option<Fields>,
    }
    #[derive(Deserialize)]
    struct Fields {
        #[serde(rename = "f:spec")]
        spec: Option<IgnoredAny>,
    }
    #[derive(Deserialize)]
    struct Annotations {
        #[serde(rename = "deco.sites/decofile-inject")]
        inject: Option<String>,
    }
    let Slim {
        name,
        namespace,
        uid,
        resource_version,
        generation,
        labels,
        creation_timestamp,
        deletion_timestamp,
        annotations,
        managed_fields,
    } = Slim::deserialize(deserializer)?;
    let own_spec =
        managed_fields.into_iter().filter(|it| it.fields.as_ref().is_some_and(|fields| fields.spec.is_some()));
    Ok(ObjectMeta {
        managed_fields: Some(own_spec.map(|it| ManagedFieldsEntry { time: it.time, ..Default::default() }).collect()),
        name,
        namespace,
        uid,
        resource_version,
        generation,
        labels,
        creation_timestamp,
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
