//! Reading a confirmation's form, and starting its change.

use std::{collections::BTreeSet, time::Duration};

use axum::{Form, response::Redirect};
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
    ops::{
        OpsError,
        activity::{Actor, Source},
        rollback::Shown,
    },
    wire::details::{LONGEST_NOTE, cut},
};

/// A change that takes longer to be refused says so on its own page.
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
}

impl Confirmed {
    /// `None` for a form that no page of the console has made.
    fn action(&self) -> Option<Action> {
        let target = || self.target.parse().ok();
        let letters = || self.letters.split(' ').map(|number| number.parse().ok()).collect::<Option<BTreeSet<u64>>>();
        let expected = self.expect.as_deref().map(str::parse).transpose().ok()?;
        Some(match self.action.as_str() {
            _ if self.id.len() != 32 || !self.id.bytes().all(|byte| byte.is_ascii_hexdigit()) => return None,
            "rollback" => {
                let shown = Shown { to: self.to.parse().ok()?, is_chosen: self.chosen, expected };
                Action::Rollback { target: target()?, shown, hold: self.hold }
            }
            "hold" => Action::Hold(target()?),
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
    let change = visit.console.start(Change::new(actor.under_id(form.id.clone()), action))?;
    if let Some(confirmation) = confirmation_of(&visit).filter(|_| change.action.has_expectation())
        && let Ok(Err(OpsError::Unexpected { .. } | OpsError::LeadsElsewhere(_))) =
            tokio::time::timeout(CHECKED_WITHIN, change.ended.wait()).await
    {
        let typed = [("note", change.actor.note.as_str()), ("hold", if form.hold { "true" } else { "" })];
        return Ok(Redirect::to(&Again::Changed.address(&confirmation, &typed)));
    }
    Ok(Redirect::to(&format!("/changes/{}", form.id)))
}
