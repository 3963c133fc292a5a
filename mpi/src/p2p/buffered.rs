//! Buffered sends. An attached buffer only bounds the copies: they are kept in memory of our own.

use std::sync::Mutex;

use ringbell_transport::{self as transport, Outbox};
use ringbell_typecache::RawBuffer;

use super::Destination;
use crate::abi::*;
use crate::comm::{Comm, MPI_COMM_SELF};
use crate::datatype::Type;
use crate::error::{Result, fail};
use crate::job;
use crate::request::{Request, Role};

/// The buffer of a communicator or of the process, if one is attached.
#[derive(Default)]
pub(crate) struct Attachment(Mutex<Option<Attached>>);

struct Attached {
    address: usize,
    size: usize,
    outbox: Outbox,
}

static PROCESS: Attachment = Attachment(Mutex::new(None));

impl Attachment {
    fn outbox(&self) -> Option<Outbox> {
        self.0.lock().unwrap().as_ref().map(|attached| attached.outbox.clone())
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
        *attached =
            Some(Attached { address: buffer.expose_provenance(), size, outbox: Outbox::new(room) });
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
        Ok(self.outbox().map_or(transport::Request::DONE, |outbox| outbox.flush(endpoint)))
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
        let Some(to) = self.to.0 else { return Ok(transport::Request::DONE) };
        let Some(outbox) = self.comm.attachment.outbox().or_else(|| PROCESS.outbox()) else {
            return fail!(MPI_ERR_BUFFER, "no buffer is attached; call MPI_Buffer_attach first");
        };
        // SAFETY: the program lends its buffer for the call.
        if !unsafe { outbox.send(self.comm.endpoint(), &self.buffer, to, self.comm.clone())? } {
            let bytes = self.buffer.len();
            return fail!(
                MPI_ERR_BUFFER,
                "the attached buffer has no room for {bytes} more bytes; attach a larger one"
            );
        }
        Ok(transport::Request::DONE)
    }
}

export_counted!(
    fn MPI_Bsend(
        buf: Buffer,
        count: Count,
        datatype: Handle<Type>,
        dest: c_int,
        tag: c_int,
        comm: Handle<Comm>,
    ) -> Result {
        BufferedSend::new(datatype.buffer(buf, count.count()?)?, dest, tag, comm)?.run().map(drop)
    }

    fn MPI_Ibsend(
        buf: Buffer,
        count: Count,
        datatype: Handle<Type>,
        dest: c_int,
        tag: c_int,
        comm: Handle<Comm>,
        request: Out<Handle<Request>>,
    ) -> Result {
        let send = BufferedSend::new(datatype.buffer(buf, count.count()?)?, dest, tag, comm)?;
        request.set(Request::started(comm.get()?, Role::Send, send.run()?));
        Ok(())
    }

    fn MPI_Bsend_init(
        buf: Buffer,
        count: Count,
        datatype: Handle<Type>,
        dest: c_int,
        tag: c_int,
        comm: Handle<Comm>,
        request: Out<Handle<Request>>,
    ) -> Result {
        let send = BufferedSend::new(datatype.buffer(buf, count.count()?)?, dest, tag, comm)?;
        request.set(Request::persistent(comm.get()?, Role::Send, move || send.run()));
        Ok(())
    }

    fn MPI_Buffer_attach(buffer: BufferMut, size: Count) -> Result {
        PROCESS.attach(buffer, size)
    }

    fn MPI_Comm_attach_buffer(comm: Handle<Comm>, buffer: BufferMut, size: Count) -> Result {
        comm.get()?.attachment.attach(buffer, size)
    }

    fn MPI_Buffer_detach(buffer_addr: AddressOut, size: Out<Count>) -> Result {
        PROCESS.detach(buffer_addr).map(|bytes| size.set(narrow(bytes)))
    }

    fn MPI_Comm_detach_buffer(
        comm: Handle<Comm>,
        buffer_addr: AddressOut,
        size: Out<Count>,
    ) -> Result {
        comm.get()?.attachment.detach(buffer_addr).map(|bytes| size.set(narrow(bytes)))
    }
);

export!(
    fn MPI_Buffer_flush() -> Result {
        PROCESS.flush()
    }

    fn MPI_Comm_flush_buffer(comm: Handle<Comm>) -> Result {
        comm.get()?.attachment.flush()
    }

    fn MPI_Buffer_iflush(request: Out<Handle<Request>>) -> Result {
        request.set(Request::started(MPI_COMM_SELF.get()?, Role::Send, PROCESS.start_flush()?));
        Ok(())
    }

    fn MPI_Comm_iflush_buffer(comm: Handle<Comm>, request: Out<Handle<Request>>) -> Result {
        request.set(Request::started(
            comm.get()?,
            Role::Send,
            comm.get()?.attachment.start_flush()?,
        ));
        Ok(())
    }
);
