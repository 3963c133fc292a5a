//! Awaiting a request as a future does: by leaving a waker.
//!
//! A poll neither makes a progress pass nor waits for the lock, since one pass can be a long copy.
//! The progress thread makes the passes, and calls the wakers.

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use super::{Progress, ProgressGuard};
use crate::base::{Result, Status, lock};
use crate::protocol::Request;

/// Empty once the waker has been handed to the progress thread.
type Slot = Arc<Mutex<Option<Waker>>>;

/// The request's end of a [`Slot`]. The engine drops it once the future is worth polling again.
struct WakerSlot {
    slot: Slot,
    guard: ProgressGuard,
}

impl Drop for WakerSlot {
    fn drop(&mut self) {
        // A waker is users' code, which must not run under the worker's lock.
        let waker = lock(&self.slot).take();
        if let Some(waker) = waker {
            lock(&self.guard.0.due).push(waker);
            self.guard.0.wake();
        }
    }
}

/// What a future keeps between its polls. Dropping it drops the waker.
#[derive(Default)]
pub struct FutureState(Option<Slot>);

impl FutureState {
    /// Replaces the last waker. False if that has been used already.
    fn renew(&self, waker: &Waker) -> bool {
        let Some(slot) = &self.0 else {
            return false;
        };
        let new = waker.clone();
        let mut slot = lock(slot);
        let old = slot.as_mut().map(|kept| std::mem::replace(kept, new));
        drop(slot);
        old.is_some()
    }
}

impl Drop for FutureState {
    fn drop(&mut self) {
        let waker = self.0.as_ref().and_then(|slot| lock(slot).take());
        drop(waker);
    }
}

impl Progress {
    pub(crate) fn poll_future(
        &self,
        state: &mut FutureState,
        request: &mut Request,
        task: &mut Context<'_>,
    ) -> Poll<Result<Status>> {
        if request.is_immediate() {
            return Poll::Ready(Ok(Status::default()));
        }
        if state.renew(task.waker()) {
            return Poll::Pending;
        }
        let mut worker = self.worker.try_visit();
        if let Some(worker) = &mut worker
            && worker.engine.test(request)
        {
            let done = std::mem::replace(request, Request::DONE);
            return Poll::Ready(worker.engine.requests_mut().take(done));
        }
        let slot = Arc::new(Mutex::new(Some(task.waker().clone())));
        state.0 = Some(slot.clone());
        match (self.guard().map(|guard| WakerSlot { slot, guard }), &mut worker) {
            (Ok(slot), Some(worker)) => {
                worker.engine.requests_mut().set_future(request, Box::new(slot));
                // The thread that polled before is now going to sleep in its executor.
                worker.was_polled();
            }
            // The task is then woken after the pass that holds the lock.
            (slot, _) => drop(slot),
        }
        drop(worker);
        self.background.wake();
        if !self.background.is_running() {
            // With no thread, the polls themselves must make progress.
            drop(FutureState(state.0.take()));
            self.worker.visit().full_pass(false);
            task.waker().wake_by_ref();
        }
        Poll::Pending
    }
}
