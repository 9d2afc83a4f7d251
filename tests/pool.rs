//! Order across a pool of workers, late pods, several clusters, and bounded state.

use serde_json::{Value, json};
use testbed::{stack::*, *};

#[tokio::test]
async fn a_burst_to_a_slow_site_costs_a_few_requests_and_gives_every_result() {
    let (stack, _first) = Stack::running("").await;
    let _second = stack.worker("").await;
    let shops = Shops::open(&stack, 1, 3, || PodSpec::behavior(Behavior::Hold)).await;

    for _ in 0..100 {
        shops.round(&stack).await;
    }
    eventually("all but the last have ended", async || stack.results(is_final).await.len() == 99).await;
    shops.pods().for_each(|pod| pod.set(Behavior::Slow(ms(300))));
    shops.pods().for_each(|pod| pod.release());

    shops.verify(&stack, 0).await;
    assert!(shops.pods().all(|pod| pod.requests().len() <= 3 && pod.log(|log| log.most_in_flight) == 1));
    let first = stack.superseded(1).await;
    assert!(text(&first["supersededBy"]).parse::<u64>().unwrap() > 1);
}

#[tokio::test]
async fn a_plain_subscriber_hears_one_final_outcome_for_each_event_of_a_backlog() {
    let (stack, worker) = Stack::running("").await;
    worker.stop().await;
    let shops = Shops::open(&stack, 10, 1, PodSpec::default).await;
    let mut heard = stack.client.subscribe("decocast.result.>").await.unwrap();
    for _ in 0..20 {
        shops.round(&stack).await;
    }

    let _workers = tokio::join!(stack.worker("--concurrency 16"), stack.worker("--concurrency 16"));
    shops.verify(&stack, 0).await;

    heard.drain().await.unwrap();
    assert_eq!(futures::StreamExt::count(heard).await, 200);
}

#[tokio::test]
async fn content_a_b_a_ends_on_a() {
    let (stack, _worker) = Stack::running("").await;
    let site = stack.site("acme").await;
    let pod = site.pod().await;
    stack.delivered(stack.publish(&site, 1).await).await;

    pod.set(Behavior::Hold);
    stack.publish(&site, 2).await;
    pod.until_sent(2).await;
    let last = stack.publish(&site, 1).await;
    stack.superseded(2).await;
    pod.set(Behavior::Healthy);
    pod.release();

    stack.delivered(last).await;
    assert_eq!(pod.history(), [1, 2, 1]);
}

#[tokio::test]
async fn a_newer_event_that_is_invalid_or_unavailable_does_not_cancel_an_older_one() {
    let (stack, _worker) = Stack::running("--retry-delay 4m").await;
    let site = stack.site("acme").await;
    let pod = site.pod_with(PodSpec::behavior(Behavior::status(429))).await;
    let valid = stack.publish(&site, 1).await;
    stack.progress(valid, "DEFERRED", "RateLimited").await;

    stack.dead(stack.send(&site, json!({ "content": "{}" })).await, "InvalidEvent").await;
    let unavailable = stack.send(&site, json!({ "object": "missing" })).await;
    stack.progress(unavailable, "RETRYING", "ContentUnavailable").await;
    let condition = site.condition().await;
    pod.set(Behavior::Healthy);

    stack.delivered(valid).await;
    assert!(pod.serves(content(1)));
    assert_eq!(site.condition().await, condition, "the condition never goes back to an older event");
    let newest = stack.publish(&site, 2).await;
    assert_eq!(stack.superseded(unavailable).await["supersededBy"], newest.to_string());
}

#[tokio::test]
async fn a_failing_pod_stays_visible_under_publishes_that_supersede_each_other() {
    let (stack, _worker) = Stack::running("--request-timeout 2s").await;
    let shops = Shops::open(&stack, 2, 2, PodSpec::default).await;
    shops.round(&stack).await;
    shops.verify(&stack, 0).await;
    shops.shops[0].pods[0].set(Behavior::status(500));
    shops.shops[1].pods[0].set(Behavior::Hang);

    let visible = futures::future::join_all(
        shops.shops.iter().map(|shop| shop.site.until_condition("False", "NotificationFailed")),
    );
    for (condition, shop) in shops.during(&stack, ms(40), visible).await.iter().zip(&shops.shops) {
        assert!(text(&condition["message"]).contains(&shop.pods[0].name), "{condition}");
    }

    shops.pods().for_each(|pod| pod.set(Behavior::Healthy));
    shops.verify(&stack, 0).await;
}

