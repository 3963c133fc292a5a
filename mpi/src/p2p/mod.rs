//! Point-to-point messages: a call's arguments, checked and turned into the transport's.
//!
//! The standard binds the program to leave a buffer to us until its operation has been completed.
//! That promise is the reason for the `unsafe` blocks here.
#![allow(unsafe_code)]

mod exchange;
mod probe;
mod transfer;

use ringbell_transport::{self as transport, Endpoint, Envelope, Mode, Pattern};
use ringbell_typecache::RawBuffer;

use crate::abi::*;
use crate::comm::Comm;
use crate::error::Result;
use crate::request::Role;
use crate::status::{Report, Status};

#[inline(always)]
fn checked_tag(tag: c_int) -> Result<c_int> {
    tag.unsigned(MPI_ERR_TAG, "tag").map(|_| tag)
}

/// None for `MPI_PROC_NULL`.
#[inline(always)]
fn pattern(comm: &Comm, source: c_int, tag: c_int) -> Result<Option<Pattern>> {
    let tag = match tag {
        MPI_ANY_TAG => None,
        _ => Some(checked_tag(tag)?),
    };
    let rank = match source {
        MPI_PROC_NULL => return Ok(None),
        MPI_ANY_SOURCE => None,
        _ => Some(comm.peer(source)?),
    };
    let context = comm.context();
    Ok(Some(Pattern { context, rank, tag }))
}

struct Outgoing {
    buffer: RawBuffer,
    /// None for `MPI_PROC_NULL`.
    to: Option<Envelope>,
}

impl Outgoing {
    #[inline(always)]
    fn new(comm: &Comm, buffer: RawBuffer, dest: c_int, tag: c_int) -> Result<Self> {
        let (context, tag) = (comm.context(), checked_tag(tag)?);
        let to = match dest {
            MPI_PROC_NULL => None,
            _ => Some(Envelope {
                context,
                rank: comm.peer(dest)?,
                tag,
            }),
        };
        Ok(Self { buffer, to })
    }

    #[inline(always)]
    fn send(&self, endpoint: &Endpoint, mode: Mode) -> Result {
        let Some(to) = self.to else { return Ok(()) };
        // SAFETY: the program's promise.
        Ok(unsafe { endpoint.send_raw(&self.buffer, to, mode) }?)
    }

    #[inline(always)]
    fn start(&self, endpoint: &Endpoint, mode: Mode) -> Result<transport::Request> {
        let Some(to) = self.to else {
            return Ok(transport::Request::DONE);
        };
        // SAFETY: the program's promise.
        Ok(unsafe { endpoint.lock().start_send(&self.buffer, to, mode) }?)
    }
}

struct Incoming {
    buffer: RawBuffer,
    /// None for `MPI_PROC_NULL`.
    from: Option<Pattern>,
}

impl Incoming {
    #[inline(always)]
    fn new(comm: &Comm, buffer: RawBuffer, source: c_int, tag: c_int) -> Result<Self> {
        let from = pattern(comm, source, tag)?;
        Ok(Self { buffer, from })
    }

    #[inline(always)]
    fn receive(&self, comm: &Comm, report: Report) -> Result {
        let Some(from) = self.from else {
            report.set(|| Status::NO_PROC);
            return Ok(());
        };
        // SAFETY: the program's promise.
        report.received(comm, unsafe {
            comm.endpoint().recv_raw(&self.buffer, from)
        })
    }

    #[inline(always)]
    fn start(&self, endpoint: &Endpoint) -> Result<transport::Request> {
        let Some(from) = self.from else {
            return Ok(transport::Request::DONE);
        };
        // SAFETY: the program's promise.
        Ok(unsafe { endpoint.lock().start_recv(&self.buffer, from) }?)
    }

    #[inline(always)]
    fn role(&self) -> Role {
        self.from.map_or(Role::NullReceive, |_| Role::Receive)
    }
}
