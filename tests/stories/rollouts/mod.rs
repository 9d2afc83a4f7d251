//! Stories of rollouts and holds in three clusters, whose workers are killed meanwhile. The pods' logs judge them.

mod oracle;
mod player;
mod plot;

use std::{fmt::Write, time::Duration};

use testbed::ms;
use tokio::sync::watch;

use self::{player::Player, plot::Step};
use super::{
    seeds::{Seeds, setting},
    world::World,
};

const CLUSTERS: [&str; 3] = ["eks", "gke", "mgc"];
const ROLLOUTS_PER_STORY: usize = 2;
const SITES_AT_ONCE: usize = 12;
/// After a kill in a canary, the bake waits for its pods' resend, which comes a `--request-timeout` later.
const FLAGS: &str = "--ack-wait 10s --request-timeout 5s --retry-delay 300ms --canary-settle 50ms";

#[tokio::test]
async fn waves_keep_their_order_and_what_fails_ends_up_nowhere_whichever_worker_dies() {
    let seeds = Seeds::choose(setting("STORIES_ROLLOUTS").unwrap_or(24).div_ceil(ROLLOUTS_PER_STORY as u64));
    let (world, (steps, played)) = (World::start(&CLUSTERS, FLAGS).await, watch::channel(0));
    let stories = async {
        let failed = seeds.play_each(SITES_AT_ONCE, async |number| play(&world, &seeds, number, &steps).await).await;
        drop(steps);
        failed
    };

    let (failed, faults) = tokio::join!(stories, kill_workers(&world, seeds.seed, played));

    assert!(failed.is_empty(), "with STORIES_SEED={}, these stories of rollouts failed: {failed:?}", seeds.seed);
    println!("{} stories of rollouts under {faults} faults, with STORIES_SEED={}", seeds.count(), seeds.seed);
}

/// Kills a worker after every few `steps`, and leaves its cluster away half the time. Gives the number of faults.
///
/// Stories that make no progress meet no further fault, so a canary gets through on the slowest machine.
async fn kill_workers(world: &World, seed: u64, mut steps: watch::Receiver<u64>) -> u64 {
    let (mut random, mut faults) = (fastrand::Rng::with_seed(!seed), 0);
    loop {
        let next = *steps.borrow() + random.u64(3..12);
        if steps.wait_for(|steps| *steps >= next).await.is_err() {
            return faults;
        }
        tokio::time::sleep(ms(random.u64(..1500))).await;
        let away = if random.bool() { ms(random.u64(1000..4000)) } else { Duration::ZERO };
        world.kill_worker(random.usize(..CLUSTERS.len()), away).await;
        faults += 1;
    }
}

/// Plays one story on a site and in a namespace of its own. A failure gives all that is needed to understand it.
async fn play(world: &World, seeds: &Seeds, number: u64, steps: &watch::Sender<u64>) -> Result<(), String> {
    let story = plot::story(seeds.of(number), number, ROLLOUTS_PER_STORY);
    let mut player = Player::open(world, &format!("rollout-{number:05}"), story.lacking).await;
    for (index, step) in story.steps.iter().enumerate() {
        if let Err(disagreement) = player.play(step).await {
            return Err(report(&player, &story.steps[..=index], &disagreement).await);
        }
        steps.send_modify(|steps| *steps += 1);
    }
    player.clear_away().await;
    Ok(())
}

async fn report(player: &Player<'_>, steps: &[Step], disagreement: &str) -> String {
    let mut report = format!("the site {}, with clusters numbered as in {CLUSTERS:?}\n", player.target());
    for (index, step) in steps.iter().enumerate() {
        writeln!(report, "{:2}. {step:?}", index + 1).unwrap();
    }
    writeln!(report, "In the last step, {disagreement}\n{}", player.history()).unwrap();
    for (cluster, shop) in player.shops.iter().enumerate() {
        report += &player.world.evidence(cluster, &shop.site).await;
    }
    report
}
