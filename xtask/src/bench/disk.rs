//! What a day of small edits to a large site takes on NATS's disk.

use std::path::Path;

use testbed::{CommandOutput, process};

use super::{Bench, MB, catalogue::catalogue, pods::PodKind, report::Row};

impl Bench {
    pub(super) async fn disk_for_edits(&mut self) {
        let (stack, edits) = (&self.fixture.stack, self.pick(5, 100));
        let sites = self.fixture.group("edited", 2, 1, PodKind::Prompt).await.sites;
        let (_worker, mut blocks) = (self.fixture.worker("").await, catalogue(2 * MB));
        let path = stack.file("site.json", blocks.to_string());
        let packed = CommandOutput::of(
            process::isolated("sh").args(["-c", "gzip <site.json | wc -c"]).current_dir(stack.folder.path()),
            b"",
        )
        .await;
        let size = blocks.to_string().len() as f64;
        let mut row = Row::new(format!("NATS disk for {edits} one-block edits of a 2 MB site"), &[])
            .with("gzip shrinks it, times", size / packed.out.trim().parse::<f64>().unwrap());
        for (site, publisher) in sites.iter().zip(["command", "client"]) {
            let before = size_of(stack.nats[0].folder.path());
            for edit in 0..edits {
                blocks["pages-0"]["title"] = format!("Edit {edit} by the {publisher}").into();
                stack.file("site.json", blocks.to_string());
                let mut command = match publisher {
                    "command" => stack.command(&format!("publish {} site.json --wait", site.target())),
                    _ => stack.deno(
                        process::root(),
                        &format!("tests/deno/publish_file.ts {} {}", site.target(), path.display()),
                    ),
                };
                CommandOutput::of(&mut command, b"").await.exits(0);
            }
            let used = size_of(stack.nats[0].folder.path()) - before;
            row = row.at_most(
                format!("times the bytes published, by the {publisher}"),
                used as f64 / size / edits as f64,
                0.3,
            );
        }
        self.add(row);
    }
}

fn size_of(path: &Path) -> u64 {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| size_of(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.len()),
    }
}
