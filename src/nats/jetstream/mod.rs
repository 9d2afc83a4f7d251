//! The reads and writes that every handle is built from.

pub mod cursor;
pub mod message;
pub mod once;
pub(super) mod stream;
