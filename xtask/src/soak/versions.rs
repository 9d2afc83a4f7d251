//! What must hold for the shops' versions, as `status` and `get` show them.

use serde_json::Value;
use testbed::*;

/// `nats` has the servers' URLs, which the stack no longer knows once the rig has taken its servers.
pub struct Versions<'a> {
    pub stack: &'a Stack,
    pub shops: &'a Shops,
    pub nats: &'a str,
}

impl Versions<'_> {
    /// After NATS has lost its newest versions, each shop starts again from its stored copy, which no pod is sent.
    pub async fn are_only_watched(self) {
        let Self { stack, shops, .. } = self;
        let stored = content(0);
        for shop in &shops.shops {
            let stale = shop.pods.iter().filter(|pod| !pod.has(&stored)).count();
            let is_compared = async || {
                let output = self.cli("status -o json", &shop.site).await;
                // The command prints nothing while NATS gives it no answer.
                let row = &serde_json::from_str::<Value>(&output.out).unwrap_or_default()[0];
                row["version"]["cause"] == "VERSION_CAUSE_FOUND"
                    && row["version"]["revision"] == revision(stored.as_bytes())
                    && row["stalePods"] == stale
            };
            eventually(&format!("{} is found, with {stale} stale pods", shop.site.name), is_compared).await;
        }
        stack.at_rest().await;
        // Each round's check leaves the last upload in a pod's log.
        for pod in shops.pods() {
            let received = pod.received();
            assert!(received.len() <= 1 && !received.contains(&0), "{} was sent {received:?}", pod.name);
        }
    }

    /// Every version reaches the store, and each shop's newest is the publish that its pods serve.
    pub async fn are_saved(self) {
        let Self { stack, shops, .. } = self;
        stack.until_versions_are_saved().await;
        for shop in &shops.shops {
            let get = async || Some(self.cli("get", &shop.site).await).filter(|it| it.code == 0);
            let newest = until(&format!("{} has a newest version", shop.site.name), get).await.out;
            assert!(shop.pods.iter().all(|pod| pod.has(&newest)), "{} does not serve {newest}", shop.site.name);
        }
    }

    async fn cli(&self, words: &str, site: &Site) -> CommandOutput {
        self.stack.cli(&format!("{words} {} --nats {}", site.target(), self.nats)).await
    }
}
