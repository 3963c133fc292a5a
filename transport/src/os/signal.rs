//! SIGURG, which asks for a hang report. A process that does not handle it ignores it, so it can be
//! sent to a whole job, wrappers included.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use rustix::thread::futex::{self, Flags};

static SIGNALS: AtomicU32 = AtomicU32::new(0);
/// The futex on which the lookouts of this process sleep: a handler can wake nothing fancier.
static STIRS: AtomicU32 = AtomicU32::new(0);

/// How many [`Subscription`]s there are.
static SUBSCRIPTIONS: Mutex<usize> = Mutex::new(0);

/// While there is one, we take the signal, unless the application handles or ignores it.
pub(crate) struct Subscription(());

impl Subscription {
    pub(crate) fn new() -> Self {
        // The application may keep our handler's address, to call it from its own.
        crate::os::stay_loaded();
        let mut subscriptions = SUBSCRIPTIONS.lock().unwrap_or_else(PoisonError::into_inner);
        *subscriptions += 1;
        replace_handler(libc::SIG_DFL, SigHandler::Handler(count));
        Self(())
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut subscriptions = SUBSCRIPTIONS.lock().unwrap_or_else(PoisonError::into_inner);
        *subscriptions -= 1;
        if *subscriptions == 0 {
            replace_handler(count as *const () as libc::sighandler_t, SigHandler::SigDfl);
        }
    }
}

extern "C" fn count(_: libc::c_int) {
    SIGNALS.fetch_add(1, SeqCst);
    mark_progress();
}

/// Does nothing unless the present handler is `expected`.
fn replace_handler(expected: libc::sighandler_t, handler: SigHandler) {
    // Runtimes with small stacks, such as Go's, need `SA_ONSTACK` of every handler.
    let action =
        SigAction::new(handler, SaFlags::SA_RESTART | SaFlags::SA_ONSTACK, SigSet::empty());
    let mut present = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: the first call only fills in `present`. Our handler uses atomics and one system call.
    unsafe {
        libc::sigaction(libc::SIGURG, std::ptr::null(), present.as_mut_ptr());
        if present.assume_init().sa_sigaction == expected {
            let _ = sigaction(Signal::SIGURG, &action);
        }
    }
}

/// How many have come.
pub(crate) fn signals() -> u32 {
    SIGNALS.load(SeqCst)
}

/// Wakes every lookout.
pub(crate) fn mark_progress() {
    STIRS.fetch_add(1, SeqCst);
    let _ = futex::wake(&STIRS, Flags::PRIVATE, i32::MAX as u32);
}

/// Sleeps until a signal or a stir, unless `has_work`.
pub(crate) fn sleep(at_most: Option<Duration>, has_work: impl FnOnce() -> bool) {
    let stirs = STIRS.load(SeqCst);
    if !has_work() {
        let limit = at_most.and_then(|limit| limit.try_into().ok());
        let _ = futex::wait(&STIRS, Flags::PRIVATE, stirs, limit.as_ref());
    }
}
