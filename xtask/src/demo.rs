//! Publishes, the on-call loop for one that fails, the repair of a stale pod, versions, bad content stopped and undone,
//! and a rollout that stops in its first wave.

use serde_json::{Value, json};
use testbed::{clusters::Clusters, fleet, jaeger::Jaeger, storefront::*, *};

struct Demo {
    stack: Stack,
    jaeger: Option<Jaeger>,
}

impl Demo {
    fn tracing(&self) -> Vec<(&'static str, String)> {
        self.jaeger.iter().flat_map(|jaeger| jaeger.variables(false)).collect()
    }

    async fn shows(&self, words: &str, code: i32) -> CommandOutput {
        println!("\n$ decocast {words}");
        let output = CommandOutput::of(self.stack.command(words).envs(self.tracing()), b"").await.exits(code);
        print!("{}{}", output.out, output.err);
        output
    }

    async fn outcome(&self, site: &Site, reason: &str) {
        let condition = site.condition().await;
        assert_eq!(condition["reason"], reason);
        println!("condition: PodsNotified={} {reason}: {}", text(&condition["status"]), text(&condition["message"]));
        if let (Some(jaeger), Some(result)) = (&self.jaeger, self.stack.results(|_| true).await.last()) {
            println!("trace: {}/trace/{}", jaeger.url(), text(&result["traceId"]));
        }
    }
}

