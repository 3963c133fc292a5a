//! Carries out the steps of a schedule as sends, receives, reductions, copies, and exchanges
//! through the shared segment.
#![allow(unsafe_code)]

use super::{Binding, Bytes, RankInfo, memory::Combiner, sharing::Sharing};
use crate::{
    Algorithm, Blocks, Call, Error, Result,
    algorithms::Shape,
    choice::Summary,
    digest::Digest,
    history::{History, Record, SEQUENCES},
    schedule::{Schedule, Span, Step},
    shared_segment::{SharedSegment, Ticket},
};
use bytemuck::Pod;
use ringbell_transport::{self as transport, Envelope, Mode, Pattern, Request, Status, Worker};
use ringbell_typecache::RawBuffer;
use std::{ptr::NonNull, sync::Arc};

/// Where the messages of one collective go.
#[derive(Clone, Copy)]
pub(crate) struct Route<'a> {
    pub history: &'a History,
    pub tag: i32,
    pub digest: Digest,
    /// The segment for which the run has a ticket, if it has one.
    pub segment: Option<&'a SharedSegment>,
}

impl Route<'_> {
    #[inline]
    pub fn record(&self) -> Record {
        Record::new(self.tag as u32 % SEQUENCES, self.digest)
    }

    #[inline(always)]
    pub fn check_not_revoked(&self, worker: &Worker) -> transport::Result<()> {
        worker.check_not_revoked(self.history.context, self.tag)
    }

    fn envelope(&self, peer: u32) -> Envelope {
        let History { group, context, .. } = self.history;
        let rank = group.job_rank(peer as usize).expect("schedules name members");
        Envelope { context: *context, rank, tag: self.tag, signature: self.digest.0 }
    }

    fn pattern(&self, peer: u32) -> Pattern {
        let Envelope { context, rank, tag, .. } = self.envelope(peer);
        Pattern { context, rank: Some(rank), tag: Some(tag) }
    }

    /// Checks that a message belongs to this call, and has the expected length.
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

/// A schedule being carried out on a call's buffers. When it is reused, it allocates nothing.
#[derive(Default)]
pub(crate) struct Run {
    pub binding: Binding,
    /// The operation's name, for the hang report and the timeline.
    pub name: &'static str,
    pub(super) sharing: Sharing,
    /// None if the shared segment is known to take the whole call.
    schedule: Option<Arc<Schedule>>,
    is_running: bool,
    next: usize,
    transfers: Vec<Transfer>,
    failure: Option<Error>,
    /// At most one, since a round has at most one `Combine`. On the heap, since the receive points
    /// to it while the run may move.
    combiner: Vec<Combiner>,
    /// Where an operand is received that is not reduced as it arrives: its result's place, or `staging`.
    operand: Option<*mut u8>,
    staging: Bytes,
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

    /// Has the shared segment take the whole call, or only the schedule's `Share` steps. It comes
    /// after [`Self::load`], which a whole call needs only if the segment may prove unavailable.
    pub fn allow_sharing(&mut self, call: &Summary, whole: bool) {
        (self.sharing.call, self.sharing.is_whole) = (*call, whole);
        if !(whole && call.has_varying_blocks()) {
            self.binding.lay_out_streams();
        }
    }

    /// Has the next run use the route's segment, which the ticket is for.
    pub fn set_ticket(&mut self, ticket: Ticket) {
        self.sharing.set_ticket(ticket);
    }

    /// # Safety
    /// Until `advance` returns a result, the bound buffers stay valid and otherwise unused, and the
    /// run is not bound, loaded or released again.
    pub unsafe fn begin(&mut self) {
        (self.next, self.is_running, self.operand) = (0, true, None);
        // SAFETY: the caller's promise.
        unsafe { self.binding.begin() };
    }

    /// Does what can be done without waiting. Once there is a result, no peer can touch the
    /// buffers.
    pub fn advance(&mut self, worker: &mut Worker, route: Route) -> Option<Result<()>> {
        assert!(self.is_running);
        if self.failure.is_none() {
            // SAFETY: the promise made to `begin`.
            match unsafe { self.proceed(worker, route) } {
                Ok(done) => {
                    return done.then(|| self.end(worker, route)).map(Ok);
                }
                Err(error) => self.fail(worker, route, error),
            }
        }
        for transfer in std::mem::take(&mut self.transfers) {
            match worker.test(&transfer.request) {
                true => drop(worker.take(transfer.request)),
                false => self.transfers.push(transfer),
            }
        }
        if worker.is_stalled() {
            self.awaited(route).for_each(|peer| worker.stop_waiting_for(peer.rank));
        }
        self.transfers.is_empty().then(|| self.end(worker, route))?;
        self.failure.take().map(Err)
    }

    pub(super) fn end(&mut self, worker: &mut Worker, route: Route) {
        self.is_running = false;
        self.sharing.leave(worker, route);
    }

    fn steps(&self) -> &[Step] {
        self.schedule.as_ref().map_or(&[], |schedule| &schedule.steps)
    }

