//! Point-to-point messages: a call's arguments, checked and converted to the transport's.
//!
//! The standard binds the program to leave a buffer to us until its operation has been completed.
//! That promise is the reason for the `unsafe` blocks here.
#![allow(unsafe_code)]

mod buffered;
mod exchange;
mod pool;
mod probe;
mod transfer;

use ringbell_transport::{self as transport, Endpoint, Envelope, Mode, Pattern};
use ringbell_typecache::RawBuffer;

use crate::abi::*;
use crate::comm::Comm;
use crate::error::{Result, fail};
use crate::recovery::defer;
use crate::request::Role;
use crate::status::{Report, Status};
pub(crate) use buffered::Attachment;

#[inline(always)]
fn checked_tag(tag: c_int) -> Result<c_int> {
    tag.unsigned(MPI_ERR_TAG, "tag").map(|_| tag)
}

/// Packs a copy of `data`. Gives the copy as a buffer, and the memory that it lies in. `remedy` ends
/// the message of an error.
fn packed_copy(data: &RawBuffer, remedy: &'static str) -> Result<(RawBuffer, Vec<u8>)> {
    let (bytes, mut copy) = (data.len(), Vec::new());
    if copy.try_reserve_exact(bytes).is_err() {
        return fail!(MPI_ERR_NO_MEM, "no memory for a copy of {bytes} bytes{remedy}");
    }
    // SAFETY: the program's promise, and the copy has the room.
    unsafe { data.pack(0, copy.as_mut_ptr(), bytes) };
    Ok((RawBuffer::contiguous(copy.as_mut_ptr(), bytes), copy))
}

/// None for `MPI_PROC_NULL`.
#[derive(Clone, Copy)]
struct Destination(Option<Envelope>);

impl Destination {
    #[inline(always)]
    fn new(comm: &Comm, dest: c_int, tag: c_int) -> Result<Self> {
        let (context, tag) = (comm.context(), checked_tag(tag)?);
        if dest == MPI_PROC_NULL {
            return Ok(Self(None));
        }
        let rank = comm.peer(dest)?;
        Ok(Self(Some(Envelope::untyped(context, rank, tag))))
    }

    #[inline(always)]
    fn send(self, endpoint: &Endpoint, buffer: &RawBuffer, mode: Mode) -> Result {
        let Some(to) = self.0 else { return Ok(()) };
        // SAFETY: the program's promise.
        Ok(unsafe { endpoint.send_raw(buffer, to, mode) }?)
    }

    #[inline(always)]
    fn start(
        self,
        endpoint: &Endpoint,
        buffer: &RawBuffer,
        mode: Mode,
    ) -> Result<transport::Request> {
        let Some(to) = self.0 else {
            return Ok(transport::Request::DONE);
        };
        // SAFETY: the program's promise.
        unsafe { endpoint.start_send(buffer, to, mode) }.or_else(|error| defer(endpoint, error))
    }
}

/// None for `MPI_PROC_NULL`.
#[derive(Clone, Copy)]
struct Source(Option<Pattern>);

impl Source {
    #[inline(always)]
    fn new(comm: &Comm, source: c_int, tag: c_int) -> Result<Self> {
        let tag = match tag {
            MPI_ANY_TAG => None,
            _ => Some(checked_tag(tag)?),
        };
        let rank = match source {
            MPI_PROC_NULL => return Ok(Self(None)),
            MPI_ANY_SOURCE => None,
            _ => Some(comm.peer(source)?),
        };
        let context = comm.context();
        Ok(Self(Some(Pattern { context, rank, tag })))
    }

    #[inline(always)]
    fn receive(self, comm: &Comm, buffer: &RawBuffer, report: Report) -> Result {
        let Some(from) = self.0 else {
            report.set(|| Status::NO_PROC);
            return Ok(());
        };
        // SAFETY: the program's promise.
        report.received(comm, unsafe { comm.endpoint().recv_raw(buffer, from) })
    }

    #[inline(always)]
    fn start(self, endpoint: &Endpoint, buffer: &RawBuffer) -> Result<transport::Request> {
        let Some(from) = self.0 else {
            return Ok(transport::Request::DONE);
        };
        // SAFETY: the program's promise.
        unsafe { endpoint.start_recv(buffer, from) }.or_else(|error| defer(endpoint, error))
    }

    #[inline(always)]
    fn role(self) -> Role {
        self.0.map_or(Role::NullReceive, |_| Role::Receive)
    }
}
