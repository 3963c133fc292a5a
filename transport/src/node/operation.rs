//! Operations, which are waited for or awaited.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use super::Peer;
use crate::base::{Error, lock};
use crate::endpoint::Endpoint;
use crate::progress::{FutureState, Task, Worker};
use crate::protocol::Request;

pub(super) type Outcome<T, B> = Result<T, Failed<B>>;

/// What an [`Operation`] does. Both methods run under the endpoint's lock, so they must not drop a
/// [`Peer`].
pub(super) trait Steps<T, B>: Send {
    /// Does what can be done now. It is called again after the same events as [`Task::advance`],
    /// and never after it has given the outcome.
    fn advance(&mut self, worker: &mut Worker) -> Option<Outcome<T, B>>;

    /// Gives up before the outcome. Returns the buffer if it is free, and else leaves it with the
    /// worker.
    fn abandon(self: Box<Self>, worker: &mut Worker) -> Option<B>;
}

/// The error of an [`Operation`], with its buffer. `?` turns it into an [`Error`].
pub struct Failed<B = ()> {
    /// Why the operation failed.
    pub error: Error,
    /// None if the operation timed out while the buffer was in use. It is then dropped once it is free.
    pub buffer: Option<B>,
}

impl<B> From<Error> for Failed<B> {
    fn from(error: Error) -> Self {
        Self { error, buffer: None }
    }
}

impl<B> From<Failed<B>> for Error {
    fn from(failed: Failed<B>) -> Self {
        failed.error
    }
}

impl<B> fmt::Debug for Failed<B> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, out)
    }
}

impl<B> fmt::Display for Failed<B> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, out)
    }
}

impl<B> std::error::Error for Failed<B> {}

/// An operation that has started, and gives a `T`. Await it, or call [`Self::wait`]. It owns its
/// buffer `B`, so it is safe to drop or forget.
#[must_use = "await it, or call `wait`"]
pub struct Operation<T, B = ()> {
    state: Arc<Mutex<State<T, B>>>,
    /// The task that advances the steps of a future.
    task: Option<(Request, FutureState)>,
    endpoint: Option<Arc<Endpoint>>,
    _peer: Option<Peer>,
}

struct State<T, B> {
    steps: Option<Box<dyn Steps<T, B>>>,
    outcome: Option<Outcome<T, B>>,
    deadline: Option<(Instant, Duration)>,
}

impl<T, B> State<T, B> {
    /// Returns whether the steps have ended.
    fn advance(&mut self, worker: &mut Worker) -> bool {
        let Some(steps) = &mut self.steps else { return true };
        if let Some(outcome) = steps.advance(worker) {
            (self.steps, self.outcome) = (None, Some(outcome));
        } else if let Some((deadline, limit)) = self.deadline {
            worker.poll_again();
            if let Some(steps) = self.steps.take_if(|_| Instant::now() >= deadline) {
                let buffer = steps.abandon(worker);
                self.outcome = Some(Err(Failed { error: Error::TimedOut(limit), buffer }));
            }
        }
        self.steps.is_none()
    }
}

impl<T: Send, B: Send> Task for Arc<Mutex<State<T, B>>> {
    fn advance(&mut self, worker: &mut Worker) -> Option<Result<(), Error>> {
        lock(self).advance(worker).then_some(Ok(()))
    }
}

impl<T, B> Operation<T, B> {
    /// An operation that has ended at once.
    pub(super) fn done(outcome: Outcome<T, B>) -> Self {
        let state = State { steps: None, outcome: Some(outcome), deadline: None };
        Self { state: Arc::new(Mutex::new(state)), task: None, endpoint: None, _peer: None }
    }

    pub(super) fn new(endpoint: &Arc<Endpoint>, steps: Box<dyn Steps<T, B>>) -> Self {
        let state = State { steps: Some(steps), outcome: None, deadline: None };
        let (state, endpoint) = (Arc::new(Mutex::new(state)), Some(endpoint.clone()));
        Self { state, task: None, endpoint, _peer: None }
    }

    /// An operation that keeps its peer open.
    pub(super) fn with_peer(peer: &Peer, steps: Box<dyn Steps<T, B>>) -> Self {
        let mut operation = Self::new(peer.endpoint(), steps);
        operation._peer = Some(peer.clone());
        operation
    }

    /// Has the operation fail with [`Error::TimedOut`] unless it ends within this time from now.
    pub fn timeout(self, limit: Duration) -> Self {
        lock(&self.state).deadline = Instant::now().checked_add(limit).map(|at| (at, limit));
        self
    }

    /// Blocks until the operation has ended.
    pub fn wait(self) -> Result<T, Failed<B>> {
        if let Some(endpoint) = &self.endpoint {
            endpoint.wait_until(|worker| lock(&self.state).advance(worker).then_some(()));
        }
        lock(&self.state).outcome.take().expect("the operation had ended already")
    }
}

impl<T: Send + 'static, B: Send + 'static> Future for Operation<T, B> {
    type Output = Result<T, Failed<B>>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { state, task, endpoint, .. } = self.get_mut();
        if let Some(endpoint) = endpoint {
            let spawn = || (endpoint.spawn(Box::new(state.clone())), FutureState::default());
            let (request, future) = task.get_or_insert_with(spawn);
            ready!(future.poll(endpoint, request, context))?;
        }
        Poll::Ready(lock(state).outcome.take().expect("the operation had ended already"))
    }
}

impl<T, B> Drop for Operation<T, B> {
    fn drop(&mut self) {
        let Some(endpoint) = &self.endpoint else { return };
        let _dropped_outside_the_lock = endpoint.with(|worker| {
            if let Some((request, _)) = self.task.take() {
                worker.detach(request, None);
            }
            let mut state = lock(&self.state);
            (state.steps.take().map(|steps| steps.abandon(worker)), state.outcome.take())
        });
    }
}
