//! What a canary makes of a site's pages: the faults that it stops, and the false alarms that it does not raise.

use futures::future::join_all;
use serde_json::{Value, json};
use testbed::{storefront::*, *};

use crate::guard::all_have;

const CANARY: &str = "--guard canary --canary-settle 50ms";

fn shop() -> Value {
    storefront("one")
}

fn home_with(section: Value) -> Value {
    with_section(shop(), "pages-0", section)
}

fn broken_shelf() -> Value {
    shelf(products(""))
}

/// Publishes each content to a shop of its own. Its canary must fail with these words, and leave every pod as it was.
async fn each_fails(stack: &Stack, cases: &[(Value, &str)]) {
    let fails = async |(index, (bad, words)): (usize, &(Value, &str))| {
        let (site, pods) = stack.deployed_site(&format!("bad{index}"), &shop(), 2).await;

        let result = stack.dead(stack.publish_blocks(&site, bad).await, "CanaryFailed").await;

        assert!(text(&result["message"]).contains(words), "no {words:?} in {result}");
        assert!(all_have(&pods, &shop()), "the way back comes before the result");
        assert_eq!(pods.iter().filter(|pod| pod.uploads() > 0).count(), 1);
    };
    join_all(cases.iter().enumerate().map(fails)).await;
}

/// Publishes the second content of each case to a shop on the first. Its canary must pass with these words.
async fn each_passes(stack: &Stack, cases: &[(Value, Value, &str)]) {
    let passes = async |(index, (before, after, words)): (usize, &(Value, Value, &str))| {
        let (site, pods) = stack.deployed_site(&format!("good{index}"), before, 2).await;

        let result = stack.delivered(stack.publish_blocks(&site, after).await).await;

        assert!(text(&result["message"]).contains(words), "no {words:?} in {result}");
        assert!(all_have(&pods, after));
    };
    join_all(cases.iter().enumerate().map(passes)).await;
}

#[tokio::test]
async fn settings_that_take_every_page_down_fail_at_the_default_level() {
    let stack = Stack::new().await;
    let _worker = stack.guarding_worker("").await;

    let cases = [
        (with_typo(shop()), "/ answered 200 before, and now answers 412"),
        (with_setting(shop(), "__resolveType", "sight/apps/site.ts".into()), "now answers 412"),
        (with_setting(shop(), "routes", json!([])), "now answers 404"),
    ];
    each_fails(&stack, &cases).await;
}

#[tokio::test]
async fn a_loader_or_a_section_that_throws_fails_by_its_name_also_in_a_lazy_section() {
    let (stack, _worker) = Stack::running(CANARY).await;
    let named = "/ now has the broken section site/sections/Shelf.tsx";

    let cases = [
        (home_with(broken_shelf()), named),
        (home_with(shelf("no list".into())), named),
        (home_with(lazy(broken_shelf())), named),
        (home_with(lazy(shelf(reference("site/loaders/gone.ts")))), "broken section website/sections/Rendering/Lazy"),
        // No page has changed, and every page uses the block that has.
        (with(shop(), "Header", broken_shelf()), named),
    ];
    each_fails(&stack, &cases).await;
}

#[tokio::test]
async fn a_variant_for_phones_is_seen_and_one_for_the_shops_host_if_that_is_named() {
    let (stack, _worker) = Stack::running(CANARY).await;
    let for_phones = home_with(variant(on_phones(), broken_shelf()));
    each_fails(&stack, &[(for_phones, "/ on a phone now has the broken section")]).await;
    let (site, pods) = stack.deployed_site("acme", &shop(), 1).await;
    let for_host = home_with(variant(on_host("acme.example"), broken_shelf()));
    stack.file("site.json", for_host.to_string());
    let publish = async |flags: &str| stack.cli(&format!("publish {} site.json --wait {flags}", site.target())).await;
    let event = |host: &str| json!({ "content": for_host, "guardHost": host });

    publish("--guard-host www.acme.example").await.exits(1).says("CanaryFailed").says("Shelf.tsx");
    stack.dead(stack.send(&site, event("www.acme.example")).await, "CanaryFailed").await;

    let (pages, others): (Vec<_>, Vec<_>) = pods[0].requests().into_iter().partition(|it| it.page.is_some());
    assert!(pages.iter().all(|request| request.headers["host"] == "www.acme.example"));
    assert!(others.iter().all(|request| request.headers["host"] == pods[0].address.to_string()));
    for host in ["https://www.acme.example/", "https:www.acme.example", "acme.example:99999", ":80", "10.0.0.1.5"] {
        publish(&format!("--guard-host {host}")).await.exits(2).says("no scheme or path");
    }
    stack.dead(stack.send(&site, event("a\r\nCookie: b")).await, "InvalidEvent").await;
    publish("").await.exits(0).says("passed with 1 page");
}

