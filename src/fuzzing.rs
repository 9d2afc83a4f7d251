//! What must hold for any input to each parser. `./dev fuzz` searches for inputs, and the tests run those in
//! `tests/corpus`.

use std::{ffi::OsStr, fmt::Display, fs, os::unix::ffi::OsStrExt, path::Path, str::FromStr, sync::Arc};

use bytes::Bytes;
use serde_json::Value;

use crate::{
    content::{
        blocks,
        diff::{Diff, words::Marker},
        files,
        inventory::inventory,
        restores::Changes,
        text::decode_in_place,
        validate::validate,
        value,
    },
    domain::{
        event::{
            Source,
            order::{Checkpoint, Epoch},
            pending::PendingEvent,
        },
        gate::{rollout::Rollouts, wide_holds::WideHolds},
        record::{Record, summary::Summary},
        scope::Scope,
        site::pod::Token,
        target::Target,
        text::is_unprintable,
        versions::version::Version,
    },
    ops::{expect::Expectation, naming::VersionName},
    reload::{detail::detail, page, reply},
    wire::{
        self,
        event::{Publish, is_plain},
        proto,
        stored::{self, Stored},
    },
};

/// The byte that splits an input which stands for several things. No JSON text has this byte.
const SEPARATOR: u8 = 0x1e;
const LIMIT: u64 = 1 << 16;

/// Panics if `parser` mistreats `input`.
pub fn check(parser: &str, input: &[u8], scratch: &Path) {
    match parser {
        "events" => event(input),
        "content" => content(input),
        "folders" => folder(input, &scratch.join("site")),
        "records" => records(input),
        "answers" => answer(input),
        "names" => names(&String::from_utf8_lossy(input)),
        _ => panic!("there is no parser called {parser}"),
    }
}

fn parts(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    input.split(|byte| *byte == SEPARATOR)
}

fn event(input: &[u8]) {
    let payload = Bytes::copy_from_slice(input);
    for content_type in ["", "application/json", "application/protobuf"] {
        if let Ok(request) = wire::decode::<proto::HoldRequest>(content_type, input) {
            let (request, scopes) = request.read(Default::default());
            WideHolds::default().apply(&request, &scopes);
        }
        let publish = Publish::decode(content_type, &payload);
        assert!(is_plain(&publish.id) && is_plain(&publish.commit), "{publish:?}");
        // An accepted event must mean the same after it is encoded again, as it is for a rollback.
        let (content, object) = match &publish.source {
            Ok(Source::Inline(content)) => (Some(content.to_vec()), None),
            Ok(Source::Object(name)) => (None, Some(name.clone())),
            Ok(Source::Stored) => (None, None),
            Err(_) => continue,
        };
        let Ok(content) = content.map(String::from_utf8).transpose() else { panic!("the content is not text") };
        let Publish { id, commit, clusters, details, .. } = publish.clone();
        let event = proto::PublishEvent { id, commit, clusters, content, object, ..(&details).into() };
        for encoding in [wire::Encoding::Json, wire::Encoding::Protobuf] {
            assert_eq!(Publish::decode(encoding.content_type(), &encoding.encode(&event)), publish);
        }
    }
}

/// The input is one content or two. The tree that serde_json builds is the judge wherever serde_json can read them.
fn content(input: &[u8]) {
    // A worker begins the inventory before it knows that the content is valid, so invalid content must not make it
    // panic.
    let _ = inventory(input);
    let valid = parts(input).take(2).filter_map(|part| decode_in_place(&Bytes::copy_from_slice(part), validate).ok());
    let texts: Vec<String> = valid.map(|bytes| String::from_utf8(bytes.into()).expect("it is text")).collect();
    for text in &texts {
        // Nothing looks further into content that is past a limit.
        let (hash, Ok(found)) = (value::hash(text.as_bytes()), inventory(text.as_bytes())) else { return };
        assert!(hash.is_some());
        found.findings(Some(&found.outline()));
        crate::content::file_revision::file_revision(text.as_bytes());
        if let Ok(unchanged) = blocks::patch(text, &[], &[]) {
            assert_eq!(value::hash(unchanged.as_bytes()), hash);
        }
        if let Ok(Value::Object(tree)) = serde_json::from_str(text) {
            assert_eq!(found.blocks.len(), tree.values().filter(|block| !block.is_null()).count());
        }
    }
    if let [before, after] = &texts[..] {
        let (before, after) = (before.as_bytes(), after.as_bytes());
        let changes = Changes::between(before, after);
        assert_eq!(changes.is_none(), value::hash(before) == value::hash(after));
        assert!(changes.is_none_or(|changes| changes.are_all_in(after) && !changes.are_all_in(before)));
    }
    if let [before, after] = &texts[..]
        && let Ok(diff) = Diff::between(before, after)
    {
        assert_eq!(diff.is_empty(), value::hash(before.as_bytes()) == value::hash(after.as_bytes()), "{diff:?}");
        let entries = diff.entries();
        entries
            .iter()
            .flat_map(|entry| &entry.edits.fields)
            .for_each(|field| drop((field.movement(), Marker::default().sides(field))));
    }
}

