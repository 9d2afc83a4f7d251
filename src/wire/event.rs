//! Reading a `PublishEvent`.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use pbjson::private::NumberDeserialize;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::{
    Undecodable, details, either,
    names::{Names, Route},
    proto::{PublishEvent, Rollback, Wave},
};
use crate::{
    content::text::decode_in_place,
    domain::{
        event::{Details, Message, Source},
        target::Target,
        text::{is_unprintable, printable},
    },
};

/// The longest id, commit or object name, in bytes.
pub const LONGEST_FIELD: usize = 256;
pub const NO_PUBLISH: &str = "the message is not a publish";
/// What publishers have written in place of `content`.
const MISTAKEN_KEYS: [&str; 3] = ["decofile", "blocks", "contents"];

/// An event as far as it could be read. Even an invalid one is answered under its id.
#[derive(Clone, Debug, PartialEq)]
pub struct Publish {
    pub id: String,
    pub commit: String,
    pub clusters: Vec<String>,
    /// Where the content is, or why the event is invalid.
    pub source: Result<Source, String>,
    pub details: Details,
}

/// The JSON mapping, except that `content` may be the object itself, which must keep its bytes.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Json<'a> {
    id: Option<String>,
    commit: Option<String>,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    object: Option<String>,
    clusters: Option<Vec<String>>,
    /// A publisher may have had fields of its own under these two names, so what is not text is passed over.
    #[serde(borrow)]
    author: Option<&'a RawValue>,
    #[serde(borrow)]
    note: Option<&'a RawValue>,
    #[serde(default)]
    guard: Value,
    #[serde(alias = "guard_paths")]
    guard_paths: Option<Vec<String>>,
    #[serde(alias = "guard_host")]
    guard_host: Option<String>,
    #[serde(default)]
    restores: Option<NumberDeserialize<u64>>,
    #[serde(alias = "for_commit")]
    for_commit: Option<String>,
    rollback: Option<Rollback>,
    #[serde(alias = "built_on")]
    built_on: Option<String>,
    waves: Option<Vec<Wave>>,
    bake: Option<String>,
}

/// An event with its content apart, so that the content need not be copied.
struct Fields {
    event: PublishEvent,
    content: Option<Bytes>,
    is_json: bool,
}

impl Publish {
    pub fn decode(content_type: &str, payload: &Bytes) -> Self {
        let from_protobuf =
            |mut event: PublishEvent| Fields { content: event.content.take().map(Bytes::from), event, is_json: false };
        match either(content_type, payload, || from_json(payload), from_protobuf) {
            Ok(fields) => {
                let shown = |text: &str| if is_plain(text) { text.to_owned() } else { printable(text, 32) };
                let (details, is_valid) = details::read(&fields.event);
                let source = is_valid.and_then(|()| source(&fields)).and_then(|source| match source {
                    Source::Stored if fields.is_json => misplaced_content(payload).map_or(Ok(source), Err),
                    _ => Ok(source),
                });
                let PublishEvent { id, commit, clusters, .. } = fields.event;
                Self { id: shown(&id), commit: shown(&commit), clusters, source, details }
            }
            Err(error) => Self::invalid(format!("the event cannot be read: {error}")),
        }
    }

    /// Like [`Self::decode`], for an event on a subject that ends in `target`, which must name a Decofile.
    fn on_subject(target: &str, content_type: &str, payload: &Bytes) -> Self {
        let publish = Self::decode(content_type, payload);
        let target = Target::from_tokens(target).map_err(|error| format!("the subject is wrong: {error}"));
        Self { source: target.and(publish.source), ..publish }
    }

    /// Reads a message of the publish stream that should be a publish.
    pub fn in_stream(names: &Names, subject: &str, content_type: &str, payload: &Bytes) -> Self {
        let Some(Route::Publish { target, by_ops }) = names.route(subject) else {
            return Self::invalid(NO_PUBLISH.into());
        };
        let mut publish = Self::on_subject(target, content_type, payload);
        publish.details.passes_hold = by_ops;
        publish
    }

