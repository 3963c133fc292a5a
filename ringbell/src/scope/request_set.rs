//! The requests that a scope has under way, and how they end after an error or a panic.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use ringbell_transport::{self as transport, Worker};
use smallvec::SmallVec;

use crate::raw_request::RawRequest;
use crate::{Communicator, Error, ErrorKind, Result, Status, testing};

/// How long operations may go on after an error. Waiting for ever could hang: their peers may have
/// left their own scopes by the same error.
const GRACE: Duration = Duration::from_secs(5);

/// A scope allocates only with more operations than this under way at once.
const INLINE: usize = 128;

/// The index of one request of a set. Waiting for the request consumes it.
pub(crate) struct Entry(u32);

impl Entry {
    pub(super) const DONE: Entry = Entry(u32::MAX);
}

enum Slot {
    Taken(RawRequest),
    Free { next: u32 },
}

impl Slot {
    fn request(&self) -> Option<&RawRequest> {
        if let Slot::Taken(raw) = self { Some(raw) } else { None }
    }
}

pub(crate) struct RequestSet<'a> {
    pub(super) communicator: &'a Communicator,
    slots: RefCell<SmallVec<[Slot; INLINE]>>,
    /// The head of the list of free slots, which ends in an index past them all.
    free: Cell<u32>,
}

impl<'a> RequestSet<'a> {
    #[inline]
    pub(crate) fn new(communicator: &'a Communicator) -> RequestSet<'a> {
        RequestSet { communicator, slots: RefCell::default(), free: Cell::new(u32::MAX) }
    }

    #[inline]
    pub(crate) fn add(&self, raw: RawRequest) -> Entry {
        if raw.request.is_immediate() {
            return Entry::DONE;
        }
        let mut slots = self.slots.borrow_mut();
        let index = self.free.get();
        if let Some(slot) = slots.get_mut(index as usize)
            && let Slot::Free { next } = *slot
        {
            self.free.set(next);
            *slot = Slot::Taken(raw);
            return Entry(index);
        }
        slots.push(Slot::Taken(raw));
        // The transport numbers its requests in 32 bits too.
        Entry(slots.len() as u32 - 1)
    }

    #[inline]
    pub(super) fn wait(&self, entry: Entry) -> Result<Status> {
        let mut slots = self.slots.borrow_mut();
        let Some(slot @ Slot::Taken(_)) = slots.get_mut(entry.0 as usize) else {
            return Ok(Status::default());
        };
        let next = self.free.replace(entry.0);
        match std::mem::replace(slot, Slot::Free { next }) {
            Slot::Taken(raw) => raw.wait(self.communicator),
            Slot::Free { .. } => unreachable!("the slot was taken"),
        }
    }

    /// Calls `act` on a request, unless that completed at once.
    pub(super) fn with<T>(
        &self,
        entry: &Entry,
        act: fn(&RawRequest, &Communicator) -> T,
    ) -> Option<T> {
        Some(act(self.slots.borrow().get(entry.0 as usize)?.request()?, self.communicator))
    }

    /// Shows the transport's request for an entry.
    pub(super) fn show(&self, entry: &Entry, see: impl FnOnce(&transport::Request)) {
        match self.slots.borrow().get(entry.0 as usize).and_then(Slot::request) {
            Some(raw) => see(&raw.request),
            None => see(&transport::Request::DONE),
        }
    }

    /// Returns the first error. Operations remain only after one that may keep them from finishing.
    pub(super) fn wait_for_all(&self) -> Result<()> {
        let mut outcome = Ok(());
        let slots = self.slots.borrow().len();
        for index in 0..slots {
            if let Err(error) = self.wait(Entry(index as u32)) {
                if !matches!(error.kind(), ErrorKind::Truncated | ErrorKind::Type) {
                    return outcome.and(Err(error));
                }
                outcome = outcome.and(Err(error));
            }
        }
        self.slots.borrow_mut().clear();
        outcome
    }

    #[cold]
    pub(crate) fn give_up_after(&self, error: &Error) {
        self.give_up(GRACE, || format!("a scope failed with transfers under way: {error}"));
    }

    /// Returns only when no peer can touch the buffers of any operation.
    #[cold]
    fn give_up(&self, grace: Duration, reason: impl FnOnce() -> String) {
        let mut slots = self.slots.borrow_mut();
        let requests = || slots.iter().filter_map(Slot::request);
        let endpoint = self.communicator.endpoint();
        for raw in requests() {
            raw.cancel(self.communicator);
        }
        let deadline = Instant::now() + grace;
        let finishes = |raw: &RawRequest| {
            let left = deadline.saturating_duration_since(Instant::now());
            let done = |worker: &mut Worker| worker.is_done(&raw.request).then_some(());
            endpoint.wait_timeout(left, done).is_some()
        };
        if !requests().all(finishes) {
            if endpoint.settings().keep_going && !grace.is_zero() {
                // This rank must stay in the job. The rest ends with its peers' next calls.
                self.communicator.revoke();
            } else {
                testing::note_abandonment();
                endpoint.abandon(&reason());
            }
        }
        for slot in slots.drain(..) {
            if let Slot::Taken(raw) = slot {
                raw.release_when_done(self.communicator);
            }
        }
    }
}

impl Drop for RequestSet<'_> {
    /// Slots remain only if the scope is unwinding.
    #[inline]
    fn drop(&mut self) {
        if !self.slots.get_mut().is_empty() {
            self.give_up(Duration::ZERO, || "it panicked with transfers under way".into());
        }
    }
}
