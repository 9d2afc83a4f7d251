//! The changes that users make: each is recorded, made once, and followed to its outcomes.

mod run;

use std::{
    collections::{BTreeSet, VecDeque},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

pub use self::run::PATIENCE;
use super::{Console, refusal::Refusal};
use crate::{
    domain::{
        target::Target,
        text::{count, first_few},
    },
    nats::{NatsError, stores::changes::ChangeLog},
    ops::{
        expect::Expectation,
        naming::{Name, VersionName},
    },
    wire::proto::{ChangeRecord, ResultEvent},
};

const MOST_REMEMBERED: usize = 100;
const MOST_RUNNING: usize = 16;
const MOST_RECORDED_LETTERS: usize = 1000;

#[derive(Clone, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Action {
    Rollback { target: Target, shown: ShownRollback, hold: bool },
    Hold(Target),
    Release { target: Target, expected: Option<Expectation> },
    Replay { letters: BTreeSet<u64>, force: bool },
    Discard(BTreeSet<u64>),
}

/// A rollback as its confirmation showed it.
#[derive(Clone)]
pub struct ShownRollback {
    pub to: VersionName,
    /// The user named `to`. Otherwise it is where a plain rollback led.
    pub is_chosen: bool,
    pub expected: Option<Expectation>,
}

pub struct Change {
    /// From the form that confirmed it, so a second click brings the same.
    pub id: String,
    pub action: Action,
    pub author: String,
    pub note: String,
    pub progress: Mutex<Progress>,
}

#[derive(Clone, Default)]
pub struct Progress {
    pub steps: usize,
    pub steps_done: usize,
    /// How many of those have ended as dead letters.
    pub failures: usize,
    /// The latest result of each run.
    pub results: Vec<ResultEvent>,
    /// What there is to say beyond those.
    pub remarks: Vec<String>,
    pub ended: Option<Result<(), String>>,
}

#[derive(Default)]
pub struct Changes {
    latest: Mutex<VecDeque<Arc<Change>>>,
    running: TaskTracker,
    recorded: AtomicU64,
}

pub fn new_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}

/// The console says "publish 41" where the commands say "sequence 41".
pub fn name_in_words(name: &VersionName) -> String {
    match name {
        VersionName { other: None, name: Name::Sequence(sequence) } => format!("publish {sequence}"),
        name => name.to_string(),
    }
}

impl Action {
    pub fn target(&self) -> Option<&Target> {
        match self {
            Self::Rollback { target, .. } | Self::Hold(target) | Self::Release { target, .. } => Some(target),
            Self::Replay { .. } | Self::Discard(_) => None,
        }
    }

    pub fn summary(&self) -> String {
        let listed = |letters: &BTreeSet<u64>| {
            format!("{} ({})", count(letters.len(), "letter"), first_few(letters.iter().map(u64::to_string)))
        };
        match self {
            Self::Rollback { target, shown, hold } => {
                format!(
                    "Roll {target} back to {}{}",
                    name_in_words(&shown.to),
                    if *hold { ", and hold it" } else { "" }
                )
            }
            Self::Hold(target) => format!("Hold {target}"),
            Self::Release { target, .. } => format!("Release {target}"),
            Self::Replay { letters, force: false } => format!("Replay {}", listed(letters)),
            Self::Replay { letters, force: true } => format!("Replay {} past the guard", listed(letters)),
            Self::Discard(letters) => format!("Discard {}", listed(letters)),
        }
    }
}

impl Change {
    pub fn new(id: String, action: Action, author: String, note: String) -> Self {
        Self { id, action, author, note, progress: Mutex::default() }
    }
}

impl Changes {
    pub fn get(&self, id: &str) -> Option<Arc<Change>> {
        self.latest.lock().iter().find(|change| change.id == id).cloned()
    }

    /// How many this process has recorded.
    pub fn recorded(&self) -> u64 {
        self.recorded.load(Ordering::Relaxed)
    }

    pub async fn finish(&self) {
        self.running.close();
        self.running.wait().await;
    }
}

impl Console {
    /// It goes on when the user leaves the page. One that has been started is not started again.
    pub(super) fn start(self: &Arc<Self>, change: Change) -> Result<(), Refusal> {
        self.connection()?;
        let (mut latest, change) = (self.changes.latest.lock(), Arc::new(change));
        if latest.iter().any(|other| other.id == change.id) {
            return Ok(());
        }
        if self.changes.running.len() >= MOST_RUNNING {
            return Err(Refusal::unavailable(
                "too many changes are under way, so this one was not made: try again shortly",
            ));
        }
        latest.push_front(change.clone());
        latest.truncate(MOST_REMEMBERED);
        let console = self.clone();
        self.changes.running.spawn(async move {
            let made = async {
                match console.record(&change).await? {
                    true => run::run(&console, &change).await,
                    false => Err(Refusal::bad_request("it was confirmed before, and is not made a second time")),
                }
            };
            let ended = made.await.map_err(|refusal| refusal.message);
            if let Err(error) = &ended {
                tracing::warn!(change = change.id, error, "a change has failed");
            }
            change.progress.lock().ended = Some(ended);
        });
        Ok(())
    }

    /// False if it is on record already, as when another replica got the first click.
    pub(super) async fn record(&self, Change { id, action, author, note, .. }: &Change) -> Result<bool, Refusal> {
        let letters = match action {
            Action::Replay { letters, .. } | Action::Discard(letters) => {
                letters.iter().take(MOST_RECORDED_LETTERS).copied().collect()
            }
            _ => Vec::new(),
        };
        let record = ChangeRecord {
            id: id.clone(),
            author: author.clone(),
            action: <&str>::from(action).into(),
            summary: action.summary(),
            note: note.clone(),
            letters,
            target: action.target().map(Target::to_string).unwrap_or_default(),
        };
        let is_new = match ChangeLog::new(self.connection()?).add(&record).await {
            // A discard is how ops make room, so the log line has to do.
            Err(NatsError::Full { .. }) if matches!(action, Action::Discard(_)) => true,
            added => added?,
        };
        if is_new {
            tracing::info!(change = id, author, action = record.action, note, "{}", record.summary);
            self.changes.recorded.fetch_add(1, Ordering::Relaxed);
        }
        Ok(is_new)
    }
}
