//! Waiting for a request as a future does: by leaving a waker.
//!
//! A poll neither turns the engine nor waits for its lock, since one turn can be a long copy. The
//! progress thread does the turning, and calls the wakers.

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use super::{ProgressGuard, lock};
use crate::base::{Result, Status};
use crate::endpoint::Endpoint;
use crate::protocol::Request;

/// Empty once the alarm has gone off.
type Slot = Arc<Mutex<Option<Waker>>>;

/// Goes off when it is dropped, which the engine does once it is worth polling again.
pub(crate) struct WakerSlot {
    slot: Slot,
    moving: ProgressGuard,
}

impl Drop for WakerSlot {
    fn drop(&mut self) {
        // A waker is users' code, which must not run under the engine's lock.
        let waker = lock(&self.slot).take();
        if let Some(waker) = waker {
            lock(&self.moving.0.due).push(waker);
            self.moving.0.rouse();
        }
    }
}

/// What a future keeps between its polls. Dropping it lets go of the waker.
#[derive(Default)]
pub struct FutureState(Option<Slot>);

impl FutureState {
    /// Puts `waker` in the place of the last, unless the alarm has gone off.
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

    /// Takes the request once it is done or forsaken, and leaves [`Request::DONE`]. Until then,
    /// sees to it that the task is woken.
    pub fn poll(
        &mut self,
        endpoint: &Endpoint,
        request: &mut Request,
        task: &mut Context<'_>,
    ) -> Poll<Result<Status>> {
        if request.is_immediate() {
            return Poll::Ready(Ok(Status::default()));
        }
        if self.renew(task.waker()) {
            return Poll::Pending;
        }
        let mut engine = endpoint.engine.try_visit();
        if let Some(engine) = &mut engine {
            engine.hurry();
            if engine.test(request) {
                return Poll::Ready(engine.take(std::mem::replace(request, Request::DONE)));
            }
        }
        let slot = Arc::new(Mutex::new(Some(task.waker().clone())));
        self.0 = Some(slot.clone());
        match (endpoint.keep_progressing().map(|moving| WakerSlot { slot, moving }), &mut engine) {
            (Ok(alarm), Some(engine)) => engine.set_alarm(request, alarm),
            // It goes off at once, and so the task is woken after the turn that is under way.
            (alarm, _) => drop(alarm),
        }
        drop(engine);
        endpoint.background.rouse();
        if endpoint.background.is_stopped() || endpoint.background.thread.get().is_none() {
            // With no thread, the polls themselves must get to the end.
            drop(FutureState(self.0.take()));
            endpoint.engine.visit().sweep();
            task.waker().wake_by_ref();
        }
        Poll::Pending
    }
}

impl Drop for FutureState {
    fn drop(&mut self) {
        let waker = self.0.as_ref().and_then(|slot| lock(slot).take());
        drop(waker);
    }
}
