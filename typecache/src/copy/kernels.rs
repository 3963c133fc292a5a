//! The innermost loops, compiled once for each instruction set and chosen at run time.

use std::sync::LazyLock;

use super::{Cursor, Steps, runs, transpose};

pub(crate) struct Kernels {
    pub(super) pack: Loops,
    pub(super) unpack: Loops,
}

/// The last argument of each is the length of a run.
pub(super) struct Loops {
    /// Runs at a fixed distance.
    pub strided: unsafe fn(Cursor, Steps, usize),
    /// Runs at these offsets.
    pub listed: unsafe fn(Cursor, &[isize], usize),
    /// Columns that lie close together, then the rows of each.
    pub transposed: unsafe fn(Cursor, Steps, Steps, usize),
}

/// The same source for every instruction set: the compiler picks the width of the moves.
macro_rules! compiled {
    ($tile:ty $(, $feature:literal)?) => {{
        $(#[target_feature(enable = $feature)])?
        unsafe fn strided<const PACK: bool>(start: Cursor, steps: Steps, len: usize) {
            // SAFETY: the caller's promise.
            unsafe { runs::strided::<PACK>(start, steps, len) }
        }
        $(#[target_feature(enable = $feature)])?
        unsafe fn listed<const PACK: bool>(start: Cursor, offsets: &[isize], len: usize) {
            // SAFETY: the caller's promise.
            unsafe { runs::listed::<PACK>(start, offsets, len) }
        }
        $(#[target_feature(enable = $feature)])?
        unsafe fn transposed<const PACK: bool>(start: Cursor, columns: Steps, rows: Steps, len: usize) {
            // SAFETY: the caller's promise; the processor has what the tile needs.
            unsafe { transpose::blocked::<PACK, $tile>(start, columns, rows, len, strided::<PACK>) }
        }
        const fn loops<const PACK: bool>() -> Loops {
            Loops {
                strided: strided::<PACK>,
                listed: listed::<PACK>,
                transposed: transposed::<PACK>,
            }
        }
        &Kernels {
            pack: const { loops::<true>() },
            unpack: const { loops::<false>() },
        }
    }};
}

impl Kernels {
    #[inline]
    pub fn best() -> &'static Kernels {
        static BEST: LazyLock<&Kernels> =
            LazyLock::new(|| Kernels::available().last().expect("the portable ones"));
        &BEST
    }

    /// Those that this processor can run, from the portable ones to the widest.
    pub fn available() -> impl Iterator<Item = &'static Kernels> {
        let all: [(bool, &'static Kernels); _] = [
            (true, compiled!(transpose::Scalar)),
            #[cfg(target_arch = "x86_64")]
            (is_x86_feature_detected!("avx2"), compiled!(transpose::Avx, "avx2")),
            #[cfg(target_arch = "x86_64")]
            (is_x86_feature_detected!("avx512f"), compiled!(transpose::Avx, "avx512f")),
        ];
        all.into_iter().filter_map(|(runs, kernels)| runs.then_some(kernels))
    }
}
