//! What a day of small edits to a site takes on NATS's disk.

use std::path::Path;

use serde_json::{Value, json};
use testbed::{CommandOutput, Site, process};

use super::{Bench, MB, catalogue::catalogue, pods::PodKind, report::Row};

impl Bench {
    pub(super) async fn disk_for_edits(&mut self) {
        let (_worker, edits) = (self.fixture.worker("").await, self.pick(10, 100));
        let mut sites = [50_000, 700_000, 2 * MB].map(|size| ("a site".to_owned(), catalogue(size))).to_vec();
        if let Some(folder) = &self.args.blocks {
            sites.push((folder.display().to_string(), self.read_blocks(folder).await));
        }
        for (index, (what, mut blocks)) in sites.into_iter().enumerate() {
            let (name, size) = (format!("edited{index}"), blocks.to_string().len());
            let group = self.fixture.group_storing(&name, 2, 1, PodKind::Prompt, |_| blocks.to_string()).await;
            let mut row =
                Row::new(format!("NATS disk for {edits} one-block edits of {what} of {} KB", size / 1000), &[])
                    .with("gzip shrinks it, times", size as f64 / self.gzipped_size(&blocks).await);
            for (site, publisher) in group.sites.iter().zip(["command", "client"]) {
                // The site's first version and its record are stored once, however many edits follow.
                self.publish_edit(site, &mut blocks, publisher, edits).await;
                let before = self.bytes_on_nats().await;
                for edit in 0..edits {
                    self.publish_edit(site, &mut blocks, publisher, edit).await;
                }
                let after = self.bytes_on_nats().await;
                let [held, in_files] = [0, 1].map(|kind| (after[kind] - before[kind]) / (size * edits) as f64);
                row = row
                    .at_most(format!("times the bytes published, by the {publisher}"), held, 0.3)
                    .with("the same in files, with records yet to be compacted", in_files);
            }
            self.add(row);
        }
    }

    async fn gzipped_size(&self, blocks: &Value) -> f64 {
        let (mut count, text) = (process::isolated("sh"), blocks.to_string());
        CommandOutput::of(count.args(["-c", "gzip | wc -c"]), text.as_bytes()).await.out.trim().parse().unwrap()
    }

    async fn publish_edit(&self, site: &Site, blocks: &mut Value, publisher: &str, edit: usize) {
        let stack = &self.fixture.stack;
        blocks["Header"]["title"] = format!("Edit {edit} by the {publisher}").into();
        let path = stack.file("site.json", blocks.to_string());
        let mut command = match publisher {
            "command" => stack.command(&format!("publish {} site.json --wait", site.target())),
            _ => {
                stack.deno(process::root(), &format!("tests/deno/publish_file.ts {} {}", site.target(), path.display()))
            }
        };
        CommandOutput::of(&mut command, b"").await.exits(0);
    }

    /// What all streams hold, as the server counts it against their limits, and the size of the server's files.
    async fn bytes_on_nats(&self) -> [f64; 2] {
        let stack = &self.fixture.stack;
        stack.until_versions_are_saved().await;
        let listed = stack.js("STREAM.LIST", json!({})).await;
        let held =
            listed["streams"].as_array().unwrap().iter().map(|stream| stream["state"]["bytes"].as_f64().unwrap());
        [held.sum(), size_of(stack.nats[0].folder.path()) as f64]
    }
}

fn size_of(path: &Path) -> u64 {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| size_of(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.len()),
    }
}
