//! Columns that lie side by side in memory and one after another in the stream.
//!
//! Taken a column at a time, each cache line would be fetched once for every column in it.

use std::mem::MaybeUninit;

use super::{Cursor, Steps};

/// The rows taken at once: few enough for their lines to share one set of the cache.
const BAND: usize = 8;
/// The side of a tile.
const SIDE: usize = 4;

/// Transposes four by four items of 8 bytes. The strides are between rows of each side.
pub(super) trait Tile {
    unsafe fn transpose(from: *const u8, from_stride: isize, to: *mut u8, to_stride: isize);
}

#[inline(always)]
pub(super) unsafe fn blocked<const PACK: bool, T: Tile>(
    start: Cursor,
    columns: Steps,
    rows: Steps,
    len: usize,
    strided: unsafe fn(Cursor, Steps, usize),
) {
    let tiled = |steps: Steps| match (len, columns.user) {
        (8, 8) => steps.count / SIDE * SIDE,
        _ => 0,
    };
    let (tiled_columns, tiled_rows) = (tiled(columns), tiled(rows));
    let rest = |steps: Steps, done| Steps { count: steps.count - done, ..steps };
    // SAFETY: the tiles, the rows below them and the columns beside both are all the items.
    unsafe {
        for row in (0..tiled_rows).step_by(SIDE) {
            for column in (0..tiled_columns).step_by(SIDE) {
                let (source, target) = columns.at(rows.at(start, row), column).ends::<PACK>();
                match PACK {
                    true => T::transpose(source, rows.user, target, columns.packed as isize),
                    false => T::transpose(source, columns.packed as isize, target, rows.user),
                }
            }
        }
        let below = Steps { count: tiled_columns, ..columns };
        in_bands(rows.at(start, tiled_rows), below, rest(rows, tiled_rows), len, strided);
        let beside = rest(columns, tiled_columns);
        in_bands(columns.at(start, tiled_columns), beside, rows, len, strided);
    }
}

#[inline(always)]
unsafe fn in_bands(
    start: Cursor,
    columns: Steps,
    rows: Steps,
    len: usize,
    strided: unsafe fn(Cursor, Steps, usize),
) {
    if columns.count == 0 {
        return;
    }
    let band = if columns.count == 1 { rows.count.max(1) } else { BAND };
    for row in (0..rows.count).step_by(band) {
        let count = band.min(rows.count - row);
        for column in 0..columns.count {
            // SAFETY: these are items of the caller's.
            unsafe {
                strided(columns.at(rows.at(start, row), column), Steps { count, ..rows }, len)
            };
        }
    }
}

pub(super) struct Scalar;

impl Tile for Scalar {
    #[inline(always)]
    unsafe fn transpose(from: *const u8, from_stride: isize, to: *mut u8, to_stride: isize) {
        type Item = MaybeUninit<[u8; 8]>;
        for row in 0..SIDE {
            for column in 0..SIDE {
                // SAFETY: both are within the tile.
                unsafe {
                    let item = *from.offset(column as isize * from_stride).cast::<Item>().add(row);
                    *to.offset(row as isize * to_stride).cast::<Item>().add(column) = item;
                }
            }
        }
    }
}

/// Needs AVX.
#[cfg(target_arch = "x86_64")]
pub(super) struct Avx;

#[cfg(target_arch = "x86_64")]
impl Tile for Avx {
    #[inline(always)]
    unsafe fn transpose(from: *const u8, from_stride: isize, to: *mut u8, to_stride: isize) {
        use std::arch::x86_64::*;
        for half in 0..2 {
            // SAFETY: all are within the tile, and only kernels compiled for AVX use this one.
            unsafe {
                let source = |row: isize| from.offset(row * from_stride + 16 * half).cast();
                let target = |row: isize| to.offset((2 * half + row) * to_stride).cast();
                let even = _mm256_loadu2_m128d(source(2), source(0));
                let odd = _mm256_loadu2_m128d(source(3), source(1));
                _mm256_storeu_pd(target(0), _mm256_unpacklo_pd(even, odd));
                _mm256_storeu_pd(target(1), _mm256_unpackhi_pd(even, odd));
            }
        }
    }
}
