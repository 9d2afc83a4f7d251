//! Twelve kinds of fault, numbered as in docs/guarantees.md. `./dev test` runs them again on the newest NATS.

use futures::StreamExt;
use rustix::process::Signal;
use serde_json::{Value, json};
use testbed::{stack::*, *};

/// Leases and doubts that run out within a test.
const QUICK: &str = "--ack-wait 2s --request-timeout 2s";

fn slow() -> PodSpec {
    PodSpec::behavior(Behavior::Slow(ms(60)))
}

#[tokio::test]
async fn the_worker_acknowledges_on_v2_subjects_exactly_when_the_newest_nats_is_chosen() {
    let (stack, _worker) = Stack::running("").await;
    let mut acks = stack.client.subscribe("$JS.ACK.>").await.unwrap();

    stack.delivered(stack.publish(&stack.site("acme").await, 1).await).await;
    stack.at_rest().await;

    let ack = tokio::time::timeout(PATIENCE, acks.next()).await.unwrap().unwrap().subject;
    // A v2 subject has the domain and the account's hash before the stream.
    let expected = if std::env::var("TESTBED_NATS").is_ok_and(|choice| choice == "newest") { 4 } else { 2 };
    assert_eq!(ack.split('.').position(|token| token == PUBLISH), Some(expected), "{ack}");
}

#[tokio::test]
async fn fault_01_a_worker_is_killed_mid_post_under_load() {
    let (stack, mut victim) = Stack::running(QUICK).await;
    let shops = Shops::open(&stack, 4, 2, slow).await;
    let held = &shops.shops[0].pods[0];
    held.set(Behavior::Hang);

    let _survivor = shops
        .during(&stack, ms(50), async {
            held.until_sent(1).await;
            let survivor = stack.worker(QUICK).await;
            victim.kill();
            held.set(Behavior::Healthy);
            shops.more(40).await;
            survivor
        })
        .await;

    shops.verify(&stack, 0).await;
}

#[tokio::test]
async fn fault_02_a_worker_dies_between_each_two_steps_of_finishing() {
    // The step that it never takes; whether the event has a pod; the letters and results stored by then.
    let steps = [
        ("HPUB decocast.dead.", Some(PodSpec::tokenless()), (0, 0)),
        ("HPUB decocast.result.", Some(PodSpec::tokenless()), (1, 0)),
        ("PUB $JS.ACK.", Some(PodSpec::tokenless()), (1, 1)),
        ("HPUB decocast.result.", Some(PodSpec::default()), (0, 0)),
        ("PUB $JS.ACK.", Some(PodSpec::default()), (0, 1)),
        ("HPUB decocast.dead.", None, (0, 0)),
        ("HPUB decocast.result.", None, (1, 0)),
        ("PUB $JS.ACK.", None, (1, 1)),
    ];
    let die_before = async |(step, spec, stored): (&'static str, Option<PodSpec>, (u64, u64))| {
        let stack = Stack::new().await;
        let nats_proxy = NatsProxy::start(&stack.nats[0], step).await;
        let mut victim = stack.worker(&format!("--ack-wait 3s --decofile-wait 0s --nats {}", nats_proxy.url)).await;
        let (site, mut pod) = (stack.site_without_decofile("acme"), None);
        let reason = spec.as_ref().map_or("DecofileNotFound", |it| {
            if it.token.is_some() { "NotificationSucceeded" } else { "MissingReloadToken" }
        });
        if let Some(spec) = spec {
            site.create(json!({})).await;
            pod = Some(site.pod_with(spec).await);
        }

        let sequence = stack.publish(&site, 1).await;
        nats_proxy.until_cut().await;
        victim.kill();
        assert_eq!((stack.count(DEAD).await, stack.count(RESULT).await), stored, "before {step}");
        // The world changes, and a verdict that has been frozen must not.
        match &pod {
            Some(pod) if reason == "MissingReloadToken" => pod.delete().await,
            Some(_) => {}
            None => site.create(json!({})).await,
        }
        let _successor = stack.worker(QUICK).await;

        let result = stack.ended(sequence).await;
        stack.at_rest().await;
        stack.accounts_for([sequence]).await;
        assert_eq!(result["reason"], reason, "before {step}");
        let letters: Vec<Value> = stack.letters().await.into_iter().map(|mut letter| letter["result"].take()).collect();
        assert_eq!(letters, Vec::from_iter((reason != "NotificationSucceeded").then_some(result)), "before {step}");
        assert!(pod.is_none() || site.condition().await["reason"] == reason);
    };
    futures::stream::iter(steps).for_each_concurrent(4, die_before).await;
}

