//! Non-blocking operations that borrow their buffers.
//!
//! The scope, which safe code cannot forget, holds each raw request. A [`Pending`] only names one.
#![allow(unsafe_code)]

mod own_error;
mod request_set;

use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use request_set::Entry;
pub(crate) use request_set::RequestSet;

use crate::buffer::InFlight;
use crate::raw_request::RawRequest;
use crate::wait::{self, List, Single, Visitor};
use crate::{
    Borrowed, Communicator, Destination, Operation, Origin, Plain, Result, Source, Status, Tags,
    Target,
};

/// Starts operations on borrowed buffers, inside [`Communicator::scope`].
///
/// The lifetimes are those of [`std::thread::Scope`]. Operations can be under way during `'scope`,
/// and the data that they borrow lives for `'env`.
pub struct Scope<'scope, 'env: 'scope> {
    pub(crate) requests: &'scope RequestSet<'scope>,
    /// Invariant, so that a shorter borrow cannot be taken for one of `'scope`.
    scope: PhantomData<&'scope mut &'scope ()>,
    env: PhantomData<&'env mut &'env ()>,
}

impl Communicator {
    /// Runs `body`, and then waits for every operation that `body` started.
    ///
    /// The scope returns the result of `body`. If `body` succeeds but an operation that it did not
    /// wait for fails, the scope returns the first such error. For a `body` with an error type of
    /// your own, use [`try_scope`](Self::try_scope).
    ///
    /// ```
    /// let world = ringbell::init()?;
    /// let (sent, mut got) = ([1, 2, 3], [0; 3]);
    /// world.scope(|scope| {
    ///     scope.recv(&mut got, 0, 0)?;
    ///     scope.send(&sent, 0, 0)?;
    ///     Ok(())
    /// })?;
    /// assert_eq!(got, sent);
    /// # Ok::<(), ringbell::Error>(())
    /// ```
    ///
    /// # When `body` fails
    /// Receives that no message has matched are cancelled. The other operations get five seconds to
    /// finish after an error, and no time after a panic.
    ///
    /// If they all finish, the messages that `body` did not wait for can be received again. If one
    /// does not finish, the rank abandons the job so that no peer can touch the buffers, and its
    /// later calls fail. In a job started with `--keep-going`, an error makes the rank revoke the
    /// communicator and stay in the job instead.
    #[inline]
    pub fn scope<'env, R>(
        &self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<R>,
    ) -> Result<R> {
        let requests = RequestSet::new(self);
        let scope = Scope { requests: &requests, scope: PhantomData, env: PhantomData };
        let outcome = body(&scope).and_then(|value| requests.wait_for_all().map(|()| value));
        if let Err(error) = &outcome {
            requests.give_up_after(error);
        }
        outcome
    }
}

