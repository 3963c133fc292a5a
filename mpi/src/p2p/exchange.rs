//! A send and a receive in one call.

use ringbell_transport::{self as transport, Error};
use ringbell_typecache::RawBuffer;

use super::{Destination, Source, packed_copy};
use crate::abi::*;
use crate::comm::Comm;
use crate::datatype::Type;
use crate::error::Result;
use crate::request::{Extra, Request, RequestOut};
use crate::status::{Status, StatusOut};

struct Exchange {
    comm: Ref<Comm>,
    outgoing: RawBuffer,
    to: Destination,
    incoming: RawBuffer,
    from: Source,
    /// For the replacing forms: the packed copy that `outgoing` points to.
    copy: Vec<u8>,
}

impl Exchange {
    fn new(
        comm: Handle<Comm>,
        (outgoing, dest, sendtag): (RawBuffer, c_int, c_int),
        (incoming, source, recvtag): (RawBuffer, c_int, c_int),
    ) -> Result<Self> {
        let comm = comm.get()?;
        Ok(Self {
            outgoing,
            to: Destination::new(&comm, dest, sendtag)?,
            incoming,
            from: Source::new(&comm, source, recvtag)?,
            copy: Vec::new(),
            comm,
        })
    }

    fn sending_a_copy(mut self) -> Result<Self> {
        (self.outgoing, self.copy) = packed_copy(&self.outgoing, "; use MPI_Sendrecv")?;
        Ok(self)
    }

    /// Gives the send and the receive. After an error neither uses its buffer.
    #[inline(always)]
    fn start(&self) -> Result<(transport::Request, transport::Request)> {
        let (send, receive) = ((&self.outgoing, self.to.0), (&self.incoming, self.from.0));
        // SAFETY: the program's promise, and a copy lives as long as its send.
        Ok(unsafe { self.comm.endpoint().start_send_recv(send, receive, self.drain()) }?)
    }

    /// Waits for the receive after the send has failed. The send's error is the one to report.
    fn drain(&self) -> impl FnOnce(transport::Request, &Error) {
        |receive, _| drop(self.comm.endpoint().wait(receive))
    }

    fn run(self, status: StatusOut) -> Result {
        let report = status.one();
        let outcome = self.comm.endpoint().wait_send_recv(self.start()?, self.drain());
        if self.from.0.is_some() {
            return report.received(&self.comm, outcome);
        }
        report.set(|| Status::NO_PROC);
        Ok(outcome.map(drop)?)
    }

    fn begin(self, request: RequestOut) -> Result {
        let (send, receive) = self.start()?;
        let extra = Some(Extra::Send(send, self.copy));
        request.give(Request::register(self.comm, self.from.role(), Some(receive), extra))
    }
}

macro_rules! exchanges {
    ($($two_buffers:ident, $one_buffer:ident: $finish:ident($last:ident: $type:ty);)*) => {$(
        export_counted! {
            fn $two_buffers(
                sendbuf: Buffer, sendcount: Count, sendtype: Handle<Type>, dest: c_int, sendtag: c_int,
                recvbuf: BufferMut, recvcount: Count, recvtype: Handle<Type>, source: c_int,
                recvtag: c_int, comm: Handle<Comm>, $last: $type,
            ) -> Result {
                let send = (sendtype.buffer(sendbuf, sendcount.count()?)?, dest, sendtag);
                let receive = (recvtype.buffer(recvbuf, recvcount.count()?)?, source, recvtag);
                Exchange::new(comm, send, receive)?.$finish($last)
            }

            fn $one_buffer(
                buf: BufferMut, count: Count, datatype: Handle<Type>, dest: c_int, sendtag: c_int,
                source: c_int, recvtag: c_int, comm: Handle<Comm>, $last: $type,
            ) -> Result {
                let buffer = datatype.buffer(buf, count.count()?)?;
                Exchange::new(comm, (buffer.clone(), dest, sendtag), (buffer, source, recvtag))?
                    .sending_a_copy()?
                    .$finish($last)
            }
        }
    )*};
}

exchanges! {
    MPI_Sendrecv, MPI_Sendrecv_replace: run(status: StatusOut);
    MPI_Isendrecv, MPI_Isendrecv_replace: begin(request: RequestOut);
}
