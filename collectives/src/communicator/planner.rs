//! What a communicator keeps between collectives, and how it numbers and plans each call.

use super::{Communicator, Inner};
use crate::{
    Algorithm, CacheCounts, Call, Error, Result,
    algorithms::{Placement, Shape, Sides},
    argument_check::ArgumentCheck,
    cache::Cache,
    choice::{Choices, Chooser, Summary},
    digest::Digest,
    execute::{CollectiveTask, Pool, Route, Run},
    history::{Record, SEQUENCES},
    machines::Machines,
    schedule::Schedule,
    shared_segment::{CALLS_BEFORE_OPENING, Members, SharedSegment},
    tree::Trees,
};
use ringbell_transport::LinkCosts;
use std::{cell::OnceCell, sync::Arc};

/// The bound on a communicator's cached schedules, in steps: a few megabytes.
const CACHED_STEPS: usize = 1 << 16;
/// Jobs may use different links, and all ranks of a communicator must choose alike.
const ACROSS_JOBS: [&LinkCosts; 2] = [&LinkCosts::SHM, &LinkCosts::VERBS];

/// What a communicator keeps between calls.
pub(super) struct State {
    pub run: Run,
    pub planner: Planner,
    pub pool: Option<Arc<Pool>>,
}

pub(super) struct Planner {
    /// Empty until the first call.
    machines: Machines,
    choices: Choices,
    trees: Trees,
    schedules: Cache<Shape, Arc<Schedule>>,
    fixed_tag: Option<i32>,
    /// Set by the first call that could use a segment.
    segment: OnceCell<Option<Arc<SharedSegment>>>,
}

impl State {
    /// With a `fixed_tag`, all calls go as messages with that tag.
    pub fn new(fixed_tag: Option<i32>) -> State {
        let planner = Planner {
            machines: Machines::default(),
            choices: Choices::default(),
            trees: Trees::default(),
            schedules: Cache::new(CACHED_STEPS),
            fixed_tag,
            segment: OnceCell::new(),
        };
        State { run: Run::default(), planner, pool: None }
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
            links: if inner.foreign.is_empty() { inner.endpoint.link_costs() } else { ACROSS_JOBS },
            choices: &mut self.choices,
        }
    }

    #[inline]
    pub(super) fn route<'a>(&self, inner: &'a Inner, call: Record) -> Route<'a> {
        let tag = self.fixed_tag.unwrap_or(call.sequence() as i32);
        Route { history: &inner.history, tag, digest: call.digest(), segment: None }
    }

    /// Gives a call its sequence number.
    #[inline(always)]
    pub(super) fn record(&self, inner: &Inner, digest: Digest, root: usize) -> Record {
        let record = inner.history.record(digest, root);
        if let Some(Some(segment)) = self.segment.get() {
            segment.log(record);
        }
        record
    }

    /// The communicator's segment, if this call may use it. That depends on the call alone, and not
    /// on how far earlier ones have come, so all ranks of the machine agree.
    #[inline(always)]
    pub(super) fn segment(
        &self,
        inner: &Inner,
        call: Record,
        named: Algorithm,
    ) -> Option<&Arc<SharedSegment>> {
        if call.sequence() <= CALLS_BEFORE_OPENING && named != Algorithm::SharedMemory {
            return None;
        }
        let segment = self.segment.get_or_init(|| self.new_segment(inner, false));
        segment.as_ref().filter(|segment| segment.has_opened() != Some(false))
    }

    #[cold]
    fn new_segment(&self, inner: &Inner, persistent: bool) -> Option<Arc<SharedSegment>> {
        let ranks = self.machines.ranks_on(self.machines.machine_of(inner.info.rank));
        let own = ranks.partition_point(|&rank| rank < inner.info.rank);
        let (history, oversubscribed) = (inner.history.clone(), inner.endpoint.oversubscribed());
        let members = Members { history, ranks: ranks.into(), own, oversubscribed, persistent };
        SharedSegment::new(members).filter(|_| self.fixed_tag.is_none())
    }

    /// Whether a shared segment can take all of a call, in place of a schedule.
    #[inline(always)]
    pub(super) fn shares_whole(&mut self, inner: &Inner, call: &Summary, named: Algorithm) -> bool {
        matches!(named, Algorithm::Tuned | Algorithm::SharedMemory)
            && self.chooser(inner).allows_shared_memory(call)
    }

    /// Returns whether the schedule has two levels.
    #[inline(never)]
    pub(super) fn load(
        &mut self,
        inner: &Inner,
        run: &mut Run,
        summary: &Summary,
        named: Algorithm,
    ) -> bool {
        let shape = self.chooser(inner).shape(summary, named);
        run.load(self.schedule(inner, shape), shape.units(inner.info.size, &self.machines));
        shape.two_level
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
        match &inner.inter {
            Some(inter) => ArgumentCheck::inter(call, &inter.sides, inner.history.rank, schedule),
            None => {
                let topology = inner.topology.as_ref();
                ArgumentCheck::new(call, named, blocking, inner.info, topology, schedule)
            }
        }
    }

    fn schedule(&mut self, inner: &Inner, shape: Shape) -> Arc<Schedule> {
        self.schedules.get(shape, || {
            let (size, rank) = (inner.history.group.size(), inner.history.rank);
            let topology = inner.topology.as_ref();
            let place = Placement { size, rank, machines: &self.machines, topology };
            weighed(shape.build(&place, &mut self.trees))
        })
    }
}

