//! What operators and publishers can ask for. Each use case returns typed values and prints nothing, so that the
//! command line and any other front end give the same answers.

pub mod audit;
pub mod check;
pub mod clusters;
pub mod doctor;
pub mod duplicate;
mod error;
pub mod follow;
pub mod letters;
pub mod publish;
pub mod republish;
pub mod status;
pub mod until_live;

pub use self::error::OpsError;
