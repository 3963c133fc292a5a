//! Takes over the socket that `PMI_FD` names.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;

use rustix::io::{FdFlags, fcntl_getfd, fcntl_setfd};

use crate::job::launch::allow_copies;

/// A program that a rank starts inherits the variable but not the socket, so the number may stand
/// for nothing, or for a file of its own.
pub(in crate::job::launch) fn inherit(descriptor: RawFd) -> io::Result<UnixStream> {
    let mut launcher = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let (out, mut size) = ((&raw mut launcher).cast(), size_of::<libc::ucred>() as libc::socklen_t);
    // SAFETY: `out` has room for `size` bytes. Unlike rustix, this copes with a launcher outside
    // our container, whose process id is 0.
    if unsafe { libc::getsockopt(descriptor, libc::SOL_SOCKET, libc::SO_PEERCRED, out, &mut size) }
        < 0
    {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: it is open, and the launcher passed it on for this use.
    let inherited = unsafe { BorrowedFd::borrow_raw(descriptor) };
    if fcntl_getfd(inherited)?.contains(FdFlags::CLOEXEC)
        || launcher.pid == std::process::id() as i32
    {
        return Err(io::Error::other("this process opened it"));
    }
    let socket = UnixStream::from(inherited.try_clone_to_owned()?);
    fcntl_setfd(inherited, FdFlags::CLOEXEC)?;
    socket.set_nonblocking(false)?;
    allow_copies(rustix::process::Pid::from_raw(launcher.pid));
    Ok(socket)
}
