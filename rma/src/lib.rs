//! Windows: one-sided access to memory that the ranks of a communicator expose.
//!
//! An access takes the first of three paths that applies. An origin that maps the target's memory
//! loads and stores it. Otherwise a put or a get is a remote write or read by the transport, and
//! a lock or an update of one integer is an atomic of the target's `device`. All else is a
//! `command`, which the origin's `client` sends to the target's `service`. Until a fence or a
//! complete, short writes are batched, and the last batch may go to the target's `inbox` instead.
//!
//! Programs use windows through the `ringbell` crate.

mod access;
mod active;
mod client;
mod command;
mod control;
mod create;
mod device;
mod epoch;
mod fast_path;
mod inbox;
mod memory;
mod message;
mod passive;
mod revocation;
mod service;
mod signal;
mod stream;
mod target_state;
mod update;
mod validate;

use client::Client;
use control::Control;
use create::Resources;
use device::RemoteWords;
use epoch::{AccessState, Epochs, Kind};
use inbox::Inboxes;
use memory::{Exposed, Mapped};
use ringbell_collectives::{Communicator, Error, Result};
use ringbell_transport::{self as transport, Endpoint, RemoteKey, TaskId, Worker};
use ringbell_typecache::{Datatype, Op};
use std::sync::{
    Arc, Mutex, MutexGuard, OnceLock, PoisonError,
    atomic::{
        AtomicBool, AtomicU8, AtomicUsize,
        Ordering::{Acquire, Relaxed, Release},
    },
};

/// The memory of a window. All ranks give the same kind, of any size.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the variants explain their fields")]
pub enum Storage {
    /// New memory, zeroed and page-aligned.
    Allocated { bytes: usize },
    /// New, zeroed memory that all ranks map. If contiguous, each part starts where the last ends.
    Shared { bytes: usize, contiguous: bool },
    /// Memory that the user owns.
    Borrowed { base: *mut u8, bytes: usize },
    /// Whatever is attached later. Displacements are addresses.
    Dynamic,
}

/// The target's side of an access.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    /// In the window's communicator.
    pub rank: usize,
    /// In the target's displacement units.
    pub displacement: usize,
    /// The number of copies of the datatype.
    pub count: usize,
    /// The layout at the target.
    pub datatype: &'a Datatype,
}

/// What an atomic access does to each element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Update {
    /// Combines it with the operand.
    Reduce(Op),
    /// Overwrites it, as `MPI_REPLACE`.
    Replace,
    /// Leaves it alone, as `MPI_NO_OP`.
    Keep,
}

/// The kind of a passive-target lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockKind {
    /// Many origins may hold it at once.
    Shared,
    /// Excludes every other lock.
    Exclusive,
}

/// How a put updates its signal, once the data has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Signal {
    /// Stores this value.
    Set(u64),
    /// Adds this value, so that one signal can count the puts of many ranks.
    Add(u64),
}

/// One rank's share of a window's memory.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    /// Its address, if this process maps it.
    pub base: Option<*mut u8>,
    /// Its length.
    pub bytes: usize,
    /// The bytes in one unit of displacement.
    pub unit: usize,
}

/// What this rank knows of a rank of the window.
struct Member {
    access: AccessState,
    mapped: bool,
    /// Of the rank's part: in this process if the part is mapped, and else in the rank's own.
    address: usize,
    bytes: usize,
    unit: usize,
    /// The remote key of the part, if that is registered.
    key: Option<RemoteKey>,
    /// The part's lock words, if the rank is on this machine.
    control: Option<Control>,
    inboxes: Option<Mapped<Inboxes>>,
    /// The part's lock words, if the rank is elsewhere and its device does atomics.
    words: Option<RemoteWords>,
    /// Whether the lock that this rank holds on the part was taken by the device.
    locked_by_device: AtomicBool,
    /// Whether updating a mapped integer takes more than an atomic instruction: a revocation, or the
    /// update lock.
    guarded: AtomicBool,
    job_rank: usize,
}

