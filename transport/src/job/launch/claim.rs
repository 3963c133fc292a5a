//! Keeps a program that a rank starts from joining as that rank, by the variables that it inherits.

use std::io::ErrorKind;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use crate::os::keep_from_children;

/// The exclusive right to be one rank. It is the name of an abstract socket, which the kernel gives
/// to one process at a time.
pub(super) struct Claim {
    _name: Option<UnixDatagram>,
}

impl Claim {
    /// Claims `rank` of `job`. The error names `variable`, from which the rank's number came.
    pub(super) fn take(job: &str, rank: usize, variable: &str) -> Result<Self, String> {
        let job = twox_hash::XxHash3_64::oneshot(job.as_bytes());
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
mod tests {
    use super::*;

    #[test]
    fn a_forked_child_does_not_hold_the_claim() {
        let job = fastrand::u64(..).to_string();
        let name = Claim::take(&job, 0, "RANK").unwrap()._name.unwrap();
        crate::os::in_child(|| name.local_addr().is_err());
        assert!(Claim::take(&job, 0, "RANK").is_err());
    }
}