impl Planner {
    /// Checks and plans a non-blocking or persistent call. Returns whether it uses its segment.
    pub(super) fn plan_task(
        &mut self,
        inner: &Inner,
        task: &mut CollectiveTask,
        call: &Call,
        algorithm: Algorithm,
        persistent: bool,
        digest: Option<Digest>,
    ) -> Result<bool> {
        let summary = task.run.binding.bind(call, inner.info)?;
        let named = self.chooser(inner).named(&summary, algorithm)?;
        if inner.endpoint.settings().check {
            task.argument_check = Some(self.argument_check(inner, call, named, false)?);
        }
        task.run.name = summary.operation.name();
        task.digest =
            digest.unwrap_or_else(|| Digest::new(call, &summary, named, false, inner.family.typed));
        let record = self.record(inner, task.digest, summary.root);
        task.tag = tag_of(record, persistent);

        let whole = self.shares_whole(inner, &summary, named);
        let is_open = |segment: &Arc<SharedSegment>| segment.has_opened() == Some(true);
        let needs_schedule =
            !whole || persistent || !self.segment(inner, record, named).is_some_and(is_open);
        let two_level = needs_schedule && self.load(inner, &mut task.run, &summary, named);
        if !whole && !two_level {
            task.segment.take_if(|_| persistent);
            return Ok(false);
        }
        if persistent {
            let is_forced = named == Algorithm::SharedMemory;
            task.starts_before_opening = if is_forced { 0 } else { CALLS_BEFORE_OPENING };
            task.segment = self.new_segment(inner, true);
        } else if let Some(segment) = self.segment(inner, record, named) {
            // A task from the pool has it already.
            task.segment.get_or_insert_with(|| segment.clone());
        } else {
            return Ok(false);
        }
        if task.segment.is_some() {
            task.run.allow_sharing(&summary, whole);
        }
        Ok(task.segment.is_some())
    }

    /// Checks and plans any call on an inter-communicator. Those all go as messages: the ranks
    /// beside a root know too little of a call to compare it in a shared segment.
    pub(super) fn plan_inter(
        &mut self,
        inner: &Inner,
        sides: &Sides,
        task: &mut CollectiveTask,
        call: &Call,
        algorithm: Algorithm,
        persistent: bool,
    ) -> Result<()> {
        if algorithm != Algorithm::Tuned {
            let cause = format!("an inter-communicator has no {algorithm} algorithm; use tuned");
            return Err(Error::Algorithm(cause));
        }
        let summary = task.run.binding.bind_inter(call, inner.info, sides)?;
        if inner.endpoint.settings().check {
            task.argument_check = Some(self.argument_check(inner, call, algorithm, false)?);
        }
        task.run.name = summary.operation.name();
        task.digest = Digest::new(call, &summary, algorithm, false, inner.family.typed);
        let record = self.record(inner, task.digest, summary.root);
        task.tag = tag_of(record, persistent);
        let shape = Shape::inter(&summary, inner.endpoint.settings().reproducible);
        let schedule = self
            .schedules
            .get(shape, || weighed(shape.build_inter(sides, inner.history.rank, &mut self.trees)));
        task.run.load(schedule, shape.segments);
        Ok(())
    }
}

fn tag_of(call: Record, persistent: bool) -> i32 {
    (call.sequence() + if persistent { SEQUENCES } else { 0 }) as i32
}

/// A schedule, with its weight in the cache.
fn weighed(schedule: Schedule) -> (Arc<Schedule>, usize) {
    let weight = schedule.steps.len() + 1;
    (Arc::new(schedule), weight)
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
            let call = state.planner.record(&self.0, Digest::REFUSED, 0);
            crate::lock(&self.0.history.refused).insert(call.sequence());
        }
    }
}
