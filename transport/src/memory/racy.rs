//! Copies of memory that another thread, process or adapter may be writing at the same time.
//!
//! A plain copy of such memory is a data race. Rust has no atomic `memcpy`, so these go through
//! code that the compiler cannot see into. To it, they are relaxed atomic accesses of each byte.
#![allow(unsafe_code)]

use std::arch::asm;
use std::ffi::c_void;

use ringbell_typecache::RawBuffer;

/// A `memmove` that yields some mixture of the old and new bytes if either side is being written.
///
/// # Safety
/// Unless `len` is 0, `from` can be read and `to` written for `len` bytes.
#[inline(always)]
pub unsafe fn racy_copy(from: *const u8, to: *mut u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    macro_rules! through_register {
        ($class:ident, $register:literal) => {
            asm!(
                concat!("mov ", $register, ", [{from}]"),
                concat!("mov [{to}], ", $register),
                value = out($class) _, from = in(reg) from, to = in(reg) to,
                options(nostack, preserves_flags),
            )
        };
    }
    // SAFETY: the caller's promise.
    unsafe {
        match len {
            #[cfg(target_arch = "x86_64")]
            8 => through_register!(reg, "{value:r}"),
            #[cfg(target_arch = "x86_64")]
            4 => through_register!(reg, "{value:e}"),
            0 => {}
            _ => _ = opaque_memmove()(to.cast(), from.cast(), len),
        }
    }
}

type Memmove = unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void;

/// The C library's, which is machine code. Called by name, it would be taken for a plain copy.
#[inline(always)]
fn opaque_memmove() -> Memmove {
    let mut function: Memmove = libc::memmove;
    // SAFETY: it is only a comment.
    unsafe {
        asm!("/* {0} */", inout(reg) function, options(pure, readonly, nostack, preserves_flags))
    };
    function
}

/// [`racy_copy`] of the first `len` packed bytes, between two layouts.
///
/// # Safety
/// Both have as many. Those of `from` can be read, and those of `to` written.
#[inline]
pub unsafe fn racy_copy_between(from: &RawBuffer, to: &RawBuffer, len: usize) {
    if let (Some(from), Some(to)) = (from.as_contiguous(), to.as_contiguous()) {
        // SAFETY: the caller's promise.
        return unsafe { racy_copy(from, to, len) };
    }
    for run in super::runs(from, to, 0..len) {
        // SAFETY: the caller's promise, and the run lies in both buffers.
        unsafe { racy_copy(run.ours as *const u8, run.theirs as *mut u8, run.len) };
    }
}
