//! The console's pages, in a real browser.

mod confirming;
mod holding;
mod rolling_out;
mod showing;

use serde_json::json;
use testbed::{
    Behavior, PodSpec, Stack, Worker,
    browser::{Browser, ENTER, TAB},
    content, eventually, fleet, revision,
    roles::{role, with_roles},
    stack::DEAD,
    storefront::{storefront, without},
    text,
};

use crate::guard::all_have;

pub async fn visit(console: &Worker, path: &str) -> Browser {
    let browser = Browser::start().await;
    browser.open(&format!("{}{path}", console.url)).await;
    browser
}

const FORMS: [(&str, u32, bool); 2] = [("wide", 1280, false), ("phone", 360, true)];

/// Nothing sticks out of the window, and so nothing scrolls sideways.
async fn assert_fits(browser: &Browser, name: &str) {
    let sticks_out = "it => it.getBoundingClientRect().right > innerWidth && !it.closest('option')";
    let too_wide =
        format!("[...document.querySelectorAll('body *')].filter({sticks_out}).map(it => it.outerHTML.slice(0, 80))");
    assert_eq!(browser.value(&too_wide).await, json!([]), "{name}");
    assert_eq!(
        browser.value("document.documentElement.scrollWidth - innerWidth").await.as_i64().max(Some(0)),
        Some(0),
        "{name}"
    );
}

/// The page as it is now fits a phone. Its picture is kept too.
async fn assert_fits_a_phone(browser: &Browser, name: &str) {
    browser.emulate(360, 800, false).await;
    assert_fits(browser, name).await;
    browser.emulate(1280, 900, false).await;
    keep_picture(browser, name).await;
}

/// `SCREENSHOTS=folder` keeps a picture of the page, in each form.
pub async fn keep_picture(browser: &Browser, name: &str) {
    let Ok(folder) = std::env::var("SCREENSHOTS") else { return };
    for (form, width, is_dark) in FORMS {
        browser.emulate(width, 900, is_dark).await;
        let height = browser.value("document.body.scrollHeight").await.as_u64().unwrap();
        browser.emulate(width, height as u32, is_dark).await;
        browser.screenshot(format!("{folder}/{name}-{form}.png").as_ref()).await;
    }
    browser.emulate(1280, 900, false).await;
}

