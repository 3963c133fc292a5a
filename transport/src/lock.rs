//! A lock that is free until a second thread wants it.
//!
//! An atomic read-modify-write waits for all earlier stores, and a ring's stores are cache misses:
//! a plain mutex would cost a stream of messages most of its rate. So the first thread to lock
//! becomes the owner, and uses plain loads and stores. The second pays with one `membarrier`, which
//! stands in for the fence that the owner left out, and from then on all use a mutex.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, compiler_fence};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::thread::{MembarrierCommand, membarrier, membarrier_query};

const NOBODY: usize = 0;
const EVERYBODY: usize = 1;
const REENTERED: &str = "ringbell was called from inside one of its own calls";

/// A mutex that costs no atomic operation while only one thread uses it. It is never poisoned.
pub struct BiasedLock<T> {
    /// `NOBODY`, then a thread, then perhaps `EVERYBODY`. Changes only under `mutex`.
    owner: AtomicUsize,
    /// Written by the owner alone.
    owner_inside: AtomicBool,
    mutex: Mutex<()>,
    /// The thread that holds `mutex`, to tell re-entry from contention.
    holder: AtomicUsize,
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

impl<T> BiasedLock<T> {
    /// A lock with no owner yet.
    pub const fn new(value: T) -> Self {
        Self {
            owner: AtomicUsize::new(NOBODY),
            owner_inside: AtomicBool::new(false),
            mutex: Mutex::new(()),
            holder: AtomicUsize::new(NOBODY),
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

    /// Whether a second thread has come.
    pub(crate) fn is_shared(&self) -> bool {
        self.owner.load(Relaxed) == EVERYBODY
    }

    /// None if this thread has become the owner instead.
    #[cold]
    fn lock_mutex(&self, me: usize) -> Option<MutexGuard<'_, ()>> {
        assert!(self.holder.load(Relaxed) != me, "{REENTERED}");
        let shared = self.mutex.lock().unwrap_or_else(PoisonError::into_inner);
        match self.owner.load(Relaxed) {
            NOBODY if membarrier_query().contains_command(MembarrierCommand::PrivateExpedited) => {
                self.owner_inside.store(true, Relaxed);
                self.owner.store(me, Relaxed);
                return None;
            }
            NOBODY => self.owner.store(EVERYBODY, Relaxed),
            EVERYBODY => {}
            _ => self.depose_owner(),
        }
        self.holder.store(me, Relaxed);
        Some(shared)
    }

    #[cold]
    #[inline(never)]
    fn unlock_mutex(&self, shared: MutexGuard<'_, ()>) {
        self.holder.store(NOBODY, Relaxed);
        drop(shared);
    }

    fn depose_owner(&self) {
        self.owner.store(EVERYBODY, SeqCst);
        let fenced = membarrier(MembarrierCommand::RegisterPrivateExpedited)
            .and_then(|()| membarrier(MembarrierCommand::PrivateExpedited));
        if let Err(error) = fenced {
            // Unwinding would let the next thread in beside the owner.
            eprintln!("ringbell: a second thread needs the membarrier system call: {error}");
            std::process::abort();
        }
        while self.owner_inside.load(Acquire) {
            std::thread::yield_now();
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
