//! Reads, writes and atomics on a peer's regions.
#![allow(unsafe_code)]

use ringbell_typecache::RawBuffer;

use super::message::{MESSAGES, Owned, take};
use super::operation::{Outcome, Steps};
use super::selection::word_in;
use super::{Failed, Operation, Peer, Selection};
use crate::base::Result;
use crate::memory::{AbortOnUnwind, BufferRef};
use crate::progress::{Progress, Worker};
use crate::protocol::{Action, Notification, RegionKey, RemoteAccess, Request};
use crate::verbs::Atomic;

/// Remote access. Accesses that are under way at the same time take effect in any order. An access
/// that is dropped or times out may still take effect. After an error, the destination's bytes may
/// have any value.
///
/// From the first access until the connection ends, the node's progress thread runs.
impl Peer {
    /// Reads from the peer's region into `buffer`, and returns the buffer. `at` is an offset in the
    /// region, or a [`Selection`].
    pub fn read<B: AsMut<[u8]> + Send + 'static>(
        &self,
        key: &RegionKey,
        at: impl Into<Selection>,
        buffer: B,
    ) -> Operation<B, B> {
        let (buffer, whole) = Owned::writable(buffer);
        let sides = at.into().resolve(key, whole, false);
        // SAFETY: the local side lies in the buffer, which is writable.
        self.finish(unsafe { self.start(Action::Read, key, sides, None) }, buffer)
    }

    /// Writes `data` to the peer's region, and returns `data` once the bytes have arrived. `at` is
    /// an offset in the region, or a [`Selection`].
    pub fn write<B: AsRef<[u8]> + Send + 'static>(
        &self,
        key: &RegionKey,
        at: impl Into<Selection>,
        data: B,
    ) -> Operation<B, B> {
        self.write_then(key, at.into(), data, None)
    }

    /// Writes as [`Self::write`] does, and then sends `notification` as a message with this tag.
    /// When the peer receives the message, the data is in its region. If the write fails, no
    /// message is sent. The operation completes when the [send](Self::send) does.
    pub fn write_notify<B: AsRef<[u8]> + Send + 'static>(
        &self,
        key: &RegionKey,
        at: impl Into<Selection>,
        data: B,
        tag: i32,
        notification: &[u8],
    ) -> Operation<B, B> {
        self.write_then(key, at.into(), data, Some(Notification::new(MESSAGES, tag, notification)))
    }

    /// Adds to the 8-byte word at `offset`, wrapping on overflow, and returns the old value. The
    /// word's address must be a multiple of 8. The update is atomic with respect to the atomic
    /// operations of all peers and of the region's owner.
    pub fn fetch_add(&self, key: &RegionKey, offset: usize, addend: u64) -> Operation<u64> {
        self.atomic(key, offset, Atomic::FetchAdd(addend))
    }

    /// Stores `new` in the word at `offset` if the word equals `expected`, and returns the old
    /// value. The rules of [`Self::fetch_add`] apply.
    pub fn compare_swap(
        &self,
        key: &RegionKey,
        offset: usize,
        expected: u64,
        new: u64,
    ) -> Operation<u64> {
        self.atomic(key, offset, Atomic::CompareSwap { expected, new })
    }

    fn write_then<B: AsRef<[u8]> + Send + 'static>(
        &self,
        key: &RegionKey,
        at: Selection,
        data: B,
        notification: Option<Box<Notification>>,
    ) -> Operation<B, B> {
        let (data, whole) = Owned::readable(data);
        let sides = at.resolve(key, whole, true);
        // SAFETY: the local side lies in the data, which a write only reads.
        self.finish(unsafe { self.start(Action::Write, key, sides, notification) }, data)
    }

    fn atomic(&self, key: &RegionKey, offset: usize, atomic: Atomic) -> Operation<u64> {
        let (old, local) = Owned::writable([0; size_of::<u64>()]);
        let sides = word_in(key, offset).map(|word| [word, local]);
        // SAFETY: the local side is `old`, which `Updating` keeps as `InFlight` keeps a buffer.
        match unsafe { self.start(Action::Atomic(atomic), key, sides, None) } {
            Ok(request) => Operation::with_peer(self, Box::new(Updating(Some((request, old))))),
            Err(error) => Operation::done(Err(error.into())),
        }
    }

    /// # Safety
    /// The second of `sides` is valid for the action until the request is done.
    unsafe fn start(
        &self,
        action: Action,
        key: &RegionKey,
        sides: Result<[RawBuffer; 2]>,
        notification: Option<Box<Notification>>,
    ) -> Result<Request> {
        let [remote, local] = sides?;
        let access = RemoteAccess { action, key: *key, remote, notification };
        // SAFETY: passed on to the caller.
        let local = unsafe { BufferRef::new(&local) };
        self.endpoint().with(|worker| {
            worker.engine.guard_accesses(self.id(), || self.endpoint().keep_progressing())?;
            let guard = AbortOnUnwind;
            let started = worker.engine.start_access(self.id(), local, access);
            guard.disarm();
            started
        })
    }

    /// Keeps the buffer until its request is done.
    fn finish<B: Send + 'static>(
        &self,
        started: Result<Request>,
        buffer: Owned<B>,
    ) -> Operation<B, B> {
        match started {
            Ok(request) => Operation::with_peer(self, Box::new(InFlight(Some((request, buffer))))),
            Err(error) => Operation::done(Err(Failed { error, buffer: Some(buffer.into_inner()) })),
        }
    }
}

/// Returns the buffer if its request is done, and else leaves it with the worker.
fn abandon<B: Send + 'static>(
    (request, buffer): (Request, Owned<B>),
    worker: &mut Worker,
    progress: &Progress,
) -> Option<B> {
    if worker.is_done(&request) {
        worker.detach(request, None);
        return Some(buffer.into_inner());
    }
    worker.detach(request, Some(progress.dropped_unlocked(buffer)));
    None
}

/// A request that gives its buffer back.
pub(super) struct InFlight<B>(pub(super) Option<(Request, Owned<B>)>);

impl<B: Send + 'static> Steps<B, B> for InFlight<B> {
    fn advance(&mut self, worker: &mut Worker) -> Option<Outcome<B, B>> {
        Some(take(&mut self.0, worker)?.map(|(buffer, _)| buffer))
    }

    fn abandon(self: Box<Self>, worker: &mut Worker, progress: &Progress) -> Option<B> {
        abandon(self.0?, worker, progress)
    }
}

struct Updating(Option<(Request, Owned<[u8; size_of::<u64>()]>)>);

impl Steps<u64, ()> for Updating {
    fn advance(&mut self, worker: &mut Worker) -> Option<Outcome<u64, ()>> {
        let outcome = take(&mut self.0, worker)?;
        Some(outcome.map(|(old, _)| u64::from_ne_bytes(old)).map_err(|failed| failed.error.into()))
    }

    fn abandon(self: Box<Self>, worker: &mut Worker, progress: &Progress) -> Option<()> {
        abandon(self.0?, worker, progress).map(drop)
    }
}