#[tokio::test]
async fn skewed_worker_clocks_break_no_lease_and_no_deadline() {
    let stack = Stack::new().await;
    let skewed = async |offset: &str| {
        let mut command = stack.run("--ack-wait 4s");
        command.env("LD_PRELOAD", tool("libfaketime")).env("FAKETIME", offset).env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        Worker::start(command.env("FAKETIME_FORCE_MONOTONIC_FIX", "0")).await
    };
    let workers = [skewed("-3h").await, skewed("+3h").await];
    let clocks = workers
        .each_ref()
        .map(|worker| worker.log().split_whitespace().next().unwrap().parse::<jiff::Timestamp>().unwrap());
    assert!(clocks[1].duration_since(clocks[0]).as_hours() >= 5, "the clocks are skewed");
    let shops = Shops::open(&stack, 2, 1, || PodSpec::behavior(Behavior::Slow(ms(5000)))).await;
    shops.shops[1].pods[0].set(Behavior::status(503));

    shops.during(&stack, ms(200), shops.shops[0].pods[0].until_serves(content(1))).await;
    shops.pods().for_each(|pod| pod.set(Behavior::Healthy));

    shops.verify(&stack, 0).await;
    assert!(shops.pods().all(|pod| pod.log(|log| log.most_in_flight) == 1));
    assert_eq!(stack.count(DEAD).await, 0);
}

#[tokio::test]
async fn retries_and_their_deadline_outlive_every_worker() {
    let (stack, mut worker) = Stack::running("--give-up-after 4s --retry-delay 2s --ack-wait 2s").await;
    let shops = Shops::open(&stack, 2, 1, || PodSpec::behavior(Behavior::status(503))).await;
    shops.round(&stack).await;
    for sequence in [1, 2] {
        stack.progress(sequence, "RETRYING", "NotificationFailed").await;
    }

    worker.kill();
    shops.shops[0].pods[0].set(Behavior::Healthy);
    let _successor = stack.worker("--give-up-after 1h --ack-wait 2s").await;

    stack.delivered(1).await;
    stack.dead(2, "NotificationFailed").await;
}

#[tokio::test]
async fn late_pods_are_sent_the_newest_content_and_may_change_the_condition_but_not_the_result() {
    let stack = Stack::new().await;
    let mut proxy = KubeProxy::start(&stack).await;
    let _worker = stack.worker(&proxy.flag()).await;
    let site = stack.site("acme").await;
    let sequence = stack.publish(&site, 1).await;
    stack.delivered(sequence).await;
    stack.at_rest().await;

    let started = site.pod().await;
    started.until_serves(content(1)).await;
    started.restart().await;
    started.until_serves(content(1)).await;
    stack.at_rest().await;
    proxy.down().await;
    let unseen = site.pod().await;
    proxy.up().await;
    unseen.until_serves(content(1)).await;
    let _tokenless = site.pod_with(PodSpec::tokenless()).await;

    site.until_condition("False", "MissingReloadToken").await;
    stack.at_rest().await;
    assert_eq!((stack.results_of(sequence).await.len(), stack.count(DEAD).await, started.uploads()), (1, 0, 2));
}

#[tokio::test]
async fn watches_that_have_expired_list_again_and_find_what_they_missed() {
    let stack = Stack::new().await;
    let proxy = KubeProxy::start(&stack).await;
    proxy.fail("watch=true", KubeFault::Expired);
    let _worker = stack.worker(&proxy.flag()).await;
    let (site, deleted) = (stack.site("acme").await, stack.site("deleted").await);
    let _tokenless = deleted.pod_with(PodSpec::tokenless()).await;
    stack.delivered(stack.publish(&site, 1).await).await;
    stack.dead(stack.publish(&deleted, 1).await, "MissingReloadToken").await;

    let late = site.pod().await;
    deleted.delete().await;

    late.until_serves(content(1)).await;
    stack.until_count(DEAD, 0).await;
}

#[tokio::test]
async fn catch_up_ends_with_its_time_and_pauses_when_the_decofile_moves_on() {
    let (stack, worker) = Stack::running("--catch-up 0s").await;
    let sites = [stack.site("expired").await, stack.site("moved").await, stack.site("witness").await];
    stack.delivered(stack.publish(&sites[0], 1).await).await;
    worker.stop().await;
    let _worker = stack.worker("").await;
    for site in &sites[1..] {
        stack.delivered(stack.publish(site, 1).await).await;
    }
    sites[1].set_spec(json!({ "inline": { "value": { "other": {} } } })).await;

    let pods = [sites[0].pod().await, sites[1].pod().await];

    stack.past_late_pods(&sites[2], &content(1)).await;
    assert!(pods.iter().all(|pod| pod.uploads() == 0));
}

