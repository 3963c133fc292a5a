//! Non-blocking operations that own their buffers.
#![allow(unsafe_code)]

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use ringbell_transport::FutureState;

use crate::buffer::InFlight;
use crate::raw_request::RawRequest;
use crate::wait::{self, List, Single, Visitor};
use crate::{Communicator, Failed, Operation, Owned, Result, Status};

const CONSUMED: &str = "this request has handed its buffers back already: start a new one";

/// An operation under way that owns its buffers `B`, from [`Communicator::start`].
///
/// A request is also a future, which works under any executor and has the same result as
/// [`wait`](Self::wait). It is safe to cancel a receive by a timeout or `select!`. To keep the
/// operation going instead, give them `&mut request`.
///
/// Dropping a request never waits for a peer.
///
/// A dropped receive is cancelled. If it had matched a message, the next receive gets that message.
/// If the message was too long for the dropped receive, the next receive fails too.
///
/// Any other dropped operation continues in the background, and its buffers are freed when it is
/// done. If the rank finishes first, a send is still delivered, but a collective operation is
/// abandoned and fails on the ranks that wait for it.
#[must_use = "dropping a request cancels a receive, and hides any error"]
pub struct Request<B: Owned> {
    communicator: Communicator,
    future_state: FutureState,
    /// `None` once the buffers were handed back.
    active: Option<(RawRequest, InFlight<B>)>,
}

impl Communicator {
    /// Starts an operation on owned buffers, and returns at once.
    ///
    /// The operation advances whenever a thread of this rank waits or polls in any call, and while
    /// any request is awaited.
    ///
    /// ```
    /// use ringbell::Operation;
    ///
    /// let world = ringbell::init()?;
    /// let request = world.start(Operation::recv(vec![0.0; 2], 0, 7))?;
    /// world.send(&[1.5, 2.5], 0, 7)?;
    /// let (data, status) = request.wait()?;
    /// assert_eq!((data, status.tag), (vec![1.5, 2.5], 7));
    /// # Ok::<(), ringbell::Error>(())
    /// ```
    pub fn start<B: Owned>(&self, operation: Operation<B>) -> Result<Request<B>, Failed<B>> {
        // SAFETY: the request keeps the buffers in flight until it is done, or leaks them.
        let active = unsafe { operation.start(self) }?;
        Ok(Request::new(self, active))
    }
}

impl<B: Owned> Request<B> {
    pub(crate) fn new(
        communicator: &Communicator,
        active: (RawRequest, InFlight<B>),
    ) -> Request<B> {
        Request {
            communicator: communicator.clone(),
            future_state: FutureState::default(),
            active: Some(active),
        }
    }

    /// Waits for the operation, and returns its buffers and its status. An error also contains the
    /// buffers.
    ///
    /// # Panics
    /// If the request has already completed as a future.
    pub fn wait(mut self) -> Result<(B, Status), Failed<B>> {
        let (raw, buffers) = self.active.take().expect(CONSUMED);
        let outcome = raw.wait(&self.communicator);
        // SAFETY: the raw request is done.
        hand_back(unsafe { buffers.take() }, outcome)
    }

    /// Waits for at most `timeout`, and tells whether [`wait`](Self::wait) would now return at
    /// once. If the time runs out, the operation continues and the request keeps its buffers.
    ///
    /// ```
    /// use ringbell::Operation;
    /// use std::time::Duration;
    ///
    /// let world = ringbell::init()?;
    /// let request = world.start(Operation::recv(vec![0], 0, 0))?;
    /// assert!(!request.wait_timeout(Duration::from_millis(1)));
    /// world.send(&[7], 0, 0)?;
    /// assert!(request.wait_timeout(Duration::from_secs(60)));
    /// assert_eq!(request.wait()?.0, [7]);
    /// # Ok::<(), ringbell::Error>(())
    /// ```
    #[must_use = "the operation is still under way if the time ran out"]
    pub fn wait_timeout(&self, timeout: Duration) -> bool {
        wait::is_done_within(self, timeout)
    }

    /// Makes progress, and tells whether [`wait`](Self::wait) would return at once.
    pub fn is_done(&self) -> bool {
        self.active.as_ref().is_none_or(|(raw, _)| raw.poll(&self.communicator))
    }

    /// Cancels a receive that no message has matched yet, and returns whether it was cancelled. If
    /// so, [`wait`](Self::wait) returns at once with [`Status::cancelled`] set.
    pub fn cancel(&self) -> bool {
        self.active.as_ref().is_some_and(|(raw, _)| raw.cancel(&self.communicator))
    }

    /// Waits until one of `requests` is done, and returns its index. This is
    /// [`wait_any`](crate::wait_any) for a slice of requests.
    pub fn wait_any(requests: &[Request<B>]) -> Option<usize> {
        wait::wait_any(requests)
    }
}

impl<B: Owned> Single for Request<B> {}
impl<B: Owned> List for Request<B> {
    fn visit<'a>(&'a self, visitor: &mut impl Visitor<'a>) {
        visitor(self.active.as_ref().map(|(raw, _)| (self.communicator.endpoint(), &raw.request)));
    }
}

#[inline]
pub(crate) fn hand_back<B>(buffers: B, outcome: Result<Status>) -> Result<(B, Status), Failed<B>> {
    match outcome {
        Ok(status) => Ok((buffers, status)),
        Err(error) => Err(Failed { error, buffers }),
    }
}

/// The operation uses the memory of the buffers, which stays where it is when they move.
impl<B: Owned> Unpin for Request<B> {}

impl<B: Owned> Future for Request<B> {
    type Output = Result<(B, Status), Failed<B>>;

    fn poll(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Self::Output> {
        let Request { communicator, future_state, active } = self.get_mut();
        let outcome = ready!(active.as_mut().expect(CONSUMED).0.poll_future(
            communicator,
            future_state,
            task
        ));
        let (_, buffers) = active.take().expect(CONSUMED);
        // SAFETY: the raw request is done.
        Poll::Ready(hand_back(unsafe { buffers.take() }, outcome))
    }
}

impl<B: Owned> Drop for Request<B> {
    fn drop(&mut self) {
        if let Some((raw, buffers)) = self.active.take() {
            // SAFETY: `release` keeps the owner until the request is done.
            raw.release(&self.communicator, || unsafe { buffers.into_owner() });
        }
    }
}

impl<B: Owned> fmt::Debug for Request<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").finish_non_exhaustive()
    }
}
