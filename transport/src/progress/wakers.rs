//! The wakers of pending futures. They are users' code, so they are never called under the worker's
//! lock: an event only makes a waker *due*. Users' buffers are dropped by the same means.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use super::background::{Background, FutureGuard};
use crate::base::lock;

/// Empty once the waker is due.
type Slot = Arc<Mutex<Option<Waker>>>;

#[derive(Default)]
pub(super) struct Wakers {
    due: Mutex<Vec<Waker>>,
    has_due: AtomicBool,
    /// The holder of the worker's lock calls the due wakers afterwards, so no thread need be woken.
    is_deferred: AtomicBool,
    /// By the time, and the slot's address.
    deadlines: Mutex<BTreeMap<(Instant, usize), Slot>>,
}

impl Wakers {
    pub(super) fn has_due(&self) -> bool {
        self.has_due.load(SeqCst)
    }

    /// Returns whether the slot had a waker.
    fn make_due(&self, slot: &Slot) -> bool {
        let Some(waker) = lock(slot).take() else { return false };
        self.push_due(waker);
        true
    }

    fn push_due(&self, waker: Waker) {
        let mut due = lock(&self.due);
        due.push(waker);
        self.has_due.store(true, SeqCst);
    }

    /// For the holder of the worker's lock, which promises to call [`Self::wake_due`] after unlocking.
    pub(super) fn defer(&self) -> Deferral<'_> {
        self.is_deferred.store(true, Relaxed);
        Deferral(self)
    }

    /// Calls the wakers that are due, and returns whether there were any.
    pub(super) fn wake_due(&self) -> bool {
        if !self.has_due() {
            return false;
        }
        let due = {
            let mut due = lock(&self.due);
            self.has_due.store(false, SeqCst);
            std::mem::take(&mut *due)
        };
        for waker in due {
            // One executor's panic must not leave the others' futures asleep.
            let _ = catch_unwind(AssertUnwindSafe(|| waker.wake()));
        }
        true
    }

    /// Makes the wakers due whose deadlines have passed.
    pub(super) fn expire(&self) {
        let mut deadlines = lock(&self.deadlines);
        while let Some(first) = deadlines.first_entry().filter(|it| it.key().0 <= Instant::now()) {
            self.make_due(&first.remove());
        }
    }

    /// `time`, or less if a deadline comes sooner.
    pub(super) fn until_deadline(&self, time: Duration) -> Duration {
        let first = lock(&self.deadlines).first_key_value().map(|((at, _), _)| *at);
        first.map_or(time, |at| time.min(at.saturating_duration_since(Instant::now())))
    }
}

/// See [`Wakers::defer`]. It ends before the worker's lock is released.
pub(super) struct Deferral<'a>(&'a Wakers);

impl Deferral<'_> {
    /// Returns whether any waker is due.
    pub(super) fn end(self) -> bool {
        self.0.has_due()
    }
}

impl Drop for Deferral<'_> {
    fn drop(&mut self) {
        self.0.is_deferred.store(false, Relaxed);
    }
}

/// The worker's end of a [`Slot`]. It is dropped once the future is worth polling again.
pub(super) struct WakerSlot {
    slot: Slot,
    deadline: Option<(Instant, usize)>,
    guard: FutureGuard,
}

impl WakerSlot {
    pub(super) fn new(
        guard: FutureGuard,
        waker: Waker,
        deadline: Option<Instant>,
    ) -> (FutureState, Self) {
        let slot = Arc::new(Mutex::new(Some(waker)));
        let deadline = deadline.map(|at| (at, Arc::as_ptr(&slot).addr()));
        if let Some(key) = deadline {
            lock(&guard.background().wakers.deadlines).insert(key, slot.clone());
        }
        (FutureState(Some(slot.clone())), Self { slot, deadline, guard })
    }
}

impl Drop for WakerSlot {
    fn drop(&mut self) {
        let background = self.guard.background();
        let wakers = &background.wakers;
        if let Some(key) = &self.deadline {
            lock(&wakers.deadlines).remove(key);
        }
        if wakers.make_due(&self.slot) && !wakers.is_deferred.load(Relaxed) {
            background.wake();
        }
    }
}

/// Holds a user's value for the worker. Dropping it makes a waker due that only drops the value.
pub(super) struct DeferredDrop(Option<Waker>, Arc<Background>);

struct DroppedOnWake<T>(Mutex<T>);

impl<T> Wake for DroppedOnWake<T> {
    fn wake(self: Arc<Self>) {}
}

impl DeferredDrop {
    pub(super) fn new(value: impl Send + 'static, background: Arc<Background>) -> Self {
        Self(Some(Arc::new(DroppedOnWake(Mutex::new(value))).into()), background)
    }
}

impl Drop for DeferredDrop {
    fn drop(&mut self) {
        let Self(waker, background) = self;
        background.wakers.push_due(waker.take().expect("it is dropped once"));
        if !background.wakers.is_deferred.load(Relaxed) {
            background.wake();
        }
    }
}

/// What a future keeps between its polls. Dropping it drops the waker.
#[derive(Default)]
pub struct FutureState(Option<Slot>);

impl FutureState {
    /// Whether an event will still wake that task.
    pub(super) fn will_wake(&self, waker: &Waker) -> bool {
        self.0
            .as_ref()
            .is_some_and(|slot| lock(slot).as_ref().is_some_and(|it| it.will_wake(waker)))
    }

    /// Drops the waker.
    pub(crate) fn clear(&mut self) {
        let waker = self.0.take().and_then(|slot| lock(&slot).take());
        drop(waker);
    }
}

impl Drop for FutureState {
    fn drop(&mut self) {
        self.clear();
    }
}
