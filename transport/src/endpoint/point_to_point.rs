//! Persistent requests, send-receive, blocking probes and wait-any, for the C and the Rust API.

use ringbell_typecache::RawBuffer;

use crate::base::{Envelope, Error, Mode, Pattern, Result, Status};
use crate::endpoint::Endpoint;
use crate::progress::Worker;
use crate::protocol::Request;

/// A send or a receive that [`Endpoint::start_persistent`] can start any number of times. `None` is
/// the null rank, with which it completes at once.
pub enum Persistent {
    /// Sends the buffer.
    Send(RawBuffer, Option<Envelope>, Mode),
    /// Receives into the buffer.
    Recv(RawBuffer, Option<Pattern>),
}

/// What one test of a list of requests has found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AnyOf {
    /// The index of the first request that is done.
    Done(usize),
    /// None is done, but one can still complete.
    Pending,
    /// Every active request is an unmatchable receive, so a wait must fail one. This is the index
    /// of the last.
    Unmatchable(usize),
    /// No request is active.
    Inactive,
}

impl AnyOf {
    /// Tests the requests in order, and changes none. `None` is an inactive request.
    #[inline]
    pub fn test<'a>(worker: &Worker, requests: impl Iterator<Item = Option<&'a Request>>) -> Self {
        let mut found = Self::Inactive;
        for (index, request) in requests.enumerate() {
            found = found.and(worker, index, request);
            if let Self::Done(_) = found {
                break;
            }
        }
        found
    }

    /// What the test has found once it includes the next request of the list.
    #[inline]
    pub fn and(self, worker: &Worker, index: usize, request: Option<&Request>) -> Self {
        match (self, request) {
            (Self::Done(_), _) | (_, None) => self,
            (_, Some(request)) if worker.is_done(request) => Self::Done(index),
            (Self::Pending, _) => self,
            (_, Some(request)) if worker.is_unmatchable(request) => Self::Unmatchable(index),
            _ => Self::Pending,
        }
    }
}

#[doc(hidden)]
impl Endpoint {
    /// Waits for what [`Endpoint::start_send_recv`] has started, and gives the receive's status.
    /// `on_send_error` is as there.
    #[inline(always)]
    pub fn wait_send_recv(
        &self,
        (send, receive): (Request, Request),
        on_send_error: impl FnOnce(Request, &Error),
    ) -> Result<Status> {
        let Err(error) = self.wait(send) else { return self.wait(receive) };
        self.cancel(&receive);
        on_send_error(receive, &error);
        Err(error)
    }

    /// Waits until `probe`, which is [`Worker::probe`] or [`Worker::claim`], finds a message. Fails
    /// if the source has finished, since it will send no more.
    pub fn wait_for_message<T>(
        &self,
        from: Pattern,
        probe: impl Fn(&mut Worker, Pattern) -> Result<Option<T>>,
    ) -> Result<T> {
        self.wait_until(|worker| match probe(worker, from) {
            Ok(None) => from.rank.and_then(|rank| worker.check(rank).err()).map(Err),
            found => found.transpose(),
        })
    }
}
