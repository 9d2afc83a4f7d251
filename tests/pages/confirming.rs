//! The console acts on what its user has seen, and on nothing else.

use serde_json::json;
use testbed::{
    Stack,
    browser::ENTER,
    eventually,
    stack::DEAD,
    storefront::{storefront, without},
    text,
};

use crate::{
    activity::refused_letter,
    guard::all_have,
    pages::{keep_picture, visit},
    undo::found_shop,
};

const TICKED: &str = "[...document.querySelectorAll('[name=letter]:checked')].map(box => box.value).join(' ')";

async fn unreadable_letter(stack: &Stack, reason: &str, site: &str) {
    stack.store(&format!("decocast.dead.eks.{reason}.shop.{site}"), &[], "").await;
}

#[tokio::test]
async fn a_selection_is_of_letters_and_outlasts_back_cancel_and_paging() {
    let (stack, _worker) = Stack::running("").await;
    for index in 1..=120 {
        unreadable_letter(&stack, "InvalidEvent", &format!("site{index}")).await;
    }
    unreadable_letter(&stack, "RateLimited", "rare").await;
    let console = stack.console("--allow-changes").await;
    let browser = visit(&console, "/letters").await;
    browser.until_says("#reasons", "All 121 InvalidEvent 120 RateLimited 1").await;

    browser.click("#letter-119 input").await;
    browser.click("#letter-119 a").await;
    browser.until_says("h1", "Letter 119").await;
    unreadable_letter(&stack, "InvalidEvent", "late").await;
    browser.back().await;
    browser.until_says("#letters", "Letter 122").await;
    assert_eq!(browser.value(TICKED).await, "119");

    browser.click("#next").await;
    browser.click("#letter-2 input").await;
    browser.click("#letter-3 input").await;
    browser.until_says("#selection", "3 selected, 1 not on this page").await;
    browser.click("#discard").await;
    browser.until_says("h1", "Discard 3 dead letters?").await;
    browser.click("#cancel").await;
    browser.until_says(".pages", "101 to 122").await;
    stack.cli("dlq discard 3").await.exits(0);
    browser.until_says("#selection", "2 selected, 1 not on this page").await;
    assert_eq!(browser.value(TICKED).await, "2");

    browser.click("#discard").await;
    browser.until_says("h1", "Discard 2 dead letters?").await;
    stack.cli("dlq discard 2 --author bo").await.exits(0);
    browser.click("#confirm").await;
    browser.until_says("#items", "done shop/site119 eks letter 119 Discarded. no effect letter 2 It had closed").await;
    assert_eq!(stack.count(DEAD).await, 119);
    browser.click("#back").await;
    browser.click("[data-all]").await;
    browser.until_says("#selection", "100 selected").await;
    browser.click("#clear").await;
    assert_eq!(browser.value(TICKED).await, "");
    assert_eq!(json!(browser.errors().await), json!([]));
}

