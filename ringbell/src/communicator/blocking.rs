//! The everyday calls, which return when their buffers are free again.
#![allow(unsafe_code)]

use ringbell_transport::{self as transport, Mode};

use crate::op::Reduction;
use crate::raw_request::RawRequest;
use crate::scope::RequestSet;
use crate::{
    Communicator, Destination, ElementType, InPlace, Operation, Origin, Plain, Result, Source,
    Status, Tags, Target,
};

impl Communicator {
    /// Sends `data` to rank `to`, and returns when `data` may be changed again. The `tag` must not
    /// be negative.
    ///
    /// The call may wait until the receive is posted, and for a long message it always does. Ranks
    /// that all send before they receive can therefore deadlock: use [`send_recv`](Self::send_recv)
    /// or a [`scope`](Self::scope) instead.
    #[inline]
    pub fn send<T: Plain>(
        &self,
        data: &(impl Source<T> + ?Sized),
        to: impl Destination,
        tag: i32,
    ) -> Result<()> {
        self.send_as(data.content().element_type, data, to, tag)
    }

    #[inline]
    pub(super) fn send_as<T: Plain>(
        &self,
        element_type: ElementType,
        data: &(impl Source<T> + ?Sized),
        to: impl Destination,
        tag: i32,
    ) -> Result<()> {
        let buffer = data.raw()?;
        let Some(envelope) = self.envelope(to.to_rank(), tag, element_type)? else {
            return Ok(());
        };
        // SAFETY: `data` is borrowed until the send is over.
        Ok(unsafe { self.endpoint().send_raw(&buffer, envelope, Mode::Standard) }?)
    }

    /// Receives the first message that matches `from` and `tag`. The message may be shorter than
    /// `buffer`.
    ///
    /// Messages from one rank do not overtake each other. The call fails with
    /// [`Type`](crate::ErrorKind::Type) if the message has a different element type from `buffer`,
    /// or is not a whole number of items.
    #[inline]
    pub fn recv<T: Plain>(
        &self,
        buffer: &mut (impl Target<T> + ?Sized),
        from: impl Origin,
        tag: impl Tags,
    ) -> Result<Status> {
        let (content, buffer) = (buffer.content(), buffer.raw_mut()?);
        let Some(pattern) = self.pattern(from.to_senders(), tag.to_tag())? else {
            return Ok(Status::default());
        };
        // SAFETY: the buffer is borrowed mutably until the receive is over.
        let status = unsafe { self.endpoint().recv_raw(&buffer, pattern) }?;
        content.accept(status, self)
    }

    /// Sends `data` and receives into `buffer` at the same time, so that ranks in a ring cannot
    /// deadlock. If an argument is invalid, neither the send nor the receive starts.
    pub fn send_recv<T: Plain>(
        &self,
        data: &(impl Source<T> + ?Sized),
        to: impl Destination,
        buffer: &mut (impl Target<T> + ?Sized),
        from: impl Origin,
        tag: i32,
    ) -> Result<Status> {
        let (sent, content) = (data.content().element_type, buffer.content());
        let (data, envelope) = (data.raw()?, self.envelope(to.to_rank(), tag, sent)?);
        let (buffer, pattern) = (buffer.raw_mut()?, self.pattern(from.to_senders(), Some(tag))?);
        // The receive of a failed send ends as those of a failed scope do.
        let give_up = |receive, error: &transport::Error| {
            let requests = RequestSet::new(self);
            // SAFETY: the buffer is borrowed until `give_up_after` has returned.
            requests.add(unsafe { RawRequest::of_receive(receive, &buffer, content) });
            requests.give_up_after(&error.clone().into());
        };
        let (endpoint, send, receive) = (self.endpoint(), (&data, envelope), (&buffer, pattern));
        // SAFETY: both buffers are borrowed until the wait, or `give_up`, has returned.
        let started = unsafe { endpoint.start_send_recv(send, receive, give_up) }?;
        let status = endpoint.wait_send_recv(started, give_up)?;
        pattern.map_or(Ok(Status::default()), |_| content.accept(status, self))
    }

    /// Returns once all ranks have entered the barrier.
    #[inline]
    pub fn barrier(&self) -> Result<()> {
        Ok(self.inner().barrier()?)
    }

    /// Copies `data` from rank `root` into `data` on every other rank.
    #[inline]
    pub fn broadcast<T: Plain>(
        &self,
        data: &mut (impl Target<T> + ?Sized),
        root: usize,
    ) -> Result<()> {
        self.run(Operation::broadcast(data, root)).map(drop)
    }

    /// Combines the `data` of all ranks item by item, and overwrites `data` with the result. Every
    /// rank gets exactly the same bits.
    ///
    /// [`allreduce_scalar`](Self::allreduce_scalar) takes a single value. [`Operation`] has the other
    /// collective operations, and the other forms of these.
    #[inline]
    pub fn allreduce<T: Plain>(
        &self,
        data: &mut (impl Target<T> + ?Sized),
        op: impl Reduction<T>,
    ) -> Result<()> {
        self.run(Operation::allreduce(InPlace, data, op)).map(drop)
    }
}
