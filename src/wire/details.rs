//! The fields of a `PublishEvent` that say who published it, what it builds on or undoes, and how it is guarded and
//! rolled out.

use std::time::Duration;

use serde_json::Value;

use super::{
    event::{LONGEST_FIELD, is_plain},
    names::token,
    proto::{self, PublishEvent},
};
use crate::domain::{
    event::Details,
    gate::{
        guard::{Guard, check_host, check_paths},
        rollout::waves::{DEFAULT_BAKE, Waves},
    },
    time::duration_or_zero,
};

/// In characters. Longer text is cut, since no publish should fail for its author or its note.
pub const LONGEST_AUTHOR: usize = 256;
pub const LONGEST_NOTE: usize = 1000;

const NO_SUCH_GUARD: &str = "the event's guard is not GUARD_OFF, GUARD_WARN, GUARD_REFUSE, GUARD_AUTO or GUARD_CANARY";

pub fn cut(text: &str, most: usize) -> String {
    text.chars().take(most).collect()
}

/// Reads the details, and says why the event is invalid if one of these fields makes it so.
pub(super) fn read(event: &PublishEvent) -> (Details, Result<(), String>) {
    let guard = proto::Guard::try_from(event.guard).map_err(|_| NO_SUCH_GUARD.to_owned());
    let is_valid = guard.clone().and_then(|_| check_paths(&event.guard_paths));
    let is_valid = is_valid.and_then(|()| check_host(&event.guard_host)).and_then(|()| check_names(event));
    let waves = is_valid.and_then(|()| waves(event));
    let rollback = event.rollback.clone().or(event.restores.map(|_| proto::Rollback::default()));
    let details = Details {
        author: cut(&event.author, LONGEST_AUTHOR),
        note: cut(&event.note, LONGEST_NOTE),
        guard: guard.ok().and_then(proto::Guard::known),
        restores: event.restores,
        ..Details::default()
    };
    let waves = match waves {
        Ok(waves) => waves.filter(|_| rollback.is_none()),
        Err(flaw) => return (details, Err(flaw)),
    };
    let (for_commit, built_on) = (event.for_commit.clone(), event.built_on.clone());
    let (guard_paths, guard_host) = (event.guard_paths.clone(), event.guard_host.clone());
    (
        Details { guard_paths, guard_host, for_commit, built_on, waves, rollback: rollback.map(Into::into), ..details },
        Ok(()),
    )
}

fn waves(event: &PublishEvent) -> Result<Option<Waves>, String> {
    if event.waves.is_empty() {
        return Ok(None);
    }
    let bake = event.bake.map_or(Ok(DEFAULT_BAKE), Duration::try_from);
    let bake = bake.map_err(|_| "the event's bake is no duration like 300s")?;
    let waves = Waves { clusters: event.waves.iter().map(|wave| wave.clusters.clone()).collect(), bake };
    if waves.names().any(|name| token(name).is_err()) {
        return Err("the event's waves have a name that no cluster can have".into());
    }
    waves.check().map(|()| Some(waves))
}

/// The JSON mapping writes a duration as seconds, and people write minutes too. Other text becomes a negative duration,
/// which makes an event with waves invalid.
pub(super) fn bake_in_json(text: &str) -> pbjson_types::Duration {
    duration_or_zero(text).map_or(pbjson_types::Duration { seconds: -1, nanos: 0 }, Into::into)
}

/// Says what is wrong with the commit and the revisions that the event names, if anything.
fn check_names(event: &PublishEvent) -> Result<(), String> {
    if !event.commit.is_empty() && !event.for_commit.is_empty() {
        return Err("the event gives both commit and forCommit".into());
    }
    if !is_plain(&event.for_commit) {
        return Err(format!("the event's forCommit has control characters or is over {LONGEST_FIELD} bytes"));
    }
    let is_revision = |text: &String| {
        text.is_empty() || (text.len() == 64 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f')))
    };
    let mut revisions = event.rollback.iter().flat_map(|it| [&it.restores, &it.undoes]).chain([&event.built_on]);
    match revisions.all(is_revision) {
        true => Ok(()),
        false => Err("the event's rollback or builtOn names no revision, which has 64 lower-case hex digits".into()),
    }
}

/// The JSON mapping writes an enum as its name or its number. Anything else becomes a number that no level has.
pub(super) fn guard_in_json(value: &Value) -> i32 {
    match value {
        Value::Null => Some(0),
        Value::String(name) => proto::Guard::from_str_name(name).map(Into::into),
        other => other.as_i64().and_then(|number| number.try_into().ok()),
    }
    .unwrap_or(-1)
}

impl proto::Guard {
    fn known(self) -> Option<Guard> {
        match self {
            Self::Unspecified => None,
            Self::Off => Some(Guard::Off),
            Self::Warn => Some(Guard::Warn),
            Self::Refuse => Some(Guard::Refuse),
            Self::Auto => Some(Guard::Auto),
            Self::Canary => Some(Guard::Canary),
        }
    }
}

impl From<&Details> for PublishEvent {
    fn from(details: &Details) -> Self {
        let guard = match details.guard {
            None => proto::Guard::Unspecified,
            Some(Guard::Off) => proto::Guard::Off,
            Some(Guard::Warn) => proto::Guard::Warn,
            Some(Guard::Refuse) => proto::Guard::Refuse,
            Some(Guard::Auto) => proto::Guard::Auto,
            Some(Guard::Canary) => proto::Guard::Canary,
        };
        Self {
            author: details.author.clone(),
            note: details.note.clone(),
            guard: guard.into(),
            guard_paths: details.guard_paths.clone(),
            guard_host: details.guard_host.clone(),
            restores: details.restores,
            for_commit: details.for_commit.clone(),
            rollback: details.rollback.clone().map(Into::into),
            built_on: details.built_on.clone(),
            waves: details
                .waves
                .iter()
                .flat_map(|it| it.clusters.clone())
                .map(|clusters| proto::Wave { clusters })
                .collect(),
            bake: details.waves.as_ref().map(|waves| waves.bake.into()),
            ..Self::default()
        }
    }
}