/// Gives the pods of the site that it makes.
async fn bad_content(demo: &Demo) -> Vec<Pod> {
    let (site, good) = (demo.stack.site_at("store", "5d0e7a1").await, storefront("Summer sale"));
    let (deployed, target) = (good.to_string(), site.target());
    let pods = site.pods(3, || PodSpec::booting(&deployed)).await;
    let publish = async |blocks: &Value, flags: &str, code: i32| {
        demo.stack.file("site.json", blocks.to_string());
        demo.shows(&format!("publish {target} site.json --author editor {flags}"), code).await
    };

    println!("\n== 6. A site is deployed. Its stored copy becomes its first version, and no pod is written to");
    site.reconcile(&deployed).await;
    eventually("the stored copy is found", async || !demo.stack.record(&site).await["head"].is_null()).await;
    demo.stack.at_rest().await;
    demo.shows(&format!("status {target}"), 0).await.says("found");
    assert!(pods.iter().all(|pod| pod.uploads() == 0));

    println!("\n== 7. Its very first publish has a wrong headline. Ops see what changed, and roll it back");
    let wrong = storefront("Everything is free");
    publish(&wrong, "--wait", 0).await;
    demo.shows(&format!("diff {target}"), 0).await.says(r#""Summer sale" → "Everything is free""#);
    demo.shows(&format!("rollback {target} --author ops --note wrong-headline --yes --wait"), 0).await;
    assert!(pods.iter().all(|pod| pod.serves(&deployed)));

    println!(
        "\n== 8. The guard refuses an error page, a header that is gone, and an edit on top of the wrong headline"
    );
    publish(&json!({ "message": "Not Found", "status": "404" }), "--wait", 1).await.says("NotBlocks");
    publish(&without(good.clone(), "Header"), "--wait", 1).await.says("DanglingReference");
    let mut edited = wrong;
    edited["Footer"] = json!({ "__resolveType": "site/sections/Footer.tsx" });
    publish(&edited, "--wait", 1).await.says("RestoresRolledBack");

    println!(
        "\n== 9. A typo in the site's settings breaks every page. One pod tries it, and gets the earlier content back"
    );
    publish(&with_typo(good), "--wait", 1).await.says("CanaryFailed");
    assert!(pods.iter().all(|pod| pod.serves(&deployed)));

    println!("\n== 10. Ops freeze the site. Its history has each version, and each publish that made none");
    demo.shows(&format!("hold {target} --author ops --note Black-Friday"), 0).await;
    // The exit status is 1 for as long as the newest publish has an open dead letter.
    demo.shows(&format!("status {target} --history"), 1).await;
    pods
}

/// The two clusters have a NATS of their own, so that the stack which `--keep` leaves up has one cluster.
async fn stopped_rollout() {
    println!("\n== 11. A risky change goes to the cluster eks first, and gke waits. Each has an API server of its own");
    let (fleet, good) = (Clusters::start(&["eks", "gke"], "").await, storefront("Summer sale"));
    let (eks, gke) = tokio::join!(fleet.shop("eks", "market", &good, 2), fleet.shop("gke", "market", &good, 2));
    let (target, risky) = (eks.site.target(), with_section(good.clone(), "pages-1", shelf(products("sale"))));
    let shows = async |words: &str, code: i32| {
        let output = fleet.ops(words).await.exits(code);
        print!("\n$ decocast {words}\n{}{}", output.out, output.err);
        output
    };
    let (status, activity) = (format!("status {target}"), format!("activity {target}"));
    let until_says = async |words: &str, news: &str| {
        eventually(&format!("{words} says {news}"), async || fleet.ops(words).await.out.contains(news)).await;
    };
    fleet.file("site.json", risky.to_string());
    shows(&format!("publish {target} site.json --wave eks --bake 1m --author editor --note new-shelf"), 0).await;
    fleet.waits_in("gke", 1, "AwaitingWave").await;
    until_says(&status, "eks baking").await;
    shows(&status, 0).await.says("is in wave 1 of 2: eks baking").says("then gke waiting");
    assert!(eks.has(&risky));

    println!("\n== 12. The new shelf's upstream fails during the bake. eks goes back, and gke never gets the change");
    eks.pods.iter().for_each(|pod| pod.set_upstream(Upstream::RefusesOneIn(1, 500)));
    fleet.ends_in("gke", 1, "StoppedElsewhere").await;
    eks.until_has(&good).await;
    until_says(&activity, "withdrawal").await;
    shows(&status, 1).await.says("has stopped in wave 1 of 2: eks failed").says("the bake failed");
    shows(&activity, 0).await;
    assert!(gke.has(&good) && gke.uploads() == 0);
    println!("\nuploads to the pods: {} in eks, {} in gke", eks.uploads(), gke.uploads());
    drop(fleet);
    [eks, gke].iter().for_each(|shop| shop.site.api.stop());
}

/// Gives a site that takes publishes, and the pods of all the sites that it makes.
async fn one_cluster(demo: &Demo, worker: &Worker) -> (Site, Vec<Pod>) {
    let stack = &demo.stack;
    let headline = |title: &str| drop(stack.file("blocks/home.json", format!(r#"{{ "title": "{title}" }}"#)));
    let (shop, outlet) = (stack.site("shop").await, stack.site("outlet").await);
    shop.deploy(&PodSpec::default(), true).await;
    let pods = shop.pods(3, || PodSpec::behavior(Behavior::Slow(ms(30)))).await;

    println!("\n== 1. A publish reaches every pod");
    headline("Summer sale");
    demo.shows(&format!("publish {} blocks --commit 9f2c1ab --wait", shop.target()), 0).await;
    demo.outcome(&shop, "NotificationSucceeded").await;

    println!("\n== 2. One pod answers 429: the publish is deferred, and the condition is left alone meanwhile");
    headline("Last day");
    pods[1].set(Behavior::retry_after("1"));
    let (before, publish) =
        (shop.condition().await, format!("publish {} blocks --commit 4be07d3 --wait", shop.target()));
    let relent = async {
        stack.progress(2, "DEFERRED", "RateLimited").await;
        assert_eq!(shop.condition().await, before);
        pods[1].set(Behavior::Slow(ms(30)));
    };
    tokio::join!(demo.shows(&publish, 0), relent);
    demo.outcome(&shop, "NotificationSucceeded").await;

    println!("\n== 3. Another site was deployed before its Decofile arrived, so its pods have no reload token");
    outlet.deploy(&PodSpec::tokenless(), false).await;
    let tokenless = outlet.pods(2, || PodSpec::tokenless().unlabelled()).await;
    demo.shows("audit", 1).await;
    demo.shows(&format!("publish {} blocks --commit c81d5e2 --wait", outlet.target()), 1).await;
    demo.outcome(&outlet, "MissingReloadToken").await;
    demo.shows("dlq list", 0).await;
    demo.shows("dlq show 1", 0).await;

    println!("\n== 4. The site is redeployed. Its new pods catch up by themselves, and a replay closes the letter");
    let mended = PodSpec { revision: 2, ..PodSpec::default() };
    outlet.deploy(&mended, true).await;
    let redeployed = outlet.pods(2, || mended.clone()).await;
    futures::future::join_all(tokenless.iter().map(Pod::delete)).await;
    outlet.until_condition("True", "NotificationSucceeded").await;
    demo.shows(&format!("check {}", outlet.target()), 0).await;
    demo.shows("dlq replay 1 --wait", 0).await;
    demo.outcome(&outlet, "NotificationSucceeded").await;
    demo.shows("dlq list", 0).await;

    println!("\n== 5. A pod's file watcher loads older content over what was published, and the sweep repairs it");
    // The pod refuses uploads for a moment, so that there is time to see it stale.
    pods[0].set(Behavior::RefuseUploads(429));
    pods[0].mount(r#"{"home":{"title":"Summer sale"}}"#);
    demo.shows(&format!("check {} --strict", shop.target()), 1).await;
    pods[0].set(Behavior::Slow(ms(30)));
    worker.until_logged(&format!("repaired a stale pod target={}", shop.target())).await;
    stack.at_rest().await;
    demo.shows(&format!("check {} --strict", shop.target()), 0).await;
    demo.shows("status", 0).await;
    assert!(pods.iter().chain(&redeployed).all(|pod| pod.serves(r#"{"home":{"title":"Last day"}}"#)));

    let store = bad_content(demo).await;
    (shop, pods.into_iter().chain(redeployed).chain(store).collect())
}

pub async fn run(keep: bool) {
    println!("Starting NATS, etcd, kube-apiserver{} and a worker on loopback…", if keep { ", Jaeger" } else { "" });
    let demo = Demo { stack: Stack::new().await, jaeger: if keep { Some(Jaeger::start().await) } else { None } };
    let stack = &demo.stack;
    let worker = Worker::start(stack.run("--sweep 1s").env_remove("DECOCAST_GUARD").envs(demo.tracing())).await;
    let (shop, pods) = one_cluster(&demo, &worker).await;
    let Some(jaeger) = &demo.jaeger else {
        worker.stop().await;
        // This frees the API server for one of the rollout's clusters, which saves starting another.
        drop((shop, pods, demo));
        return stopped_rollout().await;
    };
    stopped_rollout().await;

    let _fleet = fleet::in_every_state(stack).await;
    let console = stack.console(&format!("--allow-changes --trace-url {}", jaeger.url())).await;
    println!("\nThe console, over a fleet that has a site in every state: {}", console.url);
    println!("\nThe stack stays up until Ctrl-C. In another terminal:\n");
    let path =
        [worker::binary(), tool("kubectl")].map(|program| program.parent().unwrap().display().to_string()).join(":");
    println!("export PATH={path}:$PATH");
    println!(
        "export NATS_URL={} KUBECONFIG={}",
        stack.nats_url(),
        stack.api.kubeconfig(stack.folder.path(), api::ADMIN).display()
    );
    println!(
        "export {}",
        demo.tracing().iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ")
    );
    println!("echo '{{\"home\":{{\"title\":\"Hello\"}}}}' | decocast publish {} - --wait", shop.target());
    println!("kubectl get decofiles -n {} -o yaml\ncurl {}/metrics", stack.namespace, worker.url);
    std::future::pending::<()>().await;
}
