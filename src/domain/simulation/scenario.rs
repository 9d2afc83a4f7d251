//! What can happen in a scenario.

use super::{
    kubernetes::Outage,
    model::{Level, Tie, Value},
    pods::Behavior,
};

#[derive(Clone, Copy, Debug)]
pub enum Action {
    Wait {
        millis: u64,
    },
    /// So much time passes that NATS drops every message that it has now.
    Expire,
    /// Two days pass, unless the site is held or has had failing pods.
    WaitTwoDays,
    Publish {
        content: Value,
        tie: Tie,
    },
    PublishGuarded {
        content: Value,
        tie: Tie,
        guard: Level,
    },
    /// `publish --set`, which comes to this content.
    Patch {
        content: Value,
    },
    PublishInvalid,
    /// The event's object cannot be read for this long.
    PublishUnavailable {
        content: Value,
        tie: Tie,
        seconds: u64,
    },
    /// `to` counts back from the newest version. Only a rollback by ops passes a hold.
    RollBack {
        to: Option<usize>,
        by_ops: bool,
    },
    /// A plain rollback that was worked out from another cluster, which is ahead of this one.
    RollBackAhead {
        undoes: Value,
    },
    Hold,
    Release,
    /// Asks for the replay of an open letter, counted from the newest.
    Replay {
        letter: usize,
    },
    /// Like `Replay`, but past the guard.
    Force {
        letter: usize,
    },
    /// The spec names a new source, and the operator stores its content `lag` seconds later. A missing Decofile is
    /// created.
    Deploy {
        source: Source,
        lag: u64,
    },
    /// The second half of the admin's order: the Decofile gets the last publish's `forCommit`, if that was delivered.
    DeployIfDelivered {
        lag: u64,
    },
    /// A field of the spec changes that has nothing to do with the content.
    EditSpec,
    DeleteDecofile,
    /// The Decofile is deleted if it exists, and is made again with the same source.
    RemakeDecofile {
        lag: u64,
    },
    SetPod {
        pod: usize,
        behavior: Behavior,
    },
    /// The pod's file watcher loads the stored copy, or else an older file with this content.
    LoadFile {
        pod: usize,
        content: Option<Value>,
    },
    /// The pod boots from the stored copy.
    RestartPod {
        pod: usize,
    },
    ReplacePod {
        pod: usize,
    },
    Sweep,
    BackUp,
    /// NATS goes back to the last backup, if there is one.
    Restore,
    LoseRecord,
    Kubernetes {
        outage: Outage,
        seconds: u64,
    },
    /// This store of NATS is full for this long.
    Fill {
        store: Store,
        seconds: u64,
    },
    /// The consumer is deleted, and its replacement starts again at the oldest unacknowledged event.
    ReplaceConsumer,
    /// The fault strikes whichever worker makes the request that follows this many more.
    Arm {
        after: u32,
        fault: Fault,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    /// A commit has the content of its last digit, so commits 1 and 11 are equal by value.
    Commit(u8),
    Inline(Value),
}

impl Source {
    pub fn content(self) -> Value {
        match self {
            Self::Commit(commit) => commit % 10,
            Self::Inline(content) => content,
        }
    }

    pub fn commit(self) -> Option<u8> {
        match self {
            Self::Commit(commit) => Some(commit),
            Self::Inline(_) => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Store {
    Results,
    Letters,
    Versions,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The request takes effect, and the worker dies before it hears of that.
    Crash,
    /// The request takes effect, and its answer is lost.
    LoseAnswer,
    LoseRequest,
    Delay {
        millis: u64,
    },
    /// The worker stands still, just before the request leaves it.
    Freeze {
        seconds: u64,
    },
    /// Like `Freeze`, but the other workers see its connection close, although it lives on and is not told.
    CutOff {
        seconds: u64,
    },
    /// The request takes effect, and every worker of the cluster dies and stays away for this long.
    Away {
        seconds: u64,
    },
    /// SIGTERM, with this long to drain.
    Stop {
        millis: u64,
    },
    Reconnect,
}

/// `Crash` must come first, since a quick run tries the first fault after every effect.
pub const EVERY_FAULT: [Fault; 9] = [
    Fault::Crash,
    Fault::LoseAnswer,
    Fault::LoseRequest,
    Fault::Delay { millis: 4000 },
    Fault::Freeze { seconds: 45 },
    Fault::CutOff { seconds: 3 },
    Fault::Stop { millis: 0 },
    Fault::Stop { millis: 25_000 },
    Fault::Reconnect,
];

pub const fn wait(seconds: u64) -> Action {
    Action::Wait { millis: seconds * 1000 }
}

pub const fn publish(content: Value) -> Action {
    Action::Publish { content, tie: Tie::Untied }
}

/// The Decofile gets this commit, and the operator is prompt.
pub const fn deploy(commit: u8) -> Action {
    Action::Deploy { source: Source::Commit(commit), lag: 0 }
}

/// The Decofile gets this commit, and the operator takes `lag` seconds to store it.
pub const fn lagging(commit: u8, lag: u64) -> Action {
    Action::Deploy { source: Source::Commit(commit), lag }
}

/// Publishes the commit's content, to wait for the Decofile.
pub const fn publish_commit(commit: u8) -> Action {
    Action::Publish { content: commit % 10, tie: Tie::Commit(commit) }
}

pub const fn publish_for_commit(commit: u8) -> Action {
    Action::Publish { content: commit % 10, tie: Tie::ForCommit(commit) }
}

pub const ROLL_BACK: Action = Action::RollBack { to: None, by_ops: true };
