//! One handle for each thing that is stored.
//!
//! | Handle | Holds |
//! | --- | --- |
//! | [`events::Events`] | publishes, and ops' requests |
//! | [`changes::ChangeLog`] | who has changed what through the console |
//! | [`records::Records`] | a cluster's records of its targets and of its pending events |
//! | [`results::Results`], [`letters::Letters`] | results and dead letters |
//! | [`objects::Objects`] | a bucket of content |
//! | [`wanted::WantedCopies`] | copies of wanted content whose events have expired |
//! | [`copies::Copies`] | copies of content that no event carries |

pub mod changes;
pub mod copies;
pub(super) mod epoch;
pub mod events;
pub mod letters;
pub mod objects;
pub mod records;
pub mod results;
pub(super) mod state;
pub mod wanted;
