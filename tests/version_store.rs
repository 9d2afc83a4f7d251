//! The store of versions: what goes in, what comes back, and what is removed.

use async_nats::jetstream;
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use testbed::{
    roles::{role, with_roles},
    stack::PUBLISH,
    *,
};

pub const VERSIONS: &str = "OBJ_decocast-versions";
const UNSAVED: &str = "decocast_unsaved_versions";

/// The versions in a cluster's log, in the order of storing.
async fn log(stack: &Stack, cluster: &str, site: &Site) -> Vec<Value> {
    let subject = format!("$O.decocast-versions.C.{}.log.{cluster}", site.tokens());
    let entries = stack.messages(VERSIONS, &subject, 0).await;
    entries.iter().filter_map(|it| Some(serde_json::from_slice::<Value>(&it.payload).ok()?["value"].take())).collect()
}

/// The revisions of a site's stored contents, in the order of storing.
async fn stored(stack: &Stack, site: &Site) -> Vec<String> {
    let frames = stack.messages(VERSIONS, &format!("$O.decocast-versions.C.{}.content.*", site.tokens()), 0).await;
    frames.iter().map(|frame| frame.subject.rsplit('.').next().unwrap().to_owned()).collect()
}

fn revisions<'a>(contents: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    contents.into_iter().map(|content| revision(content.as_bytes())).collect()
}

pub async fn until_saved(stack: &Stack) {
    let is_saved = |record: &Value| record["versions"]["unsaved"].is_null();
    eventually("every version is saved", async || stack.state("target.>").await.iter().all(is_saved)).await;
}

async fn publish(stack: &Stack, site: &Site, content: &str) {
    stack.delivered(stack.publish_object(site, content).await).await;
}

async fn comes_back(stack: &Stack, site: &Site, content: &str, flags: &str) {
    let words = format!("get {} rev:{} {flags}", site.target(), &revision(content.as_bytes())[..16]);
    assert!(stack.cli(&words).await.exits(0).out.trim_end() == content, "{words} gives other bytes");
}

async fn expire_events(stack: &Stack) {
    for stream in [PUBLISH, "OBJ_decocast-content"] {
        stack.js(&format!("STREAM.PURGE.{stream}"), Value::Null).await;
    }
}

