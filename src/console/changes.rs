//! Making the changes that users confirm, through the same use cases as the command line.
//!
//! What comes of a change is read from the activity, so any replica can follow it, for as long as it takes. A replica
//! remembers its own changes only in case the activity lacks them.
//!
//! A new action needs a variant of [`Action`], its arms here, its fields in `pages/confirmed.rs`, and a page in
//! `pages/confirm` that shows what it will touch.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::SetOnce;
use tokio_util::task::TaskTracker;

use super::{Console, refusal::Refusal};
use crate::{
    domain::{target::Target, time::Millis},
    ops::{
        self, OpsError,
        activity::{self, Actor, Entry, Item, Outcome, Scope},
        expect::Expectation,
        hold::{self, Confirmation},
        letters::{
            self, Choice, Detail,
            replay::{Replays, results_so_far},
        },
        rollback::{Rollback, Shown},
        rollout::Promotion,
    },
};

/// How long to wait while the workers take no replay request, or end no replay that a program waits for.
pub const PATIENCE: Duration = Duration::from_secs(120);
const MOST_REMEMBERED: usize = 100;
const MOST_RUNNING: usize = 16;

pub enum Action {
    Rollback {
        target: Target,
        shown: Shown,
        hold: bool,
    },
    /// `replaces` is the checksum of the holds that the confirmation said it would replace.
    Hold {
        scopes: Vec<Scope>,
        until: Option<Millis>,
        replaces: u64,
    },
    Release {
        target: Target,
        expected: Option<Expectation>,
    },
    /// `shown` is the checksum of what the confirmation said would go live.
    ReleaseMany {
        scopes: Vec<Scope>,
        shown: u64,
    },
    Promote {
        target: Target,
        promotion: Promotion,
    },
    Replay {
        letters: BTreeSet<u64>,
        force: bool,
    },
    Discard(BTreeSet<u64>),
}

pub struct Change {
    /// The actor's id is from the form that confirmed the change, so a second click brings the same id.
    pub actor: Actor,
    pub action: Action,
    time: jiff::Timestamp,
    /// Set when the request has been made. The workers may still have their part to do.
    pub ended: SetOnce<Result<Vec<Item>, OpsError>>,
}

#[derive(Default)]
pub struct Changes {
    latest: Mutex<VecDeque<Arc<Change>>>,
    running: TaskTracker,
}

impl Action {
    /// Whether the action is refused when what it touches has changed since the confirmation showed it.
    pub fn has_expectation(&self) -> bool {
        !matches!(self, Self::Replay { .. } | Self::Discard(_))
    }

    fn kind_and_scopes(&self) -> (activity::Action, Vec<Scope>) {
        let site = |target: &Target| vec![Scope::Site(target.clone())];
        match self {
            Self::Rollback { target, .. } => (activity::Action::Rollback, site(target)),
            Self::Hold { scopes, .. } => (activity::Action::Hold, scopes.clone()),
            Self::Release { target, .. } => (activity::Action::Release, site(target)),
            Self::ReleaseMany { scopes, .. } => (activity::Action::Release, scopes.clone()),
            Self::Promote { target, .. } => (activity::Action::Promote, site(target)),
            Self::Replay { force: false, .. } => (activity::Action::Replay, Vec::new()),
            Self::Replay { force: true, .. } => (activity::Action::Force, Vec::new()),
            Self::Discard(_) => (activity::Action::Discard, Vec::new()),
        }
    }

    async fn make(&self, console: &Console, actor: &Actor) -> Result<Vec<Item>, OpsError> {
        let connection = console.connected()?;
        let select =
            |numbers: &BTreeSet<u64>| letters::select(connection, Choice::Numbers(numbers.clone()), Detail::Brief);
        let items = |all: Vec<Confirmation>, release: bool| all.iter().map(|it| it.item(release)).collect();
        Ok(match self {
            Self::Rollback { target, shown, hold } => {
                Rollback::publish_shown(console.site(target)?, shown, *hold, actor).await?.published.items(target)
            }
            // The holds are checked against the snapshot, since a hold must not wait for the whole fleet to be read.
            Self::Hold { scopes, replaces, .. } if console.fleet.snapshot().holds_of(scopes).1 != *replaces => {
                return Err(OpsError::OtherHolds);
            }
            Self::Hold { scopes, until, .. } => items(hold::hold(connection, scopes, *until, actor).await?, false),
            Self::Release { target, expected } => {
                items(hold::release(connection, &[Scope::Site(target.clone())], expected.as_ref(), actor).await?, true)
            }
            Self::ReleaseMany { scopes, shown } => {
                items(hold::release_shown(connection, scopes, *shown, actor).await?, true)
            }
            Self::Promote { target, promotion } => match promotion.ask(connection, target, actor).await? {
                true => Vec::new(),
                false => vec![Promotion::untaken(target)],
            },
            Self::Replay { letters, force } => {
                let (results_before, chosen) = (results_so_far(connection).await?, select(letters).await?);
                Replays::plan(connection, &chosen, *force, results_before).await?.ask(PATIENCE, actor, |_| ()).await?
            }
            Self::Discard(letters) => letters::discard(connection, &select(letters).await?, actor, |_| ()).await?,
        })
    }
}

impl Change {
    pub fn new(actor: Actor, action: Action) -> Self {
        Self { actor, action, time: ops::now().into(), ended: SetOnce::new() }
    }

    /// What this replica knows of the change, in the activity's form.
    pub fn entry(&self) -> Entry {
        let (Actor { id, author, note, .. }, (action, scopes)) = (&self.actor, self.action.kind_and_scopes());
        let (outcome, message, items) = match self.ended.get() {
            None => (Outcome::Unspecified, String::new(), Vec::new()),
            Some(Ok(items)) => (Outcome::Done, String::new(), items.clone()),
            Some(Err(error)) => (error.outcome(), error.plain_words(), Vec::new()),
        };
        Entry {
            id: id.clone(),
            time: self.time,
            action: action.to_string(),
            author: author.clone(),
            note: note.clone(),
            scopes: scopes.iter().map(ToString::to_string).collect(),
            outcome,
            message,
            items,
            ..Entry::default()
        }
        .concluded()
    }
}

impl Changes {
    pub fn get(&self, id: &str) -> Option<Arc<Change>> {
        self.latest.lock().iter().find(|change| change.actor.id == id).cloned()
    }

    pub async fn finish(&self) {
        self.running.close();
        self.running.wait().await;
    }
}

impl Console {
    /// Starts the change in a task of its own, so that it goes on when the user leaves the page. A change whose id has
    /// been started already is not started again.
    pub(super) fn start(self: &Arc<Self>, change: Change) -> Result<Arc<Change>, Refusal> {
        self.connection()?;
        let (mut latest, change) = (self.changes.latest.lock(), Arc::new(change));
        if let Some(same) = latest.iter().find(|other| other.actor.id == change.actor.id) {
            return Ok(same.clone());
        }
        if self.changes.running.len() >= MOST_RUNNING {
            return Err(Refusal::unavailable(
                "too many changes are under way, so this one was not made: try again shortly",
            ));
        }
        latest.push_front(change.clone());
        latest.truncate(MOST_REMEMBERED);
        let (console, started) = (self.clone(), change.clone());
        self.changes.running.spawn(async move {
            let _ = change.ended.set(change.action.make(&console, &change.actor).await);
        });
        Ok(started)
    }
}
