//! Probes, matched probes, and receiving the messages that those claim.

use ringbell_transport::{self as transport, BiasedLock, Pattern, Worker};
use ringbell_typecache::RawBuffer;

use super::Source;
use crate::abi::*;
use crate::comm::{Comm, MPI_COMM_SELF};
use crate::datatype::Type;
use crate::error::Result;
use crate::request::WaitMode::{self, Test, Wait};
use crate::request::{self, Request, RequestOut, Role};
use crate::status::{Status, StatusOut};

constants! { Handle<Message> as Handle::from_bits:
    MPI_MESSAGE_NULL = 0x128,
    MPI_MESSAGE_NO_PROC = 0x129,
}

static MESSAGES: BiasedLock<Slots<Message>> = BiasedLock::new(Slots::new());

pub(crate) struct Message {
    comm: Ref<Comm>,
    claimed: transport::Message,
}

impl Kind for Message {
    const NAME: &str = "MPI_Message";
    const CLASS: c_int = MPI_ERR_REQUEST;
    const NULL: Handle<Self> = MPI_MESSAGE_NULL;
}

conversion_functions!(Message, "MPI_Message", |index| MESSAGES.lock().handle_at(index));

fn search<T>(
    mode: WaitMode,
    comm: &Comm,
    from: Pattern,
    probe: impl Fn(&mut Worker, Pattern) -> transport::Result<Option<T>>,
) -> Result<Option<T>> {
    Ok(match mode {
        Wait => Some(comm.endpoint().wait_for_message(from, probe)?),
        _ => comm.endpoint().poll(|worker| probe(worker, from).transpose()).transpose()?,
    })
}

fn probe(
    mode: WaitMode,
    source: c_int,
    tag: c_int,
    comm: Handle<Comm>,
    status: StatusOut,
) -> Result<bool> {
    let comm = comm.get()?;
    let found = match Source::new(&comm, source, tag)?.0 {
        Some(from) => {
            search(mode, &comm, from, Worker::probe)?.map(|found| Status::of(&comm, &found))
        }
        None => Some(Status::NO_PROC),
    };
    Ok(found.map(|found| status.one().set(|| found)).is_some())
}

/// Gives `MPI_MESSAGE_NULL` if there is no such message yet.
fn claim(
    mode: WaitMode,
    source: c_int,
    tag: c_int,
    comm: Handle<Comm>,
    status: StatusOut,
) -> Result<Handle<Message>> {
    let comm = comm.get()?;
    let Some(from) = Source::new(&comm, source, tag)?.0 else {
        status.one().set(|| Status::NO_PROC);
        return Ok(MPI_MESSAGE_NO_PROC);
    };
    let Some(claimed) = search(mode, &comm, from, Worker::claim)? else {
        return Ok(MPI_MESSAGE_NULL);
    };
    status.one().set(|| Status::of(&comm, &claimed.status()));
    Ok(MESSAGES.lock().insert(Message { comm, claimed }))
}

fn start_receive(buffer: &RawBuffer, message: Out<Handle<Message>>) -> Result<Handle<Request>> {
    let request = if message.get() == MPI_MESSAGE_NO_PROC {
        Request::started(MPI_COMM_SELF.get()?, Role::NullReceive, transport::Request::DONE)
    } else {
        let Message { comm, claimed } = MESSAGES.lock().remove(message.get())?;
        // SAFETY: the program's promise.
        let started =
            comm.endpoint().with(|worker| unsafe { worker.start_recv_claimed(buffer, claimed) });
        Request::started(comm, Role::Receive, started)
    };
    message.set(MPI_MESSAGE_NULL);
    Ok(request)
}

export! {
    taking(source: c_int, tag: c_int, comm: Handle<Comm>)
    fn MPI_Probe(status: StatusOut) {
        probe(Wait, source, tag, comm, status).map(drop)
    }

    fn MPI_Iprobe(flag: Out<c_int>, status: StatusOut) {
        flag.give(probe(Test, source, tag, comm, status)?.into())
    }

    fn MPI_Mprobe(message: Out<Handle<Message>>, status: StatusOut) {
        message.give(claim(Wait, source, tag, comm, status)?)
    }

    fn MPI_Improbe(flag: Out<c_int>, message: Out<Handle<Message>>, status: StatusOut) {
        message.set(claim(Test, source, tag, comm, status)?);
        flag.give((message.get() != MPI_MESSAGE_NULL).into())
    }
}

export_counted! {
    taking(buf: BufferMut, count: Count, datatype: Handle<Type>, message: Out<Handle<Message>>)
    fn MPI_Mrecv(status: StatusOut) {
        let request = start_receive(&datatype.buffer(buf, count.count()?)?, message)?;
        request::wait(&request.into(), status.one())
    }

    fn MPI_Imrecv(request: RequestOut) {
        request.give(start_receive(&datatype.buffer(buf, count.count()?)?, message)?)
    }
}
