//! A fleet that has a site in every state, for the demo and for the console's tests.

use serde_json::json;

use crate::{
    Behavior, Pod, PodSpec, Site, Stack, eventually,
    storefront::{storefront, without},
};

/// It needs a worker of the cluster eks, with sweeps or without. The pods last as long as what it gives.
pub async fn in_every_state(stack: &Stack) -> Vec<Pod> {
    let mut pods = Vec::new();
    let mut shop = async |name: &str, spec: PodSpec| {
        let site = stack.site(name).await;
        site.deploy(&spec, spec.token.is_some()).await;
        pods.extend(site.pods(2, || spec.clone()).await);
        site
    };
    let publish = async |site: &Site, title: &str, author: &str, note: &str| {
        stack.send(site, json!({ "content": storefront(title).to_string(), "author": author, "note": note })).await
    };
    let mut live = Vec::new();
    for name in ["bakery", "books", "garden", "shoes", "toys"] {
        let site = shop(name, PodSpec::default()).await;
        stack.delivered(publish(&site, "Welcome", "editor", "Launch").await).await;
        stack.delivered(publish(&site, "Summer sale", "editor", "New headline").await).await;
        live.push(site);
    }
    let [_, books, garden, shoes, _] = &live[..] else { unreachable!() };

    let tokenless = shop("bikes", PodSpec::tokenless()).await;
    stack.dead(publish(&tokenless, "Welcome", "editor", "Launch").await, "MissingReloadToken").await;
    let refusing =
        shop("jewels", PodSpec::behavior(Behavior::Explain(422, r#"{"error":"Unknown section: Hero.tsx"}"#.into())))
            .await;
    stack.dead(publish(&refusing, "Welcome", "editor", "New hero banner").await, "NotificationFailed").await;
    let broken = without(storefront("Summer sale"), "Header").to_string();
    let event =
        json!({ "content": broken, "guard": "GUARD_REFUSE", "author": "editor", "note": "Tidy up unused blocks" });
    stack.dead(stack.send(books, event).await, "ContentRefused").await;

    let limited = shop("tickets", PodSpec::behavior(Behavior::retry_after("300"))).await;
    stack.progress(publish(&limited, "On sale now", "editor", "").await, "DEFERRED", "RateLimited").await;

    let hold = json!({ "author": "ops", "note": "Frozen for Black Friday" }).to_string();
    stack.store(&format!("decocast.replay.~hold.{}", garden.tokens()), &[("Decocast-Request", "hold")], hold).await;
    stack.progress(publish(garden, "Winter tools", "editor", "For next week").await, "DEFERRED", "Held").await;

    pods.push(shoes.pod_with(PodSpec::behavior(Behavior::Ignore)).await);
    eventually("a pod is stale", async || shoes.condition().await["status"] == "False").await;
    pods
}
