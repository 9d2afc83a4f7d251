//! Why a command could not give its answer. Each message says what to do about it.

use std::io;

use crate::{
    content::files::FileError, domain::text::count, nats::connection::settings::ConnectError, ops::OpsError,
    telemetry::logs::TelemetryError,
};

#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    #[error("{0}. Nothing was published")]
    Content(#[from] FileError),
    #[error(transparent)]
    File(FileError),
    #[error("{0}")]
    Canary(String),
    #[error("{0}")]
    Waves(String),
    #[error("--bake is the time between waves: name the clusters that go first with --wave")]
    BakeWithoutWaves,
    #[error("--from is a rollback, which takes no waves: leave out --wave, or `get` the version and publish that file")]
    RollbackInWaves,
    #[error("--set and --unset name the block \"{0}\" twice")]
    BlockTwice(String),
    #[error("--expect is about one site's content: give one NS/NAME")]
    ExpectsOfMany,
    #[error("say which letters: their numbers, --reason, --target, --cluster, --since or --all")]
    NoLettersChosen,
    #[error("{question} There is no terminal to ask on: add --yes")]
    NoTerminal { question: String },
    #[error("not confirmed, so nothing was changed")]
    NotConfirmed,
    #[error("cannot read the answer: {0}")]
    Input(#[source] io::Error),
    #[error("cannot write the output: {0}")]
    Output(#[source] io::Error),
    #[error("cannot start: {0}")]
    Runtime(#[source] io::Error),
    #[error(transparent)]
    Ops(#[from] OpsError),
    #[error("{} cannot be used. Mend that, or add --skip-invalid to leave those blocks out", count(*.0, "file"))]
    InvalidBlocks(usize),
    #[error(transparent)]
    Nats(#[from] ConnectError),
    #[error(transparent)]
    Telemetry(#[from] TelemetryError),
    #[error(transparent)]
    Worker(#[from] crate::worker::WorkerError),
    #[error(transparent)]
    Console(#[from] crate::console::ConsoleError),
    #[error(transparent)]
    Webhook(#[from] crate::webhook::WebhookError),
}

impl CommandError {
    /// Whether the command was used rightly and could tell, and the answer is no.
    pub fn is_bad_news(&self) -> bool {
        let Self::Ops(error) = self else { return false };
        matches!(
            error.cause(),
            OpsError::Unexpected { .. }
                | OpsError::OtherContentWaits
                | OpsError::NothingToPromote(_)
                | OpsError::RolloutMovedOn
        )
    }
}
