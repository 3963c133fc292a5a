//! The record of which threads are blocked, and on what, for the hang report and the timeline.
//!
//! A thread gets a record when its wait begins to sleep. After each pass, the wait's condition fills
//! the record in anew as a side effect: by checking on a peer, by probing, and by naming its operation.

use std::thread::{self, ThreadId};
use std::time::Instant;

use super::Worker;
use crate::base::{Pattern, Timeline};

/// The name of a wait that no rank of the job can end.
pub(crate) const AT_PORT: &str = "a wait for a connection";

/// Between two sleeps a wait may make any number of passes, and each may name peers.
const MOST_PEERS: usize = 4096;

pub(crate) struct Wait {
    thread: ThreadId,
    pub(crate) since: Instant,
    pub(crate) operation: Option<&'static str>,
    pub(crate) peers: Vec<usize>,
    pub(crate) probe: Option<Pattern>,
}

impl Wait {
    pub(crate) fn add_peer(&mut self, peer: usize) {
        self.peers.extend((self.peers.len() < MOST_PEERS).then_some(peer));
    }
}

#[derive(Default)]
pub(crate) struct Waits {
    pub(crate) blocked: Vec<Wait>,
    /// How many threads are in a wait with a timeout, whether they sleep yet or not.
    pub(crate) timed: usize,
    /// When the engine closed. From then on the endpoint waits only to leave its job.
    pub(crate) closed_at: Option<Instant>,
    /// The last probe that found nothing, since the last snapshot.
    pub(crate) last_probe: Option<Pattern>,
    /// The passes that the progress thread has made.
    pub(crate) background_passes: usize,
    /// The list of the last wait that ended, so that the next allocates nothing.
    spare_peers: Vec<usize>,
}

impl Waits {
    pub(super) fn new() -> Self {
        Self { spare_peers: Vec::with_capacity(64), ..Self::default() }
    }

    /// The record of the calling thread, if it has one.
    #[cold]
    #[inline(never)]
    pub(crate) fn own(&mut self) -> Option<&mut Wait> {
        let thread = thread::current().id();
        self.blocked.iter_mut().find(|wait| wait.thread == thread)
    }
}

impl Worker {
    /// Updates this thread's record, if it has one. Inside a task it does nothing, since the thread
    /// is not blocked on what the task awaits.
    #[inline(always)]
    pub(crate) fn note_wait(&mut self, update: impl FnOnce(&mut Wait)) {
        if !self.waits.blocked.is_empty() && self.ready().current.is_none() {
            self.waits.own().map(update);
        }
    }

    pub(crate) fn note_probe(&mut self, pattern: Pattern) {
        if self.ready().current.is_none() {
            self.waits.last_probe = Some(pattern);
        }
        self.note_wait(|wait| wait.probe = Some(pattern));
    }

    /// Returns whether [`Self::end_wait`] has to follow.
    #[inline(always)]
    pub(super) fn begin_wait(&self) -> bool {
        self.engine.timeline().map(|timeline| timeline.begin("wait")).is_some()
    }

    /// Gives this thread a blank record. [`Self::end_wait`] has to follow.
    #[cold]
    pub(super) fn record_wait(&mut self) {
        if let Some(wait) = self.waits.own() {
            (wait.operation, wait.probe) = (None, None);
            return wait.peers.clear();
        }
        let (thread, since) = (thread::current().id(), Instant::now());
        let mut peers = std::mem::take(&mut self.waits.spare_peers);
        peers.clear();
        self.waits.blocked.push(Wait { thread, since, operation: None, peers, probe: None });
    }

    #[cold]
    pub(super) fn end_wait(&mut self) {
        let thread = thread::current().id();
        for wait in self.waits.blocked.extract_if(.., |wait| wait.thread == thread) {
            self.waits.spare_peers = wait.peers;
        }
        self.engine.timeline().map(Timeline::end);
    }
}