#[tokio::test]
async fn fault_02_a_dead_letter_that_was_begun_survives_a_newer_publish() {
    let stack = Stack::new().await;
    let nats_proxy = NatsProxy::start(&stack.nats[0], "HPUB decocast.result.").await;
    let mut victim = stack.worker(&format!("--nats {}", nats_proxy.url)).await;
    let site = stack.site("acme").await;
    let _pod = site.pod_with(PodSpec::tokenless()).await;
    let first = stack.publish(&site, 1).await;
    nats_proxy.until_cut().await;
    victim.kill();
    drop(nats_proxy);

    let _successor = stack.worker("").await;
    stack.publish(&site, 2).await;

    assert_eq!(stack.dead(first, "MissingReloadToken").await, stack.letters().await[0]["result"]);
}

#[tokio::test]
async fn fault_02_a_letter_is_taken_back_if_a_rival_has_ended_the_event_otherwise() {
    let (stack, _worker) = Stack::running("").await;
    let site = stack.site("acme").await;
    let _pod = site.pod_with(PodSpec::tokenless()).await;
    let id = format!("final:eks:{}.1.0", stack.state("epoch").await[0]["epoch"]);
    stack
        .store(
            &format!("decocast.result.eks.{}", site.tokens()),
            &[("Nats-Msg-Id", &id)],
            r#"{"outcome":"OUTCOME_SUPERSEDED"}"#,
        )
        .await;

    stack.publish(&site, 1).await;
    stack.at_rest().await;

    let state = stack.js(&format!("STREAM.INFO.{DEAD}"), Value::Null).await["state"].take();
    assert_eq!((&state["last_seq"], &state["messages"], stack.count(RESULT).await), (&json!(1), &json!(0), 1));
}

#[tokio::test]
async fn fault_03_a_frozen_worker_wakes_after_a_newer_publish() {
    let flags = "--ack-wait 2s --request-timeout 3s --fanout 1";
    let (stack, frozen) = Stack::running(flags).await;
    let shops = Shops::open(&stack, 1, 3, || PodSpec::behavior(Behavior::Hold)).await;
    shops.round(&stack).await;
    let held = until("one pod is sent it", async || shops.pods().find(|pod| pod.received() == [1])).await;
    frozen.signal(Signal::STOP);
    shops.pods().for_each(|pod| pod.set(Behavior::Healthy));
    let _other = stack.worker(flags).await;
    stack.delivered(shops.publish(&stack, 0).await).await;

    held.release();
    eventually("the old request lands", async || held.history().contains(&1)).await;
    frozen.signal(Signal::CONT);
    frozen.until_logged("gave up a target's lease").await;

    shops.verify(&stack, 0).await;
}

#[tokio::test]
async fn fault_04_a_rolling_update_waits_out_no_lease() {
    let flags = "--ack-wait 10m";
    let (stack, mut worker) = Stack::running(flags).await;
    let shops = Shops::open(&stack, 4, 2, slow).await;

    shops
        .during(&stack, ms(30), async {
            for _ in 0..3 {
                shops.more(20).await;
                std::mem::replace(&mut worker, stack.worker(flags).await).stop().await;
            }
        })
        .await;

    shops.verify(&stack, 0).await;
    assert!(shops.pods().all(|pod| pod.log(|log| log.most_in_flight) == 1));
}

#[tokio::test]
async fn fault_04_a_drain_lets_requests_finish_and_hands_on_those_that_do_not() {
    let (stack, mut worker) = Stack::running("--ack-wait 10m --drain-timeout 3s").await;
    let shops = Shops::open(&stack, 2, 1, || PodSpec::behavior(Behavior::Hold)).await;
    let [prompt, hung] = [0, 1].map(|shop| &shops.shops[shop].pods[0]);
    hung.set(Behavior::Hang);
    shops.round(&stack).await;
    tokio::join!(prompt.until_sent(1), hung.until_sent(2));

    worker.signal(Signal::TERM);
    eventually("it drains", async || worker.status("/readyz").await == 503).await;
    prompt.release();
    stack.delivered(1).await;
    assert_eq!(worker.exit_code().await, Some(0));
    hung.set(Behavior::Healthy);
    let _successor = stack.worker("").await;

    shops.verify(&stack, 0).await;
    assert_eq!(prompt.requests().len(), 1);
}

