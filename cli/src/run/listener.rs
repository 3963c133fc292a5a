//! The socket at which a rank reaches us when a wrapper has closed `PMI_FD`, as Python's
//! `subprocess` does.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use nix::sys::socket::{getsockopt, sockopt};
use rustix::process::Pid;

pub(super) struct Listener {
    socket: UnixListener,
    /// In the abstract namespace, which leaves no file behind.
    pub(super) name: String,
}

impl Listener {
    pub(super) fn bind() -> io::Result<Self> {
        let name = format!("ringbell-pmi-{:x}", getrandom::u64()?);
        let socket = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        socket.set_nonblocking(true)?;
        Ok(Self { socket, name })
    }

    /// A connection that waits, and the process that made it. Anyone on the machine can connect.
    pub(super) fn accept(&self) -> Option<(UnixStream, Pid)> {
        let (socket, _) = self.socket.accept().ok()?;
        let peer = getsockopt(&socket, sockopt::PeerCredentials).ok()?;
        Some((socket, Pid::from_raw(peer.pid())?))
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
