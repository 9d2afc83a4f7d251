//! The worker's peak memory, when far more is published at once than its budget holds.

use serde_json::json;
use testbed::*;

use crate::MIB;

/// The MiB that a worker may take beyond its budget. The target is for the release build. An unoptimised one is larger,
/// and is held to the margin that the chart requires of a memory limit.
const MARGIN: u64 = if cfg!(debug_assertions) { 256 } else { 128 };

pub async fn stays_within_the_budget() {
    let stack = Stack::new().await;
    let worker = stack.guarding_worker("--log-level info").await;
    let mut sites = Vec::new();
    for n in 0..50 {
        let site = stack.site(&format!("large{n}")).await;
        let content = sized(n, 20_000_000);
        let object = stack.upload(content.as_bytes()).await;
        sites.push((
            site.pods(2, || PodSpec::behavior(Behavior::Slow(ms(3000)))).await,
            site,
            object,
            pod::Swap::of(content.as_bytes()),
        ));
    }
    let sequences = futures::future::join_all(
        sites.iter().map(|(_, site, object, _)| stack.send(site, json!({ "object": object }))),
    )
    .await;
    for sequence in sequences {
        stack.delivered(sequence).await;
    }
    assert!(sites.iter().all(|(pods, .., swap)| pods.iter().all(|pod| pod.log(|log| log.swaps == [swap.clone()]))));
    stack.until_versions_are_saved().await;
    let peak = (worker.memory("VmHWM") as f64 / MIB) as u64;
    println!("50 sites published 20 MB at once: the worker peaked at {peak} MiB, and may take 512 + {MARGIN}");
    assert!(peak <= 512 + MARGIN);
}
