//! NATS JetStream, as one small handle for each thing that is stored there. Every call has a deadline.

pub mod connection;
pub mod jetstream;
pub mod setup;
pub mod stores;
pub mod workers;

pub use self::connection::{Connection, error::NatsError};
