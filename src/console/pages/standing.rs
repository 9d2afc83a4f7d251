//! How a site stands in a cluster, in the console's few words.

use maud::{Markup, html};

use super::parts::{Tone, ago, badge, letter_link, sentence};
use crate::{
    domain::text::count,
    ops::status::{Row, present::State},
};

/// Trouble comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr, strum::EnumString, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Standing {
    Failing,
    Stale,
    Pending,
    Held,
    Live,
    /// Its last publish was superseded by a deploy, or discarded.
    Idle,
}

impl Standing {
    pub fn of(row: &Row) -> Self {
        match row.state {
            Some(State::Failing) => Self::Failing,
            Some(State::Stale) => Self::Stale,
            _ if row.hold.is_some() => Self::Held,
            _ if row.pending_sequence.is_some() => Self::Pending,
            Some(State::Waiting) => Self::Pending,
            Some(State::Live) => Self::Live,
            _ => Self::Idle,
        }
    }

    /// A site that is held and in trouble counts under both.
    pub fn includes(self, row: &Row) -> bool {
        self == Self::of(row) || (self == Self::Held && row.hold.is_some())
    }

    pub fn word(self) -> &'static str {
        self.into()
    }

    pub fn tone(self) -> Tone {
        match self {
            Self::Failing => Tone::Bad,
            Self::Stale => Tone::Warn,
            Self::Pending => Tone::Busy,
            Self::Held => Tone::Held,
            Self::Live => Tone::Good,
            Self::Idle => Tone::Plain,
        }
    }
}

pub fn badges(row: &Row) -> Markup {
    let standing = Standing::of(row);
    html! {
        (badge(standing.tone(), standing.word()))
        @if row.hold.is_some() && standing != Standing::Held { " " (badge(Tone::Held, "held")) }
    }
}

pub fn explanation(row: &Row) -> Markup {
    html! {
        @match (Standing::of(row), &row.trouble, &row.hold) {
            (Standing::Stale, Some(trouble), _) => (sentence(trouble)),
            (Standing::Held, _, Some(hold)) => (sentence(&hold.message())),
            _ if row.state == Some(State::Discarded) => "Its dead letter was discarded.",
            (Standing::Pending, ..) if row.pending_sequence.is_some() => {},
            _ => (sentence(&row.result.message)),
        }
        @if let (Some(sequence), Some(since)) = (&row.pending_sequence, row.pending_since) {
            " Publish " (sequence) ", from " (ago(since)) ", has no result yet."
        }
        @if let Some(at) = row.repaired_at { " " (count(row.repairs as usize, "repair")) ", the last " (ago(at)) "." }
        @if let Some(number) = row.letter { " See " (letter_link(number)) "." }
    }
}