#[tokio::test]
async fn a_release_shows_what_goes_live_and_a_rollback_what_it_undoes_and_drops_and_the_hold_keeps_its_reason() {
    let (stack, _worker) = Stack::running("--guard refuse").await;
    let (site, pods) = found_shop(&stack, "acme").await;
    let publish = async |title: &str, author: &str| {
        stack
            .send(
                &site,
                json!({ "content": storefront(title).to_string(), "author": author, "note": format!("for {title}") }),
            )
            .await
    };
    stack.delivered(publish("one", "ana").await).await;
    stack.cli(&format!("hold {} --author boss --note sale", site.target())).await.exits(0);
    let (console, path) = (stack.console("--allow-changes").await, format!("/sites/{}", site.target()));
    let browser = visit(&console, &format!("{path}/release")).await;
    browser.until_says("#effect", "Nothing waits").await;

    let waiting = [publish("two", "bo").await, publish("three", "cy").await];
    for sequence in waiting {
        stack.progress(sequence, "DEFERRED", "Held").await;
    }
    browser.fill("#note", "over").await;
    browser.click("#confirm").await;
    browser.until_says("#again", "Nothing was done").await;
    for words in ["by cy", "for three", r#"title "one" "three""#] {
        browser.until_says("#waiting", words).await;
    }
    browser.until_says("#others", "by bo").await;
    assert_eq!(browser.value("document.querySelector('#note').value").await, "over");
    keep_picture(&browser, "release-waiting").await;

    browser.open(&format!("{}{path}/rollback", console.url)).await;
    browser.until_says("#effect", "This undoes publish #1 by ana (for one).").await;
    for words in ["is dropped", "by cy", "by bo"] {
        browser.until_says("#dropped", words).await;
    }
    browser.until_says("#held", "held by boss: sale. That hold stays").await;
    keep_picture(&browser, "rollback-held").await;
    browser.click("#and-hold").await;
    browser.fill("#note", "mistake").await;
    browser.click("#confirm").await;
    browser.until_says("#state", "done").await;
    keep_picture(&browser, "change").await;
    assert!(all_have(&pods, &storefront("zero")));
    stack.cli(&format!("rollback {} --to 1 --hold --yes --wait --note again", site.target())).await.exits(0);
    let hold = stack.cli(&format!("status {} -o json", site.target())).await.json()[0]["hold"].take();
    assert_eq!([text(&hold["author"]), text(&hold["note"])], ["boss", "sale"]);

    site.set_commit("deployed").await;
    site.reconcile(storefront("deployed").to_string()).await;
    let shows_the_deploy = async || {
        browser.open(&format!("{}{path}/release", console.url)).await;
        let shown = browser.text("#waiting").await;
        shown.contains("The deploy") && shown.contains(r#"title "one" "deployed""#)
    };
    eventually("the deploy is shown", shows_the_deploy).await;
    browser.open(&format!("{}/changes", console.url)).await;
    keep_picture(&browser, "changes-listed").await;
}

#[tokio::test]
async fn a_force_warns_with_every_finding_and_is_followed_to_its_end_also_by_another_replica() {
    let (stack, _worker) = Stack::running("").await;
    let ((site, pod), _other) = (refused_letter(&stack, "acme").await, refused_letter(&stack, "other").await);
    stack.cli(&format!("hold {}", site.target())).await.exits(0);
    let console = stack.console("--allow-changes").await;
    let browser = visit(&console, "/letters").await;
    browser.click("#reason-ContentRefused .button").await;
    browser.click("#force").await;

    browser.until_says("h1", "Force 2 dead letters?").await;
    let (warning, letters) = (browser.text("#danger").await, stack.letters().await);
    let findings = letters[0]["result"]["findings"].as_array().unwrap();
    assert!(findings.len() > 5 && findings.iter().all(|it| warning.contains(&text(&it["message"])[1..])), "{warning}");
    assert_eq!(warning.matches("In letter 1, letter 2.").count(), findings.len());
    assert_eq!(browser.value("document.querySelector('#confirm').className").await, "danger");
    browser.click("#confirm").await;
    browser.until_says("main", "1 of 2").await;
    browser.until_says("#items", "The site is held").await;

    let path = browser.value("location.pathname").await;
    console.stop().await;
    let replica = stack.console("").await;
    browser.open(&format!("{}{}", replica.url, text(&path))).await;
    browser.until_says("#state", "pending").await;
    stack.cli(&format!("release {}", site.target())).await.exits(0);
    browser.until_says("#state", "done").await;
    assert!(pod.has(&without(storefront("two"), "Header").to_string()));
}

#[tokio::test]
async fn a_confirmation_after_the_session_has_ended_does_nothing_says_so_and_comes_back() {
    let (stack, _worker) = Stack::running("").await;
    unreadable_letter(&stack, "InvalidEvent", "acme").await;
    stack.file("token", "s3cret-of-the-console");
    let console = stack.console("--allow-changes --token-file token").await;
    let browser = visit(&console, "/letters").await;
    let sign_in = async |token: &str| {
        browser.fill("#name", "Ana").await;
        browser.fill("#token", &format!("{token}{ENTER}")).await;
    };
    sign_in("s3cret-of-the-console").await;
    browser.click("#letter-1 input").await;
    browser.click("#discard").await;
    browser.until_says("h1", "Discard 1 dead letter?").await;

    stack.file("token", "s3cret-that-has-been-renewed");
    browser.click("#confirm").await;
    browser.until_says("main", "Nothing was done, because your session had ended").await;
    sign_in("s3cret-that-has-been-renewed").await;

    browser.until_says("#again", "Nothing was done").await;
    assert_eq!((browser.text("h1").await, stack.count(DEAD).await), ("Discard 1 dead letter?".into(), 1));
    browser.click("#confirm").await;
    browser.until_says("#state", "done").await;
}

#[tokio::test]
async fn a_discard_while_nats_hangs_is_not_called_done() {
    let (stack, _worker) = Stack::running("").await;
    unreadable_letter(&stack, "InvalidEvent", "acme").await;
    let console = stack.console("--allow-changes").await;
    let browser = visit(&console, "/letters").await;
    browser.click("#letter-1 input").await;
    browser.click("#discard").await;
    browser.until_says("h1", "Discard 1 dead letter?").await;

    stack.nats[0].freeze();
    browser.click("#confirm").await;

    browser.until_says("#state", "timed out").await;
    browser.until_says("#warning", "NATS").await;
    let page = browser.text("body").await;
    assert!(page.contains("NATS did not answer in time") && !page.contains("$JS"), "{page}");
}
