//! A connection as a byte stream.
//!
//! Each write is a message, and an empty one ends the stream. The reader returns credit for what it
//! has taken, so a writer is never more than a window ahead.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, mem};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{Operation, Peer};
use crate::base::{COLLECTIVE_CONTEXT, Error, Status};
use crate::progress::{ProgressGuard, poll_budget};

const STREAM: u64 = !COLLECTIVE_CONTEXT - 4;
/// The tag of the stream's bytes.
const DATA: i32 = 0;
/// The tag of a message that returns one [`CREDIT`], or if it is empty says that the reader has gone.
const CREDITS: i32 = 1;

/// The lengths between which the longest write lies. It follows the link's eager limit, so that a
/// write within the window does not wait for a read.
const LONGEST_WRITE: [usize; 2] = [1 << 10, 32 << 10];
/// What a message counts against the window beside its bytes.
const OVERHEAD: usize = 128;
const CREDIT: usize = 64 << 10;
const WINDOW: usize = 4 * CREDIT;

/// A connection as [`AsyncRead`] and [`AsyncWrite`], from [`Peer::stream`].
///
/// A read gives 0 bytes only after the other side has shut its stream down or dropped it. If the
/// connection ends in any other way, reads and writes fail with [`ErrorKind::ConnectionReset`].
pub struct Stream {
    reader: Reader,
    writer: Writer,
    peer: Peer,
}

type Receiving<B> = Operation<(B, Status), B>;

struct Reader {
    receiving: Option<Receiving<Vec<u8>>>,
    /// The last message, unless the receive has it.
    buffer: Vec<u8>,
    unread: std::ops::Range<usize>,
    /// What has been received since the last credit.
    owed: usize,
    end: Option<Result<(), Error>>,
}

/// A send, with what moves it on if nobody polls.
type Sending = (Operation<Vec<u8>, Vec<u8>>, Option<ProgressGuard>);

struct Writer {
    sending: Option<Sending>,
    buffer: Vec<u8>,
    awaiting_credit: Option<Receiving<[u8; 1]>>,
    /// What has been sent, less the credits that have been taken.
    outstanding: usize,
    longest: usize,
    is_shut: bool,
    is_unread: bool,
    failure: Option<Error>,
}

impl Peer {
    /// Opens a byte stream on this connection. The peer gets the other end by the same call.
    /// Messages, reads and writes still work beside the stream. A connection has only one stream,
    /// so a second call fails.
    pub fn stream(&self) -> io::Result<Stream> {
        if !self.claim_stream() {
            let cause =
                "the stream of this connection was already opened: connect again for another";
            return Err(io::Error::new(ErrorKind::AlreadyExists, cause));
        }
        let eager_limit = self.endpoint().with(|worker| worker.engine.eager_limit(self.id()));
        let reader =
            Reader { receiving: None, buffer: Vec::new(), unread: 0..0, owed: 0, end: None };
        let writer = Writer {
            sending: None,
            buffer: Vec::new(),
            awaiting_credit: None,
            outstanding: 0,
            longest: eager_limit.clamp(LONGEST_WRITE[0], LONGEST_WRITE[1]),
            is_shut: false,
            is_unread: false,
            failure: None,
        };
        Ok(Stream { reader, writer, peer: self.clone() })
    }
}

impl Stream {
    /// The connection that carries this stream.
    pub fn peer(&self) -> &Peer {
        &self.peer
    }
}

fn io_error(error: &Error) -> io::Error {
    let kind = match error {
        Error::TooLong { .. } => ErrorKind::InvalidData,
        _ => ErrorKind::ConnectionReset,
    };
    io::Error::new(kind, error.clone())
}

