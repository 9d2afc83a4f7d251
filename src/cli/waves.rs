//! The flags that ask for a rollout in waves.

use std::time::Duration;

use super::error::CommandError;
use crate::{
    domain::{gate::rollout::waves::Waves, time::duration_or_zero},
    wire::names::token,
};

#[derive(Debug, clap::Args)]
pub struct WaveArgs {
    /// The clusters of one wave, separated by commas; may be repeated, or separate waves by semicolons. Other clusters go last
    #[arg(long, env = "DECOCAST_WAVES", value_name = "NAMES", value_parser = Named::parse)]
    wave: Vec<Named>,
    /// How long each wave but the last is watched before the next begins
    #[arg(long, env = "DECOCAST_BAKE", default_value = "1m", value_name = "DURATION", value_parser = duration_or_zero)]
    bake: Duration,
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
    pub fn waves(self) -> Result<Option<Waves>, CommandError> {
        let waves = Waves { clusters: self.wave.into_iter().flat_map(|named| named.0).collect(), bake: self.bake };
        waves.check().map_err(CommandError::Waves)?;
        Ok((!waves.clusters.is_empty()).then_some(waves))
    }
}
