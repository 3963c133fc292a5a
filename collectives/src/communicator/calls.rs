//! Takes a call from its description to the executor or to shared memory.

#![allow(unsafe_code)]

use super::{Communicator, Inner};
use crate::{
    Algorithm, Blocks, CacheCounts, Call, Data, Persistent, Result,
    agreement::Agreement,
    algorithms::{Place, Shape},
    board::Access,
    cache::Cache,
    choice::{Chooser, Summary},
    digest::Digest,
    execute::{Job, Pool, Route, Run},
    history::{Record, SEQUENCES},
    machines::Machines,
    schedule::Schedule,
    tree::Trees,
};
use bytemuck::Pod;
use ringbell_transport::Request;
use ringbell_typecache::{Datatype, Element};
use std::sync::Arc;

/// The bound on a communicator's cached schedules, in steps: a few megabytes.
const CACHED_STEPS: usize = 1 << 16;

/// What a communicator keeps between calls.
pub(super) struct State {
    board: Access,
    run: Run,
    planner: Planner,
    pool: Option<Arc<Pool>>,
}

struct Planner {
    /// Empty until the first call.
    machines: Machines,
    trees: Trees,
    schedules: Cache<Shape, Arc<Schedule>>,
    fixed_tag: Option<i32>,
}

impl State {
    /// With a `fixed_tag`, all calls go as messages with that tag.
    pub fn new(fixed_tag: Option<i32>) -> State {
        let planner = Planner {
            machines: Machines::default(),
            trees: Trees::default(),
            schedules: Cache::new(CACHED_STEPS),
            fixed_tag,
        };
        let board = if fixed_tag.is_some() { Access::Closed } else { Access::Wanted };
        State { board, run: Run::default(), planner, pool: None }
    }

    pub fn cache_counts(&self) -> CacheCounts {
        CacheCounts {
            trees: self.planner.trees.0.count(),
            schedules: self.planner.schedules.count(),
        }
    }
}

impl Planner {
    #[inline]
    fn chooser(&mut self, inner: &Inner) -> Chooser<'_> {
        if self.machines.count() == 0 {
            self.machines =
                Machines::new(inner.group.job_ranks().map(|rank| inner.endpoint.machine_of(rank)));
        }
        Chooser {
            size: inner.seat.size,
            machines: &self.machines,
            reproducible: inner.endpoint.settings().reproducible,
            preferred: inner.family.preferred,
        }
    }

    #[inline]
    fn route<'a>(&self, inner: &'a Inner, call: Record) -> Route<'a> {
        let tag = self.fixed_tag.unwrap_or(call.sequence() as i32);
        Route { history: &inner.history, tag, digest: call.digest() }
    }

    fn load(&mut self, inner: &Inner, run: &mut Run, summary: &Summary, named: Algorithm) {
        let shape = self.chooser(inner).shape(summary, named);
        let place = inner.place(&self.machines);
        let schedule = schedule(&mut self.schedules, &mut self.trees, &place, shape);
        run.name = summary.operation.name();
        run.load(schedule, shape.units(place.size, place.machines));
    }

    /// The comparison of calls, in check mode.
    #[cold]
    fn agreement(
        &mut self,
        inner: &Inner,
        call: &Call,
        named: Algorithm,
        blocking: bool,
    ) -> Result<Box<Agreement>> {
        let place = inner.place(&self.machines);
        Agreement::new(call, named, blocking, &place, |shape| {
            schedule(&mut self.schedules, &mut self.trees, &place, shape)
        })
    }

    /// Shares two words by messages, in the middle of another call.
    #[cold]
    fn tell(&mut self, inner: &Inner, route: Route, words: [u64; 2]) -> Result<Vec<[u64; 2]>> {
        let (mut all, mut run) = (vec![words; inner.seat.size], Run::default());
        let summary =
            run.binding.bind(&sharing(&mut all, &Datatype::of(Element::Byte)), inner.seat)?;
        // SAFETY: there is a block for each rank.
        unsafe {
            self.run(
                inner,
                Route { digest: route.digest.for_set_up(), ..route },
                &mut run,
                &summary,
                Algorithm::Tuned,
            )?
        };
        Ok(all)
    }

    /// Runs a bound call as messages.
    #[inline(never)]
    unsafe fn run(
        &mut self,
        inner: &Inner,
        route: Route,
        run: &mut Run,
        summary: &Summary,
        named: Algorithm,
    ) -> Result<()> {
        self.load(inner, run, summary, named);
        // SAFETY: the caller lends the buffers until this returns.
        unsafe {
            run.begin();
            inner.endpoint.wait_until(|worker| {
                worker.name_wait(|| run.name);
                run.advance(worker, route)
            })
        }
    }
}

