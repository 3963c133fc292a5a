//! The public API, which is also all that the other crates use.
//!
//! [`Endpoint`] has the calls that may wait. [`Worker`] has those that do not, for tasks and for the
//! conditions of waits (`worker.rs`). Both take raw buffers in `raw.rs`.

mod close;
mod memory;
mod peers;
mod point_to_point;
mod raw;
mod recovery;
#[cfg(test)]
mod tests;
mod worker;

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use ringbell_typecache::cache;

pub(crate) use close::Job;
pub use memory::MemoryRegion;
pub use point_to_point::{AnyOf, Persistent};

use crate::base::{Counters, Result, Settings, Span, Status, Timeline, enable_pauses};
use crate::connect::{AddressBook, Control};
use crate::link::Links;
use crate::progress::{FutureState, Progress, ProgressGuard, Task, Worker};
use crate::protocol::{Engine, Request};

/// One rank of a job. Any thread may use it. Dropping it finishes the rank.
pub struct Endpoint {
    pub(crate) progress: Progress,
    pub(crate) book: Arc<AddressBook>,
    /// None outside a job.
    pub(crate) job: Option<Box<dyn Job>>,
    timeline: Option<Arc<Timeline>>,
    /// Copied from `book`, to save a load on every call.
    rank: usize,
    size: usize,
    process: u32,
    /// Keeps a second thread from returning, and exiting, while the first is still closing.
    closing: Mutex<()>,
}

impl Endpoint {
    pub(crate) fn new(
        links: Arc<Links>,
        book: Arc<AddressBook>,
        control: Option<Control>,
        oversubscribed: bool,
        timeline: Option<Arc<Timeline>>,
    ) -> Self {
        let (rank, size, settings) = (book.own_id, book.members, &links.settings);
        settings.test_pauses.inspect(|&seed| enable_pauses(seed, rank));
        if !settings.type_cache {
            cache::set_enabled(false);
        }
        settings.type_cache_bytes.into_iter().for_each(cache::set_capacity);
        let engine = Engine::new(links.clone(), book.clone(), control, timeline.clone());
        let progress = Progress::new(engine, links, oversubscribed, size > 1);
        let (process, closing) = (std::process::id(), Mutex::new(()));
        Self { progress, book, job: None, timeline, rank, size, process, closing }
    }

    /// Starts the progress thread permanently, if the settings ask for that.
    pub(crate) fn with_progress_thread(self) -> Result<Self> {
        if self.settings().progress_thread {
            self.progress.run_thread_always()?;
        }
        Ok(self)
    }

    /// This rank's number, from 0.
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks in the job.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// Counts of this rank's messages and other work so far.
    pub fn counters(&self) -> Counters {
        self.with(|worker| Counters { task_steps: worker.task_steps, ..worker.engine.counters() })
    }
}

/// For the crates above.
#[doc(hidden)]
impl Endpoint {
    #[inline]
    pub fn settings(&self) -> &Settings {
        &self.progress.links.settings
    }

    /// Whether this machine's ranks outnumber its cores.
    #[inline]
    pub fn oversubscribed(&self) -> bool {
        self.progress.policy.oversubscribed
    }

    /// Shows in the timeline, if there is one, until the result is dropped.
    #[inline(always)]
    pub fn span(&self, name: impl FnOnce() -> &'static str) -> Option<Span<'_>> {
        self.timeline.as_deref().map(|timeline| timeline.span(name()))
    }

    /// Whether this is a forked child in which every call would block for ever, because another
    /// thread of the parent was in a call at the fork.
    #[inline]
    pub fn is_stranded(&self) -> bool {
        self.progress.worker.is_in_use() && self.is_inherited()
    }

    /// Whether this is a forked child, which must close nothing.
    pub(crate) fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    /// Says whether a thread may call while another waits. If not, a wildcard receive fails as soon as
    /// it has stalled and all other ranks have finished.
    pub fn expect_threads(&self, may_call: bool) {
        self.with(|worker| worker.grace = if may_call { Worker::GRACE } else { Duration::ZERO });
    }

    /// Runs `steps` while no task, wait condition or other thread uses this endpoint. They must not
    /// block, and calling the endpoint from them panics.
    #[inline(always)]
    pub fn with<T>(&self, steps: impl FnOnce(&mut Worker) -> T) -> T {
        steps(&mut self.progress.worker.lock())
    }

    /// Makes progress until `ready` gives a value. `ready` is called first, and after every pass.
    #[inline]
    pub fn wait_until<T>(&self, ready: impl FnMut(&mut Worker) -> Option<T>) -> T {
        self.progress.wait_until(ready)
    }

    /// As [`Self::wait_until`], but gives `None` once `timeout` has passed. It makes at least one
    /// progress pass.
    pub fn wait_timeout<T>(
        &self,
        timeout: Duration,
        mut ready: impl FnMut(&mut Worker) -> Option<T>,
    ) -> Option<T> {
        let Some(deadline) = Instant::now().checked_add(timeout) else {
            return Some(self.wait_until(ready));
        };
        self.poll(&mut ready).or_else(|| {
            self.with(|worker| worker.waits.timed += 1);
            self.progress.wait_with_deadline(Some(deadline), |worker| {
                let found = ready(worker);
                let is_over = found.is_some() || Instant::now() >= deadline;
                worker.waits.timed -= usize::from(is_over);
                is_over.then_some(found)
            })
        })
    }

    /// Makes one progress pass, and then calls `check`.
    #[inline(always)]
    pub fn poll<T>(&self, check: impl FnOnce(&mut Worker) -> Option<T>) -> Option<T> {
        self.progress.poll(check)
    }

    /// Waits until the request is done, and frees it.
    #[inline]
    pub fn wait(&self, request: Request) -> Result<Status> {
        if request.is_immediate() {
            return Ok(Status::default());
        }
        self.wait_until(|worker| worker.test(&request).then_some(()));
        self.with(|worker| worker.take(request))
    }

    /// Has the progress thread work while the result lives. Fails if the system refuses a thread.
    /// A task may call this.
    pub fn keep_progressing(&self) -> Result<ProgressGuard> {
        self.progress.guard()
    }

    /// See [`Worker::spawn`].
    pub fn spawn(&self, task: Box<dyn Task>) -> Request {
        self.with(|worker| worker.spawn(task))
    }

    /// See [`Worker::cancel`].
    pub fn cancel(&self, request: &Request) -> bool {
        self.with(|worker| worker.cancel(request))
    }

    /// See [`Worker::detach`].
    pub fn detach(&self, request: Request, owner: Option<Box<dyn Send>>) {
        self.with(|worker| worker.detach(request, owner))
    }
}

impl FutureState {
    /// Takes the request once it is done or unmatchable, and leaves [`Request::DONE`]. Until then,
    /// arranges that `task` is woken.
    pub fn poll(
        &mut self,
        endpoint: &Endpoint,
        request: &mut Request,
        task: &mut Context<'_>,
    ) -> Poll<Result<Status>> {
        endpoint.progress.poll_future(self, request, task)
    }
}
