//! Which pods are sent a publish, what their answers mean, and what the condition says.

use serde_json::{Value, json};
use testbed::{site::ID, *};

fn causes(result: &Value) -> Vec<&str> {
    let mut causes: Vec<&str> = result["pods"].as_array().unwrap().iter().map(|pod| text(&pod["cause"])).collect();
    causes.sort_unstable();
    causes
}

#[tokio::test]
async fn a_publish_reaches_every_pod_and_is_reported() {
    let (stack, worker) = Stack::running("--log-format json").await;
    let (site, other) = (stack.site("acme.v2").await, stack.site("other").await);
    let (pods, stranger) = (site.pods(3, PodSpec::default).await, other.pod().await);
    assert_eq!(
        worker.metric(r#"decocast_events_total{outcome="dead_lettered",reason="InvalidEvent"}"#).await,
        Some(0.0)
    );

    let sequence = stack.send(&site, json!({ "id": "pub-42", "commit": "9f2c1ab", "content": content(1) })).await;
    let result = stack.delivered(sequence).await;
    stack.at_rest().await;

    assert!(pods.iter().all(|pod| pod.serves(content(1)) && pod.requests().len() == 1));
    assert!(stranger.requests().is_empty());
    let expected = json!({
        "id": "pub-42", "sequence": "1", "cluster": "eks", "namespace": site.namespace, "decofile": "acme.v2", "commit": "9f2c1ab",
        "revision": revision(content(1).as_bytes()), "replay": 0, "message": "delivered to 3 pods",
    });
    expected.as_object().unwrap().iter().for_each(|(field, value)| assert_eq!(&result[field], value, "{field}"));
    let first = pods.iter().map(|pod| &pod.name).min().unwrap();
    assert_eq!(
        result["pods"][0],
        json!({ "name": first, "state": "POD_STATE_DELIVERED", "cause": "", "httpStatus": 200, "attempts": 1 })
    );
    let stored = stack.messages(stack::RESULT, &format!("decocast.result.eks.{}", site.tokens()), 0).await;
    assert!(stored.len() == 1 && stored[0].headers.contains("Content-Type: application/json"));

    let condition = site.until_condition("True", "NotificationSucceeded").await;
    assert!(
        text(&condition["message"]).contains("commit:9f2c1ab") && condition["observedGeneration"] == 1,
        "{condition}"
    );
    assert_eq!(
        worker.metric(r#"decocast_events_total{outcome="delivered",reason="NotificationSucceeded"}"#).await,
        Some(1.0)
    );
    assert_eq!(worker.metric(r#"decocast_pod_requests_total{result="delivered"}"#).await, Some(3.0));
    assert_eq!(worker.metric(r#"decocast_publish_latency_seconds_count{outcome="delivered"}"#).await, Some(1.0));
    let lines: Vec<Value> = worker.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let line = lines.iter().find(|line| line["outcome"] == "delivered").unwrap();
    assert_eq!(
        (&line["target"], &line["sequence"], &line["trace_id"]),
        (&json!(site.target()), &json!(1), &result["traceId"])
    );
    assert_eq!(text(&result["traceId"]).len(), 32);
    worker.stop().await;
}

#[tokio::test]
async fn the_port_and_token_come_from_the_right_container_also_over_ipv6() {
    let (stack, _worker) = Stack::running("").await;
    let site = stack.site("acme").await;
    fn put_first(pod: &mut Value, name: &str) {
        let decoy = json!({ "name": name, "image": "x", "ports": [{ "containerPort": 18_001 }] });
        pod["spec"]["containers"].as_array_mut().unwrap().insert(0, decoy);
    }
    let renamed = |pod: &mut Value| {
        pod["spec"]["containers"][0]["name"] = "user-container".into();
        pod["spec"]["containers"].as_array_mut().unwrap().reverse();
    };
    let mut pods = Vec::new();
    for spec in [
        PodSpec { address: Some("[::1]:0".parse().unwrap()), ..PodSpec::default() },
        PodSpec { edit: |pod| put_first(pod, "sidecar"), ..PodSpec::default() },
        PodSpec { edit: renamed, ..PodSpec::default() },
        PodSpec {
            address: Some((address(), 8000).into()),
            edit: |pod| pod["spec"]["containers"][0]["ports"] = json!([]),
            ..PodSpec::default()
        },
    ] {
        pods.push(site.pod_with(spec).await);
    }

    stack.delivered(stack.publish(&site, 1).await).await;

    assert!(pods.iter().all(|pod| pod.serves(content(1))));
}

#[tokio::test]
async fn the_deployment_id_of_the_spec_picks_the_pods_and_stays_text() {
    let (stack, _worker) = Stack::running("").await;
    let site = stack.site("acme").await;
    let by_name = site.pod().await;
    let by_id = site
        .pod_with(PodSpec { edit: |pod| pod["metadata"]["labels"][ID] = "k3x9f2".into(), ..PodSpec::default() })
        .await;

    site.set_spec(json!({ "deploymentId": "k3x9f2" })).await;
    stack.delivered(stack.publish(&site, 1).await).await;
    site.set_spec(json!({ "deploymentId": "acme,serving.knative.dev/service" })).await;
    stack.delivered(stack.publish(&site, 2).await).await;

    assert_eq!((by_name.history(), by_id.history()), (vec![], vec![1]));
}

#[tokio::test]
async fn pods_that_are_not_serving_are_skipped() {
    let (stack, _worker) = Stack::running("").await;
    let site = stack.site("acme").await;
    let unready =
        PodSpec { edit: |pod| pod["status"]["conditions"][0]["status"] = "False".into(), ..PodSpec::default() };
    let pending =
        site.pod_with(PodSpec { edit: |pod| pod["status"]["phase"] = "Pending".into(), ..PodSpec::default() }).await;
    let no_ip = site
        .pod_with(PodSpec { edit: |pod| pod["status"] = json!({ "phase": "Running" }), ..PodSpec::default() })
        .await;
    let terminating = site
        .pod_with(PodSpec { edit: |pod| pod["metadata"]["finalizers"] = json!(["testbed/hold"]), ..PodSpec::default() })
        .await;
    terminating.delete().await;
    let (answering, mut silent) = (site.pod_with(unready.clone()).await, site.pod_with(unready).await);
    silent.server.stop().await;

    let result = stack.delivered(stack.publish(&site, 1).await).await;

    assert_eq!(causes(&result), ["", "NoAddress", "NotReady", "NotRunning", "Terminating"]);
    assert_eq!(result["pods"][0]["state"], "POD_STATE_SKIPPED");
    assert!(answering.serves(content(1)));
    assert!([pending, no_ip, terminating].iter().all(|pod| pod.requests().is_empty()));
}

#[tokio::test]
async fn a_site_scaled_to_zero_succeeds_and_says_so_also_without_knative() {
    let stack = Stack::new().await;
    let proxy = KubeProxy::start(&stack).await;
    let _worker = stack.worker(&proxy.flag()).await;
    let site = stack.site("acme").await;
    site.deploy(&PodSpec::default(), true).await;
    for n in [1, 2] {
        let result = stack.delivered(stack.publish(&site, n).await).await;
        assert!(text(&result["message"]).contains("scaled to zero"));
        assert!(site.is_true_for(&content(n)).await);
        proxy.fail("serving.knative.dev/v1", KubeFault::Status(404));
    }
}

#[tokio::test]
async fn answers_that_will_not_change_are_not_retried_and_a_redirect_is_not_followed() {
    let (stack, _worker) = Stack::running("").await;
    let site = stack.site("acme").await;
    let elsewhere = Server::start((address(), 18_000).into(), Some(String::new()), Behavior::Healthy).await;
    let redirect = Behavior::Refuse(307, format!("location: http://{}/.decofile/reload\r\n", elsewhere.address));
    let mut pods = Vec::new();
    for behavior in [Behavior::status(400), Behavior::status(404), Behavior::status(413), redirect, Behavior::Page] {
        pods.push(site.pod_with(PodSpec::behavior(behavior)).await);
    }

    let sequence = stack.publish(&site, 1).await;
    let result = stack.dead(sequence, "NotificationFailed").await;
    stack.at_rest().await;

    assert_eq!(causes(&result), ["NotReloadRoute", "Redirected", "Rejected", "Rejected", "Rejected"]);
    assert!(pods.iter().all(|pod| pod.requests().len() == 1));
    assert!(elsewhere.requests().is_empty());
    assert_eq!(stack.results_of(sequence).await.len(), 1);
}

#[tokio::test]
async fn passing_failures_get_three_quick_attempts_and_then_only_those_pods_are_retried() {
    let (stack, _worker) = Stack::running("--retry-delay 3s").await;
    let site = stack.site("acme").await;
    let healthy = site.pod().await;
    let mut failing = Vec::new();
    for behavior in [
        Behavior::status(408),
        Behavior::status(503),
        Behavior::Reset,
        Behavior::BreakUploads(400),
        Behavior::Endless(500),
    ] {
        failing.push(site.pod_with(PodSpec::behavior(behavior)).await);
    }
    let spec = PodSpec::default();
    let mut refusing = site.pod_with(spec.clone()).await;
    refusing.server.stop().await;

    let sequence = stack.publish(&site, 1).await;
    let result = stack.progress(sequence, "RETRYING", "NotificationFailed").await;

    assert_eq!(
        causes(&result),
        ["", "ConnectionBroken", "ConnectionBroken", "ConnectionRefused", "ServerError", "ServerError", "Timeout"]
    );
    assert!(result["pods"].as_array().unwrap()[..6].iter().all(|pod| pod["attempts"] == 3), "{result}");
    site.until_condition("False", "NotificationFailed").await;
    failing.iter().for_each(|pod| pod.set(Behavior::Healthy));
    refusing.server = Server::start(refusing.address, spec.token, Behavior::Healthy).await;
    stack.delivered(sequence).await;
    assert!(failing.iter().chain([&refusing]).all(|pod| pod.serves(content(1))));
    assert_eq!(healthy.requests().len(), 1);
}

#[tokio::test]
async fn a_time_out_ends_the_quick_attempts_and_retries_end_in_a_dead_letter() {
    let (stack, _worker) = Stack::running("--request-timeout 500ms --give-up-after 4s --catch-up 0s").await;
    let site = stack.site("acme").await;
    let pod = site.pod_with(PodSpec::behavior(Behavior::Hang)).await;

    let sequence = stack.publish(&site, 1).await;
    let first = stack.progress(sequence, "RETRYING", "NotificationFailed").await;
    let last = stack.dead(sequence, "NotificationFailed").await;
    stack.at_rest().await;

    assert_eq!((&first["pods"][0]["cause"], &first["pods"][0]["attempts"]), (&json!("Timeout"), &json!(1)));
    assert!(last["pods"][0]["attempts"].as_u64() > Some(1) && pod.requests().len() <= 5);
    assert!(time(&last["finishedAt"]).duration_since(time(&last["publishedAt"])).as_millis() >= 3900);
}

#[tokio::test]
async fn a_pod_without_a_token_ends_the_event_at_once_and_its_sibling_is_still_retried() {
    let (stack, _worker) = Stack::running("").await;
    let site = stack.site("acme").await;
    let (_tokenless, flaky) =
        (site.pod_with(PodSpec::tokenless()).await, site.pod_with(PodSpec::behavior(Behavior::status(503))).await);

    let sequence = stack.publish(&site, 1).await;
    stack.dead(sequence, "MissingReloadToken").await;
    flaky.set(Behavior::Healthy);

    flaky.until_serves(content(1)).await;
    stack.at_rest().await;
    stack.accounts_for([sequence]).await;
    assert_eq!(site.condition().await["reason"], "MissingReloadToken");
}

#[tokio::test]
async fn an_endless_response_and_proxy_variables_change_nothing() {
    let stack = Stack::new().await;
    let proxy = Server::start((address(), 18_000).into(), Some(String::new()), Behavior::Healthy).await;
    let variables = ["HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy", "ALL_PROXY"]
        .map(|name| (name, format!("http://{}", proxy.address)));
    let _worker = Worker::start(stack.run("").envs(variables)).await;
    let site = stack.site("acme").await;
    let pod = site.pod_with(PodSpec::behavior(Behavior::Endless(200))).await;

    stack.delivered(stack.publish(&site, 1).await).await;

    assert!(pod.serves(content(1)) && proxy.requests().is_empty());
}

#[tokio::test]
async fn fanout_bounds_the_pods_at_once() {
    let (stack, _worker) = Stack::running("--fanout 2").await;
    let (site, other) = (stack.site("acme").await, stack.site("other").await);
    let pods = site.pods(5, || PodSpec::behavior(Behavior::Hold)).await;
    let asked = || pods.iter().filter(|pod| !pod.received().is_empty()).count();

    let sequence = stack.publish(&site, 1).await;
    eventually("two pods are asked", async || asked() >= 2).await;
    stack.delivered(stack.publish(&other, 1).await).await;

    assert_eq!(asked(), 2);
    pods.iter().for_each(|pod| pod.set(Behavior::Healthy));
    pods.iter().for_each(|pod| pod.release());
    stack.delivered(sequence).await;
    assert!(pods.iter().all(|pod| pod.history() == [1]));
}

#[tokio::test]
async fn the_condition_keeps_what_another_writer_wrote_meanwhile_and_its_own_transition_time() {
    let (stack, _worker) = Stack::running("").await;
    let site = stack.site("acme").await;
    let pod = site.pod_with(PodSpec::behavior(Behavior::Hold)).await;
    let condition = |kind: &str| json!({ "type": kind, "status": "True", "reason": "Fine", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z" });

    let sequence = stack.publish(&site, 1).await;
    pod.until_sent(1).await;
    site.set_status(json!({ "conditions": [condition("Ready"), condition("PodsNotified")], "configMapName": "kept" }))
        .await;
    pod.release();
    stack.delivered(sequence).await;

    let status = site.resource().await["status"].take();
    assert_eq!((&status["conditions"][0], &status["configMapName"]), (&condition("Ready"), &json!("kept")));
    assert!(site.is_true_for(&content(1)).await);
    assert_eq!(status["conditions"][1]["lastTransitionTime"], "2020-01-01T00:00:00Z");
    pod.set(Behavior::status(404));
    stack.dead(stack.publish(&site, 2).await, "NotificationFailed").await;
    assert_ne!(site.condition().await["lastTransitionTime"], "2020-01-01T00:00:00Z");
}

#[tokio::test]
async fn another_prefix_and_condition_type_stay_apart_from_the_defaults() {
    let (stack, _worker) = Stack::running("--prefix trial --condition-type DecocastNotified").await;
    let site = stack.site("acme").await;

    stack.store(&format!("trial.publish.{}", site.tokens()), &[], json!({ "content": content(1) }).to_string()).await;
    stack.until_count("TRIAL_RESULT", 1).await;

    assert_eq!(site.resource().await["status"]["conditions"][0]["type"], "DecocastNotified");
    let streams = [
        "KV_trial-state",
        "OBJ_trial-content",
        "OBJ_trial-letters",
        "OBJ_trial-versions",
        "TRIAL_ACTIVITY",
        "TRIAL_DEAD",
        "TRIAL_PUBLISH",
        "TRIAL_RESULT",
    ];
    assert_eq!(stack.js("STREAM.NAMES", json!({})).await["streams"], json!(streams));
}

#[tokio::test]
async fn the_worker_is_alive_but_not_ready_until_it_reaches_both_servers() {
    let mut stack = Stack::on(Api::shared().await, vec![Nats::prepared("nats-server", address(), "")]).await;
    let mut proxy = KubeProxy::start(&stack).await;
    proxy.down().await;
    let worker = Worker::spawn(&mut stack.run(&proxy.flag()));
    let says = async |words: &str| {
        let answer = async || get(&format!("{}/readyz", worker.url)).await.filter(|(_, body)| body.contains(words));
        until(words, answer).await.0
    };

    assert_eq!((says("NATS has not").await, worker.status("/healthz").await), (503, 200));
    stack.nats[0].resume().await;
    assert_eq!(says("Kubernetes has not").await, 503);
    proxy.up().await;
    assert_eq!(says("ready").await, 200);
    stack.nats[0].kill();
    assert_eq!(says("NATS has not").await, 503);
    worker.stop().await;
}

#[tokio::test]
async fn streams_expire_as_documented_and_an_operators_changes_are_left_alone() {
    const DAY: u64 = 86_400_000_000_000;
    let (stack, worker) = Stack::running("").await;
    let mut config = stack.js("STREAM.INFO.DECOCAST_RESULT", Value::Null).await["config"].take();
    assert_eq!(config["duplicate_window"], DAY);
    for (stream, days) in [
        ("DECOCAST_PUBLISH", 7),
        ("DECOCAST_RESULT", 7),
        ("DECOCAST_DEAD", 30),
        ("OBJ_decocast-content", 8),
        ("OBJ_decocast-letters", 31),
    ] {
        assert_eq!(
            stack.js(&format!("STREAM.INFO.{stream}"), Value::Null).await["config"]["max_age"],
            days * DAY,
            "{stream}"
        );
    }
    config["max_msgs"] = 12_345.into();
    stack.js("STREAM.UPDATE.DECOCAST_RESULT", config.clone()).await;

    worker.stop().await;
    let _worker = stack.worker("").await;

    assert_eq!(stack.js("STREAM.INFO.DECOCAST_RESULT", Value::Null).await["config"], config);
}

#[tokio::test]
async fn settings_that_cannot_work_are_refused_with_the_fix() {
    let stack = Stack::new().await;
    for (flags, fix) in [
        ("--cluster a.b", "letters, digits"),
        ("--cluster a --retry-delay 5", "30s"),
        ("--cluster a --memory-budget 1MiB", "--max-content"),
        ("--cluster a --kubeconfig missing", "not a usable kubeconfig"),
    ] {
        stack.cli(&format!("run --listen {}:19090 {flags}", address())).await.exits(2).says(fix);
    }
}
