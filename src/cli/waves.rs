//! The flags that ask for a rollout in waves.

use std::time::Duration;

use super::error::CommandError;
use crate::{
    domain::{
        gate::rollout::waves::{DEFAULT_BAKE, Waves},
        time::duration_or_zero,
    },
    wire::names::token,
};

const WAVES_VARIABLE: &str = "DECOCAST_WAVES";
const BAKE_VARIABLE: &str = "DECOCAST_BAKE";

#[derive(Debug, clap::Args)]
pub struct WaveArgs {
    /// The clusters of one wave, separated by commas; may be repeated, or separate waves by semicolons. Other clusters go last
    #[arg(long, env = WAVES_VARIABLE, value_name = "NAMES", value_parser = Named::parse)]
    wave: Vec<Named>,
    /// How long each wave but the last is watched before the next begins [default: 1m]
    #[arg(long, env = BAKE_VARIABLE, value_name = "DURATION", value_parser = duration_or_zero)]
    bake: Option<Duration>,
}

/// The waves that one value names.
#[derive(Clone, Debug)]
struct Named(Vec<Vec<String>>);

impl Named {
    /// A space separates waves too, unless it follows or precedes a comma.
    fn parse(text: &str) -> Result<Self, String> {
        let tight = text.split(',').map(str::trim).collect::<Vec<_>>().join(",");
        let waves = tight.split(|c: char| c == ';' || c.is_whitespace()).filter(|wave| !wave.is_empty());
        let waves: Vec<Vec<String>> =
            waves.map(|wave| wave.split(',').map(token).collect()).collect::<Result<_, _>>()?;
        if waves.is_empty() { Err("name a cluster".into()) } else { Ok(Self(waves)) }
    }
}

impl WaveArgs {
    /// The waves that were asked for. An environment variable may be set for every publish, so it is ignored where it
    /// does not apply. A flag is refused there, since the content would go to every cluster at once although its
    /// publisher has asked for care.
    pub fn waves(self, is_rollback: bool) -> Result<Option<Waves>, CommandError> {
        let is_set = |variable: &str| std::env::var_os(variable).is_some_and(|value| !value.is_empty());
        let clusters = self.wave.into_iter().flat_map(|named| named.0).collect();
        let waves = Waves { clusters, bake: self.bake.unwrap_or(DEFAULT_BAKE) };
        waves.check().map_err(CommandError::Waves)?;
        match waves.clusters.is_empty() {
            true if self.bake.is_some() && !is_set(BAKE_VARIABLE) => Err(CommandError::BakeWithoutWaves),
            false if is_rollback && !is_set(WAVES_VARIABLE) => Err(CommandError::RollbackInWaves),
            has_none => Ok((!has_none && !is_rollback).then_some(waves)),
        }
    }
}
