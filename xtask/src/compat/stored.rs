//! The release leaves work in every state behind, and this version carries on from there.

use serde_json::json;
use testbed::{storefront::without, *};

use super::{
    Args,
    installation::{Installation, Shop, assert_no_complaint, blocks},
};

pub async fn check(release: &Args) {
    let installation = Installation::new(release).await;
    let mut old = installation.old_worker("").await;
    let delivered = Delivered::leave(&installation).await;
    let copied = Copied::leave(&installation).await;
    let unpublished = Unpublished::leave(&installation).await;
    let rolled_back = RolledBack::leave(&installation, "rolled-back", false).await;
    let rolled_back_and_held = RolledBack::leave(&installation, "rolled-back-and-held", true).await;
    let held = Held::leave(&installation).await;
    let refused = Refused::leave(&installation).await;
    let failed = Failed::leave(&installation).await;
    let waiting = Waiting::leave(&installation).await;

    installation.load_new_permissions().await;
    old.kill();
    let unseen = installation.shop("unseen").await;
    let while_away = installation.publish(&unseen, "one").await;
    let published = installation.stack.messages(stack::PUBLISH, "decocast.publish.>", 0).await;
    let new = installation.new_worker("").await;

    installation.stack.delivered(while_away).await;
    unseen.assert_titled("one");
    waiting.carry_on(&installation).await;
    installation.delete_old_buckets().await;
    delivered.carry_on(&installation).await;
    copied.carry_on(&installation).await;
    unpublished.carry_on(&installation).await;
    rolled_back.carry_on(&installation).await;
    rolled_back_and_held.carry_on(&installation).await;
    held.carry_on(&installation).await;
    refused.carry_on(&installation).await;
    failed.carry_on(&installation).await;
    installation.stack.accounts_for(published.iter().map(|event| event.sequence)).await;
    assert_no_complaint(&new);
    installation.remove().await;
}

/// A site with two publishes, which both went well.
struct Delivered {
    shop: Shop,
    sequences: [u64; 2],
}

impl Delivered {
    async fn leave(installation: &Installation) -> Self {
        let shop = installation.shop("delivered").await;
        let sequences = [installation.deliver(&shop, "one").await, installation.deliver(&shop, "two").await];
        Self { shop, sequences }
    }

    async fn carry_on(&self, installation: &Installation) {
        let (Self { shop, sequences: sequences @ [first, _] }, target) = (self, self.shop.site.target());
        assert_eq!(
            installation.versions(&shop.site).await,
            sequences.map(|sequence| ("publish".into(), Some(sequence)))
        );
        installation.expire_publishes(shop).await;
        shop.until_a_cold_start_gets("two").await;
        installation.new_cli(&format!("status {target} --history")).await.exits(0).says("ana");
        assert_eq!(installation.new_cli(&format!("get {target}")).await.exits(0).json(), blocks("two"));
        assert_eq!(installation.new_cli(&format!("get {target} {first}")).await.exits(0).json(), blocks("one"));
        installation.new_cli(&format!("diff {target}")).await.exits(0).says(r#""one" → "two""#);
        installation.new_cli(&format!("rollback {target} --yes --wait")).await.exits(0);
        shop.assert_titled("one");
    }
}

/// A site whose earlier publish was of a stored copy that the operator has replaced. Only an old bucket has its content.
struct Copied {
    shop: Shop,
    sequence: u64,
}

impl Copied {
    async fn leave(installation: &Installation) -> Self {
        let (stack, shop) = (&installation.stack, installation.shop("copied").await);
        let sequence = stack.send(&shop.site, json!({})).await;
        stack.delivered(sequence).await;
        installation.old_cli(&format!("get {} {sequence}", shop.site.target())).await.exits(0);
        commit_and_deliver(installation, &shop, "later").await;
        Self { shop, sequence }
    }

