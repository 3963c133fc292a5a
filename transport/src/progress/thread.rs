//! When the progress thread turns the engine, and how it passes the time between.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::{Background, lock};
use crate::endpoint::Endpoint;
use crate::memory::{AbortOnUnwind, WakeUp};
use crate::os::BiasedLock;
use crate::progress::{SUSPECT_AFTER, Sleeper, WaitPolicy, suspect_desertion};
use crate::protocol::Worker;

pub(crate) const THREAD_NAME: &str = "ringbell-moving";
/// Users' reduction operators expect as much as a main thread has.
const STACK_BYTES: usize = 8 << 20;
/// How long after work the thread looks for more. It never yields: that would hand its core to the
/// application for a whole time slice, while no peer can wake it.
const SPIN_FOR: Duration = Duration::from_micros(20);
/// While the application polls, the thread naps where peers do not wake it, which would cost them a
/// system call a message. So the longest nap is how late it can be in taking over.
const NAPS: [Duration; 2] = [Duration::from_micros(50), Duration::from_millis(1)];
/// A thread that is always found in the engine may be one that never turns it.
const DEFERRALS_IN_A_ROW: u32 = 8;

enum Turn {
    Unwanted,
    /// The application is at work in the engine.
    Attended,
    Busy {
        woke: bool,
    },
    Quiet,
}

struct ProgressThread {
    background: Arc<Background>,
    engine: Arc<BiasedLock<Worker>>,
    policy: WaitPolicy,
    deferrals: u32,
}

pub(super) fn spawn(endpoint: &Endpoint) -> io::Result<JoinHandle<()>> {
    let worker = ProgressThread {
        background: endpoint.background.clone(),
        engine: endpoint.engine.clone(),
        policy: endpoint.policy,
        deferrals: 0,
    };
    let launched = endpoint.size() > 1;
    crate::os::spawn_with_stack(THREAD_NAME, STACK_BYTES, move || {
        if launched {
            leave_the_binding();
        }
        worker.run()
    })
}

/// A rank is commonly bound to the one core on which it computes. The thread may also run wherever
/// the launcher may, and so finds an idle core if there is one.
fn leave_the_binding() {
    let launcher = sched_getaffinity(rustix::process::getppid());
    if let (Ok(mut ours), Ok(launcher)) = (sched_getaffinity(None), launcher) {
        (0..CpuSet::MAX_CPU).filter(|&cpu| launcher.is_set(cpu)).for_each(|cpu| ours.set(cpu));
        let _ = sched_setaffinity(None, &ours);
    }
}

impl ProgressThread {
    fn run(mut self) {
        let links = self.background.links.clone();
        let (mut sleeper, mut worked) = (Sleeper::default(), Instant::now());
        let (mut nap, mut spins) = (NAPS[0], false);
        while !self.background.is_stopped() {
            match self.turn() {
                Turn::Unwanted => thread::park(),
                Turn::Attended => {
                    thread::park_timeout(nap);
                    nap = (2 * nap).min(NAPS[1]);
                }
                // Whoever was woken may need this core.
                Turn::Busy { woke } => {
                    (nap, spins) = (NAPS[0], !woke && !self.policy.oversubscribed)
                }
                Turn::Quiet => {
                    let quiet = worked.elapsed();
                    (nap, spins) = (NAPS[0], spins && quiet < SPIN_FOR);
                    if spins {
                        std::hint::spin_loop();
                    } else {
                        let bell = WakeUp(&links.bell.mapping);
                        if quiet > SUSPECT_AFTER && sleeper.is_about_to_sleep() {
                            self.on_stall(bell);
                        }
                        sleeper.doze(quiet, self.policy, bell);
                    }
                    continue;
                }
            }
            (sleeper, worked) = (Sleeper::default(), Instant::now());
        }
        self.engine.visit().alert_all();
        self.wake_the_due();
    }

    fn turn(&mut self) -> Turn {
        if lock(&self.background.due).is_empty() {
            if self.background.guards.load(Acquire) == 0 {
                return Turn::Unwanted;
            }
            if self.deferrals < DEFERRALS_IN_A_ROW && self.engine.is_in_use() {
                self.deferrals += 1;
                return Turn::Attended;
            }
        }
        self.deferrals = 0;
        let mut engine = self.engine.visit();
        let turn = AbortOnUnwind;
        let attended = engine.was_attended();
        let busy = engine.sweep_in_background();
        turn.disarm();
        drop(engine);
        let woke = self.wake_the_due();
        match (attended, busy || woke) {
            (true, _) => Turn::Attended,
            (_, true) => Turn::Busy { woke },
            _ => Turn::Quiet,
        }
    }

    /// A future does not keep its thread from sending, so no grace ever runs out for it.
    fn on_stall(&self, bell: WakeUp) {
        let (mut engine, turn) = (self.engine.visit(), AbortOnUnwind);
        if engine.has_future() {
            engine.on_stall();
        }
        if !engine.awaited_wildcards().is_empty() {
            suspect_desertion(&self.engine, &mut engine, bell, Duration::ZERO);
        }
        turn.disarm();
    }

    /// Returns whether there were any.
    fn wake_the_due(&self) -> bool {
        let due = std::mem::take(&mut *lock(&self.background.due));
        let any = !due.is_empty();
        for waker in due {
            // One executor's panic must not leave the others' futures asleep.
            let _ = catch_unwind(AssertUnwindSafe(|| waker.wake()));
        }
        any
    }
}
