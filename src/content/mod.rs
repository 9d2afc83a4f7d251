//! A decofile: reading it from files, decoding it, and checking that it is safe to send.

pub mod files;
pub mod validate;
