//! Random stories of what users do to sites, played on real servers and judged by a model.
//!
//! `STORIES_STEPS` is how many steps are played, and `STORIES_SEED` chooses the stories. `STORIES_ONLY` plays one of
//! them again, by the number that its failure printed.

mod blocks;
mod checks;
mod client;
mod kinds;
mod model;
mod player;
mod plot;
mod step;
mod world;

use std::{cell::RefCell, collections::BTreeMap, fmt::Write};

use futures::{StreamExt, stream};

use self::{
    player::{Disagreement, Player},
    plot::Scene,
    step::{CLUSTERS, Model, Step},
    world::World,
};

const STEPS_PER_STORY: usize = 20;
/// Most of a step is waiting, so it takes many sites to keep the machine busy.
const SITES_AT_ONCE: usize = 64;
/// After this many failures, no further story begins.
const MOST_FAILURES: usize = 10;

/// How many of the steps that agreed with the model were of each kind.
type Counts = RefCell<BTreeMap<&'static str, usize>>;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

#[tokio::test]
async fn sites_in_two_clusters_do_what_the_model_says_after_every_step() {
    let (seed, only) = (setting("STORIES_SEED").unwrap_or(1), setting("STORIES_ONLY"));
    let stories = setting("STORIES_STEPS").unwrap_or(600).div_ceil(STEPS_PER_STORY as u64);
    let numbers = only.map_or(0..stories, |only| only..only + 1);
    let (world, counts, failed) = (World::start().await, Counts::default(), RefCell::new(Vec::new()));

    let tell = async |number: u64| {
        if failed.borrow().len() < MOST_FAILURES
            && let Err(report) = play(&world, seed, number, &counts).await
        {
            eprintln!("{report}");
            failed.borrow_mut().push(number);
        }
    };
    stream::iter(numbers.clone()).for_each_concurrent(SITES_AT_ONCE, &tell).await;

    let (failed, counts) = (failed.take(), counts.take());
    assert!(failed.is_empty(), "with STORIES_SEED={seed}, these stories failed: {failed:?}");
    println!("{} steps with STORIES_SEED={seed}: {counts:#?}", numbers.count() * STEPS_PER_STORY);
    let missed: Vec<_> = counts.iter().filter(|(_, count)| **count == 0).map(|(kind, _)| kind).collect();
    assert!(missed.is_empty() || only.is_some(), "no step was of these kinds, so play more: {missed:?}");
}

/// Plays one story on a site of its own. A failure gives all that is needed to understand it.
async fn play(world: &World, seed: u64, number: u64, counts: &Counts) -> Result<(), String> {
    let own_seed = fastrand::Rng::with_seed(seed).u64(..) ^ number;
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
            let heading = format!("STORIES_SEED={seed} STORIES_ONLY={number}, the site {}", player.target());
            return Err(format!("=== {heading}\n{}", report(&player, &scenes[..=index], disagreement).await));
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
    let mut report = String::new();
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
        let (record, log) =
            (player.world.record(cluster, &place.site).await, player.world.log_of(cluster, &place.site));
        writeln!(report, "--- the record and the log in {}\n{record}\n{log}", CLUSTERS[cluster]).unwrap();
    }
    report
}