    /// Fails the call on every rank, so that none hangs. Transfers that have matched run to their end.
    #[cold]
    fn fail(&mut self, worker: &mut Worker, route: Route, error: Error) {
        // The ranks are still in step after a user's function has failed in this rank's last round.
        let is_harmless = matches!(error, Error::Reduction(_))
            && !self.sharing.has_ticket()
            && self.transfers.is_empty()
            && self.steps().iter().skip(self.next).all(|step| step.peer().is_none());
        if is_harmless {
            self.failure = Some(error);
            return;
        }
        for transfer in &self.transfers {
            worker.cancel(&transfer.request);
        }
        self.failure = Some(self.sharing.fail_call(worker, route, error));
    }

    /// The peers of the transfers under way.
    fn awaited(&self, route: Route) -> impl Iterator<Item = Envelope> {
        let peers = self.transfers.iter().filter_map(|it| self.steps()[it.step].peer());
        peers.map(move |peer| route.envelope(peer as u32))
    }

    /// Reports a stalled wait to the awaited peers, and looks for a disagreement behind it.
    #[cold]
    fn check_stall(&self, worker: &mut Worker, route: Route) -> Result<()> {
        self.awaited(route).for_each(|peer| worker.report_blocked(peer));
        route.history.find_disagreement(worker, None).map_or(Ok(()), Err)
    }

    /// Returns whether the schedule is complete.
    unsafe fn proceed(&mut self, worker: &mut Worker, route: Route) -> Result<bool> {
        if !self.sharing.enter(worker, route, &self.binding)? {
            return Ok(false);
        }
        route.check_not_revoked(worker)?;
        loop {
            // SAFETY: the buffers are valid, and no transfer is under way during an exchange.
            match unsafe { self.sharing.advance(worker, route, &self.binding)? } {
                Some(replaced) => self.next += replaced,
                None => return Ok(false),
            }
            let Some(&step) = self.steps().get(self.next) else { break };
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
                    Step::Transpose { from, into, rows } => {
                        self.binding.transpose(from, into, rows as usize)
                    }
                    Step::Share(step) => self.sharing.begin_step(route, step, &self.binding),
                    Step::Reduce { left, right, into } => {
                        let [left, right] = [left, right].map(|span| self.binding.start(span));
                        self.binding.reduce(into, left, right)?;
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
        // SAFETY: the buffers, the combiner and the staging stay until the request is taken.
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
        let is_offloaded = from.rank.is_some_and(|peer| worker.offloads(peer, bytes));
        let has_room = self.binding.function.kernel.is_some() && with != into;
        // A longer staging buffer would be mapped and registered anew for each call.
        let streams = !is_offloaded || !has_room && bytes > Bytes::KEPT / 2;
        let Some(kernel) = self.binding.function.streaming_kernel().filter(|_| streams) else {
            let operand =
                if has_room { self.binding.start(into) } else { self.staging.reserve(bytes) };
            self.operand = Some(operand);
            // SAFETY: the caller's promise.
            return unsafe { worker.start_recv(&RawBuffer::contiguous(operand, bytes), from) };
        };
        let [with, into] = [with, into].map(|span| self.binding.start(span));
        self.combiner.clear();
        self.combiner.push(Combiner { kernel, with, into });
        // SAFETY: the caller's promise.
        unsafe { worker.start_consume(NonNull::from(&mut self.combiner[0]), bytes, from) }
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
                && let Some(theirs) = self.operand.take()
            {
                let mine = self.binding.start(with);
                let (left, right) = if peer_first { (theirs, mine) } else { (mine, theirs) };
                // SAFETY: the step's spans are its own until the end of the round.
                unsafe { self.binding.reduce(into, left, right)? };
            }
        }
        Ok(self.transfers.is_empty())
    }

    /// Drops the call's datatypes and function, and scratch memory that is too big to keep.
    #[inline]
    pub fn release(&mut self) {
        self.binding.release();
        self.staging.trim();
        self.schedule = None;
    }
}

/// An alltoall or an allgather in place, by Bruck's algorithm, on one item of its own for each
/// rank.
pub(crate) struct OwnedRun<T> {
    items: Vec<T>,
    run: Run,
}

impl<T: Pod> OwnedRun<T> {
    pub fn new(
        call: fn(Blocks) -> Call,
        info: RankInfo,
        schedule: impl FnOnce(Shape) -> Arc<Schedule>,
    ) -> Result<Self> {
        let (mut items, mut run) = (vec![T::zeroed(); info.size], Run::default());
        let summary = run.binding.bind(&call(Blocks::of_items(&mut items)), info)?;
        let shape = Shape::plain(summary.operation, Algorithm::Bruck);
        run.load(schedule(Shape { in_place: summary.in_place, ..shape }), 1);
        Ok(OwnedRun { items, run })
    }

    pub fn is_running(&self) -> bool {
        self.run.is_running
    }

    pub fn begin(&mut self, items: &[T]) {
        assert!(!self.is_running());
        self.items.copy_from_slice(items);
        // SAFETY: the items are kept with the run, and out of reach until it has a result.
        unsafe { self.run.begin() };
    }

    pub fn advance(&mut self, worker: &mut Worker, route: Route) -> Option<Result<&[T]>> {
        Some(self.run.advance(worker, route)?.map(|()| &self.items[..]))
    }
}
