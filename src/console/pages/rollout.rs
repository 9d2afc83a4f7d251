//! A rollout: its waves, how each cluster stands in them, and the time left.

use std::time::Duration;

use maud::{Markup, html};

use super::{
    layout::Visit,
    parts::{Tone, ahead, badge, publish_link, sentence, shown},
};
use crate::{
    domain::{event::reason::Reason, target::Target, time::rough},
    ops::{
        rollout::{ClusterView, RolloutView, WaveState},
        status::Row,
    },
};

pub const ROLLING_OUT: &str = "rolling out";
pub const STOPPED: &str = "rollout stopped";

pub fn awaits_wave(row: &Row) -> bool {
    !row.result.is_final() && row.result.reason.parse() == Ok(Reason::AwaitingWave)
}

pub fn mark(rollout: &RolloutView) -> Markup {
    let mut clusters = rollout.waves.iter().flat_map(|wave| &wave.clusters);
    match rollout.stopped {
        false => badge(Tone::Busy, ROLLING_OUT),
        // A rollout that other content has replaced needs no attention.
        true if clusters.any(|it| it.state == WaveState::Superseded) => badge(Tone::Plain, STOPPED),
        true => badge(Tone::Bad, STOPPED),
    }
}

/// How far the rollout has come, in words for a row of the fleet.
pub fn progress(rollout: &RolloutView, cluster: &str) -> Markup {
    let own = rollout.waves.iter().flat_map(|wave| &wave.clusters).find(|it| it.name == cluster);
    html! {
        "The rollout " (place(rollout)) "."
        @if let Some(until) = own.and_then(|it| it.bakes_until) { " Its bake here ends " (ahead(until)) "." }
    }
}

fn place(rollout: &RolloutView) -> String {
    format!(
        "{} wave {} of {}",
        if rollout.stopped { "has stopped in" } else { "is in" },
        rollout.wave,
        rollout.waves.len()
    )
}

pub fn card(visit: &Visit, target: &Target, rollout: &RolloutView, actions: Markup) -> Markup {
    let bake = Duration::try_from_secs_f64(rollout.bake_seconds).unwrap_or_default();
    html! {
        section #rollout .card {
            .toolbar { h2 { "Waves " (mark(rollout)) } (actions) }
            p {
                "Publish " @if let Ok(sequence) = rollout.sequence.parse() { (publish_link(target, sequence)) " " }
                (place(rollout)) ". Each wave but the last bakes for " (rough(bake)) "."
            }
            ol.waves { @for (wave, number) in rollout.waves.iter().zip(1..) {
                li id={ "wave-" (number) } aria-current=[(number == rollout.wave).then_some("step")] {
                    h3 { "Wave " (number) @if wave.promoted { " " span.tag { "promoted" } } }
                    @for it in &wave.clusters { (cluster(visit, it)) }
                }
            } }
        }
    }
}

fn cluster(visit: &Visit, ClusterView { name, state, bakes_until, message }: &ClusterView) -> Markup {
    let tone = match state {
        WaveState::Delivered | WaveState::Baked => Tone::Good,
        WaveState::Pending | WaveState::Baking => Tone::Busy,
        WaveState::Failed | WaveState::DeadLettered => Tone::Bad,
        WaveState::Undecided => Tone::Warn,
        WaveState::Waiting | WaveState::Superseded | WaveState::Skipped => Tone::Plain,
    };
    let is_open = matches!(state, WaveState::Waiting | WaveState::Pending | WaveState::Baking);
    html! {
        p.line {
            strong { (shown(name)) } " " (badge(tone, &state.to_string()))
            @if let Some(until) = bakes_until { " Its bake ends " (ahead(*until)) "." }
            @if !message.is_empty() { " " (sentence(message)) }
            @if is_open && visit.is_away(name) { " " (badge(Tone::Warn, "no worker alive")) }
        }
    }
}
