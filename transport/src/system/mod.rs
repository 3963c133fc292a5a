//! Living as a library inside somebody else's process.

mod fork;

use std::io;
use std::thread::{Builder, JoinHandle};

use nix::sys::signal::{SigSet, SigmaskHow};

pub(crate) use fork::keep_from_children;

/// Starts a thread that takes no signal: those are for the application's threads.
pub(crate) fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    spawn_with(Builder::new().name(name.into()), run)
}

pub(crate) fn spawn_with(
    builder: Builder,
    run: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    // A thread is born with its parent's mask.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let spawned = builder.spawn(run);
    mask.thread_set_mask()?;
    spawned
}

/// This machine's name.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
