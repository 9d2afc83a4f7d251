//! The worker. It decides nothing about a target by itself: it feeds each target's [`crate::domain::machine`] and
//! carries out the effects. All that must survive a crash is in NATS.
//!
//! | Component | Does |
//! | --- | --- |
//! | [`intake`] | pulls events from the consumer, and answers it |
//! | [`scheduler`] | claims the targets that are due |
//! | [`pacer`] | spreads out retries, so that they do not slow new publishes |
//! | [`driver`] | runs a machine for each target that has work |
//! | [`content`], [`reporter`] | carry out the effects that read content, and that publish results and letters |
//! | [`watches`] | pass on changes to records, Decofiles and pods |
//! | [`sweep`] | asks pods what they serve, to find those that have gone stale |
//! | [`follower`] | has a stored copy looked at when it may have changed, and a record when a hold or a rollout has |
//! | [`controls`] | reads the holds, and reads and changes the rollouts |
//! | [`versions`] | saves versions in their store, and removes old ones |
//! | [`janitor`] | removes what deleted Decofiles leave behind |
//! | [`announcer`] | tells the other workers, and ops, that this one is alive |
//! | [`peers`] | finds the lease owners that have died |
//! | [`check`] | answers `check` requests |
//! | [`upkeep`], [`storage`], [`reachability`] | keep the streams, checkpoint, gauges and [`readiness`] current |
//! | [`health`] | answers `/readyz` and `/metrics` |
//!
//! [`run`] connects them.

mod announcer;
mod check;
mod content;
mod controls;
mod driver;
mod error;
mod follower;
mod health;
mod intake;
mod janitor;
mod pacer;
mod peers;
mod reachability;
mod readiness;
mod reporter;
mod run;
mod scheduler;
mod settings;
mod shutdown;
mod startup;
mod storage;
mod sweep;
mod upkeep;
mod versions;
mod watches;

pub use self::{error::WorkerError, run::run, settings::Settings};
