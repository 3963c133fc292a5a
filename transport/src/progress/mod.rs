//! Progress: the one wait loop, tasks, the progress thread, and futures.
//!
//! A *progress pass* (`worker.rs`) polls the protocol once, and runs the tasks that are ready.

mod background;
mod backoff;
mod future;
#[cfg_attr(not(feature = "tokio"), path = "no_reactor.rs")]
mod reactor;
mod spinning;
mod tasks;
mod thread;
mod waits;
mod wakers;
mod worker;

use std::sync::Arc;
use std::time::Instant;

use crate::connect::Control;
use crate::link::Links;
use crate::memory::AbortOnUnwind;
use crate::os::BiasedLock;
use crate::protocol::Engine;
use background::Background;
pub use background::ProgressGuard;
use backoff::{Backoff, WaitPolicy};
use future::SpinRecord;
pub(crate) use reactor::poll_budget;
use spinning::AdaptiveSpinning;
pub use tasks::Task;
pub(crate) use waits::AT_PORT;
pub use wakers::FutureState;
pub use worker::{Contexts, Worker};

/// The worker behind its lock, and the means of waiting for it.
pub(crate) struct Progress {
    pub(crate) worker: Arc<BiasedLock<Worker>>,
    pub(crate) links: Arc<Links>,
    pub(crate) policy: WaitPolicy,
    /// The parent process may be a launcher that has bound this one to a core.
    has_launcher: bool,
    background: Arc<Background>,
    spinning: AdaptiveSpinning,
    spin_record: SpinRecord,
}

/// Has the service thread send what the application leaves queued.
pub(crate) fn flush_on_timer(worker: &Arc<BiasedLock<Worker>>, control: &Control) {
    // Weak, and never the last reference: the service thread ends before the worker is dropped.
    let weak = Arc::downgrade(worker);
    control.timer().on_expiry(move || {
        let flush =
            |it: Arc<BiasedLock<Worker>>| it.try_visit().map(|mut it| it.engine.flush_queued());
        weak.upgrade().is_none_or(|worker| flush(worker).is_some())
    });
}

impl Progress {
    /// `oversubscribed`: this machine's ranks outnumber its cores.
    pub(crate) fn new(
        engine: Engine,
        links: Arc<Links>,
        oversubscribed: bool,
        has_launcher: bool,
    ) -> Self {
        let worker = Arc::new(BiasedLock::new(Worker::new(engine)));
        if let Some(control) = worker.visit().engine.control() {
            flush_on_timer(&worker, control);
        }
        let policy = WaitPolicy::new(oversubscribed, &links);
        let (background, spinning) = (Background::new(links.clone()), AdaptiveSpinning::default());
        Self {
            worker,
            links,
            policy,
            has_launcher,
            background,
            spinning,
            spin_record: SpinRecord::default(),
        }
    }

    /// The policy for a wait that begins now.
    #[inline(always)]
    pub(crate) fn current_policy(&self) -> WaitPolicy {
        self.policy.adjusted(self.spinning.has_core(), self.worker.is_shared())
    }

    /// The wait loop. Makes progress passes until `ready` gives a value. `ready` is called first,
    /// and after every pass. The lock is free between passes.
    #[inline]
    pub(crate) fn wait_until<T>(&self, ready: impl FnMut(&mut Worker) -> Option<T>) -> T {
        self.wait_with_deadline(None, ready)
    }

    /// [`Self::wait_until`], where no sleep lasts beyond the deadline.
    #[inline(always)]
    pub(crate) fn wait_with_deadline<T>(
        &self,
        deadline: Option<Instant>,
        mut ready: impl FnMut(&mut Worker) -> Option<T>,
    ) -> T {
        let (mut backoff, mut worker) = (Backoff::default(), self.worker.lock());
        let (mut busy, mut is_recorded) = (true, worker.begin_wait());
        loop {
            if let Some(value) = ready(&mut worker) {
                if is_recorded {
                    worker.end_wait();
                }
                return value;
            }
            let needs_timer = worker.needs_timer;
            drop(worker);
            if busy {
                backoff = Backoff::default();
            } else {
                let wake_up = self.links.wake_up();
                backoff.pause(
                    self.current_policy(),
                    (needs_timer, deadline),
                    &self.spinning,
                    wake_up,
                );
            }
            worker = self.worker.lock();
            let guard = AbortOnUnwind;
            busy = match backoff.is_spinning() {
                true => worker.spinning_pass(),
                false => worker.full_pass(backoff.is_about_to_sleep()),
            };
            if !busy && let Some(waited) = backoff.stalled_for() {
                worker.on_stall();
                // A second thread could still send this endpoint a message.
                if !self.worker.is_shared()
                    && worker.engine.is_last_member()
                    && waited > worker.grace
                {
                    worker.engine.fail_wildcards();
                }
            }
            guard.disarm();
            if backoff.is_about_to_sleep() {
                worker.record_wait();
                is_recorded = true;
            }
        }
    }

    /// One progress pass, and then `check`.
    #[inline(always)]
    pub(crate) fn poll<T>(&self, check: impl FnOnce(&mut Worker) -> Option<T>) -> Option<T> {
        let mut worker = self.worker.lock();
        let busy = worker.progress();
        let found = check(&mut worker);
        drop(worker);
        // Programs poll in a loop, and the rank that they await may need this core.
        if found.is_none() && !busy && self.policy.oversubscribed {
            std::thread::yield_now();
        }
        found
    }

    /// For a forked child, which shares the rings and sockets with its parent: nothing is dropped.
    pub(crate) fn leak(&self) {
        std::mem::forget((self.worker.clone(), self.background.clone()));
    }
}
