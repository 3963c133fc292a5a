//! The loops again, for processors with AVX2 and F16C. They ask the same of their callers.

#![allow(unsafe_code)]

use std::arch::x86_64::*;

use half::f16;

use super::loops;
use super::real::Float;
use super::rules::{Combine, Scalar};

#[target_feature(enable = "avx2")]
pub(super) unsafe fn by_block<T: Scalar, O: Combine<T>>(
    out: *mut u8,
    left: *const u8,
    right: *const u8,
    count: usize,
) {
    // SAFETY: the caller's promise.
    unsafe { loops::by_block::<T, O>(out, left, right, count) }
}

#[target_feature(enable = "avx2")]
pub(super) unsafe fn divide<T: Float>(data: *mut u8, count: usize, divisor: usize) {
    // SAFETY: the caller's promise.
    unsafe { loops::divide::<T>(data, count, divisor) }
}

/// How many f16 are widened at a time.
const BATCH: usize = 64;
const BATCH_BYTES: usize = BATCH * size_of::<f16>();
const LANES: usize = 8;

#[target_feature(enable = "avx2,f16c")]
pub(super) unsafe fn f16_by_batch<O: Combine<f16> + Combine<f32>>(
    out: *mut u8,
    left: *const u8,
    right: *const u8,
    count: usize,
) {
    // SAFETY: the batches and the rest lie within the caller's arrays.
    unsafe {
        for at in (0..count / BATCH).map(|batch| batch * BATCH_BYTES) {
            let (mut results, others) = (widen(left.add(at)), widen(right.add(at)));
            let wide = results.as_mut_ptr().cast();
            by_block::<f32, O>(wide, wide, others.as_ptr().cast(), BATCH);
            narrow(&results, out.add(at));
        }
        let at = count / BATCH * BATCH_BYTES;
        loops::by_element::<f16, O>(out.add(at), left.add(at), right.add(at), count % BATCH);
    }
}

#[target_feature(enable = "avx2,f16c")]
pub(super) unsafe fn f16_divide(data: *mut u8, count: usize, divisor: usize) {
    // SAFETY: the batches and the rest lie within the caller's array.
    unsafe {
        for at in (0..count / BATCH).map(|batch| batch * BATCH_BYTES) {
            let mut results = widen(data.add(at));
            divide::<f32>(results.as_mut_ptr().cast(), BATCH, divisor);
            narrow(&results, data.add(at));
        }
        divide::<f16>(data.add(count / BATCH * BATCH_BYTES), count % BATCH, divisor);
    }
}

/// `halves` must be readable for a batch.
#[inline]
#[target_feature(enable = "avx2,f16c")]
unsafe fn widen(halves: *const u8) -> [__m256; BATCH / LANES] {
    let mut batch = [_mm256_setzero_ps(); BATCH / LANES];
    for (i, vector) in batch.iter_mut().enumerate() {
        // SAFETY: within the batch.
        *vector = _mm256_cvtph_ps(unsafe { _mm_loadu_si128(halves.cast::<__m128i>().add(i)) });
    }
    batch
}

/// `halves` must be writable for a batch.
#[inline]
#[target_feature(enable = "avx2,f16c")]
unsafe fn narrow(batch: &[__m256; BATCH / LANES], halves: *mut u8) {
    for (i, &vector) in batch.iter().enumerate() {
        let vector = _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(vector);
        // SAFETY: within the batch.
        unsafe { _mm_storeu_si128(halves.cast::<__m128i>().add(i), vector) };
    }
}