    pub fn invalid(cause: String) -> Self {
        Self {
            id: String::new(),
            commit: String::new(),
            clusters: Vec::new(),
            source: Err(cause),
            details: Details::default(),
        }
    }

    /// The domain's message for this event. The arguments are those that the event was read from.
    pub fn into_message(self, subject: &str, content_type: &str, payload: Bytes) -> Message {
        let (content_type, details) = (details::cut(content_type, LONGEST_FIELD), Arc::new(self.details));
        Message {
            subject: subject.into(),
            content_type,
            payload,
            source: self.source,
            object_copy: None,
            clusters: self.clusters,
            details,
        }
    }

    pub fn concerns(&self, cluster: &str) -> bool {
        self.clusters.is_empty() || self.clusters.iter().any(|named| named == cluster)
    }
}

/// Reads a message that should be a publish.
pub fn read_publish(names: &Names, subject: &str, content_type: &str, payload: Bytes) -> Message {
    Publish::in_stream(names, subject, content_type, &payload).into_message(subject, content_type, payload)
}

/// False only for an event that surely has no waves. This costs far less than reading the event.
pub fn may_have_waves(payload: &[u8]) -> bool {
    !payload.starts_with(b"{") || memchr::memmem::find(payload, b"\"waves\"").is_some()
}

/// Whether `text` may be an id, a commit or an object name.
pub fn is_plain(text: &str) -> bool {
    text.len() <= LONGEST_FIELD && !text.chars().any(is_unprintable)
}

fn from_json(payload: &Bytes) -> Result<Fields, Undecodable> {
    // Bytes that are not UTF-8 go to the parser as they are, since its error says where they are.
    let text = decode_in_place(payload, |_| Ok(())).unwrap_or_else(|_| payload.clone());
    // serde would take an array for the fields in order.
    if !text.trim_ascii_start().starts_with(b"{") {
        return Err(Undecodable::Json(serde::de::Error::custom("expected an object")));
    }
    let json: Json<'_> = serde_json::from_slice(&text)?;
    let content = match json.content.map(RawValue::get) {
        Some(quoted) if quoted.starts_with('"') => Some(serde_json::from_str::<String>(quoted)?.into()),
        Some(itself) => Some(payload.slice_ref(itself.as_bytes())),
        None => None,
    };
    let text = |value: Option<&RawValue>| value.and_then(|it| serde_json::from_str(it.get()).ok()).unwrap_or_default();
    let event = PublishEvent {
        id: json.id.unwrap_or_default(),
        commit: json.commit.unwrap_or_default(),
        content: None,
        object: json.object,
        clusters: json.clusters.unwrap_or_default(),
        author: text(json.author),
        note: text(json.note),
        guard: details::guard_in_json(&json.guard),
        guard_paths: json.guard_paths.unwrap_or_default(),
        guard_host: json.guard_host.unwrap_or_default(),
        restores: json.restores.map(|number| number.0),
        for_commit: json.for_commit.unwrap_or_default(),
        rollback: json.rollback,
        built_on: json.built_on.unwrap_or_default(),
        waves: json.waves.unwrap_or_default(),
        bake: json.bake.as_deref().map(details::bake_in_json),
    };
    Ok(Fields { event, content, is_json: true })
}

fn source(Fields { event, content, .. }: &Fields) -> Result<Source, String> {
    let object = event.object.as_deref().unwrap_or("");
    for (name, text) in [("id", event.id.as_str()), ("commit", &event.commit), ("object", object)] {
        if !is_plain(text) {
            return Err(format!("the event's {name} has control characters or is over {LONGEST_FIELD} bytes"));
        }
    }
    match (content, object) {
        // An encoder that writes every field leaves both empty. Empty content alone is a mistake.
        (Some(content), "") if content.is_empty() && event.object.is_some() => Ok(Source::Stored),
        (Some(content), "") => Ok(Source::Inline(content.clone())),
        (None, "") => Ok(Source::Stored),
        (Some(content), _) if !content.is_empty() => Err("the event gives both content and object".into()),
        (_, name) => Ok(Source::Object(name.into())),
    }
}

