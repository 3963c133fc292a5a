//! Keeps a program that a rank starts from joining as that rank, by the variables that it inherits.

use std::io::ErrorKind;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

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
            name => Ok(Self { _name: name.ok() }),
        }
    }
}
