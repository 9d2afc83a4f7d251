//! Reading events and their content, wherever it is kept.

use std::io::Write;

use base64::{Engine, engine::general_purpose::STANDARD};
use prost::Message;
use serde_json::{Value, json};
use testbed::{stack::DEAD, *};

#[allow(clippy::all, dead_code, reason = "generated")]
mod proto {
    include!(concat!(env!("OUT_DIR"), "/decocast.v1.rs"));
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn every_encoding_of_an_event_is_read_and_content_keeps_its_bytes() {
    let (stack, _worker) = Stack::running("").await;
    let site = stack.site("acme").await;
    let pod = site.pod().await;
    let content = |n: usize| {
        format!(
            "{{\"z\":{n}, \"big\":123456789012345678901234567890,\r\n\t\"price\":1.10,\"a\":\"\\u00e9\\/\\ud800é\"}}"
        )
    };
    let protobuf = |n| proto::PublishEvent { content: Some(content(n)), ..Default::default() }.encode_to_vec();
    let events = [
        ("application/protobuf", protobuf(0)),
        ("", [protobuf(1), vec![0xf8, 0x07, 1]].concat()),
        ("", json!({ "content": content(2) }).to_string().into()),
        ("application/json; charset=utf-8", format!(r#"{{"sent_by":"admin","content":{}}}"#, content(3)).into()),
    ];
    for (n, (content_type, payload)) in events.into_iter().enumerate() {
        let headers = [("content-type", content_type)];
        let headers = &headers[..usize::from(!content_type.is_empty())];
        stack.delivered(stack.store(&format!("decocast.publish.{}", site.tokens()), headers, payload).await).await;
        assert!(pod.serves(content(n)), "event {n}");
    }
}

#[tokio::test]
async fn results_and_letters_can_be_written_as_protobuf() {
    let (stack, _worker) = Stack::running("--encoding protobuf").await;
    let site = stack.site("acme").await;
    let _pod = site.pod_with(PodSpec::tokenless()).await;

    stack.publish(&site, 1).await;
    stack.until_count(stack::RESULT, 1).await;

    let (results, letters) = (stack.messages(stack::RESULT, ">", 0).await, stack.messages(DEAD, ">", 0).await);
    assert!(
        [&results[0], &letters[0]].iter().all(|message| message.headers.contains("Content-Type: application/protobuf"))
    );
    let result = proto::ResultEvent::decode(&results[0].payload[..]).unwrap();
    assert_eq!((result.outcome(), &*result.reason), (proto::Outcome::DeadLettered, "MissingReloadToken"));
    assert_eq!(result.dead_letter, Some(letters[0].sequence));
    let in_letter = proto::DeadLetter::decode(&letters[0].payload[..]).unwrap().result;
    assert_eq!(in_letter, Some(proto::ResultEvent { dead_letter: None, ..result }));
    assert_eq!(letters[0].subject, format!("decocast.dead.eks.MissingReloadToken.{}", site.tokens()));
    stack.cli("dlq show 1").await.exits(0).says("acme-site-00001");
}

#[tokio::test]
async fn an_invalid_event_is_dead_lettered_with_its_cause_and_touches_nothing() {
    let (stack, _worker) = Stack::running("--max-content 100KiB").await;
    let site = stack.site("acme").await;
    let (pod, resource) = (site.pod().await, site.resource().await);
    let with = |content: &str| json!({ "content": content }).to_string();
    let cases = [
        ("\u{7}garbage".into(), "cannot be read"),
        (with(""), "empty"),
        (with("{}"), "no blocks"),
        (with("[1]"), "not a JSON object"),
        (with("\"x\""), "not a JSON object"),
        (with("{\"a\":1,\n}"), "line 2, column 1: it is not JSON: a trailing comma"),
        (with(&format!("{{\"a\":{}", "[".repeat(50_000))), "nested more than 256"),
        (with(&sized(1, 200 << 10)), "larger than --max-content"),
        (json!({ "content": content(1), "object": "o" }).to_string(), "both content and object"),
        (json!({ "content": content(1), "commit": "a\u{1b}[2J" }).to_string(), "commit has control characters"),
        (json!({ "content": content(1), "clusters": "eks" }).to_string(), "cannot be read"),
        (json!({ "decofile": { "home": {} } }).to_string(), "the key \"decofile\""),
        (json!({ "blocks": content(1), "content": null }).to_string(), "the key \"blocks\""),
        (json!({ "id": "pub-1", "contents": content(1) }).to_string(), "the key \"contents\""),
        (json!({ "site": { "__resolveType": "site/apps/site.ts" } }).to_string(), "the block \"site\""),
    ];
    for (payload, cause) in &cases {
        let sequence = stack.store(&format!("decocast.publish.{}", site.tokens()), &[], payload.clone()).await;
        let result = stack.dead(sequence, "InvalidEvent").await;
        assert!(text(&result["message"]).contains(cause), "{result}");
        assert_eq!(STANDARD.decode(text(&stack.letters().await.pop().unwrap()["event"])).unwrap(), payload.as_bytes());
    }
    for subject in ["decocast.publish.no-name", "decocast.publish.UPPER.a%2Fb", "decocast.replay.eks.a.b"] {
        stack.dead(stack.store(subject, &[], with(&content(1))).await, "InvalidEvent").await;
    }
    let other_type = stack
        .store(&format!("decocast.publish.{}", site.tokens()), &[("Content-Type", "text/xml")], with(&content(1)))
        .await;
    assert!(text(&stack.dead(other_type, "InvalidEvent").await["message"]).contains("Content-Type"));

    assert!(pod.requests().is_empty());
    assert_eq!(site.resource().await, resource);
    stack.delivered(stack.publish(&site, 1).await).await;
    assert_eq!(stack.letters().await.len(), cases.len() + 4, "a delivery closes no InvalidEvent letter");
}

#[tokio::test]
async fn headers_that_the_nats_client_cannot_parse_do_not_poison_the_stream() {
    use tokio::io::AsyncWriteExt;
    for program in ["nats-server", "nats-server-2.9"] {
        let stack = Stack::on(Api::shared().await, vec![Nats::configured(program, address(), "").await]).await;
        stack.worker("--ack-wait 2s").await.stop().await;
        let site = stack.site("acme").await;
        let pod = site.pod().await;
        let mut raw = tokio::net::TcpStream::connect((stack.nats[0].ip, 14_222)).await.unwrap();
        raw.write_all(b"CONNECT {\"headers\":true,\"verbose\":false}\r\n").await.unwrap();
        let heads: [&[u8]; 3] = [
            b"NATS/1.0\r\nNats-Msg-Id: promo\xe7\xe3o\r\n\r\n",
            b"NATS/1.0\r\nno colon\r\n\r\n",
            b"NATS/1.0 408\r\n\r\n",
        ];
        for (n, head) in (1..).zip(heads) {
            let event = json!({ "content": content(n) }).to_string();
            let line =
                format!("HPUB decocast.publish.{} {} {}\r\n", site.tokens(), head.len(), head.len() + event.len());
            raw.write_all(&[line.as_bytes(), head, event.as_bytes(), b"\r\n"].concat()).await.unwrap();
        }
        stack.until_count(stack::PUBLISH, 3).await;

        let _worker = stack.worker("--ack-wait 2s").await;

        for garbled in [1, 2] {
            assert!(text(&stack.dead(garbled, "InvalidEvent").await["message"]).contains("headers cannot be read"));
        }
        stack.delivered(3).await;
        stack.at_rest().await;
        assert_eq!(pod.history(), [3]);
    }
}

#[tokio::test]
async fn inline_events_that_find_no_memory_wait_in_nats() {
    let stack = Stack::new().await;
    let kube = KubeProxy::start(&stack).await;
    let flags = format!("--max-content 1MiB --memory-budget 1MiB --kube-timeout 10m {}", kube.flag());
    let _worker = stack.worker(&flags).await;
    let (slow, site) = (stack.site("slow").await, stack.site("acme").await);
    let (_slow_pod, pod, event) = (slow.pod().await, site.pod().await, json!({ "content": sized(1, 800 << 10) }));
    // Its owner keeps the content for as long as it is reporting.
    kube.fail("/decofiles/slow/status", KubeFault::Hang);
    stack.send(&slow, event.clone()).await;
    eventually("the first is being reported", async || kube.count("/decofiles/slow/status") > 0).await;

    let sequence = stack.send(&site, event).await;

    let sent_back = async || {
        stack.js("CONSUMER.INFO.DECOCAST_PUBLISH.decocast-eks", Value::Null).await["num_redelivered"].as_u64() > Some(0)
    };
    eventually("the second has been sent back", sent_back).await;
    assert!(pod.requests().is_empty());
    assert_eq!(stack.count(stack::RESULT).await, 0, "waiting for memory is no failure");
    kube.heal();
    stack.delivered(sequence).await;
}

#[tokio::test]
async fn a_decofile_whose_target_has_no_pods_makes_the_event_invalid() {
    let (stack, _worker) = Stack::running("").await;
    let site = stack.site_without_decofile("acme");
    site.create(json!({ "target": "tanstack-kv" })).await;

    let result = stack.dead(stack.publish(&site, 1).await, "InvalidEvent").await;

    assert!(text(&result["message"]).contains("tanstack-kv") && site.condition().await.is_null());
}

#[tokio::test]
async fn an_event_that_just_fits_max_payload_gets_a_letter_that_can_be_replayed() {
    let (stack, worker) = Stack::running("--max-content 512KiB").await;
    let site = stack.site("acme").await;
    let pod = site.pod().await;
    let content = sized(1, (1 << 20) - r#"{"content":}"#.len());
    let event = format!(r#"{{"content":{content}}}"#);

    stack.client.request(format!("decocast.publish.{}", site.tokens()), event.into()).await.unwrap();
    stack.dead(1, "InvalidEvent").await;

    assert_ne!(stack.letters().await[0]["eventObject"], "");
    worker.stop().await;
    let _worker = stack.worker("").await;
    stack.js("STREAM.PURGE.DECOCAST_PUBLISH", Value::Null).await;
    stack.cli("dlq replay 1 --wait").await.exits(0);
    assert!(pod.serves(content));
    stack.until_count("OBJ_decocast-letters", 0).await;
}

#[tokio::test]
async fn objects_are_read_plain_or_gzipped_up_to_64_mib() {
    let (stack, worker) = Stack::running("").await;
    let site = stack.site("acme").await;
    let pod = site.pod().await;
    for (n, size, zipped) in [(1, 100, false), (2, 100, true), (3, 3 << 20, true), (4, 64 << 20, false)] {
        let content = sized(n, size);
        let bytes = if zipped { gzip(content.as_bytes()) } else { content.clone().into() };
        stack.delivered(stack.publish_object(&site, bytes).await).await;
        assert!(pod.serves(&content), "content {n}");
    }
    stack.delivered(stack.publish_object(&site, format!("\u{feff}{}", content(5))).await).await;
    assert!(pod.serves(content(5)));
    worker.until_metric("decocast_content_bytes", Some(0.0)).await;
}

#[tokio::test]
async fn bombs_and_oversized_objects_are_invalid() {
    let (stack, _worker) = Stack::running("--max-content 2MiB").await;
    let site = stack.site("acme").await;
    let bomb = gzip(&vec![b' '; 1 << 20]).repeat(100);
    site.store_copy(vec![b' '; 64 << 20]).await;

    for sequence in [
        stack.publish_object(&site, bomb).await,
        stack.publish_object(&site, sized(1, 3 << 20)).await,
        stack.send(&site, json!({})).await,
    ] {
        assert!(text(&stack.dead(sequence, "InvalidEvent").await["message"]).contains("larger than --max-content"));
    }
}

#[tokio::test]
async fn a_damaged_object_is_unavailable_and_one_that_arrives_late_is_delivered() {
    let (stack, _worker) = Stack::running("--give-up-after 2s").await;
    let large = sized(1, 1 << 20);
    let chunks = async || stack.messages("OBJ_decocast-content", "$O.decocast-content.C.>", 0).await;
    let mut names = vec!["never uploaded".to_owned()];

    names.push(stack.upload(large.as_bytes()).await);
    stack.js("STREAM.MSG.DELETE.OBJ_decocast-content", json!({ "seq": chunks().await[3].sequence })).await;
    names.push(stack.upload(large.as_bytes()).await);
    let last = chunks().await.pop().unwrap();
    stack.js("STREAM.MSG.DELETE.OBJ_decocast-content", json!({ "seq": last.sequence })).await;
    stack.store(&last.subject, &[], vec![b' '; last.payload.len()]).await;
    names.push(stack.upload(large.as_bytes()).await);
    stack.js("STREAM.PURGE.OBJ_decocast-content", json!({ "filter": chunks().await.pop().unwrap().subject })).await;
    let zipped = gzip(large.as_bytes());
    names.push(stack.upload(&zipped[..zipped.len() - 4]).await);

    let mut pods = Vec::new();
    for (index, name) in names.iter().enumerate() {
        let site = stack.site(&format!("case{index}")).await;
        let pod = site.pod().await;
        let sequence = stack.send(&site, json!({ "object": name })).await;
        stack.progress(sequence, "RETRYING", "ContentUnavailable").await;
        assert_eq!(site.condition().await["reason"], "NotificationFailed");
        assert!(pod.requests().is_empty());
        pods.push(pod);
    }
    for sequence in 1..=5 {
        stack.dead(sequence, "ContentUnavailable").await;
    }
    let store = async_nats::jetstream::new(stack.client.clone()).get_object_store("decocast-content").await.unwrap();
    store.put("never uploaded", &mut large.as_bytes()).await.unwrap();
    stack.cli(&format!("dlq replay --target {}/case0 --yes --wait", stack.namespace)).await.exits(0).says("delivered");
}

#[tokio::test]
async fn an_object_deleted_while_it_is_read_is_unavailable() {
    let (stack, _worker) = Stack::running("--max-content 2MiB --memory-budget 2MiB").await;
    let (first, second) = (stack.site("first").await, stack.site("second").await);
    let (owner, pod) = (first.pod_with(PodSpec::behavior(Behavior::Hold)).await, second.pod().await);
    stack.publish_object(&first, sized(1, 2 << 20)).await;
    owner.until_sent(1).await;

    // The worker has read the object's record, and waits for memory before it asks for the chunks.
    let name = stack.upload(sized(2, 2 << 20).as_bytes()).await;
    let sequence = stack.send(&second, json!({ "object": name })).await;
    stack.dead(stack.send(&second, json!({ "id": 7 })).await, "InvalidEvent").await;
    async_nats::jetstream::new(stack.client.clone())
        .get_object_store("decocast-content")
        .await
        .unwrap()
        .delete(name)
        .await
        .unwrap();
    owner.release();

    stack.progress(sequence, "RETRYING", "ContentUnavailable").await;
    assert!(pod.requests().is_empty());
}

#[tokio::test]
async fn large_publishes_wait_for_memory_and_small_ones_pass_them() {
    let (stack, worker) = Stack::running("--max-content 4MiB --memory-budget 8MiB --concurrency 4").await;
    let (mut pods, mut sequences) = (Vec::new(), Vec::new());
    for n in 0..6 {
        let site = stack.site(&format!("large{n}")).await;
        pods.push(site.pod_with(PodSpec::behavior(Behavior::Hold)).await);
        let content = sized(n, 4 << 20);
        sequences.push(
            stack.publish_object(&site, if n % 2 == 0 { content.into() } else { gzip(content.as_bytes()) }).await,
        );
    }
    // Any of the sites may get the memory first, and it frees that once its pod has read the upload.
    let begun = || pods.iter().filter(|pod| !pod.requests().is_empty()).count();
    eventually("a large publish is sent", async || begun() > 0).await;

    stack.delivered(stack.publish(&stack.site("small").await, 1).await).await;

    assert!(begun() < pods.len(), "the small publish waited for all the large ones");
    assert!(worker.metric("decocast_content_bytes").await.unwrap() <= f64::from(8 << 20));
    for pod in &pods {
        pod.set(Behavior::Healthy);
        pod.release();
    }
    for sequence in sequences {
        stack.delivered(sequence).await;
        assert_eq!(stack.results_of(sequence).await.len(), 1, "waiting for memory is no failure");
    }
}

#[tokio::test]
async fn the_stored_copy_is_delivered_once_it_is_of_the_events_commit() {
    let (stack, _worker) = Stack::running("").await;
    let site = stack.site_without_decofile("acme");
    site.create(json!({ "github": { "commit": "new" } })).await;
    let pod = site.pod().await;
    let missing = stack.send(&site, json!({})).await;
    stack.progress(missing, "RETRYING", "ContentUnavailable").await;
    site.store_copy(sized(1, 3 << 20)).await;
    stack.delivered(missing).await;
    assert!(pod.serves(sized(1, 3 << 20)));

    site.set_status(json!({ "githubCommit": "old" })).await;
    let sequence = stack.send(&site, json!({ "commit": "new" })).await;
    stack.progress(sequence, "DEFERRED", "CommitMismatch").await;
    site.store_copy(content(2)).await;
    site.set_status(json!({ "githubCommit": "new" })).await;

    stack.delivered(sequence).await;
    assert_eq!(pod.history(), [1, 2]);
}

#[tokio::test]
async fn a_retry_never_sends_other_content_than_the_event_took_over_with() {
    let (stack, worker) = Stack::running("").await;
    let shops = Shops::open(&stack, 3, 1, || PodSpec::behavior(Behavior::retry_after("2"))).await;
    let [stored, replaced, dropped] = [0, 1, 2].map(|shop| &shops.shops[shop].site);
    stored.store_copy(content(1)).await;
    let name = stack.upload(content(1).as_bytes()).await;
    for (site, event) in
        [(stored, json!({})), (replaced, json!({ "object": name })), (dropped, json!({ "content": content(1) }))]
    {
        stack.progress(stack.send(site, event).await, "DEFERRED", "RateLimited").await;
    }
    crate::version_store::until_saved(&stack).await;
    worker.stop().await;

    stored.store_copy(content(2)).await;
    let store = async_nats::jetstream::new(stack.client.clone()).get_object_store("decocast-content").await.unwrap();
    store.put(name.as_str(), &mut content(2).as_bytes()).await.unwrap();
    stack.js("STREAM.MSG.DELETE.DECOCAST_PUBLISH", json!({ "seq": 3 })).await;
    shops.pods().for_each(|pod| pod.set(Behavior::Healthy));
    let _worker = stack.worker("").await;

    for sequence in 1..=3 {
        stack.delivered(sequence).await;
    }
    assert!(shops.pods().all(|pod| pod.received() == [1]));
}

#[tokio::test]
async fn a_stored_copy_at_a_url_is_checked_against_its_hash_size_and_deadline() {
    let (stack, _worker) = Stack::running("--max-content 1MiB --request-timeout 2s").await;
    let bucket = std::net::SocketAddr::from((address(), 18_000));
    let endless = async || {
        axum::body::Body::from_stream(futures::stream::repeat_with(|| Ok::<_, std::io::Error>([b' '; 4096].to_vec())))
    };
    let routes = axum::Router::new()
        .route("/good", axum::routing::get(async || content(1)))
        .route("/endless", axum::routing::get(endless))
        .route("/hung", axum::routing::get(std::future::pending::<()>));
    let _bucket = proxy::serve(bucket, routes).await;
    let publish = async |name: &str, path: &str, hashed: u64| {
        let site = stack.site_without_decofile(name);
        site.create(json!({ "target": "s3" })).await;
        let url = format!("http://{bucket}/{path}?signature={SECRET}");
        site.set_status(json!({ "s3URL": url, "contentHash": revision(content(hashed).as_bytes()) })).await;
        (site.pod().await, stack.send(&site, json!({})).await)
    };

    let (pod, sequence) = publish("good", "good", 1).await;
    stack.delivered(sequence).await;
    assert!(pod.serves(content(1)));
    stack.dead(publish("endless", "endless", 1).await.1, "InvalidEvent").await;
    for (name, path, cause) in [("stale", "good", "contentHash"), ("gone", "gone", "404"), ("hung", "hung", "in time")]
    {
        let result = stack.progress(publish(name, path, 2).await.1, "RETRYING", "ContentUnavailable").await;
        assert!(text(&result["message"]).contains(cause), "{result}");
    }
}
