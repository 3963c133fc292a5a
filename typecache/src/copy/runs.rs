//! Loops over runs of one length. The length picks the moves once, outside the loop.

use std::mem::MaybeUninit;

use super::{Cursor, Steps};

/// Longer than a frame of the ring. The C library's string instructions are slow on lines that
/// another core holds, so they get only runs that cannot be in one.
const LONG: usize = 64 << 10;

#[inline(always)]
pub(super) unsafe fn strided<const PACK: bool>(start: Cursor, steps: Steps, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { each::<PACK>(steps.count, len, |index| steps.at(start, index)) }
}

#[inline(always)]
pub(super) unsafe fn listed<const PACK: bool>(start: Cursor, offsets: &[isize], len: usize) {
    // SAFETY: the caller's promise; `each` stays below the count.
    unsafe {
        each::<PACK>(offsets.len(), len, |index| {
            start.moved(*offsets.get_unchecked(index), index * len)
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
unsafe fn each<const PACK: bool>(count: usize, len: usize, cursor_at: impl Fn(usize) -> Cursor) {
    // Short runs go four to an iteration, or the loop would cost as much as the moves.
    macro_rules! all {
        ($copy:ident::<$bytes:literal>) => {{
            for four in 0..count / 4 {
                for index in 0..4 {
                    $copy::<PACK, $bytes>(cursor_at(4 * four + index), len);
                }
            }
            for index in count / 4 * 4..count {
                $copy::<PACK, $bytes>(cursor_at(index), len);
            }
        }};
    }
    // SAFETY: each arm suits its lengths, and the caller vouches for every place.
    unsafe {
        match len {
            1 => all!(exact::<1>),
            2..4 => all!(both_ends::<2>),
            4 => all!(exact::<4>),
            5..8 => all!(both_ends::<4>),
            8 => all!(exact::<8>),
            9..16 => all!(both_ends::<8>),
            16 => all!(exact::<16>),
            24 => all!(exact::<24>),
            17..32 => all!(both_ends::<16>),
            32 => all!(exact::<32>),
            33..=64 => all!(both_ends::<32>),
            65..LONG => {
                for index in 0..count {
                    lines::<PACK>(cursor_at(index), len);
                }
            }
            _ => (0..count).for_each(|index| library::<PACK>(cursor_at(index), len)),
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

/// At least 64 bytes. All stores but the first and the last are aligned.
#[inline(always)]
unsafe fn lines<const PACK: bool>(run: Cursor, len: usize) {
    let mut at = 32 - run.ends::<PACK>().1.addr() % 32;
    // SAFETY: every move ends within the run.
    unsafe {
        exact::<PACK, 32>(run, 32);
        while at < len - 64 {
            exact::<PACK, 32>(run.moved(at as isize, at), 32);
            exact::<PACK, 32>(run.moved(at as isize + 32, at + 32), 32);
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
