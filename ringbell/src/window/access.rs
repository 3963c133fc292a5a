//! Puts and gets: blocking, in a scope, and on owned buffers.

use std::ptr;

use ringbell_collectives::Data;
use ringbell_transport as transport;

use super::{Position, Window};
use crate::buffer::{BufferRef, InFlight};
use crate::raw_request::RawRequest;
use crate::{
    Borrowed, Destination, Failed, Owned, Pending, Plain, Request, Result, Scope, Source, Target,
};

#[inline]
pub(super) fn data_at(buffer: &BufferRef) -> Data<'_> {
    Data { base: buffer.base, count: buffer.count, datatype: &buffer.datatype }
}

impl<T: Plain, M> Window<T, M> {
    /// Writes `data` to rank `to`'s part of the window, and returns when `data` may be changed
    /// again. The items have arrived after a [`flush`](Self::flush), or at the end of the epoch.
    #[inline]
    pub fn put(
        &self,
        data: &(impl Source<T> + ?Sized),
        to: impl Destination,
        at: impl Position,
    ) -> Result<()> {
        // SAFETY: `data` is borrowed until it is released.
        self.blocking(to, |rank| unsafe { self.issue_put(data, rank, at) })
    }

    /// Reads items from rank `from`'s part of the window, and returns when `buffer` holds them.
    #[inline]
    pub fn get(
        &self,
        buffer: &mut (impl Target<T> + ?Sized),
        from: impl Destination,
        at: impl Position,
    ) -> Result<()> {
        // SAFETY: `buffer` is borrowed until it is released.
        self.blocking(from, |rank| unsafe { self.issue_get(buffer, rank, at) })
    }

    /// Starts a [`put`](Self::put) of an owned buffer. The request is done when the buffer may be
    /// changed again.
    pub fn start_put<B: Source<T> + Owned>(
        &self,
        data: B,
        to: impl Destination,
        at: impl Position,
    ) -> Result<Request<B>, Failed<B>> {
        // SAFETY: the request keeps the buffer in flight until it is done, or leaks it.
        self.request(data, to, |data, rank| unsafe { self.issue_put(data, rank, at) })
    }

    /// Starts a [`get`](Self::get) into an owned buffer.
    pub fn start_get<B: Target<T> + Owned>(
        &self,
        buffer: B,
        from: impl Destination,
        at: impl Position,
    ) -> Result<Request<B>, Failed<B>> {
        // SAFETY: as in `start_put`.
        self.request(buffer, from, |buffer, rank| unsafe { self.issue_get(buffer, rank, at) })
    }

    /// # Safety
    /// The memory of `data` stays valid and unchanged until it is released.
    #[inline]
    unsafe fn issue_put(
        &self,
        data: &(impl Source<T> + ?Sized),
        rank: usize,
        at: impl Position,
    ) -> Result<()> {
        let buffer = data.buffer_ref()?;
        let buffer = BufferRef::single(buffer.as_ref())?;
        // SAFETY: the caller's promise.
        self.aim(buffer, rank, at, |target| unsafe { self.inner.put(data_at(buffer), target) })
    }

    /// # Safety
    /// The memory of `buffer` stays valid and unused until it is released.
    #[inline]
    unsafe fn issue_get(
        &self,
        buffer: &mut (impl Target<T> + ?Sized),
        rank: usize,
        at: impl Position,
    ) -> Result<()> {
        let buffer = buffer.buffer_mut()?;
        let buffer = BufferRef::single(buffer.as_ref())?;
        // SAFETY: the caller's promise.
        self.aim(buffer, rank, at, |target| unsafe { self.inner.get(data_at(buffer), target) })
    }

    /// Issues an access, and releases its buffers whatever the outcome.
    #[inline]
    pub(super) fn blocking(
        &self,
        rank: impl Destination,
        issue: impl FnOnce(usize) -> Result<()>,
    ) -> Result<()> {
        let Some(rank) = rank.to_rank() else { return Ok(()) };
        let issued = issue(rank);
        let released = self.inner.release(rank);
        issued.and_then(|()| Ok(released?))
    }

    /// Issues an access. Its buffers are released when the raw request is done, or with the error.
    fn issue_request(
        &self,
        rank: impl Destination,
        issue: impl FnOnce(usize) -> Result<()>,
    ) -> Result<RawRequest> {
        let Some(rank) = rank.to_rank() else {
            return Ok(RawRequest::new(transport::Request::DONE));
        };
        let started = issue(rank).and_then(|()| Ok(self.inner.completion(rank)?));
        // The first error is the one to report.
        started.map(RawRequest::new).inspect_err(|_| drop(self.inner.release(rank)))
    }

    fn request<B: Owned>(
        &self,
        buffers: B,
        rank: impl Destination,
        issue: impl FnOnce(&mut B, usize) -> Result<()>,
    ) -> Result<Request<B>, Failed<B>> {
        let begin = |buffers: &mut B| self.issue_request(rank, |rank| issue(buffers, rank));
        Ok(Request::new(&self.communicator, InFlight::begin(buffers, begin)?))
    }
}

/// # Panics
/// If the window and the scope belong to different ranks of a [test](crate::testing).
impl<'scope> Scope<'scope, '_> {
    /// Starts a [`Window::put`] of a borrowed buffer. It is done when `data` may be changed again.
    pub fn put<T: Plain, M, B: Source<T> + Borrowed + 'scope>(
        &self,
        window: &Window<T, M>,
        data: B,
        to: impl Destination,
        at: impl Position,
    ) -> Result<Pending<'scope, B>> {
        // SAFETY: the data is borrowed for the whole scope.
        self.access(window, data, to, |data, rank| unsafe { window.issue_put(data, rank, at) })
    }

    /// Starts a [`Window::get`] into a borrowed buffer. It is done when the buffer holds the items.
    pub fn get<T: Plain, M, B: Target<T> + Borrowed + 'scope>(
        &self,
        window: &Window<T, M>,
        buffer: B,
        from: impl Destination,
        at: impl Position,
    ) -> Result<Pending<'scope, B>> {
        // SAFETY: the buffer is borrowed for the whole scope, and in flight until the get is done.
        self.access(window, buffer, from, |into, rank| unsafe { window.issue_get(into, rank, at) })
    }

    fn access<T: Plain, M, B: Borrowed>(
        &self,
        window: &Window<T, M>,
        buffers: B,
        rank: impl Destination,
        issue: impl FnOnce(&mut B, usize) -> Result<()>,
    ) -> Result<Pending<'scope, B>> {
        assert!(
            ptr::eq(self.communicator().endpoint(), window.communicator.endpoint()),
            "the window and the scope belong to different ranks"
        );
        self.begin(buffers, |buffers| window.issue_request(rank, |rank| issue(buffers, rank)))
    }
}
