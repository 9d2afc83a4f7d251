//! The client as its users get it: packed by npm, and put into a project of theirs.

use std::{fs, os::unix::fs::symlink, path::PathBuf};

use serde_json::Value;
use testbed::{
    process::{isolated, root},
    roles::{role, with_roles},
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

#[tokio::test]
async fn the_first_example_of_the_publishing_guide_works_as_it_stands() {
    let stack = with_roles().await;
    let _worker = stack.worker(&role("worker")).await;
    let (good, bad) = (stack.site_at("good", "1111111").await, stack.site_at("bad", "1111111").await);
    let (pod, _tokenless) = (good.pod().await, bad.pod_with(PodSpec::tokenless()).await);
    let (_proxy, api) = stack.api.open_proxy().await;
    install(&stack).await;
    let guide = fs::read_to_string(root().join("docs/publishing.md")).unwrap();
    stack.file("app/publish.ts", guide.split_once("```ts\n").unwrap().1.split_once("```").unwrap().0);
    stack.file("app/decofile.json", content(1));
    let publish = async |site: &Site| {
        let mut command = stack
            .deno(&stack.folder.path().join("app"), &format!("publish.ts {} 9f2c1ab decofile.json", site.target()));
        command
            .env("NATS_URL", admin_url(&stack))
            .env("DECOCAST_NATS_INBOX_PREFIX", "_ADMIN")
            .env("KUBERNETES_API", &api);
        CommandOutput::of(&mut command, b"").await.exits(0)
    };

    publish(&good).await.says("Your change is live.\neks: delivered to 1 pod");

    assert!(pod.serves(content(1)) && good.resource().await["spec"]["github"]["commit"] == "9f2c1ab");
    publish(&bad).await.says("needs a full deploy");
}