impl Member {
    #[inline(always)]
    fn is_guarded(&self) -> bool {
        self.guarded.load(Acquire)
    }

    fn allow_plain_atomics(&self) {
        self.guarded.store(false, Release);
    }
}

/// The state that a window shares with its tasks. No thread calls the endpoint while it holds one
/// of these mutexes, since tasks take them too.
struct Common {
    client: Mutex<Client>,
    exposed: Exposed,
    /// Tells the service that the window's memory is gone.
    stopped: AtomicBool,
    service: OnceLock<TaskId>,
}

impl Common {
    fn queue_service(&self, worker: &mut Worker) {
        if let Some(&service) = self.service.get() {
            worker.queue_task(service);
        }
    }
}

/// Memory that each rank of a communicator exposes to the others. Any thread may use it.
pub struct Window {
    members: Box<[Member]>,
    /// Counts the calls that a program may be spinning in, so that every 256th makes progress.
    polls: AtomicU8,
    /// Whether a plain store to mapped memory may have been made since the last flush.
    stored: AtomicBool,
    dynamic: bool,
    /// Whether the memory is the program's own, so that no rank maps another's part.
    borrowed: bool,
    /// The number of fences that have succeeded.
    fences: AtomicUsize,
    /// Kept for its capacity, so that a fence allocates nothing.
    inbox_copy: Mutex<Vec<u8>>,
    closed: AtomicBool,
    epochs: Mutex<Epochs>,
    /// Held while `lock_all` takes its locks, so that an access by another thread can wait for
    /// them.
    locking_all: Mutex<()>,
    common: Arc<Common>,
    resources: Resources,
    communicator: Communicator,
}

impl Window {
    /// The window's own duplicate of the communicator that it was made from.
    pub fn communicator(&self) -> &Communicator {
        &self.communicator
    }

    fn endpoint(&self) -> &Endpoint {
        self.communicator.endpoint()
    }

    fn member(&self, rank: usize) -> Result<&Member> {
        let size = self.members.len();
        self.members.get(rank).ok_or_else(|| transport::Error::Rank { rank, size }.into())
    }

    fn own(&self) -> &Member {
        &self.members[self.communicator.rank()]
    }

    /// Describes a rank's part.
    pub fn part(&self, rank: usize) -> Result<Part> {
        let &Member { mapped, address, bytes, unit, .. } = self.member(rank)?;
        let base = mapped.then(|| std::ptr::with_exposed_provenance_mut(address));
        Ok(Part { base, bytes: if self.dynamic { 0 } else { bytes }, unit })
    }

    /// Fails if an open epoch would make [`close`](Self::close) refuse.
    pub fn check_may_close(&self) -> Result<()> {
        self.epochs().check_only_fence_open("free the window")
    }

    /// Ends all access and gives up the window's memory, as `MPI_Win_free`. Collective.
    pub fn close(&self) -> Result<()> {
        self.check_may_close()?;
        let ended = self.end_fence_epoch(self.epochs(), Kind::Single);
        if self.endpoint().settings().keep_going {
            // Only the live ranks can still access this rank's memory, and they all take part.
            match self.communicator.agree(&mut 0) {
                Ok(()) | Err(Error::Failed(_)) => {}
                error => return error,
            }
        } else {
            ended.clone().map(drop).and_then(|()| self.await_all_closing())?;
        }
        self.closed.store(true, Relaxed);
        ended?
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        let closed = *self.closed.get_mut();
        self.endpoint().with(|worker| {
            self.common.stopped.store(true, Relaxed);
            self.common.queue_service(worker);
            if !closed {
                // Other ranks may be accessing our memory, or waiting for our service or our locks.
                let reason = "a window was dropped that was not freed by all";
                for member in &self.members {
                    worker.abort_connection(member.job_rank, reason);
                }
            }
            lock(&self.common.client).abandon_replies(worker);
            for notification in self.epochs().exposure.take().into_iter().flatten() {
                notification.abandon(worker);
            }
        });
        if closed {
            self.resources.discard();
        }
    }
}

/// Locks a mutex, also after a panic under it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
