//! Exchanges among the ranks of one machine, through a segment that they all map.
//!
//! All ranks go through the same numbered *rounds*. In a round a rank may publish data in a slot,
//! and read what its peers have published; then it marks the round as finished. So a short
//! exchange is one round, in which no rank forwards anything and each needs a core only once.
//!
//! Rounds have no tags, so calls use a segment one at a time, in the order in which they were made.
//! That order is the same on all ranks, and no call needs a later one to end. Persistent calls have
//! no such order, so each has a segment of its own.
//!
//! Reductions combine in the canonical order, so their bits are those that messages would give.

mod call_log;
mod direct;
mod driver;
mod exchange;
mod layout;
mod open;
mod queue;
mod reduce;
mod rounds;
mod varying;

pub(crate) use call_log::CallLog;
pub(crate) use driver::{Driver, Stop};
pub(crate) use exchange::{CHUNK_BYTES, Exchange, SHARED_REDUCTION_BYTES};
pub(crate) use layout::PAYLOAD_BYTES;
pub(crate) use queue::Ticket;

use crate::{
    Error, Result,
    execute::{Bytes, Route},
    history::{History, Record},
};
use open::Opening;
use queue::Queue;
use reduce::{GRAIN, Reduction};
use ringbell_transport::Worker;
use rounds::Rounds;
use std::sync::{Arc, OnceLock};

/// A segment costs about as much to open as it saves in this many calls.
pub(crate) const CALLS_BEFORE_OPENING: u32 = 8;
/// A slot must hold a grain for each peer.
pub(crate) const MAX_RANKS: usize = PAYLOAD_BYTES / GRAIN + 1;

/// The ranks that share a segment.
#[derive(Clone)]
pub(crate) struct Members {
    pub history: Arc<History>,
    /// Their ranks in the communicator, in order.
    pub ranks: Arc<[usize]>,
    /// This rank's index in `ranks`.
    pub own: usize,
    pub oversubscribed: bool,
    /// The segment serves one persistent call, and not the whole communicator.
    pub persistent: bool,
}

impl Members {
    fn job_ranks(&self) -> impl Iterator<Item = usize> {
        self.ranks.iter().filter_map(|&rank| self.history.group.job_rank(rank))
    }
}

/// A segment, and the calls that wait for it. The first of them opens it.
pub(crate) struct SharedSegment {
    members: Members,
    pub queue: Queue<State>,
    /// Set when the opening ends: to `None` if some rank could not map the segment.
    log: OnceLock<Option<Arc<CallLog>>>,
}

/// It is the same on all members, until one fails.
pub(crate) enum State {
    Unopened,
    Opening(Box<Opening>),
    Open(Box<OpenSegment>),
    Unavailable,
    Failed(Error),
}

pub(crate) struct OpenSegment {
    rounds: Rounds,
    reduction: Reduction,
    /// Holds what is read from peers, or is on its way to them.
    spare: Bytes,
    /// Every rank can read and write every other's memory.
    direct: bool,
}

impl SharedSegment {
    /// Allocates and sends nothing yet. `None` if the members are too few or too many.
    pub fn new(members: Members) -> Option<Arc<SharedSegment>> {
        let (queue, log) = (Queue::new(State::Unopened), OnceLock::new());
        (2..=MAX_RANKS)
            .contains(&members.ranks.len())
            .then(|| Arc::new(SharedSegment { members, queue, log }))
    }

    /// Whether the opening has succeeded, if it has ended.
    #[inline]
    pub fn has_opened(&self) -> Option<bool> {
        self.log.get().map(Option::is_some)
    }

    /// Logs a call where the peers can see it, also one that does not use the segment.
    #[inline]
    pub fn log(&self, call: Record) {
        if let Some(Some(log)) = self.log.get() {
            log.record(call);
        }
    }

    /// The segment, if it is open and no earlier call needs it.
    #[inline(always)]
    pub fn get<'a>(&'a self, ticket: &'a mut Ticket) -> Option<&'a mut OpenSegment> {
        match self.queue.get(ticket)? {
            State::Open(open) => Some(open),
            _ => None,
        }
    }

    /// Gives a result once the earlier calls have left, and the segment is open or unavailable.
    pub fn enter(
        &self,
        ticket: &mut Ticket,
        worker: &mut Worker,
        route: Route,
    ) -> Option<Result<()>> {
        let state = self.queue.poll(ticket, worker)?;
        loop {
            *state = match state {
                State::Open(_) | State::Unavailable => return Some(Ok(())),
                State::Failed(error) => return Some(Err(error.clone())),
                State::Unopened => {
                    Opening::begin(&self.members, worker).map_or_else(State::Failed, State::Opening)
                }
                State::Opening(opening) => match opening.advance(&self.members, worker, route)? {
                    Ok(open) => {
                        self.log.get_or_init(|| open.as_ref().map(|it| it.rounds.log.clone()));
                        self.log(route.record());
                        open.map_or(State::Unavailable, State::Open)
                    }
                    Err(error) => State::Failed(error),
                },
            };
        }
    }

    /// [`History::fail_call`] for a call that has the segment, whose rounds are then out of step.
    #[cold]
    pub fn fail_call(
        &self,
        ticket: &mut Ticket,
        worker: &mut Worker,
        tag: i32,
        error: Error,
    ) -> Error {
        let error = self.members.history.fail_call(worker, tag, error);
        if let Some(state) = self.queue.get(ticket) {
            *state = State::Failed(error.clone());
        }
        error
    }
}
