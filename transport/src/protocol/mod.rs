//! The protocol: peers, requests, matching, eager and rendezvous messages, and remote access.
//!
//! [`Engine`] is a state machine. It has no thread and no clock, and never waits for a peer's
//! application. A message starts in `send.rs` or `receive.rs`, and moves on in `poll.rs`.

mod channel;
mod close;
mod connect;
mod eager;
mod failure;
mod fast_path;
mod foreign;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzz;
mod inspect;
mod matching;
mod others;
mod peers;
mod poll;
mod ready;
mod receive;
mod remote;
mod rendezvous;
mod requests;
mod requeue;
mod revoke;
mod send;
mod stall;
#[cfg(test)]
mod tests;
mod unexpected;
mod validate;

use std::sync::Arc;

pub(crate) use failure::Announcement;
pub(crate) use inspect::{ClosingPeer, Item};
pub(crate) use ready::ReadyQueue;
pub use ready::TaskId;
pub use receive::Message;
pub use remote::RegionKey;
pub(crate) use remote::{Action, Notification, RemoteAccess};
pub use requests::Request;

use crate::base::{Counters, Envelope, Error, Result, Status, Timeline};
use crate::connect::{AddressBook, Control, Lease};
use crate::link::Links;
use crate::memory::BufferRef;
use failure::{Failures, FirstFailure};
use matching::{Key, Posted};
use others::Origins;
use peers::Peers;
use remote::Regions;
pub(crate) use requests::Requests;
use requests::Stage;
use revoke::Revoked;
use unexpected::{Payload, UnexpectedMessage, UnexpectedMessages};

/// The state that all channels share. It is apart from [`Peers`] so that a channel can borrow it.
struct Core {
    own_id: usize,
    /// Dropped before `requests`, which may own the memory of a withdrawn region.
    regions: Regions,
    requests: Requests,
    /// The application has finished, so no remote access is started or served.
    is_finishing: bool,
    posted: Posted,
    unexpected: UnexpectedMessages,
    links: Arc<Links>,
    book: Arc<AddressBook>,
    counters: Counters,
    /// Space for the description of a buffer in an RTS or a CTS.
    scratch: Vec<u8>,
    timeline: Option<Arc<Timeline>>,
    revoked: Revoked,
    first_failure: Option<FirstFailure>,
    /// The other members have yet to be told of `first_failure`.
    failure_is_unsent: bool,
    /// Collective messages that their receivers had not read when they finished.
    unread: Vec<Envelope>,
    /// Set if a short send to a peer that has finished succeeds: whether the user has been warned.
    warned_of_unreceived: Option<bool>,
}

impl Core {
    /// Gives a receive its message, and returns its buffer.
    #[inline(always)]
    fn matched(&mut self, receive: u32, message: Status) -> BufferRef<'_> {
        let buffer = self.requests.matched(receive, message).buffer.get();
        self.counters.messages_received += 1;
        self.counters.bytes_received += message.bytes.min(buffer.len()) as u64;
        buffer
    }

    /// Called once for each message, in the order in which its sender started them.
    #[inline(always)]
    fn note_arrival(&mut self, context: u64, message: Status) {
        self.requests.arrivals += 1;
        if let Some(timeline) = &self.timeline {
            timeline.arrival(context, message.source, message.tag, message.bytes);
        }
    }

    /// Queues the message that has just arrived, and that no receive has matched.
    fn keep_unexpected(&mut self, envelope: Key, status: Status, payload: Payload) -> u32 {
        let (context, arrival) = (envelope.context(), self.requests.arrivals);
        self.requests.ready.on_message(context, status.source);
        self.revoked.has_arrivals |= self.revoked.discards(context, Some(status.tag));
        self.unexpected.push(UnexpectedMessage { context, status, payload, arrival })
    }

    fn unpost(&mut self, request: u32) {
        let entry = &self.requests[request];
        if entry.stage == Stage::Posted {
            self.posted.remove(entry.pattern(), request);
        }
    }

    /// Fails a request. No channel may refer to it any more.
    fn fail(&mut self, request: u32, error: Error) {
        // A receive of a requeued message fails with the receive that first had it, so it may be done.
        if !self.requests[request].is_done() {
            self.unpost(request);
            self.requests.fail(request, error);
        }
    }
}

/// One endpoint's side of the protocol.
pub(crate) struct Engine {
    /// Dropped first, so that no peer can reach a buffer when its owner is dropped.
    peers: Peers,
    core: Core,
    /// None if there can be no peers, and after closing.
    control: Option<Control>,
    /// Why nothing more may be started.
    closed: Option<Error>,
    /// The receives that had matched a message when closing began.
    last_receives: Vec<u32>,
    /// What finishing fails with: the first member that was lost, unless the job is to keep going.
    first_lost: Option<Error>,
    failures: Failures,
    /// Something has happened outside the rings since the last poll.
    progressed: bool,
    /// Until the next poll: nobody is left who could match a wildcard receive.
    no_senders: bool,
    /// Receives in a row that have tried the fast path.
    fast_receives: usize,
    /// The peers whose last frames wait for a flush, to share it with the next.
    deferred: Vec<usize>,
    closing: ClosingPeer,
    origins: Origins,
    /// By peer: the connections to other jobs that nothing uses, until they have closed.
    released: foldhash::HashMap<usize, Arc<Lease>>,
}

impl Engine {
    pub(crate) fn new(
        links: Arc<Links>,
        book: Arc<AddressBook>,
        control: Option<Control>,
        timeline: Option<Arc<Timeline>>,
    ) -> Self {
        let core = Core {
            own_id: book.own_id,
            regions: Regions::default(),
            requests: Requests::default(),
            is_finishing: false,
            posted: Posted::default(),
            unexpected: UnexpectedMessages::new(&links.settings, book.members),
            links,
            book,
            counters: Counters::default(),
            scratch: Vec::new(),
            timeline,
            revoked: Revoked::default(),
            first_failure: None,
            failure_is_unsent: false,
            unread: Vec::new(),
            warned_of_unreceived: None,
        };
        let mut engine = Self {
            peers: Peers::default(),
            core,
            control,
            closed: None,
            last_receives: Vec::new(),
            first_lost: None,
            failures: Failures::default(),
            progressed: false,
            no_senders: false,
            fast_receives: 0,
            deferred: Vec::new(),
            closing: ClosingPeer::default(),
            origins: Origins::default(),
            released: Default::default(),
        };
        engine.grow_to(engine.core.book.members);
        engine
    }

    #[inline(always)]
    pub(crate) fn requests(&self) -> &Requests {
        &self.core.requests
    }

    #[inline(always)]
    pub(crate) fn requests_mut(&mut self) -> &mut Requests {
        &mut self.core.requests
    }

    #[inline(always)]
    pub(crate) fn timeline(&self) -> Option<&Timeline> {
        self.core.timeline.as_deref()
    }

    /// Refuses an operation with a bad peer or tag, and any operation after closing.
    #[inline(always)]
    fn validate(&self, peer: Option<usize>, tag: Option<i32>) -> Result<()> {
        let size = self.peers.len();
        match (peer, tag, &self.closed) {
            (Some(rank), _, _) if rank >= size => Err(Error::Rank { rank, size }),
            (_, Some(tag), _) if tag < 0 => Err(Error::Tag(tag)),
            (_, _, Some(closed)) => Err(closed.clone()),
            _ => Ok(()),
        }
    }

    /// Wakes this endpoint's sleeping threads, which no peer would wake for a local change.
    pub(crate) fn wake_own_threads(&self) {
        self.core.links.wake_up().wake();
    }
}
