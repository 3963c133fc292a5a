//! When the progress thread makes a pass, and how it spends the time between passes.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::backoff::{STALLED_AFTER, Sleeper};
use super::{Background, Progress, WaitPolicy, Worker};
use crate::memory::AbortOnUnwind;
use crate::os::BiasedLock;

/// Users' reduction operators expect as much as a main thread has.
const STACK_BYTES: usize = 8 << 20;
/// How long the thread polls for more work after it has done some. It never yields: that would give
/// its core to the application for a whole time slice, during which no peer can wake it. It is long
/// enough for a receive to find that its sender computes.
const SPIN_FOR: Duration = Duration::from_micros(40);
/// While the application polls, the thread is parked for between these times. It does not sleep on
/// the futex, which would cost peers a system call a message. So it takes over this late at most.
const PARK_FOR: [Duration; 2] = [Duration::from_micros(50), Duration::from_millis(1)];
/// An application thread can hold the lock without making progress, so do not count on it for long.
const DEFERRALS_IN_A_ROW: u32 = 8;

/// The outcome of an attempt at a pass.
enum Pass {
    /// There is no [`ProgressGuard`](super::ProgressGuard).
    NoGuard,
    /// The application is making progress by itself.
    ApplicationPolls,
    Busy {
        woke: bool,
    },
    Idle {
        needs_timer: bool,
    },
}

struct ProgressThread {
    background: Arc<Background>,
    worker: Arc<BiasedLock<Worker>>,
    policy: WaitPolicy,
    deferrals: u32,
}

pub(super) fn spawn(progress: &Progress) -> io::Result<JoinHandle<()>> {
    let (background, worker) = (progress.background.clone(), progress.worker.clone());
    let thread = ProgressThread { background, worker, policy: progress.policy, deferrals: 0 };
    let has_launcher = progress.has_launcher;
    crate::os::spawn_with_stack("ringbell-moving", STACK_BYTES, move || {
        if has_launcher {
            widen_affinity();
        }
        thread.run()
    })
}

/// A rank is commonly bound to the one core on which it computes. The thread may also run wherever
/// the launcher may, and so finds an idle core if there is one.
fn widen_affinity() {
    let launcher = sched_getaffinity(rustix::process::getppid());
    if let (Ok(mut ours), Ok(launcher)) = (sched_getaffinity(None), launcher) {
        (0..CpuSet::MAX_CPU).filter(|&cpu| launcher.is_set(cpu)).for_each(|cpu| ours.set(cpu));
        let _ = sched_setaffinity(None, &ours);
    }
}

impl ProgressThread {
    fn run(mut self) {
        let (mut sleeper, mut worked) = (Sleeper::default(), Instant::now());
        let (mut park_for, mut spins) = (PARK_FOR[0], false);
        while !self.background.is_stopped() {
            self.background.wakers.expire();
            if self.stand_by() {
                (sleeper, worked, spins) = (Sleeper::default(), Instant::now(), false);
                continue;
            }
            match self.try_pass(sleeper.is_about_to_sleep()) {
                Pass::NoGuard => thread::park(),
                Pass::ApplicationPolls => {
                    thread::park_timeout(self.background.wakers.until_deadline(park_for));
                    park_for = (2 * park_for).min(PARK_FOR[1]);
                }
                // A thread that was woken may need this core.
                Pass::Busy { woke } => {
                    (park_for, spins) = (PARK_FOR[0], !woke && !self.policy.oversubscribed)
                }
                Pass::Idle { needs_timer } => {
                    let idle = worked.elapsed();
                    (park_for, spins) = (PARK_FOR[0], spins && idle < SPIN_FOR);
                    if spins {
                        std::hint::spin_loop();
                        continue;
                    }
                    self.sleep(&mut sleeper, idle, needs_timer);
                    continue;
                }
            }
            (sleeper, worked) = (Sleeper::default(), Instant::now());
        }
        let mut worker = self.worker.visit();
        worker.engine.requests_mut().wake_futures(|_| true);
        worker.futures.fill_with(|| None);
        drop(worker);
        self.background.wakers.wake_due();
    }

    /// Parks the thread once, if the reactor's task has made a pass lately. A runtime that is blocked,
    /// idle or gone makes none, and the thread takes over.
    fn stand_by(&self) -> bool {
        let background = &*self.background;
        let stands_by = !background.wakers.has_due() && background.reactor_ran.swap(false, SeqCst);
        background.stands_by.store(stands_by, SeqCst);
        if stands_by {
            thread::park_timeout(background.wakers.until_deadline(PARK_FOR[1]));
        }
        stands_by
    }

    fn sleep(&self, sleeper: &mut Sleeper, idle: Duration, needs_timer: bool) {
        let background = &*self.background;
        background.reactor.resume();
        let reactor_suffices = background.reactor_suffices();
        if idle > STALLED_AFTER && (reactor_suffices || sleeper.is_about_to_sleep()) {
            self.on_stall();
        }
        let nap = if needs_timer { self.policy.nap(idle) } else { Duration::MAX };
        let nap = background.wakers.until_deadline(nap);
        match reactor_suffices {
            true => sleeper.park(nap),
            false => sleeper.arm_or_sleep(nap, background.links.wake_up()),
        }
    }

    fn try_pass(&mut self, about_to_sleep: bool) -> Pass {
        if !self.background.wakers.has_due() {
            if self.background.guards.load(Acquire) == 0 {
                return Pass::NoGuard;
            }
            if self.deferrals < DEFERRALS_IN_A_ROW && self.worker.is_in_use() {
                self.deferrals += 1;
                return Pass::ApplicationPolls;
            }
        }
        self.deferrals = 0;
        let (mut worker, guard) = (self.worker.visit(), AbortOnUnwind);
        let deferral = self.background.wakers.defer();
        let (was_polled, busy) = (worker.was_polled(), worker.full_pass(about_to_sleep));
        worker.waits.background_passes = worker.waits.background_passes.wrapping_add(1);
        // Our own pass must not count as the application's.
        worker.was_polled();
        guard.disarm();
        let needs_timer = worker.needs_timer;
        drop((deferral, worker));
        let woke = self.background.wakers.wake_due();
        match (was_polled, busy || woke) {
            (true, _) => Pass::ApplicationPolls,
            (_, true) => Pass::Busy { woke },
            _ => Pass::Idle { needs_timer },
        }
    }

    /// Handles a stall, but only if a future is pending: otherwise the application may be
    /// computing, not waiting.
    fn on_stall(&self) {
        let (mut worker, guard) = (self.worker.visit(), AbortOnUnwind);
        if self.background.futures.load(Acquire) > 0 {
            worker.on_stall();
        }
        guard.disarm();
    }
}