#[tokio::test]
async fn a_page_fails_by_a_loop_or_by_a_404_while_the_content_still_has_it() {
    let (stack, _worker) = Stack::running(CANARY).await;
    let there_and_back = with(with(shop(), "there", redirect("/", "/sale")), "back", redirect("/sale", "/"));
    let elsewhere = with(with(shop(), "there", redirect("/p2", "/p3")), "back", redirect("/p3", "/p2"));
    let loops = [
        (there_and_back, "/ answered 200 before, and now redirects to itself"),
        (elsewhere, "answered 200 before, and now redirects to itself"),
    ];
    each_fails(&stack, &loops).await;
    let (site, _pods) = stack.deployed_site("acme", &shop(), 1).await;

    let event = json!({ "content": without(shop(), "pages-1"), "guardPaths": ["/sale"] });
    let result = stack.dead(stack.send(&site, event).await, "CanaryFailed").await;

    assert!(text(&result["message"]).contains("/sale answered 200 before, and now answers 404"), "{result}");
}

#[tokio::test]
async fn a_page_whose_path_has_a_query_is_asked_for_by_that_very_query() {
    let (stack, _worker) = Stack::running(CANARY).await;
    let any = with(shop(), "pages-any", page("/*", reference("Header")));
    let good = with(any, "pages-promo", page("/promo?c=1", reference("Header")));
    let (site, _pods) = stack.deployed_site("acme", &good, 1).await;

    let bad = with_section(good, "pages-promo", lazy(broken_shelf()));
    let result = stack.dead(stack.publish_blocks(&site, &bad).await, "CanaryFailed").await;

    assert!(text(&result["message"]).contains("/promo?c=1 now has the broken section"), "{result}");
}

#[tokio::test]
async fn a_misspelt_guard_path_still_shows_that_the_site_is_down() {
    let (stack, _worker) = Stack::running(CANARY).await;
    let (site, _pods) = stack.deployed_site("acme", &shop(), 1).await;
    let event = |blocks: Value| json!({ "content": blocks, "guardPaths": ["/sail"] });

    let down = stack.dead(stack.send(&site, event(with_typo(shop()))).await, "CanaryFailed").await;
    let sound = stack.delivered(stack.send(&site, event(storefront("two"))).await).await;

    assert!(text(&down["message"]).contains("/sail answered 404 before, and now answers 412"), "{down}");
    assert!(text(&sound["message"]).contains("had no page that could tell"), "{sound}");
}

#[tokio::test]
async fn an_added_page_is_tried_and_fails_only_by_being_down() {
    let (stack, _worker) = Stack::running(CANARY).await;
    let added = |section: Value| with(shop(), "pages-new", page("/new", section));
    let bad = [
        (added(shelf(reference("site/loaders/gone.ts"))), "the added page /new answers 500"),
        (with(added(reference("Header")), "loop", redirect("/new", "/new")), "the added page /new redirects to itself"),
    ];
    let good =
        [(shop(), added(reference("Header")), "passed with 2 pages"), (shop(), added(broken_shelf()), "with 2 pages")];

    tokio::join!(each_fails(&stack, &bad), each_passes(&stack, &good));
}

