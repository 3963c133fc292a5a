//! A window's own memory: where callers vouch for it, and the safe views of it that the service,
//! the locks and the signals use.
#![allow(unsafe_code)]

use crate::{
    Storage, Window,
    command::AccessCommand,
    control::{Control, Words},
    create::Plan,
    lock,
    update::{Effect, Operands},
};
use ringbell_collectives::{Communicator, Error, Result};
use ringbell_transport::{mark_defined, racy_copy};
use ringbell_typecache::{Piece, RawBuffer};
use std::{
    collections::BTreeMap,
    ops::Deref,
    ptr::{self, NonNull},
    sync::{
        Mutex, MutexGuard,
        atomic::{AtomicU8, AtomicU64, Ordering::SeqCst},
    },
};

/// A reference into a machine's block. Only the window and its service hold any, and the service
/// stops when the window is dropped.
pub(crate) struct Mapped<T: ?Sized>(NonNull<T>);

// SAFETY: it is a shared reference.
unsafe impl<T: ?Sized + Sync> Send for Mapped<T> {}
// SAFETY: as above.
unsafe impl<T: ?Sized + Sync> Sync for Mapped<T> {}

impl<T: ?Sized> Copy for Mapped<T> {}

impl<T: ?Sized> Clone for Mapped<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized> Deref for Mapped<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the block stays mapped while the window lives, and zeroed atomics are valid.
        unsafe { self.0.as_ref() }
    }
}

/// Copies into shared memory of the same length.
pub(crate) fn store_bytes(from: &[u8], to: &[AtomicU8]) {
    assert!(from.len() == to.len());
    // SAFETY: both have that length, and atomics may be written through a shared reference.
    unsafe { racy_copy(from.as_ptr(), to.as_ptr().cast_mut().cast(), from.len()) };
}

/// Makes `to` a copy of shared memory.
pub(crate) fn load_bytes(from: &[AtomicU8], to: &mut Vec<u8>) {
    to.resize(from.len(), 0);
    // SAFETY: both have that length.
    unsafe { racy_copy(from.as_ptr().cast(), to.as_mut_ptr(), from.len()) };
}

/// The end of each range, by its start.
type Ranges = BTreeMap<usize, usize>;

/// The ranges of this rank's memory that other ranks may access.
#[derive(Default)]
pub(crate) struct Exposed(Mutex<Ranges>);

impl Exposed {
    /// If all pieces are exposed, returns a guard that keeps them from being detached.
    fn hold(&self, mut pieces: impl Iterator<Item = Piece>) -> Option<MutexGuard<'_, Ranges>> {
        let ranges = lock(&self.0);
        let is_exposed = |Piece { mut address, mut len }| {
            // A piece may go on into the next range, if that follows without a gap.
            while len > 0 {
                match ranges.range(..=address).next_back() {
                    Some((_, &end)) if end > address => {
                        (address, len) = (end, len.saturating_sub(end - address));
                    }
                    _ => return false,
                }
            }
            true
        };
        pieces.all(is_exposed).then_some(ranges)
    }

    /// Carries out a command, and appends the bytes that it fetches to `reply`. Returns `None` if
    /// it names memory that is not exposed. `updater` and the error are as for `Effect::apply`.
    pub fn apply(
        &self,
        command: &AccessCommand,
        reply: &mut Vec<u8>,
        updater: (&Control, usize),
    ) -> Option<std::result::Result<(), usize>> {
        let _attached = self.hold(command.pieces())?;
        let mut operands = Operands { operand: command.operand.as_ptr(), fetched: ptr::null_mut() };
        if command.fetches {
            let at = reply.len();
            reply.resize(at + command.bytes, 0);
            operands.fetched = reply[at..].as_mut_ptr();
        }
        // SAFETY: the pieces are exposed, and `command::read` has checked the lengths.
        Some(unsafe { command.effect.apply(command.pieces(), operands, updater) })
    }

    /// Applies a chunk that fetches nothing, and waits for the update lock. So the effect must be a
    /// put, or else no other process may take that lock. Returns false, having done nothing, unless
    /// the pieces are exposed and fit the operand.
    pub fn write(
        &self,
        effect: Effect,
        pieces: impl Iterator<Item = Piece> + Clone,
        operand: &[u8],
        updater: (&Control, usize),
    ) -> bool {
        let bytes: usize = pieces.clone().map(|piece| piece.len).sum();
        let fits = bytes <= effect.chunk()
            && bytes.is_multiple_of(effect.element.size())
            && effect.operand_len(bytes) == operand.len();
        let Some(_attached) = self.hold(pieces.clone()).filter(|_| fits) else {
            return false;
        };
        let operands = Operands { operand: operand.as_ptr(), fetched: ptr::null_mut() };
        // SAFETY: the pieces are exposed, and the lengths were checked above.
        while unsafe { effect.apply(pieces.clone(), operands, updater) }.is_err() {
            std::thread::yield_now();
        }
        true
    }
}

