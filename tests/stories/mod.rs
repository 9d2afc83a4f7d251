//! Random stories of what users do to sites, played on real servers and judged by a model.
//!
//! `STORIES_STEPS` is how many steps are played, and `STORIES_SEED` chooses the stories. `STORIES_ONLY` plays one of
//! them again, by the number that its failure printed. [`rollouts`] is a second family, with `STORIES_ROLLOUTS`.

mod blocks;
mod checks;
mod client;
mod kinds;
mod model;
mod player;
mod plot;
mod rollouts;
mod seeds;
mod step;
mod world;

use std::{cell::RefCell, collections::BTreeMap, fmt::Write};

use self::{
    player::{Disagreement, Player},
    plot::Scene,
    seeds::{Seeds, setting},
    step::{CLUSTERS, Model, Step},
    world::World,
};

const STEPS_PER_STORY: usize = 20;
/// Most of a step is waiting, so it takes many sites to keep the machine busy.
const SITES_AT_ONCE: usize = 64;
/// A worker has its default settings, except that a killed one's work is taken over sooner.
const FLAGS: &str = "--ack-wait 10s";

/// How many of the steps that agreed with the model were of each kind.
type Counts = RefCell<BTreeMap<&'static str, usize>>;

#[tokio::test]
async fn sites_in_two_clusters_do_what_the_model_says_after_every_step() {
    let seeds = Seeds::choose(setting("STORIES_STEPS").unwrap_or(600).div_ceil(STEPS_PER_STORY as u64));
    let (world, counts) = (World::start(&CLUSTERS, FLAGS).await, Counts::default());

    let failed = seeds.play_each(SITES_AT_ONCE, async |number| play(&world, &seeds, number, &counts).await).await;

    let (seed, counts) = (seeds.seed, counts.take());
    assert!(failed.is_empty(), "with STORIES_SEED={seed}, these stories failed: {failed:?}");
    println!("{} steps with STORIES_SEED={seed}: {counts:#?}", seeds.count() * STEPS_PER_STORY);
    let missed: Vec<_> = counts.iter().filter(|(_, count)| **count == 0).map(|(kind, _)| kind).collect();
    assert!(missed.is_empty() || seeds.only.is_some(), "no step was of these kinds, so play more: {missed:?}");
}

/// Plays one story on a site of its own. A failure gives all that is needed to understand it.
async fn play(world: &World, seeds: &Seeds, number: u64, counts: &Counts) -> Result<(), String> {
    let own_seed = seeds.of(number);
    let (scenes, mut before) = (plot::story(own_seed, STEPS_PER_STORY), &Model::default());
    let mut player = Player::new(world, &format!("story-{number:05}"), own_seed);
    for (index, Scene { step, model }) in scenes.iter().enumerate() {
        let played = async {
            if matches!(step, Step::ExpireEvents) {
                player.until_saved(before).await?;
            }
            player.play(*step, before, model).await?;
            player.check(before, model).await
        };
        if let Err(disagreement) = played.await {
            return Err(report(&player, &scenes[..=index], disagreement).await);
        }
        for (kind, is_of_it) in kinds::of(*step, before, model) {
            *counts.borrow_mut().entry(kind).or_default() += usize::from(is_of_it);
        }
        before = model;
    }
    player.clear_away().await;
    Ok(())
}

async fn report(player: &Player<'_>, scenes: &[Scene], disagreement: Disagreement) -> String {
    let mut report = format!("the site {}\n", player.target());
    for Scene { step, model } in scenes {
        let sequence = player.sequences.get(&model.now).map(|it| format!(" as sequence {it}")).unwrap_or_default();
        writeln!(report, "{:2}. {step:?}{sequence}", model.now).unwrap();
        let standings = CLUSTERS.iter().zip(&model.clusters).map(|(name, cluster)| {
            let (wanted, state, copy) = (cluster.wanted(), cluster.state(model.expired), cluster.copy);
            format!("{name} {state}, wants {:?} ({}), stores {copy:?}", wanted.content, wanted.cause)
        });
        writeln!(report, "        {}", standings.collect::<Vec<_>>().join("; ")).unwrap();
    }
    writeln!(report, "After the last step, {disagreement}").unwrap();
    for (cluster, place) in player.places.iter().enumerate() {
        report += &player.world.evidence(cluster, &place.site).await;
    }
    report
}
