//! The client as its users get it: packed by npm, and put into a project of theirs.

use std::{fs, os::unix::fs::symlink, path::PathBuf};

use serde_json::{Value, json};
use testbed::{
    process::{isolated, root},
    roles::{role, with_roles},
    storefront::{storefront, without},
    *,
};

async fn run(stack: &Stack, folder: &str, program: PathBuf, words: &str) -> CommandOutput {
    let mut command = isolated(program);
    command.args(words.split_whitespace()).current_dir(stack.folder.path().join(folder));
    command
        .env("PATH", format!("{}:/usr/bin:/bin", root().join(".tools/bin").display()))
        .env("HOME", stack.folder.path());
    command
        .env("npm_config_offline", "true")
        .env("npm_config_update_notifier", "false")
        .env("NATS_URL", admin_url(stack));
    CommandOutput::of(command.env("DECOCAST_NATS_INBOX_PREFIX", "_ADMIN"), b"").await
}

fn admin_url(stack: &Stack) -> String {
    stack.nats_url().replace("://", "://admin:admin@")
}

/// Packs a copy of the client, and unpacks it into the project `app` beside only the packages that it declares.
async fn install(stack: &Stack) {
    let here = stack.folder.path();
    run(stack, "", "cp".into(), &format!("-r {} source", root().join("clients/deno").display())).await.exits(0);
    run(stack, "source", "rm".into(), "-rf node_modules dist").await.exits(0);
    symlink(root().join("node_modules"), here.join("source/node_modules")).unwrap();
    run(stack, "source", tool("npm"), "pack").await.exits(0);

    stack.file("app/package.json", r#"{"type":"module","dependencies":{"@deco/decocast":"*"}}"#);
    let modules = here.join("app/node_modules");
    fs::create_dir_all(modules.join("@deco/decocast")).unwrap();
    let packed = here.join(format!("source/deco-decocast-{}.tgz", env!("CARGO_PKG_VERSION")));
    run(
        stack,
        "app/node_modules/@deco/decocast",
        "tar".into(),
        &format!("--strip-components=1 -xzf {}", packed.display()),
    )
    .await
    .exits(0);
    let manifest: Value =
        serde_json::from_slice(&fs::read(modules.join("@deco/decocast/package.json")).unwrap()).unwrap();
    for name in manifest["dependencies"].as_object().unwrap().keys().map(String::as_str).chain(["@types/node"]) {
        fs::create_dir_all(modules.join(name).parent().unwrap()).unwrap();
        symlink(root().join("node_modules").join(name), modules.join(name)).unwrap();
    }
}

#[tokio::test]
async fn the_packed_client_has_types_and_runs_under_plain_node() {
    let stack = with_roles().await;
    let _worker = stack.worker(&role("worker")).await;
    let site = stack.site("acme").await;
    let pod = site.pod().await;
    install(&stack).await;
    let program = r#"
        import { Decocast, type Liveness } from "@deco/decocast";
        const decocast = await Decocast.connect();
        const published = await decocast.publish(process.argv[2], { content: { n: 1, pad: "x".repeat(2 ** 21) } });
        const { live, results }: Liveness = await decocast.waitUntilLive(published);
        console.log(live, results[0].traceId === published.traceId);
        // @ts-expect-error: only real types can refuse this.
        export const wrong = () => decocast.publish("a/b", { stored: 1 });
        await decocast.close();
    "#;
    stack.file("app/main.ts", program);

    let tsc = format!(
        "{} --strict --skipLibCheck --module nodenext main.ts",
        root().join("node_modules/typescript/bin/tsc").display()
    );
    run(&stack, "app", tool("node"), &tsc).await.exits(0);

    run(&stack, "app", tool("node"), &format!("main.js {}", site.target())).await.exits(0).says("true true");
    assert_eq!(pod.history(), [1]);
    let jsr: Value = serde_json::from_slice(&fs::read(root().join("clients/deno/deno.json")).unwrap()).unwrap();
    assert_eq!(jsr["version"], env!("CARGO_PKG_VERSION"));
}

/// The code blocks of the publishing guide that are in `language`.
fn examples(language: &str) -> Vec<String> {
    let guide = fs::read_to_string(root().join("docs/publishing.md")).unwrap();
    guide.split(&format!("```{language}\n")).skip(1).map(|rest| rest.split_once("```").unwrap().0.into()).collect()
}

#[tokio::test]
async fn the_programs_of_the_publishing_guide_work_as_they_stand() {
    let stack = with_roles().await;
    let (good, bad) = (stack.site_at("good", "1111111").await, stack.site_at("bad", "1111111").await);
    good.reconcile(storefront("before").to_string()).await;
    let _worker = stack.worker(&format!("--guard refuse {}", role("worker"))).await;
    let (pod, _tokenless) = (good.pod().await, bad.pod_with(PodSpec::tokenless()).await);
    let (_proxy, api) = stack.api.open_proxy().await;
    install(&stack).await;
    let [publish, undo] = examples("ts").try_into().unwrap();
    stack.file("app/publish.ts", publish);
    stack.file("app/undo.ts", undo);
    stack.file("app/sale.json", storefront("sale").to_string());
    stack.file("app/broken.json", without(storefront("sale"), "Header").to_string());
    let program = async |site: &Site, words: &str| {
        let mut command = stack.deno(&stack.folder.path().join("app"), &words.replace('_', &site.target()));
        command
            .env("NATS_URL", admin_url(&stack))
            .env("DECOCAST_NATS_INBOX_PREFIX", "_ADMIN")
            .env("KUBERNETES_APIS", json!({ "eks": api }).to_string());
        CommandOutput::of(&mut command, b"").await.exits(0)
    };
    let commit = async || good.resource().await["spec"]["github"]["commit"].take();

    program(&good, "publish.ts _ 9f2c1ab sale.json").await.says(&examples("text")[0]);
    assert!(pod.has(&storefront("sale").to_string()) && commit().await == "9f2c1ab");

    program(&good, "publish.ts _ bad0bad broken.json").await.says("Your change is not live.");
    assert_eq!(commit().await, "9f2c1ab");
    program(&bad, "publish.ts _ 9f2c1ab sale.json").await.says("needs a full deploy");

    program(&good, "undo.ts _").await.says("the changes to Header.\nThe site is back on rev:");
    assert!(pod.has(&storefront("before").to_string()));
}

#[tokio::test]
async fn the_commands_of_the_publishing_guide_work_as_they_stand() {
    let (stack, _worker) = Stack::running("").await;
    let site = stack.site_at("acme", "1111111").await;
    site.reconcile(r#"{"home":{"title":"stored"}}"#).await;
    let pod = site.pod().await;
    stack.file(".deco/blocks/home.json", r#"{"title":"folder"}"#);
    stack.file("decofile.json", r#"{"home":{"title":"file"}}"#);
    let commands = examples("sh").into_iter().find(|example| example.starts_with("decocast")).unwrap();
    let script = commands.replace("sites-acme/k3x9f2", &site.target());
    stack.file("guide.sh", format!("decocast() {{ \"$BINARY\" \"$@\"; }}\n{script}"));

    let mut shell = stack.command_of("/bin/sh".as_ref(), "-e guide.sh");
    CommandOutput::of(shell.env("BINARY", env!("CARGO_BIN_EXE_decocast")), b"").await.exits(0);

    assert!(pod.has(r#"{"home":{"title":"folder"}}"#));
}
