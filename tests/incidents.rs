//! The two incidents: pods without a token, and 429s.

use std::time::{Duration, SystemTime};

use serde_json::json;
use testbed::{site::VARIABLE, *};

#[tokio::test]
async fn sixteen_pods_without_a_token_are_diagnosed_by_probes_and_the_healthy_one_is_served() {
    let (stack, worker) = Stack::running("").await;
    let site = stack.site("acme").await;
    let (tokenless, healthy) = (site.pods(16, PodSpec::tokenless).await, site.pod().await);
    let content = sized(1, 4 << 20);

    let result = stack.dead(stack.publish_object(&site, &content).await, "MissingReloadToken").await;
    stack.at_rest().await;

    let diagnosed = result["pods"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|pod| pod["cause"] == "MissingReloadToken" && pod["httpStatus"] == 401);
    assert_eq!(diagnosed.count(), 16);
    for pod in &tokenless {
        assert_eq!(
            pod.requests().iter().map(|request| request.length).collect::<Vec<_>>(),
            [2],
            "one probe, and no retry"
        );
    }
    assert!(healthy.serves(&content));
    let condition = site.condition().await;
    assert_eq!((&condition["status"], &condition["reason"]), (&json!("False"), &json!("MissingReloadToken")));
    assert!(text(&condition["message"]).contains("redeploy Service acme-site"), "{condition}");
    let letters = stack.letters().await;
    assert_eq!(letters.len(), 1);
    assert_eq!(letters[0]["redeploy"], json!([{ "service": "acme-site", "revision": "acme-site-00001" }]));
    assert_eq!(letters[0]["result"], result);
    worker.until_metric(r#"decocast_dead_letters{reason="MissingReloadToken"}"#, Some(1.0)).await;
}

#[tokio::test]
async fn pods_are_found_through_a_service_that_alone_has_the_label() {
    let (stack, _worker) = Stack::running("").await;
    let site = stack.site("acme").await;
    site.deploy(&PodSpec::default(), false).await;
    let earlier = site.pod_with(PodSpec::default().unlabelled()).await;
    let latest = PodSpec { revision: 2, ..PodSpec::tokenless() }.unlabelled();
    site.deploy(&latest, false).await;
    let _pods = site.pods(2, || latest.clone()).await;

    let result = stack.dead(stack.publish(&site, 1).await, "MissingReloadToken").await;

    assert_eq!(result["pods"].as_array().unwrap().len(), 2);
    assert_eq!(stack.letters().await[0]["redeploy"][0]["revision"], "acme-site-00002");
    assert!(earlier.requests().is_empty());
}

#[tokio::test]
async fn without_both_halves_of_the_evidence_it_is_an_ordinary_failure() {
    let (stack, _worker) = Stack::running("--give-up-after 1s").await;
    let in_secret =
        json!([{ "name": VARIABLE, "valueFrom": { "secretKeyRef": { "name": "reload", "key": "token" } } }]);
    let cases = [
        (
            PodSpec { env: Some(json!([{ "name": VARIABLE, "value": "s3cret-other" }])), ..PodSpec::default() },
            "TokenRejected",
        ),
        (PodSpec { env: Some(in_secret), ..PodSpec::default() }, "TokenUnreadable"),
        (
            PodSpec { env: Some(json!([{ "name": VARIABLE, "value": "$(OTHER)" }])), ..PodSpec::default() },
            "TokenUnreadable",
        ),
        (PodSpec { behavior: Behavior::status(403), ..PodSpec::tokenless() }, "Rejected"),
        (PodSpec { behavior: Behavior::status(500), ..PodSpec::tokenless() }, "ServerError"),
        (PodSpec { behavior: Behavior::Reset, ..PodSpec::tokenless() }, "ConnectionBroken"),
    ];
    for (index, (spec, cause)) in cases.into_iter().enumerate() {
        let site = stack.site(&format!("case{index}")).await;
        let _pod = site.pod_with(spec).await;
        let result = stack.dead(stack.publish(&site, 1).await, "NotificationFailed").await;
        assert_eq!(result["pods"][0]["cause"], cause);
        assert_eq!(site.condition().await["reason"], "NotificationFailed");
    }
}

#[tokio::test]
async fn an_old_runtime_without_a_token_lets_us_in_after_a_probe() {
    let (stack, _worker) = Stack::running("").await;
    let site = stack.site("acme").await;
    let pod = site.pod_with(PodSpec { token: Some(String::new()), ..PodSpec::default() }).await;

    stack.delivered(stack.publish(&site, 1).await).await;

    assert!(pod.serves(content(1)));
    let requests = pod.requests();
    assert_eq!((requests.len(), requests[0].length), (2, 2));
    assert!(!requests[1].headers.contains_key("authorization"));
}

#[tokio::test]
async fn a_429_leaves_the_resource_as_it_was_whether_true_or_false() {
    let (stack, worker) = Stack::running("").await;
    for (name, before) in [("true", Behavior::Healthy), ("false", Behavior::status(404))] {
        let site = stack.site(name).await;
        let pod = site.pod_with(PodSpec::behavior(before)).await;
        stack.ended(stack.publish(&site, 1).await).await;
        let resource = site.resource().await;
        let counted = worker.metric(r#"decocast_rate_limited_total{source="pod"}"#).await.unwrap();

        pod.set(Behavior::status(429));
        let sequence = stack.publish(&site, 2).await;
        let deferred = stack.progress(sequence, "DEFERRED", "RateLimited").await;
        eventually("it has been tried again", async || pod.requests().len() >= 4).await;

        assert_eq!(deferred["pods"][0]["state"], "POD_STATE_RATE_LIMITED");
        assert_eq!(site.resource().await, resource);
        assert!(worker.metric(r#"decocast_rate_limited_total{source="pod"}"#).await.unwrap() >= counted + 2.0);
        pod.set(Behavior::Healthy);
        stack.delivered(sequence).await;
        assert!(site.is_true_for(&content(2)).await);
        assert_eq!(stack.results_of(sequence).await.len(), 2, "progress is sent only when something changes");
    }
}

#[tokio::test]
async fn a_429_that_breaks_an_upload_is_found_by_the_probe() {
    let (stack, _worker) = Stack::running("").await;
    let site = stack.site("acme").await;
    let pods = [
        site.pod_with(PodSpec::behavior(Behavior::BreakUploads(429))).await,
        site.pod_with(PodSpec::behavior(Behavior::status(429))).await,
    ];
    let (resource, content) = (site.resource().await, sized(1, 8 << 20));

    let sequence = stack.publish_object(&site, &content).await;
    stack.progress(sequence, "DEFERRED", "RateLimited").await;

    assert_eq!(site.resource().await, resource);
    pods.iter().for_each(|pod| pod.set(Behavior::Healthy));
    stack.delivered(sequence).await;
    assert!(pods.iter().all(|pod| pod.serves(&content)));
}

#[tokio::test]
async fn a_deferral_lasts_20_seconds_or_as_retry_after_says() {
    let stack = Stack::new().await;
    let _worker = Worker::start(stack.run("").env_remove("DECOCAST_RATE_LIMIT_DELAY")).await;
    let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(200));
    let cases = [
        (Behavior::retry_after(&date), 170..=210),
        (Behavior::status(429), 20..=30),
        (Behavior::retry_after("90"), 90..=100),
        (Behavior::retry_after("86400"), 300..=310),
    ];
    for (index, (behavior, seconds)) in cases.into_iter().enumerate() {
        let site = stack.site(&format!("case{index}")).await;
        let pod = site.pod_with(PodSpec::behavior(behavior)).await;
        let result = stack.progress(stack.publish(&site, 1).await, "DEFERRED", "RateLimited").await;
        let waits =
            time(&result["nextAttemptAt"]).duration_since(time(&result["publishedAt"])).as_secs_f64().round() as u64;
        assert!(seconds.contains(&waits), "{waits} s, not {seconds:?}");
        assert_eq!(pod.uploads(), 1, "a 429 gets no quick retry");
    }
}

#[tokio::test]
async fn a_429_from_kubernetes_defers_at_each_step_and_writes_nothing() {
    let stack = Stack::new().await;
    let proxy = KubeProxy::start(&stack).await;
    let worker = stack.worker(&proxy.flag()).await;
    let site = stack.site("acme").await;
    let pod = site.pod().await;
    for (n, step) in (1..).zip(["/decofiles/acme", "/pods?", "PATCH"]) {
        let resource = site.resource().await;
        proxy.fail(step, KubeFault::RetryAfter(1));
        let sequence = stack.publish(&site, n).await;
        let result = stack.progress(sequence, "DEFERRED", "RateLimited").await;

        assert!(time(&result["nextAttemptAt"]).duration_since(time(&result["publishedAt"])).as_millis() >= 900);
        assert_eq!(site.resource().await, resource);
        proxy.heal();
        stack.delivered(sequence).await;
    }
    assert_eq!(pod.history(), [1, 2, 3], "when only the condition's write fails, only that is retried");
    assert!(worker.metric(r#"decocast_rate_limited_total{source="kubernetes"}"#).await.unwrap() >= 3.0);
}

#[tokio::test]
async fn a_429_does_not_hide_another_pods_failure() {
    let (stack, _worker) = Stack::running("").await;
    let site = stack.site("acme").await;
    let _pods = [
        site.pod_with(PodSpec::behavior(Behavior::status(429))).await,
        site.pod_with(PodSpec::behavior(Behavior::status(500))).await,
    ];

    stack.progress(stack.publish(&site, 1).await, "RETRYING", "NotificationFailed").await;

    let condition = site.condition().await;
    assert_eq!((&condition["status"], &condition["reason"]), (&json!("False"), &json!("NotificationFailed")));
}

#[tokio::test]
async fn an_event_that_is_rate_limited_to_the_end_is_dead_lettered_without_a_condition_and_its_replay_asks_again() {
    let (stack, _worker) = Stack::running("--give-up-after 1s").await;
    let site = stack.site("acme").await;
    let pod = site.pod_with(PodSpec::behavior(Behavior::retry_after("200"))).await;

    stack.dead(stack.publish(&site, 1).await, "RateLimited").await;
    assert!(site.condition().await.is_null());

    pod.set(Behavior::Healthy);
    stack.cli("dlq replay 1 --wait").await.exits(0).says("delivered to 1 pod");
}

#[tokio::test]
async fn the_gauge_is_back_after_a_restart_while_everything_is_rate_limited() {
    let (stack, worker) = Stack::running("").await;
    let (good, bad) = (stack.site("good").await, stack.site("bad").await);
    let pods = [good.pod().await, bad.pod_with(PodSpec::tokenless()).await];
    for site in [&good, &bad] {
        stack.ended(stack.publish(site, 1).await).await;
    }
    worker.stop().await;
    pods.iter().for_each(|pod| pod.set(Behavior::status(429)));
    let proxy = KubeProxy::start(&stack).await;
    proxy.fail("", KubeFault::Status(429));
    let gauge =
        |site: &Site| format!(r#"decocast_pods_notified{{namespace="{}",decofile="{}"}}"#, site.namespace, site.name);

    let worker = stack.worker(&proxy.flag()).await;
    stack.progress(stack.publish(&good, 2).await, "DEFERRED", "RateLimited").await;

    worker.until_metric(&gauge(&good), Some(1.0)).await;
    worker.until_metric(&gauge(&bad), Some(0.0)).await;
    proxy.heal();
    bad.delete().await;
    worker.until_metric(&gauge(&bad), None).await;
    assert_eq!(worker.metric(&gauge(&good)).await, Some(1.0));
}