#[tokio::test]
async fn fault_05_nats_restarts_and_is_then_wiped() {
    for program in ["nats-server", "nats-server-2.9"] {
        let mut stack = Stack::on(Api::shared().await, vec![Nats::configured(program, address(), "").await]).await;
        let _workers = [stack.worker(QUICK).await, stack.worker(QUICK).await];
        let shops = Shops::open(&stack, 3, 2, slow).await;
        for _ in 0..5 {
            shops.round(&stack).await;
        }

        stack.nats[0].stop().await;
        stack.nats[0].resume().await;
        shops.round(&stack).await;
        shops.verify(&stack, 0).await;

        shops.round(&stack).await;
        stack.nats[0].wipe();
        stack.nats[0].resume().await;
        shops.forget();
        stack.forget_results().await;
        shops.round(&stack).await;
        assert_eq!(stack.count(PUBLISH).await, 3, "sequences have started again");
        shops.verify(&stack, 0).await;
    }
}

#[tokio::test]
async fn fault_05_a_request_from_before_a_wipe_is_repaired_if_it_lands_late() {
    let (mut stack, worker) = Stack::running("--ack-wait 4s --request-timeout 6s").await;
    let shops = Shops::open(&stack, 1, 1, || PodSpec::behavior(Behavior::Hold)).await;
    let pod = &shops.shops[0].pods[0];
    shops.round(&stack).await;
    pod.until_sent(1).await;

    stack.nats[0].wipe();
    stack.nats[0].resume().await;
    worker.until_logged("gave up a target's lease").await;
    shops.forget();
    pod.set(Behavior::Healthy);
    shops.round(&stack).await;
    pod.until_serves(content(2)).await;
    pod.release();

    eventually("it has landed, and been repaired", async || pod.history().ends_with(&[1, 2])).await;
    shops.verify(&stack, 0).await;
}

#[tokio::test]
async fn fault_06_the_consumer_is_deleted_and_events_come_while_it_is_absent() {
    let (stack, worker) = Stack::running(QUICK).await;
    // With another cluster reading, one that had no checkpoint would start from new events.
    let other =
        json!({ "stream_name": PUBLISH, "config": { "durable_name": "decocast-gke", "ack_policy": "explicit" } });
    stack.js("CONSUMER.DURABLE.CREATE.DECOCAST_PUBLISH.decocast-gke", other).await;
    let shops = Shops::open(&stack, 3, 1, slow).await;
    let delete = async || stack.js("CONSUMER.DELETE.DECOCAST_PUBLISH.decocast-eks", Value::Null).await;
    shops.round(&stack).await;
    shops.verify(&stack, 0).await;

    worker.stop().await;
    delete().await;
    shops.round(&stack).await;
    let _worker = stack.worker(QUICK).await;
    shops.verify(&stack, 0).await;
    assert!(shops.pods().all(|pod| pod.history().len() == 2), "what was finished is not sent again");

    shops
        .during(&stack, ms(30), async {
            shops.more(10).await;
            delete().await;
            shops.more(30).await;
        })
        .await;
    shops.verify(&stack, 0).await;
}

#[tokio::test]
async fn fault_06_an_event_that_had_ended_is_not_run_again_by_a_new_consumer() {
    let (stack, _worker) = Stack::running("--decofile-wait 0s --ack-wait 2s").await;
    let (blocked, late) = (stack.site("blocked").await, stack.site_without_decofile("late"));
    let blocker = blocked.pod_with(PodSpec::behavior(Behavior::status(429))).await;
    stack.progress(stack.publish(&blocked, 1).await, "DEFERRED", "RateLimited").await;
    stack.dead(stack.publish(&late, 2).await, "DecofileNotFound").await;
    late.create(json!({})).await;
    let pod = late.pod().await;
    eventually("its note is gone", async || stack.state("note.>").await.is_empty()).await;

    stack.js("CONSUMER.DELETE.DECOCAST_PUBLISH.decocast-eks", Value::Null).await;
    blocker.set(Behavior::Healthy);
    stack.at_rest().await;

    stack.accounts_for([1, 2]).await;
    assert!(pod.requests().is_empty());
}

