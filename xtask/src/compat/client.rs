//! The programs in the release's docs, run with the release's TypeScript client against this version's workers.

use std::{fs, path::Path, process::Command};

use serde_json::{Value, json};
use testbed::*;

use super::{
    Args,
    docs::first_block,
    installation::{Installation, assert_no_complaint, blocks},
};

pub async fn check(release: &Args) {
    let (installation, worker) = Installation::upgraded(release, "").await;
    publishing_guide(&installation, &release.tree).await;
    package_readme(&installation, &release.tree).await;
    other_calls(&installation, &release.tree).await;
    redeploy_example(&installation, &release.tree).await;
    wire_contract(&installation, &release.tree).await;
    assert_no_complaint(&worker);
    installation.remove().await;
}

/// Saves `program` in the release's tree, where `@deco/decocast` is the release's client, to be run as the admin.
pub fn as_admin(stack: &Stack, tree: &Path, program: &str, arguments: &str) -> Command {
    fs::write(tree.join("example.ts"), program).unwrap();
    let mut command = stack.deno(tree, &format!("example.ts {arguments}"));
    command.env("NATS_URL", stack.nats_url().replace("://", "://admin:admin@"));
    command.env("DECOCAST_NATS_INBOX_PREFIX", "_ADMIN");
    command
}

async fn publishing_guide(installation: &Installation, tree: &Path) {
    let (stack, shop) = (&installation.stack, installation.shop("guide").await);
    let (_proxy, api) = stack.api.open_proxy().await;
    let file = stack.file("decofile.json", blocks("guide").to_string());
    let arguments = format!("{} 4b1d0c7 {}", shop.site.target(), file.display());
    let mut command = as_admin(stack, tree, &first_block(tree, "docs/publishing.md", "ts"), &arguments);

    CommandOutput::of(command.env("KUBERNETES_API", api), b"").await.exits(0).says("Your change is live.");

    shop.assert_titled("guide");
}

async fn package_readme(installation: &Installation, tree: &Path) {
    let shop = installation.shop("readme").await;
    let example = first_block(tree, "clients/deno/README.md", "ts").replace("sites-acme/k3x9f2", &shop.site.target());
    let program = format!("const everyBlock = {};\n{example}console.log(live, results.length);", blocks("readme"));

    CommandOutput::of(&mut as_admin(&installation.stack, tree, &program, ""), b"").await.exits(0).says("true 1");

    shop.assert_titled("readme");
}

async fn other_calls(installation: &Installation, tree: &Path) {
    let shop = installation.shop("calls").await;
    let first = installation.deliver(&shop, "one").await;
    installation.deliver(&shop, "two").await;
    let arguments = format!("{} {first}", shop.site.target());

    CommandOutput::of(&mut as_admin(&installation.stack, tree, include_str!("calls.ts"), &arguments), b"")
        .await
        .exits(0);

    shop.assert_titled("one");
}

/// Without `--apply`, the example only says which revisions it would call its hook for.
async fn redeploy_example(installation: &Installation, tree: &Path) {
    let (stack, shop) = (&installation.stack, installation.shop("redeploy").await);
    let _tokenless = shop.site.pod_with(PodSpec::tokenless()).await;
    stack.dead(installation.publish(&shop, "one").await, "MissingReloadToken").await;
    let mut command = stack.deno(tree, &format!("examples/redeploy.ts --hook http://{}/ --once", address()));
    command.env("NATS_URL", stack.nats_url().replace("://", "://root:root@"));

    CommandOutput::of(&mut command, b"").await.exits(0).says("would call").says(&shop.site.revision(1));
}

/// The event that the contract shows to publishers in other languages.
async fn wire_contract(installation: &Installation, tree: &Path) {
    let event: Value = serde_json::from_str(&first_block(tree, "docs/contract.md", "json")).unwrap();
    let stack = &installation.stack;
    let site = stack.site_at("contract", text(&event["commit"])).await;
    let pod = site.pod_with(PodSpec::booting(&json!({ "home": {} }).to_string())).await;

    stack.delivered(stack.send(&site, event.clone()).await).await;

    assert!(pod.has(&event["content"].to_string()));
}
