//! Sends and receives: blocking, non-blocking and persistent.

use std::mem::ManuallyDrop;

use ringbell_transport::{Mode, Persistent};
use ringbell_typecache::RawBuffer;

use super::{Destination, Source};
use crate::abi::*;
use crate::comm::Comm;
use crate::datatype::Type;
use crate::error::Result;
use crate::job;
use crate::recovery::defer;
use crate::request::{Request, RequestOut, Role};
use crate::status::StatusOut;

/// Binds `$name` to a `&RawBuffer` that is built in place. One returned from a function would be
/// moved: loaded in wide pieces just after it was stored in narrow ones. The processor cannot
/// forward such a load, which then waits until the previous message has left the core.
macro_rules! borrow_buffer {
    ($name:ident = $address:ident, $count:ident, $datatype:ident) => {
        let count = $count.count()?;
        let (dense, any);
        let $name = if let Some(bytes) = $datatype.dense_bytes($address, count) {
            dense = ManuallyDrop::new(RawBuffer::contiguous($address as *mut u8, bytes));
            &*dense
        } else {
            any = $datatype.buffer($address, count)?;
            &any
        };
    };
}

/// A persistent request. It keeps no registration: between two starts, the program may free its
/// buffer or put other pages there.
fn persistent(comm: Ref<Comm>, role: Role, transfer: Persistent) -> Result<Handle<Request>> {
    let endpoint = &job::running()?.endpoint;
    Ok(Request::persistent(comm, role, move || {
        // SAFETY: the program's promise.
        unsafe { endpoint.start_persistent(&transfer) }.or_else(|error| defer(endpoint, error))
    }))
}

macro_rules! sends {
    ($($mode:ident: $blocking:ident, $immediate:ident, $persistent:ident;)*) => {$(
        export_counted! {
            taking(
                buf: Buffer, count: Count, datatype: Handle<Type>, dest: c_int, tag: c_int,
                comm: Handle<Comm>,
            )
            fn $blocking() {
                let comm = comm.get()?;
                let to = Destination::new(&comm, dest, tag)?;
                borrow_buffer!(buffer = buf, count, datatype);
                to.send(comm.endpoint(), buffer, Mode::$mode)
            }

            fn $immediate(request: RequestOut) {
                let comm = comm.get()?;
                let to = Destination::new(&comm, dest, tag)?;
                borrow_buffer!(buffer = buf, count, datatype);
                let started = to.start(comm.endpoint(), buffer, Mode::$mode)?;
                request.give(Request::started(comm, Role::Send, started))
            }

            fn $persistent(request: RequestOut) {
                let comm = comm.get()?;
                let to = Destination::new(&comm, dest, tag)?;
                let buffer = datatype.buffer(buf, count.count()?)?;
                let send = Persistent::Send(buffer, to.0, Mode::$mode);
                request.give(persistent(comm, Role::Send, send)?)
            }
        }
    )*};
}

sends! {
    Standard: MPI_Send, MPI_Isend, MPI_Send_init;
    Standard: MPI_Rsend, MPI_Irsend, MPI_Rsend_init;
    Synchronous: MPI_Ssend, MPI_Issend, MPI_Ssend_init;
}

export_counted! {
    taking(
        buf: BufferMut, count: Count, datatype: Handle<Type>, source: c_int, tag: c_int,
        comm: Handle<Comm>,
    )
    fn MPI_Recv(status: StatusOut) {
        let comm = comm.get()?;
        let from = Source::new(&comm, source, tag)?;
        borrow_buffer!(buffer = buf, count, datatype);
        from.receive(&comm, buffer, status.one())
    }

    fn MPI_Irecv(request: RequestOut) {
        let comm = comm.get()?;
        let from = Source::new(&comm, source, tag)?;
        borrow_buffer!(buffer = buf, count, datatype);
        let started = from.start(comm.endpoint(), buffer)?;
        request.give(Request::started(comm, from.role(), started))
    }

    fn MPI_Recv_init(request: RequestOut) {
        let comm = comm.get()?;
        let from = Source::new(&comm, source, tag)?;
        let buffer = datatype.buffer(buf, count.count()?)?;
        request.give(persistent(comm, from.role(), Persistent::Recv(buffer, from.0))?)
    }
}
