//! A diff cut down to what a page shows, so that no content stays in memory.

use super::refusal::Refusal;
use crate::{
    content::diff::{
        Diff, Field,
        wording::{Entry, Verb, name},
        words::{Marker, Piece, Visible},
    },
    ops::OpsError,
};

const MOST_ENTRIES: usize = 400;
/// How many bytes all the fields of a page may take, and how many one side of one field may take.
const ROOM: usize = 256 << 10;
const LONGEST_SIDE: usize = 64 << 10;
/// About how many bytes of markup surround a field, and a piece.
const COST_OF_FIELD: usize = 128;
const COST_OF_PIECE: usize = 16;

/// A diff whose text is all safe to show.
pub struct ShortDiff {
    pub summary: String,
    pub entries: Vec<ShortEntry>,
    pub is_cut: bool,
    room: usize,
    marker: Marker,
}

pub struct ShortEntry {
    pub verb: Verb,
    pub title: String,
    pub detail: String,
    pub fields: Vec<ShortField>,
}

pub struct ShortField {
    pub path: String,
    /// Says where a value has moved. A move has no `sides`.
    pub movement: Option<String>,
    pub sides: [Option<Vec<Piece>>; 2],
}

impl From<&Diff> for ShortDiff {
    fn from(diff: &Diff) -> Self {
        let entries = diff.entries();
        let is_cut = entries.len() > MOST_ENTRIES;
        let mut short =
            Self { summary: diff.summary(), entries: Vec::new(), is_cut, room: ROOM, marker: Marker::default() };
        for Entry { verb, title, detail, edits } in entries.into_iter().take(MOST_ENTRIES) {
            let fields: Vec<ShortField> = edits.fields.iter().map_while(|field| short.field(field)).collect();
            short.is_cut |= edits.has_more || fields.len() < edits.fields.len();
            short.entries.push(ShortEntry { verb, title, detail, fields });
        }
        short
    }
}

impl ShortDiff {
    pub async fn of(compared: Result<Diff, OpsError>) -> Result<Self, Refusal> {
        let diff = compared?;
        tokio::task::spawn_blocking(move || Self::from(&diff)).await.map_err(Refusal::of_crash)
    }

    /// Cuts a field down to the room that is left. `None` once the page is full.
    fn field(&mut self, field: &Field) -> Option<ShortField> {
        let path = name(&field.path);
        self.room = self.room.checked_sub(path.len() + COST_OF_FIELD)?;
        let movement = field.movement();
        let sides = if movement.is_some() { [None, None] } else { self.marker.sides(field) };
        Some(ShortField { path, movement, sides: sides.map(|side| side.map(|pieces| self.side(pieces))) })
    }

    fn side(&mut self, pieces: Vec<Piece>) -> Vec<Piece> {
        let (mut shown, mut room) = (Vec::new(), LONGEST_SIDE);
        for Piece { text, is_marked } in pieces {
            let fitting = &text[..text.floor_char_boundary(room)];
            let is_whole = fitting.len() == text.len();
            let text = format!("{}{}", Visible(fitting), if is_whole { "" } else { "…" });
            room = room.saturating_sub(text.len() + COST_OF_PIECE);
            shown.push(Piece { text, is_marked });
            if !is_whole {
                self.is_cut = true;
                break;
            }
        }
        self.room = self.room.saturating_sub(LONGEST_SIDE - room);
        shown
    }
}
