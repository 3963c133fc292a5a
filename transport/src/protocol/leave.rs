//! Leaving the job, in good order or at once.

use std::sync::atomic::{Ordering::SeqCst, fence};
use std::time::Instant;

use super::requests::Stage;
use super::{BlockedOn, Worker};
use crate::base::{Error, Result, pause_point};
use crate::connect::Control;

impl Worker {
    /// Refuses further calls and gives up unmatched receives. False if that had happened before.
    pub(crate) fn begin_to_finish(&mut self) -> bool {
        if self.closed.is_some() {
            return false;
        }
        let error = Error::Closed("it has finished".into());
        for receive in self.core.requests.select(|entry| entry.stage == Stage::Posted) {
            self.core.fail(receive, error.clone());
        }
        self.closed = Some(error);
        self.core.requests.tasks.wake_all();
        self.last_receives = self.core.requests.select(|entry| entry.stage == Stage::Receiving);
        true
    }

    /// Says goodbye on each channel once its receives are complete, and returns whether every peer
    /// has all that we sent, or has said that it does not want it.
    pub(crate) fn has_flushed(&mut self) -> bool {
        self.take_events();
        let requests = &self.core.requests;
        while self.last_receives.pop_if(|id| requests[*id].stage != Stage::Receiving).is_some() {}
        let receiving = !self.last_receives.is_empty();
        let mut flushed = !receiving;
        for rank in self.peers.open.clone() {
            let Some(channel) = self.peers.warm(rank).filter(|_| !receiving) else {
                continue;
            };
            channel.say_goodbye(&mut self.core);
            pause_point();
            let has_all = channel.backlog.is_empty()
                && !self.core.requests.involve(rank)
                && channel.connection.confirm(self.core.unexpected.congested());
            if !has_all {
                self.waits.note_rank(rank);
                flushed = false;
            }
        }
        flushed
    }

    /// Follows [`Worker::has_flushed`]. Fails if a peer was lost, and with it perhaps messages, or
    /// if the ranks have disagreed on a collective.
    ///
    /// Dropping the control plane waits for the rank before this one. So that is left to the caller,
    /// outside the lock, which a hang report needs.
    pub(crate) fn finish(&mut self) -> (Result<()>, Option<Control>) {
        // Of a message and its receiver's goodbye that cross, at least one is seen by its reader.
        fence(SeqCst);
        for rank in self.peers.open.clone() {
            self.take_last_frames(rank);
        }
        let is_first = self.waits.parting_since.is_none() && self.casualty.is_none();
        let unmatched = Vec::from_iter(self.unmatched_collectives());
        let agreed = match self
            .contexts
            .as_ref()
            .filter(|_| is_first && self.core.first_failure.is_none())
        {
            Some(contexts) => contexts.check_at_finish(&unmatched, &self.core.unread),
            None => Ok(()),
        };
        if let Some(control) = &self.control {
            control.announce_finish();
        }
        pause_point();
        self.close_all();
        self.waits.parting_since = Some(Instant::now());
        (self.casualty.clone().map_or(agreed, Err), self.control.take())
    }

    /// Fails every pending and later call. On return no peer can touch this rank's buffers.
    pub(crate) fn abandon(&mut self, reason: &str) {
        let error = self.closed.get_or_insert_with(|| Error::Closed(reason.into()));
        self.casualty.get_or_insert_with(|| error.clone());
        self.close_all();
        self.control = None;
    }

    /// The control plane must outlive this, to tell of peers that die in mid-copy.
    fn close_all(&mut self) {
        let error = self.closed.clone().expect("the engine is closed");
        for channel in self.peers.close_all() {
            self.core.counters.add(&channel.connection.counters());
            self.waits.sign.during(BlockedOn::Closing(channel.peer), || drop(channel));
            pause_point();
        }
        self.held = Default::default();
        // Tasks end by themselves, on the errors that they meet.
        for request in self.core.requests.select(|entry| entry.stage != Stage::Task) {
            self.core.fail(request, error.clone());
        }
        self.core.requests.tasks.wake_all();
        self.wake_own_threads();
    }
}
