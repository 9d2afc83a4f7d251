//! One handle for each thing that is stored.
//!
//! | Handle | Holds |
//! | --- | --- |
//! | [`events::Events`] | publishes, and ops' requests |
//! | [`activity::ActivityLog`] | who has changed what, and what came of it |
//! | [`records::Records`] | a cluster's records of its targets and of its pending events |
//! | [`wide_holds::WideHoldStore`] | the holds of namespaces and of the fleet |
//! | [`rollouts::RolloutStore`] | what the clusters tell each other about a target's publishes |
//! | [`results::Results`], [`letters::Letters`] | results and dead letters |
//! | [`objects::Objects`] | a bucket of content |
//! | [`versions::VersionStore`] | each target's contents, and each cluster's log of its versions |
//! | [`old_buckets::OldBuckets`] | content that release 0.2 kept |

pub mod activity;
pub(super) mod epoch;
pub mod events;
pub mod letters;
pub mod objects;
pub mod old_buckets;
pub mod records;
pub mod results;
pub mod rollouts;
pub(super) mod state;
pub mod versions;
pub mod wide_holds;
