//! Holding and releasing a selection of sites, a namespace and the fleet.

use serde_json::json;
use testbed::{browser::ENTER, clusters::Clusters, eventually, get, roles::role, storefront::storefront};

use super::{assert_fits_a_phone, visit};

#[tokio::test]
async fn the_fleet_is_held_once_and_its_release_lets_go_only_what_it_has_shown() {
    let mut fleet = Clusters::start(&["eks", "gke"], "").await;
    let one = storefront("one");
    let (acme, other) = (fleet.shop("eks", "acme", &one, 1).await, fleet.shop("eks", "other", &one, 1).await);
    fleet.kill_worker("gke");
    let console = fleet.console(&format!("--allow-changes {}", role("ops"))).await;
    let browser = visit(&console, "/holds").await;
    browser.until_says("#holds", "Nothing is held").await;

    browser.click("#hold-fleet").await;
    browser.until_says("#danger", "This freezes every site").await;
    assert_eq!(browser.text("#confirm.danger").await, "Hold the whole fleet");
    browser.fill("#note", "Black Friday").await;
    browser.fill("#until", &format!("2020-01-01 08:00{ENTER}")).await;
    browser.until_says("#again", "Nothing was done. The end must be").await;
    assert_fits_a_phone(&browser, "hold-fleet").await;
    browser.value("document.querySelector('#until').value = '2090-11-30 08:00'").await;
    browser.click("#confirm").await;
    browser.until_says("#unconfirmed", "Not confirmed by gke").await;
    assert_eq!(fleet.ops("holds -o json").await.json()[0]["until"].as_str().unwrap()[..16], *"2090-11-30T08:00");

    fleet.start_worker("gke").await;
    let publish = async |shop, author: &str| {
        let sequence =
            fleet.publish_with(shop, &storefront(author), &format!("--clusters eks --author {author}")).await;
        fleet.waits_in("eks", sequence, "Held").await;
    };
    publish(&acme, "ana").await;
    fleet.shop("eks", "acme-next", &one, 0).await;
    browser.click("#back").await;
    for words in ["the whole fleet 3 sites ops", "(30 Nov 2090 08:00 UTC) 1 publish Black Friday", "/acme-next"] {
        browser.until_says("#holds", words).await;
    }
    assert_fits_a_phone(&browser, "holds").await;
    browser.click(".brand").await;
    browser.until_says("#sites", "It waits for a release").await;
    assert_eq!(browser.text("main").await.matches("Black Friday").count(), 1);
    assert_fits_a_phone(&browser, "fleet-held").await;

    browser.open(&format!("{}/sites/{}", console.url, acme.site.target())).await;
    browser.until_says("#held", "The fleet is held by ops: Black Friday").await;
    assert_eq!(browser.text("#release").await, "", "the site has no hold of its own");
    browser.click("#held .release").await;
    browser.until_says("#waiting", "ana").await;
    publish(&other, "unseen").await;
    browser.click("#confirm.danger").await;
    browser.until_says("#again", "Nothing was done").await;
    browser.until_says("#waiting", "unseen").await;
    assert_eq!(acme.uploads() + other.uploads(), 0);
    assert_fits_a_phone(&browser, "release-fleet").await;
    browser.click("#confirm").await;
    browser.until_says("#state", "done").await;
    other.until_has(&storefront("unseen")).await;

    browser.click("nav [href='/changes']").await;
    for words in ["done Release the whole fleet", "failed Release the whole fleet", "Not confirmed by gke"] {
        browser.until_says("tbody", words).await;
    }
    assert_eq!(json!(browser.errors().await), json!([]));
}

