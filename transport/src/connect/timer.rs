//! The timer by which the service thread sends what an application left queued when it went on to
//! compute: coalesced frames, and messages that waited for their connection to open.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::Notify;

/// The runtime rounds this up to about a millisecond. A frame waits for two ticks at most.
const TICK: Duration = Duration::from_micros(100);

#[derive(Default)]
pub(crate) struct FlushTimer {
    flush: OnceLock<Box<dyn Fn() -> bool + Send + Sync>>,
    /// Counts starts and stops, so it is odd while the timer runs.
    phase: AtomicU64,
    started: Notify,
}

impl FlushTimer {
    /// Sets the function that flushes, once. It must not block, and returns false to be called
    /// again.
    pub(crate) fn on_expiry(&self, flush: impl Fn() -> bool + Send + Sync + 'static) {
        let _ = self.flush.set(Box::new(flush));
    }

    /// One thread at a time may start and stop the timer.
    pub(crate) fn start(&self) {
        if self.phase.load(Relaxed).is_multiple_of(2) {
            self.phase.fetch_add(1, Relaxed);
            self.started.notify_one();
        }
    }

    pub(crate) fn stop(&self) {
        self.phase.store(self.phase.load(Relaxed).next_multiple_of(2), Relaxed);
    }

    pub(super) async fn run(&self) {
        loop {
            self.started.notified().await;
            let phase = self.phase.load(Relaxed);
            self.flush_if(|| phase % 2 == 1 && self.phase.load(Relaxed) == phase).await;
        }
    }

    /// Returns false if the application is inside a call.
    pub(super) fn flush(&self) -> bool {
        self.flush.get().is_none_or(|flush| flush())
    }

    /// Gives the application one tick to flush by itself, since taking its lock slows it down.
    pub(super) async fn flush_if(&self, is_due: impl Fn() -> bool) {
        loop {
            tokio::time::sleep(TICK).await;
            if !is_due() || self.flush() {
                return;
            }
        }
    }
}
