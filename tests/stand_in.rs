//! The stand-in pod answers as the real runtime was seen to, so that what other tests prove on it holds there too.

use serde_json::{Value, json};
use testbed::{storefront::*, *};

async fn pod_on(blocks: &Value) -> Server {
    let pod = Server::start((address(), 18_000).into(), Some(String::new()), Behavior::Healthy).await;
    pod.boot(Some(&blocks.to_string()));
    pod
}

async fn reload(pod: &Server, revision: &str, blocks: &Value) {
    let request = http_client().build().unwrap().post(format!("http://{}/.decofile/reload", pod.address));
    let body = format!(r#"{{"timestamp":"{revision}","decofile":{blocks}}}"#);
    assert_eq!(request.body(body).send().await.unwrap().status(), 200);
}

fn home_with(section: Value) -> Value {
    with_section(storefront("one"), "pages-0", section)
}

#[tokio::test]
async fn a_file_is_named_by_the_runtimes_hash() {
    let pod = pod_on(&json!({})).await;
    for (file, revision) in [
        (r#"{"a":{}}"#, "2779898405"),
        (r#"{"b":{"n":1.0,"m":1e21},"a":{"list":[null,true]}}"#, "389513742"),
        (r#"{"site":{"title":"Promoção 🎉"}}"#, "1537494211"),
        (r#"{"é":{"t":"\u2014\n"},"Z":{},"10":{},"9":{}}"#, "902178987"),
    ] {
        pod.boot(Some(file));
        assert_eq!(pod.revision(), revision, "{file}");
    }
}

#[tokio::test]
async fn each_fault_of_the_content_gives_the_runtimes_status() {
    let shop = || storefront("one");
    let cases = [
        (shop(), 200),
        (with(without(shop(), "site"), "Loja", shop()["site"].take()), 200),
        (with_typo(shop()), 412),
        (with_setting(shop(), "__resolveType", "site/apps/sight.ts".into()), 412),
        (with_setting(shop(), "routes", json!([])), 404),
        (without(shop(), "pages-0"), 404),
        (with(without(shop(), "pages-0"), "all", page("/*", reference("Header"))), 200),
        (with(shop(), "loop", redirect("/", "/")), 301),
        (with(shop(), "kit", page("/kit/+", reference("Header"))), 500),
        (with(shop(), "unfinished", redirect_without_from()), 500),
        (with(shop(), "pages-later", page("/", reference("Gone"))), 500),
        (home_with(shelf(reference("site/loaders/gone.ts"))), 500),
        (home_with(reference("site/sections/Gone.tsx")), 200),
        (home_with(lazy(reference("Gone"))), 200),
        (with(with(shop(), "kit", page("/kit/+", reference("Header"))), "moved", redirect("/", "/sale")), 301),
        (home_with(variant(on_phones(), reference("Gone"))), 200),
    ];
    for (blocks, status) in cases {
        assert_eq!(pod_on(&blocks).await.visit("/").await, Some(status), "{blocks}");
    }
}

#[tokio::test]
async fn a_fallback_shows_only_to_the_requests_that_render_its_section() {
    let (broken, phone) = (|| shelf(products("")), ("user-agent", "iPhone Mobile Safari"));
    let cases = [
        (lazy(broken()), "/?__decoFBT=0", ("accept", "*/*")),
        (variant(on_phones(), broken()), "/", phone),
        (variant(on_host("acme.example"), broken()), "/", ("host", "www.acme.example")),
    ];
    for (section, path, (name, value)) in cases {
        let pod = pod_on(&home_with(section)).await;
        let request = http_client().build().unwrap().get(format!("http://{}{path}", pod.address)).header(name, value);

        let (plain, matching) =
            (get(&format!("http://{}/", pod.address)).await.unwrap(), request.send().await.unwrap());

        assert!(plain.0 == 200 && !plain.1.contains("Error happened") && matching.status() == 200);
        assert!(matching.text().await.unwrap().contains("<p>Error happened rendering site/sections/Shelf.tsx: "));
    }
}

#[tokio::test]
async fn a_lazy_section_shows_a_fallback_for_a_missing_block() {
    let pod = pod_on(&home_with(lazy(reference("Gone")))).await;

    let (status, html) = get(&format!("http://{}/?__decoFBT=0", pod.address)).await.unwrap();

    assert!(status == 200 && html.contains("Rendering/Lazy.tsx: Dangling reference of: Gone</p>"), "{html}");
}

#[tokio::test]
async fn a_visit_during_the_reinstall_keeps_the_old_routes_until_another_revision_comes() {
    let pod = pod_on(&storefront("one")).await;
    let added = with(storefront("one"), "pages-new", page("/new", reference("Header")));
    reload(&pod, "a", &with_slow_install(added.clone(), 3_600_000)).await;
    assert_eq!(pod.visit("/").await, Some(200));

    reload(&pod, "a", &added).await;
    assert_eq!(pod.visit("/new").await, Some(404));
    reload(&pod, "a.2", &added).await;
    assert_eq!(pod.visit("/new").await, Some(200));
}

#[tokio::test]
async fn the_font_loader_writes_into_the_content() {
    let pod = pod_on(&with_setting(storefront("one"), "font", fonts())).await;

    let shown = get(&format!("http://{}/.decofile", pod.address)).await.unwrap().1;

    assert!(shown.contains(r#"{"italic":false,"weight":"400"}"#), "{shown}");
}
