//! How a cluster's workers get their events, and know of each other.
//!
//! | Handle | Holds |
//! | --- | --- |
//! | [`clusters::Clusters`] | each cluster's consumer and checkpoint |
//! | [`inbox::Inbox`] | the events, as one cluster's consumer delivers them |
//! | [`presence::Presence`] | a consumer for each worker, which shows whether that worker is alive |
//! | [`checks::Checks`] | nothing: it carries `check` requests and their replies |
//! | [`clock::Clock`] | the server's time, which all workers go by |

pub mod checks;
pub mod clock;
pub mod clusters;
pub mod inbox;

pub mod presence;
