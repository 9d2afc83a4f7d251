//! Every command that the release's docs show, run as it is written against this version's workers.
//!
//! The check fails if it runs a command that those docs lack, or leaves one of theirs out.

use std::{collections::BTreeSet, path::Path, process::Command};

use serde_json::Value;
use testbed::{storefront::without, *};

use super::{
    Args, docs,
    installation::{Installation, Shop, assert_no_complaint, blocks},
};

/// The docs use these as the names of commands, and leave the arguments out.
const MENTIONS: [&str; 2] = ["publish", "release"];

/// Each command, with the title that a shop serves after it. The shop has had the publishes "one" and "two".
const CHANGES: [(&str, &str); 9] = [
    ("publish sites-acme/k3x9f2 .deco/blocks --until-live", "folder"),
    ("publish sites-acme/k3x9f2 .deco/blocks --guard refuse --wait", "folder"),
    (r#"publish sites-acme/k3x9f2 .deco/blocks --commit 9f2c1ab --guard refuse --note "Summer sale" --wait"#, "folder"),
    ("publish sites-acme/k3x9f2 decofile.json --id pub-42", "file"),
    ("publish sites-acme/k3x9f2 --stored", "stored"),
    ("publish sites-acme/k3x9f2 --from 41", "one"),
    ("rollback sites-acme/k3x9f2", "one"),
    ("rollback NS/NAME [--to SEQUENCE] [--hold] --wait", "one"),
    (r#"rollback NS/NAME --hold --note "WHY" --wait"#, "one"),
];

/// Each command that only reads, with something that it says about such a shop.
const READS: [(&str, &str); 13] = [
    ("publish sites-acme/k3x9f2 .deco/blocks --dry-run", r#""two" → "folder""#),
    ("diff NS/NAME", r#""one" → "two""#),
    ("diff NS/NAME 41 .deco/blocks", r#""one" → "folder""#),
    ("get NS/NAME [SEQUENCE]", r#""one""#),
    ("status", "shop"),
    ("status NS/NAME", "live"),
    ("status NS/NAME --history", "ana"),
    ("status [NS/NAME] [--history]", "ana"),
    ("check NS/NAME", "hot swap"),
    ("check sites-acme/k3x9f2", "hot swap"),
    ("check sites-acme/k3x9f2 --strict", "hot swap"),
    ("check --all [-n NS]", "1 site"),
    ("doctor", "0 failures"),
];

/// Someone who follows the docs with one build of the command.
struct Reader<'a> {
    installation: &'a Installation,
    program: &'a Path,
    documented: BTreeSet<String>,
    tried: BTreeSet<String>,
    shops_opened: usize,
    /// The words that stand for the reader's own values in the docs, each with its value. The last one counts.
    placeholders: Vec<(&'static str, String)>,
}

pub async fn check(release: &Args, program: &Path) {
    let (installation, worker) = Installation::upgraded(release, "").await;
    write_files(&installation.stack);
    let mut reader = Reader {
        installation: &installation,
        program,
        documented: docs::commands(&release.tree),
        tried: MENTIONS.map(String::from).into(),
        shops_opened: 0,
        placeholders: vec![("NS", installation.stack.namespace.clone()), ("NAME", "eks".into())],
    };

    reader.read().await;
    reader.change().await;
    reader.hold().await;
    reader.mend().await;
    reader.use_the_console().await;
    reader.retire().await;
    assert_no_complaint(&worker);
    worker.stop().await;
    reader.start_a_worker().await;

    let left_out: Vec<&String> = reader.documented.difference(&reader.tried).collect();
    assert!(left_out.is_empty(), "the release's docs also have {left_out:#?}");
    installation.remove().await;
}

fn write_files(stack: &Stack) {
    for (id, block) in blocks("folder").as_object().unwrap() {
        stack.file(&format!(".deco/blocks/{id}.json"), block.to_string());
    }
    stack.file("decofile.json", blocks("file").to_string());
    stack.file("header.json", blocks("header")["Header"].to_string());
}

impl Reader<'_> {
    async fn read(&mut self) {
        let shop = self.next_shop().await;
        for (example, words) in READS {
            self.run(example).await.exits(0).says(words);
        }
        let stack = &self.installation.stack;
        let mut audit = self.command("audit");
        audit.env("KUBECONFIG", stack.api.kubeconfig(stack.folder.path(), api::ADMIN));
        CommandOutput::of(&mut audit, b"").await.exits(0);
        shop.assert_titled("two");
    }

    async fn change(&mut self) {
        for (example, title) in CHANGES {
            let shop = self.next_shop().await;
            self.run(example).await.exits(0);
            shop.until_titled(title).await;
            shop.pod.delete().await;
        }
        let shop = self.next_shop().await;
        self.run("publish NS/NAME --set Header=header.json --unset Banner --guard refuse").await.exits(0);
        shop.pod.until_has(&without(blocks("header"), "Banner").to_string()).await;
    }

    async fn hold(&mut self) {
        let shop = self.next_shop().await;
        self.run("hold NS/NAME --note WHY").await.exits(0).says("is held");
        let waiting = self.installation.publish(&shop, "three").await;
        self.installation.stack.progress(waiting, "DEFERRED", "Held").await;
        shop.assert_titled("two");
        self.run("release NS/NAME").await.exits(0);
        shop.until_titled("three").await;
    }

    async fn mend(&mut self) {
        let (shop, _) = self.next_failed_shop().await;
        self.placeholders.push(("REASON", "NotificationFailed".into()));
        self.run("dlq list").await.exits(0).says(&shop.site.name);
        self.run("dlq list --reason REASON").await.exits(0).says(&shop.site.name);
        self.run("dlq show NUMBER").await.exits(0).says("404");
        let watch = Process::spawn(&mut self.command("status --failing [--watch] [--cluster NAME] [-n NS]"));
        eventually("status shows the failing shop", async || watch.log().contains(&shop.site.name)).await;
        drop(watch);
        self.run("dlq replay --reason KubernetesUnavailable --since 2h").await.exits(0);
        shop.pod.set(Behavior::Healthy);
        self.run("dlq replay NUMBER --wait").await.exits(0);
        shop.assert_titled("three");

        let (shop, _) = self.next_failed_shop().await;
        self.run("dlq discard NUMBER").await.exits(0);
        assert!(!self.run("dlq list").await.exits(0).out.contains(&shop.site.name));

        let (shop, bad) = (self.next_shop().await, without(blocks("three"), "site"));
        let refused = self.installation.stack.publish_guarded(&shop.site, "REFUSE", &bad).await;
        self.placeholders.push(("NUMBER", self.installation.letter_of(refused, "ContentRefused").await));
        self.run("dlq replay NUMBER --force").await.exits(0);
        shop.pod.until_has(&bad.to_string()).await;
    }

    async fn use_the_console(&mut self) {
        let (shop, letter) = self.next_failed_shop().await;
        let console = Worker::start(&mut self.command("console")).await;
        let lists_the_shop = async || {
            let (_, body) = get(&format!("{}/api/v1/sites", console.url)).await.unwrap();
            let sites: Value = serde_json::from_str(&body).unwrap();
            sites.as_array().is_some_and(|rows| rows.iter().any(|row| row["decofile"] == shop.site.name))
        };
        eventually("the console lists the shop", lists_the_shop).await;

        let console =
            Worker::start(&mut self.command("console --allow-changes --trace-url http://localhost:16686")).await;
        shop.pod.set(Behavior::Healthy);
        let replay = http_client()
            .timeout(PATIENCE)
            .build()
            .unwrap()
            .post(format!("{}/api/v1/letters/{letter}/replay?wait", console.url));
        let answer = replay.header("Decocast-Author", "pipeline").send().await.unwrap();
        assert_eq!(answer.status(), 200, "{:?}", answer.text().await);
        shop.assert_titled("three");
    }

    async fn retire(&mut self) {
        self.installation.old_worker("--cluster gone --condition-type Other").await.stop().await;
        self.placeholders.push(("NAME", "gone".into()));
        self.run("retire NAME").await.exits(0);
        self.run("doctor").await.exits(0);
    }

    /// Whichever build the reader has, the worker is this version's.
    async fn start_a_worker(&mut self) {
        let example = "run --cluster eks --guard refuse";
        self.note(example);
        let stack = &self.installation.stack;
        let _worker = Worker::start(&mut stack.command(&format!("{example} {}", roles::role("worker")))).await;
        let shop = self.next_shop().await;
        let bad = serde_json::json!({ "content": without(blocks("three"), "site") });
        stack.dead(stack.send(&shop.site, bad).await, "ContentRefused").await;
    }

    /// Opens a shop with the publishes "one" and "two". From now on the examples are about that shop.
    async fn next_shop(&mut self) -> Shop {
        self.shops_opened += 1;
        let shop = self.installation.shop(&format!("shop{:02}", self.shops_opened)).await;
        let first = self.installation.deliver(&shop, "one").await;
        self.installation.deliver(&shop, "two").await;
        self.placeholders.extend(["NS/NAME", "sites-acme/k3x9f2"].map(|word| (word, shop.site.target())));
        self.placeholders.extend(["41", "SEQUENCE"].map(|word| (word, first.to_string())));
        shop
    }

    /// The same, with a third publish that the pod has rejected. Also gives the number of its dead letter.
    async fn next_failed_shop(&mut self) -> (Shop, String) {
        let shop = self.next_shop().await;
        shop.pod.set(Behavior::status(404));
        let sequence = self.installation.publish(&shop, "three").await;
        let letter = self.installation.letter_of(sequence, "NotificationFailed").await;
        self.placeholders.push(("NUMBER", letter.clone()));
        (shop, letter)
    }

    /// Runs the example on a terminal, and agrees to what it asks.
    async fn run(&mut self, example: &str) -> CommandOutput {
        CommandOutput::on_terminal(&mut self.command(example), "y\n").await
    }

    /// The example as a shell runs it for ops, with its placeholders filled in and its [optional] parts given.
    fn command(&mut self, example: &str) -> Command {
        self.note(example);
        let filled = |word: &str| {
            let word = word.trim_matches(['[', ']']);
            self.placeholders.iter().rfind(|(name, _)| *name == word).map_or(word, |(_, value)| value).to_owned()
        };
        let words: Vec<String> = example.split(' ').map(filled).collect();
        let mut command = self.installation.stack.command_of(Path::new("sh"), "-c");
        command.arg(format!(r#"exec "$0" {} {}"#, words.join(" "), roles::role("ops"))).arg(self.program);
        command.env("USER", "ops");
        command
    }

    fn note(&mut self, example: &str) {
        assert!(self.documented.contains(example), "the release's docs do not have `decocast {example}`");
        self.tried.insert(example.into());
    }
}