#[tokio::test]
async fn clusters_join_from_new_events_come_back_and_do_not_disturb_each_other() {
    let (stack, _eks) = Stack::running("").await;
    let site = stack.site("acme").await;
    let pod = site.pod().await;
    let there = Site { api: Api::start(false).await, ..site.clone() };
    there.api.create("/api/v1/namespaces", &json!({ "metadata": { "name": there.namespace } })).await;
    there.create(json!({})).await;
    let far = there.pod().await;
    let gke =
        format!("--cluster gke --kubeconfig {}", there.api.kubeconfig(stack.folder.path(), api::WORKER).display());
    let answers = async |sequence: u64, count: usize| {
        let enough = async || Some(stack.results_of(sequence).await).filter(|results| results.len() >= count);
        let mut answers: Vec<String> = until("the clusters answer", enough)
            .await
            .iter()
            .map(|it| format!("{} {}", text(&it["cluster"]), text(&it["reason"])))
            .collect();
        answers.sort();
        answers
    };
    stack.delivered(stack.publish(&site, 1).await).await;

    let worker = stack.worker(&gke).await;
    let only_there = stack.send(&site, json!({ "content": content(2), "clusters": ["gke"] })).await;
    assert_eq!(answers(only_there, 1).await, ["gke NotificationSucceeded"]);
    worker.stop().await;
    stack.delivered(stack.publish(&site, 3).await).await;
    let _worker = stack.worker(&gke).await;
    assert_eq!(answers(3, 2).await.len(), 2);
    far.set(Behavior::status(404));
    assert_eq!(
        answers(stack.publish(&site, 4).await, 2).await,
        ["eks NotificationSucceeded", "gke NotificationFailed"]
    );
    stack.delivered(stack.send(&site, json!({ "content": content(5), "clusters": ["eks"] })).await).await;
    far.delete().await;
    stack.cli("dlq replay 1 --wait").await.exits(0).says("in gke: delivered");

    stack.at_rest().await;
    assert_eq!((pod.history(), far.history()), (vec![1, 3, 4, 5], vec![2, 3]));
    assert_eq!((answers(1, 1).await.len(), answers(only_there, 1).await.len()), (1, 1));
}

#[tokio::test]
async fn a_cluster_is_retired_only_once_its_workers_have_stopped() {
    let (stack, worker) = Stack::running("").await;
    stack.delivered(stack.publish(&stack.site("acme").await, 1).await).await;

    stack.cli("retire eks --yes").await.exits(2).says("still running");
    worker.stop().await;
    stack.cli("retire eks").await.exits(2).says("--yes").says("versions");
    stack.cli("retire eks --yes").await.exits(0);

    assert_eq!((stack.backlog("eks").await, stack.count(STATE).await), (None, 1));
}

#[tokio::test]
async fn nats_2_9_delivers_but_is_refused_replicas() {
    let stack = Stack::on(Api::shared().await, vec![Nats::configured("nats-server-2.9", address(), "").await]).await;
    let mut refused = Worker::spawn(&mut stack.run("--replicas 3"));
    assert_eq!(refused.exit_code().await, Some(2));
    assert!(refused.log().contains("needs NATS 2.10 or later"));

    let _worker = stack.worker("--sweep 1m").await;
    stack.until_workers_announced(1).await;
    let site = stack.site("acme").await;
    let (pod, content) = (site.pod_with(PodSpec::behavior(Behavior::status(404))).await, sized(1, 5 << 20));
    stack.file("site.json", &content);
    stack.cli(&format!("publish {} site.json --wait", site.target())).await.exits(1);
    pod.set(Behavior::Healthy);
    stack.cli("dlq replay --all --yes --wait").await.exits(0);
    stack.cli("status").await.exits(0).says("1 replay 1");
    assert!(pod.serves(content));
}