/// The input is the names and the contents of files, in turn.
fn folder(input: &[u8], folder: &Path) {
    let _ = fs::remove_dir_all(folder);
    fs::create_dir(folder).expect("there is room for scratch files");
    let parts: Vec<&[u8]> = parts(input).take(8).collect();
    for [name, bytes] in parts.as_chunks().0.iter().filter(|[name, _]| !name.contains(&b'/')) {
        // The system refuses some names.
        let _ = fs::write(folder.join(OsStr::from_bytes(name)), bytes);
    }
    let Ok(content) = files::read(folder, LIMIT, &mut Vec::new()) else { return };
    assert_eq!(files::check(&content, LIMIT), Ok(()));
    if let [name, _] = parts[..]
        && let Ok(blocks::Members(blocks)) = serde_json::from_str(&content)
        && !name.ends_with(b".bin")
        && name != b".decofile.json"
    {
        let block = files::read_block(&folder.join(OsStr::from_bytes(name)), LIMIT).expect("it is a block");
        assert_eq!(value::hash(blocks[0].value.as_bytes()), value::hash(block.as_bytes()));
    }
}

fn records(input: &[u8]) {
    let bytes = Bytes::copy_from_slice(input);
    record::<Record>(&bytes);
    record::<Summary>(&bytes);
    record::<PendingEvent>(&bytes);
    record::<Epoch>(&bytes);
    record::<Checkpoint>(&bytes);
    record::<Version>(&bytes);
    record::<Rollouts>(&bytes);
    record::<WideHolds>(&bytes);
    if let Ok(decoded) = stored::decode::<Record>(&bytes) {
        stored::encode(&Summary::of(&decoded.value), None);
    }
    if let Ok(proto::DeadLetter { result: Some(result), .. }) = wire::decode("", input) {
        result.rank();
    }
}

/// A stored value that can be decoded must decode to the same value after it has been encoded again.
fn record<T: Stored>(bytes: &Bytes) {
    let Ok(first) = stored::decode::<T>(bytes) else { return };
    let rewritten = stored::encode(&first.value, first.original.as_ref());
    let second = stored::decode::<T>(&rewritten).unwrap_or_else(|error| panic!("{error}: {rewritten:?}"));
    assert_eq!(stored::encode(&second.value, None), stored::encode(&first.value, None));
}

/// The input is what users type to name a site, a scope or a version. An accepted name must mean the same when it is
/// shown and parsed again.
fn names(text: &str) {
    fn name<T: FromStr + Display>(text: &str) {
        let Ok(shown) = text.parse::<T>().map(|name| name.to_string()) else { return };
        assert!(!shown.chars().any(is_unprintable), "{shown:?}");
        assert_eq!(shown.parse::<T>().ok().map(|name| name.to_string()), Some(shown));
    }
    name::<Target>(text);
    name::<Scope>(text);
    name::<Expectation>(text);
    let _ = text.parse::<VersionName>();
}

/// The input is a pod's answer: a status, the headers Retry-After, Content-Type and X-Deco-Revision, and a body.
fn answer(input: &[u8]) {
    const TOKEN: &str = "s3cret-0123456789";
    let mut parts = input.splitn(5, |byte| *byte == SEPARATOR);
    let mut response = http::Response::builder().status(parts.next().unwrap_or_default());
    for name in ["retry-after", "content-type", "x-deco-revision"] {
        response = response.header(name, parts.next().unwrap_or_default());
    }
    let body = parts.next().unwrap_or_default();
    let Ok(response) = response.body(body.to_vec()) else { return };
    let status = response.status().as_u16();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().expect("a runtime");
    let reply = runtime.block_on(reply::read(response.into()));
    let said = detail(&reply.body, status, &Token::Readable(Arc::new(TOKEN.into())));
    assert!((0..TOKEN.len() - 7).all(|at| !said.contains(&TOKEN[at..at + 8])), "{said}");
    let page = runtime.block_on(page::broken_sections(http::Response::new(body.to_vec()).into())).expect("it is whole");
    for shown in [said, reply.revision.unwrap_or_default()].into_iter().chain(page.names) {
        assert!(shown.chars().count() <= 301 && !shown.chars().any(is_unprintable), "{shown:?}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_input_of_the_corpus_passes() {
        let (scratch, mut inputs) = (tempfile::tempdir().unwrap(), 0);
        for parser in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/corpus")).unwrap().flatten() {
            for input in fs::read_dir(parser.path()).unwrap().flatten() {
                println!("{}", input.path().display());
                check(parser.file_name().to_str().unwrap(), &fs::read(input.path()).unwrap(), scratch.path());
                inputs += 1;
            }
        }
        assert!(inputs >= 10);
    }
}
