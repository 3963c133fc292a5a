//! The one executor, behind blocking, non-blocking and persistent collectives.

#![allow(unsafe_code)]

mod binding;
mod function;
mod job;
mod side;

pub(crate) use binding::{Binding, Seat};
pub(crate) use function::Function;
pub use job::Persistent;
pub(crate) use job::{Job, Pool};
pub(crate) use side::Bytes;

use crate::{
    Error, Result,
    digest::Digest,
    history::History,
    schedule::{Schedule, Span, Step},
};
use function::Combiner;
use ringbell_transport::{self as transport, Envelope, Mode, Pattern, Request, Status, Worker};
use ringbell_typecache::RawBuffer;
use std::{ptr::NonNull, sync::Arc};

/// Where the messages of one collective go.
#[derive(Clone, Copy)]
pub(crate) struct Route<'a> {
    pub history: &'a History,
    pub tag: i32,
    pub digest: Digest,
}

impl Route<'_> {
    fn envelope(&self, peer: u32) -> Envelope {
        let History { group, context, .. } = self.history;
        let rank = group.job_rank(peer as usize).expect("schedules name members");
        Envelope { context: *context, rank, tag: self.tag, signature: self.digest.0 }
    }

    fn pattern(&self, peer: u32) -> Pattern {
        let Envelope { context, rank, tag, .. } = self.envelope(peer);
        Pattern { context, rank: Some(rank), tag: Some(tag) }
    }

    /// Checks that a message is of this very call, and of the length that is due.
    #[inline]
    fn check(&self, peer: u32, message: Status, due: usize) -> Result<()> {
        let (mine, theirs, peer) = (self.digest, Digest(message.signature), peer as usize);
        match (message.bytes == due, mine.matches(theirs)) {
            (true, true) => Ok(()),
            (false, _) if mine.is_like(theirs) => {
                Err(Error::wrong_length(peer, message.bytes, self.history.rank, due))
            }
            _ => Err(self.history.disagreement(self.tag as u32, Some(mine), peer, theirs)),
        }
    }
}

struct Transfer {
    request: Request,
    step: usize,
}

/// A schedule at work on a call's buffers. Used again and again, it allocates nothing.
#[derive(Default)]
pub(crate) struct Run {
    pub binding: Binding,
    /// Of the operation, for the hang report and the timeline.
    pub name: &'static str,
    schedule: Option<Arc<Schedule>>,
    next: usize,
    transfers: Vec<Transfer>,
    failure: Option<Error>,
    /// At most one, since a round has at most one `Combine`. The engine points into it.
    combiner: Vec<Combiner>,
    /// Takes an operand that cannot be combined as it arrives.
    landing: Bytes,
}

// SAFETY: its pointers are to its own buffers, and to those that the caller lent to the collective,
// whichever thread drives it.
unsafe impl Send for Run {}

impl Run {
    /// `units` is the number of parts that the schedule cuts a vector into.
    pub fn load(&mut self, schedule: Arc<Schedule>, units: usize) {
        self.binding.lay_out(&schedule, units);
        self.schedule = Some(schedule);
    }

    /// # Safety
    /// The bound buffers must be valid, and left alone, until `advance` returns a result.
    pub unsafe fn begin(&mut self) {
        self.next = 0;
        // SAFETY: the caller's promise.
        unsafe { self.binding.begin() };
    }

    /// Does what can be done without waiting. Once there is a result, no peer can touch the buffers.
    ///
    /// # Safety
    /// [`Self::begin`] must have been called since the last result.
    pub unsafe fn advance(&mut self, worker: &mut Worker, route: Route) -> Option<Result<()>> {
        if self.failure.is_none() {
            // SAFETY: the promise made to `begin`.
            match unsafe { self.proceed(worker, route) } {
                Ok(done) => return done.then_some(Ok(())),
                Err(error) => self.give_up(worker, route, error),
            }
        }
        for transfer in std::mem::take(&mut self.transfers) {
            match worker.test(&transfer.request) {
                true => drop(worker.take(transfer.request)),
                false => self.transfers.push(transfer),
            }
        }
        self.failure.take_if(|_| self.transfers.is_empty()).map(Err)
    }

    fn steps(&self) -> &[Step] {
        self.schedule.as_ref().map_or(&[], |schedule| &schedule.steps)
    }

    /// Cuts off the peers that still count on this rank. They fail in turn, and so nobody hangs.
    #[cold]
    fn give_up(&mut self, worker: &mut Worker, route: Route, error: Error) {
        let open = self.transfers.iter().filter(|t| !worker.is_done(&t.request));
        let steps = open.map(|t| t.step).chain(self.next..self.steps().len());
        let mut peers: Vec<_> = steps.filter_map(|step| self.steps()[step].peer()).collect();
        peers.sort_unstable();
        peers.dedup();
        for transfer in &self.transfers {
            worker.cancel(&transfer.request);
        }
        let peers = peers.into_iter().map(|peer| route.envelope(peer as u32).rank);
        self.failure = Some(route.history.abort(worker, peers, error));
    }

