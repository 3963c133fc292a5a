//! The library's own threads.

use std::io;
use std::thread::{Builder, JoinHandle};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{SigSet, SigmaskHow};

use super::sys::{stay_loaded, thread_local_bytes};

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

/// A builder for a thread that runs our code and needs `stack_bytes` of stack. glibc takes the
/// process's thread-local data out of each stack, so that is added.
pub fn thread_builder(name: &str, stack_bytes: usize) -> Builder {
    stay_loaded();
    Builder::new().name(name.into()).stack_size(stack_bytes + thread_local_bytes())
}

/// Runs `start` with every signal blocked. A thread that it starts inherits that mask.
pub(crate) fn without_signals<T>(start: impl FnOnce() -> T) -> T {
    // These fail only for an unknown `how`.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK);
    let started = start();
    let _ = mask.and_then(|mask| mask.thread_set_mask());
    started
}

/// How often this thread has left its core, by choice or not.
pub(crate) fn context_switches() -> i64 {
    getrusage(UsageWho::RUSAGE_THREAD).map_or(0, |usage| {
        usage.voluntary_context_switches() + usage.involuntary_context_switches()
    })
}