#[tokio::test]
async fn fault_07_the_leader_of_a_three_node_nats_cluster_is_killed_under_load() {
    let mut stack = Stack::on(Api::shared().await, Nats::three().await).await;
    let flags = format!("{QUICK} --replicas 3");
    let _workers = [stack.worker(&flags).await, stack.worker(&flags).await];
    let shops = Shops::open(&stack, 3, 2, slow).await;
    let info = stack.js(&format!("STREAM.INFO.{STATE}"), Value::Null).await;
    assert_eq!(info["config"]["num_replicas"], 3);
    let mut leader =
        stack.nats.remove(stack.nats.iter().position(|nats| info["cluster"]["leader"] == nats.name()).unwrap());

    shops
        .during(&stack, ms(50), async {
            shops.more(15).await;
            leader.kill();
            shops.more(30).await;
        })
        .await;

    shops.verify(&stack, 0).await;
}

#[tokio::test]
async fn fault_07_a_worker_shows_that_it_is_alive_again_after_the_server_with_its_consumer_has_died() {
    let mut stack = Stack::on(Api::shared().await, Nats::three().await).await;
    let _worker = stack.worker("--replicas 3").await;
    stack.until_workers_announced(1).await;
    let names = stack.js(&format!("CONSUMER.NAMES.{PUBLISH}"), json!({})).await["consumers"].take();
    let name = names.as_array().unwrap().iter().map(text).find(|name| name.contains("_worker_")).unwrap();
    let info = stack.js(&format!("CONSUMER.INFO.{PUBLISH}.{name}"), Value::Null).await;

    stack.nats.retain(|nats| info["cluster"]["leader"] != nats.name());

    assert_eq!(stack.nats.len(), 2);
    eventually("doctor sees it", async || stack.cli("doctor").await.out.contains("eks has 1 live worker")).await;
}

#[tokio::test]
async fn fault_07_a_consumer_that_has_lost_its_quorum_for_good_is_replaced() {
    let mut stack = Stack::on(Api::shared().await, Nats::three().await).await;
    stack.worker("--replicas 3").await.stop().await;
    stack.js("CONSUMER.DELETE.DECOCAST_PUBLISH.decocast-eks", Value::Null).await;
    let config = json!({ "durable_name": "decocast-eks", "ack_policy": "explicit", "num_replicas": 1 });
    let lone = stack
        .js(
            "CONSUMER.DURABLE.CREATE.DECOCAST_PUBLISH.decocast-eks",
            json!({ "stream_name": PUBLISH, "config": config }),
        )
        .await;
    stack.nats.retain(|nats| lone["cluster"]["leader"] != nats.name());
    assert_eq!(stack.nats.len(), 2);
    let sequence = stack.publish(&stack.site("acme").await, 1).await;

    let worker = Worker::spawn(&mut stack.run("--replicas 3"));

    worker.until_logged("replacing the cluster's consumer").await;
    stack.delivered(sequence).await;
}

#[tokio::test]
async fn fault_08_the_api_server_is_down_hangs_refuses_or_throttles() {
    let stack = Stack::new().await;
    let mut proxy = KubeProxy::start(&stack).await;
    let _worker = stack.worker(&format!("--kube-timeout 2s {}", proxy.flag())).await;
    let shops = Shops::open(&stack, 1, 2, PodSpec::default).await;
    let faults =
        [None, Some(("", KubeFault::Hang)), Some(("", KubeFault::Status(403))), Some(("", KubeFault::Status(429)))];
    let on_pods = [403, 404, 500].map(|status| Some(("/pods?", KubeFault::Status(status))));
    for fault in faults.into_iter().chain(on_pods) {
        match fault.clone() {
            Some((matching, fault)) => proxy.fail(matching, fault),
            None => proxy.down().await,
        }
        let sequence = shops.publish(&stack, 0).await;
        match &fault {
            Some((_, KubeFault::Status(429))) => stack.progress(sequence, "DEFERRED", "RateLimited").await,
            _ => stack.progress(sequence, "RETRYING", "KubernetesUnavailable").await,
        };
        match fault {
            Some(("/pods?", _)) => assert_eq!(shops.shops[0].site.condition().await["reason"], "NotificationFailed"),
            Some(_) => {}
            None => proxy.up().await,
        }
        proxy.heal();
        assert_eq!(stack.delivered(sequence).await["message"], "delivered to 2 pods");
    }
    shops.verify(&stack, 0).await;
}

