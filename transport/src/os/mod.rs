//! Living as a library inside somebody else's process.

mod cores;
mod exit;
mod fork;
mod loader;
mod lock;
pub(crate) mod signal;
mod thread;

pub(crate) use cores::allowed_cores;
pub(crate) use exit::fail_at_exit;
pub use exit::{begin_abort, exit_now};
#[cfg(test)]
pub(crate) use fork::in_child;
pub(crate) use fork::keep_from_children;
pub(crate) use loader::stay_loaded;
pub use lock::BiasedLock;
pub(crate) use lock::can_bias;
pub use thread::thread_builder;
pub(crate) use thread::{spawn, spawn_with_stack, without_signals};

/// Whether processes of the same user may read and write this one's memory.
pub fn is_dumpable() -> bool {
    rustix::process::dumpable_behavior() == Ok(rustix::process::DumpableBehavior::Dumpable)
}
