//! Arguments that several commands share.

use std::{path::Path, time::Duration};

use bytesize::ByteSize;

use super::{error::CommandError, output};
use crate::{
    content::{files, files::FileError, limits::DEFAULT_MAX_CONTENT},
    domain::{event::Details, target::Target, time::duration},
    nats::Connection,
    ops::{
        activity::{Actor, Source},
        check::Site,
        expect::Expectation,
        naming::RevisionPrefix,
    },
    wire::{
        details::{LONGEST_AUTHOR, LONGEST_NOTE, cut},
        names::token,
    },
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Debug, clap::Args)]
pub struct Reach {
    /// Only these clusters, separated by commas
    #[arg(long, env = "DECOCAST_CLUSTERS", value_delimiter = ',', value_name = "NAMES", value_parser = token)]
    clusters: Vec<String>,
    /// How long to wait [default: 2m, besides the bakes of a publish's waves]
    #[arg(long, env = "DECOCAST_TIMEOUT", value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
    /// The largest content that the workers accept
    #[arg(long, env = "DECOCAST_MAX_CONTENT", default_value = DEFAULT_MAX_CONTENT, value_name = "SIZE")]
    pub max_content: ByteSize,
}

impl Reach {
    pub fn site<'a>(&'a self, connection: &'a Connection, target: &'a Target) -> Site<'a> {
        let timeout = self.timeout_with(Duration::ZERO);
        Site { connection, target, clusters: &self.clusters, timeout, max_content: self.max_content.0 }
    }

    /// How long to wait for something that is planned to take `planned`. A time-out that the user has given is used as
    /// it is.
    pub fn timeout_with(&self, planned: Duration) -> Duration {
        self.timeout.unwrap_or(DEFAULT_TIMEOUT.saturating_add(planned))
    }
}

#[derive(Debug, clap::Args)]
pub struct Expect {
    /// Do nothing, and exit 1, unless the site's newest content, wanted or waiting, has a revision that starts like this
    #[arg(long, value_name = "REVISION")]
    expect: Option<RevisionPrefix>,
}

impl Expect {
    pub fn expectation(self) -> Option<Expectation> {
        self.expect.map(Into::into)
    }
}

#[derive(Debug, clap::Args)]
pub struct Byline {
    /// Who does this [default: $USER]
    #[arg(long, env = "DECOCAST_AUTHOR", value_name = "NAME", value_parser = at_most::<LONGEST_AUTHOR>)]
    author: Option<String>,
    /// Why
    #[arg(long, value_name = "TEXT", value_parser = at_most::<LONGEST_NOTE>)]
    note: Option<String>,
}

fn at_most<const MOST: usize>(text: &str) -> Result<String, String> {
    if text.chars().count() <= MOST { Ok(text.into()) } else { Err(format!("use at most {MOST} characters")) }
}

impl From<Byline> for Details {
    fn from(Byline { author, note }: Byline) -> Self {
        let author = author.unwrap_or_else(|| cut(&std::env::var("USER").unwrap_or_default(), LONGEST_AUTHOR));
        Self { author, note: note.unwrap_or_default(), ..Self::default() }
    }
}

impl From<Byline> for Actor {
    fn from(byline: Byline) -> Self {
        let Details { author, note, .. } = byline.into();
        Self::new(Source::Command, author, note)
    }
}

#[derive(Debug, clap::Args)]
pub struct Files {
    /// Leave out a folder's files that do not parse, as the operator does; the site loses those blocks
    #[arg(long, env = "DECOCAST_SKIP_INVALID")]
    skip_invalid: bool,
}

impl Files {
    /// Reads the content at `path`. Each file of a folder that is not a valid block is named on standard error.
    pub fn read(&self, path: &Path, limit: u64, failed: fn(FileError) -> CommandError) -> Result<String, CommandError> {
        let mut invalid = Vec::new();
        let content = files::read(path, limit, &mut invalid);
        let kind = if self.skip_invalid { "warning: skipping" } else { "error:" };
        invalid.iter().for_each(|error| output::note(&format!("{kind} {error}")));
        match invalid.len() {
            count @ 1.. if !self.skip_invalid => Err(CommandError::InvalidBlocks(count)),
            _ => content.map_err(failed),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::gate::rollout::waves::{DEFAULT_BAKE, Waves};

    #[test]
    fn only_the_default_timeout_allows_for_the_bakes() {
        let clusters = ["eks", "gke", "mgc"].map(String::from);
        let waves = Waves { clusters: vec![vec!["eks".into()], vec!["gke".into()]], bake: DEFAULT_BAKE };
        for (given, concerned, seconds) in [(None, 3, 240), (None, 2, 180), (None, 1, 120), (Some(30), 3, 30)] {
            let reach =
                Reach { clusters: Vec::new(), timeout: given.map(Duration::from_secs), max_content: ByteSize(0) };
            assert_eq!(reach.timeout_with(waves.baking_among(&clusters[..concerned])).as_secs(), seconds);
        }
    }
}
