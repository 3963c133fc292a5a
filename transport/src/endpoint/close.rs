//! Closing an endpoint: finishing, abandoning and aborting.

use std::time::Instant;

use ringbell_typecache::cache;

use super::Endpoint;
use crate::base::{Error, Result, Settings, Timeline, notify, pause_point};
use crate::connect::Control;
use crate::progress::Worker;

/// The exit status of a Rust program that panics.
const PANICKED: i32 = 101;

/// What a job adds to the closing of one of its ranks.
pub(crate) trait Job: Send + Sync {
    /// Tells the launcher that the rank is finishing. No address is looked up afterwards.
    fn begin_to_leave(&self) -> std::result::Result<(), String>;
    /// Called once every connection is closed. `has_finished` is false after an error.
    fn leave(&self, has_finished: bool) -> std::result::Result<(), String>;
    /// Asks the launcher to end the job, and returns whether it will tell the user why.
    fn abort(&self, status: i32, reason: &str) -> bool;
    /// Keeps the job from passing for a success.
    fn fail_at_exit(&self);
    fn rejoin(&self, settings: &Settings) -> Result<Endpoint>;
    fn app_number(&self) -> Option<usize>;
}

impl Worker {
    /// Closes the engine once every peer has our messages.
    fn try_to_finish(&mut self) -> Option<(Result<()>, Option<Control>)> {
        self.name_wait(|| "finish");
        let Self { engine, waits, contexts, .. } = self;
        if !engine.has_flushed(|peer| _ = waits.own().map(|wait| wait.add_peer(peer))) {
            // No event tells that a socket's bytes have been acknowledged.
            self.needs_timer = true;
            return None;
        }
        let is_first = waits.closed_at.replace(Instant::now()).is_none();
        Some(engine.finish(|unmatched, unread| match contexts {
            Some(contexts) if is_first => contexts.check_at_finish(unmatched, unread),
            _ => Ok(()),
        }))
    }
}

impl Endpoint {
    /// Leaves the job, once every message that this rank sent has been delivered or is no longer
    /// wanted. It does not wait for the other ranks to finish. A rank that later waits for this one
    /// gets an error.
    ///
    /// The call fails if the ranks turn out to have disagreed on a collective. Without
    /// `RINGBELL_KEEP_GOING`, it also fails if a peer has died, because messages to that peer may
    /// be lost.
    pub fn finish(&self) -> Result<()> {
        let (is_first, lookups) = self.with(|Worker { engine, .. }| {
            (engine.begin_to_finish(), engine.control().map(Control::lookups_done))
        });
        if is_first && self.settings().type_report {
            for layout in cache::retained() {
                notify(&format!("rank {} still holds {layout}", self.rank));
            }
        }
        lookups.map(|done| done.recv());
        let job = self.job.as_deref();
        let told = job.filter(|_| is_first).map_or(Ok(()), Job::begin_to_leave);
        pause_point();
        let closing = self.closing.lock();
        let (flushed, control) = self.wait_until(Worker::try_to_finish);
        pause_point();
        drop((control, closing));
        pause_point();
        self.progress.stop_thread();
        self.flush_timeline();
        let left = job.map_or(Ok(()), |job| job.leave(flushed.is_ok() && told.is_ok()));
        flushed.and(told.and(left).map_err(Error::Closed))
    }

    /// Ends every rank of the job, with the exit status `status`. The user is shown `reason`.
    #[doc(hidden)]
    pub fn abort(&self, status: i32, reason: &str) -> ! {
        let status = crate::os::begin_abort(status);
        self.flush_timeline();
        if !self.job.as_ref().is_some_and(|job| job.abort(status, reason)) {
            notify(&format!("rank {} aborted: {reason}", self.rank));
        }
        std::process::exit(status)
    }

    /// Fails every pending and later call. On return no peer can touch this rank's buffers.
    #[doc(hidden)]
    pub fn abandon(&self, reason: &str) {
        self.flush_timeline();
        if let Some(job) = self.job.as_ref().filter(|_| std::thread::panicking()) {
            job.abort(PANICKED, "panicked");
        }
        self.with(|worker| worker.engine.abandon(reason));
    }

    fn flush_timeline(&self) {
        self.timeline.as_deref().map(Timeline::flush);
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        if self.is_inherited() {
            self.progress.leak();
        } else if std::thread::panicking() {
            self.abandon("it panicked");
            self.progress.stop_thread();
            self.job.as_ref().map(|job| job.leave(false));
        } else if let Err(disagreement @ Error::Task(_)) = self.finish() {
            // Nobody gets the error, and results are wrong.
            notify(&format!("rank {}: {disagreement}", self.rank));
            self.job.as_deref().map(Job::fail_at_exit);
        }
    }
}
