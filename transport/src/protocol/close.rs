//! Closing the engine: in three steps after the application has finished, or at once.

use std::sync::atomic::{Ordering::SeqCst, fence};

use super::Engine;
use super::requests::Stage;
use crate::base::{Envelope, Error, Result, pause_point};
use crate::connect::Control;

impl Engine {
    pub(crate) fn is_closed(&self) -> bool {
        self.closed.is_some()
    }

    /// The first step: refuses further calls, and fails the receives that have not matched. False if
    /// the engine was closed before.
    pub(crate) fn begin_to_finish(&mut self) -> bool {
        if self.closed.is_some() {
            return false;
        }
        let error = Error::Closed("it has finished".into());
        for receive in self.core.requests.select(|entry| entry.stage == Stage::Posted) {
            self.core.fail(receive, error.clone());
        }
        self.closed = Some(error);
        self.core.is_finishing = true;
        self.core.requests.ready.wake_all();
        self.last_receives = self.core.requests.select(|entry| entry.stage == Stage::Receiving);
        true
    }

    /// The second step, repeated until it is true: says goodbye to each peer once the matched
    /// receives are complete, and returns whether every peer has all that we sent, or has finished.
    /// `awaited` is called with the peers that do not.
    pub(crate) fn has_flushed(&mut self, mut awaited: impl FnMut(usize)) -> bool {
        self.take_events();
        let requests = &self.core.requests;
        while self.last_receives.pop_if(|id| requests[*id].stage != Stage::Receiving).is_some() {}
        if !self.last_receives.is_empty() {
            return false;
        }
        let mut flushed = true;
        let mut wait_for = |peer| {
            awaited(peer);
            flushed = false;
        };
        // A connection matters if sends wait for it, or if we have aborted it and must say why.
        let connecting = self.peers.connecting.iter().copied();
        connecting
            .filter(|&peer| requests.any_pending_with(peer) || self.peers.is_gone(peer))
            .for_each(&mut wait_for);
        for peer in self.peers.open.clone() {
            if !self.core.book.is_member(peer) {
                if !self.try_to_close(peer) {
                    wait_for(peer);
                }
                continue;
            }
            let Some(channel) = self.peers.activate(peer) else { continue };
            channel.say_goodbye(&mut self.core);
            pause_point();
            let has_all = channel.backlog.is_empty()
                && !self.core.requests.any_pending_with(peer)
                && channel.connection.confirm_delivery(self.core.unexpected.congested(peer));
            if !has_all {
                wait_for(peer);
            }
        }
        flushed
    }

    /// The third step: closes every channel. Fails if a member was lost, and with it perhaps
    /// messages, unless the job is to keep going. If nothing has failed, `check` gets the collective messages that we never received
    /// and those that their receivers never read.
    ///
    /// Dropping the [`Control`] can wait for a peer. So that is left to the caller, outside the lock,
    /// which a hang report needs.
    pub(crate) fn finish(
        &mut self,
        check: impl FnOnce(&[Envelope], &[Envelope]) -> Result<()>,
    ) -> (Result<()>, Option<Control>) {
        // If a message and its receiver's goodbye cross, at least one of them is seen.
        fence(SeqCst);
        for peer in self.peers.open.clone() {
            self.take_last_frames(peer);
        }
        let result = match &self.first_lost {
            Some(error) => Err(error.clone()),
            None if self.knows_failure() => Ok(()),
            None => check(&Vec::from_iter(self.unmatched_collectives()), &self.core.unread),
        };
        self.control.iter().for_each(Control::mark_finished);
        pause_point();
        self.close_all();
        (result, self.control.take())
    }

    /// Fails every pending and later call. On return no peer can touch our buffers.
    pub(crate) fn abandon(&mut self, reason: &str) {
        let error = self.closed.get_or_insert_with(|| Error::Closed(reason.into()));
        self.first_lost.get_or_insert_with(|| error.clone());
        self.close_all();
        self.control = None;
    }

    /// The service thread must outlive this, to report a peer that dies in the middle of a copy.
    fn close_all(&mut self) {
        let error = self.closed.clone().expect("the engine is closed");
        for channel in self.peers.close_all() {
            self.core.counters.add(&channel.connection.counters());
            channel.end_accesses(&mut self.core);
            self.closing.drop_channel(channel);
            pause_point();
        }
        self.deferred.clear();
        // Tasks end by themselves, on the errors that they meet.
        for request in self.core.requests.select(|entry| entry.stage != Stage::Task) {
            self.core.fail(request, error.clone());
        }
        self.core.requests.ready.wake_all();
        self.wake_own_threads();
    }
}
