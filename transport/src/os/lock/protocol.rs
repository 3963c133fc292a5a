//! The lock itself. `tests/lock_model.rs` also compiles it, on the primitives of loom.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::{PoisonError, TryLockError};

use super::{
    AtomicBool, AtomicUsize, Mutex, MutexGuard, TRIES, back_off, can_bias, heavy_fence,
    light_fence, spin_loop, this_thread,
};

const NOBODY: usize = 0;
const EVERYBODY: usize = 1;
const REENTERED: &str = "ringbell was called from inside one of its own calls: do not call it \
     from a reduction's function or a signal handler";

/// A mutex that costs no atomic operation while only one thread uses it. It is never poisoned.
pub struct BiasedLock<T> {
    /// `NOBODY` or `first`, until it is `EVERYBODY` for good. Changes only under `mutex`.
    owner: AtomicUsize,
    /// The only thread that may ever own the bias: after a revocation it may still write
    /// `owner_inside`, so no other thread can take over.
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

fn spin_for<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    (0..TRIES).find_map(|_| {
        spin_loop();
        attempt()
    })
}

impl<T> BiasedLock<T> {
    constructor! {
        /// A lock with no owner yet.
        fn new(value: T) -> Self {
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
    }

    /// Takes the lock. Panics if this thread holds it already.
    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        let me = this_thread();
        if self.enter_as_owner(me) {
            return self.guard(None);
        }
        self.guard(self.lock_mutex(me))
    }

    /// Like `try_visit`, but the owner keeps its bias.
    #[inline]
    pub(crate) fn try_lock(&self) -> Option<Guard<'_, T>> {
        if self.enter_as_owner(this_thread()) { Some(self.guard(None)) } else { self.try_visit() }
    }

    #[inline(always)]
    fn enter_as_owner(&self, me: usize) -> bool {
        if self.owner.load(Relaxed) == me {
            assert!(!self.owner_inside.load(Relaxed), "{REENTERED}");
            self.owner_inside.store(true, Relaxed);
            light_fence();
            if self.owner.load(Acquire) == me {
                return true;
            }
            self.owner_inside.store(false, Release);
        }
        false
    }

    /// Takes the lock without counting as a second thread, so that the owner can regain its bias.
    pub(crate) fn visit(&self) -> Guard<'_, T> {
        let me = this_thread();
        let shared = self.take_mutex(me);
        self.exclude_owner(me);
        self.guard(Some(self.hold(me, shared)))
    }

    /// Like `visit`, but gives up if another thread holds the lock for more than a few
    /// microseconds.
    pub(crate) fn try_visit(&self) -> Option<Guard<'_, T>> {
        let me = this_thread();
        self.assert_not_held(me);
        let shared = spin_for(|| self.try_mutex())?;
        self.revoke_bias(me);
        spin_for(|| (!self.owner_inside.load(Acquire)).then_some(()))?;
        Some(self.guard(Some(self.hold(me, shared))))
    }

    /// Whether a second thread has called `lock`, which ends the bias for good.
    #[inline]
    pub(crate) fn is_shared(&self) -> bool {
        self.owner.load(Relaxed) == EVERYBODY
    }

    /// Whether, a moment ago, some thread held the lock or was waiting for it.
    pub(crate) fn is_in_use(&self) -> bool {
        self.owner_inside.load(Relaxed) || self.holder.load(Relaxed) != NOBODY || self.is_wanted()
    }

    pub(crate) fn is_wanted(&self) -> bool {
        self.waiting.load(Relaxed) > 0
    }

    /// The slow path of `lock`. `None` if this thread got the bias, and so needs no mutex.
    #[cold]
    fn lock_mutex(&self, me: usize) -> Option<MutexGuard<'_, ()>> {
        let shared = self.take_mutex(me);
        if !self.is_shared() {
            if self.first.load(Relaxed) == NOBODY {
                self.first.store(me, Relaxed);
            }
            if self.first.load(Relaxed) != me {
                self.exclude_owner(me);
                self.owner.store(EVERYBODY, Relaxed);
            } else if can_bias() {
                self.owner_inside.store(true, Relaxed);
                self.owner.store(me, Relaxed);
                return None;
            }
        }
        Some(self.hold(me, shared))
    }

    fn assert_not_held(&self, me: usize) {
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
        self.assert_not_held(me);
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

    /// Revokes the bias, and waits until the owner has unlocked. The caller holds the mutex.
    fn exclude_owner(&self, me: usize) {
        self.revoke_bias(me);
        let mut polls = 0;
        while self.owner_inside.load(Acquire) {
            polls += 1;
            back_off(polls);
        }
    }

    /// Keeps the owner from locking again, though it may still hold the lock. The caller holds the
    /// mutex.
    fn revoke_bias(&self, me: usize) {
        let owner = self.owner.load(Relaxed);
        if owner == NOBODY || owner == EVERYBODY {
            return;
        }
        self.owner.store(NOBODY, SeqCst);
        if owner != me {
            heavy_fence();
        }
    }

    #[inline]
    fn guard<'a>(&'a self, shared: Option<MutexGuard<'a, ()>>) -> Guard<'a, T> {
        Guard { lock: self, shared: ManuallyDrop::new(shared), access: std::marker::PhantomData }
    }
}

#[cfg(test)]
impl<T> Guard<'_, T> {
    pub(super) fn is_free(&self) -> bool {
        self.shared.is_none()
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
