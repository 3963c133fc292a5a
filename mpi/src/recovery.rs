//! User-level failure mitigation: the extension by which a job goes on after a rank has died.

use ringbell_collectives::Group;
use ringbell_transport::{self as transport, Endpoint};

use crate::abi::*;
use crate::comm::Comm;
use crate::error::Result;
use crate::{group, job};

/// For an operation that could not start. The extension has failures and revocations reported when
/// a request completes, so for those it gives a request that has failed.
#[cold]
pub(crate) fn defer(endpoint: &Endpoint, error: transport::Error) -> Result<transport::Request> {
    match error {
        transport::Error::Peer { .. } if job::keeps_going() => {}
        transport::Error::Revoked(_) => {}
        _ => return Err(error.into()),
    }
    Ok(endpoint.with(|worker| worker.failed_request(error)))
}

export!(
    fn MPIX_Comm_revoke(comm: Handle<Comm>) -> Result {
        comm.get().map(|comm| comm.revoke())
    }

    fn MPIX_Comm_is_revoked(comm: Handle<Comm>, flag: Out<c_int>) -> Result {
        flag.give(comm.get()?.is_revoked().into())
    }

    fn MPIX_Comm_agree(comm: Handle<Comm>, flag: Out<c_int>) -> Result {
        let mut flags = flag.get().cast_unsigned();
        let agreed = comm.get()?.agree(&mut flags);
        flag.set(flags.cast_signed());
        Ok(agreed?)
    }

    fn MPIX_Comm_shrink(comm: Handle<Comm>, newcomm: Out<Handle<Comm>>) -> Result {
        let comm = comm.get()?;
        newcomm.give(comm.child(comm.shrink()?))
    }

    fn MPIX_Comm_get_failed(comm: Handle<Comm>, failedgrp: Out<Handle<Group>>) -> Result {
        failedgrp.give(group::handle_of(comm.get()?.failed_group()?))
    }

    fn MPIX_Comm_ack_failed(
        comm: Handle<Comm>,
        num_to_ack: c_int,
        num_acked: Out<c_int>,
    ) -> Result {
        let (comm, count) = (comm.get()?, num_to_ack.unsigned(MPI_ERR_ARG, "number of failures")?);
        num_acked.give(narrow(comm.acknowledge(count)))
    }
);