impl Window {
    /// Makes a window whose displacements count `unit` bytes on this rank. Collective. What fails
    /// on one rank is an error on all.
    ///
    /// # Safety
    /// Borrowed memory stays valid until the window is dropped.
    pub unsafe fn new(parent: &Communicator, storage: Storage, unit: usize) -> Result<Window> {
        let (mut window, plan) = Window::negotiate(parent, storage, unit)?;
        let prepared = window.map_block(&plan)?.and_then(|()| {
            window.find_lock_words(&plan);
            // SAFETY: the block is the window's, and the caller vouches for borrowed memory.
            unsafe { window.expose_own_part(&plan) }
        });
        window.open(&plan, prepared)
    }

    /// The block starts with [`Plan::header_bytes`] for each local rank.
    fn find_lock_words(&mut self, plan: &Plan) {
        let block = self.resources.block.as_ref().expect("it is mapped").as_ptr();
        let size = self.members.len();
        for (index, &rank) in plan.local_ranks.iter().enumerate() {
            let words = block.wrapping_add(index * plan.header_bytes()).cast::<Words>();
            let at = |offset| {
                NonNull::new(words.wrapping_byte_add(offset))
                    .expect("a mapping is not at address 0")
            };
            let array = |offset| Mapped(NonNull::slice_from_raw_parts(at(offset).cast(), size));
            self.members[rank].inboxes =
                plan.has_inboxes().then(|| Mapped(at(Control::bytes(size)).cast()));
            self.members[rank].control = Some(Control {
                words: Mapped(at(0)),
                device_users: array(Words::DEVICE_USERS),
                presence: array(Words::DEVICE_USERS + size),
                has_device: false,
                locks_every_update: plan.locks_every_update(),
            });
        }
    }

    /// # Safety
    /// This rank's part stays valid until the window is dropped.
    unsafe fn expose_own_part(&mut self, plan: &Plan) -> Result<()> {
        let endpoint = self.communicator.endpoint();
        if plan.served && self.members.len() > 1 {
            self.resources.progress = Some(endpoint.keep_progressing()?);
        }
        if plan.spans_machines && endpoint.with(|worker| worker.has_atomics(endpoint.rank())) {
            let start = self.own().control.expect("a rank is on its own machine").address();
            let span = start..start + Control::bytes(self.members.len());
            // SAFETY: the words are atomics in the block, which is dropped after this region.
            self.resources.words = unsafe { endpoint.expose(span) };
        }
        if self.dynamic {
            return Ok(());
        }
        let own = &mut self.members[self.communicator.rank()];
        let in_block = std::mem::replace(&mut own.mapped, true);
        let span = own.address..own.address + own.bytes;
        lock(&self.common.exposed.0).insert(span.start, span.end);
        let part = RawBuffer::contiguous(span.start as *mut u8, span.len());
        mark_defined(&part, 0..part.len());
        if plan.spans_machines {
            // SAFETY: the caller's promise; and the resources are dropped with the window. Only a
            // part in our own block is pinned: a program may free its memory before the window.
            unsafe {
                self.resources.region = endpoint.expose(span);
                self.resources.pin = in_block.then(|| endpoint.cache_registration(&part));
            }
        }
        Ok(())
    }

    /// Adds memory to a dynamic window.
    ///
    /// # Safety
    /// It stays valid until it is detached or the window is dropped.
    pub unsafe fn attach(&self, base: *mut u8, bytes: usize) -> Result<()> {
        self.check_dynamic()?;
        let start = base.expose_provenance();
        let end = start.saturating_add(bytes);
        let mut ranges = lock(&self.common.exposed.0);
        let before = ranges.range(..=start.max(end.saturating_sub(1))).next_back();
        if before.is_some_and(|(&other, &other_end)| other == start || other_end > start) {
            return Err(Error::Attach(format!(
                "the {bytes} bytes at {base:p} overlap memory that is attached: detach that first"
            )));
        }
        ranges.insert(start, end);
        mark_defined(&RawBuffer::contiguous(base, bytes), 0..bytes);
        Ok(())
    }

    /// Removes the memory that was attached at `base`. On return no rank accesses it.
    pub fn detach(&self, base: *mut u8) -> Result<()> {
        self.check_dynamic()?;
        lock(&self.common.exposed.0).remove(&base.addr()).map(drop).ok_or_else(|| {
            Error::Attach(format!(
                "nothing is attached at {base:p}: pass the address that was used to attach the \
                 memory"
            ))
        })
    }

    fn check_dynamic(&self) -> Result<()> {
        let remedy = "this window's memory is fixed: attach memory to a dynamic window";
        if self.dynamic { Ok(()) } else { Err(Error::Attach(remedy.into())) }
    }

    /// Returns a function that loads the signal at this displacement of this rank's own part.
    pub(crate) fn signal_reader(&self, displacement: usize) -> Result<impl Fn() -> Result<u64>> {
        let word = self.locate_signal(self.communicator.rank(), displacement)?;
        let detached =
            || Error::OutsideWindow("the signal is not attached: attach it first".into());
        Ok(move || {
            let hold = || self.common.exposed.hold(word.pieces(0..word.len())).ok_or_else(detached);
            let _attached = self.dynamic.then(hold).transpose()?;
            let word = word.as_contiguous().expect("one run");
            // SAFETY: the word is aligned, and lies in this rank's part.
            Ok(unsafe { AtomicU64::from_ptr(word.cast()) }.load(SeqCst))
        })
    }
}
