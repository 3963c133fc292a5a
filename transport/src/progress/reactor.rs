//! The *driver*: a task that makes an endpoint's passes inside a tokio runtime, and sleeps in its
//! reactor. So the thread that an event wakes is one that can run the awaiting task.
//!
//! Nothing depends on the driver, since its runtime may be blocked, idle or gone. The progress thread
//! keeps the timeouts, and takes over whenever the driver neither runs nor has armed the reactor.

use std::cell::Cell;
use std::os::fd::OwnedFd;
use std::panic::catch_unwind;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tokio::io::unix::AsyncFd;
use tokio::runtime::{Handle, Id};
use tokio::sync::Notify;

use super::{Background, Progress, Worker};
use crate::base::lock;
use crate::link::Arrivals;
use crate::memory::AbortOnUnwind;
use crate::os::BiasedLock;

/// How long the driver polls, between the runtime's other tasks, before it sleeps. That is about
/// what a wake-up costs.
const POLL_FOR: Duration = Duration::from_micros(50);
/// After this many wake-ups in a row for what the application took itself, the driver pauses.
const MOST_NEEDLESS_WAKE_UPS: u32 = 3;
/// A budget that is refused this often in a row is not being renewed: another executor runs inside
/// the task.
const MOST_REFUSALS: u32 = 64;

/// An endpoint's side of its driver.
#[derive(Default)]
pub(super) struct Reactor {
    /// None inside if the system has refused its descriptors.
    arrivals: OnceLock<Option<Arrivals>>,
    driver: Mutex<Option<(Id, Arc<Signals>)>>,
    /// The driver sleeps unarmed, until the application stops polling.
    is_paused: AtomicBool,
}

#[derive(Default)]
struct Signals {
    changed: Notify,
    has_new_future: AtomicBool,
    is_retired: AtomicBool,
}

impl Signals {
    fn retire(&self) {
        self.is_retired.store(true, SeqCst);
        self.changed.notify_one();
    }
}

impl Reactor {
    /// Returns whether the calling thread's runtime has the driver. It gets one unless another
    /// runtime's is at work.
    pub(super) fn attach(&self, progress: &Progress) -> bool {
        let Ok(runtime) = Handle::try_current() else { return false };
        let mut current = lock(&self.driver);
        match current.as_ref().filter(|(_, signals)| !signals.is_retired.load(SeqCst)) {
            Some((id, _)) if *id == runtime.id() => return true,
            Some(_) if progress.background.stands_by.load(SeqCst) => return false,
            Some((_, signals)) => signals.retire(),
            None => {}
        }
        let signals = Arc::<Signals>::default();
        *current = Some((runtime.id(), signals.clone()));
        let driver = Driver {
            background: Arc::downgrade(&progress.background),
            worker: Arc::downgrade(&progress.worker),
            signals,
            poll_for: if progress.policy.oversubscribed { Duration::ZERO } else { POLL_FOR },
            active_at: Instant::now(),
            activity: 0,
            needless_wake_ups: 0,
        };
        runtime.spawn(driver.run());
        true
    }

    /// A future has begun to wait.
    pub(super) fn note_pending(&self) {
        if let Some((_, signals)) = &*lock(&self.driver) {
            signals.has_new_future.store(true, SeqCst);
            signals.changed.notify_one();
        }
    }

    /// The application has stopped polling.
    pub(super) fn resume(&self) {
        if self.is_paused.swap(false, SeqCst) {
            self.note_pending();
        }
    }

    pub(super) fn retire(&self) {
        lock(&self.driver).take().inspect(|(_, signals)| signals.retire());
    }
}

/// It keeps no endpoint alive, since its runtime may never poll it again.
struct Driver {
    background: Weak<Background>,
    worker: Weak<BiasedLock<Worker>>,
    signals: Arc<Signals>,
    poll_for: Duration,
    active_at: Instant,
    /// The engine's activity after the driver's last pass.
    activity: u64,
    needless_wake_ups: u32,
}

enum Next {
    Yield,
    Sleep,
}

