//! Diffs from the command, the client and the console, and the names of changed blocks in a history.

use std::path::PathBuf;

use serde_json::{Value, json};
use tempfile::TempDir;
use testbed::{
    CommandOutput, Stack, eventually, get,
    process::{isolated, root},
    storefront::{storefront, with, without},
    tool,
    worker::binary,
};

struct Sides {
    paths: [PathBuf; 2],
    _folder: TempDir,
}

impl Sides {
    fn new(before: &Value, after: &Value) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let paths = [("before.json", before), ("after.json", after)].map(|(name, content)| {
            std::fs::write(folder.path().join(name), content.to_string()).unwrap();
            folder.path().join(name)
        });
        Self { paths, _folder: folder }
    }

    async fn by_command(&self, format: &str) -> CommandOutput {
        CommandOutput::of(isolated(binary()).args(["diff", "a/b", "-o", format]).args(&self.paths), b"").await.exits(0)
    }
}

async fn by_client(paths: &[PathBuf]) -> CommandOutput {
    let (mut deno, cache) = (isolated(tool("deno")), tempfile::tempdir().unwrap());
    deno.args(["run", "--node-modules-dir=manual", "--allow-env", "--allow-read", "tests/deno/diffs.ts"]).args(paths);
    deno.current_dir(root()).env("DENO_DIR", cache.path()).env("DENO_NO_UPDATE_CHECK", "1");
    CommandOutput::of(&mut deno, b"").await.exits(0)
}

#[tokio::test]
async fn the_client_diffs_by_the_same_table_of_cases_as_the_command() {
    by_client(&[]).await;
}

/// Few distinct leaves, so that lists have repeated items and items that are alike.
fn any_value(random: &mut fastrand::Rng, depth: u8) -> Value {
    let keys = ["a", "7", "name", "path", "section", "__resolveType"];
    match random.u8(..if depth == 0 { 1 } else { 4 }) {
        0 => ["/", "/ ", "x", "y"][random.usize(..4)].into(),
        1 => (0..random.usize(..9)).map(|_| any_value(random, depth - 1)).collect(),
        _ => (0..random.usize(..5)).map(|_| (keys[random.usize(..6)], any_value(random, depth - 1))).collect(),
    }
}

fn edit(random: &mut fastrand::Rng, value: &mut Value) {
    match value {
        _ if random.u8(..12) == 0 => *value = any_value(random, 1),
        Value::Array(items) => {
            if !items.is_empty() && random.bool() {
                let item = items.remove(random.usize(..items.len()));
                items.insert(random.usize(..=items.len()), item);
            }
            items.retain(|_| random.u8(..8) > 0);
            items.iter_mut().for_each(|item| edit(random, item));
        }
        Value::Object(members) => members.values_mut().for_each(|member| edit(random, member)),
        _ => {}
    }
}

#[tokio::test]
async fn the_command_and_the_client_agree_on_random_edits_and_at_the_limits() {
    let (mut random, mut before, mut after) = (fastrand::Rng::with_seed(22), json!({}), json!({}));
    for id in 0..400 {
        let mut block =
            json!({ "path": format!("/{}", id / 2), "name": id % 50, "sections": any_value(&mut random, 4) });
        before[format!("b{id}")] = block.clone();
        edit(&mut random, &mut block);
        after[format!("{}{id}", if random.u8(..5) == 0 { "renamed" } else { "b" })] = block;
    }
    for (n, side) in [&mut before, &mut after].into_iter().enumerate() {
        side["w: many edits"] = (n * 3..1200).map(|id| json!({ "id": id, "n": n })).collect();
        side["x: a long list"] = vec![n; 50_001].into();
        side["y: a long key"] = json!({ "é".repeat(125_000): vec![n; 1000] });
    }
    let sides = Sides::new(&before, &after);

    let (command, client) = (sides.by_command("json").await, by_client(&sides.paths).await);

    assert!(["movedFrom", "renamed", "rerouted", "hasMore"].iter().all(|word| command.out.contains(word)));
    assert!(command.out.len() < 16 << 20);
    let (command, client) = (command.json(), client.json());
    for list in ["added", "removed", "changed", "renamed", "rerouted", "labels"] {
        let [ours, theirs] = [&command, &client].map(|diff| diff[list].as_array().unwrap());
        ours.iter().zip(theirs).for_each(|(ours, theirs)| assert!(ours == theirs, "{ours:.2000}\n{theirs:.2000}"));
        assert_eq!(ours.len(), theirs.len(), "{list}");
    }
}

