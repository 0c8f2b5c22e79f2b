#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| wakegate::fuzzing::path(data));
