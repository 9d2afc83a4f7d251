//! Traces, read back from a real Jaeger.

use serde_json::{Value, json};
use testbed::{jaeger::Jaeger, *};

const REQUEST: &str = "POST /.decofile/reload";

fn tag<'a>(span: &'a Value, key: &str) -> &'a Value {
    span["tags"].as_array().unwrap().iter().find(|tag| tag["key"] == key).map_or(&Value::Null, |tag| &tag["value"])
}

fn named<'a>(spans: &'a [Value], name: &str) -> Vec<&'a Value> {
    spans.iter().filter(|span| span["operationName"] == name).collect()
}

#[tokio::test]
async fn one_trace_runs_from_the_command_through_two_workers_to_the_result() {
    let (stack, jaeger) = (Stack::new().await, Jaeger::start().await);
    // Its spans leave only because they are flushed on exit.
    let first =
        Worker::start(stack.run("").envs(jaeger.variables(false)).env("OTEL_BSP_SCHEDULE_DELAY", "600000")).await;
    let site = stack.site("acme").await;
    let (failing, limited) = (
        site.pod_with(PodSpec::behavior(Behavior::status(503))).await,
        site.pod_with(PodSpec::behavior(Behavior::status(429))).await,
    );
    stack.file("site.json", r#"{"private":"unpublished-price"}"#);

    let mut publish =
        stack.command(&format!("publish {} site.json --id pub-42 --commit 9f2c1ab -o json", site.target()));
    let trace = text(&CommandOutput::of(publish.envs(jaeger.variables(false)), b"").await.exits(0).json()["traceId"])
        .to_owned();
    stack.progress(1, "RETRYING", "NotificationFailed").await;
    first.stop().await;
    [&failing, &limited].iter().for_each(|pod| pod.set(Behavior::Healthy));
    let second = Worker::start(stack.run("").envs(jaeger.variables(true))).await;
    assert_eq!(stack.delivered(1).await["traceId"], trace);
    second.until_logged(&format!("trace_id={trace}")).await;
    second.stop().await;

    let steps = [
        "send publish",
        "process publish",
        "fetch content",
        "resolve pods",
        REQUEST,
        "write condition",
        "send result: retrying",
        "send result: delivered",
    ];
    let spans = jaeger.spans(&trace, &steps).await;
    let known = |reference: &Value| spans.iter().any(|span| span["spanID"] == reference["spanID"]);
    assert_eq!(spans.iter().filter(|span| !known(&span["references"][0])).count(), 1, "one root, and no orphans");
    for request in named(&spans, REQUEST) {
        assert_eq!(
            (tag(request, "http.request.method"), tag(request, "otel.kind")),
            (&json!("POST"), &json!("client"))
        );
        let failed = tag(request, "http.response.status_code") == "503";
        assert_eq!(
            (tag(request, "error") == true, tag(request, "error.type") == "ServerError"),
            (failed, failed),
            "{request}"
        );
    }
    assert_eq!(tag(named(&spans, "process publish")[0], "messaging.system"), "nats");
    let traceparent = failing.requests().pop().unwrap().headers["traceparent"].clone();
    assert!(
        named(&spans, REQUEST).iter().any(|span| traceparent == format!("00-{trace}-{}-01", text(&span["spanID"])))
    );
    assert!(
        stack
            .messages(stack::RESULT, ">", 0)
            .await
            .iter()
            .all(|result| result.headers.contains(&format!("traceparent: 00-{trace}")))
    );
    assert!([SECRET, "unpublished-price"].iter().all(|private| !json!(spans).to_string().contains(private)));
    for search in [
        format!("site:{}", site.target()),
        "commit:9f2c1ab".into(),
        "event_id:pub-42".into(),
        "reason:NotificationFailed".into(),
    ] {
        assert_eq!(
            jaeger.query(&format!("traces?service=decocast&tag=decocast.{search}")).await[0]["traceID"],
            trace,
            "{search}"
        );
    }
}

#[tokio::test]
async fn a_bad_traceparent_starts_one_new_trace_and_a_replay_links_to_it() {
    let (stack, jaeger) = (Stack::new().await, Jaeger::start().await);
    let _worker = Worker::start(stack.run("--decofile-wait 1s").envs(jaeger.variables(false))).await;
    let site = stack.site_without_decofile("acme");
    let (subject, event) =
        (format!("decocast.publish.{}", site.tokens()), json!({ "content": content(1) }).to_string());

    let sequence = stack.store(&subject, &[("traceparent", "00-nonsense")], event).await;
    let trace = text(&stack.dead(sequence, "DecofileNotFound").await["traceId"]).to_owned();
    assert_eq!(stack.results_of(sequence).await[0]["traceId"], trace);
    let spans = jaeger.spans(&trace, &["send dead letter", "send result: dead_lettered"]).await;
    assert_eq!(tag(named(&spans, "send result: dead_lettered")[0], "error.type"), "DecofileNotFound");
    site.create(json!({})).await;
    let replayed = stack.cli("dlq replay 1 --wait -o json").await.exits(0).json();

    let spans = jaeger.spans(text(&replayed["results"][0]["traceId"]), &["process replay"]).await;
    assert_eq!(tag(named(&spans, "process replay")[0], "link.trace_id"), &json!(trace));
}

#[tokio::test]
async fn a_collector_that_is_absent_or_hung_stops_neither_a_delivery_nor_the_exit() {
    let stack = Stack::new().await;
    let site = stack.site("acme").await;
    let hung = tokio::net::TcpListener::bind((address(), 14_318)).await.unwrap();
    for collector in [hung.local_addr().unwrap(), (address(), 14_318).into()] {
        for protocol in ["http/protobuf", "grpc"] {
            let mut run = stack.run("");
            run.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{collector}"))
                .env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol);
            let worker =
                Worker::start(run.env("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000").env("OTEL_BSP_SCHEDULE_DELAY", "1"))
                    .await;
            for n in 0..3 {
                stack.delivered(stack.publish(&site, n).await).await;
            }
            worker.stop().await;
        }
    }
}
