//! What the changelog says the release's command and client can no longer do: read content that no event carries.

use serde_json::json;
use testbed::*;

use super::{
    Args,
    client::as_admin,
    installation::{Installation, Shop, blocks},
};

/// SITE and LAST stand for a site and for the sequence of its newest publish.
const FAILING: [&str; 8] = [
    "get SITE",
    "get SITE LAST",
    "diff SITE",
    "publish SITE --from LAST",
    "publish SITE --unset Banner",
    "publish SITE decofile.json --dry-run",
    "publish SITE --stored --dry-run",
    "rollback SITE --to LAST --yes",
];

pub async fn check(release: &Args) {
    let (installation, _worker) = Installation::upgraded(release, "").await;
    let stack = &installation.stack;
    stack.file("decofile.json", blocks("file").to_string());

    let found = installation.shop("found").await;
    eventually("the stored copy is found", async || !installation.versions(&found.site).await.is_empty()).await;
    fail_cleanly(&installation, release, (&found, "stored"), None).await;

    let copied = installation.shop("copied").await;
    installation.deliver(&copied, "one").await;
    let of_the_copy = stack.send(&copied.site, json!({})).await;
    stack.delivered(of_the_copy).await;
    fail_cleanly(&installation, release, (&copied, "stored"), Some(of_the_copy)).await;
    installation.old_cli(&format!("rollback {} --yes --wait", copied.site.target())).await.exits(0);
    copied.assert_titled("one");

    let expired = installation.shop("expired").await;
    installation.deliver(&expired, "one").await;
    let last = installation.deliver(&expired, "two").await;
    stack.until_versions_are_saved().await;
    installation.expire_publishes(&expired).await;
    fail_cleanly(&installation, release, (&expired, "two"), Some(last)).await;
    installation.remove().await;
}

/// `title` is that of the shop's wanted content, and `last` is the sequence of its newest publish.
async fn fail_cleanly(installation: &Installation, release: &Args, (shop, title): (&Shop, &str), last: Option<u64>) {
    let (stack, target) = (&installation.stack, shop.site.target());
    let events = stack.count(stack::PUBLISH).await;
    for words in FAILING.into_iter().filter(|words| last.is_some() || !words.contains("LAST")) {
        let words = words.replace("SITE", &target).replace("LAST", &last.unwrap_or(0).to_string());
        let output = installation.old_cli(&words).await;
        assert!(output.code == 2 && output.out.is_empty(), "decocast {words}: {output:?}");
    }
    let calls = include_str!("failing_calls.ts");
    CommandOutput::of(&mut as_admin(stack, &release.tree, calls, &target), b"").await.exits(0);

    assert_eq!(stack.count(stack::PUBLISH).await, events);
    assert_eq!(installation.new_cli(&format!("get {target}")).await.exits(0).json(), blocks(title));
}
