//! The thread that flushes the end of a burst if the application has gone on to compute. It runs no
//! code of the user's, and starts with the first burst.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use crate::os::BiasedLock;
use crate::protocol::Worker;

/// A frame is held for two of these at most.
const TICK: Duration = Duration::from_micros(500);

/// Dropping it ends the thread.
pub(crate) struct Timer {
    engine: Weak<BiasedLock<Worker>>,
    /// Counts starts and stops, so it is odd while frames are held.
    phase: Arc<AtomicU64>,
    nudge: Option<SyncSender<()>>,
}

impl Timer {
    pub(crate) fn new(engine: &Arc<BiasedLock<Worker>>) -> Self {
        Self { engine: Arc::downgrade(engine), phase: Arc::default(), nudge: None }
    }

    /// Sees to it that held frames are flushed. False if the system refuses a thread.
    pub(crate) fn start(&mut self) -> bool {
        if self.nudge.is_none() {
            self.nudge = self.spawn().ok();
        }
        let Some(nudge) = &self.nudge else { return false };
        if self.phase.load(Relaxed).is_multiple_of(2) {
            self.phase.fetch_add(1, Relaxed);
            // If a nudge is there already, the thread is yet to take it.
            let _ = nudge.try_send(());
        }
        true
    }

    pub(crate) fn stop(&mut self) {
        self.phase.store(self.phase.load(Relaxed).next_multiple_of(2), Relaxed);
    }

    fn spawn(&self) -> std::io::Result<SyncSender<()>> {
        let (engine, phase) = (self.engine.clone(), self.phase.clone());
        let (nudge, nudges) = sync_channel(1);
        crate::os::spawn("ringbell-bursts", move || {
            for () in nudges {
                let before = phase.load(Relaxed);
                thread::sleep(TICK);
                if before % 2 == 1
                    && phase.load(Relaxed) == before
                    && let Some(engine) = engine.upgrade()
                {
                    engine.visit().flush_held();
                }
            }
        })?;
        Ok(nudge)
    }
}
