//! The last release beside this one, on servers that have that release's permissions file.

use std::path::{Path, PathBuf};

use serde_json::json;
use testbed::{
    roles::{role, with_roles_of},
    *,
};

const FLAGS: &str = "--ack-wait 2s --request-timeout 2s";

#[derive(clap::Args)]
pub struct Args {
    /// The release's source tree, with its TypeScript dependencies installed
    tree: PathBuf,
    /// The release's binary
    binary: PathBuf,
}

pub async fn run(Args { tree, binary: released }: Args) {
    let current = worker::binary();
    hand_over(&tree, &released, &current).await;
    println!("ok: this version opens and finishes what the release has stored");
    mixed_pool(&tree, &released, &current).await;
    println!("ok: a pool of both versions keeps the order while its workers are stopped and killed");
    released_callers(&tree, &released, &current).await;
    println!("ok: the release's command line and TypeScript client work against this version's workers");
    hand_over(&tree, &current, &released).await;
    println!("ok: going back works: the release opens and finishes what this version has stored");
}

async fn worker(stack: &Stack, program: &Path) -> Worker {
    Worker::start(&mut stack.run_of(program, &format!("{FLAGS} {}", role("worker")))).await
}

async fn ops(stack: &Stack, program: &Path, words: &str) -> CommandOutput {
    CommandOutput::of(&mut stack.command_of(program, &format!("{words} {}", role("ops"))), b"").await
}

/// `first` leaves work in every state behind, and `second` carries on from there.
async fn hand_over(tree: &Path, first: &Path, second: &Path) {
    let stack = with_roles_of(tree).await;
    let mut leaving = worker(&stack, first).await;
    let shops = Shops::open(&stack, 4, 1, PodSpec::default).await;
    let [delivered, limited, refused, hung] = [0, 1, 2, 3].map(|index| &shops.shops[index]);
    let (late, large) = (stack.site_without_decofile("late"), sized(3, 2 << 20));
    let late_pod = late.pod().await;
    limited.pods[0].set(Behavior::status(429));
    refused.pods[0].set(Behavior::status(404));
    hung.pods[0].set(Behavior::Hang);
    stack.delivered(stack.publish(&delivered.site, 1).await).await;
    stack.progress(stack.publish(&limited.site, 2).await, "DEFERRED", "RateLimited").await;
    stack.dead(stack.publish_object(&refused.site, &large).await, "NotificationFailed").await;
    stack.progress(stack.publish(&late, 4).await, "RETRYING", "DecofileNotFound").await;
    stack.publish(&hung.site, 5).await;
    hung.pods[0].until_sent(5).await;

    leaving.kill();
    shops.pods().for_each(|pod| pod.set(Behavior::Healthy));
    late.create(json!({})).await;
    let successor = worker(&stack, second).await;

    for sequence in [2, 4, 5] {
        stack.delivered(sequence).await;
    }
    ops(&stack, second, "dlq show 1").await.exits(0).says("NotificationFailed");
    ops(&stack, second, "dlq replay 1 --wait").await.exits(0).says("delivered");
    let newcomer = delivered.site.pod().await;
    newcomer.until_serves(content(1)).await;
    stack.at_rest().await;
    stack.accounts_for(1..=5).await;
    assert!(limited.pods[0].serves(content(2)) && refused.pods[0].serves(large));
    assert!(late_pod.serves(content(4)) && hung.pods[0].serves(content(5)));
    assert_eq!(ops(&stack, second, "status -o json").await.exits(0).json().as_array().unwrap().len(), 5);
    stack.delivered(stack.publish(&delivered.site, 6).await).await;
    assert_understood(&successor);
}

async fn mixed_pool(tree: &Path, released: &Path, current: &Path) {
    let stack = with_roles_of(tree).await;
    let mut pool = [worker(&stack, released).await, worker(&stack, current).await];
    let shops = Shops::open(&stack, 4, 2, || PodSpec::behavior(Behavior::Slow(ms(60)))).await;
    let churn = async {
        for (turn, (index, program)) in [released, current].into_iter().enumerate().cycle().take(4).enumerate() {
            shops.more(60).await;
            let mut old = std::mem::replace(&mut pool[index], worker(&stack, program).await);
            assert_understood(&old);
            if turn < 2 { old.stop().await } else { old.kill() }
        }
        shops.more(60).await;
    };

    shops.during(&stack, ms(40), churn).await;

    shops.verify(&stack, 0).await;
    for worker in &pool {
        assert!(worker.log().contains("took over"), "each version has done a part of the work");
        assert_understood(worker);
    }
}

async fn released_callers(tree: &Path, released: &Path, current: &Path) {
    let stack = with_roles_of(tree).await;
    let _worker = worker(&stack, current).await;
    let (good, bad) = (stack.site("good").await, stack.site("bad").await);
    good.deploy(&PodSpec::default(), true).await;
    let (pod, tokenless) = (good.pod().await, bad.pod_with(PodSpec::tokenless()).await);

    let trace = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
    let mut client = stack.deno(tree, &format!("tests/deno/client.ts {} {trace}", stack.namespace));
    CommandOutput::of(&mut client, b"").await.exits(0);
    assert_eq!(pod.history(), [1, 2, 3, 4, 5]);

    let (target, large) = (good.target(), sized(6, 2 << 20));
    stack.file("site.json", &large);
    ops(&stack, released, &format!("publish {target} site.json --wait")).await.exits(0).says("eks: delivered");
    assert!(pod.serves(large));
    ops(&stack, released, &format!("publish {target} --from 1 --wait")).await.exits(0);
    ops(&stack, released, &format!("check {target}")).await.exits(0).says("hot swap");
    ops(&stack, released, &format!("status {target} --history")).await.exits(0).says("delivered");
    ops(&stack, released, "dlq show --all").await.exits(0).says("MissingReloadToken");
    tokenless.delete().await;
    ops(&stack, released, "dlq replay --reason MissingReloadToken --yes --wait").await.exits(0).says("delivered");
}

/// A worker logs each record that it cannot read, and each permission that it lacks.
fn assert_understood(worker: &Worker) {
    let log = worker.log();
    assert!(["is damaged", "later release", "Violation"].iter().all(|sign| !log.contains(sign)), "{log}");
}
