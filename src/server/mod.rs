//! What the long-running commands share: listeners, health routes and signals.

pub mod health;
pub mod listener;
pub mod signals;
