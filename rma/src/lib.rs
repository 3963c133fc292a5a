//! One-sided access to memory that the ranks of a communicator expose.
//!
//! An access takes the first of three ways that is open. A rank that maps the target's memory loads
//! and stores it. Otherwise a put or a get goes straight through the link. All else is a `command`,
//! which the origin's `client` sends to the target's `service`.
#![allow(unsafe_code, missing_docs)]

mod access;
mod active;
mod client;
mod command;
mod control;
mod create;
mod epoch;
mod line;
mod passive;
mod quick;
mod service;
mod signal;
mod update;

use client::Client;
use control::Control;
use create::Resources;
use epoch::{Epochs, Gate};
use ringbell_collectives::{Communicator, Error, Result};
use ringbell_transport::{self as transport, Endpoint, TaskId, Worker, mark_defined};
use ringbell_typecache::{Datatype, Op, Piece, RawBuffer};
use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex, MutexGuard, OnceLock, PoisonError,
        atomic::{AtomicBool, AtomicU8, Ordering::Relaxed},
    },
};

/// The memory of a window. All ranks give the same kind, of any size.
#[derive(Clone, Copy, Debug)]
pub enum Storage {
    /// Zeroed and page-aligned.
    Allocated { bytes: usize },
    /// Zeroed, and mapped by all ranks. If contiguous, each part starts where the last one ends.
    Shared { bytes: usize, contiguous: bool },
    /// The user's.
    Borrowed { base: *mut u8, bytes: usize },
    /// Whatever is attached later. Displacements are addresses.
    Dynamic,
}

/// The far side of an access.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub rank: usize,
    /// In the units of that rank.
    pub displacement: usize,
    pub count: usize,
    pub datatype: &'a Datatype,
}

/// What an atomic access does to each element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Update {
    Reduce(Op),
    Replace,
    Keep,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockKind {
    Shared,
    Exclusive,
}

/// What happens to a signal once the data is there.
#[derive(Clone, Copy, Debug)]
pub enum Signal {
    Set(u64),
    Add(u64),
}

/// One rank's memory.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    /// Set if this process can load and store it.
    pub base: Option<*mut u8>,
    pub bytes: usize,
    pub unit: usize,
}

/// What this rank knows of a rank of the window.
struct Member {
    gate: Gate,
    mapped: bool,
    /// In this process if it is mapped, and else in its own.
    address: usize,
    bytes: usize,
    unit: usize,
    /// Set if RDMA reaches it.
    key: Option<u32>,
    /// Set if it is on this machine.
    control: Option<Control>,
    job_rank: usize,
}

/// What the window has in common with its tasks. Its mutexes are taken under the engine's lock.
struct Common {
    client: Mutex<Client>,
    /// The end of each run of this rank's memory that is open to others, by its start.
    exposed: Mutex<BTreeMap<usize, usize>>,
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

    fn exposes(&self, mut pieces: impl Iterator<Item = Piece>) -> bool {
        let exposed = enter(&self.exposed);
        pieces.all(|Piece { mut address, mut len }| {
            // A piece may go on into the next run, if that follows without a gap.
            while len > 0 {
                match exposed.range(..=address).next_back() {
                    Some((_, &end)) if end > address => {
                        (address, len) = (end, len.saturating_sub(end - address));
                    }
                    _ => return false,
                }
            }
            true
        })
    }
}

/// Memory that each rank of a communicator opens to the others. Any thread may use it.
pub struct Window {
    members: Box<[Member]>,
    /// Counts calls in which a program may be spinning, and wraps.
    polls: AtomicU8,
    /// Whether a plain store to mapped memory may have been made since the last flush.
    stored: AtomicBool,
    dynamic: bool,
    closed: AtomicBool,
    epochs: Mutex<Epochs>,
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

    pub fn part(&self, rank: usize) -> Result<Part> {
        let &Member { mapped, address, bytes, unit, .. } = self.member(rank)?;
        let base = mapped.then(|| std::ptr::with_exposed_provenance_mut(address));
        Ok(Part { base, bytes: if self.dynamic { 0 } else { bytes }, unit })
    }

    /// Adds memory to a dynamic window.
    ///
    /// # Safety
    /// It stays valid until it is detached or the window is dropped.
    pub unsafe fn attach(&self, base: *mut u8, bytes: usize) -> Result<()> {
        self.check_dynamic()?;
        let start = base.expose_provenance();
        let end = start.saturating_add(bytes);
        let _engine = self.endpoint().lock();
        let mut exposed = enter(&self.common.exposed);
        let before = exposed.range(..=start.max(end.saturating_sub(1))).next_back();
        if before.is_some_and(|(&other, &other_end)| other == start || other_end > start) {
            return Err(Error::Attach(format!(
                "the {bytes} bytes at {base:p} overlap memory that is attached: detach that first"
            )));
        }
        exposed.insert(start, end);
        mark_defined(&RawBuffer::contiguous(base, bytes), 0..bytes);
        Ok(())
    }

    /// On return no rank touches the memory that was attached at `base`.
    pub fn detach(&self, base: *mut u8) -> Result<()> {
        self.check_dynamic()?;
        let _engine = self.endpoint().lock();
        enter(&self.common.exposed).remove(&base.addr()).map(drop).ok_or_else(|| {
            Error::Attach(format!("nothing is attached at {base:p}: give the address that was"))
        })
    }

    fn check_dynamic(&self) -> Result<()> {
        let remedy = "this window's memory is fixed: attach memory to a dynamic window";
        if self.dynamic { Ok(()) } else { Err(Error::Attach(remedy.into())) }
    }

    /// Fails if an open epoch would make [`close`](Self::close) refuse.
    pub fn check_may_close(&self) -> Result<()> {
        self.epochs().check_at_rest("free the window")
    }

    /// Ends all access, and with it the window's memory. Collective.
    pub fn close(&self) -> Result<()> {
        self.check_may_close()?;
        let completed = self.end_active_epoch();
        self.communicator.barrier()?;
        self.await_all_closing()?;
        self.closed.store(true, Relaxed);
        completed
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        let mut worker = self.communicator.endpoint().lock();
        self.common.stopped.store(true, Relaxed);
        self.common.queue_service(&mut worker);
        let closed = *self.closed.get_mut();
        if !closed {
            // The others may be in our memory, or waiting for our service or our locks.
            for member in &self.members {
                worker.abort_connection(
                    member.job_rank,
                    "a window was dropped that was not freed by all",
                );
            }
        }
        enter(&self.common.client).forget(&mut worker);
        for notice in self.epochs().exposure.take().into_iter().flatten() {
            command::give_up(&mut worker, notice, None);
        }
        drop(worker);
        if closed {
            self.resources.discard();
        }
    }
}

/// Locks a mutex, also after a panic under it.
fn enter<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
