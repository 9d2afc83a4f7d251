//! All that one worker decides about one target, as a state machine.

mod abandon;
mod condition_write;
mod context;
mod effect;
mod finish;
mod holder;
mod input;
mod lookup;
mod record_cache;
mod update;
