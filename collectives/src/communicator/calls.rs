//! The entry points of collectives, where callers vouch for their memory.
#![allow(unsafe_code)]

use super::{Communicator, Duplicate, Inner, create::DERIVE, planner::State};
use crate::{
    Algorithm, Blocks, Call, Data, Error, Persistent, Result,
    call::BYTE,
    digest::Digest,
    execute::{CollectiveTask, Route, Run},
};
use bytemuck::Pod;
use ringbell_transport::Request;
use ringbell_typecache::{Datatype, Element};

impl Inner {
    /// # Safety
    /// As for [`Communicator::run`].
    #[inline]
    unsafe fn run(&self, state: &mut State, call: &Call, algorithm: Algorithm) -> Result<()> {
        let State { run, planner, .. } = state;
        let summary = run.binding.bind(call, self.info)?;
        let _span = self.endpoint.span(|| summary.operation.name());
        let named = planner.chooser(self).named(&summary, algorithm)?;
        let digest = Digest::new(call, &summary, named, true, self.family.typed);
        let record = planner.record(self, digest, summary.root);
        let route = planner.route(self, record);
        self.endpoint.with(|worker| route.check_not_revoked(worker))?;
        if self.endpoint.settings().check {
            let mut argument_check = planner.argument_check(self, call, named, true)?;
            argument_check.begin();
            self.endpoint.wait_until(|worker| {
                worker.name_wait(|| summary.operation.name());
                argument_check.advance(worker, route)
            })?;
        }
        if planner.shares_whole(self, &summary, named)
            && let Some(segment) = planner.segment(self, record, named)
            // SAFETY: the caller's promise; and the state's lock keeps other calls out.
            && unsafe { run.binding.run_shared(&self.endpoint, segment, route, &summary)? }
        {
            return Ok(());
        }
        run.name = summary.operation.name();
        let two_level = planner.load(self, run, &summary, named);
        let segment = two_level.then(|| planner.segment(self, record, named)).flatten();
        if let Some(segment) = segment {
            run.allow_sharing(&summary, false);
            // SAFETY: the state's lock keeps other calls out, and the route names this segment.
            run.set_ticket(unsafe { segment.queue.take_ticket() });
        }
        // SAFETY: the caller's promise.
        unsafe { self.run_schedule(run, Route { segment: segment.map(|it| &**it), ..route }) }
    }

    /// # Safety
    /// Its buffers are valid.
    #[inline(never)]
    unsafe fn run_schedule(&self, run: &mut Run, route: Route) -> Result<()> {
        // SAFETY: the caller lends the buffers until this returns.
        unsafe { run.begin() };
        self.endpoint.wait_until(|worker| {
            worker.name_wait(|| run.name);
            run.advance(worker, route)
        })
    }

    /// A non-blocking call that uses the segment takes its place in the queue here.
    fn task(
        &self,
        call: &Call,
        algorithm: Algorithm,
        persistent: bool,
        digest: Option<Digest>,
    ) -> Result<Box<CollectiveTask>> {
        let State { planner, pool, .. } = &mut *self.state.try_lock(&self.endpoint)?;
        let pool = pool.get_or_insert_default();
        let mut task = pool.take().unwrap_or_else(|| CollectiveTask::new(&self.history, pool));
        if let Some(inter) = &self.inter {
            planner.plan_inter(self, &inter.sides, &mut task, call, algorithm, persistent)?;
        } else if planner.plan_task(self, &mut task, call, algorithm, persistent, digest)?
            && !persistent
        {
            // SAFETY: the state's lock keeps other calls out.
            unsafe { take_ticket(&mut task) };
        }
        Ok(task)
    }
}

/// # Safety
/// No other thread is taking a ticket for the task's segment.
unsafe fn take_ticket(task: &mut CollectiveTask) {
    if let Some(segment) = &task.segment {
        // SAFETY: the caller's promise; and the task's route names this segment.
        task.run.set_ticket(unsafe { segment.queue.take_ticket() });
    }
}

/// # Safety
/// The bound buffers must be valid, and left alone, until the task ends.
pub(super) unsafe fn begin(task: &mut CollectiveTask) {
    if let Some(argument_check) = &mut task.argument_check {
        argument_check.begin();
    }
    // SAFETY: the caller's promise.
    unsafe { task.run.begin() };
}

impl Communicator {
    /// Checks and plans a call. Unless it is persistent, later calls may wait for it: spawn it.
    fn task(
        &self,
        call: &Call,
        algorithm: Algorithm,
        persistent: bool,
    ) -> Result<Box<CollectiveTask>> {
        self.task_with(call, algorithm, persistent, None)
    }

    /// As [`Self::task`]. A call that is a step of another has the `digest` of that one.
    pub(super) fn task_with(
        &self,
        call: &Call,
        algorithm: Algorithm,
        persistent: bool,
        digest: Option<Digest>,
    ) -> Result<Box<CollectiveTask>> {
        let before = self.sequence();
        self.0.task(call, algorithm, persistent, digest).inspect_err(|_| self.count_refusal(before))
    }

    /// Returns once every rank has called it.
    pub fn barrier(&self) -> Result<()> {
        // SAFETY: a barrier has no buffers.
        unsafe { self.run(&Call::Barrier, Algorithm::Tuned) }
    }

    /// Returns every rank's value, in rank order. Collective.
    #[doc(hidden)]
    pub fn allgather_value<T: Pod>(&self, own: T) -> Result<Vec<T>> {
        let mut all = vec![own; self.size()];
        let call = Call::Allgather { send: None, recv: Blocks::of_items(&mut all) };
        // SAFETY: there is a block for each rank, and any bytes are a valid `T`.
        unsafe { self.run(&call, Algorithm::Tuned)? };
        Ok(all)
    }

