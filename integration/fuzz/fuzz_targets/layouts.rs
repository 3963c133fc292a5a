//! Feeds the layout decoder what a broken peer might send.
#![no_main]

#[path = "../../../typecache/tests/layouts/decoding.rs"]
mod decoding;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    decoding::decodes(bytes);
});
