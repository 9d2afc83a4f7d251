//! Fuzzes the parser that `PARSER` names, with the working directory for scratch files.

#![no_main]

use std::{path::Path, sync::LazyLock};

static PARSER: LazyLock<String> = LazyLock::new(|| std::env::var("PARSER").expect("run this through ./dev fuzz"));

libfuzzer_sys::fuzz_target!(|input: &[u8]| decocast::fuzzing::check(&PARSER, input, Path::new(".")));
