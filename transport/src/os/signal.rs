//! SIGURG, which asks for a hang report. A process that does not handle it ignores it, so it can be
//! sent to a whole job, wrappers included.

use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rustix::thread::futex::{self, Flags};

use super::sys::handle_sigurg;
use crate::base::lock;

static SIGNALS: AtomicU32 = AtomicU32::new(0);
/// The futex on which this process's watchdogs sleep. A handler could not signal a `Condvar`.
static WAKE_UPS: AtomicU32 = AtomicU32::new(0);

/// How many [`Subscription`]s there are.
static SUBSCRIPTIONS: Mutex<usize> = Mutex::new(0);

/// Keeps our handler installed, unless the application handles or ignores the signal.
pub(crate) struct Subscription(());

impl Subscription {
    pub(crate) fn new() -> Self {
        let mut subscriptions = lock(&SUBSCRIPTIONS);
        *subscriptions += 1;
        handle_sigurg(true);
        Self(())
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut subscriptions = lock(&SUBSCRIPTIONS);
        *subscriptions -= 1;
        if *subscriptions == 0 {
            handle_sigurg(false);
        }
    }
}

/// The signal handler, which must stay async-signal-safe.
pub(super) extern "C" fn on_sigurg(_: libc::c_int) {
    SIGNALS.fetch_add(1, SeqCst);
    wake();
}

/// How many signals have arrived.
pub(crate) fn signals() -> u32 {
    SIGNALS.load(SeqCst)
}

/// Wakes every thread in [`sleep`].
pub(crate) fn wake() {
    WAKE_UPS.fetch_add(1, SeqCst);
    let _ = futex::wake(&WAKE_UPS, Flags::PRIVATE, i32::MAX as u32);
}

/// Sleeps until a signal or a [`wake`], unless `has_work`.
pub(crate) fn sleep(at_most: Option<Duration>, has_work: impl FnOnce() -> bool) {
    let seen = WAKE_UPS.load(SeqCst);
    if !has_work() {
        let limit = at_most.and_then(|limit| limit.try_into().ok());
        let _ = futex::wait(&WAKE_UPS, Flags::PRIVATE, seen, limit.as_ref());
    }
}
