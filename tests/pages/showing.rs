//! What the console shows is so, can be found, and can be read on a phone.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use axum::{
    Router,
    http::{StatusCode, Uri, header},
    response::{Html, IntoResponse, Redirect},
};
use serde_json::json;
use testbed::{
    Behavior, PodSpec, Stack, address,
    browser::Browser,
    eventually, get, http_client, process, proxy, roles,
    storefront::{storefront, with, without},
};

use crate::{
    activity::refused_letter,
    doctor::with_users,
    pages::{assert_fits, keep_picture, visit},
};

#[tokio::test]
async fn a_publish_counts_once_a_stopped_clusters_probe_has_its_age_and_a_retired_cluster_has_no_card() {
    let (stack, _worker) = Stack::running("").await;
    let (second, site) = (stack.worker("--cluster gke").await, stack.site("acme").await);
    let _pod = site.pod().await;
    stack.file("site.json", storefront("one").to_string());
    stack.cli(&format!("publish {} site.json --wait", site.target())).await.exits(0);
    stack.dead(stack.send(&site, json!({ "content": "[]", "clusters": ["gke"] })).await, "InvalidEvent").await;
    let console = stack.console("").await;
    let browser = visit(&console, "/").await;
    browser.until_says("#publishes", "1 delivered 0 superseded 1 dead-lettered").await;

    browser.click("#sites .site").await;
    browser.until_says("#cluster-gke", "Probed").await;
    assert_eq!(browser.text("#clusters .notice.warn").await, "");
    second.stop().await;
    browser.until_says("#cluster-gke .notice", "No worker of this cluster answers. What follows is from").await;
    keep_picture(&browser, "old-probe").await;

    browser.open(&console.url).await;
    browser.until_says("#cluster-gke", "Publishes wait here").await;
    stack.cli("retire gke --yes").await.exits(0);
    eventually("the card is gone", async || browser.text("#clusters h2").await == "eks").await;
    assert!(browser.text("#sites").await.contains("gke"), "its open letter still has a row");
}

#[tokio::test]
async fn a_publish_says_whose_changes_it_includes_and_a_rollback_what_it_undoes_and_the_live_one_is_not_offered() {
    let (stack, _worker) = Stack::running("").await;
    let (site, target) = (stack.site("acme").await, format!("{}/acme", stack.namespace));
    let text = |end: &str| json!({ "text": format!("{}{end}", "Free delivery on every order. ".repeat(30)), "list": [1, 2, 3] });
    stack.delivered(stack.publish_blocks(&site, &with(storefront("one"), "Terms", text("Until Friday."))).await).await;
    stack.cli(&format!("hold {target}")).await.exits(0);
    let mut own = with(without(storefront("by bo"), "pages-9"), "Terms", text("Until\u{a0}Sunday."));
    own["Terms"]["list"] = json!([2, 3, 1]);
    let mut last = 0;
    for (blocks, author) in [(storefront("by bo"), "bo"), (own, "cy")] {
        last = stack.send(&site, json!({ "content": blocks.to_string(), "author": author })).await;
        stack.progress(last, "DEFERRED", "Held").await;
    }
    stack.cli(&format!("release {target}")).await.exits(0);
    stack.delivered(last).await;
    let console = stack.console("--allow-changes").await;

    let browser = visit(&console, &format!("/sites/{target}/publishes/{last}")).await;
    browser.until_says("#includes", &format!("It superseded #{} by bo", last - 1)).await;
    assert_eq!(browser.text("#diff ins mark").await, "⟨no-break space⟩Sunday");
    assert_eq!(browser.text("#diff .moved").await, "1 moved here from [0]");
    eventually("no rollback is offered", async || browser.text("#rollback").await.is_empty()).await;
    keep_picture(&browser, "includes").await;
    browser.open(&format!("{}/sites/{target}/rollback?to={last}", console.url)).await;
    browser.until_says("main", "there is nothing to undo").await;

    let rollback = stack.cli(&format!("rollback {target} --yes --wait -o json")).await.exits(0).json();
    browser.open(&format!("{}/sites/{target}", console.url)).await;
    browser.until_says("#history", &format!("Includes #{} by bo", last - 1)).await;
    browser.open(&format!("{}/sites/{target}/publishes/{}", console.url, testbed::text(&rollback["sequence"]))).await;
    browser.until_says("#undoes", &format!("It undoes publish #{last} by cy.")).await;
}

