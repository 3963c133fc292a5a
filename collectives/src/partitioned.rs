//! Partitioned messages: a persistent send that leaves, whole, once all its parts are ready.
//!
//! Sends and receives pair up in the order in which they were made, not started. So a new send
//! first sends a number under the program's tag, and its data then travels with that number as tag.

#![allow(unsafe_code)]

use crate::{Communicator, Error, Result, lock};
use ringbell_transport::{
    self as transport, Envelope, Mode, Pattern, Request, Task, TaskId, Worker,
};
use ringbell_typecache::RawBuffer;
use std::sync::{
    Arc, Mutex, MutexGuard,
    atomic::{AtomicI32, Ordering::Relaxed},
};

/// One end of a partitioned message.
pub struct Partitioned {
    communicator: Communicator,
    end: SharedEnd,
}

#[derive(Clone)]
struct SharedEnd(Arc<Mutex<End>>);

struct End {
    sends: bool,
    buffer: RawBuffer,
    /// The other end, the context of the data, and the program's tag.
    peer: Envelope,
    /// The tag of the data, once `handshake` is over.
    number: i32,
    /// The message that carries `number`.
    handshake: Option<Request>,
    transfer: Option<Request>,
    /// For a send: which parts are ready, and how many are not.
    ready: Vec<bool>,
    unready: usize,
    /// The task of the last start, and the bytes that it has moved.
    task: Option<TaskId>,
    bytes: usize,
}

impl SharedEnd {
    fn lock(&self) -> MutexGuard<'_, End> {
        lock(&self.0)
    }
}

impl End {
    /// # Safety
    /// The buffer is lent until the request is done.
    unsafe fn post(
        &self,
        worker: &mut Worker,
        buffer: &RawBuffer,
        peer: Envelope,
    ) -> transport::Result<Request> {
        let Envelope { context, rank, tag, .. } = peer;
        // SAFETY: the caller's promise.
        unsafe {
            match self.sends {
                true => worker.start_send(buffer, peer, Mode::Standard),
                false => {
                    worker.start_recv(buffer, Pattern { context, rank: Some(rank), tag: Some(tag) })
                }
            }
        }
    }

    /// Returns whether the transfer of the last start is complete.
    fn advance(&mut self, worker: &mut Worker) -> transport::Result<bool> {
        if let Some(done) = self.handshake.take_if(|request| worker.test(request)) {
            worker.take(done)?;
        }
        if self.handshake.is_some() {
            return Ok(false);
        }
        if self.unready > 0 {
            return worker.check(self.peer.rank).map(|()| false);
        }
        if self.transfer.is_none() {
            let peer = Envelope { tag: self.number, ..self.peer };
            // SAFETY: the promise made to `Partitioned::start`.
            self.transfer = Some(unsafe { self.post(worker, &self.buffer, peer)? });
        }
        let Some(done) = self.transfer.take_if(|request| worker.test(request)) else {
            return Ok(false);
        };
        let outcome = worker.take(done);
        self.bytes = match &outcome {
            Ok(status) if !self.sends => status.bytes,
            Ok(_) | Err(transport::Error::Truncated { .. }) => self.buffer.len(),
            Err(_) => 0,
        };
        outcome.map(|_| true)
    }
}

impl Task for SharedEnd {
    fn advance(&mut self, worker: &mut Worker) -> Option<transport::Result<()>> {
        let mut end = self.lock();
        end.task = worker.current_task();
        end.advance(worker).map(|over| over.then_some(())).transpose()
    }

    fn name(&self) -> Option<&'static str> {
        Some("partitioned message")
    }
}

impl Partitioned {
    /// Makes a send of that many `parts`, or a receive if there are none. `peer` is a job rank.
    pub fn new(
        communicator: &Communicator,
        buffer: RawBuffer,
        parts: Option<usize>,
        peer: usize,
        tag: i32,
    ) -> Result<Partitioned> {
        static NUMBERS: AtomicI32 = AtomicI32::new(0);
        let [handshakes, context] = crate::context::partitioned(communicator.context());
        let shared = SharedEnd(Arc::new(Mutex::new(End {
            sends: parts.is_some(),
            buffer,
            peer: Envelope::untyped(context, peer, tag),
            number: NUMBERS.fetch_add(1, Relaxed) & i32::MAX,
            handshake: None,
            transfer: None,
            ready: vec![true; parts.unwrap_or(0)],
            unready: 0,
            task: None,
            bytes: 0,
        })));
        communicator.endpoint().with(|worker| {
            let mut end = shared.lock();
            let number = RawBuffer::of_slice(&raw mut end.number, 1);
            let to = Envelope { context: handshakes, ..end.peer };
            // SAFETY: the number stays in its `Arc`, which `drop` leaves to this request.
            unsafe { end.post(worker, &number, to) }.map(|request| end.handshake = Some(request))
        })?;
        Ok(Partitioned { communicator: communicator.clone(), end: shared })
    }

    /// # Safety
    /// The last request is done, and the buffer is lent until this one is: that of a send part by
    /// part, as the parts become ready.
    pub unsafe fn start(&self) -> Request {
        {
            let mut end = self.end.lock();
            end.ready.fill(false);
            (end.unready, end.bytes) = (end.ready.len(), 0);
        }
        self.communicator.endpoint().spawn(Box::new(self.end.clone()))
    }

    /// Marks a part of a send as ready. Any thread may call this.
    pub fn make_ready(&self, part: usize) -> Result<()> {
        let mut end = self.end.lock();
        if end.ready.get_mut(part).is_none_or(|ready| std::mem::replace(ready, true)) {
            return Err(Error::Count(format!(
                "part {part} is not waiting to be sent; mark each part once after each start"
            )));
        }
        end.unready -= 1;
        if let (0, Some(task)) = (end.unready, end.task) {
            drop(end);
            self.communicator.endpoint().with(|worker| {
                worker.queue_task(task);
                worker.progress();
            });
        }
        Ok(())
    }

    /// The bytes that the last start has sent, or stored in the buffer.
    pub fn bytes_moved(&self) -> usize {
        self.end.lock().bytes
    }
}

/// It calls the endpoint, so a task or a wait condition must not drop one.
impl Drop for Partitioned {
    fn drop(&mut self) {
        self.communicator.endpoint().with(|worker| {
            // A transfer that is under way takes the handshake itself.
            let is_idle = Arc::strong_count(&self.end.0) == 1;
            let handshake = self.end.lock().handshake.take_if(|_| is_idle);
            if let Some(handshake) = handshake {
                worker.detach(handshake, Some(Box::new(self.end.clone())));
            }
        });
    }
}
