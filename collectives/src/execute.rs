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
    Error, Group, Result,
    schedule::{Schedule, Span, Step},
};
use function::Combiner;
use ringbell_transport::{self as transport, Engine, Envelope, Mode, Pattern, Request};
use ringbell_typecache::RawBuffer;
use std::{ptr::NonNull, sync::Arc};

/// Where the messages of one collective go.
#[derive(Clone, Copy)]
pub(crate) struct Route<'a> {
    pub group: &'a Group,
    pub rank: usize,
    pub context: u64,
    pub tag: i32,
}

impl Route<'_> {
    fn job_rank(&self, peer: u32) -> usize {
        self.group.job_rank(peer as usize).expect("schedules name members")
    }

    fn pattern(&self, peer: u32) -> Pattern {
        Pattern { context: self.context, rank: Some(self.job_rank(peer)), tag: Some(self.tag) }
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
    pub unsafe fn advance(&mut self, engine: &mut Engine, route: Route) -> Option<Result<()>> {
        if self.failure.is_none() {
            // SAFETY: the promise made to `begin`.
            match unsafe { self.proceed(engine, route) } {
                Ok(done) => return done.then_some(Ok(())),
                Err(error) => self.give_up(engine, route, error),
            }
        }
        for transfer in std::mem::take(&mut self.transfers) {
            match engine.is_settled(&transfer.request) {
                true => drop(engine.take(transfer.request)),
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
    fn give_up(&mut self, engine: &mut Engine, route: Route, error: Error) {
        let reason = format!("a collective failed: {error}");
        let open = self.transfers.iter().filter(|t| !engine.is_done(&t.request));
        let steps = open.map(|t| t.step).chain(self.next..self.steps().len());
        let mut peers: Vec<_> = steps.filter_map(|step| self.steps()[step].peer()).collect();
        peers.sort_unstable();
        peers.dedup();
        for transfer in &self.transfers {
            engine.cancel(&transfer.request);
        }
        for peer in peers.into_iter().filter(|&peer| peer != route.rank) {
            engine.let_down(route.job_rank(peer as u32), &reason);
        }
        self.failure = Some(error);
    }

    /// Returns whether the schedule is complete.
    unsafe fn proceed(&mut self, engine: &mut Engine, route: Route) -> Result<bool> {
        while let Some(&step) = self.steps().get(self.next) {
            // SAFETY: the buffers are valid, and the checker proves that no step touches what a
            // transfer under way is using.
            unsafe {
                match step {
                    Step::Wait if !self.collect(engine)? => return Ok(false),
                    Step::Wait => {}
                    Step::Copy { from, into } => self.binding.copy(from, into),
                    Step::Reduce { left, right, into } => {
                        self.binding.reduce(
                            into,
                            self.binding.start(left),
                            self.binding.start(right),
                        )?;
                    }
                    _ => self.start(engine, route, step)?,
                }
            }
            self.next += 1;
        }
        // SAFETY: as above.
        unsafe { self.binding.finish() };
        Ok(true)
    }

    unsafe fn start(&mut self, engine: &mut Engine, route: Route, step: Step) -> Result<()> {
        let binding = &self.binding;
        // SAFETY: the buffers, the combiner and the landing stay until the request is taken.
        let request = unsafe {
            match step {
                Step::Send { from: span, .. } | Step::Receive { into: span, .. }
                    if binding.skips(span) =>
                {
                    return Ok(());
                }
                Step::Send { peer, from } => {
                    let to = Envelope {
                        context: route.context,
                        rank: route.job_rank(peer),
                        tag: route.tag,
                        signature: 0,
                    };
                    engine.start_send(&binding.buffer(from), to, Mode::Standard)?
                }
                Step::Receive { peer, into } => {
                    engine.start_recv(&binding.buffer(into), route.pattern(peer))?
                }
                Step::Combine { peer, with, into, .. } => {
                    self.start_combine(engine, route.pattern(peer), with, into)?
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
        engine: &mut Engine,
        from: Pattern,
        with: Span,
        into: Span,
    ) -> transport::Result<Request> {
        let bytes = self.binding.len(into);
        let Some(kernel) = self.binding.function.streaming_kernel() else {
            let landing = RawBuffer::contiguous(self.landing.reserve(bytes), bytes);
            // SAFETY: the caller's promise.
            return unsafe { engine.start_recv(&landing, from) };
        };
        self.combiner.clear();
        self.combiner.push(Combiner {
            kernel,
            with: self.binding.start(with),
            into: self.binding.start(into),
        });
        // SAFETY: the caller's promise; and a vector's pointer is not null.
        unsafe {
            engine.start_consume(
                NonNull::<Combiner>::new_unchecked(self.combiner.as_mut_ptr()),
                bytes,
                from,
            )
        }
    }

    /// Takes the transfers that have ended. Returns whether that was all of them.
    unsafe fn collect(&mut self, engine: &mut Engine) -> Result<bool> {
        let mut index = 0;
        while let Some(transfer) = self.transfers.get(index) {
            if !engine.is_settled(&transfer.request) {
                index += 1;
                continue;
            }
            let Transfer { request, step } = self.transfers.swap_remove(index);
            let step = self.steps()[step];
            let arrived = match engine.take(request) {
                Err(transport::Error::Truncated { bytes, .. }) => bytes,
                result => result?.bytes,
            };
            if let Step::Receive { peer, into } | Step::Combine { peer, into, .. } = step
                && let due = self.binding.len(into)
                && arrived != due
            {
                return Err(Error::disagreement(format_args!(
                    "rank {peer} sent {arrived} bytes where {due} were due"
                )));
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