#[tokio::test]
async fn a_search_finds_what_a_row_shows_and_a_failing_site_stays_failing_under_a_hold() {
    let (stack, _worker) = Stack::running("--give-up-after 1s").await;
    let (_refused, limited) = (refused_letter(&stack, "refused").await, stack.site("limited").await);
    let _pod = limited.pod_with(PodSpec::behavior(Behavior::status(429))).await;
    stack.dead(stack.publish(&limited, 1).await, "RateLimited").await;
    stack.cli(&format!("hold {} --note Carnival", limited.target())).await.exits(0);
    let held = stack.publish(&limited, 2).await;
    stack.progress(held, "DEFERRED", "Held").await;
    let console = stack.console("").await;
    let browser = visit(&console, "/?state=failing").await;
    browser.until_says("#sites", &format!("#{held}")).await;
    browser.until_says(".heading", "2 of 2 sites need attention").await;

    for (path, found) in [
        ("/?q=429", "limited"),
        ("/?q=carnival", "limited"),
        ("/?q=DanglingReference", "refused"),
        ("/?q=letter+2+held", "limited"),
        ("/letters?q=429", "limited"),
        ("/letters?q=danglingreference+pages-7", "refused"),
        ("/letters?q=letter+2+rate", "limited"),
    ] {
        browser.open(&format!("{}{path}", console.url)).await;
        assert_eq!(browser.text("tbody .site").await, format!("{}/{found}", stack.namespace), "{path}");
    }
    browser.open(&format!("{}/?q=nothing&cluster=eks&state=failing", console.url)).await;
    assert_eq!(browser.text("#filters").await, "Search: nothing Cluster: eks State: failing Clear all");
    browser.click("#filters a").await;
    browser.until_says("#sites tbody", "limited").await;
    assert_eq!(browser.value("location.search").await, "?cluster=eks&state=failing");
}

#[tokio::test]
async fn on_a_phone_no_long_word_scrolls_sideways_all_can_be_selected_and_times_can_be_read() {
    let (stack, word, cluster) = (Stack::new().await, "W".repeat(250), "W".repeat(63));
    let _worker = stack.worker(&format!("--cluster {cluster}")).await;
    let site = stack.site(&"w".repeat(45)).await;
    let _pod = site.pod_with(PodSpec::behavior(Behavior::Explain(422, word.clone()))).await;
    let publish = async |blocks: serde_json::Value| {
        let event = json!({ "content": blocks.to_string(), "author": word, "note": word, "id": format!("{:.200}{}", word, blocks.to_string().len()) });
        stack.send(&site, event).await
    };
    stack.ended(publish(json!({ "a": {} })).await).await;
    stack.ended(publish(json!({ &word: { &word: word, "__resolveType": word } })).await).await;
    stack.cli(&format!("hold {} --author {word} --note {word}", site.target())).await.exits(0);
    stack.progress(publish(json!({ &word: {} })).await, "DEFERRED", "Held").await;
    let change = stack.cli("activity -o json").await.json()[0]["id"].take();
    let (console, site) = (stack.console("--allow-changes").await, format!("/sites/{}", site.target()));
    let browser = Browser::start().await;
    browser.emulate(360, 800, false).await;

    for path in [
        "/".into(),
        format!("/?q={word}&cluster={cluster}"),
        site.clone(),
        format!("{site}/publishes/2"),
        format!("{site}/rollback"),
        format!("{site}/release"),
        format!("{site}/hold"),
        "/holds".into(),
        "/changes".into(),
        format!("/changes/{}", testbed::text(&change)),
        "/letters/2".into(),
        "/letters/force?letter=2".into(),
        "/letters".into(),
    ] {
        let path: String = path;
        browser.open(&format!("{}{path}", console.url)).await;
        eventually("all is read", async || {
            browser.text("main").await.contains("WWW") && browser.text(".notice.busy").await.is_empty()
        })
        .await;
        assert_fits(&browser, &path).await;
    }
    browser.click("[data-all]").await;
    browser.until_says("#selection", "2 selected").await;
    browser.until_says("time", " UTC)").await;
}

#[tokio::test]
async fn no_parsers_error_reaches_a_page() {
    let (stack, _worker) = Stack::running("").await;
    let console = stack.console("--allow-changes").await;
    for path in [
        "/letters/abc",
        "/?page=abc",
        "/changes?page=-1",
        "/sites/a/b/publishes/abc",
        "/sites/a/%ff",
        "/sites/a/b/rollback?to=rev:x",
        "/sites/a/b/rollback",
        "/sites/a/b/promote",
        "/holds/hold?scopes=A/b",
        "/holds/release?scopes=*",
    ] {
        let (status, page) = get(&format!("{}{path}", console.url)).await.unwrap();
        let said = page.split_once("<main").unwrap().1;
        assert!((400..500).contains(&status), "{path}: {status}");
        assert!(!["parse", "u64", "deserialize", "UTF-8", "--"].iter().any(|raw| said.contains(raw)), "{path}: {said}");
    }
}

