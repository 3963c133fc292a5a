//! The life of the progress thread, which makes progress passes whenever the application does not.
//!
//! It starts with the first [`ProgressGuard`], is parked while there is none, and ends when the
//! endpoint closes. Users' code can run on it: reduction operators, the destructors of detached
//! buffers, and wakers.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, fence};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Waker;
use std::thread::{JoinHandle, Thread};

use super::{Progress, thread};
use crate::base::{Error, Result, lock};
use crate::link::Links;

/// What an endpoint and its progress thread share. The thread keeps no endpoint alive, so that the
/// application's last drop still closes it.
pub(super) struct Background {
    pub(super) links: Arc<Links>,
    pub(super) guards: AtomicUsize,
    stopped: AtomicBool,
    /// To be woken after the next pass, outside the worker's lock.
    pub(super) due: Mutex<Vec<Waker>>,
    thread: OnceLock<Thread>,
    handle: Mutex<Option<JoinHandle<()>>>,
}

impl Background {
    pub(super) fn new(links: Arc<Links>) -> Arc<Self> {
        let (guards, stopped, due, thread, handle) = Default::default();
        Arc::new(Self { links, guards, stopped, due, thread, handle })
    }

    /// Wakes the thread, whether it is parked or asleep on the futex.
    pub(super) fn wake(&self) {
        self.thread.get().inspect(|thread| thread.unpark());
        // Unlike a peer, we can afford the fence with which no sleeper is missed.
        fence(SeqCst);
        self.links.wake_up().wake();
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
pub struct ProgressGuard(pub(super) Arc<Background>);

impl Drop for ProgressGuard {
    fn drop(&mut self) {
        self.0.guards.fetch_sub(1, AcqRel);
    }
}

impl Progress {
    /// Fails only if the system refuses a thread. Does not take the worker's lock.
    pub(crate) fn guard(&self) -> Result<ProgressGuard> {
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
        if background.guards.fetch_add(1, AcqRel) == 0 {
            background.wake();
        }
        Ok(ProgressGuard(background.clone()))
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
        if let Some(handle) = handle {
            self.background.wake();
            if handle.thread().id() != std::thread::current().id() {
                let _ = handle.join();
            }
        }
    }
}