impl<'scope> Scope<'scope, '_> {
    /// Starts to send `data`, which is a reference or a [`View`](crate::View) of one.
    #[inline]
    pub fn send<T: Plain, B: Source<T> + Borrowed + 'scope>(
        &self,
        data: B,
        to: impl Destination,
        tag: i32,
    ) -> Result<Pending<'scope, B>> {
        let envelope =
            self.communicator().envelope(to.to_rank(), tag, data.content().element_type)?;
        // SAFETY: the data is borrowed for the whole scope.
        self.begin(data, |data| unsafe {
            RawRequest::send(self.communicator(), &data.raw()?, envelope)
        })
    }

    /// Starts to receive into `buffer`, which is a mutable reference or a [`View`](crate::View) of
    /// one.
    #[inline]
    pub fn recv<T: Plain, B: Target<T> + Borrowed + 'scope>(
        &self,
        buffer: B,
        from: impl Origin,
        tag: impl Tags,
    ) -> Result<Pending<'scope, B>> {
        let pattern = self.communicator().pattern(from.to_senders(), tag.to_tag())?;
        let content = buffer.content();
        // SAFETY: the buffer is borrowed for the whole scope, and in flight until it is filled.
        self.begin(buffer, |buffer| unsafe {
            RawRequest::recv(self.communicator(), &buffer.raw_mut()?, content, pattern)
        })
    }

    /// Starts any operation, on the scope's communicator.
    pub fn start<B: Borrowed + 'scope>(
        &self,
        operation: Operation<B>,
    ) -> Result<Pending<'scope, B>> {
        // SAFETY: the buffers are borrowed for the whole scope, and in flight until it is done.
        let (raw, buffers) = unsafe { operation.start(self.communicator()) }?;
        Ok(Pending {
            requests: self.requests,
            entry: self.requests.add(raw),
            buffers: Some(buffers),
        })
    }

    /// Waits for the raw request that `start` gives, before the scope ends or hands `buffers` back.
    #[inline]
    pub(crate) fn begin<B: Borrowed>(
        &self,
        buffers: B,
        start: impl FnOnce(&mut B) -> Result<RawRequest>,
    ) -> Result<Pending<'scope, B>> {
        let mut pending = Pending { requests: self.requests, entry: Entry::DONE, buffers: None };
        // SAFETY: nothing has started yet.
        let buffers = unsafe { pending.buffers.insert(InFlight::new(buffers)).get() };
        pending.entry = self.requests.add(start(buffers)?);
        Ok(pending)
    }

    #[inline]
    pub(crate) fn communicator(&self) -> &'scope Communicator {
        self.requests.communicator
    }
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}

/// An operation under way in a [`Scope`]. If you drop it, the end of the scope waits for the
/// operation.
pub struct Pending<'scope, B: Borrowed> {
    requests: &'scope RequestSet<'scope>,
    entry: Entry,
    /// `None` only while it is being made or consumed.
    buffers: Option<InFlight<B>>,
}

impl<B: Borrowed> Pending<'_, B> {
    /// Waits for the operation, and hands its buffers back for use in the rest of the scope.
    #[inline]
    pub fn wait(mut self) -> Result<(B, Status)> {
        let status = self.requests.wait(std::mem::replace(&mut self.entry, Entry::DONE))?;
        // SAFETY: the operation is done.
        Ok((unsafe { self.buffers.take().expect("it is consumed once").take() }, status))
    }

    /// Waits for at most `timeout`, as [`Request::wait_timeout`](crate::Request::wait_timeout) does.
    /// The end of the scope still waits for the operation, unless you [cancel](Self::cancel) it.
    #[must_use = "the operation is still under way if the time ran out"]
    pub fn wait_timeout(&self, timeout: Duration) -> bool {
        wait::is_done_within(self, timeout)
    }

    /// Makes progress, and tells whether [`wait`](Self::wait) would return at once.
    pub fn is_done(&self) -> bool {
        self.requests.with(&self.entry, RawRequest::poll).unwrap_or(true)
    }

    /// Cancels a receive, as [`Request::cancel`](crate::Request::cancel) does.
    pub fn cancel(&self) -> bool {
        self.requests.with(&self.entry, RawRequest::cancel).unwrap_or(false)
    }
}

impl<B: Borrowed> Single for Pending<'_, B> {}
impl<B: Borrowed> List for Pending<'_, B> {
    fn visit<'a>(&'a self, visitor: &mut impl Visitor<'a>) {
        let endpoint = self.requests.communicator.endpoint();
        self.requests.show(&self.entry, |request| visitor(Some((endpoint, request))));
    }
}

impl<B: Borrowed> Drop for Pending<'_, B> {
    #[inline]
    fn drop(&mut self) {
        if let Some(buffers) = self.buffers.take() {
            // SAFETY: they are `Borrowed`, so they own none of the operation's memory.
            drop(unsafe { buffers.into_owner() });
        }
    }
}

impl<B: Borrowed> fmt::Debug for Pending<'_, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").finish_non_exhaustive()
    }
}
