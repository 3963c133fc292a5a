//! Partitioned messages. All parts travel, and so arrive, together.
#![allow(unsafe_code)]

use std::sync::Arc;

use ringbell_collectives::Partitioned;
use ringbell_transport as transport;

use super::completion::{Requests, Stage};
use super::{Extra, MPI_REQUEST_NULL, REQUESTS, Request, RequestOut, Role, WaitMode};
use crate::abi::*;
use crate::comm::Comm;
use crate::datatype::Type;
use crate::error::{Error, Result, fail};
use crate::info::Info;
use crate::status::{Report, Status};

#[derive(Clone)]
pub(crate) struct Parts {
    /// None for `MPI_PROC_NULL`.
    message: Option<Arc<Partitioned>>,
    count: usize,
    sends: bool,
    /// The other end, as a rank of the job.
    peer: usize,
    tag: c_int,
}

impl Parts {
    /// The status of the last start, once that is complete.
    pub(super) fn status(&self, comm: &Comm) -> Status {
        self.message.as_ref().map_or(Status::NO_PROC, |message| {
            Status::of(comm, &transport::Status::new(self.peer, self.tag, message.bytes_moved()))
        })
    }

    fn check(&self, part: c_int) -> Result<usize> {
        let count = self.count;
        if part as usize >= count {
            return fail!(MPI_ERR_ARG, "there is no partition {part}; pass one under {count}");
        }
        Ok(part as usize)
    }
}

fn init(
    sends: bool,
    (buf, partitions, count, datatype): (Buffer, c_int, LargeCount, Handle<Type>),
    (rank, tag, comm): (c_int, c_int, Handle<Comm>),
) -> Result<Handle<Request>> {
    let (comm, parts) = (comm.get()?, partitions.unsigned(MPI_ERR_ARG, "number of partitions")?);
    tag.unsigned(MPI_ERR_TAG, "tag")?;
    let buffer = datatype.buffer(buf, count.count()?.saturating_mul(parts))?;
    let (mut message, mut peer) = (None, 0);
    if rank != MPI_PROC_NULL {
        peer = comm.peer(rank)?;
        message =
            Some(Arc::new(Partitioned::new(&comm, buffer, sends.then_some(parts), peer, tag)?));
    }
    let parts = Parts { message: message.clone(), count: parts, sends, peer, tag };
    let start = move || match &message {
        // SAFETY: only an inactive request is started, and the program leaves the buffer to us.
        Some(message) => Ok(unsafe { message.start() }),
        None => Ok(transport::Request::DONE),
    };
    let extra = Extra::Restart(Box::new(start), Some(parts));
    Ok(Request::register(comm, Role::Other, None, Some(extra)))
}

/// Calls `act` with no lock held, if the request is a partitioned one of that direction.
fn with_parts(handle: Handle<Request>, sends: bool, act: impl FnOnce(Parts) -> Result) -> Result {
    let mut requests = REQUESTS.lock();
    let request = requests.get(handle)?;
    let Some(parts) = request.parts().filter(|parts| parts.sends == sends).cloned() else {
        return request.misused(match sends {
            true => "this request is not a partitioned send; pass one from MPI_Psend_init",
            false => "this request is not a partitioned receive; pass one from MPI_Precv_init",
        });
    };
    let recipient = request.recipient();
    drop(requests);
    act(parts).map_err(|error| error.sent_to(recipient))
}

fn make_ready(request: Handle<Request>, mut partitions: impl Iterator<Item = c_int>) -> Result {
    with_parts(request, true, |parts| {
        partitions.try_for_each(|part| {
            let part = parts.check(part)?;
            let marked = parts.message.as_ref().map_or(Ok(()), |message| message.make_ready(part));
            marked.map_err(|error| Error::new(MPI_ERR_REQUEST, error))
        })
    })
}

export!(
    fn MPI_Psend_init(
        buf: Buffer,
        partitions: c_int,
        count: LargeCount,
        datatype: Handle<Type>,
        dest: c_int,
        tag: c_int,
        comm: Handle<Comm>,
        _info: Handle<Info>,
        request: RequestOut,
    ) -> Result {
        request.give(init(true, (buf, partitions, count, datatype), (dest, tag, comm))?)
    }

    fn MPI_Precv_init(
        buf: BufferMut,
        partitions: c_int,
        count: LargeCount,
        datatype: Handle<Type>,
        source: c_int,
        tag: c_int,
        comm: Handle<Comm>,
        _info: Handle<Info>,
        request: RequestOut,
    ) -> Result {
        request.give(init(false, (buf, partitions, count, datatype), (source, tag, comm))?)
    }

    fn MPI_Pready(partition: c_int, request: Handle<Request>) -> Result {
        make_ready(request, partition..=partition)
    }

    fn MPI_Pready_range(low: c_int, high: c_int, request: Handle<Request>) -> Result {
        make_ready(request, low..=high)
    }

    fn MPI_Pready_list(count: c_int, partitions: Array<c_int>, request: Handle<Request>) -> Result {
        make_ready(request, partitions.slice(count.count()?)?.iter().copied())
    }

    fn MPI_Parrived(request: Handle<Request>, partition: c_int, flag: Out<c_int>) -> Result {
        if request != MPI_REQUEST_NULL {
            with_parts(request, false, |parts| parts.check(partition).map(drop))?;
        }
        let arrived = Requests::attempt(WaitMode::Peek, |requests| {
            let done = requests.stage(request, WaitMode::Peek)? != Stage::Pending;
            Ok(done.then(|| requests.inspect(request, Report::IGNORED)))
        })?;
        flag.set(arrived.is_some().into());
        arrived.unwrap_or(Ok(()))
    }
);
