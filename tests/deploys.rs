//! Publishes that meet a deploy: which commit an event is of, and whether its Decofile still stands for it.

use serde_json::json;
use testbed::*;

#[tokio::test]
async fn a_short_or_upper_case_sha_matches_and_a_branch_names_no_commit() {
    let (stack, _worker) = Stack::running("--decofile-wait 0s").await;
    let (pinned, branch) = (stack.site_at("pinned", "9f2c1ab4e0d7").await, stack.site_at("branch", "main").await);

    for (site, commit) in [(&pinned, "9f2c1ab"), (&pinned, "9F2C1AB4E0D7"), (&branch, "4be07d3")] {
        stack.delivered(stack.publish_at(site, commit, 1).await).await;
    }
    for (site, commit) in [(&pinned, "9f2c1a"), (&branch, "release")] {
        stack.dead(stack.publish_at(site, commit, 1).await, "CommitMismatch").await;
    }
}

#[tokio::test]
async fn the_stored_copy_is_not_delivered_until_it_is_current() {
    let (stack, _worker) = Stack::running("").await;
    let (github, inline) = (stack.site_at("github", "one").await, stack.site("inline").await);
    github.reconcile(content(1)).await;
    inline.store_copy(content(1)).await;
    github.set_commit("two").await;
    inline.set_spec(json!({ "inline": { "value": { "site.json": { "title": "Shop" }, "n.json": 2.0 } } })).await;

    for site in [github, inline] {
        let pod = site.pod().await;
        let sequence = stack.send(&site, json!({})).await;
        stack.progress(sequence, "DEFERRED", "CommitMismatch").await;
        site.reconcile(content(2)).await;
        stack.delivered(sequence).await;
        assert_eq!(pod.history(), [2]);
    }
}

#[tokio::test]
async fn an_event_without_a_commit_does_not_undo_a_deploy_that_came_while_it_waited() {
    let stack = Stack::new().await;
    let proxy = KubeProxy::start(&stack).await;
    let worker = stack.worker(&format!("--give-up-after 1s {}", proxy.flag())).await;
    let mut sites = Vec::new();
    for name in ["letter", "other", "equal", "lagging", "copyless", "undeployed"] {
        let site = stack.site_at(name, "one").await;
        if !["copyless", "undeployed"].contains(&name) {
            site.reconcile(content(0)).await;
            crate::following::until_judged(&stack, &site).await;
        }
        sites.push((site.pod().await, site));
    }
    stack.at_rest().await;
    proxy.fail("", KubeFault::Status(500));
    stack.dead(stack.publish(&sites[0].1, 1).await, "KubernetesUnavailable").await;
    worker.stop().await;
    for (_, site) in &sites[1..] {
        stack.publish(site, 1).await;
    }
    // Five seconds count as the same change, and Kubernetes keeps whole ones.
    tokio::time::sleep(ms(6100)).await;
    for (_, site) in &sites[..5] {
        site.set_commit("two").await;
    }
    for (index, stored) in
        [(0, content(2)), (1, content(2)), (2, r#"{ "site": {"title":"Shop"}, "n": 1.0 }"#.into()), (5, content(2))]
    {
        sites[index].1.reconcile(stored).await;
    }
    sites[3].1.store_copy(content(1)).await;
    sites[4].1.set_status(json!({ "githubCommit": "two" })).await;

    let _worker = stack.worker("").await;

    stack.cli("dlq replay 1 --wait").await.exits(0).says("a deploy has brought other content");
    stack.progress(4, "DEFERRED", "CommitMismatch").await;
    sites[3].1.reconcile(content(2)).await;
    for sequence in [2, 4] {
        stack.superseded(sequence).await;
    }
    for sequence in [3, 5, 6] {
        stack.delivered(sequence).await;
    }
    stack.at_rest().await;
    assert_eq!(
        sites.iter().map(|(pod, _)| pod.received().contains(&1)).collect::<Vec<_>>(),
        [false, false, true, false, true, true]
    );
}

#[tokio::test]
async fn events_outlive_a_decofile_that_is_recreated_with_their_commit() {
    let (stack, _worker) = Stack::running("").await;
    let (open, waiting) = (stack.site_at("open", "one").await, stack.site_at("waiting", "one").await);
    let pods = [open.pod_with(PodSpec::behavior(Behavior::status(429))).await, waiting.pod().await];
    stack.progress(stack.publish_at(&open, "one", 1).await, "DEFERRED", "RateLimited").await;
    stack.progress(stack.send(&waiting, json!({ "commit": "one" })).await, "DEFERRED", "CommitMismatch").await;

    tokio::join!(open.delete(), waiting.delete());
    eventually("the deletion is noticed", async || !stack.state("note.>").await[0]["deleted_since"].is_null()).await;
    for site in [&open, &waiting] {
        site.create(json!({ "github": { "commit": "one" } })).await;
    }
    waiting.reconcile(content(1)).await;
    pods[0].set(Behavior::Healthy);

    tokio::join!(stack.delivered(1), stack.delivered(2));
    assert!(pods.iter().all(|pod| pod.serves(content(1))));
    assert_eq!(open.condition().await["status"], "True");
}