    /// Returns the list of `root`, whatever its length. Collective.
    #[doc(hidden)]
    pub fn broadcast_list<T: Pod>(&self, mut list: Vec<T>, root: usize) -> Result<Vec<T>> {
        let broadcast = |bytes: &mut [u8]| {
            let data = Data { base: bytes.as_mut_ptr(), count: bytes.len(), datatype: &BYTE };
            // SAFETY: the call describes the slice.
            unsafe { self.run(&Call::Broadcast { data, root }, Algorithm::Tuned) }
        };
        let mut len = list.len();
        broadcast(bytemuck::bytes_of_mut(&mut len))?;
        list.resize(len, T::zeroed());
        broadcast(bytemuck::cast_slice_mut(&mut list))?;
        Ok(list)
    }

    /// Sends each rank its list, and joins the lists received in the order of their senders.
    pub(crate) fn alltoall_lists<T: Pod>(&self, lists: &[Vec<T>]) -> Result<Vec<T>> {
        let sent_bytes = Vec::from_iter(lists.iter().map(|list| size_of_val(&list[..])));
        assert_eq!(sent_bytes.len(), self.size());
        let mut received_bytes = sent_bytes.clone();
        let call = Call::Alltoall { send: None, recv: Blocks::of_items(&mut received_bytes) };
        // SAFETY: there is one length for each rank.
        unsafe { self.run(&call, Algorithm::Tuned)? };

        let mut sent = lists.concat();
        let mut received =
            vec![T::zeroed(); received_bytes.iter().sum::<usize>().div_ceil(size_of::<T>())];
        let start =
            |next: &mut isize, &bytes| Some(std::mem::replace(next, *next + bytes as isize));
        let starts =
            [&sent_bytes, &received_bytes].map(|all| Vec::from_iter(all.iter().scan(0, start)));
        let blocks = |items: &mut [T], counts, displacements| Blocks::Varying {
            base: items.as_mut_ptr().cast(),
            counts,
            displacements,
            datatype: &BYTE,
        };
        let send = Some(blocks(&mut sent, &sent_bytes, &starts[0]));
        let call =
            Call::Alltoall { send, recv: blocks(&mut received, &received_bytes, &starts[1]) };
        // SAFETY: each array holds its blocks end to end, and any bytes are a valid `T`.
        unsafe { self.run(&call, Algorithm::Tuned)? };
        Ok(received)
    }

    /// Starts a [`dup`](Self::dup). Collective.
    #[doc(hidden)]
    pub fn start_dup(&self) -> Result<(Request, Duplicate)> {
        let mut proposal = vec![self.0.context.propose(), DERIVE];
        let datatype = &Datatype::of(Element::U64);
        let data = Data { base: proposal.as_mut_ptr().cast(), count: 2, datatype };
        let call = Call::Broadcast { data, root: 0 };
        let mut task = self.both().task(&call, Algorithm::Tuned, false)?;
        // SAFETY: the proposal is kept with the task, and left alone until that ends.
        unsafe { begin(&mut task) };
        Ok(Duplicate::spawn(self, task, proposal))
    }

    /// Runs a collective to its end.
    ///
    /// # Safety
    /// The memory that `call` describes must be valid. What is written must overlap nothing else.
    #[doc(hidden)]
    pub unsafe fn run(&self, call: &Call, algorithm: Algorithm) -> Result<()> {
        if self.is_inter() {
            // SAFETY: the caller's promise.
            return unsafe { self.run_as_task(call, algorithm) };
        }
        let (mut state, before) = (self.0.state.try_lock(self.endpoint())?, self.sequence());
        // SAFETY: the caller's promise.
        let result = unsafe { self.0.run(&mut state, call, algorithm) };
        state.run.release();
        drop(state);
        result.inspect_err(|_| self.count_refusal(before))
    }

    /// # Safety
    /// As for [`Self::run`].
    #[inline(never)]
    unsafe fn run_as_task(&self, call: &Call, algorithm: Algorithm) -> Result<()> {
        // SAFETY: the caller lends the buffers until this returns.
        let request = unsafe { self.start(call, algorithm) }?;
        Ok(self.endpoint().wait(request).map(drop)?)
    }

    /// Starts a collective.
    ///
    /// # Safety
    /// As for [`Self::run`], until the request is done.
    #[doc(hidden)]
    pub unsafe fn start(&self, call: &Call, algorithm: Algorithm) -> Result<Request> {
        let mut task = self.task(call, algorithm, false)?;
        // SAFETY: the caller's promise.
        unsafe { begin(&mut task) };
        Ok(self.endpoint().spawn(task))
    }

    /// Plans a collective, to be started many times. All ranks prepare theirs in the same order.
    ///
    /// # Safety
    /// The memory that `call` describes must stay mapped for as long as the result lives.
    #[doc(hidden)]
    pub unsafe fn prepare(&self, call: &Call, algorithm: Algorithm) -> Result<Persistent> {
        Ok(Persistent::new(self.task(call, algorithm, true)?, self.endpoint()))
    }
}

impl Persistent {
    /// # Safety
    /// The call's buffers must be valid, and left alone, until the request is done.
    pub unsafe fn start(&self) -> Result<Request> {
        let mut task = self.pool.take().ok_or(Error::Busy)?;
        match task.starts_before_opening.checked_sub(1) {
            Some(starts) => task.starts_before_opening = starts,
            // SAFETY: the segment is this task's own.
            None => unsafe { take_ticket(&mut task) },
        }
        // SAFETY: the caller's promise.
        unsafe { begin(&mut task) };
        Ok(self.endpoint.spawn(task))
    }
}
