//! Loops over runs of one length. The length picks the moves once, outside the loop.

use std::mem::MaybeUninit;

use super::{Cursor, Steps};

/// From this length on, the C library's copy is worth its call.
const LONG: usize = 1024;

#[inline(always)]
pub(super) unsafe fn strided<const PACK: bool>(start: Cursor, steps: Steps, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { each::<PACK>(steps.count, len, |turn| steps.at(start, turn)) }
}

#[inline(always)]
pub(super) unsafe fn listed<const PACK: bool>(start: Cursor, offsets: &[isize], len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        each::<PACK>(offsets.len(), len, |turn| {
            start.moved(offsets[turn], turn * len)
        })
    }
}

/// One run, for lists in which lengths differ.
#[inline(always)]
pub(super) unsafe fn any<const PACK: bool>(run: Cursor, len: usize) {
    // SAFETY: each arm suits its lengths.
    unsafe {
        match len {
            4..8 => both_ends::<PACK, 4>(run, len),
            8..16 => both_ends::<PACK, 8>(run, len),
            16..=32 => both_ends::<PACK, 16>(run, len),
            _ => library::<PACK>(run, len),
        }
    }
}

#[inline(always)]
unsafe fn each<const PACK: bool>(count: usize, len: usize, place: impl Fn(usize) -> Cursor) {
    macro_rules! all {
        ($copy:expr) => {
            for turn in 0..count {
                $copy(place(turn), len);
            }
        };
    }
    // SAFETY: each arm suits its lengths, and the caller vouches for every place.
    unsafe {
        match len {
            1 => all!(exact::<PACK, 1>),
            2..4 => all!(both_ends::<PACK, 2>),
            4 => all!(exact::<PACK, 4>),
            5..8 => all!(both_ends::<PACK, 4>),
            8 => all!(exact::<PACK, 8>),
            9..16 => all!(both_ends::<PACK, 8>),
            16 => all!(exact::<PACK, 16>),
            24 => all!(exact::<PACK, 24>),
            17..32 => all!(both_ends::<PACK, 16>),
            32 => all!(exact::<PACK, 32>),
            33..=64 => all!(both_ends::<PACK, 32>),
            65..LONG => all!(lines::<PACK>),
            _ => all!(library::<PACK>),
        }
    }
}

/// `N` bytes.
#[inline(always)]
unsafe fn exact<const PACK: bool, const N: usize>(run: Cursor, _: usize) {
    let (source, target) = run.ends::<PACK>();
    // SAFETY: the run has `N` bytes.
    unsafe { *target.cast() = *source.cast::<MaybeUninit<[u8; N]>>() }
}

/// `N` to `2 * N` bytes, as two moves that may overlap.
#[inline(always)]
unsafe fn both_ends<const PACK: bool, const N: usize>(run: Cursor, len: usize) {
    // SAFETY: the run has at least `N` bytes.
    unsafe {
        exact::<PACK, N>(run, N);
        exact::<PACK, N>(run.moved((len - N) as isize, len - N), N);
    }
}

/// At least 64 bytes.
#[inline(always)]
unsafe fn lines<const PACK: bool>(run: Cursor, len: usize) {
    let mut at = 0;
    // SAFETY: every move ends within the run.
    unsafe {
        while at < len - 64 {
            exact::<PACK, 64>(run.moved(at as isize, at), 64);
            at += 64;
        }
        exact::<PACK, 64>(run.moved((len - 64) as isize, len - 64), 64);
    }
}

#[inline(always)]
unsafe fn library<const PACK: bool>(run: Cursor, len: usize) {
    let (source, target) = run.ends::<PACK>();
    // SAFETY: the run has `len` bytes.
    unsafe { target.copy_from_nonoverlapping(source, len) }
}
