//! The socket of a control connection, inside a machine or between machines.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use bincode::{Decode, Encode};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, Shutdown, recv, recvmsg, send, sendmsg, shutdown, sockopt,
};
use tokio::io::Interest;
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;

use super::codec::{self, LONGEST};
use super::handshake::{HandshakeStream, Step};
use super::keep_alive::KeepAlive;
use super::session::Session;
use crate::link::unacknowledged;
use crate::os::keep_from_children;

enum Stream {
    Unix(UnixStream),
    Network(Arc<Session>),
}

/// It never reads ahead, so a descriptor or a link's records can follow a message.
pub(crate) struct Socket {
    socket: Stream,
    /// The start of what is being received, kept here so that receiving can be cancelled.
    unfinished: Vec<u8>,
}

impl Socket {
    pub(super) fn unix(stream: UnixStream) -> Self {
        keep_from_children(&stream);
        Self { socket: Stream::Unix(stream), unfinished: Vec::new() }
    }

    pub(super) fn tcp(stream: TcpStream, peer_timeout: Duration) -> io::Result<Self> {
        keep_from_children(&stream);
        stream.set_nodelay(true)?;
        let keep_alive = KeepAlive::begin(&stream, peer_timeout)?;
        Ok(Self {
            socket: Stream::Network(Arc::new(Session::new(stream, keep_alive))),
            unfinished: Vec::new(),
        })
    }

    /// None inside a machine.
    pub(super) fn session(&self) -> Option<&Arc<Session>> {
        match &self.socket {
            Stream::Unix(_) => None,
            Stream::Network(session) => Some(session),
        }
    }

    /// Fails inside a machine.
    pub(super) fn peer_address(&self) -> io::Result<SocketAddr> {
        self.session().ok_or_else(codec::unexpected)?.leg().stream.peer_addr()
    }

    /// Repeats a call on a Unix socket until it does not block.
    async fn when<T>(
        &self,
        interest: Interest,
        mut call: impl FnMut(BorrowedFd) -> rustix::io::Result<T>,
    ) -> io::Result<T> {
        let Stream::Unix(stream) = &self.socket else {
            return Err(codec::unexpected());
        };
        let mut attempt = || call(stream.as_fd()).map_err(io::Error::from);
        match attempt() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                stream.async_io(interest, attempt).await
            }
            outcome => outcome,
        }
    }

    async fn write(&self, mut bytes: &[u8]) -> io::Result<()> {
        if let Some(session) = self.session() {
            return session.write(bytes).await;
        }
        while !bytes.is_empty() {
            let call = |socket: BorrowedFd| send(socket, bytes, SendFlags::NOSIGNAL);
            bytes = &bytes[self.when(Interest::WRITABLE, call).await?..];
        }
        Ok(())
    }

    async fn read_up_to(&mut self, len: usize) -> io::Result<()> {
        while self.unfinished.len() < len {
            let mut space = vec![0; len - self.unfinished.len()];
            let count = if let Some(session) = self.session() {
                session.read(&mut space).await?
            } else {
                let call = |socket: BorrowedFd| recv(socket, &mut space[..], RecvFlags::empty());
                self.when(Interest::READABLE, call).await?.0
            };
            match count {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                count => self.unfinished.extend(&space[..count]),
            }
        }
        Ok(())
    }

    pub(crate) async fn send(&self, message: &impl Encode) -> io::Result<()> {
        let body = codec::encode(message)?;
        self.write(&[&(body.len() as u32).to_le_bytes(), &body[..]].concat()).await
    }

    pub(crate) async fn receive<T: Decode<()>>(&mut self) -> io::Result<T> {
        const PREFIX: usize = size_of::<u32>();
        self.read_up_to(PREFIX).await?;
        let len = u32::from_le_bytes(*self.unfinished.first_chunk().expect("read")) as usize;
        if len > LONGEST {
            return Err(codec::unexpected());
        }
        self.read_up_to(PREFIX + len).await?;
        codec::decode(&std::mem::take(&mut self.unfinished)[PREFIX..])
    }

    pub(super) async fn send_descriptor(&self, file: BorrowedFd<'_>) -> io::Result<()> {
        let call = |socket: BorrowedFd| {
            let (mut space, files) =
                ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [file]);
            let mut control = SendAncillaryBuffer::new(&mut space);
            control.push(SendAncillaryMessage::ScmRights(&files));
            sendmsg(socket, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL).map(drop)
        };
        self.when(Interest::WRITABLE, call).await
    }

    /// Also returns the id of the process that sent it.
    pub(super) async fn receive_descriptor(&self) -> io::Result<(OwnedFd, i32)> {
        let Stream::Unix(stream) = &self.socket else {
            return Err(codec::unexpected());
        };
        let call = |socket: BorrowedFd| {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let flags = RecvFlags::CMSG_CLOEXEC;
            if recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, flags)?.bytes == 0 {
                return Err(rustix::io::Errno::CONNRESET);
            }
            let file = control.drain().find_map(|message| match message {
                RecvAncillaryMessage::ScmRights(mut files) => files.next(),
                _ => None,
            });
            // The kernel drops a descriptor for which there is no room.
            file.ok_or(rustix::io::Errno::MFILE)
        };
        let file = self.when(Interest::READABLE, call).await?;
        Ok((file, stream.peer_cred()?.pid().unwrap_or_default()))
    }

    /// Gives the socket to a link. It gets no timeout, since a slow reader may keep it full for long.
    pub(super) fn into_data_socket(self) -> io::Result<OwnedFd> {
        let leg = self.session().map(|session| session.leg());
        drop(self);
        let stream = leg.and_then(Arc::into_inner).ok_or_else(codec::unexpected)?.stream;
        // These probes only keep a firewall from forgetting the connection.
        sockopt::set_tcp_keepidle(&stream, Duration::from_secs(60))?;
        sockopt::set_tcp_keepintvl(&stream, Duration::from_secs(60))?;
        sockopt::set_tcp_keepcnt(&stream, 127)?;
        sockopt::set_tcp_user_timeout(&stream, 0)?;
        Ok(stream.into_std()?.into())
    }

    /// Sends a last message, and closes once that has arrived. A reset would stop its retransmission.
    pub(crate) async fn close_with(mut self, last: &impl Encode) {
        const POLL_EVERY: Duration = Duration::from_millis(5);
        let mut open = self.send(last).await.is_ok();
        while open && self.session().is_some_and(|it| unacknowledged(it.leg().as_fd()) > 0) {
            open = !matches!(timeout(POLL_EVERY, self.receive::<()>()).await, Ok(Err(_)));
        }
        self.close();
    }

    /// Shuts the socket down, since a forked child may hold it open.
    pub(crate) fn close(self) {
        let _ = match &self.socket {
            Stream::Unix(stream) => shutdown(stream, Shutdown::Both),
            Stream::Network(session) => shutdown(&*session.leg(), Shutdown::Both),
        };
    }
}

impl HandshakeStream for Socket {
    async fn send_step(&mut self, step: &[u8]) -> io::Result<()> {
        self.write(step).await
    }

    async fn receive_step(&mut self) -> io::Result<Step> {
        self.read_up_to(size_of::<Step>()).await?;
        Ok(std::mem::take(&mut self.unfinished).try_into().expect("so many were read"))
    }
}
