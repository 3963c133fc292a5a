//! Sends and receives: blocking, non-blocking and persistent.

use ringbell_transport::{self as transport, Endpoint, Mode};
use ringbell_typecache::RawBuffer;

use super::{Incoming, Outgoing};
use crate::abi::*;
use crate::comm::Comm;
use crate::datatype::Type;
use crate::error::Result;
use crate::job;
use crate::request::{Request, Role};
use crate::status::StatusOut;

/// A persistent request, whose buffer stays registered from one start to the next.
fn persistent(
    comm: Ref<Comm>,
    role: Role,
    buffer: RawBuffer,
    start: impl Fn(&Endpoint) -> Result<transport::Request> + Send + 'static,
) -> Result<Handle<Request>> {
    let endpoint = &job::running()?.endpoint;
    // SAFETY: a program keeps a persistent request's buffer for as long as it may start it.
    let hold = unsafe { endpoint.hold(&buffer) };
    Ok(Request::persistent(comm, role, move || {
        let _kept = &hold;
        start(endpoint)
    }))
}

macro_rules! sends {
    ($($mode:ident: $blocking:ident, $immediate:ident, $persistent:ident;)*) => {$(
        export_counted! {
            fn $blocking(
                buf: Buffer, count: Count, datatype: Handle<Type>, dest: c_int, tag: c_int,
                comm: Handle<Comm>,
            ) -> Result {
                let comm = comm.get()?;
                let outgoing = Outgoing::new(&comm, datatype.buffer(buf, count)?, dest, tag)?;
                outgoing.send(comm.endpoint(), Mode::$mode)
            }

            fn $immediate(
                buf: Buffer, count: Count, datatype: Handle<Type>, dest: c_int, tag: c_int,
                comm: Handle<Comm>, request: Out<Handle<Request>>,
            ) -> Result {
                let comm = comm.get()?;
                let outgoing = Outgoing::new(&comm, datatype.buffer(buf, count)?, dest, tag)?;
                let started = outgoing.start(comm.endpoint(), Mode::$mode)?;
                request.set(Request::started(comm, Role::Send, started));
                Ok(())
            }

            fn $persistent(
                buf: Buffer, count: Count, datatype: Handle<Type>, dest: c_int, tag: c_int,
                comm: Handle<Comm>, request: Out<Handle<Request>>,
            ) -> Result {
                let comm = comm.get()?;
                let outgoing = Outgoing::new(&comm, datatype.buffer(buf, count)?, dest, tag)?;
                request.set(persistent_send(comm, outgoing, Mode::$mode)?);
                Ok(())
            }
        }
    )*};
}

fn persistent_send(comm: Ref<Comm>, outgoing: Outgoing, mode: Mode) -> Result<Handle<Request>> {
    persistent(comm, Role::Send, outgoing.buffer.clone(), move |endpoint| {
        outgoing.start(endpoint, mode)
    })
}

fn persistent_receive(comm: Ref<Comm>, incoming: Incoming) -> Result<Handle<Request>> {
    persistent(
        comm,
        incoming.role(),
        incoming.buffer.clone(),
        move |endpoint| incoming.start(endpoint),
    )
}

sends! {
    Standard: MPI_Send, MPI_Isend, MPI_Send_init;
    Standard: MPI_Rsend, MPI_Irsend, MPI_Rsend_init;
    Synchronous: MPI_Ssend, MPI_Issend, MPI_Ssend_init;
}

export_counted!(
    fn MPI_Recv(
        buf: BufferMut,
        count: Count,
        datatype: Handle<Type>,
        source: c_int,
        tag: c_int,
        comm: Handle<Comm>,
        status: StatusOut,
    ) -> Result {
        let comm = comm.get()?;
        let incoming = Incoming::new(&comm, datatype.buffer(buf, count)?, source, tag)?;
        incoming.receive(&comm, status.one())
    }

    fn MPI_Irecv(
        buf: BufferMut,
        count: Count,
        datatype: Handle<Type>,
        source: c_int,
        tag: c_int,
        comm: Handle<Comm>,
        request: Out<Handle<Request>>,
    ) -> Result {
        let comm = comm.get()?;
        let incoming = Incoming::new(&comm, datatype.buffer(buf, count)?, source, tag)?;
        let started = incoming.start(comm.endpoint())?;
        request.set(Request::started(comm, incoming.role(), started));
        Ok(())
    }

    fn MPI_Recv_init(
        buf: BufferMut,
        count: Count,
        datatype: Handle<Type>,
        source: c_int,
        tag: c_int,
        comm: Handle<Comm>,
        request: Out<Handle<Request>>,
    ) -> Result {
        let comm = comm.get()?;
        let incoming = Incoming::new(&comm, datatype.buffer(buf, count)?, source, tag)?;
        request.set(persistent_receive(comm, incoming)?);
        Ok(())
    }
);
