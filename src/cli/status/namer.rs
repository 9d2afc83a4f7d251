//! The names of the changed blocks, for the table of one site's history.

use std::time::Duration;

use super::Args;
use crate::{
    cli::output::Output,
    content::limits::DEFAULT_MAX_CONTENT_BYTES,
    nats::Connection,
    ops::{
        changed_blocks::{ChangedBlocks, Headlines, place_of},
        check::Site,
        status::Row,
    },
};

/// Naming a version's changed blocks means reading its content, so only the newest rows get names, and only within
/// `PATIENCE`.
const MOST_NAMED: usize = 20;
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Namer<'a> {
    /// `None` if no table will have names.
    site: Option<Site<'a>>,
    known: ChangedBlocks,
}

impl<'a> Namer<'a> {
    pub fn new(connection: &'a Connection, args: &'a Args, out: &Output) -> Self {
        let target = args.target.as_ref().filter(|_| args.history && !out.is_json());
        // A cluster whose workers hang must leave time for reading its versions from NATS.
        let site = target.map(|target| Site {
            connection,
            target,
            clusters: &[],
            timeout: PATIENCE / 2,
            max_content: DEFAULT_MAX_CONTENT_BYTES,
        });
        Self { site, known: ChangedBlocks::default() }
    }

    pub async fn read(&self, rows: &[Row]) -> Headlines {
        let Some(site) = self.site else { return Headlines::default() };
        let places: Vec<_> = rows.iter().filter_map(place_of).take(MOST_NAMED).collect();
        self.known.read(site, &places, PATIENCE).await
    }
}
