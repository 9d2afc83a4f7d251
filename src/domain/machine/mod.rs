//! All that one worker decides about one target, as a state machine.

mod condition_write;
mod context;
mod effect;
mod finish;
mod input;
mod lookup;
mod record_cache;
mod update;
