//! Futures. A poll makes progress passes for a few microseconds, and then leaves a waker.
//!
//! From then on the passes are made by a task in the future's runtime (`reactor.rs`), or else by the
//! progress thread. A poll does not wait for the lock, since a pass can be a long copy.

use std::cell::Cell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use super::wakers::{FutureState, WakerSlot};
use super::{Progress, Worker, reactor};
use crate::base::{Result, Status};
use crate::memory::AbortOnUnwind;
use crate::protocol::{Request, TaskId};

/// How long a poll keeps its thread from other tasks: about a round trip on a fast link.
const SPIN_FOR: Duration = Duration::from_micros(4);
/// After this many polls in a row have spun in vain, only one in 2 to this power spins.
const MOST_FAILURES: u32 = 6;

/// Whether polls should spin. It is only used under the worker's lock.
#[derive(Default)]
pub(super) struct SpinRecord {
    failures: AtomicU32,
    to_skip: AtomicU32,
}

impl SpinRecord {
    fn allows(&self) -> bool {
        let to_skip = self.to_skip.load(Relaxed);
        self.to_skip.store(to_skip.saturating_sub(1), Relaxed);
        to_skip == 0
    }

    fn note(&self, succeeded: bool) {
        let failures =
            if succeeded { 0 } else { MOST_FAILURES.min(self.failures.load(Relaxed) + 1) };
        self.failures.store(failures, Relaxed);
        self.to_skip.store((1 << failures) - 1, Relaxed);
    }
}

impl Progress {
    /// Awaits a request.
    pub(crate) fn poll_future(
        &self,
        state: &mut FutureState,
        request: &mut Request,
        task: &mut Context<'_>,
    ) -> Poll<Result<Status>> {
        if request.is_immediate() {
            return reactor::poll_budget(task).map(|()| Ok(Status::default()));
        }
        self.poll_until(state, None, task, |worker, slot| {
            if worker.engine.test(request) {
                let done = std::mem::replace(request, Request::DONE);
                return Some(worker.engine.requests_mut().take(done));
            }
            if let Some(slot) = slot.and_then(|make| make()) {
                worker.engine.requests_mut().set_future(request, Box::new(slot));
            }
            None
        })
    }

    /// Awaits a value of `ready`, which is called again after the same events as
    /// [`Task::advance`](super::Task::advance), and at the deadline. Unlike a task, it is only called
    /// by a poll, so no value is lost with a future that is dropped.
    ///
    /// A future that ends otherwise than by its poll must give `id` to [`Worker::remove_future`].
    pub(crate) fn poll_condition<T>(
        &self,
        (state, id): (&mut FutureState, &mut Option<TaskId>),
        deadline: Option<Instant>,
        task: &mut Context<'_>,
        mut ready: impl FnMut(&mut Worker) -> Option<T>,
    ) -> Poll<T> {
        self.poll_until(state, deadline, task, |worker, slot| {
            let own = slot.map(|_| *id.get_or_insert_with(|| worker.insert_task()));
            // With no id, the future learns of no event. So only the last call needs one.
            worker.ready().current = own;
            let guard = AbortOnUnwind;
            let value = ready(worker);
            guard.disarm();
            worker.ready().current = None;
            match (&value, own.zip(slot)) {
                (Some(_), _) => worker.remove_future(id),
                (None, Some((own, make))) => worker.futures[own.0] = make(),
                (None, None) => {}
            }
            value
        })
    }

    /// The last call of `ready` gets the means to make a waker slot. Unless it gives a value, it must
    /// leave that slot where an event drops it.
    fn poll_until<T>(
        &self,
        state: &mut FutureState,
        deadline: Option<Instant>,
        task: &mut Context<'_>,
        mut ready: impl FnMut(&mut Worker, Option<&dyn Fn() -> Option<WakerSlot>>) -> Option<T>,
    ) -> Poll<T> {
        if state.will_wake(task.waker()) && deadline.is_none_or(|at| Instant::now() < at) {
            return Poll::Pending;
        }
        state.clear();
        ready!(reactor::poll_budget(task));
        let (background, new_state) = (&self.background, Cell::new(FutureState::default()));
        let make_slot = || {
            let guard = self.future_guard().ok()?;
            let (state, slot) = WakerSlot::new(guard, task.waker().clone(), deadline);
            new_state.set(state);
            Some(slot)
        };
        let Some(mut worker) = self.worker.try_lock() else {
            // The progress thread wakes the task once it has had the lock.
            if make_slot().is_none() || !background.is_running() {
                task.waker().wake_by_ref();
            }
            *state = new_state.take();
            background.wake();
            return Poll::Pending;
        };
        let deferral = background.wakers.defer();
        let value = self.spin(&mut worker, |worker| ready(worker, None));
        let value = value.or_else(|| ready(&mut worker, Some(&make_slot)));
        if value.is_none() {
            // This thread may now go to sleep in its executor.
            worker.was_polled();
        }
        let has_due = deferral.end();
        drop(worker);
        if has_due {
            background.wakers.wake_due();
        }
        if let Some(value) = value {
            return Poll::Ready(value);
        }
        *state = new_state.take();
        background.hand_over();
        if !background.is_running() {
            // With no thread, the polls themselves must make progress.
            state.clear();
            self.worker.visit().full_pass(false);
            task.waker().wake_by_ref();
        }
        Poll::Pending
    }

    /// Makes at least one pass unless `ready` has a value already, and more while nobody else waits.
    fn spin<T>(
        &self,
        worker: &mut Worker,
        mut ready: impl FnMut(&mut Worker) -> Option<T>,
    ) -> Option<T> {
        if let Some(value) = ready(worker) {
            return Some(value);
        }
        let mut pass = || {
            let guard = AbortOnUnwind;
            worker.progress();
            guard.disarm();
            ready(worker)
        };
        let mut value = pass();
        if value.is_some() || self.policy.oversubscribed || !self.spin_record.allows() {
            return value;
        }
        let until = Instant::now() + SPIN_FOR;
        while value.is_none() && Instant::now() < until {
            if self.worker.is_wanted() || self.background.wakers.has_due() {
                return None;
            }
            value = pass();
        }
        self.spin_record.note(value.is_some());
        value
    }
}
