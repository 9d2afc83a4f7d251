//! NATS JetStream: the streams, the state bucket and the objects. Every call has a deadline.

pub mod clock;
pub mod clusters;
pub mod connection;
pub mod cursor;
pub mod inbox;
pub mod letters;
pub mod objects;
pub mod results;
pub mod settings;
pub mod state;
pub mod stream;
pub mod topology;

use async_nats::jetstream::ErrorCode;

use crate::wire::stored::Unreadable;

#[derive(Debug, thiserror::Error)]
pub enum NatsError {
    #[error("NATS did not answer in time on {0}")]
    Timeout(String),
    #[error("nothing answers on {0}")]
    NoResponders(String),
    #[error("NATS refused this user: {0}. Grant the permission, or connect as another user")]
    Refused(String),
    #[error("a message for {0} is larger than the server's max_payload")]
    TooLarge(String),
    #[error("JetStream answered: {0}")]
    Api(async_nats::jetstream::Error),
    #[error("the NATS connection failed: {0}")]
    Connection(String),
    #[error("a read from {0} was cut off")]
    Interrupted(String),
    #[error("NATS sent an answer that cannot be read on {0}")]
    Malformed(String),
    #[error("another worker keeps changing {0}")]
    Contended(String),
    #[error("the record {0} cannot be read: {1}")]
    Record(String, Unreadable),
}

impl NatsError {
    fn is(&self, code: ErrorCode) -> bool {
        matches!(self, Self::Api(error) if error.error_code() == code)
    }

    /// Whether a stream that a worker would have created is not there.
    pub fn is_missing_stream(&self) -> bool {
        self.is(ErrorCode::STREAM_NOT_FOUND)
    }
}

/// Turns the one error that means "not there" into `None`.
fn absent_on<T>(code: ErrorCode, result: Result<T, NatsError>) -> Result<Option<T>, NatsError> {
    match result {
        Err(error) if error.is(code) => Ok(None),
        other => other.map(Some),
    }
}
