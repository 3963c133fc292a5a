//! The operating system: threads, signals, forks, the lock, and the client library of PMIx.

mod ancestors;
mod fork;
mod lock;
mod maps;
pub(crate) mod pmix;
pub(crate) mod signal;
mod sys;
mod thread;
mod userfault;

pub(crate) use ancestors::{Ancestor, ancestors};
pub(crate) use fork::*;
pub use lock::BiasedLock;
pub(crate) use lock::can_bias;
pub(crate) use maps::anonymous_mappings;
pub use userfault::CannotWatch;
pub(crate) use userfault::{Change, Userfault};
pub use {sys::*, thread::*};

/// Starts an abort, and returns its exit status. If the caller has not ended the process within
/// five seconds, a thread does: a stream or an exit handler can block for good.
pub fn begin_abort(status: i32) -> i32 {
    // A status of 0 would pass for success.
    let status = if status as u8 == 0 { 1 } else { status };
    let _ = spawn("ringbell-abort", move || {
        std::thread::sleep(std::time::Duration::from_secs(5));
        exit_now(status)
    });
    status
}

/// Whether processes of the same user may read and write this one's memory.
pub fn is_dumpable() -> bool {
    rustix::process::dumpable_behavior() == Ok(rustix::process::DumpableBehavior::Dumpable)
}
