//! The loops that carry a rule over raw arrays, and the choice of instructions for them.
//!
//! All are called through [`Kernel`](super::Kernel), and need what its methods ask of a caller.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;

use half::f16;

#[cfg(target_arch = "x86_64")]
use super::avx2;
use super::real::{Float, Real};
use super::rules::{Combine, Scalar, locate};
use super::typed::op::Min;

/// Takes `out`, `left`, `right` and a count.
pub(super) type CombineLoop = unsafe fn(*mut u8, *const u8, *const u8, usize);
/// Takes the data, a count and the divisor.
pub(super) type DivideLoop = unsafe fn(*mut u8, usize, usize);

/// Instructions that this processor is known to have.
#[derive(Clone, Copy, Debug)]
pub(super) struct Instructions {
    #[cfg(target_arch = "x86_64")]
    avx2: bool,
}

impl Instructions {
    /// Those of the compiler's target, which include SSE2 or NEON.
    pub const PORTABLE: Instructions = Instructions {
        #[cfg(target_arch = "x86_64")]
        avx2: false,
    };

    pub fn best() -> Instructions {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("f16c") {
            return Instructions { avx2: true };
        }
        Instructions::PORTABLE
    }

    pub fn vectors<T: Scalar, O: Combine<T>>(self) -> CombineLoop {
        #[cfg(target_arch = "x86_64")]
        if self.avx2 {
            return avx2::by_block::<T, O>;
        }
        by_block::<T, O>
    }

    pub fn f16_vectors<O: Combine<f16> + Combine<f32>>(self) -> CombineLoop {
        #[cfg(target_arch = "x86_64")]
        if self.avx2 {
            return avx2::f16_by_batch::<O>;
        }
        by_element::<f16, O>
    }

    pub fn division<T: Float>(self) -> DivideLoop {
        #[cfg(target_arch = "x86_64")]
        if self.avx2 {
            return avx2::divide::<T>;
        }
        divide::<T>
    }

    pub fn f16_division(self) -> DivideLoop {
        #[cfg(target_arch = "x86_64")]
        if self.avx2 {
            return avx2::f16_divide;
        }
        divide::<f16>
    }
}

#[inline(always)]
pub(super) unsafe fn by_element<T: Scalar, O: Combine<T>>(
    out: *mut u8,
    left: *const u8,
    right: *const u8,
    count: usize,
) {
    let (out, left, right) = (out.cast::<T>(), left.cast::<T>(), right.cast::<T>());
    for i in 0..count {
        // SAFETY: within the caller's arrays, and every bit pattern is a valid `Scalar`.
        unsafe {
            let result = O::combine(left.add(i).read_unaligned(), right.add(i).read_unaligned());
            out.add(i).write_unaligned(result);
        }
    }
}

const BLOCK: usize = 64;

/// Reads a whole block before it writes any of it. The compiler would guard a plain loop with a
/// test for overlap, and leave the vectors unused in the common case that `out` is an input.
#[inline(always)]
pub(super) unsafe fn by_block<T: Scalar, O: Combine<T>>(
    out: *mut u8,
    left: *const u8,
    right: *const u8,
    count: usize,
) {
    let lanes = BLOCK / size_of::<T>();
    let blocks = count / lanes;
    // SAFETY: the blocks and the rest lie within the caller's arrays, and each `Scalar` divides a
    // block, so `lanes` results fill one.
    unsafe {
        for at in (0..blocks).map(|block| block * BLOCK) {
            let mut results = MaybeUninit::<[u8; BLOCK]>::uninit();
            let results = results.as_mut_ptr().cast();
            by_element::<T, O>(results, left.add(at), right.add(at), lanes);
            out.add(at).copy_from_nonoverlapping(results, BLOCK);
        }
        let at = blocks * BLOCK;
        by_element::<T, O>(out.add(at), left.add(at), right.add(at), count % lanes);
    }
}

/// For packed pairs, field by field.
pub(super) unsafe fn by_pair<V, I, O>(out: *mut u8, left: *const u8, right: *const u8, count: usize)
where
    V: Scalar + PartialEq,
    I: Scalar,
    O: Combine<V>,
    Min: Combine<I>,
{
    let (index_at, stride) = (size_of::<V>(), size_of::<V>() + size_of::<I>());
    for at in (0..count).map(|i| i * stride) {
        // SAFETY: within the caller's arrays, and every bit pattern is a valid `Scalar`.
        unsafe {
            let read = |pairs: *const u8| {
                let value = pairs.add(at).cast::<V>().read_unaligned();
                (value, pairs.add(at + index_at).cast::<I>().read_unaligned())
            };
            let (value, index) = locate::<V, I, O>(read(left), read(right));
            out.add(at).cast::<V>().write_unaligned(value);
            out.add(at + index_at).cast::<I>().write_unaligned(index);
        }
    }
}

#[inline(always)]
pub(super) unsafe fn divide<T: Float>(data: *mut u8, count: usize, divisor: usize) {
    let divisor = T::Wide::from_count(divisor);
    for i in 0..count {
        // SAFETY: within the caller's array, and every bit pattern is a valid `Scalar`.
        unsafe {
            let place = data.cast::<T>().add(i);
            place.write_unaligned(T::narrow(place.read_unaligned().widen() / divisor));
        }
    }
}