fn schedule(
    cache: &mut Cache<Shape, Arc<Schedule>>,
    trees: &mut Trees,
    place: &Place,
    shape: Shape,
) -> Arc<Schedule> {
    cache.get(shape, || {
        let schedule = shape.build(place, trees);
        let weight = schedule.steps.len() + 1;
        (Arc::new(schedule), weight)
    })
}

impl Inner {
    fn place<'a>(&'a self, machines: &'a Machines) -> Place<'a> {
        Place {
            size: self.seat.size,
            rank: self.seat.rank,
            machines,
            topology: self.topology.as_ref(),
        }
    }

    /// Gives a call its sequence number.
    #[inline(always)]
    fn record(&self, board: &Access, digest: Digest, root: usize) -> Record {
        let record = self.history.record(digest, root);
        if let Access::Open(board) = board {
            board.log(record);
        }
        record
    }

    #[inline]
    unsafe fn run(&self, state: &mut State, call: &Call, algorithm: Algorithm) -> Result<()> {
        let State { board, run, planner, .. } = state;
        let summary = run.binding.bind(call, self.seat)?;
        let _span = self.endpoint.span(|| summary.operation.name());
        let chooser = planner.chooser(self);
        let named = chooser.named(&summary, algorithm, true)?;
        let insists = named == Algorithm::SharedMemory;
        let shares_memory = (insists || named == Algorithm::Tuned)
            && self.seat.size > 1
            && chooser.allows_shared_memory(&summary);
        let digest = Digest::new(call, &summary, named, true, self.family.typed);
        let record = self.record(board, digest, summary.root);
        if self.endpoint.settings().check {
            let route = planner.route(self, record);
            let mut agreement = planner.agreement(self, call, named, true)?;
            agreement.begin();
            self.endpoint.wait_until(|worker| {
                worker.name_wait(|| summary.operation.name());
                agreement.advance(worker, route)
            })?;
        }
        if shares_memory && board.is_due(record.sequence(), insists) {
            *board = Access::Closed;
            *board = Access::open(&self.endpoint, &self.history, &mut |words| {
                planner.tell(self, planner.route(self, record), words)
            })?;
            if let Access::Open(board) = board {
                board.log(record);
            }
        }
        // SAFETY: the caller's promise.
        unsafe {
            match board {
                Access::Open(open) if shares_memory => {
                    let result = open.run(&self.endpoint, &summary, record, &mut run.binding);
                    result.inspect_err(|_| *board = Access::Closed)
                }
                _ => planner.run(self, planner.route(self, record), run, &summary, named),
            }
        }
    }

    fn job(&self, call: &Call, algorithm: Algorithm, persistent: bool) -> Result<Box<Job>> {
        let State { board, planner, pool, .. } = &mut *self.state.enter(&self.endpoint)?;
        let pool = pool.get_or_insert_default();
        let new = || Job::new(&self.history, pool);
        let mut job = pool.take().unwrap_or_else(new);
        let summary = job.run.binding.bind(call, self.seat)?;
        let named = planner.chooser(self).named(&summary, algorithm, false)?;
        if self.endpoint.settings().check {
            job.agreement = Some(planner.agreement(self, call, named, false)?);
        }
        planner.load(self, &mut job.run, &summary, named);
        job.digest = Digest::new(call, &summary, named, false, self.family.typed);
        let sequence = self.record(board, job.digest, summary.root).sequence();
        job.tag = (sequence + if persistent { SEQUENCES } else { 0 }) as i32;
        Ok(job)
    }
}

