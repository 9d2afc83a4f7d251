//! Putting versions into the store of versions, and taking old ones out. No delivery waits for either.

mod history;
mod pruner;
mod queue;
mod saver;

pub use self::{history::History, pruner::Pruner, queue::SaveQueue, saver::Saver};