#[tokio::test]
async fn the_result_names_the_changed_pages_that_were_not_tried() {
    let (stack, _worker) = Stack::running(CANARY).await;
    let with_products = with(shop(), "pages-product", page("/:slug/p", reference("Header")));
    let five_changed = (1..=5).fold(shop(), |blocks, n| with_section(blocks, &format!("pages-{n}"), long_text(1)));

    let cases = [
        (with_products.clone(), with_section(with_products, "pages-product", broken_shelf()), "did not try /:slug/p"),
        (shop(), five_changed, "passed with 5 pages, and did not try /p5"),
    ];
    each_passes(&stack, &cases).await;
}

#[tokio::test]
async fn ordinary_edits_and_faults_that_were_there_before_raise_no_alarm() {
    let (stack, _worker) = Stack::running(CANARY).await;
    let retitled = |blocks: Value| with(blocks, "Header", storefront("two")["Header"].take());
    let (with_fallback, with_500) = (home_with(broken_shelf()), with_missing_loader(shop(), "pages-1"));
    let moved = |from: &str, id: &str| with(without(shop(), id), "moved", redirect(from, "/p2"));

    let cases = [
        (shop(), storefront("two"), "passed with 5 pages"),
        (shop(), with_setting(shop(), "seo", json!({ "title": "Shop" })), "passed with 1 page"),
        (shop(), with(without(shop(), "site"), "Loja", shop()["site"].take()), "passed with 1 page"),
        (shop(), without(shop(), "pages-1"), "passed with 1 page"),
        (shop(), moved("/sale", "pages-1"), "passed"),
        (shop(), moved("/", "pages-0"), "passed"),
        (with_fallback.clone(), retitled(with_fallback), "passed with 5 pages"),
        (with_500.clone(), retitled(with_500), "passed with 4 pages"),
    ];
    each_passes(&stack, &cases).await;
}

#[tokio::test]
async fn an_upstream_that_fails_one_request_in_five_raises_no_alarm() {
    let (stack, _worker) = Stack::running(CANARY).await;
    let with_shelves = |title: &str| with(shop(), "Header", shelf(products(title)));
    let passes = async |name: &str, upstream: Upstream| {
        let (site, pods) = stack.deployed_site(name, &with_shelves("one"), 1).await;
        pods[0].set_upstream(upstream);
        for title in ["two", "three"] {
            let result = stack.delivered(stack.publish_blocks(&site, &with_shelves(title)).await).await;
            assert!(text(&result["message"]).contains("passed with"), "{result}");
        }
    };

    tokio::join!(passes("fallback", Upstream::FailsOneIn(5)), passes("status", Upstream::RefusesOneIn(5, 503)));
}

#[tokio::test]
async fn a_page_whose_many_shelves_fail_by_turns_passes_unless_one_stays_broken() {
    let (stack, _worker) = Stack::running(CANARY).await;
    let mut blocks = (0..10).fold(shop(), |blocks, _| with_section(blocks, "pages-0", shelf(products("all"))));
    let (site, pods) = stack.deployed_site("acme", &blocks, 1).await;
    pods[0].set_upstream(Upstream::FailsOneIn(5));

    for title in ["two", "three", "four"] {
        blocks["pages-0"]["name"] = title.into();
        let sequence = stack.publish_blocks(&site, &blocks).await;
        stack.delivered(sequence).await;
        assert!(stack.results_of(sequence).await.iter().all(|it| it["reason"] != "CanaryUndecided"));
    }

    let bad = with_section(blocks, "pages-0", broken_shelf());
    stack.dead(stack.publish_blocks(&site, &bad).await, "CanaryFailed").await;
}

#[tokio::test]
async fn a_page_is_read_as_a_stream_and_only_up_to_the_limit() {
    let (stack, worker) = Stack::running(CANARY).await;
    let broken_after = |bytes: usize| with_section(home_with(long_text(bytes)), "pages-0", broken_shelf());

    each_fails(&stack, &[(broken_after(7 << 20), "broken section")]).await;
    let before = worker.memory("VmHWM");
    each_passes(&stack, &[(shop(), broken_after(24 << 20), "passed with 1 page")]).await;

    assert!(worker.memory("VmHWM") < before + (8 << 20), "the worker has kept a page");
}
