//! The life of the progress thread, which makes progress passes whenever the application does not.
//!
//! It starts with the first [`ProgressGuard`], is parked while there is none, and ends when the
//! endpoint closes. Users' code can run on it: reduction operators, the destructors of detached
//! buffers, and wakers.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, fence};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{JoinHandle, Thread};

use super::reactor::Reactor;
use super::wakers::{DeferredDrop, Wakers};
use super::{Progress, thread};
use crate::base::{Error, Result, lock};
use crate::link::Links;

/// What an endpoint and its progress thread share. The thread keeps no endpoint alive, so that the
/// application's last drop still closes it.
pub(super) struct Background {
    pub(super) links: Arc<Links>,
    pub(super) guards: AtomicUsize,
    stopped: AtomicBool,
    /// How many of the guards are for futures, and for those that the reactor's runtime polls.
    pub(super) futures: AtomicUsize,
    reactor_futures: AtomicUsize,
    pub(super) wakers: Wakers,
    pub(super) reactor: Reactor,
    /// The reactor's task has made a pass since the thread last asked.
    pub(super) reactor_ran: AtomicBool,
    /// The thread leaves the passes to the reactor's task, and checks on it within a millisecond.
    pub(super) stands_by: AtomicBool,
    thread: OnceLock<Thread>,
    handle: Mutex<Option<JoinHandle<()>>>,
}

impl Background {
    pub(super) fn new(links: Arc<Links>) -> Arc<Self> {
        let (guards, stopped, futures, reactor_futures, wakers) = Default::default();
        let (reactor, reactor_ran, stands_by, thread, handle) = Default::default();
        Arc::new(Self {
            links,
            guards,
            stopped,
            futures,
            reactor_futures,
            wakers,
            reactor,
            reactor_ran,
            stands_by,
            thread,
            handle,
        })
    }

    /// Wakes the thread, whether it is parked or asleep on the futex.
    pub(super) fn wake(&self) {
        self.thread.get().inspect(|thread| thread.unpark());
        // Unlike a peer, we can afford the fence with which no sleeper is missed.
        fence(SeqCst);
        self.links.wake_up().wake_threads();
    }

    /// Has the thread look at its work within a millisecond.
    pub(super) fn alert(&self) {
        fence(SeqCst);
        if !self.stands_by.load(SeqCst) {
            self.wake();
        }
    }

    /// Follows a poll that has left a waker.
    pub(super) fn hand_over(&self) {
        self.reactor.note_pending();
        self.alert();
    }

    /// Whether an event wakes the reactor, and nothing else needs the thread.
    pub(super) fn reactor_suffices(&self) -> bool {
        self.links.wake_up().is_reactor_armed()
            && self.guards.load(Acquire) == self.reactor_futures.load(Acquire)
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.stopped.load(Acquire)
    }

    pub(super) fn is_running(&self) -> bool {
        !self.is_stopped() && self.thread.get().is_some()
    }
}

/// While one of these lives, the endpoint's transfers and tasks move on with no call from the
/// application. It may be dropped anywhere, also inside a task.
#[must_use]
pub struct ProgressGuard(Arc<Background>);

impl Drop for ProgressGuard {
    fn drop(&mut self) {
        self.0.guards.fetch_sub(1, AcqRel);
    }
}

/// The guard of a pending future.
pub(super) struct FutureGuard {
    guard: ProgressGuard,
    is_in_reactor: bool,
}

impl FutureGuard {
    pub(super) fn background(&self) -> &Background {
        &self.guard.0
    }
}

impl Drop for FutureGuard {
    fn drop(&mut self) {
        self.background().futures.fetch_sub(1, AcqRel);
        self.background().reactor_futures.fetch_sub(self.is_in_reactor.into(), AcqRel);
    }
}

impl Progress {
    /// Fails only if the system refuses a thread. Does not take the worker's lock.
    pub(crate) fn guard(&self) -> Result<ProgressGuard> {
        let background = &self.background;
        self.start_thread()?;
        if background.guards.fetch_add(1, AcqRel) <= background.reactor_futures.load(Acquire) {
            background.wake();
        }
        Ok(ProgressGuard(background.clone()))
    }

    /// [`Background::hand_over`] has to follow.
    pub(super) fn future_guard(&self) -> Result<FutureGuard> {
        let background = &self.background;
        self.start_thread()?;
        let is_in_reactor = background.is_running() && background.reactor.attach(self);
        background.futures.fetch_add(1, AcqRel);
        background.reactor_futures.fetch_add(is_in_reactor.into(), AcqRel);
        background.guards.fetch_add(1, AcqRel);
        Ok(FutureGuard { guard: ProgressGuard(background.clone()), is_in_reactor })
    }

    /// An owner for [`Worker::detach`](super::Worker::detach) whose value is dropped outside the
    /// worker's lock. So that may hold a handle of this endpoint, even the last.
    pub(crate) fn dropped_unlocked(&self, value: impl Send + 'static) -> Box<dyn Send> {
        // Without a thread, the value is kept until a future is polled or the endpoint is dropped.
        let _ = self.start_thread();
        Box::new(DeferredDrop::new(value, self.background.clone()))
    }

    fn start_thread(&self) -> Result<()> {
        let background = &self.background;
        if background.thread.get().is_none() {
            let mut handle = lock(&background.handle);
            if handle.is_none() && !background.is_stopped() {
                let spawned = thread::spawn(self).map_err(|error| {
                    Error::Resource(format!(
                        "cannot start the progress thread: {error}; see `ulimit -u`"
                    ))
                })?;
                background.thread.get_or_init(|| spawned.thread().clone());
                *handle = Some(spawned);
            }
        }
        Ok(())
    }

    /// Keeps the thread working until [`Self::stop_thread`].
    pub(crate) fn run_thread_always(&self) -> Result<()> {
        self.guard().map(|_started| _ = self.background.guards.fetch_add(1, AcqRel))
    }

    /// Ends the thread for good, and waits for that unless this is the thread.
    pub(crate) fn stop_thread(&self) {
        let handle = {
            let mut handle = lock(&self.background.handle);
            self.background.stopped.store(true, Release);
            handle.take()
        };
        self.background.reactor.retire();
        if let Some(handle) = handle {
            self.background.wake();
            if handle.thread().id() != std::thread::current().id() {
                let _ = handle.join();
            }
        }
    }
}
