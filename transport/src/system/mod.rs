//! Living as a library inside somebody else's process.

mod cores;
mod exit;
mod fork;
mod loader;
mod thread;

use rustix::io::{retry_on_intr, write};

pub(crate) use cores::allowed_cores;
pub(crate) use exit::fail_at_exit;
pub use exit::{begin_abort, exit_now};
#[cfg(test)]
pub(crate) use fork::in_child;
pub(crate) use fork::keep_from_children;
pub(crate) use loader::stay_loaded;
pub use thread::thread_builder;
pub(crate) use thread::{spawn, spawn_with_stack, without_signals};

/// In one write, since ranks may share a terminal, and with no panic if stderr is gone. It skips the
/// lock of `Stderr`, which another thread may hold for good.
pub(crate) fn say(lines: &str) {
    let mut rest = lines.as_bytes();
    while !rest.is_empty()
        && let Ok(written @ 1..) = retry_on_intr(|| write(std::io::stderr(), rest))
    {
        rest = &rest[written..];
    }
}

/// Says one line under our name.
pub(crate) fn notify(text: &str) {
    say(&format!("ringbell: {text}\n"));
}

/// Whether processes of the same user may read and write this one's memory.
pub fn is_dumpable() -> bool {
    rustix::process::dumpable_behavior() == Ok(rustix::process::DumpableBehavior::Dumpable)
}

/// This machine's name.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
