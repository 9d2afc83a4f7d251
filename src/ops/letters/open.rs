//! Keeping a list of the open letters current. Each letter is read once.

use std::{collections::BTreeMap, sync::Arc};

use super::{Choice, Detail, Letter, select};
use crate::{
    nats::{
        Connection,
        stores::letters::{LetterFilter, Letters},
    },
    ops::OpsError,
};

/// With more new letters than this, all are read in one pass.
const FEW: usize = 256;

#[derive(Default)]
pub struct OpenLetters {
    /// The number of the NATS connection, and the version of the letters. The version alone is not enough, since a
    /// server that was wiped hands out the same numbers again.
    version: Option<(u64, (u64, u64))>,
    pub by_number: BTreeMap<u64, Arc<Letter>>,
}

impl OpenLetters {
    /// Reads the letters that have opened, drops those that have closed, and says whether the list may have changed.
    pub async fn update(&mut self, connection: &Connection) -> Result<bool, OpsError> {
        let letters = Letters::new(connection);
        let version = Some((connection.number(), letters.version().await?));
        if self.version == version {
            return Ok(false);
        }
        let (mut cursor, mut open, mut new) =
            (letters.index(LetterFilter::default()).await?, BTreeMap::new(), Vec::new());
        while let Some(message) = cursor.next().await? {
            match self
                .by_number
                .get(&message.sequence)
                .filter(|known| known.stored_at == jiff::Timestamp::from(message.time))
            {
                Some(known) => drop(open.insert(message.sequence, known.clone())),
                None => new.push(message.sequence),
            }
        }
        let choice = match new.len() > FEW {
            true => Choice::Matching { filter: LetterFilter::default(), since: None },
            false => Choice::Numbers(new.into_iter().collect()),
        };
        let read = select(connection, choice, Detail::Brief).await?.letters;
        open.extend(read.into_iter().map(|letter| (letter.number, Arc::new(letter))));
        (self.by_number, self.version) = (open, version);
        Ok(true)
    }
}
