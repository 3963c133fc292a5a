//! Keeps a program that a rank starts from joining as that rank, by the variables that it inherits.

use std::io::ErrorKind;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use crate::os::keep_from_children;

/// An abstract socket's name, which the kernel gives to one process at a time.
pub(super) struct Claim {
    _name: Option<UnixDatagram>,
}

impl Claim {
    /// `variable` is the one that makes a process this rank of `job`.
    pub(super) fn take(job: &str, rank: usize, variable: &str) -> Result<Self, String> {
        let job = xxhash_rust::xxh3::xxh3_64(job.as_bytes());
        let name = SocketAddr::from_abstract_name(format!("ringbell-{job:x}-{rank}"));
        match name.and_then(|name| UnixDatagram::bind_addr(&name)) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => Err(format!(
                "rank {rank} runs on this machine already: give each rank a {variable} of its own, \
                 and start a program from a rank with `ringbell run`"
            )),
            // A child that outlives a failed job must not bar its restart.
            name => Ok(Self { _name: name.ok().inspect(|name| keep_from_children(name)) }),
        }
    }
}

#[cfg(test)]
#[allow(unsafe_code)]
mod tests {
    use super::*;

    #[test]
    fn a_forked_child_does_not_hold_the_claim() {
        let job = fastrand::u64(..).to_string();
        let name = Claim::take(&job, 0, "RANK").unwrap()._name.unwrap();
        let mut status = -1;
        // SAFETY: the child makes system calls alone, and the status is ours to write.
        unsafe {
            match libc::fork() {
                0 => libc::_exit(name.local_addr().is_ok().into()),
                -1 => panic!("cannot fork"),
                child => libc::waitpid(child, &mut status, 0),
            };
        }
        assert_eq!(status, 0);
        assert!(Claim::take(&job, 0, "RANK").is_err());
    }
}
