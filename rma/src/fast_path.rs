//! The commonest accesses to mapped memory, with no wait and no error value. Each returns false,
//! having done nothing, where the general path is needed.
#![allow(unsafe_code)]

use crate::{Update, Window, update::word_size};
use ringbell_transport::racy_copy;
use ringbell_typecache::{Element, Op};
use std::{
    ptr,
    sync::atomic::{
        AtomicU32, AtomicU64,
        Ordering::{Relaxed, Release, SeqCst},
        fence,
    },
};

impl Window {
    /// The address of these bytes of a rank's part, if they are mapped and an epoch allows access.
    #[inline(always)]
    fn address_of(&self, rank: usize, displacement: usize, bytes: usize) -> Option<*mut u8> {
        let member = self.members.get(rank).filter(|member| member.access.is_direct())?;
        let offset = displacement.checked_mul(member.unit)?;
        (offset.checked_add(bytes)? <= member.bytes)
            .then(|| ptr::with_exposed_provenance_mut(member.address + offset))
    }

    /// The fast path of `put`.
    ///
    /// # Safety
    /// `from` can be read for `bytes`.
    #[inline(always)]
    pub unsafe fn try_put(
        &self,
        from: *const u8,
        bytes: usize,
        rank: usize,
        displacement: usize,
    ) -> bool {
        let Some(to) = self.address_of(rank, displacement, bytes) else {
            return false;
        };
        // SAFETY: the caller's promise, and `address_of` has checked the other side.
        unsafe { racy_copy(from, to, bytes) };
        self.note_store();
        true
    }

    /// The fast path of `get`.
    ///
    /// # Safety
    /// `to` can be written for `bytes`.
    #[inline(always)]
    pub unsafe fn try_get(
        &self,
        to: *mut u8,
        bytes: usize,
        rank: usize,
        displacement: usize,
    ) -> bool {
        // SAFETY: the caller's promise, and `address_of` has checked the other side.
        self.address_of(rank, displacement, bytes)
            .map(|from| unsafe { racy_copy(from, to, bytes) })
            .is_some()
    }

    /// The fast path of `accumulate`, for one aligned integer.
    ///
    /// # Safety
    /// `result` is valid for one element, and so is `operand` unless the update keeps the value.
    #[inline(always)]
    pub unsafe fn try_fetch_and_op(
        &self,
        operand: *const u8,
        result: *mut u8,
        element: Element,
        rank: usize,
        displacement: usize,
        update: Update,
    ) -> bool {
        macro_rules! fetch {
            ($atomic:ty, $word:ty) => {{
                let word = self.address_of(rank, displacement, size_of::<$word>());
                let Some(word) = word.map(<*mut u8>::cast::<$word>).filter(|w| w.is_aligned())
                else {
                    return false;
                };
                let mut _updating = None;
                if self.members[rank].is_guarded() {
                    let Some(control) = &self.members[rank].control else { return false };
                    if update != Update::Keep && control.admits_device() {
                        return false;
                    }
                    if control.locks_every_update {
                        let Ok(guard) = control.try_lock_updates(self.own().job_rank) else {
                            return false;
                        };
                        _updating = Some(guard);
                    }
                }
                // SAFETY: the word is aligned and in the window; the rest is the caller's promise.
                unsafe {
                    let word = <$atomic>::from_ptr(word);
                    let operand = || operand.cast::<$word>().read_unaligned();
                    result.cast::<$word>().write_unaligned(match update {
                        Update::Reduce(Op::Sum) => word.fetch_add(operand(), SeqCst),
                        Update::Replace => word.swap(operand(), SeqCst),
                        Update::Keep => word.load(SeqCst),
                        Update::Reduce(_) => return false,
                    });
                }
            }};
        }
        match word_size(element) {
            Some(8) => fetch!(AtomicU64, u64),
            Some(_) => fetch!(AtomicU32, u32),
            None => return false,
        }
        true
    }

    /// The fast path of `flush`.
    #[inline(always)]
    pub fn try_flush(&self, rank: usize) -> bool {
        let done =
            self.members.get(rank).is_some_and(|member| member.access.is_direct_and_locked())
                && self.count_poll();
        // On x86-64 only a plain store needs the fence. Stores keep their order there, so a thread
        // that clears `stored` has seen the store that set it.
        if done && (self.stored.load(Relaxed) || !cfg!(target_arch = "x86_64")) {
            self.stored.store(false, Relaxed);
            fence(SeqCst);
        }
        done
    }

    #[inline(always)]
    pub(crate) fn note_store(&self) {
        self.stored.store(true, Release);
    }

    /// Counts a call. Returns false after 255, and from then on until `make_progress`.
    #[inline(always)]
    pub(crate) fn count_poll(&self) -> bool {
        let polls = self.polls.load(Relaxed).checked_add(1);
        polls.map(|polls| self.polls.store(polls, Relaxed)).is_some()
    }

    /// Makes a progress pass for a program that spins on the window. It also yields the core, if
    /// the rank that the program waits for may need it.
    pub(crate) fn make_progress(&self) {
        self.polls.store(0, Relaxed);
        self.endpoint().poll(|_| None::<()>);
    }
}