#[tokio::test]
async fn the_state_of_finished_events_and_deleted_decofiles_goes_away() {
    let (stack, worker) = Stack::running("--decofile-wait 1s --ack-wait 2s").await;
    let shops = Shops::open(&stack, 3, 1, PodSpec::default).await;
    shops.round(&stack).await;
    stack.dead(stack.publish(&stack.site_without_decofile("never"), 1).await, "DecofileNotFound").await;
    shops.verify(&stack, 0).await;

    shops.shops[0].site.delete().await;
    eventually("two records are left", async || stack.state("target.>").await.len() == 2).await;
    worker.stop().await;
    shops.shops[1].site.delete().await;
    let _worker = stack.worker("--decofile-wait 1s --ack-wait 2s").await;

    // The epoch, the clock, the checkpoint and the one site that is left.
    stack.until_count(STATE, 4).await;
    assert_eq!(stack.count(DEAD).await, 1, "a letter that never met a Decofile stays");
}

#[tokio::test]
async fn a_lost_or_damaged_record_does_not_stop_a_site_or_roll_it_back() {
    let (stack, _worker) = Stack::running("").await;
    let site = stack.site("acme").await;
    let pod = site.pod_with(PodSpec::behavior(Behavior::status(404))).await;
    stack.dead(stack.publish(&site, 1).await, "NotificationFailed").await;
    let letter = stack.messages(DEAD, ">", 0).await.remove(0);
    pod.set(Behavior::Healthy);
    stack.delivered(stack.publish(&site, 2).await).await;
    stack.at_rest().await;

    stack.store(&format!("$KV.decocast-state.target.eks.{}", site.tokens()), &[], "{\"version\":1,").await;
    let number = stack.store(&letter.subject, &[], letter.payload).await;

    stack.cli(&format!("dlq replay {number} --wait")).await.exits(0).says("superseded");
    stack.delivered(stack.publish(&site, 3).await).await;
    assert_eq!(pod.history(), [2, 3]);
}

#[tokio::test]
async fn a_later_releases_fields_survive_a_publish_and_its_stages_make_the_event_wait() {
    let (stack, worker) = Stack::running("").await;
    let site = stack.site("acme").await;
    let pod = site.pod().await;
    let edit_record = async |edit: fn(&mut Value)| {
        let mut record = stack.state("target.>").await.remove(0);
        edit(&mut record);
        let subject = format!("$KV.decocast-state.target.eks.{}", site.tokens());
        stack.store(&subject, &[], json!({ "version": 3, "value": record }).to_string()).await;
    };
    stack.delivered(stack.publish(&site, 1).await).await;
    stack.at_rest().await;

    edit_record(|record| record["later"] = json!({ "by": "ops" })).await;
    stack.delivered(stack.publish(&site, 2).await).await;
    stack.at_rest().await;
    assert_eq!(stack.state("target.>").await[0]["later"], json!({ "by": "ops" }));

    edit_record(|record| record["head"]["stage"] = "Later".into()).await;
    let waiting = stack.publish(&site, 3).await;
    worker.until_logged("a stage from a later release").await;
    assert_eq!(pod.history(), [1, 2]);
    edit_record(|record| record["head"]["stage"] = "Finished".into()).await;
    stack.delivered(waiting).await;
}

#[tokio::test]
async fn open_sockets_stay_within_the_file_limit() {
    let stack = Stack::new().await;
    let run = stack.run("");
    let mut limited = process::isolated("sh");
    limited.args(["-c", r#"ulimit -n 200 && exec "$0" run"#]).arg(run.get_program());
    let worker = Worker::start(limited.envs(run.get_envs().filter_map(|(name, value)| Some((name, value?))))).await;
    let shops = Shops::open(&stack, 3, 100, || PodSpec::behavior(Behavior::Slow(ms(100)))).await;

    shops.round(&stack).await;

    shops.verify(&stack, 0).await;
    assert_eq!(worker.metric(r#"decocast_pod_requests_total{result="failed"}"#).await, Some(0.0));
}

#[tokio::test]
async fn the_backlog_gauge_counts_events_without_a_final_result() {
    let (stack, worker) = Stack::running("--ack-wait 2s").await;
    let site = stack.site("acme").await;
    let pod = site.pod_with(PodSpec::behavior(Behavior::status(429))).await;

    stack.publish(&site, 1).await;
    worker.until_metric("decocast_backlog", Some(1.0)).await;
    let deliveries = async || {
        stack.js("CONSUMER.INFO.DECOCAST_PUBLISH.decocast-eks", Value::Null).await["delivered"]["consumer_seq"].as_u64()
    };
    eventually("the event has come again", async || deliveries().await > Some(1)).await;
    assert_eq!(stack.backlog("eks").await, Some(1));
    pod.set(Behavior::Healthy);

    worker.until_metric("decocast_backlog", Some(0.0)).await;
}
