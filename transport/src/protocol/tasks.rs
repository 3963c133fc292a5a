//! Tasks, and the ready queue by which progress costs what is ready and not what exists.

use std::collections::VecDeque;

use foldhash::HashMap;
use slab::Slab;

use super::requests::Stage;
use super::{Request, Worker};
use crate::base::Result;

/// An operation of several steps that moves on whenever this rank waits for anything.
///
/// After `advance` has returned `None`, it is called again only once one of these has happened:
/// - a request that [`Worker::test`] found pending has completed;
/// - a message has come in a context where a probe or a claim found none;
/// - a peer has finished or died, or this rank has;
/// - somebody has called [`Worker::wake_task`];
/// - the task has called [`Worker::poll_again`], and the next progress pass has come.
pub trait Task: Send {
    /// Does what can be done now, and gives the result at the end. Must not unwind.
    fn advance(&mut self, engine: &mut Worker) -> Option<Result<()>>;

    /// What the hang report and the timeline call it. They leave out a task with no name.
    fn name(&self) -> Option<&'static str> {
        None
    }

    /// Takes the task back when it has ended.
    fn retire(self: Box<Self>) {}
}

/// Names a task to [`Worker::wake_task`]. Once the task has ended, that does no harm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TaskId(usize);

struct Slot {
    /// None while it runs.
    task: Option<Box<dyn Task>>,
    request: u32,
    is_ready: bool,
    polls: bool,
}

#[derive(Default)]
pub(super) struct Tasks {
    slots: Slab<Slot>,
    ready: VecDeque<TaskId>,
    /// Ready in the next pass.
    polling: Vec<TaskId>,
    /// The task that waits for a message in each context.
    probing: HashMap<u64, TaskId>,
    pub(super) current: Option<TaskId>,
    /// How often all were woken.
    broadcasts: u64,
}

impl Tasks {
    #[inline]
    pub(super) fn any_ready(&self) -> bool {
        !self.ready.is_empty() || !self.polling.is_empty()
    }

    pub(super) fn wake(&mut self, id: TaskId) {
        if let Some(slot) = self.slots.get_mut(id.0)
            && !std::mem::replace(&mut slot.is_ready, true)
        {
            self.ready.push_back(id);
        }
    }

    pub(super) fn wake_all(&mut self) {
        self.broadcasts += 1;
        for (id, slot) in &mut self.slots {
            if !std::mem::replace(&mut slot.is_ready, true) {
                self.ready.push_back(TaskId(id));
            }
        }
    }

    /// The current task, if there is one, has found no message in this context.
    pub(super) fn await_message(&mut self, context: u64) {
        if let Some(id) = self.current
            && let Some(other) = self.probing.insert(context, id).filter(|other| *other != id)
        {
            self.poll_again(other);
        }
    }

    #[inline]
    pub(super) fn on_message(&mut self, context: u64) {
        if !self.probing.is_empty()
            && let Some(id) = self.probing.remove(&context)
        {
            self.wake(id);
        }
    }

    pub(super) fn poll_again(&mut self, id: TaskId) {
        if let Some(slot) = self.slots.get_mut(id.0)
            && !std::mem::replace(&mut slot.polls, true)
        {
            self.polling.push(id);
        }
    }

    /// Forgets the contexts of tasks that have ended, at a constant cost for each on average.
    fn remove(&mut self, id: TaskId) {
        self.slots.remove(id.0);
        if self.probing.len() > 2 * self.slots.len() {
            self.probing.clear();
            self.wake_all();
        }
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &'static str> {
        self.slots.iter().filter_map(|(_, slot)| slot.task.as_ref()?.name())
    }
}

impl Worker {
    /// Advances the task now, and whenever it is ready until it ends.
    pub fn spawn(&mut self, task: Box<dyn Task>) -> Request {
        let request = self.core.requests.insert(Stage::Task, 0, None, None, None);
        self.trace_task(&*task, request, true);
        let slot = Slot { task: Some(task), request, is_ready: false, polls: false };
        let id = TaskId(self.tasks().slots.insert(slot));
        self.advance_task(id);
        self.wake_own_threads();
        Request(request)
    }

    /// The task whose `advance` is running.
    pub fn current_task(&self) -> Option<TaskId> {
        self.core.requests.tasks.current
    }

    /// Has the next progress pass advance a task.
    pub fn wake_task(&mut self, id: TaskId) {
        self.tasks().wake(id);
        self.wake_own_threads();
    }

    /// [`Worker::wake_task`] for work that can wait: it wakes no thread.
    pub fn queue_task(&mut self, id: TaskId) {
        self.tasks().wake(id);
    }

    /// Changes whenever a peer has finished or died, so that a task need not check on each.
    pub fn membership_version(&self) -> u64 {
        self.core.requests.tasks.broadcasts
    }

    /// For a task that waits for what the engine cannot see, such as a word in shared memory.
    pub fn poll_again(&mut self) {
        if let Some(id) = self.current_task() {
            self.tasks().poll_again(id);
        }
    }

    fn tasks(&mut self) -> &mut Tasks {
        &mut self.core.requests.tasks
    }

    /// Returns whether any has ended.
    #[inline(never)]
    pub(super) fn advance_ready_tasks(&mut self) -> bool {
        let tasks = self.tasks();
        if tasks.current.is_some() {
            return false;
        }
        while let Some(id) = tasks.polling.pop() {
            if let Some(slot) = tasks.slots.get_mut(id.0) {
                slot.polls = false;
            }
            tasks.wake(id);
        }
        let mut any_ended = false;
        while let Some(id) = self.tasks().ready.pop_front() {
            any_ended |= self.advance_task(id);
        }
        any_ended
    }

    /// Returns whether it has ended.
    fn advance_task(&mut self, id: TaskId) -> bool {
        let Some(slot) = self.tasks().slots.get_mut(id.0) else {
            return false;
        };
        let (request, mut task) = (slot.request, slot.task.take().expect("it is not running"));
        slot.is_ready = false;
        let outer = self.tasks().current.replace(id);
        self.waits.in_task = true;
        self.core.counters.task_steps += 1;
        let result = task.advance(self);
        (self.tasks().current, self.waits.in_task) = (outer, outer.is_some());
        match result {
            None => {
                self.tasks().slots[id.0].task = Some(task);
                return false;
            }
            Some(Ok(())) => self.core.requests.complete(request, Stage::Done),
            Some(Err(error)) => self.core.requests.fail(request, error),
        }
        self.tasks().remove(id);
        self.trace_task(&*task, request, false);
        task.retire();
        true
    }
}
