//! What an access does to the target's memory, in the process that has it mapped.
//!
//! Aligned integers of 4 and 8 bytes are updated by the processor's atomic instructions, so a
//! counter needs no lock. All other elements are updated by the reduction kernels, under the part's
//! update lock.
//!
//! Where a part `locks_every_update`, integers take the lock too. Runs of them then go through the
//! kernels, which are many times faster than atomic instructions.
#![allow(unsafe_code)]

use crate::{Update, control::Control};
use ringbell_collectives::{Error, Result};
use ringbell_transport::racy_copy;
use ringbell_typecache::{Element, Kernel, Op, Piece};
use std::{
    hint::black_box,
    mem::MaybeUninit,
    ptr,
    sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst},
};

/// The most bytes that one command, or one hold of the update lock, covers.
pub(crate) const CHUNK: usize = 16 << 10;

pub(crate) type Stage = MaybeUninit<[u8; CHUNK]>;

#[derive(Clone, Copy)]
pub(crate) enum Action {
    Put,
    Get,
    Keep,
    Replace,
    /// A compare-and-swap of one element. The operand is the new value and then the expected one.
    Swap,
    Reduce(Op, Kernel),
}

/// An action, and the type of the elements that it applies to.
#[derive(Clone, Copy)]
pub(crate) struct Effect {
    pub action: Action,
    pub element: Element,
}

/// The packed bytes that go to the target, and room for the target's old bytes. Either may be null.
#[derive(Clone, Copy)]
pub(crate) struct Operands {
    pub operand: *const u8,
    pub fetched: *mut u8,
}

impl Operands {
    fn after(self, bytes: usize) -> Operands {
        let skip = if self.fetched.is_null() { 0 } else { bytes };
        Operands {
            operand: self.operand.wrapping_add(bytes),
            fetched: self.fetched.wrapping_add(skip),
        }
    }
}

/// The size of an element that the processor updates atomically.
#[inline(always)]
pub(crate) fn word_size(element: Element) -> Option<usize> {
    match element {
        Element::I64 | Element::U64 => Some(8),
        Element::I32 | Element::U32 => Some(4),
        _ => None,
    }
}

macro_rules! word_update {
    ($name:ident, $atomic:ty, $word:ty) => {
        /// # Safety
        /// The word is aligned, and it and the operands that the action uses are valid.
        #[inline(always)]
        unsafe fn $name(action: &Action, word: *mut u8, operands: Operands) {
            // SAFETY: the caller's promise.
            unsafe {
                let word = <$atomic>::from_ptr(word.cast());
                let operand = |index| operands.operand.cast::<$word>().add(index).read_unaligned();
                let old = match action {
                    Action::Get | Action::Keep => word.load(SeqCst),
                    Action::Put | Action::Replace => word.swap(operand(0), SeqCst),
                    Action::Reduce(Op::Sum, _) => word.fetch_add(operand(0), SeqCst),
                    Action::Swap => {
                        let (Ok(old) | Err(old)) =
                            word.compare_exchange(operand(1), operand(0), SeqCst, SeqCst);
                        old
                    }
                    Action::Reduce(_, kernel) => loop {
                        let old = word.load(SeqCst);
                        let mut new = old;
                        let out = (&raw mut new).cast();
                        kernel.apply(out, out, operands.operand, 1);
                        if word.compare_exchange(old, new, SeqCst, SeqCst).is_ok() {
                            break old;
                        }
                    },
                };
                if !operands.fetched.is_null() {
                    operands.fetched.cast::<$word>().write_unaligned(old);
                }
            }
        }
    };
}

word_update!(update_u32, AtomicU32, u32);
word_update!(update_u64, AtomicU64, u64);

impl Effect {
    pub const PUT: Effect = Effect { action: Action::Put, element: Element::Byte };
    pub const GET: Effect = Effect { action: Action::Get, element: Element::Byte };

    pub fn new(update: Update, element: Element) -> Result<Effect> {
        let action = match update {
            Update::Keep => Action::Keep,
            Update::Replace => Action::Replace,
            Update::Reduce(Op::Average) => {
                let remedy = "a window cannot accumulate an average: accumulate a sum, and divide \
                     it afterwards";
                return Err(Error::Reduction(remedy.into()));
            }
            Update::Reduce(op) => Action::Reduce(op, op.kernel(element)?),
        };
        Ok(Effect { action, element })
    }

    /// The length of the operand for so many bytes of the target.
    pub fn operand_len(&self, bytes: usize) -> usize {
        match self.action {
            Action::Get | Action::Keep => 0,
            Action::Swap => 2 * bytes,
            _ => bytes,
        }
    }

    /// The length of a full chunk: as many whole elements as fit.
    pub fn chunk(&self) -> usize {
        CHUNK - CHUNK % self.element.size()
    }

