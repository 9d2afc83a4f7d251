//! The arguments that choose dead letters, by number or by filter.

use crate::{
    cli::{CommandError, Exit, output},
    domain::{event::reason::Reason, target::Target, time::Millis},
    nats::{Connection, stores::letters::LetterFilter},
    ops::letters::{Choice, Detail, Letter, Selection, reason, select, since},
    wire::names::token,
};

#[derive(Debug, clap::Args)]
pub struct Filter {
    /// Letters by number
    #[arg(value_name = "NUMBER", conflicts_with_all = ["reason", "target", "cluster", "since", "all"])]
    numbers: Vec<u64>,
    /// Only this reason
    #[arg(long, value_parser = reason)]
    reason: Option<Reason>,
    /// Only this site
    #[arg(long, value_name = "NS/NAME")]
    target: Option<Target>,
    /// Only this cluster
    #[arg(long, value_name = "NAME", value_parser = token)]
    cluster: Option<String>,
    /// Only letters since this long ago (2h) or this time (2026-03-01T12:00:00Z)
    #[arg(long, value_name = "WHEN", value_parser = since)]
    since: Option<Millis>,
    /// Every open letter
    #[arg(long)]
    all: bool,
}

impl Filter {
    /// Fails if no argument chooses letters, so that a bare command never acts on all of them.
    pub fn explicit(&self) -> Result<&Self, CommandError> {
        let filtered = self.reason.is_some() || self.target.is_some() || self.cluster.is_some() || self.since.is_some();
        if filtered || self.all || !self.numbers.is_empty() {
            return Ok(self);
        }
        Err(CommandError::NoLettersChosen)
    }

    pub fn is_one_number(&self) -> bool {
        self.numbers.len() == 1
    }

    /// Gives the letters, and [`Exit::BadNews`] if one that was asked for is not open. Letters that are not open or
    /// cannot be read are named on standard error.
    pub async fn select(&self, connection: &Connection, detail: Detail) -> Result<(Selection, Exit), CommandError> {
        let choice = if self.numbers.is_empty() {
            let filter =
                LetterFilter { cluster: self.cluster.as_deref(), reason: self.reason, target: self.target.as_ref() };
            Choice::Matching { filter, since: self.since }
        } else {
            Choice::Numbers(self.numbers.iter().copied().collect())
        };
        let selection = select(connection, choice, detail).await?;
        for number in &selection.not_open {
            output::note(&format!(
                "Letter {number} is not open: it has closed, or never was. See `decocast dlq list`."
            ));
        }
        for Letter { number, error, .. } in &selection.letters {
            if let Some(error) = error {
                output::note(&format!(
                    "Letter {number} cannot be read: {error}. Drop it with `decocast dlq discard {number}`."
                ));
            }
        }
        let exit = if selection.not_open.is_empty() { Exit::Fine } else { Exit::BadNews };
        Ok((selection, exit))
    }
}
