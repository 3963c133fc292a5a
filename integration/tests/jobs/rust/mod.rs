//! The safe Rust API, as whole jobs.

mod background;
mod collectives;
mod communicators;
mod costs;
mod data;
mod dropped;
mod elements;
mod examples;
mod faults;
pub(crate) mod futures;
mod halos;
mod lengths;
mod matching;
mod owners;
mod requests;
mod sparse;
mod threads;
mod types;
mod unknown_lengths;
mod values;
mod windows;

use ringbell::{Communicator, ErrorKind, Result};

/// Long enough that its send waits for the receive.
const LONG: usize = 300_000;

/// Joins the job, and runs `body` as this rank.
fn as_rank(body: impl FnOnce(&Communicator) -> Result<()>) {
    body(&ringbell::init().unwrap()).unwrap();
}

/// Bytes that differ with the seed and with their position.
fn pattern(seed: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed as u64).fill(&mut bytes);
    bytes
}

#[track_caller]
fn assert_fails<T>(result: Result<T, impl Into<ringbell::Error>>, kind: ErrorKind, words: &str) {
    let Err(error) = result else { panic!("expected an error of kind {kind:?}") };
    let error = error.into();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(words), "{error}");
}

/// The highest resident size of this process so far, in bytes.
fn peak_memory() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
}
