//! The protocol: one rank's state, and the calls that move it on. Nothing here waits for a peer's
//! application.

mod bursts;
mod channel;
mod company;
mod eager;
mod failure;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzz;
mod leave;
mod matching;
mod neighbours;
mod one_sided;
mod peers;
mod progress;
mod raw;
mod receive;
mod rendezvous;
mod requests;
mod requeue;
mod send;
mod shortcut;
mod stall;
mod streams;
mod tasks;
#[cfg(test)]
mod tests;
mod unexpected;
mod validate;
mod waits;

use std::sync::Arc;

pub use one_sided::MemoryRegion;
pub use receive::Message;
pub use requests::Request;
pub use stall::Contexts;
pub use tasks::{Task, TaskId};
pub(crate) use waits::{BlockedOn, BlockedOnCell};

use crate::base::{Counters, Envelope, Error, Result, Status, Timeline};
use crate::connect::Control;
use crate::link::Links;
use crate::memory::{BufferRef, HugePages, WakeUp};
use crate::protocol::matching::{Key, Posted};
use company::Company;
use failure::Failure;
use peers::Peers;
use requests::{Requests, Stage};
use unexpected::{Payload, UnexpectedMessage, UnexpectedMessages};
use waits::Waits;

/// What all channels share.
struct Core {
    rank: usize,
    requests: Requests,
    posted: Posted,
    unexpected: UnexpectedMessages,
    huge_pages: HugePages,
    links: Arc<Links>,
    counters: Counters,
    /// For the description of a buffer.
    scratch: Vec<u8>,
    timeline: Option<Arc<Timeline>>,
    first_failure: Option<Failure>,
    /// The peers have yet to be told of it.
    failure_is_news: bool,
    /// Collective messages to ranks that had finished.
    unread: Vec<Envelope>,
    /// Some if a short send to a rank that has finished succeeds: whether that has been said.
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

    /// Comes once for each message, in the order in which its sender started them.
    #[inline(always)]
    fn note_arrival(&mut self, context: u64, message: Status) {
        self.requests.arrivals += 1;
        if let Some(timeline) = &self.timeline {
            timeline.arrival(context, message.source, message.tag, message.bytes);
        }
    }

    /// Keeps the message that has just arrived, and that no receive has matched.
    fn keep_unexpected(&mut self, envelope: Key, status: Status, payload: Payload) -> u32 {
        let context = envelope.context();
        self.requests.tasks.on_message(context);
        self.unexpected.push(UnexpectedMessage {
            context,
            status,
            payload,
            arrival: self.requests.arrivals,
        })
    }

    fn unpost(&mut self, request: u32) {
        let entry = &self.requests[request];
        if entry.stage == Stage::Posted {
            self.posted.remove(entry.pattern(), request);
        }
    }

    /// Ends a request to which no channel refers any more.
    fn fail(&mut self, request: u32, error: Error) {
        // A receive of a requeued message has ended with the receive that first had it.
        if !self.requests[request].is_done() {
            self.unpost(request);
            self.requests.fail(request, error);
        }
    }
}

/// A rank's side of the protocol, as [`Endpoint::lock`](crate::Endpoint::lock) lends it.
pub struct Worker {
    /// Dropped first, so that no peer can reach a buffer when its owner goes.
    peers: Peers,
    core: Core,
    /// None in a job of one rank, and after leaving.
    control: Option<Control>,
    /// Why this rank starts nothing more.
    closed: Option<Error>,
    /// The receives that were matched when it began to finish.
    last_receives: Vec<u32>,
    /// The first peer that was lost, for which a wildcard receive may be waiting; or why all were.
    casualty: Option<Error>,
    /// Work was done outside the rings since the last turn.
    stirred: bool,
    /// Until the next turn: this rank is blocked, and all the others have finished.
    deserted: bool,
    /// Until the next turn: see [`Worker::is_stalled`].
    stalled: bool,
    contexts: Option<Arc<dyn Contexts>>,
    shortcuts: usize,
    held: bursts::Held,
    company: Company,
    waits: Waits,
}

