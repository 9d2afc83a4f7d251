//! Questions to the workers that are many, slow, or have a long answer.

use futures::{FutureExt, StreamExt};
use serde_json::json;
use testbed::{storefront::*, *};

use crate::{guard::live_shop, preflight::ask};

async fn with_max_payload(size: &str) -> Stack {
    let nats = Nats::configured("nats-server", address(), &format!("max_payload: {size}")).await;
    Stack::on(Api::shared().await, vec![nats]).await
}

#[tokio::test]
async fn a_reply_past_max_payload_loses_healthy_pods_and_then_notes() {
    let stack = with_max_payload("4KB").await;
    let _worker = stack.worker("").await;
    let site = stack.site("acme").await;
    let _pods = (site.pods(60, PodSpec::default).await, site.pod_with(PodSpec::tokenless()).await);

    let reply = ask(&stack, &site, &[]).await;

    let answers: Vec<&str> = reply["pods"].as_array().unwrap().iter().map(|pod| text(&pod["answer"])).collect();
    assert!((2..60).contains(&answers.len()) && answers[0] != "Accepted", "{reply}");
    assert_eq!(reply["verdict"], "VERDICT_FULL_DEPLOY");

    let (other, note) = (stack.site("other").await, "🛒".repeat(950));
    stack.cli(&format!("hold {} --author ana --note {note}", other.target())).await.exits(0).says("is held");
    let hold = ask(&stack, &other, &[("Ask", "wanted")]).await["hold"].take();
    assert_eq!((text(&hold["author"]), text(&hold["note"])), ("ana", ""));
}

#[tokio::test]
async fn a_record_past_max_payload_is_packed_and_a_site_with_more_pods_is_told_the_limit() {
    let stack = with_max_payload("8KB").await;
    let _worker = stack.worker("--give-up-after 3s").await;
    let site = stack.site("acme").await;
    let pods = site.pods(61, PodSpec::default).await;
    stack.delivered(stack.publish(&site, 1).await).await;
    eventually("the record is packed", async || stack.record(&site).await.is_string()).await;
    stack.cli("status").await.exits(0).says("live");
    assert!(pods.iter().all(|pod| pod.uploads() == 1));

    let one_more = site.pod().await;
    let is_notified = async || site.condition().await["status"] == "True";
    eventually("the condition says that nothing is repaired", async || !is_notified().await).await;
    let status = async || stack.cli(&format!("status {}", site.target())).await.out;
    eventually("status names the limit", async || status().await.contains("allows a site 61 pods")).await;
    one_more.delete().await;
    eventually("the condition is True again", is_notified).await;

    let _one_more = site.pod().await;
    let result = stack.dead(stack.publish(&site, 2).await, "NotificationFailed").await;

    assert!(text(&result["message"]).contains("max_payload of 8192 bytes allows a site 61 pods"), "{result}");
    assert!(pods.iter().all(|pod| pod.uploads() == 1));
    stack.cli("doctor").await.says("allows a site 61 pods");
}

#[tokio::test]
async fn checks_that_hang_hold_up_no_other_kind_of_question() {
    let stack = Stack::new().await;
    let proxy = KubeProxy::start(&stack).await;
    let _worker = stack.worker(&proxy.flag()).await;
    let (site, _pods) = live_shop(&stack, "acme").await;
    stack.site("hung").await;
    proxy.fail("decofiles/hung", KubeFault::Hang);
    let mut replies = stack.client.subscribe("replies").await.unwrap();
    let subject = format!("decocast.check.eks.{}.hung", stack.namespace);
    for _ in 0..1025 {
        stack.client.publish_with_reply(subject.clone(), "replies", "".into()).await.unwrap();
    }
    let turned_away = replies.next().await.unwrap().payload;
    assert!(String::from_utf8_lossy(&turned_away).contains("too many such requests"), "{turned_away:?}");

    stack.cli(&format!("get {}", site.target())).await.exits(0).says("apps/site.ts");
    assert!(ask(&stack, &site, &[("Ask", "content")]).await["content"].is_object());
    stack.cli(&format!("hold {}", site.target())).await.exits(0).says("is held");
}

#[tokio::test]
async fn checks_of_hung_pods_wait_side_by_side() {
    let (stack, _worker) = Stack::running("").await;
    let (hung, (healthy, _pods)) = (stack.site("hung").await, live_shop(&stack, "acme").await);
    let _pod = hung.pod_with(PodSpec::behavior(Behavior::Frozen)).await;
    let mut replies = stack.client.subscribe("replies").await.unwrap();

    // In turns of 16, all but the last few of these would be answered before the healthy site's.
    for site in [&hung; 64].into_iter().chain([&healthy]) {
        let subject = format!("decocast.check.eks.{}", site.tokens());
        stack.client.publish_with_reply(subject, "replies", "".into()).await.unwrap();
    }

    let is_of_hung = |reply: &async_nats::Message| String::from_utf8_lossy(&reply.payload).contains("Timeout");
    let before_it = replies.by_ref().take_while(|reply| std::future::ready(is_of_hung(reply))).count().await;
    assert!(before_it < 48, "{before_it} checks of the hung site were answered first");
}

#[tokio::test]
async fn a_check_reads_the_wanted_content_once_to_know_it_as_a_file() {
    let (stack, _worker) = Stack::running("").await;
    let site = stack.site("acme").await;
    let (pod, blocks) = (site.pod().await, storefront("one"));
    stack.delivered(stack.send(&site, json!({ "content": blocks.to_string() })).await).await;
    stack.until_versions_are_saved().await;
    stack.at_rest().await;
    pod.boot(Some(&blocks.to_string()));
    let mut reads = stack.client.subscribe("$JS.API.STREAM.MSG.GET.DECOCAST_PUBLISH").await.unwrap();

    for _ in 0..3 {
        assert_eq!(ask(&stack, &site, &[]).await["pods"][0]["sync"], "SYNC_CURRENT");
    }

    let reads = std::iter::from_fn(|| reads.next().now_or_never().flatten());
    assert_eq!(reads.filter(|read| read.payload == r#"{"seq":1}"#).count(), 1);
}
