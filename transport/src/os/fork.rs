//! Sockets across `fork` and `exec`: the one that a launcher passes down, and those that children
//! must not keep.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::Once;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use rustix::io::{FdFlags, fcntl_getfd, fcntl_setfd};
use rustix::process::Pid;

/// The inode of each of our sockets, by descriptor. The inode tells whether the descriptor has
/// since been closed and reused.
static SOCKETS: [AtomicU32; 1 << 18] = [const { AtomicU32::new(0) }; _];
static END: AtomicUsize = AtomicUsize::new(0);

/// Duplicates a socket inherited from a launcher, and also returns the launcher's process id. A
/// program that a rank starts inherits the number but not the socket, so the number may be closed,
/// or name a file of that program's own.
pub(crate) fn inherit_socket(descriptor: RawFd) -> io::Result<(UnixStream, Option<Pid>)> {
    let (launcher, _) = peer_of(&descriptor)?;
    // SAFETY: the descriptor is open, and the launcher passed it on for this use.
    let inherited = unsafe { BorrowedFd::borrow_raw(descriptor) };
    if fcntl_getfd(inherited)?.contains(FdFlags::CLOEXEC)
        || launcher == Some(rustix::process::getpid())
    {
        return Err(io::Error::other("this process opened it"));
    }
    let socket = UnixStream::from(inherited.try_clone_to_owned()?);
    fcntl_setfd(inherited, FdFlags::CLOEXEC)?;
    socket.set_nonblocking(false)?;
    Ok((socket, launcher))
}

/// The process and the user at the other end of a Unix socket.
pub(crate) fn peer_of(socket: &impl AsRawFd) -> io::Result<(Option<Pid>, u32)> {
    let (socket, mut peer) = (socket.as_raw_fd(), libc::ucred { pid: 0, uid: 0, gid: 0 });
    let (out, mut size) = ((&raw mut peer).cast(), size_of::<libc::ucred>() as libc::socklen_t);
    // SAFETY: `out` has room for `size` bytes. Unlike rustix, this copes with a peer outside our
    // container, whose process id is 0.
    match unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, out, &mut size) } {
        0 => Ok((Pid::from_raw(peer.pid), peer.uid)),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Replaces the socket with `/dev/null` in every child that is forked from now on. Peers learn of a
/// rank's death when its sockets close, and a child that runs on, such as a data loader, would keep
/// them open.
pub(crate) fn keep_from_children(socket: impl AsFd) {
    static HANDLER: Once = Once::new();
    super::stay_loaded();
    // SAFETY: the handler makes only calls that are safe between `fork` and `exec`.
    HANDLER.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(close_in_child)) });
    let descriptor = socket.as_fd().as_raw_fd();
    if let (Some(entry), Some(inode)) = (SOCKETS.get(descriptor as usize), inode(descriptor)) {
        entry.store(inode, Relaxed);
        END.fetch_max(descriptor as usize + 1, Relaxed);
    }
}

fn inode(descriptor: i32) -> Option<u32> {
    // SAFETY: all integers, and a descriptor that is not open only fails the call.
    unsafe {
        let mut status: libc::stat = std::mem::zeroed();
        let open = libc::fstat(descriptor, &mut status) == 0;
        (open && status.st_mode & libc::S_IFMT == libc::S_IFSOCK).then_some(status.st_ino as u32)
    }
}

extern "C" fn close_in_child() {
    // SAFETY: each descriptor stays open, and the thread that uses it does not exist in a child.
    unsafe {
        let null = libc::open(c"/dev/null".as_ptr(), libc::O_RDWR | libc::O_CLOEXEC);
        for (descriptor, entry) in (0..).zip(&SOCKETS[..END.load(Relaxed)]) {
            let ours = entry.load(Relaxed);
            if ours != 0 && inode(descriptor) == Some(ours) {
                libc::dup3(null, descriptor, libc::O_CLOEXEC);
            }
        }
        libc::close(null);
    }
}

/// Runs `check` in a forked child, and fails unless it returns true.
#[cfg(test)]
pub(crate) fn in_child(check: impl FnOnce() -> bool) {
    // SAFETY: the child runs `check` and exits. The C library keeps its allocator usable there.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            // A child that hangs fails too.
            libc::alarm(120);
            let passed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(check));
            libc::_exit(i32::from(!passed.unwrap_or(false)));
        }
        let mut status = -1;
        libc::waitpid(child, &mut status, 0);
        assert_eq!(status, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_keeps_the_programs_sockets_and_not_ours() {
        let (ours, theirs) = UnixStream::pair().unwrap();
        keep_from_children(&ours);
        in_child(|| inode(ours.as_raw_fd()).is_none() && inode(theirs.as_raw_fd()).is_some());
        assert!(inode(ours.as_raw_fd()).is_some());
    }
}
