//! Buffered sends: copies of messages, which travel on alone, up to a bound in bytes.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ringbell_typecache::RawBuffer;

use crate::base::{Envelope, Error, Mode, Result};
use crate::endpoint::Endpoint;
use crate::protocol::{Request, Task, Worker};

/// The copies that have not left yet. Clones are the same outbox.
#[derive(Clone)]
pub struct Outbox(Arc<Mutex<Ledger>>);

struct Ledger {
    room: usize,
    /// Copies are numbered as they are made.
    made: u64,
    held: BTreeSet<u64>,
}

/// A message's share of the room, and its bytes.
struct Parcel {
    outbox: Outbox,
    number: u64,
    len: usize,
    bytes: Vec<u8>,
}

impl Drop for Parcel {
    fn drop(&mut self) {
        let mut ledger = self.outbox.ledger();
        ledger.room += self.len;
        ledger.held.remove(&self.number);
    }
}

impl Outbox {
    /// One that holds up to `room` bytes.
    pub fn new(room: usize) -> Self {
        Self(Arc::new(Mutex::new(Ledger { room, made: 0, held: BTreeSet::new() })))
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn reserve(&self, len: usize) -> Option<Parcel> {
        let mut ledger = self.ledger();
        ledger.room = ledger.room.checked_sub(len)?;
        let number = ledger.made;
        ledger.made += 1;
        ledger.held.insert(number);
        Some(Parcel { outbox: self.clone(), number, len, bytes: Vec::new() })
    }

    /// Sends a copy of the buffer, and keeps `owner` until that has left. False if there is no room.
    ///
    /// # Safety
    /// The buffer can be read during the call.
    pub unsafe fn send(
        &self,
        endpoint: &Endpoint,
        buffer: &RawBuffer,
        to: Envelope,
        owner: impl Send + 'static,
    ) -> Result<bool> {
        let len = buffer.len();
        let after_a_turn = || {
            endpoint.lock().sweep();
            self.reserve(len)
        };
        let Some(mut parcel) = self.reserve(len).or_else(after_a_turn) else { return Ok(false) };
        if parcel.bytes.try_reserve_exact(len).is_err() {
            return Err(Error::Resource(format!("no memory for a copy of {len} bytes")));
        }
        let copy = parcel.bytes.as_mut_ptr();
        // SAFETY: the caller's promise, and the parcel has the room.
        unsafe { buffer.pack(0, copy, len) };
        let mut engine = endpoint.lock();
        // SAFETY: the request owns the parcel from here on.
        let send =
            unsafe { engine.start_send(&RawBuffer::contiguous(copy, len), to, Mode::Standard)? };
        engine.detach(send, Some(Box::new((parcel, owner))));
        Ok(true)
    }

    /// A request that is done once the copies made so far have left.
    pub fn flush(&self, endpoint: &Endpoint) -> Request {
        let flush = Flush { outbox: self.clone(), until: self.ledger().made };
        endpoint.lock().spawn(Box::new(flush))
    }
}

struct Flush {
    outbox: Outbox,
    until: u64,
}

impl Task for Flush {
    fn advance(&mut self, engine: &mut Worker) -> Option<Result<()>> {
        engine.drop_released_owners();
        engine.poll_again();
        self.outbox.ledger().held.first().is_none_or(|&first| first >= self.until).then_some(Ok(()))
    }
}
