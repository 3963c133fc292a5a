//! A non-blocking or persistent collective, as a task that moves on in the background.

use super::{Route, Run};
use crate::{
    Error, argument_check::ArgumentCheck, digest::Digest, history::History, lock,
    shared_segment::SharedSegment,
};
use ringbell_transport::{self as transport, Endpoint, Task, Worker};
use std::sync::{Arc, Mutex, Weak};

const MAX_IDLE_TASKS: usize = 16;

/// Where finished tasks wait, with their buffers, to be used again.
#[derive(Default)]
#[expect(clippy::vec_box, reason = "the transport takes and returns boxes")]
pub(crate) struct Pool(Mutex<Vec<Box<CollectiveTask>>>);

impl Pool {
    pub fn take(&self) -> Option<Box<CollectiveTask>> {
        lock(&self.0).pop()
    }

    fn put(&self, task: Box<CollectiveTask>) {
        let mut idle = lock(&self.0);
        if idle.len() < MAX_IDLE_TASKS {
            idle.push(task);
        }
    }
}

pub(crate) struct CollectiveTask {
    pub run: Run,
    pub tag: i32,
    pub digest: Digest,
    /// In check mode, comes before the run.
    pub argument_check: Option<Box<ArgumentCheck>>,
    /// The communicator's, or a persistent call's own.
    pub segment: Option<Arc<SharedSegment>>,
    /// How often a persistent call has yet to go by messages before it opens its segment.
    pub starts_before_opening: u32,
    history: Arc<History>,
    pool: Weak<Pool>,
    persistent: bool,
}

impl CollectiveTask {
    pub fn new(history: &Arc<History>, pool: &Arc<Pool>) -> Box<CollectiveTask> {
        Box::new(CollectiveTask {
            run: Run::default(),
            tag: 0,
            argument_check: None,
            digest: Digest::NONE,
            segment: None,
            starts_before_opening: 0,
            history: history.clone(),
            pool: Arc::downgrade(pool),
            persistent: false,
        })
    }

    /// Advances the argument check, if there is one. An error ends the call.
    #[inline]
    pub fn check_arguments(&mut self, worker: &mut Worker) -> Option<crate::Result<()>> {
        let Some(argument_check) = &mut self.argument_check else { return Some(Ok(())) };
        let segment = self.segment.as_deref();
        let route = Route { history: &self.history, tag: self.tag, digest: self.digest, segment };
        // Only the first call in the segment's queue can leave it.
        self.run.sharing.await_earlier_calls(worker, route)?;
        Some(argument_check.advance(worker, route)?.inspect_err(|_| self.run.end(worker, route)))
    }
}

impl Task for CollectiveTask {
    fn advance(&mut self, worker: &mut Worker) -> Option<transport::Result<()>> {
        let mut result = self.check_arguments(worker)?;
        if result.is_ok() {
            let (history, segment) = (&*self.history, self.segment.as_deref());
            let route = Route { history, tag: self.tag, digest: self.digest, segment };
            result = self.run.advance(worker, route)?;
        }
        Some(result.map_err(Error::into_transport))
    }

    fn name(&self) -> Option<&'static str> {
        Some(self.run.name)
    }

    fn awaited(&self) -> Option<usize> {
        self.run.sharing.awaited
    }

    fn retire(mut self: Box<Self>) {
        if !self.persistent {
            self.run.release();
        }
        if let Some(pool) = self.pool.upgrade() {
            pool.put(self);
        }
    }
}

/// A collective that was checked and planned once, to be started many times.
pub struct Persistent {
    /// Holds the task, except while it runs.
    pub(crate) pool: Arc<Pool>,
    pub(crate) endpoint: Arc<Endpoint>,
}

impl Persistent {
    pub(crate) fn new(mut task: Box<CollectiveTask>, endpoint: &Arc<Endpoint>) -> Persistent {
        let pool = Arc::<Pool>::default();
        (task.pool, task.persistent) = (Arc::downgrade(&pool), true);
        pool.put(task);
        Persistent { pool, endpoint: endpoint.clone() }
    }
}