#[tokio::test]
async fn fault_08_a_failed_service_lookup_is_never_no_pods_and_ends_in_a_letter() {
    let stack = Stack::new().await;
    let proxy = KubeProxy::start(&stack).await;
    let _worker = stack.worker(&format!("--give-up-after 1s {}", proxy.flag())).await;
    proxy.fail("/services?", KubeFault::Status(403));

    let result = stack.dead(stack.publish(&stack.site("acme").await, 1).await, "KubernetesUnavailable").await;

    assert!(text(&result["message"]).contains("RBAC"));
}

#[tokio::test]
async fn fault_09_a_hung_pod_and_hundreds_of_rate_limited_sites_delay_nobody() {
    let (stack, _worker) = Stack::running("--concurrency 8 --request-timeout 10m").await;
    let limited = Shops::open(&stack, 200, 1, || PodSpec::behavior(Behavior::retry_after("300"))).await;
    limited.round(&stack).await;
    eventually("all are deferred", async || stack.results(|it| it["reason"] == "RateLimited").await.len() == 200).await;
    let site = stack.site("acme").await;
    let (hung, siblings) =
        (site.pod_with(PodSpec::behavior(Behavior::Hold)).await, site.pods(3, PodSpec::default).await);

    let mut sequences = Vec::new();
    for n in [1, 2] {
        sequences.push(stack.publish(&site, n).await);
        futures::future::join_all(siblings.iter().map(|pod| pod.until_serves(content(n)))).await;
    }

    assert_eq!(hung.received(), [1], "one request in flight at most");
    hung.set(Behavior::Healthy);
    hung.release();
    stack.superseded(sequences[0]).await;
    stack.delivered(sequences[1]).await;
    assert_eq!(hung.history(), [1, 2]);
    assert!(limited.pods().all(|pod| pod.uploads() == 1), "a pod that asked for a pause is not sent it again");
}

#[tokio::test]
async fn fault_10_a_request_that_timed_out_or_broke_lands_after_newer_content() {
    let lands_late = async |behavior: Behavior, worker_is_stopped: bool| {
        let flags = "--request-timeout 3s --retry-delay 1m --ack-wait 2s";
        let (stack, worker) = Stack::running(flags).await;
        let shops = Shops::open(&stack, 1, 2, PodSpec::default).await;
        let [late, prompt] = &shops.shops[0].pods[..] else { unreachable!() };
        late.set(behavior);
        stack.progress(shops.publish(&stack, 0).await, "RETRYING", "NotificationFailed").await;

        late.set(Behavior::Healthy);
        stack.delivered(shops.publish(&stack, 0).await).await;
        late.release();
        let _worker = match worker_is_stopped {
            true => {
                worker.stop().await;
                stack.worker(flags).await
            }
            false => worker,
        };

        shops.verify(&stack, 0).await;
        assert!(late.history().ends_with(&[1, 2]) && late.history()[0] == 2, "{:?}", late.history());
        assert_eq!(prompt.history(), [1, 2]);
    };

    tokio::join!(
        lands_late(Behavior::Hold, false),
        lands_late(Behavior::Hold, true),
        lands_late(Behavior::BreakThenHold, false)
    );
}

#[tokio::test]
async fn fault_11_pods_are_deleted_restarted_or_their_address_reused_between_attempts() {
    let (stack, _worker) = Stack::running("--rate-limit-delay 2s").await;
    let (site, other) = (stack.site("acme").await, stack.site("other").await);
    let (restarted, mut replaced) = (site.pod().await, site.pod_with(PodSpec::behavior(Behavior::status(429))).await);
    let waiting = site.pod_with(PodSpec::behavior(Behavior::status(429))).await;
    let sequence = stack.publish(&site, 1).await;
    stack.progress(sequence, "DEFERRED", "RateLimited").await;

    replaced.delete().await;
    replaced.server.stop().await;
    let stranger = other.pod_with(PodSpec { address: Some(replaced.address), ..PodSpec::default() }).await;
    restarted.restart().await;
    let newcomer = site.pod().await;
    waiting.set(Behavior::Healthy);

    assert_eq!(stack.delivered(sequence).await["message"], "delivered to 3 pods");
    assert!([restarted, newcomer, waiting].iter().all(|pod| pod.serves(content(1))));
    assert!(stranger.requests().is_empty());
}