    /// Tells the peers that this rank waits for, and looks for a disagreement behind the wait.
    #[cold]
    fn check_stall(&self, worker: &mut Worker, route: Route) -> Result<()> {
        for peer in self.transfers.iter().filter_map(|transfer| self.steps()[transfer.step].peer())
        {
            worker.report_blocked(route.envelope(peer as u32));
        }
        route.history.find_disagreement(worker, None).map_or(Ok(()), Err)
    }

    /// Returns whether the schedule is complete.
    unsafe fn proceed(&mut self, worker: &mut Worker, route: Route) -> Result<bool> {
        while let Some(&step) = self.steps().get(self.next) {
            // SAFETY: the buffers are valid, and the checker proves that no step touches what a
            // transfer under way is using.
            unsafe {
                match step {
                    Step::Wait if !self.collect(worker, route)? => {
                        if worker.is_stalled() {
                            self.check_stall(worker, route)?;
                        }
                        return Ok(false);
                    }
                    Step::Wait => {}
                    Step::Copy { from, into } => self.binding.copy(from, into),
                    Step::Reduce { left, right, into } => {
                        self.binding.reduce(
                            into,
                            self.binding.start(left),
                            self.binding.start(right),
                        )?;
                    }
                    _ => self.start(worker, route, step)?,
                }
            }
            self.next += 1;
        }
        // SAFETY: as above.
        unsafe { self.binding.finish() };
        Ok(true)
    }

    unsafe fn start(&mut self, worker: &mut Worker, route: Route, step: Step) -> Result<()> {
        let binding = &self.binding;
        // SAFETY: the buffers, the combiner and the landing stay until the request is taken.
        let request = unsafe {
            match step {
                Step::Send { from: span, .. } | Step::Receive { into: span, .. }
                    if binding.skips(span) =>
                {
                    return Ok(());
                }
                Step::Send { peer, from } => worker.start_send(
                    &binding.buffer(from),
                    route.envelope(peer),
                    Mode::Standard,
                )?,
                Step::Receive { peer, into } => {
                    worker.start_recv(&binding.buffer(into), route.pattern(peer))?
                }
                Step::Combine { peer, with, into, .. } => {
                    self.start_combine(worker, route.pattern(peer), with, into)?
                }
                _ => unreachable!("not a transfer"),
            }
        };
        if !request.is_immediate() {
            self.transfers.push(Transfer { request, step: self.next });
        }
        Ok(())
    }

    unsafe fn start_combine(
        &mut self,
        worker: &mut Worker,
        from: Pattern,
        with: Span,
        into: Span,
    ) -> transport::Result<Request> {
        let bytes = self.binding.len(into);
        let Some(kernel) = self.binding.function.streaming_kernel() else {
            let landing = RawBuffer::contiguous(self.landing.reserve(bytes), bytes);
            // SAFETY: the caller's promise.
            return unsafe { worker.start_recv(&landing, from) };
        };
        self.combiner.clear();
        self.combiner.push(Combiner {
            kernel,
            with: self.binding.start(with),
            into: self.binding.start(into),
        });
        // SAFETY: the caller's promise; and a vector's pointer is not null.
        unsafe {
            worker.start_consume(
                NonNull::<Combiner>::new_unchecked(self.combiner.as_mut_ptr()),
                bytes,
                from,
            )
        }
    }

    /// Takes the transfers that have ended. Returns whether that was all of them.
    unsafe fn collect(&mut self, worker: &mut Worker, route: Route) -> Result<bool> {
        let mut index = 0;
        while let Some(transfer) = self.transfers.get(index) {
            if !worker.test(&transfer.request) {
                index += 1;
                continue;
            }
            let Transfer { request, step } = self.transfers.swap_remove(index);
            let step = self.steps()[step];
            let message = worker.take_truncated(request)?;
            if let Step::Receive { peer, into } | Step::Combine { peer, into, .. } = step {
                route.check(peer, message, self.binding.len(into))?;
            }
            if let Step::Combine { with, into, peer_first, .. } = step
                && self.binding.function.streaming_kernel().is_none()
            {
                let (theirs, mine) = (self.landing.start(), self.binding.start(with));
                let (left, right) = if peer_first { (theirs, mine) } else { (mine, theirs) };
                // SAFETY: the step's spans are its own until the end of the round.
                unsafe { self.binding.reduce(into, left, right)? };
            }
        }
        Ok(self.transfers.is_empty())
    }

    /// Lets go of the call's datatypes and function, and of scratch memory that is too big to keep.
    #[inline]
    pub fn release(&mut self) {
        self.binding.release();
        self.landing.trim();
    }
}
