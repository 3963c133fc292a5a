//! Starts every thread of ours.

use std::io;
use std::thread::{Builder, JoinHandle};

use nix::sys::signal::{SigSet, SigmaskHow};

use super::loader::{stay_loaded, thread_local_bytes};

const STACK_BYTES: usize = 2 << 20;

/// Starts a thread that takes no signal: those are for the application's threads.
pub(crate) fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    spawn_with_stack(name, STACK_BYTES, run)
}

pub(crate) fn spawn_with_stack(
    name: &str,
    stack_bytes: usize,
    run: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    let builder = thread_builder(name, stack_bytes);
    without_signals(|| builder.spawn(run))
}

/// For a thread that runs our code, and has `stack_bytes` to itself. glibc takes the process's
/// thread-local data out of each stack, so that is added.
pub fn thread_builder(name: &str, stack_bytes: usize) -> Builder {
    stay_loaded();
    Builder::new().name(name.into()).stack_size(stack_bytes + thread_local_bytes())
}

/// Blocks every signal meanwhile. A thread that `start` starts is born with that mask.
pub(crate) fn without_signals<T>(start: impl FnOnce() -> T) -> T {
    // These fail only for an unknown `how`.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK);
    let started = start();
    let _ = mask.and_then(|mask| mask.thread_set_mask());
    started
}
