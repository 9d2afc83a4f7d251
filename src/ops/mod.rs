//! What operators and publishers can ask for. Each use case returns typed values and prints nothing, so that the
//! command line and any other front end give the same answers.

pub mod activity;
pub mod attendance;
pub mod audit;
pub mod changed_blocks;
pub mod check;
pub mod check_all;
pub mod choosing;
pub mod clusters;
pub mod contents;
pub mod diff;
pub mod doctor;
pub mod duplicate;
mod error;
pub mod expect;
pub mod feed;
pub mod history;
pub mod hold;
pub mod letters;
pub mod naming;
pub mod patch;
pub mod publish;
pub mod queued;
pub mod results;
pub mod rollback;
pub mod rollout;
pub mod sign_outs;
pub mod status;
pub mod through_hold;
pub mod versions;
pub mod waiting;
pub mod wanted;
pub mod workers;

pub use self::error::OpsError;
use crate::domain::time::Millis;
/// What a front end needs in order to call a use case.
pub use crate::nats::{
    Connection,
    connection::settings::{ConnectError, NatsSettings},
};

/// The time by this machine's clock, which is good enough for showing ages.
pub fn now() -> Millis {
    jiff::Timestamp::now().into()
}
