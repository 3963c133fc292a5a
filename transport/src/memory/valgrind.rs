//! Valgrind sees no store by another process or by an adapter, and so has to be told of them.
#![allow(unsafe_code)]

use std::ops::Range;

use ringbell_typecache::RawBuffer;

/// From `valgrind.h` and `memcheck.h`, whose request numbers never change.
const RUNNING_ON_VALGRIND: usize = 0x1001;
const MAKE_MEM_DEFINED_IF_ADDRESSABLE: usize = 0x4d43_000b;

/// Says that a peer has written this part of the buffer. Outside valgrind, this does nothing.
#[inline]
pub fn mark_defined(buffer: &RawBuffer, range: Range<usize>) {
    if client_request(RUNNING_ON_VALGRIND, 0, 0) != 0 {
        for piece in buffer.pieces(range) {
            client_request(MAKE_MEM_DEFINED_IF_ADDRESSABLE, piece.address, piece.len);
        }
    }
}

/// Gives 0 on a real processor.
#[cfg(target_arch = "x86_64")]
#[inline]
fn client_request(request: usize, address: usize, len: usize) -> usize {
    let (arguments, mut result) = ([request, address, len, 0, 0, 0], 0);
    // SAFETY: the rotations add up to two whole turns, so the instructions change only the flags.
    // Valgrind recognises them, reads the arguments and sets `rdx`.
    unsafe {
        std::arch::asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") arguments.as_ptr(), inout("rdx") result, options(nostack),
        );
    }
    result
}

#[cfg(not(target_arch = "x86_64"))]
fn client_request(_request: usize, _address: usize, _len: usize) -> usize {
    0
}
