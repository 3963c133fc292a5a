//! A biased lock: it costs no atomic operation until a second thread uses it.
//!
//! An atomic read-modify-write waits for all earlier stores, and a ring's stores are cache misses:
//! a plain mutex would cost a stream of messages most of its rate. So the first thread to lock
//! becomes the owner, and uses plain loads and stores. The second pays with one `membarrier`, which
//! stands in for the fence that the owner left out, and from then on all use a mutex.
//!
//! The library's own threads only *visit*: a visit also costs a `membarrier`, but the owner gets
//! its bias back with its next call.

/// Loom's primitives cannot be made in a constant.
macro_rules! constructor {
    ($(#[$doc:meta])* fn $($rest:tt)*) => { $(#[$doc])* pub const fn $($rest)* };
}

mod protocol;

use std::hint::spin_loop;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst, compiler_fence};
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::time::Duration;

use rustix::thread::{MembarrierCommand, membarrier};

use super::sys::this_thread;
pub use protocol::BiasedLock;

/// How often to spin before giving up. A short progress pass ends within this many.
const TRIES: u32 = 200;

/// Whether `membarrier` is available. The first call takes milliseconds if the process has several
/// threads, so make it early.
pub(crate) fn can_bias() -> bool {
    static CAN: LazyLock<bool> =
        LazyLock::new(|| membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok());
    *CAN
}

/// Acts as a full fence when paired with [`heavy_fence`], and costs no instruction.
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

/// Waits for the owner to unlock. The owner wakes nobody, and may need this core or be in a long
/// copy.
fn back_off(polls: u64) {
    if polls < TRIES.into() {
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
