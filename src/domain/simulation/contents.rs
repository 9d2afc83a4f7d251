//! Contents, and a model of the store of versions and of the other places where a worker finds them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    model::{BREAKS_PAGES, HAS_FINDING, HAS_NEW_PAGE, Value},
    world::World,
};
use crate::domain::{
    event::{Content, Message, ObjectCopy, Source},
    gate::outline::{BlockSums, Fault, Inventory, Page, Routes},
    machine::effect::NoContent,
    record::sync::{RevisionKey, ValueHash},
    site::decofile::Decofile,
    versions::{
        Undone,
        version::{ContentAddress, Version},
    },
};

/// Publishers, the operator and pods each write equal content in bytes of their own, and so under another revision.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Writer {
    Publisher,
    Operator,
    Pod,
}

pub fn revision(writer: Writer, value: Value) -> String {
    let word = match writer {
        Writer::Publisher => "content",
        Writer::Operator => "stored",
        Writer::Pod => "file",
    };
    format!("{word} {value}")
}

pub fn value_of(revision: &str) -> Value {
    revision.trim_end_matches(".2").rsplit_once(' ').unwrap().1.parse().unwrap()
}

/// The product keeps the hash 0 for invalid content.
pub fn hash_of(value: Value) -> ValueHash {
    ValueHash(u128::from(value) + 1)
}

pub fn paths_of(value: Value) -> &'static [&'static str] {
    if value == HAS_NEW_PAGE { &["/", "/new"] } else { &["/"] }
}

pub fn routes_of(value: Value) -> Routes {
    Routes(paths_of(value).len() as u32)
}

pub fn content(revision: String) -> Arc<Content> {
    let value = value_of(&revision);
    let fault = (value == HAS_FINDING).then(|| Fault { block: "error".into(), ..Fault::default() });
    let page = |(path, id): (&&str, u32)| Page {
        block: BlockSums { id, text: value.into() },
        path: (*path).into(),
        has_sections: true,
        is_routed: true,
    };
    let pages: Vec<Page> = paths_of(value).iter().zip(1..).map(page).collect();
    let inventory = Inventory {
        value: hash_of(value),
        blocks: pages.iter().map(|page| page.block).collect(),
        faults: fault.into_iter().collect(),
        apps: (value == BREAKS_PAGES).into(),
        routes: routes_of(value),
        pages,
        ..Inventory::default()
    };
    Arc::new(Content { revision, inventory: Arc::new(inventory), ..Content::default() })
}

#[derive(Clone, Default)]
pub struct VersionStore {
    /// The revisions whose content the store has.
    pub contents: BTreeSet<String>,
    /// The versions, by number.
    pub log: BTreeMap<u64, Version>,
}

impl World {
    pub fn fetch_content(&self, message: &Message, source: &Source) -> Result<Arc<Content>, NoContent> {
        let Source::Object(sequence) = source else { unreachable!("every publish has an object") };
        match &message.object_copy {
            Some(ObjectCopy::Version(revision)) => self.saved_content(revision),
            Some(ObjectCopy::Letter(_)) | None => self.object_of(sequence.parse().unwrap()),
        }
    }

    fn saved_content(&self, revision: &str) -> Result<Arc<Content>, NoContent> {
        let saved = self.nats.versions.contents.get(revision).cloned().map(content);
        saved.ok_or(NoContent::Missing("the content is no longer kept".into()))
    }

    /// Looks in the version's event, in the store of versions and, given the Decofile, in its stored copy.
    pub fn fetch_version(
        &self,
        address: &ContentAddress,
        decofile: Option<&Decofile>,
    ) -> Result<Arc<Content>, NoContent> {
        let is_it = |found: &Result<Arc<Content>, NoContent>| match found {
            Ok(content) => content.revision == address.revision,
            Err(no_content) => matches!(no_content, NoContent::Unavailable(_)),
        };
        let in_stream = address.event.filter(|(sequence, time)| self.message_in_stream(*sequence, *time).is_some());
        (in_stream.map(|(sequence, _)| self.object_of(sequence)).filter(is_it))
            .or_else(|| Some(self.saved_content(&address.revision)).filter(is_it))
            .or_else(|| decofile.map(|decofile| self.read_stored_copy(decofile)).filter(is_it))
            .unwrap_or_else(|| self.saved_content(&address.revision))
    }

    pub fn hash_as_file(&self, address: &ContentAddress, decofile: &Decofile) -> Option<RevisionKey> {
        let content = self.fetch_version(address, Some(decofile)).ok()?;
        Some(RevisionKey::of(&revision(Writer::Pod, value_of(&content.revision))))
    }

    /// A content is a single field, so it has every change of a rollback only if it is equal to what was undone.
    pub fn find_restored(
        &self,
        content: &Content,
        rollbacks: Vec<Undone>,
        baseline: Option<ContentAddress>,
    ) -> Option<Undone> {
        let value = value_of(&content.revision);
        let read = |address: &ContentAddress| self.fetch_version(address, None).ok().map(|it| value_of(&it.revision));
        let is_restored = |rollback: &Undone| {
            read(&rollback.undone) == Some(value) && read(&rollback.restored).is_some_and(|restored| restored != value)
        };
        rollbacks.into_iter().rfind(is_restored).filter(|_| baseline.and_then(|it| read(&it)) != Some(value))
    }
}
