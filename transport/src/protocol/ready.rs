//! The queue of tasks that are ready to run, by which progress costs what is ready and not what
//! exists. The tasks themselves are in the `progress` layer.

use std::collections::VecDeque;

use foldhash::HashMap;
use slab::Slab;

/// How many lists of probing tasks are kept however few tasks there are.
const SPARE_LISTS: usize = 16;

/// Names a task to [`Worker::wake_task`](crate::Worker::wake_task). It is harmless after the task has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TaskId(pub(crate) usize);

#[derive(Default)]
struct State {
    is_ready: bool,
    is_polling: bool,
}

#[derive(Default)]
pub(crate) struct ReadyQueue {
    states: Slab<State>,
    ready: VecDeque<TaskId>,
    /// These become ready in the next progress pass.
    polling: Vec<TaskId>,
    /// The tasks that wait for a message, by its context and its source, if they name one.
    probing: HashMap<(u64, Option<usize>), Vec<TaskId>>,
    /// The task that is running.
    pub(crate) current: Option<TaskId>,
    /// How often all were woken.
    pub(crate) broadcasts: u64,
}

impl ReadyQueue {
    pub(crate) fn insert(&mut self) -> TaskId {
        TaskId(self.states.insert(State::default()))
    }

    pub(crate) fn remove(&mut self, id: TaskId) {
        self.states.remove(id.0);
        // Forgets the contexts of tasks that have ended, at a constant cost for each on average.
        if self.probing.len() > 2 * self.states.len() + SPARE_LISTS {
            self.probing.clear();
            self.wake_all();
        }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.ready.is_empty() && self.polling.is_empty()
    }

    pub(crate) fn begin_pass(&mut self) {
        while let Some(id) = self.polling.pop() {
            if let Some(state) = self.states.get_mut(id.0) {
                state.is_polling = false;
            }
            self.wake(id);
        }
    }

    pub(crate) fn pop(&mut self) -> Option<TaskId> {
        let id = self.ready.pop_front()?;
        if let Some(state) = self.states.get_mut(id.0) {
            state.is_ready = false;
        }
        Some(id)
    }

    pub(crate) fn wake(&mut self, id: TaskId) {
        if let Some(state) = self.states.get_mut(id.0)
            && !std::mem::replace(&mut state.is_ready, true)
        {
            self.ready.push_back(id);
        }
    }

    pub(crate) fn wake_all(&mut self) {
        self.broadcasts += 1;
        for (id, state) in &mut self.states {
            if !std::mem::replace(&mut state.is_ready, true) {
                self.ready.push_back(TaskId(id));
            }
        }
    }

    pub(crate) fn wake_in_next_pass(&mut self, id: TaskId) {
        if let Some(state) = self.states.get_mut(id.0)
            && !std::mem::replace(&mut state.is_polling, true)
        {
            self.polling.push(id);
        }
    }

    /// The current task, if there is one, has found no such message.
    pub(super) fn await_message(&mut self, context: u64, source: Option<usize>) {
        if let Some(id) = self.current {
            let tasks = self.probing.entry((context, source)).or_default();
            if !tasks.contains(&id) {
                tasks.push(id);
            }
        }
    }

    #[inline]
    pub(super) fn on_message(&mut self, context: u64, source: usize) {
        if !self.probing.is_empty() {
            self.wake_probing((context, None));
            self.wake_probing((context, Some(source)));
        }
    }

    /// The list stays, so that the next wait allocates nothing.
    fn wake_probing(&mut self, key: (u64, Option<usize>)) {
        while let Some(id) = self.probing.get_mut(&key).and_then(Vec::pop) {
            self.wake(id);
        }
    }
}
