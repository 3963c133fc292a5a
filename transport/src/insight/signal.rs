//! SIGURG, which asks for a hang report. A process that does not handle it ignores it, so it can be
//! sent to a whole job, wrappers included.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use rustix::thread::futex::{self, Flags};

static SIGNALS: AtomicU32 = AtomicU32::new(0);
/// The futex on which the lookouts of this process sleep: a handler can wake nothing fancier.
static STIRS: AtomicU32 = AtomicU32::new(0);

/// Takes the signal, unless the application handles or ignores it.
pub(super) fn listen() {
    extern "C" fn count(_: libc::c_int) {
        SIGNALS.fetch_add(1, SeqCst);
        stir();
    }
    let ours = SigAction::new(SigHandler::Handler(count), SaFlags::SA_RESTART, SigSet::empty());
    let mut present = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: the first call only fills in `present`. The handler uses atomics and one system call.
    unsafe {
        libc::sigaction(libc::SIGURG, std::ptr::null(), present.as_mut_ptr());
        if present.assume_init().sa_sigaction == libc::SIG_DFL {
            let _ = sigaction(Signal::SIGURG, &ours);
        }
    }
}

/// How many have come.
pub(super) fn signals() -> u32 {
    SIGNALS.load(SeqCst)
}

/// Wakes every lookout.
pub(super) fn stir() {
    STIRS.fetch_add(1, SeqCst);
    let _ = futex::wake(&STIRS, Flags::PRIVATE, i32::MAX as u32);
}

/// Sleeps until a signal or a stir, unless `has_work`.
pub(super) fn sleep(at_most: Option<Duration>, has_work: impl FnOnce() -> bool) {
    let stirs = STIRS.load(SeqCst);
    if !has_work() {
        let limit = at_most.and_then(|limit| limit.try_into().ok());
        let _ = futex::wait(&STIRS, Flags::PRIVATE, stirs, limit.as_ref());
    }
}