#[tokio::test]
async fn ticked_sites_and_a_namespace_are_held_and_released_each_under_its_own_scope() {
    let mut fleet = Clusters::start(&["eks"], "").await;
    let (one, namespace) = (storefront("one"), fleet.namespace.clone());
    let acme = fleet.shop("eks", "acme", &one, 1).await;
    for name in ["books", "cakes"] {
        fleet.shop("eks", name, &one, 0).await;
    }
    fleet.ops(&format!("hold {namespace}/books --author bo --note migration")).await.exits(0);
    let console = fleet.console(&format!("--allow-changes {}", role("ops"))).await;
    let browser = visit(&console, "/?q=acme").await;
    browser.click("[name=scope]").await;
    browser.open(&format!("{}/?q=migration", console.url)).await;
    browser.click("[data-all]").await;
    browser.until_says("#selection", "2 selected, 1 not on this page").await;
    browser.click("#hold").await;
    browser.until_says("h1", "Hold 2 sites?").await;
    browser.until_says("#replaced", "migration").await;
    browser.fill("#until", &format!("36h{ENTER}")).await;
    browser.until_says("#state", "done").await;

    browser.click("#back").await;
    browser.fill("#scopes", &format!("{namespace}{ENTER}")).await;
    browser.until_says("#chosen", "3 sites, and any that it gets").await;
    browser.click("#confirm").await;
    browser.until_says("#items", &format!("done the namespace {namespace} eks")).await;
    browser.click("#back").await;
    eventually("three holds are listed", async || browser.text(".release").await.split(' ').count() == 3).await;
    assert_eq!(browser.text("#holds").await.matches("in 35h").count(), 2);

    // No worker has seen this publish when the releases are shown.
    fleet.kill_worker("eks");
    let sequence = fleet.publish_with(&acme, &storefront("two"), "").await;
    browser.click(&format!("#hold-{namespace} .release")).await;
    browser.until_says("#effect", "Nothing that waits goes live").await;
    browser.until_says("#staying", "/acme").await;
    browser.click("#confirm").await;
    browser.until_says("#unconfirmed", "eks").await;
    fleet.start_worker("eks").await;
    fleet.waits_in("eks", sequence, "Held").await;
    fleet.kill_worker("eks");
    let sequence = fleet.publish_with(&acme, &storefront("three"), "").await;
    browser.click(".brand").await;
    browser.until_says("#selection", "Tick sites").await;
    browser.click("[data-all]").await;
    browser.click("#release").await;
    browser.until_says("#left-out", "/cakes").await;
    browser.until_says("#waiting", &format!("publish #{sequence}")).await;
    browser.until_says("#away", "eks").await;
    fleet.start_worker("eks").await;
    fleet.waits_in("eks", sequence, "Held").await;
    browser.value("location.reload()").await;
    eventually("the page is new", async || browser.text("#away").await.is_empty()).await;
    browser.click("#confirm").await;
    browser.until_says("#state", "done").await;
    acme.until_has(&storefront("three")).await;
    fleet.ops("holds").await.says("Nothing is held");
    assert_eq!(json!(browser.errors().await), json!([]));
}

#[tokio::test]
async fn a_hold_replaces_no_unseen_hold_and_a_release_under_a_wider_one_lets_nothing_go() {
    let mut fleet = Clusters::start(&["eks"], "").await;
    let acme = fleet.shop("eks", "acme", &storefront("one"), 1).await;
    let (target, namespace) = (acme.site.target(), fleet.namespace.clone());
    let console = fleet.console(&format!("--allow-changes {}", role("ops"))).await;
    let browser = visit(&console, &format!("/sites/{target}/hold")).await;
    fleet.ops(&format!("hold {target} {namespace} --author bo --note incident")).await.exits(0);
    let holds = format!("{}/holds", console.url);
    eventually("both are listed", async || get(&holds).await.unwrap().1.matches("incident").count() == 2).await;
    browser.fill("#until", &format!("1s{ENTER}")).await;
    browser.until_says("#again", "Nothing was done").await;
    browser.until_says("#replaced", "incident").await;

    fleet.waits_in("eks", fleet.publish_with(&acme, &storefront("two"), "").await, "Held").await;
    browser.open(&format!("{}/sites/{target}/release", console.url)).await;
    browser.until_says("#effect", "Nothing goes live until the wider hold has ended").await;
    fleet.ops(&format!("release {namespace}")).await.exits(0);
    fleet.kill_worker("eks");
    browser.click("#confirm").await;
    browser.until_says("#again", "Nothing was done").await;
    browser.until_says("#waiting", "publish #").await;
    browser.click("#confirm").await;
    browser.until_says("#unconfirmed", "eks").await;
    fleet.start_worker("eks").await;
    acme.until_has(&storefront("two")).await;
}
