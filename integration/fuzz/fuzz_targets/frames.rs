//! Feeds an endpoint the frames of a broken peer.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    ringbell_transport::fuzz::frames(bytes);
});