/// An allgather in place, of one value from each rank.
fn sharing<'a, T: Pod>(all: &mut [T], datatype: &'a Datatype) -> Call<'a> {
    let first = Data { base: all.as_mut_ptr().cast(), count: size_of::<T>(), datatype };
    Call::Allgather { send: None, recv: Blocks::Even(first) }
}

impl Communicator {
    /// Returns once every rank has called it.
    pub fn barrier(&self) -> Result<()> {
        // SAFETY: a barrier has no buffers.
        unsafe { self.run(&Call::Barrier, Algorithm::Tuned) }
    }

    /// Returns every rank's value, in rank order. Collective.
    #[doc(hidden)]
    pub fn allgather_value<T: Pod>(&self, own: T) -> Result<Vec<T>> {
        let mut all = vec![own; self.size()];
        // SAFETY: there is a block for each rank, and any bytes are a valid `T`.
        unsafe { self.run(&sharing(&mut all, &Datatype::of(Element::Byte)), Algorithm::Tuned)? };
        Ok(all)
    }

    /// The sequence number of the last collective, for [`Self::count_refusal`].
    #[doc(hidden)]
    #[inline]
    pub fn sequence(&self) -> u32 {
        self.0.history.sequence()
    }

    /// Call it when a collective has failed, with the [`Self::sequence`] from before. A call that was
    /// refused counts too: peers may have made it, and their messages must not reach the next.
    #[doc(hidden)]
    #[cold]
    pub fn count_refusal(&self, before: u32) {
        if let Ok(state) = self.0.state.enter(self.endpoint())
            && self.sequence() == before
        {
            let call = self.0.record(&state.board, Digest::REFUSED, 0);
            crate::enter(&self.0.history.refused).insert(call.sequence());
        }
    }

    /// Runs a collective to its end.
    ///
    /// # Safety
    /// The memory that `call` describes must be valid. What is written must overlap nothing else.
    #[doc(hidden)]
    pub unsafe fn run(&self, call: &Call, algorithm: Algorithm) -> Result<()> {
        let (mut state, before) = (self.0.state.enter(self.endpoint())?, self.sequence());
        // SAFETY: the caller's promise.
        let result = unsafe { self.0.run(&mut state, call, algorithm) };
        state.run.release();
        drop(state);
        result.inspect_err(|_| self.count_refusal(before))
    }

    pub(super) fn job(
        &self,
        call: &Call,
        algorithm: Algorithm,
        persistent: bool,
    ) -> Result<Box<Job>> {
        let before = self.sequence();
        self.0.job(call, algorithm, persistent).inspect_err(|_| self.count_refusal(before))
    }

    /// Starts a collective.
    ///
    /// # Safety
    /// As for [`Self::run`], until the request is done.
    #[doc(hidden)]
    pub unsafe fn start(&self, call: &Call, algorithm: Algorithm) -> Result<Request> {
        let job = self.job(call, algorithm, false)?;
        // SAFETY: the caller's promise.
        Ok(unsafe { job.spawn(self.endpoint()) })
    }

    /// Plans a collective, to be started many times. All ranks prepare theirs in the same order.
    ///
    /// # Safety
    /// The memory that `call` describes must stay mapped for as long as the result lives.
    #[doc(hidden)]
    pub unsafe fn prepare(&self, call: &Call, algorithm: Algorithm) -> Result<Persistent> {
        Ok(Persistent::new(self.job(call, algorithm, true)?, self.endpoint()))
    }
}