#[tokio::test]
async fn a_worker_keeps_the_subjects_of_nats_in_its_log_and_off_the_pages() {
    let others = ["DECOCAST_PUBLISH", "DECOCAST_RESULT", "DECOCAST_DEAD", "KV_decocast-state", "OBJ_decocast-versions"];
    let all_but_uploads = others.map(|stream| format!("\"$JS.API.STREAM.MSG.GET.{stream}\"")).join("\n");
    let config = roles::configuration(process::root()).replacen("\"$JS.API.STREAM.MSG.GET.*\"", &all_but_uploads, 1);
    let stack = with_users("nats-server", &config).await;
    let (worker, site) = (stack.worker(&roles::role("worker")).await, stack.site("acme").await);
    stack.send(&site, json!({ "object": "upload" })).await;
    let console = stack.console(&roles::role("ops")).await;

    let browser = visit(&console, "/").await;
    browser.until_says("#sites", "The object upload cannot be read: NATS does not permit this").await;
    assert!(!browser.text("main").await.contains("$JS"));
    assert!(worker.log().contains("$JS.API.STREAM.MSG.GET.OBJ_decocast-content"));
}

#[tokio::test]
async fn content_with_too_many_values_has_no_diff_on_a_page_and_can_be_rolled_back() {
    let (stack, _worker) = Stack::running("").await;
    let site = stack.site("acme").await;
    for lists in [0, 11] {
        stack.file("site.json", json!({ "a": { "lists": vec![vec![0; 100_000]; lists] } }).to_string());
        stack.cli(&format!("publish {} site.json --wait", site.target())).await.exits(0);
    }
    let (console, path) = (stack.console("--allow-changes").await, format!("/sites/{}", site.target()));
    let browser = visit(&console, &format!("{path}/publishes/2")).await;
    browser.until_says("#diff", "values, which only decocast diff compares").await;
    browser.click(".crumbs a:last-child").await;
    browser.until_says("#history", "too large to compare here").await;
    browser.click("#rollback").await;
    browser.until_says("#diff", "There is no diff to show").await;
    browser.click("#confirm").await;
    browser.until_says("#state", "done").await;
}

#[tokio::test]
async fn when_a_proxys_session_ends_the_page_says_so_and_stops_asking() {
    let (stack, _worker) = Stack::running("").await;
    let console = stack.console("").await;
    let (way, refused) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let (upstream, way_now, count) = (console.url.clone(), way.clone(), refused.clone());
    let answer = async move |uri: Uri| {
        let way = way_now.load(Ordering::Relaxed);
        count.fetch_add(usize::from(way > 0 && uri.path() == "/"), Ordering::Relaxed);
        match way {
            1 => Redirect::to("/proxy/sign-in").into_response(),
            2 => Html("<h1>Sign in to the proxy</h1>").into_response(),
            3 => StatusCode::UNAUTHORIZED.into_response(),
            _ => {
                let response = http_client().build().unwrap().get(format!("{upstream}{uri}")).send().await.unwrap();
                let kind = response.headers()[header::CONTENT_TYPE].clone();
                ([(header::CONTENT_TYPE, kind)], response.bytes().await.unwrap()).into_response()
            }
        }
    };
    let at = (address(), 18_080).into();
    let (_proxy, browser) = (proxy::serve(at, Router::new().fallback(answer)).await, Browser::start().await);

    for ending in 1..=3 {
        way.store(0, Ordering::Relaxed);
        browser.open(&format!("http://{at}/")).await;
        // The script must have loaded before the proxy refuses it too.
        let has_loaded = "!!document.getElementById('page') && document.readyState === 'complete'";
        eventually("the page has loaded", async || browser.value(has_loaded).await == true).await;
        way.store(ending, Ordering::Relaxed);
        browser.until_says("#unreachable", "You are no longer signed in").await;
        // The page's own timer, were it still running, would fire before this one.
        browser.value("new Promise((resolve) => setTimeout(resolve, 1500))").await;
        assert_eq!(refused.swap(0, Ordering::Relaxed), 1);
    }
}