#[tokio::test]
async fn every_state_shows_with_trouble_first_and_every_page_fits_a_phone_in_the_dark() {
    let (stack, _worker) = Stack::running("").await;
    let _pods = fleet::in_every_state(&stack).await;
    stack.worker("--cluster gke").await.stop().await;
    let console = stack.console("--allow-changes --trace-url http://jaeger.example").await;
    let (browser, sites) = (visit(&console, "/").await, format!("/sites/{}", stack.namespace));
    browser
        .until_says(
            "#sites td:first-child",
            "failing failing failing stale pending held live live stored copy differs live",
        )
        .await;
    browser.until_says("#cluster-eks", "1 worker alive 3 failing 1 stale 1 pending 1 held 3 live").await;
    browser.until_says("#cluster-gke", "no worker alive").await;
    browser.until_says("#sites", "2 pods started without a reload token").await;
    browser.until_says("#publishes", "11 delivered 0 superseded 3 dead-lettered").await;

    let history = stack.cli(&format!("status {}/flowers --history -o json", stack.namespace)).await.json();
    let deploy = format!("{sites}/flowers/versions/eks/{}", text(&history[1]["version"]["number"]));
    let pages = [
        ("fleet", "/".into(), "4 of 9 sites need attention"),
        ("site", format!("{sites}/shoes"), "stale"),
        ("held", format!("{sites}/garden"), "Frozen for Black Friday"),
        ("history", format!("{sites}/books"), "DanglingReference"),
        ("versions", format!("{sites}/flowers"), "differs, and new pods boot from it"),
        ("version", deploy, r#"title "Welcome" "Spring is here""#),
        ("publish", format!("{sites}/bakery/publishes/2"), r#"title "Welcome" "Summer sale""#),
        ("refused", format!("{sites}/jewels/publishes/12"), "Unknown section: Hero.tsx"),
        ("letters", "/letters".into(), "/bikes-site (revision bikes-site-00001)"),
        ("letter", "/letters/2".into(), "Mend or replace the pods that failed. Then replay it."),
        ("rollback", format!("{sites}/bakery/rollback"), r#"title "Summer sale" "Welcome""#),
        ("unproven", format!("{sites}/books/rollback?to=13"), "The guard does not check a rollback"),
        ("release", format!("{sites}/garden/release"), "Release"),
        ("force", "/letters/force?letter=1&letter=2&letter=3".into(), "This can break the site"),
        ("replay", "/letters/replay?letter=1&letter=3".into(), "This touches 2 sites."),
        ("changes", "/changes".into(), "Nobody has changed anything"),
        ("no-match", "/?q=nothing".into(), "No site matches"),
        ("missing", "/letters/99".into(), "Letter 99 is not open"),
    ];
    for (_, width, is_dark) in FORMS {
        for (name, path, words) in &pages {
            browser.emulate(width, 900, is_dark).await;
            browser.open(&format!("{}{path}", console.url)).await;
            browser.until_says("main", words).await;
            assert_fits(&browser, name).await;
            let background = browser.value("getComputedStyle(document.body).backgroundColor").await;
            assert_eq!(background, if is_dark { "rgb(16, 19, 24)" } else { "rgb(245, 246, 248)" });
            if is_dark {
                keep_picture(&browser, name).await;
            }
        }
    }
    assert_eq!(json!(browser.errors().await), json!([]));
}

#[tokio::test]
async fn the_fleet_follows_results_in_place_is_searched_by_keyboard_and_says_when_nats_is_away() {
    let (mut stack, _worker) = Stack::running("").await;
    let console = stack.console("").await;
    let browser = visit(&console, "/").await;
    browser.until_says("#sites", "There is no Decofile").await;
    for index in 0..105 {
        stack.publish(&stack.site(&format!("shop{index:03}")).await, 1).await;
    }
    browser.until_says("#tab-live", "105").await;
    browser.until_says(".pages", "1 to 100 of 105").await;

    let row = "document.querySelectorAll('#sites tbody tr')[50]";
    let place =
        browser.value(&format!("(window.row = {row}, row.scrollIntoView(), row.getBoundingClientRect().top)")).await;
    let bad = stack.site("zebra").await;
    let _pod = bad.pod_with(PodSpec::tokenless()).await;
    stack.publish(&bad, 1).await;
    browser.until_says("#sites tbody tr:first-child", "failing").await;
    let moved = browser.value(&format!("Math.abs(window.row.getBoundingClientRect().top - {place})")).await;
    assert!(moved.as_f64().unwrap() < 2.0, "the row that was being read has moved by {moved}");

    browser.click("#next").await;
    browser.until_says(".pages", "101 to 106 of 106").await;
    browser.press(&format!("/shop10{ENTER}")).await;
    browser.until_says("#tab-all", "All 5").await;
    assert_eq!(browser.value("location.search").await, "?q=shop10&cluster=");
    browser.open(&console.url).await;
    browser.click("#tab-failing").await;
    browser.until_says("#sites [aria-current]", "Failing").await;
    assert_eq!(browser.text("#sites .site").await, bad.target());
    browser.press(&format!("{TAB}{ENTER}{TAB}")).await;
    assert_eq!(browser.value("document.activeElement.innerText").await, "eks", "the first link skips the navigation");

    stack.nats[0].stop().await;
    browser.until_says("#warning", "NATS is away. What you see is").await;
    assert_eq!(browser.text("#sites .site").await, bad.target());
    stack.nats[0].resume().await;
    eventually("the warning is gone", async || browser.text("#warning").await.is_empty()).await;
    console.stop().await;
    browser.until_says("#unreachable", "The console cannot be reached").await;
}

#[tokio::test]
async fn a_site_is_rolled_back_held_and_released_under_the_name_that_signed_in() {
    let stack = with_roles().await;
    let _worker = stack.worker(&role("worker")).await;
    let (site, [good, wrong]) = (stack.site("acme").await, ["Summer sale", "All free"].map(storefront));
    let pods = site.pods(2, PodSpec::default).await;
    let first =
        stack.delivered(stack.send(&site, json!({ "content": good.to_string(), "author": "editor" })).await).await;
    stack.delivered(stack.send(&site, json!({ "content": wrong.to_string(), "note": "oops" })).await).await;
    stack.file("token", "s3cret-of-the-console\r\n");
    let flags = format!("--allow-changes --token-file token --trace-url http://jaeger.example/trace/ {}", role("ops"));
    let console = stack.console(&flags).await;

    let browser = visit(&console, &format!("/sites/{}", site.target())).await;
    for token in ["not-the-token", "s3cret-of-the-console"] {
        assert!(!browser.text("body").await.contains("oops"));
        browser.fill("#name", "Ana").await;
        browser.fill("#token", &format!("{token}{ENTER}")).await;
        browser.until_says("main", if token.starts_with("not") { "That is not the token" } else { "oops" }).await;
    }
    browser.until_says("#cluster-eks", &format!("{} current", pods[1].name)).await;
    let trace = browser.value("document.querySelector('#history tbody tr:last-child [rel=noreferrer]').href").await;
    assert_eq!(trace, format!("http://jaeger.example/trace/{}", text(&first["traceId"])));

    browser.click("#rollback").await;
    browser.until_says("#diff", r#"Changed Header title "All free" "Summer sale""#).await;
    assert!(pods.iter().all(|pod| pod.has(&wrong.to_string())), "looking changes nothing");
    browser.click("#and-hold").await;
    browser.fill("#note", "wrong headline").await;
    // Both clicks of a double click reach the server.
    let submit = "fetch('/changes', { method: 'POST', body: new URLSearchParams(new FormData(document.querySelector('.confirm'))) })";
    assert_eq!(browser.value(&format!("{submit}.then(answer => answer.status)")).await, 200);
    browser.click("#confirm").await;
    browser.until_says("#state", "done").await;
    browser.until_says("main", "Delivered to 2 pods").await;
    assert!(all_have(&pods, &good));
    let rollbacks = stack.results(|result| result["restores"] == "1").await;
    assert_eq!(
        rollbacks.iter().map(|it| [text(&it["author"]), text(&it["note"])]).collect::<Vec<_>>(),
        [["Ana", "wrong headline"]]
    );

    browser.click("#back").await;
    browser.until_says("#held", "The site is held by Ana: wrong headline").await;
    stack.send(&site, json!({ "content": good.to_string() })).await;
    browser.until_says("#history", "deferred eks Held").await;
    browser.click("#release").await;
    browser.until_says("#waiting", &revision(good.to_string().as_bytes())[..12]).await;
    let waiting = stack.send(&site, json!({ "content": wrong.to_string() })).await;
    stack.progress(waiting, "DEFERRED", "Held").await;
    browser.click("#confirm").await;
    browser.until_says("#again", "Nothing was done").await;
    browser.until_says("#waiting", r#"title "Summer sale" "All free""#).await;
    assert!(all_have(&pods, &good));
    browser.click("#confirm").await;
    browser.until_says("#state", "done").await;
    stack.delivered(waiting).await;

    browser.open(&format!("{}/sites/{}/publishes/1", console.url, site.target())).await;
    browser.until_says("#story", &format!("{} delivered", pods[0].name)).await;
    browser.click("#rollback").await;
    browser.click("#confirm").await;
    browser.until_says("#state", "done").await;
    assert!(all_have(&pods, &good));
    browser.click("#back").await;
    browser.click("#hold").await;
    browser.click("#confirm").await;
    browser.until_says("main", "is held").await;

    browser.click("nav [href='/changes']").await;
    browser.until_says("tbody", "done Hold").await;
    assert_eq!(browser.text("td.author").await, ["Ana console"; 5].join(" "));
    browser.click(".who button").await;
    browser.until_says("h1", "Sign in").await;
    browser.open(&console.url).await;
    assert_eq!(browser.text("h1").await, "Sign in");
    assert!(!console.log().contains("Violation"), "{}", console.log());
}

#[tokio::test]
async fn a_deploy_and_a_found_version_have_a_diff_and_a_way_back_and_a_held_site_stays_under_failing() {
    let (stack, _worker) = Stack::running("--guard refuse").await;
    let [found, deployed] = ["Welcome", "Summer sale"].map(|title| storefront(title).to_string());
    let (site, _bare) = (stack.site_at("acme", "one").await, stack.site("bare").await);
    let pod = site.pod_with(PodSpec::booting(&found)).await;
    site.reconcile(&found).await;
    let console = stack.console("--allow-changes").await;
    let browser = visit(&console, "/").await;
    browser.until_says("#sites td:first-child", "live idle").await;
    site.set_commit("two").await;
    site.reconcile(&deployed).await;
    browser.until_says("#sites", "It is on the content of its last deploy").await;

    browser.click("#sites [href*='/versions/']").await;
    browser.until_says("#diff", r#"Changed Header title "Welcome" "Summer sale""#).await;
    browser.click(".crumbs a:last-child").await;
    browser.click("#history tbody tr:last-child [href*='/versions/']").await;
    browser.until_says("#about", "It was the stored copy when the site had no version").await;
    browser.click("#rollback").await;
    browser.click("#confirm").await;
    browser.until_says("#state", "done").await;
    assert!(pod.has(&found));
    browser.click("#back").await;
    browser.until_says("#cluster-eks", "live stored copy differs").await;
    browser.click("#history tbody tr:nth-child(2) [href*='/rollback?']").await;
    browser.until_says("#diff", r#"title "Welcome" "Summer sale""#).await;

    browser.open(&format!("{}/?state=failing", console.url)).await;
    site.set_commit("three").await;
    site.reconcile(without(storefront("Broken"), "Header").to_string()).await;
    browser.until_says("#sites tbody code:last-child", "--stored --guard warn").await;
    stack.cli(&format!("hold {}", site.target())).await.exits(0);
    let held = stack.send(&site, json!({ "content": deployed })).await;
    stack.progress(held, "DEFERRED", "Held").await;
    browser.until_says("#sites tbody", &format!("#{held}")).await;
    browser.until_says("#sites td:first-child", "failing held").await;

    browser.open(&format!("{}/sites/{}/versions/eks/1", console.url, site.target())).await;
    browser.until_says("main", "The site has no such version").await;
    assert!(browser.errors().await.is_empty());
}

#[tokio::test]
async fn a_selection_of_letters_survives_updates_and_is_replayed_or_discarded() {
    let (stack, _worker) = Stack::running("").await;
    let console = stack.console("--allow-changes").await;
    let browser = visit(&console, "/letters").await;
    browser.until_says("main", "No dead letter is open").await;
    let mut pods = Vec::new();
    let mut fail = async |name: &str| {
        let site = stack.site(name).await;
        pods.push(site.pod_with(PodSpec::behavior(Behavior::status(404))).await);
        stack.dead(stack.publish(&site, 1).await, "NotificationFailed").await;
    };
    fail("mended").await;
    fail("broken").await;
    browser.click("#letter-1 input").await;
    browser.click("#letter-2 input").await;
    fail("late").await;
    browser.until_says("#letters", "Letter 3").await;
    browser.until_says("#selection", "2 selected").await;
    assert_eq!(browser.value("document.activeElement.value").await, "2");

    pods[0].set(Behavior::Healthy);
    browser.click("#replay").await;
    browser.until_says("h1", "Replay 2 dead letters?").await;
    browser.click("#confirm").await;
    browser.until_says("#state", "failed").await;
    browser.until_says("main", "2 of 2").await;
    browser.until_says("main", "It is now letter 4.").await;
    assert!(pods[0].serves(content(1)));

    browser.click("#back").await;
    eventually("the old letters are gone", async || browser.text("#letter-1, #letter-2").await.is_empty()).await;
    browser.click("#letter-4 a").await;
    browser.until_says("main", "Rejected, HTTP 404").await;
    browser.click(".crumbs a").await;
    browser.click("[data-all]").await;
    browser.click("#discard").await;
    browser.until_says("h1", "Discard 2 dead letters?").await;
    assert_eq!(stack.count(DEAD).await, 2);
    browser.click("#confirm").await;
    browser.until_says("#state", "done").await;
    assert_eq!(stack.count(DEAD).await, 0);
    assert!(browser.errors().await.is_empty());
}

#[tokio::test]
async fn text_from_events_and_pods_stays_text_and_a_read_only_console_has_no_buttons() {
    let (stack, _worker) = Stack::running("").await;
    let markup = r#""><img src=x onerror=alert(1)><script>alert(1)</script>"#;
    let site = stack.site("acme").await;
    let _pod = site.pod_with(PodSpec::behavior(Behavior::Explain(422, format!("{markup} {{token}}")))).await;
    let event = json!({ "content": json!({ markup: { markup: markup } }).to_string(), "author": markup, "note": "a\u{202e}b", "id": markup });
    stack.dead(stack.send(&site, event).await, "NotificationFailed").await;
    let console = stack.console("").await;
    let browser = Browser::start().await;
    for path in
        [format!("/sites/{}", site.target()), format!("/sites/{}/publishes/1", site.target()), "/letters/1".into()]
    {
        browser.open(&format!("{}{path}", console.url)).await;
        browser.until_says("main", markup).await;
        browser.until_says("main", r"a\u{202e}b").await;
        assert_eq!(browser.value("document.querySelectorAll('main img, main script, main .button').length").await, 0);
    }
    browser.until_says("samp", &format!("{markup} [token]")).await;
    assert!(browser.errors().await.is_empty());
    browser
        .value("document.body.append(Object.assign(document.createElement('script'), { text: 'window.ran = 1' }))")
        .await;
    assert_eq!(browser.value("window.ran ?? 0").await, 0, "the policy lets no inline script run");
}
