//! How a site stands in a cluster, in the console's few words.

use maud::{Markup, html};

use super::{
    parts::{Tone, ago, badge, letter_link, said, sentence},
    rollout,
};
use crate::{
    domain::{event::reason::Reason, gate::hold::Breadth, text::count},
    ops::status::{Row, State, StoredCopy},
    wire::proto::{Hold, Outcome, VersionCause},
};

/// The variants are in the order in which the fleet lists sites, with trouble first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr, strum::EnumString, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Standing {
    Failing,
    Stale,
    Pending,
    Held,
    Live,
    /// The site has no version, or its last publish was discarded or superseded.
    Idle,
}

impl Standing {
    pub fn of(row: &Row) -> Self {
        match row.now.state {
            Some(State::Failing) => Self::Failing,
            Some(State::Stale) => Self::Stale,
            _ if row.now.hold.is_some() => Self::Held,
            _ if row.now.pending_sequence.is_some() => Self::Pending,
            Some(State::Waiting) => Self::Pending,
            Some(State::Live) => Self::Live,
            _ => Self::Idle,
        }
    }

    /// Whether the row counts under this standing. A site that is held and in trouble counts under both.
    pub fn includes(self, row: &Row) -> bool {
        self == Self::of(row) || (self == Self::Held && row.now.hold.is_some())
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
        @if row.now.hold.is_some() && standing != Standing::Held { " " (badge(Tone::Held, "held")) }
        @if let Some(view) = &row.now.rollout { " " (rollout::mark(view)) }
        @if row.now.stored_copy == Some(StoredCopy::Differs) { " " span.tag { "stored copy differs" } }
    }
}

pub fn explanation(row: &Row) -> Markup {
    let now = &row.now;
    html! {
        @if let Some(gist) = gist(row) { (said(&gist)) }
        @if let (Some(sequence), Some(since)) = (&now.pending_sequence, now.pending_since) {
            " Publish " (sequence) ", from " (ago(since)) ", has no result yet."
        }
        @if let Some(deploy) = now.pending_deploy.as_ref().filter(|_| now.state != Some(State::Stale) || now.stale_pods > 0) {
            " " (sentence(&format!("{} is waiting", deploy.words())))
        }
        @if let Some(at) = now.repaired_at { " " (count(now.repairs as usize, "repair")) ", the last " (ago(at)) "." }
        @if let Some(hold) = own_hold(row).filter(|hold| !gist(row).is_some_and(|it| it.contains(&hold.message()))) {
            " " (sentence(&hold.message()))
        }
        @if let Some(view) = &now.rollout { " " (rollout::progress(view, &row.result.cluster)) }
        @if let Some(number) = now.letter { " See " (letter_link(number)) "." }
        @if let Some(warning) = row.unsaved_warning() { " " (said(&warning)) }
    }
}

/// The site's own hold. A page shows the hold of a namespace or of the fleet once, and not in each row.
fn own_hold(row: &Row) -> Option<&Hold> {
    row.now.hold.as_ref().filter(|hold| hold.breadth() == Breadth::Site)
}

/// The first thing to say about the row. `None` if that is a pending publish or deploy, which [`explanation`] words
/// itself.
fn gist(row: &Row) -> Option<String> {
    let (now, standing) = (&row.now, Standing::of(row));
    let is_pending = now.pending_sequence.is_some() || now.pending_deploy.is_some();
    let has_failed = matches!(row.result.outcome(), Outcome::DeadLettered | Outcome::Retrying);
    let cause = row.version.as_ref().map(|version| version.cause());
    Some(match (&now.trouble, own_hold(row), now.state) {
        // The result says why the delivery has failed, where the row's trouble says only that pods lack the content.
        _ if standing == Standing::Failing && has_failed && now.stopped_deploy.is_none() => row.result.message.clone(),
        (Some(trouble), ..) => trouble.clone(),
        (_, Some(hold), _) if standing == Standing::Held => hold.message(),
        _ if now.hold.is_some() && row.result.reason.parse() == Ok(Reason::Held) => "it waits for a release".into(),
        (.., Some(State::Discarded)) => "its dead letter was discarded".into(),
        (.., Some(State::NoVersion)) => "it has had no publish, and no stored copy has been read".into(),
        _ if standing == Standing::Pending && is_pending && row.result.outcome() != Outcome::Deferred => return None,
        _ if row.has_result() => row.result.message.clone(),
        (.., Some(State::Waiting)) => "its pods have yet to be looked at".into(),
        _ if cause == Some(VersionCause::Found) => "it is on the stored copy that was found".into(),
        _ if cause == Some(VersionCause::Deploy) => "it is on the content of its last deploy".into(),
        _ => "it is on the content of its last publish".into(),
    })
}
