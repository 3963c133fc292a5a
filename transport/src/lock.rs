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

use std::cell::UnsafeCell;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, compiler_fence};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError, TryLockError};

use rustix::thread::{MembarrierCommand, membarrier};

const NOBODY: usize = 0;
const EVERYBODY: usize = 1;
/// A short turn of the engine is over after this many.
const TRIES: u32 = 200;
const REENTERED: &str = "ringbell was called from inside one of its own calls";

/// A mutex that costs no atomic operation while only one thread uses it. It is never poisoned.
pub struct BiasedLock<T> {
    /// `NOBODY` or `first`, until it is `EVERYBODY` for good. Changes only under `mutex`.
    owner: AtomicUsize,
    /// The one thread that may ever be the owner: a deposed one may yet write `owner_inside`.
    first: AtomicUsize,
    /// Written by the owner alone.
    owner_inside: AtomicBool,
    mutex: Mutex<()>,
    /// The thread that holds `mutex`, to tell re-entry from contention.
    holder: AtomicUsize,
    /// How many threads wait for `mutex`.
    waiting: AtomicUsize,
    value: UnsafeCell<T>,
}

// SAFETY: `lock` lets one thread at a time reach the value.
unsafe impl<T: Send> Sync for BiasedLock<T> {}

/// Access to the value of a [`BiasedLock`].
pub struct Guard<'a, T> {
    lock: &'a BiasedLock<T>,
    /// Dropped out of line, so that the guard stays in registers.
    shared: ManuallyDrop<Option<MutexGuard<'a, ()>>>,
    access: std::marker::PhantomData<&'a mut T>,
}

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

fn briefly<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    (0..TRIES).find_map(|_| {
        std::hint::spin_loop();
        attempt()
    })
}

impl<T> BiasedLock<T> {
    /// A lock with no owner yet.
    pub const fn new(value: T) -> Self {
        Self {
            owner: AtomicUsize::new(NOBODY),
            first: AtomicUsize::new(NOBODY),
            owner_inside: AtomicBool::new(false),
            mutex: Mutex::new(()),
            holder: AtomicUsize::new(NOBODY),
            waiting: AtomicUsize::new(0),
            value: UnsafeCell::new(value),
        }
    }

    /// Waits for the value. Panics if this thread has it already.
    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        let me = this_thread();
        if self.owner.load(Relaxed) == me {
            assert!(!self.owner_inside.load(Relaxed), "{REENTERED}");
            self.owner_inside.store(true, Relaxed);
            compiler_fence(SeqCst);
            if self.owner.load(Acquire) == me {
                return self.guard(None);
            }
            self.owner_inside.store(false, Release);
        }
        self.guard(self.lock_mutex(me))
    }

    /// Waits for the value, and does not count as a second thread.
    pub(crate) fn visit(&self) -> Guard<'_, T> {
        let me = this_thread();
        let shared = self.take_mutex(me);
        self.clear_the_way(me);
        self.guard(Some(self.hold(me, shared)))
    }

    /// A visit, unless another thread stays inside for more than a few microseconds.
    pub(crate) fn try_visit(&self) -> Option<Guard<'_, T>> {
        let me = this_thread();
        self.refuse_reentry(me);
        let shared = briefly(|| self.try_mutex())?;
        self.depose_owner(me);
        briefly(|| (!self.owner_inside.load(Acquire)).then_some(()))?;
        Some(self.guard(Some(self.hold(me, shared))))
    }

    /// Whether a second thread has come.
    #[inline]
    pub(crate) fn is_shared(&self) -> bool {
        self.owner.load(Relaxed) == EVERYBODY
    }

    /// Whether, a moment ago, some thread had the value or was waiting for it.
    pub(crate) fn is_in_use(&self) -> bool {
        self.owner_inside.load(Relaxed) || self.holder.load(Relaxed) != NOBODY || self.is_wanted()
    }

    pub(crate) fn is_wanted(&self) -> bool {
        self.waiting.load(Relaxed) > 0
    }

    /// None if this thread has become the owner instead.
    #[cold]
    fn lock_mutex(&self, me: usize) -> Option<MutexGuard<'_, ()>> {
        let shared = self.take_mutex(me);
        if !self.is_shared() {
            if self.first.load(Relaxed) == NOBODY {
                self.first.store(me, Relaxed);
            }
            if self.first.load(Relaxed) != me {
                self.clear_the_way(me);
                self.owner.store(EVERYBODY, Relaxed);
            } else if can_bias() {
                self.owner_inside.store(true, Relaxed);
                self.owner.store(me, Relaxed);
                return None;
            }
        }
        Some(self.hold(me, shared))
    }

    fn refuse_reentry(&self, me: usize) {
        let is_owner = self.first.load(Relaxed) == me && self.owner_inside.load(Relaxed);
        assert!(!is_owner && self.holder.load(Relaxed) != me, "{REENTERED}");
    }

    fn try_mutex(&self) -> Option<MutexGuard<'_, ()>> {
        match self.mutex.try_lock() {
            Ok(shared) => Some(shared),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    fn take_mutex(&self, me: usize) -> MutexGuard<'_, ()> {
        self.refuse_reentry(me);
        self.try_mutex().unwrap_or_else(|| {
            self.waiting.fetch_add(1, Relaxed);
            let shared = self.mutex.lock().unwrap_or_else(PoisonError::into_inner);
            self.waiting.fetch_sub(1, Relaxed);
            shared
        })
    }

    fn hold<'a>(&self, me: usize, shared: MutexGuard<'a, ()>) -> MutexGuard<'a, ()> {
        self.holder.store(me, Relaxed);
        shared
    }

    #[cold]
    #[inline(never)]
    fn unlock_mutex(&self, shared: MutexGuard<'_, ()>) {
        self.holder.store(NOBODY, Relaxed);
        drop(shared);
    }

    /// Under the mutex: sees to it that the owner is outside, and stays there.
    fn clear_the_way(&self, me: usize) {
        self.depose_owner(me);
        while self.owner_inside.load(Acquire) {
            std::thread::yield_now();
        }
    }

    /// Under the mutex. The owner may still be inside afterwards, but cannot enter again.
    fn depose_owner(&self, me: usize) {
        let owner = self.owner.load(Relaxed);
        if owner == NOBODY || owner == EVERYBODY {
            return;
        }
        self.owner.store(NOBODY, SeqCst);
        if owner == me {
            return;
        }
        if let Err(error) = membarrier(MembarrierCommand::PrivateExpedited) {
            // Unwinding would let the next thread in beside the owner.
            eprintln!("ringbell: a second thread needs the membarrier system call: {error}");
            std::process::abort();
        }
    }

    #[inline]
    fn guard<'a>(&'a self, shared: Option<MutexGuard<'a, ()>>) -> Guard<'a, T> {
        Guard { lock: self, shared: ManuallyDrop::new(shared), access: std::marker::PhantomData }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        match self.shared.take() {
            None => self.lock.owner_inside.store(false, Release),
            Some(shared) => self.lock.unlock_mutex(shared),
        }
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard.
        unsafe { &mut *self.lock.value.get() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::hint::black_box;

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
        assert_eq!(value.shared.is_none(), can_bias());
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
