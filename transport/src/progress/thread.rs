//! When the progress thread makes a pass, and how it spends the time between passes.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::backoff::{STALLED_AFTER, Sleeper};
use super::{Background, Progress, WaitPolicy, Worker};
use crate::base::lock;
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
            match self.try_pass(sleeper.is_about_to_sleep()) {
                Pass::NoGuard => thread::park(),
                Pass::ApplicationPolls => {
                    thread::park_timeout(park_for);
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
                    if idle > STALLED_AFTER && sleeper.is_about_to_sleep() {
                        self.on_stall();
                    }
                    let nap = needs_timer.then(|| self.policy.nap(idle));
                    sleeper.arm_or_sleep(nap, self.background.links.wake_up());
                    continue;
                }
            }
            (sleeper, worked) = (Sleeper::default(), Instant::now());
        }
        self.worker.visit().engine.requests_mut().wake_futures(|_| true);
        self.wake_due_futures();
    }

    fn try_pass(&mut self, about_to_sleep: bool) -> Pass {
        if lock(&self.background.due).is_empty() {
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
        let (was_polled, busy) = (worker.was_polled(), worker.full_pass(about_to_sleep));
        worker.waits.background_passes = worker.waits.background_passes.wrapping_add(1);
        // Our own pass must not count as the application's.
        worker.was_polled();
        guard.disarm();
        let needs_timer = worker.needs_timer;
        drop(worker);
        let woke = self.wake_due_futures();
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
        if worker.engine.requests().has_future() {
            worker.on_stall();
        }
        guard.disarm();
    }

    /// Calls the wakers that are due, and returns whether there were any.
    fn wake_due_futures(&self) -> bool {
        let due = std::mem::take(&mut *lock(&self.background.due));
        let any = !due.is_empty();
        for waker in due {
            // One executor's panic must not leave the others' futures asleep.
            let _ = catch_unwind(AssertUnwindSafe(|| waker.wake()));
        }
        any
    }
}