#[tokio::test]
async fn the_command_names_pages_renames_and_moves_and_cuts_off_no_change() {
    let section = |kind: &str| json!({ "__resolveType": "Lazy.tsx", "section": { "__resolveType": kind } });
    let text = |day: &str| format!("{}ends on {day}", "x ".repeat(300));
    let (hero, shelf, footer, long) = (section("Hero.tsx"), section("Shelf.tsx"), section("Footer"), "y".repeat(5000));
    let before = json!({
        "Old menu": { "links": [] },
        "pages-Promo%C3%A7%C3%A3o-1": { "name": "Promoção", "path": "/promo", "sections": [hero, shelf, footer] },
        "Terms": { "text": text("Friday") },
    });
    let after = json!({
        "Banner": { "__resolveType": "Banner.tsx" },
        "Menu": { "links": [] },
        "pages-Promo%C3%A7%C3%A3o-1": { "name": "Promoção", "path": "/promo", "sections": [shelf, footer, hero] },
        "pages-Rascunho%20novo": { "path": "/promo", "sections": [] },
        "Terms": { "text": text("Sunday\u{200b}"), "z": long },
    });
    let context = format!("…{}ends on", "x ".repeat(16));
    let expected = [
        "+ Banner: Banner.tsx",
        "+ pages-Rascunho novo (/promo): a page",
        "> Old menu → Menu",
        "! /promo: now goes to pages-Rascunho novo (/promo), and no longer to Promoção (/promo)",
        "~ Terms",
        &format!("    ~ text: {context} [-Friday-]\" → {context} {{+Sunday⟨zero-width space⟩+}}\""),
        &format!("    + z: \"{long}\""),
        "~ Promoção (/promo)",
        "    > sections[2]: Hero.tsx moved here from [0]",
        "2 blocks added, 0 removed, 2 changed, 1 renamed; 1 path rerouted",
    ];
    assert_eq!(Sides::new(&before, &after).by_command("text").await.out.lines().collect::<Vec<_>>(), expected);
}

#[tokio::test]
async fn a_history_names_the_blocks_that_each_version_changed() {
    let (stack, _worker) = Stack::running("").await;
    let site = stack.site("acme").await;
    let edited = with(without(storefront("two"), "pages-9"), "Banner", json!({}));
    for blocks in [storefront("one"), storefront("two"), edited] {
        stack.delivered(stack.publish_blocks(&site, &blocks).await).await;
    }
    let (names, console) = ("added Banner, removed pages-9 (/p9)", stack.console("").await);

    let is_named = |table: String| table.contains(names) && table.lines().any(|line| line.ends_with("  Header"));
    eventually("the table names them", async || {
        is_named(stack.cli(&format!("status {} --history", site.target())).await.out)
    })
    .await;
    let is_named = |page: String| page.contains(names) && page.contains("Blocks: Header<");
    eventually("the page names them", async || {
        is_named(get(&format!("{}/sites/{}", console.url, site.target())).await.unwrap().1)
    })
    .await;
}

#[tokio::test]
async fn four_pages_with_a_long_key_over_a_thousand_changes_fit_the_consoles_memory() {
    let (stack, _worker) = Stack::running("").await;
    let site = stack.site("acme").await;
    for n in 0..5 {
        stack
            .delivered(stack.publish_blocks(&site, &json!({ "a": { "k".repeat(500_000): vec![n; 1000] } })).await)
            .await;
    }
    let console = stack.console("").await;

    let shows = async |sequence: u64| {
        let url = format!("{}/sites/{}/publishes/{sequence}", console.url, site.target());
        eventually("the diff is shown", async || get(&url).await.unwrap().1.contains("More differs than a page")).await;
    };
    futures::future::join_all((2..=5).map(shows)).await;

    assert!(console.memory("VmHWM") < 256 << 20, "{}", console.memory("VmHWM"));
}
