//! Why a call to NATS failed.

use std::{error::Error, fmt};

use async_nats::{
    RequestErrorKind,
    jetstream::{
        self, ErrorCode,
        context::{self, CreateStreamErrorKind, GetStreamErrorKind, PublishErrorKind},
        stream::{ConsumerErrorKind, PurgeErrorKind},
    },
};

use super::violation::Violation;
use crate::{nats::setup::suitability::StreamFlaw, wire::stored::Unreadable};

/// Where a variant has a string, it is the subject, stream or key that the call was about.
#[derive(Debug, thiserror::Error)]
pub enum NatsError {
    #[error("NATS did not answer in time on {0}")]
    Timeout(String),
    #[error("nothing answers on {0}")]
    NoResponders(String),
    #[error(
        "JetStream does not answer: it is not enabled for this account, it is starting, or --nats-domain is missing or wrong"
    )]
    NoJetStream,
    #[error("no stream takes {0}")]
    NoStream(String),
    #[error("NATS refused this user: {0}. Grant the permission, or connect as another user")]
    Refused(Violation),
    #[error("a message for {0} is larger than the server's max_payload")]
    TooLarge(String),
    #[error("NATS storage is full for {subject}: {limit} ({source}). See DecocastStorageFull in the runbook")]
    Full { subject: String, limit: StorageLimit, source: Box<jetstream::Error> },
    #[error("NATS has no room to create {stream} with max_bytes {}: give a smaller --max-storage", bytesize::ByteSize(*bytes))]
    NoRoom { stream: String, bytes: u64, source: Box<NatsError> },
    #[error(transparent)]
    Unsuitable(Box<StreamFlaw>),
    #[error("decocast's streams exist in another JetStream domain than this server's: give its name as --nats-domain")]
    OtherDomain,
    #[error("NATS has dropped earlier tries under this id, and still holds the id against them: use a new id")]
    IdUnusable,
    #[error("JetStream answered: {0}")]
    Api(#[source] jetstream::Error),
    #[error("a call to NATS failed: {0}")]
    Client(#[source] async_nats::Error),
    #[error("a read from {0} was cut off")]
    Interrupted(String),
    #[error("NATS sent an answer that cannot be read on {0}")]
    Malformed(String),
    #[error("another worker keeps changing {0}")]
    Contended(String),
    #[error("the record {0} cannot be read: {1}")]
    Record(String, #[source] Unreadable),
}

impl From<StreamFlaw> for NatsError {
    fn from(flaw: StreamFlaw) -> Self {
        Self::Unsuitable(flaw.into())
    }
}

/// Whose limit a write has met.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub enum StorageLimit {
    #[strum(to_string = "its stream is at max_bytes or max_msgs")]
    Stream,
    #[strum(to_string = "the account is at its storage limit")]
    Account,
    #[strum(to_string = "the server is at max_file_store")]
    Server,
}

impl NatsError {
    pub(in crate::nats) fn is(&self, code: ErrorCode) -> bool {
        matches!(self, Self::Api(error) if error.error_code() == code)
    }

    /// The failure without subjects and flags, for pages, results and the activity. The full error belongs in the log.
    pub fn plain_words(&self) -> &'static str {
        match self {
            Self::Timeout(_) | Self::NoResponders(_) | Self::NoJetStream => "NATS did not answer in time",
            Self::Refused(_) => "NATS does not permit this to this user: `decocast doctor` says what it lacks",
            Self::Full { .. } | Self::NoRoom { .. } => "NATS has no room left: see DecocastStorageFull in the runbook",
            Self::Record(..) => "what NATS has stored about it cannot be read: the log says why",
            _ => "a call to NATS failed: `decocast doctor` may say why",
        }
    }

    /// Logs the error, and gives the words that a worker's result or reply has in its place.
    pub fn reported(&self) -> String {
        tracing::warn!(error = %self, "a call to NATS has failed");
        self.plain_words().into()
    }

    /// Whether a compare-and-swap has lost to another write.
    pub fn is_conflict(&self) -> bool {
        /// What a replicated stream answers while the rival write is still in flight.
        const RIVAL_WRITE_IN_FLIGHT: ErrorCode = ErrorCode(10164);
        self.is(ErrorCode::STREAM_WRONG_LAST_SEQUENCE) || self.is(RIVAL_WRITE_IN_FLIGHT)
    }

    /// Whether a stream that a worker would have created is not there.
    pub fn is_missing_stream(&self) -> bool {
        matches!(self, Self::NoStream(_)) || self.is(ErrorCode::STREAM_NOT_FOUND)
    }

    /// Whether the failure lasts until somebody changes a setting, of decocast or of the server.
    pub fn needs_a_change(&self) -> bool {
        matches!(
            self,
            Self::Refused(_) | Self::Full { .. } | Self::NoRoom { .. } | Self::Unsuitable(_) | Self::OtherDomain
        ) || self.is(ErrorCode::MAXIMUM_STREAMS_LIMIT)
    }

    /// Classifies an error of the client library. Each of the library's calls has an error type of its own, which holds
    /// the server's answer either as its kind or as its source.
    pub(in crate::nats) fn classify(subject: &str, error: async_nats::Error) -> Self {
        let mut causes = std::iter::successors(Some(&*error as &dyn Error), |cause| (*cause).source());
        causes.find_map(|cause| Self::recognize(subject, cause)).unwrap_or(Self::Client(error))
    }

    fn answered(subject: &str, answer: jetstream::Error) -> Self {
        let limit = match answer.error_code() {
            ErrorCode::STREAM_STORE_FAILED => StorageLimit::Stream,
            ErrorCode::ACCOUNT_RESOURCES_EXCEEDED => StorageLimit::Account,
            ErrorCode::INSUFFICIENT_RESOURCES | ErrorCode::STORAGE_RESOURCES_EXCEEDED => StorageLimit::Server,
            _ => return Self::Api(answer),
        };
        Self::Full { subject: subject.into(), limit, source: answer.into() }
    }

    fn recognize(subject: &str, cause: &(dyn Error + 'static)) -> Option<Self> {
        if let Some(answer) = cause.downcast_ref::<jetstream::Error>() {
            return Some(Self::answered(subject, answer.clone()));
        }
        if let Some(ConsumerErrorKind::JetStream(answer)) = kind(cause) {
            return Some(Self::answered(subject, answer));
        }
        if let Some(CreateStreamErrorKind::JetStream(answer)) = kind(cause) {
            return Some(Self::answered(subject, answer));
        }
        if let Some(GetStreamErrorKind::JetStream(answer)) = kind(cause) {
            return Some(Self::answered(subject, answer));
        }
        if let Some(PurgeErrorKind::JetStream(answer)) = kind(cause) {
            return Some(Self::answered(subject, answer));
        }
        if kind(cause) == Some(context::RequestErrorKind::NoResponders)
            || kind(cause) == Some(CreateStreamErrorKind::JetStreamUnavailable)
        {
            return Some(Self::NoJetStream);
        }
        if kind(cause) == Some(RequestErrorKind::NoResponders) {
            return Some(Self::NoResponders(subject.into()));
        }
        match kind(cause)? {
            PublishErrorKind::StreamNotFound => Some(Self::NoStream(subject.into())),
            PublishErrorKind::MaxPayloadExceeded => Some(Self::TooLarge(subject.into())),
            _ => None,
        }
    }
}

/// The kind of `error`, if it is a library error with kinds of type `K`.
fn kind<K: Clone + fmt::Debug + fmt::Display + PartialEq + 'static>(error: &(dyn Error + 'static)) -> Option<K> {
    error.downcast_ref::<async_nats::error::Error<K>>().map(async_nats::error::Error::kind)
}

/// Turns the one answer that means "not there" into `None`.
pub(in crate::nats) fn absent_on<T>(code: ErrorCode, result: Result<T, NatsError>) -> Result<Option<T>, NatsError> {
    match result {
        Err(error) if error.is(code) => Ok(None),
        other => other.map(Some),
    }
}
