//! Creating the streams, and checking that they, the account and the permissions suit decocast.

pub mod account;
pub mod layout;
pub mod permissions;
pub mod suitability;
pub mod survey;
pub mod topology;