impl Reader {
    /// Ready once there are unread bytes, or the stream has ended.
    fn poll_fill(&mut self, peer: &Peer, task: &mut Context<'_>) -> Poll<()> {
        if !self.unread.is_empty() || self.end.is_some() {
            return poll_budget(task);
        }
        let receiving = self.receiving.get_or_insert_with(|| {
            self.buffer.resize(LONGEST_WRITE[1], 0);
            peer.recv_in(STREAM, Some(DATA), mem::take(&mut self.buffer))
        });
        let received = ready!(Pin::new(receiving).poll(task));
        self.receiving = None;
        match received {
            Ok((_, Status { bytes: 0, .. })) => self.end = Some(Ok(())),
            Ok((buffer, Status { bytes, .. })) => {
                (self.buffer, self.unread) = (buffer, 0..bytes);
                self.owed += bytes + OVERHEAD;
            }
            Err(failed) => self.end = Some(Err(failed.error)),
        }
        if self.owed >= CREDIT {
            self.owed -= CREDIT;
            // A dropped send still goes. If the peer has gone, the next receive says so.
            drop(peer.send_in(STREAM, CREDITS, [0]));
        }
        Poll::Ready(())
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { reader, peer, .. } = self.get_mut();
        if out.remaining() == 0 {
            return Poll::Ready(Ok(()));
        }
        ready!(reader.poll_fill(peer, task));
        if let Some(end) = &reader.end {
            return Poll::Ready(end.as_ref().map_err(io_error).copied());
        }
        let len = reader.unread.len().min(out.remaining());
        out.put_slice(&reader.buffer[reader.unread.start..][..len]);
        reader.unread.start += len;
        Poll::Ready(Ok(()))
    }
}

impl Writer {
    fn check(&self) -> io::Result<()> {
        self.failure.as_ref().map(io_error).map_or(Ok(()), Err)
    }

    /// Sends the buffer.
    fn send(&mut self, peer: &Peer) {
        self.outstanding += self.buffer.len() + OVERHEAD;
        let send = peer.send_in(STREAM, DATA, mem::take(&mut self.buffer));
        let guard = send.is_running().then(|| peer.endpoint().keep_progressing().ok());
        self.sending = Some((send, guard.flatten()));
    }

    /// Ready once the last send has ended.
    fn poll_sent(&mut self, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        if let Some((send, _)) = &mut self.sending {
            match ready!(Pin::new(send).poll(task)) {
                Ok(buffer) => self.buffer = buffer,
                Err(failed) => self.failure = Some(failed.error),
            }
            self.sending = None;
            self.buffer.clear();
        }
        Poll::Ready(self.check())
    }

    /// Ready once the window has room, or the reader has gone. The last send must have ended too,
    /// unless the reader has gone: its node may then never empty its ring.
    fn poll_room(&mut self, peer: &Peer, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        let is_sending = self.poll_sent(task)?.is_pending();
        while (is_sending || self.outstanding >= WINDOW)
            && !self.is_unread
            && self.failure.is_none()
        {
            let receive = || peer.recv_in(STREAM, Some(CREDITS), [0]);
            match ready!(Pin::new(self.awaiting_credit.get_or_insert_with(receive)).poll(task)) {
                Ok((_, Status { bytes: 0, .. })) => self.is_unread = true,
                Ok(_) => self.outstanding = self.outstanding.saturating_sub(CREDIT),
                Err(failed) => self.failure = Some(failed.error),
            }
            self.awaiting_credit = None;
        }
        Poll::Ready(self.check())
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(task, &[IoSlice::new(data)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { writer, peer, .. } = self.get_mut();
        let broken = |cause| Poll::Ready(Err(io::Error::new(ErrorKind::BrokenPipe, cause)));
        if writer.is_shut {
            return broken("this side has shut the stream down");
        }
        ready!(writer.poll_room(peer, task))?;
        if writer.is_unread {
            return broken("the peer has dropped the stream");
        }
        for part in parts {
            let room = writer.longest - writer.buffer.len();
            writer.buffer.extend_from_slice(&part[..part.len().min(room)]);
        }
        let len = writer.buffer.len();
        if len > 0 {
            writer.send(peer);
        }
        Poll::Ready(Ok(len))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { writer, peer, .. } = self.get_mut();
        if writer.sending.is_some() {
            ready!(writer.poll_sent(task))?;
            peer.endpoint().with(|worker| worker.engine.flush_deferred());
        }
        Poll::Ready(writer.check())
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { writer, peer, .. } = &mut *self;
        if !writer.is_shut {
            ready!(writer.poll_sent(task))?;
            writer.is_shut = true;
            writer.send(peer);
        }
        // Once all has been sent, it does no harm that the peer has closed first.
        ready!(self.as_mut().poll_flush(task))
            .or_else(|error| match self.writer.failure {
                Some(Error::Disconnected { .. }) => Ok(()),
                _ => Err(error),
            })
            .into()
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.peer.endpoint().is_inherited() {
            return;
        }
        let end = (!self.writer.is_shut).then_some(DATA);
        let gone = self.reader.end.is_none().then_some(CREDITS);
        for tag in end.into_iter().chain(gone) {
            drop(self.peer.send_in(STREAM, tag, []));
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Stream").field(&self.peer).finish()
    }
}
