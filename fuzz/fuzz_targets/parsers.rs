//! The first byte of an input picks the parser.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| webhook_await::fuzzing::parse_anything(bytes));
