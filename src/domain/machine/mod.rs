//! All that one worker decides about one target, as a state machine.

mod context;
mod effect;
mod input;
mod lookup;
mod record_cache;
mod update;