/// Content that neither compresses nor shares anything with other content.
fn noise(n: u64, size: usize) -> String {
    let mut random = fastrand::Rng::with_seed(n);
    let text: String = std::iter::repeat_with(|| random.alphanumeric()).take(size).collect();
    format!(r#"{{"n":{n},"site":{{"title":"{text}"}}}}"#)
}

/// A site, and the versions that come of editing another of its blocks each time.
fn edits(size: usize, count: usize) -> Vec<String> {
    let edit = |(n, before): &(usize, String)| {
        let title = format!(r#"Offers \"{}\""#, n * (size / 12_000));
        Some((n + 1, before.replacen(&title, &format!("Spring sale, edit {n} of the campaign"), 1)))
    };
    std::iter::successors(Some((1, sized(1, size))), edit).map(|(_, content)| content).take(count).collect()
}

#[tokio::test]
async fn forty_edits_take_a_twentieth_of_their_size_and_come_back_after_expiry_and_a_restart() {
    for (program, size) in [("nats-server-2.9", 41_000), ("nats-server", 2 << 20)] {
        let mut stack = Stack::on(Api::shared().await, vec![Nats::configured(program, address(), "").await]).await;
        let worker = stack.worker("").await;
        let (site, contents) = (stack.site("acme").await, edits(size, 40));
        for content in &contents {
            publish(&stack, &site, content).await;
        }
        until_saved(&stack).await;

        assert_eq!(stored(&stack, &site).await, revisions(&contents));
        let bytes = stack.js(&format!("STREAM.INFO.{VERSIONS}"), Value::Null).await["state"]["bytes"].as_u64().unwrap();
        assert!(bytes as usize * 20 <= 40 * size, "{bytes} bytes for 40 versions of {size}");
        expire_events(&stack).await;
        worker.stop().await;
        stack.nats[0].stop().await;
        stack.nats[0].resume().await;
        let _worker = stack.worker("").await;
        site.pod().await.until_serves(&contents[39]).await;
        for index in [0, 1, 8, 23, 39] {
            comes_back(&stack, &site, &contents[index], "").await;
        }
    }
}

#[tokio::test]
async fn clusters_and_rival_workers_store_a_content_once_and_retiring_takes_only_a_log() {
    let stack = with_roles().await;
    let gke = stack.worker(&format!("--cluster gke --condition-type Gke {}", role("worker"))).await;
    let eks = [stack.worker(&role("worker")).await, stack.worker(&role("worker")).await];
    let (site, contents) = (stack.site("acme").await, [noise(1, 1 << 20), content(2)]);
    for (index, content) in contents.iter().enumerate() {
        publish(&stack, &site, content).await;
        eventually("gke has saved it", async || log(&stack, "gke", &site).await.len() > index).await;
    }
    until_saved(&stack).await;

    assert_eq!(stored(&stack, &site).await, revisions(&contents));
    let uploads = async || {
        let filter = json!({ "subjects_filter": "$O.decocast-versions.C.*.*.part.*" });
        stack.js(&format!("STREAM.INFO.{VERSIONS}"), filter).await["state"]["subjects"].as_object().unwrap().len()
    };
    eventually("the parts of the workers that lost are gone", async || uploads().await == 1).await;
    gke.stop().await;
    stack.cli(&format!("retire gke --yes {}", role("ops"))).await.exits(0);
    assert!(log(&stack, "gke", &site).await.is_empty());
    expire_events(&stack).await;
    for worker in eks {
        assert!(!worker.log().contains("Violation"), "{}", worker.log());
        worker.stop().await;
    }
    for content in &contents {
        comes_back(&stack, &site, content, &role("ops")).await;
    }
}

#[tokio::test]
async fn a_full_store_gives_up_the_oldest_versions_and_never_the_way_back() {
    let (stack, worker) = Stack::running("").await;
    let (quiet, busy) = (stack.site("quiet").await, stack.site("busy").await);
    let contents: Vec<String> = (0..15).map(|n| noise(n, 100_000)).collect();
    for content in &contents[..3] {
        publish(&stack, &quiet, content).await;
    }
    until_saved(&stack).await;
    stack.configure(VERSIONS, json!({ "max_bytes": 800_000 })).await;

    for content in &contents[3..] {
        publish(&stack, &busy, content).await;
    }
    until_saved(&stack).await;

    assert_eq!(stored(&stack, &quiet).await, revisions(&contents[1..3]));
    let left = stored(&stack, &busy).await;
    assert!((2..12).contains(&left.len()) && left.contains(&revision(contents[13].as_bytes())), "{left:?}");
    expire_events(&stack).await;
    for (site, index) in [(&quiet, 1), (&quiet, 2), (&busy, 13), (&busy, 14)] {
        comes_back(&stack, site, &contents[index], "").await;
    }
    assert_eq!(worker.status("/readyz").await, 200);
}

#[tokio::test]
async fn a_version_that_does_not_fit_is_delivered_holds_up_no_other_and_is_stored_once_there_is_room() {
    let (stack, worker) = Stack::running("").await;
    let site = stack.site("acme").await;
    let (pod, contents) = (site.pod().await, [content(1), content(2), content(3), noise(4, 400_000), content(5)]);
    for content in &contents[..3] {
        publish(&stack, &site, content).await;
    }
    until_saved(&stack).await;
    stack.configure(VERSIONS, json!({ "max_bytes": 100_000 })).await;

    publish(&stack, &site, &contents[3]).await;
    assert!(pod.serves(&contents[3]));
    worker.until_logged("a version cannot be stored").await;
    publish(&stack, &site, &contents[4]).await;

    let others = revisions([0, 1, 2, 4].map(|index| &contents[index]));
    eventually("the later version is stored, and none has gone", async || stored(&stack, &site).await == others).await;
    worker.until_metric(UNSAVED, Some(1.0)).await;
    stack.configure(VERSIONS, json!({ "max_bytes": -1 })).await;
    worker.until_metric(UNSAVED, Some(0.0)).await;
    expire_events(&stack).await;
    comes_back(&stack, &site, &contents[3], "").await;
}

#[tokio::test]
async fn old_versions_go_but_for_a_living_sites_latest_twenty() {
    let (stack, worker) = Stack::running("--ack-wait 1s --decofile-wait 0s").await;
    let (living, deleted) = (stack.site("living").await, stack.site("deleted").await);
    let contents: Vec<String> = (1..=23).map(content).collect();
    for content in &contents {
        publish(&stack, &living, content).await;
    }
    publish(&stack, &deleted, &contents[0]).await;
    deleted.delete().await;
    eventually("its record is gone", async || stack.record(&deleted).await.is_null()).await;
    until_saved(&stack).await;
    expire_events(&stack).await;
    comes_back(&stack, &deleted, &contents[0], "").await;
    worker.stop().await;

    let _worker = stack.worker("--keep-versions 2s").await;

    let all_of_it = format!("$O.decocast-versions.C.{}.>", deleted.tokens());
    eventually("the deleted site is gone", async || stack.messages(VERSIONS, &all_of_it, 0).await.is_empty()).await;
    eventually("20 are left", async || stored(&stack, &living).await == revisions(&contents[3..])).await;
    assert_eq!(log(&stack, "eks", &living).await.len(), 20);
    comes_back(&stack, &living, &contents[3], "").await;
}

#[tokio::test]
async fn a_time_whose_version_has_gone_does_not_name_the_older_way_back() {
    let (stack, worker) = Stack::running("").await;
    let site = stack.site("acme").await;
    publish(&stack, &site, &content(1)).await;
    publish(&stack, &site, &content(2)).await;
    publish(&stack, &site, &content(3)).await;
    let history = stack.cli(&format!("status {} --history -o json", site.target())).await.json();
    let then = time(&history[0]["version"]["time"]);
    stack.cli(&format!("rollback {} --yes --wait", site.target())).await.exits(0);
    for _ in 0..20 {
        publish(&stack, &site, &content(2)).await;
    }
    until_saved(&stack).await;
    expire_events(&stack).await;
    worker.stop().await;

    let _worker = stack.worker("--keep-versions 2s").await;

    eventually("the third has gone", async || stored(&stack, &site).await == revisions(&[1, 2].map(content))).await;
    stack.cli(&format!("get {} at:{then}", site.target())).await.exits(2).says("no longer kept");
}

#[tokio::test]
async fn a_version_whose_content_is_lost_holds_up_no_other() {
    let (stack, worker) = Stack::running("").await;
    let site = stack.site("acme").await;
    let unsuitable = json!({ "name": VERSIONS, "subjects": ["elsewhere"] });
    stack.js(&format!("STREAM.DELETE.{VERSIONS}"), Value::Null).await;
    stack.js(&format!("STREAM.CREATE.{VERSIONS}"), unsuitable).await;
    publish(&stack, &site, &content(1)).await;
    worker.until_metric(UNSAVED, Some(1.0)).await;
    stack.cli("doctor").await.exits(0).says("lacks $O.decocast-versions.C.>");
    expire_events(&stack).await;
    publish(&stack, &site, &content(2)).await;

    stack.js(&format!("STREAM.DELETE.{VERSIONS}"), Value::Null).await;

    until_saved(&stack).await;
    assert_eq!(stored(&stack, &site).await, revisions([&content(2)]));
    let log = log(&stack, "eks", &site).await;
    assert_eq!((log.len(), &log[1]["below"]), (2, &log[0]["number"]));
}

/// Replaces a site's record with what release 0.2 stored for the same head. `edit` adds to the record's value.
async fn downgrade(stack: &Stack, site: &Site, edit: impl FnOnce(&mut Value)) {
    let mut current = stack.record(site).await;
    let event = current["head"]["event"].take();
    let head = json!({
        "event": event, "stage": "Finished", "give_up_at": 0, "catch_up_until": i64::MAX, "setbacks": 0,
        "upkeep": { "was_live": true },
    });
    let mut record = json!({ "head": head, "census": current["census"] });
    edit(&mut record);
    let summary = json!({ "rank": event["rank"], "open": false, "census": current["census"] });
    let summary = json!({ "version": 1, "value": summary }).to_string();
    let subject = format!("$KV.decocast-state.target.eks.{}", site.tokens());
    stack
        .store(&subject, &[("Decocast-Summary", &summary)], json!({ "version": 1, "value": record }).to_string())
        .await;
}

async fn put_in_old_bucket(stack: &Stack, bucket: &str, name: &str, content: &str) {
    let config = jetstream::object_store::Config { bucket: format!("decocast-{bucket}"), ..Default::default() };
    let store = jetstream::new(stack.client.clone()).create_object_store(config).await.unwrap();
    store.put(name, &mut content.as_bytes()).await.unwrap();
}

#[tokio::test]
async fn the_publishes_that_nats_still_has_become_the_versions_under_a_migrated_head() {
    let (stack, worker) = Stack::running("").await;
    let site = stack.site("acme").await;
    let pod = site.pod().await;
    let (mut sequences, spaced) = (Vec::new(), content(4).replace(',', ", "));
    for (content, restores) in [(content(1), None), (content(2), None), (content(3), None), (content(2), Some(2))] {
        sequences.push(stack.send(&site, json!({ "content": content, "restores": restores })).await);
        stack.delivered(*sequences.last().unwrap()).await;
    }
    stack.dead(stack.send(&site, json!({ "content": "[]" })).await, "InvalidEvent").await;
    for content in [&spaced, &content(4)] {
        publish(&stack, &site, content).await;
    }
    stack.at_rest().await;
    worker.stop().await;
    stack.js(&format!("STREAM.DELETE.{VERSIONS}"), Value::Null).await;
    downgrade(&stack, &site, |_| {}).await;

    let _worker = stack.worker("").await;

    eventually("all six are versions", async || log(&stack, "eks", &site).await.len() == 6).await;
    let log = log(&stack, "eks", &site).await;
    let index_below = |version: &Value| log.iter().position(|other| other["number"] == version["below"]);
    assert_eq!(log.iter().map(index_below).collect::<Vec<_>>(), [None, Some(0), Some(1), Some(0), Some(3), Some(3)]);
    expire_events(&stack).await;
    for n in [2, 1] {
        stack.cli(&format!("rollback {} --yes --wait", site.target())).await.exits(0);
        assert!(pod.serves(content(n)));
    }
}

#[tokio::test]
async fn content_that_only_an_earlier_release_kept_is_saved_before_doctor_lets_its_buckets_go() {
    let (stack, worker) = Stack::running("").await;
    let mut sites = Vec::new();
    for name in ["kept", "copied", "equal", "other"] {
        let site = stack.site_at(name, "1111111").await;
        stack.delivered(stack.publish_at(&site, "1111111", 1).await).await;
        sites.push(site);
    }
    stack.at_rest().await;
    worker.stop().await;
    let [kept, copied, equal, other] = [0, 1, 2, 3].map(|index| &sites[index]);
    let (held, reordered) = (content(9), r#"{"site":{"title":"Shop"},"n":1}"#);
    put_in_old_bucket(&stack, "wanted", &format!("eks/{}", kept.target()), &content(1)).await;
    put_in_old_bucket(&stack, "wanted", &format!("eks/{}/held", kept.target()), &held).await;
    let name = format!("{}/{}", copied.target(), revision(content(1).as_bytes()));
    put_in_old_bucket(&stack, "copies", &name, &content(1)).await;
    equal.reconcile(reordered).await;
    other.reconcile(content(7)).await;
    downgrade(&stack, kept, |record| {
        let mut event = record["head"]["event"].clone();
        (event["revision"], event["origin"]) = (revision(held.as_bytes()).into(), "held".into());
        record["head"]["kept"] = "object".into();
        record["gate"] = json!({ "holding": { "waiting": [], "kept": event, "has_object": true } });
    })
    .await;
    downgrade(&stack, equal, |record| record["head"]["kept"] = "stored".into()).await;
    for site in [copied, other] {
        downgrade(&stack, site, |_| {}).await;
    }
    stack.js(&format!("STREAM.DELETE.{VERSIONS}"), Value::Null).await;
    expire_events(&stack).await;
    stack.cli("doctor").await.says("4 records yet to be migrated");

    let _worker = stack.worker("").await;

    eventually("doctor lets them go", async || stack.cli("doctor").await.out.contains("can be deleted")).await;
    for bucket in ["wanted", "copies"] {
        stack.js(&format!("STREAM.DELETE.OBJ_decocast-{bucket}"), Value::Null).await;
    }
    assert!(!stack.cli("doctor").await.exits(0).out.contains("can be deleted"));
    for site in [kept, copied, equal] {
        site.store_copy(content(8)).await;
        site.pod().await.until_has(&content(1)).await;
    }
    assert_eq!(stored(&stack, kept).await, revisions([&content(1), &held]));
    assert!(!stored(&stack, other).await.contains(&revision(content(1).as_bytes())), "no other content stands in");
}

#[tokio::test]
async fn the_store_that_format_3_wrote_opens_whole() {
    let (stack, _worker) = Stack::running("").await;
    let site = stack.site("acme").await;
    let fixture = std::fs::read(process::root().join("tests/fixtures/v3/versions.json")).unwrap();
    let mut revisions = Vec::new();
    for message in serde_json::from_slice::<Vec<Value>>(&fixture).unwrap() {
        let subject = format!("$O.decocast-versions.C.{}.{}", site.tokens(), text(&message["subject"]));
        if let Some(frame) = message["frame"].as_str() {
            let payload = STANDARD.decode(text(&message["base64"])).unwrap();
            stack.store(&subject, &[("Decocast-Frame", frame)], payload).await;
            revisions.push(subject.rsplit('.').next().unwrap().to_owned());
        } else {
            stack.store(&subject, &[], text(&message["text"]).to_owned()).await;
        }
    }

    let history = stack.cli(&format!("status {} --history -o json", site.target())).await.json();
    let causes: Vec<&str> = history.as_array().unwrap().iter().map(|row| text(&row["version"]["cause"])).collect();
    assert_eq!(causes, ["ROLLBACK", "PUBLISH", "PUBLISH", "DEPLOY", "FOUND"].map(|it| format!("VERSION_CAUSE_{it}")));
    assert_eq!(revisions.len(), 4);
    for stored in revisions {
        let content = stack.cli(&format!("get {} rev:{stored}", site.target())).await.exits(0).out;
        assert_eq!(revision(content.trim_end().as_bytes()), stored);
    }
}
