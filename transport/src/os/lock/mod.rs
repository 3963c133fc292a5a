//! A lock that is free until a second thread wants it.
//!
//! An atomic read-modify-write waits for all earlier stores, and a ring's stores are cache misses:
//! a plain mutex would cost a stream of messages most of its rate. So the first thread to lock
//! becomes the owner, and uses plain loads and stores. The second pays with one `membarrier`, which
//! stands in for the fence that the owner left out, and from then on all use a mutex.
//!
//! A thread of our own only *visits*: it pays the same, but the owner gets the lock back for free use
//! with its next call.
#![allow(unsafe_code)]

/// Loom's primitives cannot be made in a constant.
macro_rules! constructor {
    ($(#[$doc:meta])* fn $($rest:tt)*) => { $(#[$doc])* pub const fn $($rest)* };
}

#[cfg(test)]
mod model;
mod protocol;

use std::hint::spin_loop;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst, compiler_fence};
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::time::Duration;

use rustix::thread::{MembarrierCommand, membarrier};

pub use protocol::BiasedLock;

/// A short turn of the engine is over after this many.
const TRIES: u32 = 200;

/// An address, so neither 0 nor 1, that no other live thread has.
#[inline(always)]
fn this_thread() -> usize {
    let thread: usize;
    // SAFETY: the ABI keeps the address of a thread's control block in its first word. A call
    // would cost the caller its registers.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("mov {}, fs:0", out(reg) thread, options(pure, readonly, nostack, preserves_flags));
    }
    // SAFETY: it has no preconditions.
    #[cfg(not(target_arch = "x86_64"))]
    unsafe {
        thread = libc::pthread_self() as usize;
    }
    thread
}

/// The first call takes milliseconds if the process has several threads, so make it early.
pub(crate) fn can_bias() -> bool {
    static CAN: LazyLock<bool> =
        LazyLock::new(|| membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok());
    *CAN
}

/// A full fence towards [`heavy_fence`], and else none.
#[inline(always)]
fn light_fence() {
    compiler_fence(SeqCst);
}

fn heavy_fence() {
    if let Err(error) = membarrier(MembarrierCommand::PrivateExpedited) {
        // Unwinding would let the next thread in beside the owner.
        crate::base::notify(&format!("a second thread needs the membarrier system call: {error}"));
        std::process::abort();
    }
}

/// The owner may need this core to get out, or be in a long copy, and wakes nobody.
fn stand_by(looks: u64) {
    if looks < TRIES.into() {
        std::thread::yield_now();
    } else {
        std::thread::sleep(Duration::from_micros(100));
    }
}

#[cfg(test)]
mod tests {
    use super::{protocol::Guard, *};
    use std::hint::black_box;
    use std::sync::atomic::Ordering::{Acquire, Release};

    #[test]
    fn no_update_is_lost_when_threads_join_the_owner() {
        for _ in 0..50 {
            let lock = BiasedLock::new(0u64);
            let count = || {
                for _ in 0..20_000 {
                    let mut value = lock.lock();
                    *value = black_box(*value) + 1;
                }
            };
            std::thread::scope(|threads| {
                threads.spawn(count);
                threads.spawn(count);
                count();
            });
            assert_eq!(*lock.lock(), 60_000);
        }
    }

    #[test]
    fn visitors_lose_no_update_and_leave_the_owner_its_bias() {
        let lock = BiasedLock::new(0u64);
        let count = |mut value: Guard<u64>| *value = black_box(*value) + 1;
        let (visited, mut calls) = (AtomicUsize::new(0), 0);
        std::thread::scope(|threads| {
            let visit = || {
                for round in 0..2000 {
                    let tried = if round % 2 == 0 { lock.try_visit() } else { None };
                    count(tried.unwrap_or_else(|| lock.visit()));
                }
                visited.fetch_add(1, Release);
            };
            threads.spawn(visit);
            threads.spawn(visit);
            while visited.load(Acquire) < 2 {
                count(lock.lock());
                calls += 1;
            }
        });
        let value = lock.lock();
        assert_eq!(*value, calls + 4000);
        assert_eq!(value.is_free(), can_bias());
        assert!(!lock.is_shared());
    }

    #[test]
    #[should_panic(expected = "from inside one of its own calls")]
    fn the_owner_cannot_lock_twice() {
        let lock = BiasedLock::new(());
        let _both = (lock.lock(), lock.lock());
    }

    #[test]
    #[should_panic(expected = "from inside one of its own calls")]
    fn nor_can_any_thread_once_it_is_shared() {
        let lock = BiasedLock::new(());
        std::thread::scope(|threads| drop(threads.spawn(|| drop(lock.lock()))));
        let _both = (lock.lock(), lock.lock());
    }
}
