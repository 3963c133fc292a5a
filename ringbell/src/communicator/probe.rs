//! Probes and matched probes.
#![allow(unsafe_code)]

use std::fmt;
use std::ptr::NonNull;

use ringbell_transport::{self as transport, Worker};
use ringbell_typecache::RawBuffer;

use crate::buffer::Content;
use crate::{Communicator, Origin, Plain, Result, Status, Tags, Target};

impl Communicator {
    /// Waits for a matching message and describes it, without receiving it.
    ///
    /// Another thread may receive the message before this one does. Use [`claim`](Self::claim) to
    /// prevent that.
    pub fn probe(&self, from: impl Origin, tag: impl Tags) -> Result<Status> {
        let Some(pattern) = self.pattern(from.to_senders(), tag.to_tag())? else {
            return Ok(Status::default());
        };
        Ok(Status::of_receive(self.endpoint().wait_for_message(pattern, Worker::probe)?, self))
    }

    /// As [`probe`](Self::probe), but `None` if no such message has arrived.
    pub fn try_probe(&self, from: impl Origin, tag: impl Tags) -> Result<Option<Status>> {
        let Some(pattern) = self.pattern(from.to_senders(), tag.to_tag())? else {
            return Ok(Some(Status::default()));
        };
        let found = self.endpoint().poll(|worker| worker.probe(pattern).transpose());
        Ok(found.transpose()?.map(|status| Status::of_receive(status, self)))
    }

    /// Waits for a matching message and sets it aside, where no other receive can match it. This is
    /// MPI's matched probe.
    pub fn claim(&self, from: impl Origin, tag: impl Tags) -> Result<Message<'_>> {
        let pattern = self.pattern(from.to_senders(), tag.to_tag())?;
        let claimed = pattern.map(|from| self.endpoint().wait_for_message(from, Worker::claim));
        Ok(Message { communicator: self, claimed: claimed.transpose()?, received: false })
    }

    /// As [`claim`](Self::claim), but `None` if no such message has arrived.
    pub fn try_claim(&self, from: impl Origin, tag: impl Tags) -> Result<Option<Message<'_>>> {
        let message = |claimed| Message { communicator: self, claimed, received: false };
        let Some(pattern) = self.pattern(from.to_senders(), tag.to_tag())? else {
            return Ok(Some(message(None)));
        };
        let found = self.endpoint().poll(|worker| worker.claim(pattern).transpose());
        Ok(found.transpose()?.map(|claimed| message(Some(claimed))))
    }

    /// As [`recv`](Self::recv), but `None` if no matching message has begun to arrive. If one has,
    /// this waits for the rest of it.
    pub fn try_recv<T: Plain>(
        &self,
        buffer: &mut (impl Target<T> + ?Sized),
        from: impl Origin,
        tag: impl Tags,
    ) -> Result<Option<Status>> {
        // A bad buffer must not cost the message.
        buffer.raw_mut()?;
        self.try_claim(from, tag)?.map(|mut message| message.recv(buffer)).transpose()
    }
}

/// A message that [`Communicator::claim`] set aside. Dropping it discards the message.
#[must_use = "dropping a message discards it"]
pub struct Message<'a> {
    communicator: &'a Communicator,
    /// `None` from the null rank, and once received.
    claimed: Option<transport::Message>,
    received: bool,
}

impl Message<'_> {
    /// The message's source, tag and length. Ask before you receive the message.
    pub fn status(&self) -> Status {
        let of =
            |claimed: &transport::Message| Status::of_receive(claimed.status(), self.communicator);
        self.claimed.as_ref().map(of).unwrap_or_default()
    }

    pub(super) fn check(&self, content: Content) -> Result<()> {
        let check =
            |claimed: &transport::Message| content.check(claimed.status(), self.communicator);
        self.claimed.as_ref().map_or(Ok(()), check)
    }

    /// Receives the message into `buffer`. If `buffer` is invalid or has the wrong element type,
    /// the call fails and you can try again with another buffer.
    pub fn recv<T: Plain>(&mut self, buffer: &mut (impl Target<T> + ?Sized)) -> Result<Status> {
        let (content, buffer) = (buffer.content(), buffer.raw_mut()?);
        self.check(content)?;
        if std::mem::replace(&mut self.received, true) {
            return Err(crate::Error::other(
                "this message has already been received: claim the next one",
            ));
        }
        let Some(claimed) = self.claimed.take() else {
            return Ok(Status::default());
        };
        let endpoint = self.communicator.endpoint();
        // SAFETY: the buffer is borrowed mutably until the wait below is over.
        let request =
            endpoint.with(|worker| unsafe { worker.start_recv_claimed(&buffer, claimed) });
        Ok(Status::of_receive(endpoint.wait(request)?, self.communicator))
    }
}

impl Drop for Message<'_> {
    /// Receives into nothing, since the sender may be waiting for a receive.
    fn drop(&mut self) {
        let Some(claimed) = self.claimed.take() else {
            return;
        };
        let nothing = RawBuffer::contiguous(NonNull::dangling().as_ptr(), 0);
        self.communicator.endpoint().with(|worker| {
            // SAFETY: the buffer has no bytes.
            let request = unsafe { worker.start_recv_claimed(&nothing, claimed) };
            worker.detach(request, None);
        });
    }
}

impl fmt::Debug for Message<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Message").field(&self.status()).finish()
    }
}
