//! NATS JetStream, as one small handle for each thing that is stored there. Every call has a deadline.
//!
//! | Handle | Holds |
//! | --- | --- |
//! | [`events::Events`] | publishes, and ops' requests |
//! | [`changes::ChangeLog`] | who has changed what through the console |
//! | [`inbox::Inbox`] | the same, as one cluster's consumer delivers them |
//! | [`clusters::Clusters`] | each cluster's consumer and checkpoint |
//! | [`records::Records`] | a cluster's records of its targets and of its pending events |
//! | [`results::Results`], [`letters::Letters`] | results and dead letters |
//! | [`objects::Objects`] | a bucket of content |
//! | [`wanted::WantedCopies`] | copies of wanted content whose events have expired |
//! | [`copies::Copies`] | copies of content that no event carries |
//! | [`presence::Presence`] | a consumer for each worker that is alive |
//! | [`markers::Markers`] | another for each, which shows at once when its connection closes |
//! | [`checks::Checks`] | nothing: it carries `check` requests and their replies |

pub mod account;
pub mod changes;
pub mod checks;
pub mod clock;
pub mod clusters;
pub mod connection;
pub mod copies;
mod credentials;
pub mod cursor;
mod domain;
mod epoch;
mod error;
pub mod events;
pub mod inbox;
pub mod layout;
pub mod letters;
pub mod markers;
pub mod message;
pub mod objects;
pub mod once;
pub mod permissions;
pub mod presence;
pub mod records;
pub mod results;
pub mod settings;
mod state;
mod stream;
pub mod suitability;
pub mod survey;
pub mod topology;
mod urls;
mod violation;
pub mod wanted;

pub use self::{connection::Connection, error::NatsError};
