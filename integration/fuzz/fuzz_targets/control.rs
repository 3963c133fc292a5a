//! Feeds the control plane's decoders what a stranger might send.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    ringbell_transport::fuzz::control(bytes);
});
