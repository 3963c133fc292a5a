//! Reaches a PMI-1 launcher from behind a wrapper that has closed `PMI_FD`, as Python's
//! `subprocess` does.

use std::env;
use std::io::Read;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};

use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, geteuid, pidfd_getfd, pidfd_open};

use super::claim::Claim;
use crate::os::{ancestors, keep_from_children, peer_of};

/// Set by `ringbell run` to `NAME,PMI_FD,PMI_RANK,PMI_SIZE`. It listens at the abstract socket
/// `NAME`. The rest shows whether another launcher has since set those variables.
const LISTENER: &str = "PMI_RINGBELL";

/// A socket in place of `descriptor`, and the launcher's process. `None` if there is no way, or if
/// another program is this rank.
pub(super) fn reach_launcher(
    descriptor: usize,
    rank: usize,
    size: usize,
) -> Option<(UnixStream, Option<Pid>)> {
    let listener = env::var(LISTENER).unwrap_or_default();
    let socket = match listener.strip_suffix(&format!(",{descriptor},{rank},{size}")) {
        Some(name) => connect(name)?,
        None => copy_from_wrapper(descriptor, rank)?,
    };
    keep_from_children(&socket);
    let (launcher, _) = peer_of(&socket).ok()?;
    Some((socket, launcher))
}

fn connect(name: &str) -> Option<UnixStream> {
    let mut socket = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name).ok()?).ok()?;
    // Any user can take the name of a launcher that has ended. Behind `sudo`, ours is another user.
    peer_of(&socket).ok().filter(|&(launcher, user)| {
        user == geteuid().as_raw() || ancestors().any(|process| Some(process.0) == launcher)
    })?;
    // The launcher tells the rank by our ancestors, and accepts with one byte.
    socket.read_exact(&mut [0]).ok().map(|()| socket)
}

/// Other launchers take no new connection. This needs the right to trace the wrapper.
fn copy_from_wrapper(descriptor: usize, rank: usize) -> Option<UnixStream> {
    let (wrapper, path) = ancestors()
        .take_while(|process| process.shares_variables(&["PMI_FD", "PMI_RANK"]))
        .find_map(|process| {
            let path = format!("/proc/{}/fd/{descriptor}", process.0.as_raw_pid());
            let path = std::fs::read_link(path).ok()?.into_os_string().into_string().ok()?;
            path.starts_with("socket:").then_some((process, path))
        })?;
    // A process that has joined has marked its socket so.
    let flags = wrapper.field(&format!("fdinfo/{descriptor}"), "flags")?;
    i32::from_str_radix(&flags, 8).ok().filter(|flags| flags & libc::O_CLOEXEC == 0)?;
    // Held for life, so that our own children do not copy the socket too.
    std::mem::forget(Claim::take(&path, rank, "PMI_RANK").ok()?);
    let process = pidfd_open(wrapper.0, PidfdFlags::empty()).ok()?;
    let socket = pidfd_getfd(process, descriptor as i32, PidfdGetfdFlags::empty()).ok()?;
    Some(UnixStream::from(socket)).filter(|socket| socket.set_nonblocking(false).is_ok())
}