impl Driver {
    async fn run(mut self) {
        let source = self.register();
        while let Some(next) = self.step(source.is_some()) {
            match (next, &source) {
                (Next::Yield, _) => tokio::task::yield_now().await,
                (Next::Sleep, None) => self.signals.changed.notified().await,
                (Next::Sleep, Some(source)) => tokio::select! {
                    biased;
                    ready = source.readable() => match ready {
                        Ok(mut ready) => ready.clear_ready(),
                        // The runtime is shutting down.
                        Err(_) => return,
                    },
                    () = self.signals.changed.notified() => {}
                },
            }
        }
    }

    fn register(&self) -> Option<AsyncFd<OwnedFd>> {
        let background = self.background.upgrade()?;
        let arrivals =
            background.reactor.arrivals.get_or_init(|| Arrivals::new(&background.links).ok());
        let descriptor = arrivals.as_ref()?.descriptor().ok()?;
        // Only a panic tells that a runtime has no I/O driver.
        catch_unwind(|| crate::os::register(descriptor).ok()).ok()?
    }

    /// Makes a pass if a future waits. None ends the driver.
    fn step(&mut self, can_arm: bool) -> Option<Next> {
        let (background, worker) = (self.background.upgrade()?, self.worker.upgrade()?);
        if self.signals.is_retired.load(SeqCst) {
            return None;
        }
        let (links, reactor) = (&background.links, &background.reactor);
        if links.wake_up().is_reactor_armed() {
            links.wake_up().arm_reactor(false);
        }
        if self.signals.has_new_future.swap(false, SeqCst) {
            (self.active_at, self.needless_wake_ups) = (Instant::now(), 0);
        }
        if background.futures.load(Acquire) == 0 {
            return Some(Next::Sleep);
        }
        let mut is_active = self.pass(&background, &worker, false);
        if !is_active && self.active_at.elapsed() >= self.poll_for {
            let arrivals = reactor.arrivals.get().and_then(Option::as_ref).filter(|_| can_arm);
            if self.needless_wake_ups >= MOST_NEEDLESS_WAKE_UPS {
                reactor.is_paused.store(true, SeqCst);
            } else if arrivals.is_some_and(|arrivals| arrivals.arm(links).is_ok()) {
                is_active = self.pass(&background, &worker, true);
            }
            if !is_active {
                // The thread makes the pass that finds a frame which has crossed the arming.
                background.alert();
                return Some(Next::Sleep);
            }
            links.wake_up().arm_reactor(false);
        }
        if is_active {
            (self.active_at, self.needless_wake_ups) = (Instant::now(), 0);
        }
        Some(Next::Yield)
    }

    /// Returns whether anything happened.
    fn pass(&mut self, background: &Background, worker: &BiasedLock<Worker>, arms: bool) -> bool {
        let Some(mut worker) = worker.try_lock() else {
            // The links are not armed, so the thread has to take over.
            background.links.wake_up().arm_reactor(false);
            background.reactor.is_paused.fetch_or(arms, SeqCst);
            return false;
        };
        let (deferral, guard) = (background.wakers.defer(), AbortOnUnwind);
        if !arms {
            let is_needless = worker.engine.activity() != self.activity;
            self.needless_wake_ups = if is_needless { self.needless_wake_ups + 1 } else { 0 };
        }
        let busy = worker.full_pass(arms);
        self.activity = worker.engine.activity();
        // This pass must not count as the application's.
        worker.was_polled();
        guard.disarm();
        drop((deferral, worker));
        background.reactor_ran.store(true, Relaxed);
        background.wakers.wake_due() | busy
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.signals.is_retired.store(true, SeqCst);
        if let Some(background) = self.background.upgrade() {
            // This disarms the reactor, or has the next driver arm it again.
            background.links.wake_up().wake();
            background.wake();
        }
    }
}

/// Pending if the task has used up its turn in a tokio runtime. Without this, a task whose
/// operations always end at once would keep its thread for good.
pub(crate) fn poll_budget(task: &mut Context<'_>) -> Poll<()> {
    thread_local!(static REFUSALS: Cell<u32> = const { Cell::new(0) });
    if let Poll::Ready(unit) = tokio::task::coop::poll_proceed(task) {
        unit.made_progress();
    } else if REFUSALS.replace(REFUSALS.get() + 1) < MOST_REFUSALS {
        // Only tokio's own executor would deliver the wake-up that it has deferred.
        task.waker().wake_by_ref();
        return Poll::Pending;
    }
    REFUSALS.set(0);
    Poll::Ready(())
}