/// Says what is wrong with a JSON event that names no content, and yet seems to carry some. Such an event would
/// otherwise deliver the stored copy, and be reported as a success.
fn misplaced_content(payload: &Bytes) -> Option<String> {
    #[derive(Deserialize)]
    struct Block {
        #[serde(rename = "__resolveType")]
        _resolve_type: String,
    }
    let text = decode_in_place(payload, |_| Ok(())).ok()?;
    let fields: BTreeMap<String, Option<&RawValue>> = serde_json::from_slice(&text).ok()?;
    fields.into_iter().find_map(|(key, value)| {
        let value = value?.get();
        if MISTAKEN_KEYS.contains(&key.as_str()) {
            return Some(format!("the event has the key \"{key}\", and the decofile goes under \"content\""));
        }
        let is_block = value.starts_with('{') && serde_json::from_str::<Block>(value).is_ok();
        is_block.then(|| {
            format!(
                "the event has the block \"{}\" at its top level: put the decofile under \"content\"",
                printable(&key, 64)
            )
        })
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{domain::seeded, wire::Encoding};

    fn source_of(content_type: &str, payload: &str) -> Result<Source, String> {
        Publish::decode(content_type, &Bytes::copy_from_slice(payload.as_bytes())).source
    }

    #[test]
    fn content_given_as_an_object_keeps_its_bytes() {
        let content = r#"{"z":1.10, "a":"\ud800"}"#;
        let event = format!(r#"{{"later_field":[1],"content":{content}}}"#);
        assert_eq!(source_of("Application/JSON; charset=utf-8", &event), Ok(Source::Inline(content.into())));
    }

    #[test]
    fn only_an_event_that_names_no_content_means_the_stored_copy() {
        let unknown = r#"{"blocks":null,"meta":{"by":"admin"},"tags":["a"]}"#;
        for stored in ["{}", "", r#"{"content":null}"#, r#"{"content":"","object":""}"#, unknown] {
            assert_eq!(source_of("", stored), Ok(Source::Stored), "{stored}");
        }
        assert_eq!(source_of("", r#"{"content":""}"#), Ok(Source::Inline(Bytes::new())));
        for noise in ["[]", "[null,null,null,null,null]", "null", "hi", r#"{"content":"{}","object":"o"}"#] {
            assert!(source_of("", noise).is_err(), "{noise}");
        }
    }

    proptest! {
        #![proptest_config(seeded(512))]

        #[test]
        fn both_encodings_read_back_with_or_without_their_header(
            id in "[ -~é世]{0,40}", commit in "[0-9a-f]{0,40}", content in "(?s).{1,200}",
            clusters in prop::collection::vec("[a-z]{1,8}", 0..3), protobuf: bool, header: bool,
        ) {
            let encoding = if protobuf { Encoding::Protobuf } else { Encoding::Json };
            let event = PublishEvent {
                id: id.clone(), commit: commit.clone(), content: Some(content.clone()), object: None,
                clusters: clusters.clone(), ..PublishEvent::default() };
            let read = Publish::decode(if header { encoding.content_type() } else { "" }, &encoding.encode(&event));
            prop_assert_eq!(read, Publish { id, commit, clusters, source: Ok(Source::Inline(content.into())), details: Details::default() });
        }

        #[test]
        fn a_damaged_event_never_panics_or_echoes_control_characters(
            protobuf: bool, edits in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..6),
        ) {
            let event = PublishEvent {
                id: "pub-42".into(), commit: "9f2c1ab".into(), content: Some(r#"{"a":"b"}"#.into()),
                ..PublishEvent::default()
            };
            let mut bytes = if protobuf { Encoding::Protobuf } else { Encoding::Json }.encode(&event).to_vec();
            for (at, byte) in edits {
                *at.get_mut(&mut bytes) = byte;
            }
            let read = Publish::decode("", &bytes.into());
            prop_assert!(is_plain(&read.id) && is_plain(&read.commit));
        }
    }
}
