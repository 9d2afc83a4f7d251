//! Decofiles, their conditions, and the ConfigMap that stores their content.

use bytes::Bytes;
use http::{HeaderValue, header};
use kube::api::{GetParams, Patch, PatchParams};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json, value::RawValue};

use super::{
    Kube, KubeError,
    item::{Item, Kind},
};
use crate::domain::{
    site::decofile::{Decofile, Storage},
    target::{Target, is_object_name},
};

/// Pages are small because a Decofile can hold its whole content.
pub(super) const DECOFILES: Kind = Kind {
    group: "deco.sites",
    version: "v1alpha1",
    name: "Decofile",
    plural: "decofiles",
    listing: "list Decofiles",
    page: 100,
};
const CONFIG_MAPS: Kind =
    Kind { group: "", version: "v1", name: "ConfigMap", plural: "configmaps", listing: "list ConfigMaps", page: 100 };
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

pub(super) type DecofileItem = Item<Spec, Status>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    deployment_id: Option<String>,
    target: Option<String>,
    source: Option<String>,
    github: Option<Github>,
    inline: Option<Inline<IgnoredAny>>,
}

#[derive(Clone, Debug, Deserialize)]
struct Inline<Content> {
    value: Option<Content>,
}

#[derive(Clone, Debug, Deserialize)]
struct Github {
    commit: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    conditions: Option<Vec<Value>>,
    config_map_name: Option<String>,
    github_commit: Option<String>,
    content_hash: Option<String>,
    last_updated: Option<String>,
    #[serde(rename = "s3URL")]
    s3_url: Option<String>,
}

impl DecofileItem {
    pub(super) fn decofile(self) -> Option<(Target, Decofile)> {
        let target = Target::new(self.namespace(), self.name()).ok()?;
        let spec_changed_at = self.spec_changed_at().map(Into::into);
        let Self { metadata, spec, status } = self;
        let set = |text: Option<String>| text.filter(|text| !text.is_empty());
        let storage = match spec.target.as_deref() {
            Some("tanstack-kv") => Storage::Podless,
            Some("s3") => Storage::Url { url: set(status.s3_url), sha256: set(status.content_hash) },
            _ => Storage::ConfigMap {
                name: set(status.config_map_name).unwrap_or_else(|| format!("decofile-{}", target.name())),
            },
        };
        let decofile = Decofile {
            uid: metadata.uid.unwrap_or_default(),
            generation: metadata.generation.unwrap_or(0),
            resource_version: metadata.resource_version.unwrap_or_default(),
            deployment_id: set(spec.deployment_id).unwrap_or_else(|| target.name().into()),
            commit: set(spec.github.and_then(|github| github.commit)),
            stored_commit: set(status.github_commit),
            stored_at: set(status.last_updated),
            is_inline: spec.source.as_deref() == Some("inline") && spec.inline.is_some_and(|it| it.value.is_some()),
            created_at: metadata.creation_timestamp.map(|time| time.0.into()),
            spec_changed_at,
            storage,
            conditions: status.conditions.unwrap_or_default(),
        };
        Some((target, decofile))
    }
}

impl Kube {
    pub async fn decofile(&self, target: &Target) -> Result<Option<Decofile>, KubeError> {
        let request = DECOFILES.requests(Some(target.namespace())).get(target.name(), &GetParams::default());
        let item = self.read::<DecofileItem>("get the Decofile", request).await?;
        Ok(item.and_then(DecofileItem::decofile).map(|(_, decofile)| decofile))
    }

    /// `spec.inline.value`, which is left out of a [`Decofile`] for its size.
    pub async fn inline_source(&self, target: &Target) -> Result<Option<Box<RawValue>>, KubeError> {
        #[derive(Deserialize)]
        struct WithSource {
            spec: SourceSpec,
        }
        #[derive(Deserialize)]
        struct SourceSpec {
            inline: Option<Inline<Box<RawValue>>>,
        }
        let request = DECOFILES.requests(Some(target.namespace())).get(target.name(), &GetParams::default());
        Ok(self.read::<WithSource>("get the Decofile", request).await?.and_then(|it| it.spec.inline?.value))
    }

    pub async fn decofiles(&self, namespace: Option<&str>) -> Result<Vec<(Target, Decofile)>, KubeError> {
        Ok(self.list(&DECOFILES, namespace, "", DecofileItem::decofile).await?.unwrap_or_default())
    }

    /// A merge patch cannot change one item of a list, so all conditions are replaced. A 409 means that the Decofile
    /// has changed since it was `read`.
    pub async fn set_conditions(
        &self,
        target: &Target,
        read: &Decofile,
        conditions: Vec<Value>,
    ) -> Result<(), KubeError> {
        let patch =
            json!({ "metadata": { "resourceVersion": read.resource_version }, "status": { "conditions": conditions } });
        let params = PatchParams { field_manager: Some("decocast".into()), ..PatchParams::default() };
        let requests = DECOFILES.requests(Some(target.namespace()));
        let mut request = requests.patch_subresource("status", target.name(), &params, &Patch::Merge(patch));
        // The answer would otherwise repeat the whole Decofile, with any inline content.
        if let Ok(request) = &mut request {
            request.headers_mut().insert(header::ACCEPT, HeaderValue::from_static(METADATA_ONLY));
        }
        self.send("write the condition", request).await.map(drop)
    }

    /// The text under `decofile.bin`, if the ConfigMap and that key exist.
    pub async fn stored_content(&self, namespace: &str, name: &str) -> Result<Option<Bytes>, KubeError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct ConfigMap {
            data: Option<Keys>,
            binary_data: Option<Keys>,
        }
        #[derive(Deserialize)]
        struct Keys {
            #[serde(rename = "decofile.bin")]
            content: Option<String>,
        }
        if !is_object_name(name) {
            return Ok(None);
        }
        let request = CONFIG_MAPS.requests(Some(namespace)).get(name, &GetParams::default());
        let found = self.read::<ConfigMap>("get the ConfigMap", request).await?;
        Ok(found
            .and_then(|map| [map.data, map.binary_data].into_iter().flatten().find_map(|keys| keys.content))
            .map(Into::into))
    }
}
