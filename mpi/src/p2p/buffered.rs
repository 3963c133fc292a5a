//! Buffered sends, and the buffers that programs attach for them.

use std::sync::{Arc, Mutex};

use ringbell_transport::{self as transport, Mode};
use ringbell_typecache::RawBuffer;

use super::pool::Pool;
use super::{Destination, packed_copy};
use crate::abi::*;
use crate::comm::{Comm, MPI_COMM_SELF};
use crate::datatype::Type;
use crate::error::{Result, fail};
use crate::job;
use crate::request::{Request, RequestOut, Role};
use crate::session::Session;

/// The buffer of a communicator, of a session or of the process, if one is attached.
#[derive(Default)]
pub(crate) struct Attachment(Mutex<Option<Arc<Pool>>>);

static PROCESS: Attachment = Attachment(Mutex::new(None));

impl Attachment {
    fn pool(&self) -> Option<Arc<Pool>> {
        self.0.lock().unwrap().clone()
    }

    fn attach(&self, buffer: BufferMut, size: impl Integer) -> Result {
        let (size, room) = match buffer {
            MPI_BUFFER_AUTOMATIC => (0, usize::MAX),
            _ => size.unsigned(MPI_ERR_ARG, "buffer's size").map(|size| (size, size))?,
        };
        if size > 0 && buffer.addr() < FIRST_ADDRESS {
            return fail!(MPI_ERR_BUFFER, "the buffer is null; pass one, or MPI_BUFFER_AUTOMATIC");
        }
        let mut attached = self.0.lock().unwrap();
        if attached.is_some() {
            return fail!(MPI_ERR_BUFFER, "a buffer is attached already; detach it first");
        }
        *attached = Some(Pool::new(buffer.expose_provenance(), size, room));
        Ok(())
    }

    /// Gives the size, which is 0 if there was no buffer.
    fn detach(&self, address: AddressOut) -> Result<usize> {
        self.flush()?;
        let attached = self.0.lock().unwrap().take();
        address.set(attached.as_ref().map_or(0, |attached| attached.address) as BufferMut);
        Ok(attached.map_or(0, |attached| attached.size))
    }

    fn start_flush(&self) -> Result<transport::Request> {
        let endpoint = &job::running()?.endpoint;
        Ok(self.pool().map_or(transport::Request::DONE, |pool| endpoint.spawn(pool.flush())))
    }

    fn flush(&self) -> Result {
        job::running()?.endpoint.wait(self.start_flush()?)?;
        Ok(())
    }
}

/// A buffered send's arguments, checked.
struct BufferedSend {
    comm: Ref<Comm>,
    buffer: RawBuffer,
    to: Destination,
}

impl BufferedSend {
    fn new(buffer: RawBuffer, dest: c_int, tag: c_int, comm: Handle<Comm>) -> Result<Self> {
        let comm = comm.get()?;
        Ok(Self { buffer, to: Destination::new(&comm, dest, tag)?, comm })
    }

    /// The send is complete on return.
    fn run(&self) -> Result<transport::Request> {
        if self.to.0.is_none() {
            return Ok(transport::Request::DONE);
        }
        let attachments = [&self.comm.attachment, &self.comm.model.attachment, &PROCESS];
        let Some(pool) = attachments.into_iter().find_map(Attachment::pool) else {
            return fail!(MPI_ERR_BUFFER, "no buffer is attached; call MPI_Buffer_attach first");
        };
        let (endpoint, bytes) = (self.comm.endpoint(), self.buffer.len());
        // A progress pass may complete earlier sends, and so make room.
        let retry = || endpoint.poll(|_| pool.reserve(bytes));
        let Some(reservation) = pool.reserve(bytes).or_else(retry) else {
            return fail!(
                MPI_ERR_BUFFER,
                "the attached buffer has no room for {bytes} more bytes; attach a larger one"
            );
        };
        let (buffer, copy) = packed_copy(&self.buffer, "")?;
        let send = self.to.start(endpoint, &buffer, Mode::Standard)?;
        // Nobody waits for this request, so an error of its start must be reported now.
        if endpoint.with(|worker| worker.is_done(&send)) {
            return Ok(endpoint.wait(send).map(|_| transport::Request::DONE)?);
        }
        let owner = (reservation, copy, self.comm.clone(), self.comm.model.count_send());
        endpoint.detach(send, Some(Box::new(owner)));
        Ok(transport::Request::DONE)
    }
}

export_counted! {
    taking(
        buf: Buffer, count: Count, datatype: Handle<Type>, dest: c_int, tag: c_int,
        comm: Handle<Comm>,
    )
    fn MPI_Bsend() {
        BufferedSend::new(datatype.buffer(buf, count.count()?)?, dest, tag, comm)?.run().map(drop)
    }

    fn MPI_Ibsend(request: RequestOut) {
        let send = BufferedSend::new(datatype.buffer(buf, count.count()?)?, dest, tag, comm)?;
        request.give(Request::started(comm.get()?, Role::Send, send.run()?))
    }

    fn MPI_Bsend_init(request: RequestOut) {
        let send = BufferedSend::new(datatype.buffer(buf, count.count()?)?, dest, tag, comm)?;
        request.give(Request::persistent(comm.get()?, Role::Send, move || send.run()))
    }
}

export_counted!(
    fn MPI_Buffer_attach(buffer: BufferMut, size: Count) -> Result {
        PROCESS.attach(buffer, size)
    }

    fn MPI_Comm_attach_buffer(comm: Handle<Comm>, buffer: BufferMut, size: Count) -> Result {
        comm.get()?.attachment.attach(buffer, size)
    }

    fn MPI_Session_attach_buffer(
        session: Handle<Session>,
        buffer: BufferMut,
        size: Count,
    ) -> Result {
        session.get()?.model.attachment.attach(buffer, size)
    }

    fn MPI_Session_detach_buffer(
        session: Handle<Session>,
        buffer_addr: AddressOut,
        size: Out<Count>,
    ) -> Result {
        size.give(narrow(session.get()?.model.attachment.detach(buffer_addr)?))
    }

    fn MPI_Buffer_detach(buffer_addr: AddressOut, size: Out<Count>) -> Result {
        size.give(narrow(PROCESS.detach(buffer_addr)?))
    }

    fn MPI_Comm_detach_buffer(
        comm: Handle<Comm>,
        buffer_addr: AddressOut,
        size: Out<Count>,
    ) -> Result {
        size.give(narrow(comm.get()?.attachment.detach(buffer_addr)?))
    }
);

export!(
    fn MPI_Buffer_flush() -> Result {
        PROCESS.flush()
    }

    fn MPI_Comm_flush_buffer(comm: Handle<Comm>) -> Result {
        comm.get()?.attachment.flush()
    }

    fn MPI_Session_flush_buffer(session: Handle<Session>) -> Result {
        session.get()?.model.attachment.flush()
    }

    fn MPI_Session_iflush_buffer(session: Handle<Session>, request: RequestOut) -> Result {
        let flush = session.get()?.model.attachment.start_flush()?;
        request.give(Request::started(MPI_COMM_SELF.get()?, Role::Send, flush))
    }

    fn MPI_Buffer_iflush(request: RequestOut) -> Result {
        request.give(Request::started(MPI_COMM_SELF.get()?, Role::Send, PROCESS.start_flush()?))
    }

    fn MPI_Comm_iflush_buffer(comm: Handle<Comm>, request: RequestOut) -> Result {
        let comm = comm.get()?;
        request.give(Request::started(comm.clone(), Role::Send, comm.attachment.start_flush()?))
    }
);
