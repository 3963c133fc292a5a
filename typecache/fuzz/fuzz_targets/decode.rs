//! Feeds the layout decoder what a broken peer might send: `cargo +nightly fuzz run decode`.
#![no_main]

mod check;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    check::decodes(bytes);
});