    async fn carry_on(&self, installation: &Installation) {
        let (Self { shop, sequence }, target) = (self, self.shop.site.target());
        assert_eq!(installation.new_cli(&format!("get {target} {sequence}")).await.exits(0).json(), blocks("stored"));
        installation.new_cli(&format!("rollback {target} --yes --wait")).await.exits(0);
        shop.assert_titled("stored");
    }
}

/// A site of which the release knows nothing, and whose pod has other content than its stored copy.
struct Unpublished(Shop);

impl Unpublished {
    async fn leave(installation: &Installation) -> Self {
        let shop = installation.shop("unpublished").await;
        shop.pod.mount(&blocks("by hand").to_string());
        Self(shop)
    }

    async fn carry_on(&self, installation: &Installation) {
        let (Self(shop), status) = (self, format!("status {} -o json", self.0.site.target()));
        eventually("the pod is called stale", async || installation.new_cli(&status).await.json()[0]["stalePods"] == 1)
            .await;
        assert_eq!(installation.versions(&shop.site).await, [("found".into(), None)]);
        assert_eq!(shop.pod.uploads(), 0);
    }
}

/// A site whose Decofile still names the commit that was rolled back.
struct RolledBack {
    shop: Shop,
    is_held: bool,
}

impl RolledBack {
    async fn leave(installation: &Installation, name: &str, is_held: bool) -> Self {
        let (shop, hold) = (installation.shop(name).await, if is_held { "--hold" } else { "" });
        installation.deliver(&shop, "good").await;
        commit_and_deliver(installation, &shop, "bad").await;
        installation.old_cli(&format!("rollback {} {hold} --yes --wait", shop.site.target())).await.exits(0);
        Self { shop, is_held }
    }

    async fn carry_on(&self, installation: &Installation) {
        let (Self { shop, is_held }, target) = (self, self.shop.site.target());
        shop.until_a_cold_start_gets("good").await;
        let status = installation.new_cli(&format!("status {target} -o json")).await.json()[0].take();
        assert_eq!(status["hold"].is_object(), *is_held, "{status:#}");
        assert!(status["storedCopy"] == "differs" && status["pendingDeploy"].is_null(), "{status:#}");
        if *is_held {
            installation.new_cli(&format!("release {target}")).await.exits(0);
        }
        installation.deliver(shop, "mended").await;
        shop.assert_titled("mended");
        let causes: Vec<String> = installation.versions(&shop.site).await.into_iter().map(|(cause, _)| cause).collect();
        assert_eq!(causes, ["publish", "publish", "rollback", "publish"]);
        installation.new_cli(&format!("rollback {target} --yes --wait")).await.exits(0);
        shop.assert_titled("good");
    }
}

/// As the admin publishes under the release: first the Decofile, and then an event for its commit.
async fn commit_and_deliver(installation: &Installation, shop: &Shop, title: &str) {
    let (stack, content) = (&installation.stack, blocks(title).to_string());
    let commit = &revision(content.as_bytes())[..40];
    shop.site.set_commit(commit).await;
    shop.site.reconcile(&content).await;
    stack.delivered(stack.send(&shop.site, json!({ "content": content, "commit": commit })).await).await;
}

/// A frozen site, with two publishes that wait for its release.
struct Held {
    shop: Shop,
    waiting: [u64; 2],
}

impl Held {
    async fn leave(installation: &Installation) -> Self {
        let shop = installation.shop("held").await;
        installation.deliver(&shop, "frozen").await;
        installation.old_cli(&format!("hold {} --note Black-Friday", shop.site.target())).await.exits(0);
        let waiting = [installation.publish(&shop, "older").await, installation.publish(&shop, "newer").await];
        installation.stack.progress(waiting[1], "DEFERRED", "Held").await;
        Self { shop, waiting }
    }

