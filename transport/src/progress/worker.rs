//! The worker, and its progress pass.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::tasks::Running;
use super::waits::Waits;
use super::wakers::WakerSlot;
use crate::base::{Envelope, Result};
use crate::protocol::Engine;

/// A spinning wait makes passes so quickly that few of them need to poll an inactive channel.
const SPINS_PER_INACTIVE_POLL: usize = 8;

/// Callbacks by which the crate above describes and checks the contexts in which it sends.
pub trait Contexts: Send + Sync {
    /// The name of a context in a hang report.
    fn describe(&self, context: u64) -> String;

    /// The first of the `failed` ranks that fails the wildcard receives of a context.
    fn unacknowledged(&self, context: u64, failed: &[usize]) -> Option<usize>;

    /// Called once, when the endpoint has finished and knows of no failure. `unmatched` are
    /// collective messages that it never received, by sender. `unread` are those that it sent, by
    /// receiver, to peers that had finished.
    fn check_at_finish(&self, unmatched: &[Envelope], unread: &[Envelope]) -> Result<()>;
}

/// An endpoint's requests, peers and tasks, as a [`Task`](crate::Task) or a wait's condition gets
/// them. None of its methods blocks.
pub struct Worker {
    /// Dropped first, so that no peer can reach a task's buffers when the task is dropped.
    pub(crate) engine: Engine,
    /// By [`TaskId`](crate::TaskId). None where there is no task, and while it runs.
    pub(super) tasks: Vec<Option<Running>>,
    /// By the same ids: the futures that are woken where a task would run.
    pub(super) futures: Vec<Option<WakerSlot>>,
    pub(crate) task_steps: u64,
    pub(crate) waits: Waits,
    pub(crate) contexts: Option<Arc<dyn Contexts>>,
    /// Until the next pass: a wait has gone on for long with nothing happening.
    pub(crate) stalled: bool,
    /// Until the next pass: something is awaited of which no event may tell.
    pub(crate) needs_timer: bool,
    /// How long a wildcard receive that no peer can match waits for a second thread's first call.
    pub(crate) grace: Duration,
    /// A thread may have gone to sleep since the last pass in which something happened.
    has_sleepers: bool,
    /// The engine's activity when [`Self::was_polled`] was last asked.
    seen_activity: u64,
}

impl Worker {
    pub(crate) const GRACE: Duration = Duration::from_secs(10);

    pub(super) fn new(engine: Engine) -> Self {
        let (tasks, task_steps, contexts, stalled, has_sleepers, seen_activity) =
            Default::default();
        Self {
            engine,
            tasks,
            futures: Vec::new(),
            task_steps,
            waits: Waits::new(),
            contexts,
            stalled,
            needs_timer: false,
            grace: Self::GRACE,
            has_sleepers,
            seen_activity,
        }
    }

    /// Makes one progress pass, and returns whether anything happened. A pass polls the active
    /// channels and one of the others.
    #[inline]
    pub fn progress(&mut self) -> bool {
        self.pass_with(1)
    }

    #[inline]
    pub(super) fn spinning_pass(&mut self) -> bool {
        self.pass_with(SPINS_PER_INACTIVE_POLL)
    }

    /// Polls every channel, as a thread must before it sleeps. If it is `about_to_sleep`, the links
    /// are armed first.
    pub(super) fn full_pass(&mut self, about_to_sleep: bool) -> bool {
        if about_to_sleep {
            self.engine.arm();
        }
        self.engine.poll_all_inactive();
        let busy = self.progress();
        self.has_sleepers |= !busy;
        busy
    }

    #[inline]
    fn pass_with(&mut self, period: usize) -> bool {
        (self.stalled, self.needs_timer) = (false, false);
        let mut busy = self.engine.poll(period);
        if self.engine.is_congested() {
            self.engine.watch_congestion(Instant::now());
        }
        if !self.engine.requests().ready.is_empty() {
            busy |= self.run_ready_tasks();
        }
        self.engine.requests_mut().drop_released_owners();
        // The pass may have completed a sleeper's request, and no peer will wake it for that.
        if busy && self.has_sleepers {
            self.has_sleepers = false;
            self.engine.wake_own_threads();
        }
        busy
    }

    /// Runs every task once with `stalled` set, so that collectives can look for a disagreement.
    #[cold]
    pub(super) fn on_stall(&mut self) {
        self.stalled = true;
        self.engine.requests_mut().ready.wake_all();
        if self.run_ready_tasks() {
            self.engine.mark_progress();
        }
    }

    /// Whether anybody has polled the rings since this was last asked.
    pub(super) fn was_polled(&mut self) -> bool {
        let activity = self.engine.activity();
        std::mem::replace(&mut self.seen_activity, activity) != activity
    }
}
