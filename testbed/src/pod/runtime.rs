//! What a container has in memory: its content, the apps that are installed from that, and its cache of routes.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use bytes::Bytes;
use memchr::memmem;
use serde_json::Value;

use super::{
    hash,
    render::{self, Answer, Visit, kind},
    routes::{Route, Routes},
    value,
};

const CACHED_ROUTERS: usize = 16;
const FONTS: &str = "website/loaders/fonts/googleFonts.ts";

pub(super) struct Runtime {
    pub revision: String,
    /// The content as it was loaded. `None` for an upload that was too large to keep.
    pub content: Option<Bytes>,
    /// The content that pages still come from while the apps are reinstalled, and when the reinstall ends.
    outgoing: Option<(Option<Bytes>, Instant)>,
    /// The routes by revision, as the first visitor under each revision found them.
    routers: VecDeque<(String, Routes)>,
}

/// Installing the content killed the container.
pub(super) struct Crash;

impl Runtime {
    pub fn boot(file: Bytes) -> Self {
        Self { revision: hash::of_file(&value(&file)), content: Some(file), outgoing: None, routers: VecDeque::new() }
    }

    /// What the file watcher does. A file that equals what the pod shows changes nothing, not even the revision.
    pub fn load_file(&mut self, file: Bytes) {
        let blocks = value(&file);
        if self.shown().is_none_or(|own| value(&own) != blocks) {
            self.swap(hash::of_file(&blocks), Some(file));
        }
    }

    pub fn reload(&mut self, revision: String, content: Option<Bytes>) -> Result<(), Crash> {
        self.swap(revision, content);
        self.in_an_app(render::CATALOG).map_or(Ok(()), |_| Err(Crash))
    }

    /// The revision changes at once, and the pages only when the reinstall has ended.
    fn swap(&mut self, revision: String, content: Option<Bytes>) {
        let installed = self.installed();
        (self.revision, self.content) = (revision, content);
        let millis = self.in_an_app(render::SETTINGS).and_then(|loader| loader["millis"].as_u64());
        self.outgoing = millis.map(|millis| (installed, Instant::now() + Duration::from_millis(millis)));
    }

    fn installed(&self) -> Option<Bytes> {
        match &self.outgoing {
            Some((content, until)) if Instant::now() < *until => content.clone(),
            _ => self.content.clone(),
        }
    }

    /// The content, parsed only if it names `module`, so that most uploads cost no parse.
    fn if_it_names(&self, module: &str) -> Option<Value> {
        self.content.as_deref().filter(|content| memmem::find(content, module.as_bytes()).is_some()).map(value)
    }

    /// A use of the loader `module` among the settings of an app.
    fn in_an_app(&self, module: &str) -> Option<Value> {
        let blocks = self.if_it_names(module)?;
        let apps = render::apps(&blocks).filter_map(Value::as_object);
        apps.flat_map(|app| app.values()).find(|setting| kind(setting) == module).cloned()
    }

    /// What `GET /.decofile` answers: the content, with what loaders have written into it.
    pub fn shown(&self) -> Option<Bytes> {
        let Some(mut blocks) = self.if_it_names(FONTS) else { return self.content.clone() };
        fill_in_fonts(&mut blocks, false);
        Some(blocks.to_string().into())
    }

    pub fn serve(&mut self, visit: &Visit) -> Answer {
        let blocks = self.installed().filter(|content| is_a_site(content)).as_deref().map(value);
        let Some(blocks) = blocks else { return Answer::Page("<!doctype html><p>Shop".into()) };
        let Some(site) = render::install(&blocks) else { return Answer::Status(412) };
        let cached = self.routers.iter().position(|(revision, _)| *revision == self.revision);
        let index = cached.unwrap_or_else(|| {
            self.routers.truncate(CACHED_ROUTERS - 1);
            self.routers.push_front((self.revision.clone(), Routes::of(site, &blocks)));
            0
        });
        match self.routers[index].1.find(&visit.path, &visit.query) {
            Ok(Route::Page(id)) => render::page(&blocks, id, visit),
            Ok(Route::Redirect { status, to }) if visit.query.is_empty() => Answer::Redirect(*status, to.clone()),
            Ok(Route::Redirect { status, to }) => {
                let joint = if to.contains('?') { '&' } else { '?' };
                Answer::Redirect(*status, format!("{to}{joint}{}", visit.query))
            }
            Err(status) => Answer::Status(status),
        }
    }
}

/// Content with neither an app nor a page, such as [`crate::content`], stands for a site whose every page is sound.
fn is_a_site(content: &[u8]) -> bool {
    ["/apps/", render::PAGE].iter().any(|name| memmem::find(content, name.as_bytes()).is_some())
}

fn fill_in_fonts(value: &mut Value, in_loader: bool) {
    let in_loader = in_loader || kind(value) == FONTS;
    match value {
        Value::Object(fields) if in_loader && fields.contains_key("weight") => {
            fields.entry("italic").or_insert(false.into());
        }
        Value::Object(fields) => fields.values_mut().for_each(|field| fill_in_fonts(field, in_loader)),
        Value::Array(items) => items.iter_mut().for_each(|item| fill_in_fonts(item, in_loader)),
        _ => {}
    }
}
