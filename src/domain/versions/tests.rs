//! Tests of the rules that say what becomes a version.
