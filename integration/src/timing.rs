//! For the few tests that bound a time. On a loaded machine any thread may stall for seconds.

const TRIES: usize = 3;

/// Runs `trial` until it is in time, three times at most.
///
/// `trial` asserts everything but the time, and a panic fails the test at once. It returns `Err`,
/// with what it measured, only if the time is all that it missed.
#[track_caller]
pub fn retry_if_late(mut trial: impl FnMut() -> Result<(), String>) {
    let mut misses = Vec::new();
    while let Err(miss) = trial() {
        misses.push(miss);
        assert!(misses.len() < TRIES, "late {TRIES} times:\n{}", misses.join("\n"));
    }
}
