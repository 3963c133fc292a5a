//! The pool of `MPI_Bsend`: it counts the copies of messages that are still being sent.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use ringbell_transport::{self as transport, Task, Worker};

/// An attached buffer. It only bounds the copies, which are kept in memory of our own.
pub(super) struct Pool {
    pub(super) address: usize,
    pub(super) size: usize,
    usage: Mutex<Usage>,
}

struct Usage {
    free_bytes: usize,
    next_number: u64,
    /// The numbers of the reservations that are alive.
    reserved: BTreeSet<u64>,
}

/// One message's share of a pool. Dropping it gives the share back.
pub(super) struct Reservation {
    pool: Arc<Pool>,
    number: u64,
    bytes: usize,
}

impl Pool {
    pub(super) fn new(address: usize, size: usize, free_bytes: usize) -> Arc<Self> {
        let usage = Mutex::new(Usage { free_bytes, next_number: 0, reserved: BTreeSet::new() });
        Arc::new(Self { address, size, usage })
    }

    /// None if the pool has no room.
    pub(super) fn reserve(self: &Arc<Self>, bytes: usize) -> Option<Reservation> {
        let mut usage = self.usage.lock().unwrap();
        usage.free_bytes = usage.free_bytes.checked_sub(bytes)?;
        let number = usage.next_number;
        usage.next_number += 1;
        usage.reserved.insert(number);
        Some(Reservation { pool: self.clone(), number, bytes })
    }

    /// A task that ends once the reservations made so far have been dropped.
    pub(super) fn flush(self: Arc<Self>) -> Box<dyn Task> {
        let until = self.usage.lock().unwrap().next_number;
        Box::new(Flush { pool: self, until })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut usage = self.pool.usage.lock().unwrap();
        usage.free_bytes += self.bytes;
        usage.reserved.remove(&self.number);
    }
}

struct Flush {
    pool: Arc<Pool>,
    until: u64,
}

impl Task for Flush {
    fn advance(&mut self, worker: &mut Worker) -> Option<transport::Result<()>> {
        // Reservations are dropped at the end of a progress pass, and that wakes no task.
        worker.poll_again();
        let oldest = self.pool.usage.lock().unwrap().reserved.first().copied();
        oldest.is_none_or(|oldest| oldest >= self.until).then_some(Ok(()))
    }
}
