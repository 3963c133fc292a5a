//! Operations, which are waited for or awaited.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use super::Peer;
use crate::base::Error;
use crate::endpoint::Endpoint;
use crate::progress::{FutureState, Progress, Worker, poll_budget};
use crate::protocol::TaskId;

pub(super) type Outcome<T, B> = Result<T, Failed<B>>;

/// What an [`Operation`] does. Both methods run under the endpoint's lock, so they must not drop a
/// [`Peer`].
pub(super) trait Steps<T, B>: Send {
    /// Does what can be done now. Only a poll or a wait of the operation calls it: again after the
    /// same events as a task, and never after the outcome.
    fn advance(&mut self, worker: &mut Worker) -> Option<Outcome<T, B>>;

    /// Gives up before the outcome. Returns the buffer if it is free, and else leaves it with the
    /// worker, by [`Progress::dropped_unlocked`].
    fn abandon(self: Box<Self>, worker: &mut Worker, progress: &Progress) -> Option<B>;
}

/// The error of an [`Operation`], with its buffer. `?` turns it into an [`Error`].
pub struct Failed<B = ()> {
    /// Why the operation failed.
    pub error: Error,
    /// The operation's buffer. It is `None` if the operation timed out while the buffer was still
    /// in use. The library then drops the buffer once it is free.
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

/// An operation under way, whose result is a `T`. Await it, or call [`Self::wait`]. It owns its
/// buffer `B`, so it is safe to drop or forget.
#[must_use = "await it, or call `wait`"]
pub struct Operation<T, B = ()>(State<T, B>);

enum State<T, B> {
    Running(Running<T, B>),
    /// None once the outcome was given.
    Ended(Option<Outcome<T, B>>),
}

struct Running<T, B> {
    timed: TimedSteps<T, B>,
    future: FutureState,
    /// The id by which events wake the future.
    id: Option<TaskId>,
    owner: Owner,
}

/// What an operation keeps open.
enum Owner {
    Endpoint(Arc<Endpoint>),
    Peer(Peer),
}

impl Owner {
    fn endpoint(&self) -> &Endpoint {
        match self {
            Self::Endpoint(endpoint) => endpoint,
            Self::Peer(peer) => peer.endpoint(),
        }
    }
}

struct TimedSteps<T, B> {
    /// None once they have been abandoned.
    steps: Option<Box<dyn Steps<T, B>>>,
    has_ended: bool,
    /// With the limit that it was made from.
    deadline: Option<(Instant, Duration)>,
}

impl<T, B> TimedSteps<T, B> {
    fn advance(&mut self, worker: &mut Worker, progress: &Progress) -> Option<Outcome<T, B>> {
        let outcome = self.steps.as_mut()?.advance(worker).or_else(|| {
            let (_, limit) = self.deadline.filter(|(at, _)| *at <= Instant::now())?;
            let buffer = self.steps.take()?.abandon(worker, progress);
            Some(Err(Failed { error: Error::TimedOut(limit), buffer }))
        });
        self.has_ended = outcome.is_some();
        outcome
    }
}

const ENDED: &str = "this operation has given its outcome already";

impl<T, B> Operation<T, B> {
    /// An operation that has ended at once.
    pub(super) fn done(outcome: Outcome<T, B>) -> Self {
        Self(State::Ended(Some(outcome)))
    }

    pub(super) fn new(endpoint: &Arc<Endpoint>, steps: Box<dyn Steps<T, B>>) -> Self {
        Self::running(Owner::Endpoint(endpoint.clone()), steps)
    }

    /// An operation that keeps its peer open.
    pub(super) fn with_peer(peer: &Peer, steps: Box<dyn Steps<T, B>>) -> Self {
        Self::running(Owner::Peer(peer.clone()), steps)
    }

    fn running(owner: Owner, steps: Box<dyn Steps<T, B>>) -> Self {
        let timed = TimedSteps { steps: Some(steps), has_ended: false, deadline: None };
        Self(State::Running(Running { timed, future: FutureState::default(), id: None, owner }))
    }

    #[cfg(feature = "tokio")]
    pub(super) fn is_running(&self) -> bool {
        matches!(self.0, State::Running(_))
    }

    /// Makes the operation fail with [`Error::TimedOut`] unless it completes within `limit` from
    /// now.
    pub fn timeout(mut self, limit: Duration) -> Self {
        if let State::Running(running) = &mut self.0 {
            running.timed.deadline = Instant::now().checked_add(limit).map(|at| (at, limit));
            running.future.clear();
        }
        self
    }

    /// Blocks until the operation has ended.
    ///
    /// # Panics
    /// If the operation has already completed as a future.
    pub fn wait(mut self) -> Result<T, Failed<B>> {
        let Running { timed, future, owner, .. } = match &mut self.0 {
            State::Running(running) => running,
            State::Ended(outcome) => return outcome.take().expect(ENDED),
        };
        future.clear();
        let (progress, deadline) = (&owner.endpoint().progress, timed.deadline.map(|(at, _)| at));
        progress.wait_with_deadline(deadline, |worker| timed.advance(worker, progress))
    }
}

/// No part of it is ever pinned: a buffer that is in use lies on the heap.
impl<T, B> Unpin for Operation<T, B> {}

impl<T, B> Future for Operation<T, B> {
    type Output = Result<T, Failed<B>>;

    fn poll(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Self::Output> {
        let Running { timed, future, id, owner } = match &mut self.0 {
            State::Running(running) => running,
            State::Ended(outcome) => {
                return poll_budget(task).map(|()| outcome.take().expect(ENDED));
            }
        };
        let (progress, deadline) = (&owner.endpoint().progress, timed.deadline.map(|(at, _)| at));
        let advance = |worker: &mut Worker| timed.advance(worker, progress);
        let outcome = ready!(progress.poll_condition((future, id), deadline, task, advance));
        self.0 = State::Ended(None);
        Poll::Ready(outcome)
    }
}

impl<T, B> fmt::Debug for Operation<T, B> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Operation").finish_non_exhaustive()
    }
}

impl<T, B> Drop for Running<T, B> {
    fn drop(&mut self) {
        let Self { timed, future, id, owner } = self;
        // A forked child shares the rings with its parent, whose operation goes on.
        if !timed.has_ended && owner.endpoint().is_inherited() {
            return std::mem::forget((timed.steps.take(), std::mem::take(future)));
        }
        future.clear();
        if timed.has_ended && id.is_none() {
            return;
        }
        let progress = &owner.endpoint().progress;
        let _dropped_outside_the_lock = owner.endpoint().with(|worker| {
            worker.remove_future(id);
            timed.steps.take_if(|_| !timed.has_ended).map(|steps| steps.abandon(worker, progress))
        });
    }
}
