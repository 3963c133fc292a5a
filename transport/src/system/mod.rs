//! Living as a library inside somebody else's process.

mod cores;
mod fork;

use std::io::{self, Write};
use std::thread::{Builder, JoinHandle};

use nix::sys::signal::{SigSet, SigmaskHow};

pub(crate) use cores::allowed_cores;
#[cfg(test)]
pub(crate) use fork::in_child;
pub(crate) use fork::keep_from_children;

/// Starts a thread that takes no signal: those are for the application's threads.
pub(crate) fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    spawn_with(Builder::new().name(name.into()), run)
}

pub(crate) fn spawn_with(
    builder: Builder,
    run: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    without_signals(|| builder.spawn(run))
}

/// Blocks every signal meanwhile. A thread that `start` starts is born with that mask.
pub(crate) fn without_signals<T>(start: impl FnOnce() -> T) -> T {
    // These fail only for an unknown `how`.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK);
    let started = start();
    let _ = mask.and_then(|mask| mask.thread_set_mask());
    started
}

/// In one write, since ranks may share a terminal, and with no panic if stderr is gone.
pub(crate) fn say(lines: &str) {
    let _ = io::stderr().write_all(lines.as_bytes());
}

/// Says one line under our name.
pub(crate) fn notify(text: &str) {
    say(&format!("ringbell: {text}\n"));
}

/// This machine's name.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
