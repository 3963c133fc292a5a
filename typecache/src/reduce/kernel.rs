//! A reduction that has been looked up.

#![allow(unsafe_code)]

use super::loops::{CombineLoop, DivideLoop};

/// The compiled loop that applies one operation to arrays of one element type.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    pub(super) combine: CombineLoop,
    pub(super) divide: Option<DivideLoop>,
    /// What the loops count per element: a complex sum is two real ones, and bitwise loops count
    /// bytes.
    pub(super) parts: u8,
    pub(super) stride: u8,
}

impl Kernel {
    /// Sets `out[i] = left[i] op right[i]` for `count` elements.
    ///
    /// # Safety
    /// Each pointer is valid for `count` elements, [`stride`](Self::stride) apart, at any
    /// alignment. Each input either is `out` or does not overlap it.
    #[inline]
    pub unsafe fn apply(&self, out: *mut u8, left: *const u8, right: *const u8, count: usize) {
        // SAFETY: the caller's promise; the loop was chosen for this processor.
        unsafe { (self.combine)(out, left, right, count * usize::from(self.parts)) }
    }

    /// The bytes from one element to the next.
    #[inline]
    pub fn stride(&self) -> usize {
        self.stride.into()
    }

    /// Whether [`finish`](Self::finish) does anything.
    #[inline]
    pub fn needs_finish(&self) -> bool {
        self.divide.is_some()
    }

    /// Computes the final result after the data of `ranks` ranks has been combined. An average is
    /// divided by `ranks` here.
    ///
    /// # Safety
    /// `data` is valid for reading and writing `count` elements, at any alignment.
    #[inline]
    pub unsafe fn finish(&self, data: *mut u8, count: usize, ranks: usize) {
        if let Some(divide) = self.divide {
            // SAFETY: the caller's promise.
            unsafe { divide(data, count * usize::from(self.parts), ranks) }
        }
    }
}
