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

    let (flowers, welcome) = (stack.site_at("flowers", "4be19c0d7a21").await, storefront("Welcome").to_string());
    flowers.deploy(&PodSpec::default(), true).await;
    pods.extend(flowers.pods(2, || PodSpec::booting(&welcome)).await);
    flowers.reconcile(&welcome).await;
    eventually("the stored copy is found", async || !stack.record(&flowers).await["head"].is_null()).await;
    let spring = storefront("Spring is here").to_string();
    flowers.set_commit("9f2c1ab55e03").await;
    flowers.reconcile(&spring).await;
    eventually("the deploy is live", async || flowers.condition().await["status"] == "True").await;
    stack.delivered(publish(&flowers, "Roses, half price", "editor", "One day only").await).await;

    pods.push(shoes.pod_with(PodSpec::behavior(Behavior::Ignore)).await);
    eventually("a pod is stale", async || shoes.condition().await["status"] == "False").await;
    pods
}
