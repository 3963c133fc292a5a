//! What a communicator keeps between collectives, and how it numbers and plans each call.

use super::{Communicator, Inner};
use crate::{
    Algorithm, CacheCounts, Call, Result,
    algorithms::{Placement, Shape},
    argument_check::ArgumentCheck,
    cache::Cache,
    choice::{Chooser, Summary},
    digest::Digest,
    execute::{CollectiveTask, Pool, RankInfo, Route, Run},
    history::{Record, SEQUENCES},
    machines::Machines,
    schedule::Schedule,
    shared_segment::SegmentState,
    tree::Trees,
};
use std::sync::Arc;

/// The bound on a communicator's cached schedules, in steps: a few megabytes.
const CACHED_STEPS: usize = 1 << 16;

/// What a communicator keeps between calls.
pub(super) struct State {
    pub segment: SegmentState,
    pub run: Run,
    pub planner: Planner,
    pool: Option<Arc<Pool>>,
}

pub(super) struct Planner {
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
        let segment = if fixed_tag.is_some() { SegmentState::Closed } else { SegmentState::Wanted };
        State { segment, run: Run::default(), planner, pool: None }
    }

    pub fn cache_counts(&self) -> CacheCounts {
        let Planner { trees, schedules, .. } = &self.planner;
        CacheCounts { trees: trees.count(), schedules: schedules.count() }
    }
}

impl Planner {
    #[inline]
    pub(super) fn chooser(&mut self, inner: &Inner) -> Chooser<'_> {
        if self.machines.count() == 0 {
            self.machines =
                Machines::new(inner.group.job_ranks().map(|rank| inner.endpoint.machine_of(rank)));
        }
        Chooser {
            size: inner.info.size,
            machines: &self.machines,
            reproducible: inner.endpoint.settings().reproducible,
            preferred: inner.family.preferred,
        }
    }

    #[inline]
    pub(super) fn route<'a>(&self, inner: &'a Inner, call: Record) -> Route<'a> {
        let tag = self.fixed_tag.unwrap_or(call.sequence() as i32);
        Route { history: &inner.history, tag, digest: call.digest() }
    }

    #[inline(never)]
    pub(super) fn load(
        &mut self,
        inner: &Inner,
        run: &mut Run,
        summary: &Summary,
        named: Algorithm,
    ) {
        let shape = self.chooser(inner).shape(summary, named);
        run.name = summary.operation.name();
        run.load(self.schedule(inner, shape), shape.units(inner.info.size, &self.machines));
    }

    /// Plans the argument check of a call.
    #[cold]
    pub(super) fn argument_check(
        &mut self,
        inner: &Inner,
        call: &Call,
        named: Algorithm,
        blocking: bool,
    ) -> Result<Box<ArgumentCheck>> {
        let schedule = |shape| self.schedule(inner, shape);
        ArgumentCheck::new(call, named, blocking, inner.info, inner.topology.as_ref(), schedule)
    }

    fn schedule(&mut self, inner: &Inner, shape: Shape) -> Arc<Schedule> {
        self.schedules.get(shape, || {
            let RankInfo { size, rank, .. } = inner.info;
            let topology = inner.topology.as_ref();
            let place = Placement { size, rank, machines: &self.machines, topology };
            let schedule = shape.build(&place, &mut self.trees);
            let weight = schedule.steps.len() + 1;
            (Arc::new(schedule), weight)
        })
    }
}

impl Inner {
    /// Gives a call its sequence number.
    #[inline(always)]
    pub(super) fn record(&self, segment: &SegmentState, digest: Digest, root: usize) -> Record {
        let record = self.history.record(digest, root);
        if let SegmentState::Open(segment) = segment {
            segment.log(record);
        }
        record
    }

    fn task(
        &self,
        call: &Call,
        algorithm: Algorithm,
        persistent: bool,
    ) -> Result<Box<CollectiveTask>> {
        let State { segment, planner, pool, .. } = &mut *self.state.try_lock(&self.endpoint)?;
        let pool = pool.get_or_insert_default();
        let new = || CollectiveTask::new(&self.history, pool);
        let mut task = pool.take().unwrap_or_else(new);
        let summary = task.run.binding.bind(call, self.info)?;
        let named = planner.chooser(self).named(&summary, algorithm, false)?;
        if self.endpoint.settings().check {
            task.argument_check = Some(planner.argument_check(self, call, named, false)?);
        }
        planner.load(self, &mut task.run, &summary, named);
        task.digest = Digest::new(call, &summary, named, false, self.family.typed);
        let sequence = self.record(segment, task.digest, summary.root).sequence();
        task.tag = (sequence + if persistent { SEQUENCES } else { 0 }) as i32;
        Ok(task)
    }
}

impl Communicator {
    /// The sequence number of the last collective, for [`Self::count_refusal`].
    #[doc(hidden)]
    #[inline]
    pub fn sequence(&self) -> u32 {
        self.0.history.sequence()
    }

    /// Call this when a collective has failed, with the [`Self::sequence`] from before it. A
    /// refused call takes a number too: peers may have made it, and their messages must not match
    /// the next.
    #[doc(hidden)]
    #[cold]
    pub fn count_refusal(&self, before: u32) {
        if let Ok(state) = self.0.state.try_lock(self.endpoint())
            && self.sequence() == before
        {
            let call = self.0.record(&state.segment, Digest::REFUSED, 0);
            crate::lock(&self.0.history.refused).insert(call.sequence());
        }
    }

    /// Checks and plans a non-blocking or persistent call.
    pub(super) fn task(
        &self,
        call: &Call,
        algorithm: Algorithm,
        persistent: bool,
    ) -> Result<Box<CollectiveTask>> {
        let before = self.sequence();
        self.0.task(call, algorithm, persistent).inspect_err(|_| self.count_refusal(before))
    }
}