impl Worker {
    pub(crate) fn new(
        rank: usize,
        size: usize,
        links: Arc<Links>,
        control: Option<Control>,
    ) -> Self {
        let core = Core {
            rank,
            requests: Requests::new(size),
            posted: Posted::default(),
            unexpected: UnexpectedMessages::new(links.settings.unexpected_limit),
            huge_pages: HugePages::new(links.settings.huge_pages),
            links,
            counters: Counters::default(),
            scratch: Vec::new(),
            timeline: None,
            first_failure: None,
            failure_is_news: false,
            unread: Vec::new(),
            warned_of_unreceived: None,
        };
        let peers = Peers::new(size);
        Self {
            peers,
            core,
            control,
            closed: None,
            last_receives: Vec::new(),
            casualty: None,
            stirred: false,
            deserted: false,
            stalled: false,
            contexts: None,
            shortcuts: 0,
            held: bursts::Held::default(),
            company: Company::default(),
            waits: Waits::default(),
        }
    }

    pub(crate) fn counters(&self) -> Counters {
        let mut counters = self.core.counters;
        self.peers.channels().for_each(|channel| counters.add(&channel.connection.counters()));
        counters
    }

    /// Refuses what cannot be started.
    #[inline(always)]
    fn validate(&self, rank: Option<usize>, tag: Option<i32>) -> Result<()> {
        let size = self.peers.len();
        match (rank, tag, &self.closed) {
            (Some(rank), _, _) if rank >= size => Err(Error::Rank { rank, size }),
            (_, Some(tag), _) if tag < 0 => Err(Error::Tag(tag)),
            (_, _, Some(closed)) => Err(closed.clone()),
            _ => Ok(()),
        }
    }

    /// For what completes, or needs a turn, with no frame from a peer: another thread may be asleep.
    fn wake_own_threads(&self) {
        WakeUp(&self.core.links.bell.mapping).ring();
    }

    /// The result, once the request is done.
    #[inline]
    pub fn peek(&self, request: &Request) -> Option<Result<Status>> {
        if request.is_immediate() {
            return Some(Ok(Status::default()));
        }
        let entry = &self.core.requests[request.0];
        entry.is_done().then(|| entry.result())
    }

    /// Whether the request has a result. To block on it, ask [`Worker::test`].
    #[inline]
    pub fn is_done(&self, request: &Request) -> bool {
        request.is_immediate() || self.core.requests[request.0].is_done()
    }

    /// Frees a request, which must be done.
    #[inline(always)]
    pub fn take(&mut self, request: Request) -> Result<Status> {
        if request.is_immediate() {
            Ok(Status::default())
        } else {
            self.core.requests.take(request.0)
        }
    }

    /// Like [`Worker::take`], but a message that was cut short is no error: its status shows that.
    #[inline(always)]
    pub fn take_truncated(&mut self, request: Request) -> Result<Status> {
        let id = request.0;
        match self.take(request) {
            Err(Error::Truncated { .. }) => Ok(self.core.requests[id].status()),
            result => result,
        }
    }

    /// Takes the request if it has succeeded. Quicker than asking first.
    #[inline(always)]
    pub fn take_success(&mut self, request: &mut Option<Request>) -> Option<Status> {
        let status = match request.as_ref()? {
            &Request::DONE => Status::default(),
            Request(id) => self.core.requests.take_success(*id)?,
        };
        *request = None;
        Some(status)
    }

    /// Lets a request go on alone. `owner` is dropped once the buffer is no longer needed.
    pub fn detach(&mut self, request: Request, owner: Option<Box<dyn Send>>) {
        let owner = owner.unwrap_or_else(|| Box::new(()));
        if request.is_immediate() {
            self.core.requests.released_owners.push(owner);
        } else {
            self.core.requests.detach(request.0, owner);
        }
        self.drop_released_owners();
    }
}
