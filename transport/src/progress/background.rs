//! The progress thread, which turns the engine whenever the application does not.
//!
//! It starts with the first [`ProgressGuard`], rests while there is none, and ends when the rank finishes.
//! Users' code that the engine calls may run on it: reduction operators, the destructors of
//! detached buffers, and wakers.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::task::Waker;
use std::thread::{JoinHandle, Thread};

use super::thread;
use crate::base::{Error, Result};
use crate::endpoint::Endpoint;
use crate::link::Links;
use crate::memory::WakeUp;

/// What a rank and its progress thread share. The thread keeps no [`Endpoint`] alive, so that the
/// application's last drop still finishes the rank.
pub(crate) struct Background {
    pub(super) links: Arc<Links>,
    pub(super) guards: AtomicUsize,
    stopped: AtomicBool,
    /// To be woken after the next turn, outside the engine's lock.
    pub(super) due: Mutex<Vec<Waker>>,
    pub(super) thread: OnceLock<Thread>,
    handle: Mutex<Option<JoinHandle<()>>>,
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Background {
    pub(crate) fn new(links: Arc<Links>) -> Arc<Self> {
        Arc::new(Self {
            links,
            guards: AtomicUsize::new(0),
            stopped: AtomicBool::new(false),
            due: Mutex::default(),
            thread: OnceLock::new(),
            handle: Mutex::default(),
        })
    }

    /// Makes the thread look, whether it naps or sleeps.
    pub(super) fn rouse(&self) {
        self.thread.get().inspect(|thread| thread.unpark());
        let bell = WakeUp(&self.links.bell.mapping);
        // Unlike a peer, we can afford the fence with which no sleeper is missed.
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
        bell.ring();
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.stopped.load(Acquire)
    }

    /// Ends the thread for good, and waits for that unless this is the thread.
    pub(crate) fn stop(&self) {
        let handle = {
            let mut handle = lock(&self.handle);
            self.stopped.store(true, Release);
            handle.take()
        };
        if let Some(handle) = handle {
            self.rouse();
            if handle.thread().id() != std::thread::current().id() {
                let _ = handle.join();
            }
        }
    }
}

/// While one of these lives, the rank's transfers and tasks move on with no call from the
/// application. It may be dropped anywhere, also under the engine's lock.
#[must_use]
pub struct ProgressGuard(pub(super) Arc<Background>);

impl Drop for ProgressGuard {
    fn drop(&mut self) {
        self.0.guards.fetch_sub(1, AcqRel);
    }
}

#[doc(hidden)]
impl Endpoint {
    /// Keeps the rank moving to its end, if the settings ask for that.
    pub(crate) fn with_progress_thread(self) -> Result<Self> {
        if self.settings().progress_thread {
            let _started = self.keep_progressing()?;
            self.background.guards.fetch_add(1, AcqRel);
        }
        Ok(self)
    }

    /// Fails only if the system refuses a thread. Does not take the engine's lock.
    pub fn keep_progressing(&self) -> Result<ProgressGuard> {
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
            background.rouse();
        }
        Ok(ProgressGuard(background.clone()))
    }
}