    async fn carry_on(&self, installation: &Installation) {
        let (Self { shop, waiting: [older, newer] }, target) = (self, self.shop.site.target());
        shop.until_a_cold_start_gets("frozen").await;
        shop.assert_titled("frozen");
        installation.new_cli(&format!("status {target}")).await.says("Black-Friday");
        installation.new_cli(&format!("release {target}")).await.exits(0);
        installation.stack.delivered(*newer).await;
        installation.stack.superseded(*older).await;
        shop.assert_titled("newer");
    }
}

/// A site whose newest publish the guard has stopped.
struct Refused {
    shop: Shop,
    letter: String,
}

impl Refused {
    async fn leave(installation: &Installation) -> Self {
        let shop = installation.shop("refused").await;
        installation.deliver(&shop, "sound").await;
        let sequence = installation.stack.publish_guarded(&shop.site, "REFUSE", &without(blocks("bad"), "site")).await;
        Self { letter: installation.letter_of(sequence, "ContentRefused").await, shop }
    }

    async fn carry_on(&self, installation: &Installation) {
        let Self { shop, letter } = self;
        shop.until_a_cold_start_gets("sound").await;
        installation.new_cli(&format!("dlq show {letter}")).await.exits(0).says("SiteAppRemoved");
        shop.assert_titled("sound");
        installation.new_cli(&format!("dlq replay {letter} --force --wait")).await.exits(0);
        assert!(shop.pod.has(&without(blocks("bad"), "site").to_string()));
    }
}

/// A dead letter whose content is too large for a message, from a pod that answered 200 and applied nothing.
struct Failed {
    shop: Shop,
    letter: String,
    content: String,
}

impl Failed {
    async fn leave(installation: &Installation) -> Self {
        let (shop, mut large) = (installation.shop("failed").await, blocks("large"));
        large["Banner"]["text"] = "x".repeat(2 << 20).into();
        shop.pod.set(Behavior::Ignore);
        let content = large.to_string();
        let sequence = installation.stack.publish_object(&shop.site, &content).await;
        Self { letter: installation.letter_of(sequence, "NotificationFailed").await, shop, content }
    }

    async fn carry_on(&self, installation: &Installation) {
        let Self { shop, letter, content } = self;
        installation.new_cli(&format!("dlq show {letter}")).await.exits(0).says("NotApplied");
        shop.pod.set(Behavior::Healthy);
        installation.new_cli(&format!("dlq replay {letter} --wait")).await.exits(0);
        assert!(shop.pod.serves(content));
    }
}

/// Publishes that wait: for a pod that answers 429, for their Decofile's commit, and for a pod that does not answer.
struct Waiting {
    shops: [Shop; 3],
    sequences: [u64; 3],
}

impl Waiting {
    async fn leave(installation: &Installation) -> Self {
        let (stack, shop) = (&installation.stack, async |name| installation.shop(name).await);
        let (limited, early, hung) = (shop("limited").await, shop("early").await, shop("hung").await);
        limited.pod.set(Behavior::status(429));
        hung.pod.set(Behavior::Hang);
        let deferred = installation.publish(&limited, "one").await;
        stack.progress(deferred, "DEFERRED", "RateLimited").await;
        let ahead = stack.send(&early.site, json!({ "content": blocks("one").to_string(), "commit": "next" })).await;
        eventually("the publish waits for its commit", async || !stack.results_of(ahead).await.is_empty()).await;
        let in_flight = installation.publish(&hung, "one").await;
        eventually("the pod is sent the publish", async || hung.pod.uploads() > 0).await;
        Self { shops: [limited, early, hung], sequences: [deferred, ahead, in_flight] }
    }

    async fn carry_on(&self, installation: &Installation) {
        let [limited, early, hung] = &self.shops;
        limited.pod.set(Behavior::Healthy);
        hung.pod.set(Behavior::Healthy);
        early.site.set_commit("next").await;
        for (shop, sequence) in self.shops.iter().zip(self.sequences) {
            installation.stack.delivered(sequence).await;
            shop.assert_titled("one");
        }
    }
}
