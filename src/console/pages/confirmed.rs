//! Reading a confirmation's form, and starting its change.

use std::{collections::BTreeSet, time::Duration};

use axum::{Form, response::Redirect};
use jiff::{Timestamp, civil::DateTime, tz::Offset};
use serde::Deserialize;

use super::{
    confirm::{Again, confirmation_of},
    layout::Visit,
};
use crate::{
    console::{
        changes::{Action, Change},
        refusal::Refusal,
    },
    domain::{
        event::order::Order,
        scope::Scope,
        time::{Millis, duration},
    },
    ops::{
        self, OpsError,
        activity::{Actor, Source},
        rollback::Shown,
        rollout::Promotion,
    },
    wire::details::{LONGEST_NOTE, cut},
};

/// How long a form waits to learn whether its change is refused. A later refusal shows on the change's own page.
const CHECKED_WITHIN: Duration = Duration::from_secs(20);

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Confirmed {
    id: String,
    action: String,
    note: String,
    target: String,
    to: String,
    chosen: bool,
    expect: Option<String>,
    hold: bool,
    letters: String,
    scopes: String,
    until: String,
    shown: String,
    epoch: String,
    sequence: String,
    waves: String,
}

impl Confirmed {
    /// Reads when a hold is to end: after a duration, or at a time that is in UTC unless it has an offset. `None` for
    /// anything else, and for a time that has passed.
    fn end(&self) -> Option<Millis> {
        let (text, now) = (self.until.trim(), ops::now());
        let in_utc = || Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
        let time = text.parse::<Timestamp>().ok().or_else(in_utc).map(Millis::from);
        time.or_else(|| Some(now + duration(text).ok()?)).filter(|time| *time > now)
    }

    /// `None` for a form that no page of the console has made.
    fn action(&self) -> Option<Action> {
        let target = || self.target.parse().ok();
        let letters = || self.letters.split(' ').map(|number| number.parse().ok()).collect::<Option<BTreeSet<u64>>>();
        let scopes = || self.scopes.split(' ').map(|scope| scope.parse().ok()).collect::<Option<Vec<Scope>>>();
        let expected = self.expect.as_deref().map(str::parse).transpose().ok()?;
        Some(match self.action.as_str() {
            _ if self.id.len() != 32 || !self.id.bytes().all(|byte| byte.is_ascii_hexdigit()) => return None,
            "rollback" => {
                let shown = Shown { to: self.to.parse().ok()?, is_chosen: self.chosen, expected };
                Action::Rollback { target: target()?, shown, hold: self.hold }
            }
            "hold" => Action::Hold { scopes: scopes()?, until: self.end(), replaces: self.shown.parse().ok()? },
            "release-many" => Action::ReleaseMany { scopes: scopes()?, shown: self.shown.parse().ok()? },
            "promote" => {
                let order = Order { epoch: self.epoch.parse().ok()?, sequence: self.sequence.parse().ok()? };
                let waves = self.waves.parse::<u8>().ok()?.into();
                Action::Promote { target: target()?, promotion: Promotion { order, waves } }
            }
            "release" => Action::Release { target: target()?, expected },
            "replay" => Action::Replay { letters: letters()?, force: false },
            "force" => Action::Replay { letters: letters()?, force: true },
            "discard" => Action::Discard(letters()?),
            _ => return None,
        })
    }
}

pub async fn make(visit: Visit, Form(form): Form<Confirmed>) -> Result<Redirect, Refusal> {
    let action = form.action().ok_or_else(|| {
        Refusal::bad_request("this form is not one of the console's: open the change again, and confirm it there")
    })?;
    let actor = Actor::new(Source::Console, visit.user_name().into(), cut(form.note.trim(), LONGEST_NOTE));
    let (note, hold) = (actor.note.clone(), if form.hold { "true" } else { "" });
    let typed = [("note", note.as_str()), ("hold", hold), ("until", form.until.trim())];
    if matches!(action, Action::Hold { until: None, .. }) && !form.until.trim().is_empty() {
        let confirmation = confirmation_of(&visit).ok_or_else(|| Refusal::bad_request("that is no end for a hold"))?;
        return Ok(Redirect::to(&Again::BadEnd.address(&confirmation, &typed)));
    }
    let change = visit.console.start(Change::new(actor.under_id(form.id.clone()), action))?;
    if let Some(confirmation) = confirmation_of(&visit).filter(|_| change.action.has_expectation())
        && let Ok(Err(
            OpsError::Unexpected { .. }
            | OpsError::LeadsElsewhere(_)
            | OpsError::OtherContentWaits
            | OpsError::OtherHolds
            | OpsError::RolloutMovedOn,
        )) = tokio::time::timeout(CHECKED_WITHIN, change.ended.wait()).await
    {
        return Ok(Redirect::to(&Again::Changed.address(&confirmation, &typed)));
    }
    Ok(Redirect::to(&format!("/changes/{}", form.id)))
}
