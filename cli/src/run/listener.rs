//! The socket at which a rank reaches us when a wrapper has closed `PMI_FD`, as Python's
//! `subprocess` does.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::{fs, io};

use nix::sys::socket::{getsockopt, sockopt};
use rustix::process::{Pid, geteuid};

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
        let pid = Pid::from_raw(peer.pid())?;
        may_be_process(peer.uid(), pid).then_some((socket, pid))
    }
}

/// Whether a connection of `user` can be from the process that has this id now. The one that
/// connected may have ended, and left its socket to another and its id to a rank.
fn may_be_process(user: u32, pid: Pid) -> bool {
    // A wrapper such as `sudo` changes the user.
    [0, geteuid().as_raw()].contains(&user)
        || fs::metadata(format!("/proc/{}", pid.as_raw_pid())).is_ok_and(|it| it.uid() == user)
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_user_is_not_taken_for_a_process_of_ours() {
        let (user, pid) = (geteuid().as_raw(), rustix::process::getpid());
        assert!(may_be_process(user, pid));
        assert!(!may_be_process(user + 1, pid));
    }
}
