//! Tasks: operations of several steps, which progress passes run when they are ready.

use super::Worker;
use crate::base::Result;
use crate::protocol::{ReadyQueue, Request, TaskId};

/// An operation of several steps that moves on whenever its endpoint makes progress.
///
/// After `advance` has returned `None`, it is called again only once one of these has happened:
/// - a request that [`Worker::test`] found pending has completed;
/// - a message has come in a context where a probe or a claim found none;
/// - a connection has opened, a peer has finished or died, or the endpoint has closed;
/// - somebody has called [`Worker::wake_task`];
/// - the task has called [`Worker::poll_again`], and the next progress pass has come.
pub trait Task: Send {
    /// Does what can be done now, and gives the result at the end. Must not unwind.
    fn advance(&mut self, worker: &mut Worker) -> Option<Result<()>>;

    /// What the hang report and the timeline call it. They leave out a task with no name.
    fn name(&self) -> Option<&'static str> {
        None
    }

    /// For the hang report: a rank that it waits for other than through a request.
    fn awaited(&self) -> Option<usize> {
        None
    }

    /// Takes the task back when it has ended.
    fn retire(self: Box<Self>) {}
}

/// A task, and the request that its end completes.
pub(super) type Running = (Box<dyn Task>, Request);

impl Worker {
    #[inline]
    pub(crate) fn ready(&mut self) -> &mut ReadyQueue {
        &mut self.engine.requests_mut().ready
    }

    pub(super) fn insert_task(&mut self) -> TaskId {
        let id = self.ready().insert();
        if id.0 == self.tasks.len() {
            self.tasks.push(None);
            self.futures.push(None);
        }
        id
    }

    /// Frees the id that a future got by its polls, if any.
    #[inline]
    pub(crate) fn remove_future(&mut self, id: &mut Option<TaskId>) {
        if let Some(id) = id.take() {
            self.futures[id.0] = None;
            self.ready().remove(id);
        }
    }

    /// Advances the task now, and whenever it is ready until it ends.
    pub fn spawn(&mut self, task: Box<dyn Task>) -> Request {
        let ([request, own], id) = (self.engine.requests_mut().begin_task(), self.insert_task());
        self.trace_task(&*task, id, true);
        self.run_task(id, (task, own));
        self.engine.wake_own_threads();
        request
    }

    pub(crate) fn task_names(&self) -> impl Iterator<Item = &'static str> {
        self.tasks.iter().flatten().filter_map(|(task, _)| task.name())
    }

    pub(crate) fn awaited_by_tasks(&self) -> impl Iterator<Item = usize> {
        self.tasks.iter().flatten().filter_map(|(task, _)| task.awaited())
    }

    /// Runs the tasks that are ready, and returns whether any has ended.
    #[inline(never)]
    pub(super) fn run_ready_tasks(&mut self) -> bool {
        if self.ready().current.is_some() {
            return false;
        }
        self.ready().begin_pass();
        let mut any_ended = false;
        while let Some(id) = self.ready().pop() {
            if let Some(running) = self.tasks[id.0].take() {
                any_ended |= self.run_task(id, running);
            }
            self.futures[id.0] = None;
        }
        any_ended
    }

    /// Advances one task, and returns whether it has ended.
    fn run_task(&mut self, id: TaskId, (mut task, request): Running) -> bool {
        let outer = self.ready().current.replace(id);
        self.task_steps += 1;
        let result = task.advance(self);
        self.ready().current = outer;
        let Some(result) = result else {
            self.tasks[id.0] = Some((task, request));
            return false;
        };
        self.engine.requests_mut().end_task(request, result);
        self.ready().remove(id);
        self.trace_task(&*task, id, false);
        task.retire();
        true
    }

    #[inline]
    fn trace_task(&self, task: &dyn Task, id: TaskId, starts: bool) {
        if let Some(timeline) = self.engine.timeline()
            && let Some(name) = task.name()
        {
            timeline.task(name, id.0 as u32, starts);
        }
    }
}
