//! The admin's TypeScript client and the redeploy example, under real Deno.

use std::{net::SocketAddr, sync::Arc};

use parking_lot::Mutex;
use serde_json::{Value, json};
use testbed::{
    process::{isolated, root},
    roles::{role, with_roles},
    storefront::storefront,
    *,
};

#[tokio::test]
async fn the_client_publishes_waits_and_checks_as_the_admin_in_both_encodings() {
    for encoding in ["json", "protobuf"] {
        let stack = with_roles().await;
        let _worker = stack.worker(&format!("--encoding {encoding} {}", role("worker"))).await;
        let (good, bad) = (stack.site("good").await, stack.site("bad").await);
        good.deploy(&PodSpec::default(), true).await;
        let (pod, _tokenless) = (good.pod().await, bad.pod_with(PodSpec::tokenless()).await);
        let trace = "4bf92f3577b34da6a3ce929d0e0e4736";

        let late = stack.site("late").await;
        let refusing = late.pod_with(PodSpec::behavior(Behavior::status(404))).await;
        let mut script =
            stack.deno(root(), &format!("tests/deno/client.ts {} 00-{trace}-00f067aa0ba902b7-01", stack.namespace));
        let replay = async {
            let subject = format!("decocast.dead.eks.*.{}", late.tokens());
            let letter =
                until("the late site has a letter", async || stack.messages(stack::DEAD, &subject, 0).await.pop())
                    .await;
            refusing.set(Behavior::Healthy);
            stack.cli(&format!("dlq replay {} {}", letter.sequence, role("ops"))).await.exits(0);
        };

        tokio::join!(async { CommandOutput::of(&mut script, b"").await.exits(0) }, replay);

        assert_eq!(pod.history(), [1, 2, 3, 4, 5]);
        assert!(pod.serves(r#"{"n":5, "price":1.10,"lone":"\ud800"}"#));
        assert!(pod.requests()[0].headers["traceparent"].contains(trace));
        let events = stack.messages(stack::PUBLISH, "decocast.publish.>", 0).await;
        let as_object: Vec<bool> = events
            .iter()
            .map(|event| serde_json::from_slice::<Value>(&event.payload).unwrap()["object"].is_string())
            .collect();
        assert_eq!(as_object, [false, true, true, false, false, false, false, false]);
    }
}

#[tokio::test]
async fn the_client_chooses_versions_by_the_same_table_of_cases_as_the_command() {
    let mut deno = isolated(tool("deno"));
    deno.args(["run", "--node-modules-dir=manual", "--allow-env", "--allow-read", "tests/deno/cases.ts"]);
    let cache = tempfile::tempdir().unwrap();
    deno.current_dir(root()).env("DENO_DIR", cache.path()).env("DENO_NO_UPDATE_CHECK", "1");
    CommandOutput::of(&mut deno, b"").await.exits(0);
}

#[tokio::test]
async fn the_client_reads_and_undoes_versions_across_deploys_in_two_clusters_with_an_encoding_each() {
    let stack = with_roles().await;
    let (site, _bare) = (stack.site_at("acme", "1111111").await, stack.site("bare").await);
    site.reconcile(storefront("found").to_string()).await;
    let pod = site.pod().await;
    let flags = format!("--guard refuse {}", role("worker"));
    let eks = stack.worker(&flags).await;
    let gke = stack.worker(&format!("--cluster gke --condition-type Other --encoding protobuf {flags}")).await;
    let step = async |name: &str| {
        let mut script = stack.deno(root(), &format!("tests/deno/versions.ts {name} {}", stack.namespace));
        CommandOutput::of(&mut script, b"").await.exits(0);
    };

    step("first").await;
    assert!(pod.has(&storefront("found").to_string()));

    site.set_commit("2222222").await;
    site.reconcile(storefront("deployed").to_string()).await;
    step("afterADeploy").await;
    pod.until_has(&storefront("deployed").to_string()).await;

    site.set_commit("3333333").await;
    step("beforeTheOperator").await;

    site.set_commit("5555555").await;
    site.reconcile(storefront("deployed again").to_string()).await;
    step("afterAnotherDeploy").await;

    site.delete().await;
    stack.site_at("next", "4444444").await.reconcile(storefront("next").to_string()).await;
    step("afterARedeploy").await;

    drop((eks, gke));
    step("withoutWorkers").await;
}

#[tokio::test]
async fn the_redeploy_example_is_a_dry_run_by_default_calls_once_per_revision_and_keeps_its_cap() {
    let stack = with_roles().await;
    let _worker = stack.worker(&role("worker")).await;
    let (hook, calls) = (SocketAddr::from((address(), 18_000)), Arc::new(Mutex::new(Vec::<Value>::new())));
    let record = calls.clone();
    let called = async move |body: String| {
        record.lock().push(serde_json::from_str(&body).unwrap());
        if body.contains("shop1") { axum::http::StatusCode::BAD_GATEWAY } else { axum::http::StatusCode::OK }
    };
    let _hook = proxy::serve(hook, axum::Router::new().fallback(called)).await;
    let shops = Shops::open(&stack, 3, 2, PodSpec::tokenless).await;
    for shop in [0, 0, 1, 1, 2] {
        stack.dead(shops.publish(&stack, shop).await, "MissingReloadToken").await;
    }
    stack.dead(stack.send(&shops.shops[0].site, json!({ "content": "" })).await, "InvalidEvent").await;
    let run = async |flags: &str| {
        CommandOutput::of(
            stack
                .deno(root(), &format!("examples/redeploy.ts --hook http://{hook}/ --once {flags}"))
                .env("NATS_URL", stack.nats_url().replace("://", "://root:root@")),
            b"",
        )
        .await
    };
    let revisions = || calls.lock().iter().map(|call| text(&call["revision"]).to_owned()).collect::<Vec<_>>();

    assert_eq!(run("").await.exits(0).out.matches("would call").count(), 5);
    assert!(revisions().is_empty());

    let copies = futures::future::join_all([1, 2].map(|_| run("--apply --max-per-hour 2"))).await;
    let printed: String = copies.into_iter().map(|output| output.exits(0).out).collect();
    assert!(printed.contains(r#""failed""#) && printed.contains(r#""capped""#), "{printed}");
    assert_eq!(revisions(), ["shop0-site-00001", "shop1-site-00001"]);

    // Even a copy that has lost its place, and reads every letter again.
    for (cap, total) in [(2, 2), (3, 3)] {
        stack.js("CONSUMER.DELETE.DECOCAST_DEAD.decocast-redeploy", Value::Null).await;
        run(&format!("--apply --max-per-hour {cap}")).await.exits(0).says("already called");
        assert_eq!(revisions().len(), total);
    }
    let expected = json!({ "cluster": "eks", "namespace": stack.namespace, "decofile": "shop2", "service": "shop2-site", "revision": "shop2-site-00001" });
    assert_eq!((stack.count(stack::DEAD).await, &calls.lock()[2]), (6, &expected));
    run("--max-per-hour 0").await.exits(2).says("usage");
}

#[tokio::test]
async fn without_a_trace_to_continue_the_client_starts_one_that_every_cluster_shares() {
    let (stack, _eks) = Stack::running("").await;
    let _gke = stack.worker("--cluster gke --condition-type Other").await;

    let published = crate::connecting::client(&stack, "").await.exits(0).json();

    let traces: Vec<&Value> =
        published["results"].as_array().unwrap().iter().map(|result| &result["traceId"]).collect();
    assert_eq!((text(&published["traceId"]).len(), traces), (32, vec![&published["traceId"]; 2]));
}