    /// Whether it updates integers of the sizes that have atomic instructions.
    pub fn updates_words(&self) -> bool {
        word_size(self.element).is_some() && self.operand_len(1) > 0
    }

    /// Whether it can be applied to each part of a message, which the transport cuts at multiples of
    /// 64 bytes.
    pub fn streams(&self) -> bool {
        let size = self.element.size();
        self.operand_len(1) == 1 && size == self.element.extent() && 64usize.is_multiple_of(size)
    }

    fn is_lock_free(&self, piece: Piece) -> bool {
        word_size(self.element).is_some_and(|size| (piece.address | piece.len) & (size - 1) == 0)
    }

    /// Applies the effect to a chunk of a part, on behalf of `job_rank`. If another rank holds the
    /// update lock, this does nothing and returns that rank.
    ///
    /// # Safety
    /// The pieces are valid, and add up to whole elements. The operands are valid for as many.
    pub unsafe fn apply(
        &self,
        pieces: impl Iterator<Item = Piece> + Clone,
        mut operands: Operands,
        (control, job_rank): (&Control, usize),
    ) -> std::result::Result<(), usize> {
        let atomic = !matches!(self.action, Action::Put | Action::Get);
        let sole_updater = control.locks_every_update && self.updates_words();
        let locked = atomic
            && (control.locks_every_update || !pieces.clone().all(|it| self.is_lock_free(it)));
        let _guard = locked.then(|| control.try_lock_updates(job_rank)).transpose()?;
        // SAFETY: the caller's promise.
        unsafe {
            if self.element.size() != self.element.extent() {
                self.apply_to_copy(pieces, operands);
                return Ok(());
            }
            for piece in pieces {
                let start = ptr::with_exposed_provenance_mut(piece.address);
                // One word may be a signal, which needs the ordering of an atomic instruction.
                let is_plain = sole_updater && piece.len > self.element.size();
                if self.is_lock_free(piece) && !is_plain {
                    self.apply_to_words(start, piece.len, operands);
                } else if matches!(self.action, Action::Swap) {
                    self.apply_to_copy([piece].into_iter(), operands);
                } else {
                    self.apply_to_run(start, piece.len, operands);
                }
                operands = operands.after(piece.len);
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for `apply`, with one aligned piece.
    unsafe fn apply_to_words(&self, start: *mut u8, bytes: usize, operands: Operands) {
        let size = self.element.size();
        for at in (0..bytes).step_by(size) {
            // SAFETY: the caller's promise.
            unsafe {
                match size {
                    4 => update_u32(&self.action, start.add(at), operands.after(at)),
                    _ => update_u64(&self.action, start.add(at), operands.after(at)),
                }
            }
        }
    }

    /// # Safety
    /// As for `apply`, with one piece. For a swap, nothing else writes the piece.
    unsafe fn apply_to_run(&self, start: *mut u8, bytes: usize, operands: Operands) {
        let Operands { operand, fetched } = operands;
        // SAFETY: the caller's promise.
        unsafe {
            if !fetched.is_null() {
                racy_copy(start, fetched, bytes);
            }
            let view = |start| std::slice::from_raw_parts(start, bytes);
            match self.action {
                Action::Get | Action::Keep => {}
                Action::Swap if view(start.cast_const()) != view(operand.add(bytes)) => {}
                Action::Put | Action::Replace | Action::Swap => racy_copy(operand, start, bytes),
                Action::Reduce(_, kernel) => {
                    // A put or a store may race with it. So, as in `racy_copy`, the compiler must
                    // not see into the call. No address in a kernel depends on the values.
                    black_box(kernel).apply(start, start, operand, bytes / self.element.size());
                }
            }
        }
    }

    /// Updates a packed copy of the pieces, which also joins the two halves of a padded pair.
    ///
    /// # Safety
    /// As for `apply`.
    #[inline(never)]
    unsafe fn apply_to_copy(
        &self,
        pieces: impl Iterator<Item = Piece> + Clone,
        operands: Operands,
    ) {
        let mut stage = Stage::uninit();
        let packed: *mut u8 = stage.as_mut_ptr().cast();
        let each_piece = |visit: unsafe fn(*mut u8, *mut u8, usize)| {
            pieces.clone().fold(0, |at, piece| {
                let start = ptr::with_exposed_provenance_mut(piece.address);
                // SAFETY: the pieces are valid, and a chunk fits the stage.
                unsafe { visit(start, packed.add(at), piece.len) };
                at + piece.len
            })
        };
        // SAFETY: as above, and the caller's promise.
        unsafe {
            let bytes = each_piece(|piece, packed, len| racy_copy(piece, packed, len));
            self.apply_to_run(packed, bytes, operands);
            if self.operand_len(bytes) > 0 {
                each_piece(|piece, packed, len| racy_copy(packed, piece, len));
            }
        }
    }
}