#[tokio::test]
async fn fault_11_a_retry_lists_the_pods_again_even_when_the_watch_has_seen_nothing() {
    let stack = Stack::new().await;
    let proxy = KubeProxy::start(&stack).await;
    proxy.fail("watch=true", KubeFault::Hang);
    let _worker = stack.worker(&format!("--request-timeout 1500ms --retry-delay 10ms {}", proxy.flag())).await;
    let site = stack.site("acme").await;
    let pod = site.pod_with(PodSpec::behavior(Behavior::Hang)).await;
    let sequence = stack.publish(&site, 1).await;
    pod.until_sent(1).await;

    pod.delete().await;

    stack.delivered(sequence).await;
    assert_eq!(pod.requests().len(), 1);
}

#[tokio::test]
async fn fault_12_the_decofile_arrives_late_and_names_the_commit_later_still() {
    let (stack, _worker) = Stack::running("--retry-delay 4m").await;
    let site = stack.site_without_decofile("acme");
    let pod = site.pod().await;

    let sequence = stack.send(&site, json!({ "commit": "new", "content": content(1) })).await;
    stack.progress(sequence, "RETRYING", "DecofileNotFound").await;
    site.create(json!({ "github": { "commit": "old" } })).await;
    stack.progress(sequence, "DEFERRED", "CommitMismatch").await;
    assert!(pod.requests().is_empty() && site.condition().await.is_null());
    site.set_commit("new").await;

    stack.delivered(sequence).await;
    stack.at_rest().await;
    assert!(pod.serves(content(1)) && stack.state("note.>").await.is_empty());
}

#[tokio::test]
async fn fault_12_a_decofile_that_never_comes_or_never_matches_ends_in_a_letter() {
    let (stack, _worker) = Stack::running("--decofile-wait 1s").await;
    let site = stack.site_without_decofile("acme");
    site.create(json!({ "github": { "commit": "old" } })).await;

    let absent = stack.publish(&stack.site_without_decofile("absent"), 1).await;
    let mismatched = stack.send(&site, json!({ "commit": "new", "content": content(1) })).await;

    stack.dead(absent, "DecofileNotFound").await;
    stack.dead(mismatched, "CommitMismatch").await;
    assert!(site.condition().await.is_null());
}

#[tokio::test]
async fn fault_12_retries_stop_when_the_decofile_moves_on_is_deleted_or_is_recreated() {
    let (stack, _worker) = Stack::running("--rate-limit-delay 4m").await;
    let witness = stack.site("witness").await;
    stack.delivered(stack.publish(&witness, 1).await).await;
    for change in ["commit", "generation", "deleted", "recreated"] {
        let site = stack.site_without_decofile(change);
        site.create(json!({ "github": { "commit": "one" } })).await;
        site.reconcile(content(0)).await;
        crate::following::until_judged(&stack, &site).await;
        let pod = site.pod_with(PodSpec::behavior(Behavior::status(429))).await;
        let commit = if change == "generation" { "" } else { "one" };
        let sequence = stack.send(&site, json!({ "commit": commit, "content": content(1) })).await;
        stack.progress(sequence, "DEFERRED", "RateLimited").await;

        match change {
            "commit" | "generation" => site.set_commit("two").await,
            _ => site.delete().await,
        }
        if change == "recreated" {
            site.create(json!({ "github": { "commit": "two" } })).await;
        }
        if change != "deleted" {
            site.reconcile(content(2)).await;
        }

        assert!(stack.superseded(sequence).await["supersededBy"].is_null(), "{change}");
        pod.set(Behavior::Healthy);
        let late = site.pod().await;
        stack.past_late_pods(&witness, &content(1)).await;
        assert!(!pod.received().contains(&1) && !late.received().contains(&1), "{change}");
        tokio::join!(pod.delete(), late.delete());
    }
}

#[tokio::test]
async fn fault_12_a_change_that_keeps_the_commit_is_not_moving_on() {
    let (stack, _worker) = Stack::running("").await;
    let site = stack.site_without_decofile("acme");
    site.create(json!({ "github": { "commit": "one" } })).await;
    let pod = site.pod_with(PodSpec::behavior(Behavior::status(429))).await;
    let sequence = stack.send(&site, json!({ "commit": "one", "content": content(1) })).await;
    stack.progress(sequence, "DEFERRED", "RateLimited").await;

    site.set_spec(json!({ "github": { "path": "elsewhere" } })).await;
    pod.set(Behavior::Healthy);

    stack.delivered(sequence).await;
    assert_eq!(site.condition().await["observedGeneration"], 2);
}
