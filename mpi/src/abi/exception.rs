//! Exceptions that the program's callbacks throw.
//!
//! One that leaves an error handler just unwinds through us. Other callbacks run in the middle of our
//! work, so their exception is caught, travels as an error, and is thrown again when the call returns.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

unsafe extern "C-unwind" {
    fn _Unwind_RaiseException(exception: NonNull<c_void>) -> c_int;
    fn _Unwind_DeleteException(exception: NonNull<c_void>);
}

/// A caught exception of any language: the Itanium C++ ABI's `_Unwind_Exception`.
#[derive(Debug)]
pub(crate) struct Exception(NonNull<c_void>);

// SAFETY: it is on the heap, and only its owner uses it.
unsafe impl Send for Exception {}

impl Exception {
    /// Returns only if the program has no `catch` for it.
    pub(crate) fn rethrow(self) {
        // SAFETY: the exception is not in flight, and whoever catches it becomes its owner.
        unsafe { _Unwind_RaiseException(ManuallyDrop::new(self).0) };
    }
}

impl Drop for Exception {
    fn drop(&mut self) {
        // SAFETY: it is ours, and not in flight.
        unsafe { _Unwind_DeleteException(self.0) };
    }
}

/// Runs one call of a function of the program's. `catch_unwind` would abort at its exception.
pub(crate) fn catch<T>(mut call: impl FnMut() -> T) -> Result<T, Exception> {
    let mut result = None;
    let mut closure: Closure = &mut || result = Some(call());
    // SAFETY: it only calls the closure.
    match unsafe { catching_frame(&mut closure, run) } {
        None => Ok(result.expect("the call has returned")),
        Some(exception) => Err(Exception(exception)),
    }
}

type Closure<'a> = &'a mut dyn FnMut();
type Caught = Option<NonNull<c_void>>;
type Run = extern "C-unwind" fn(&mut Closure) -> Caught;

extern "C-unwind" fn run(closure: &mut Closure) -> Caught {
    closure();
    None
}

/// Calls `run`, in a frame whose personality routine makes that call return any exception.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
unsafe extern "C-unwind" fn catching_frame(closure: &mut Closure, run: Run) -> Caught {
    std::arch::naked_asm!(
        ".cfi_startproc",
        // The routine's address is four bytes, relative to their own.
        ".cfi_personality 0x1b, {personality}",
        "push rax",
        ".cfi_adjust_cfa_offset 8",
        "call rsi",
        "pop rcx",
        ".cfi_adjust_cfa_offset -8",
        "ret",
        ".cfi_endproc",
        personality = sym personality,
    )
}

/// The same on aarch64.
#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
unsafe extern "C-unwind" fn catching_frame(closure: &mut Closure, run: Run) -> Caught {
    std::arch::naked_asm!(
        ".cfi_startproc",
        ".cfi_personality 0x1b, {personality}",
        "stp x29, x30, [sp, -16]!",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "mov x29, sp",
        "blr x1",
        "ldp x29, x30, [sp], 16",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
        personality = sym personality,
    )
}

/// Catches nothing: the exception unwinds through us at once, and ends the process in a collective.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
unsafe fn catching_frame(closure: &mut Closure, run: Run) -> Caught {
    run(closure)
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
unsafe extern "C" fn personality(
    _version: c_int,
    actions: c_int,
    _class: u64,
    exception: *mut c_void,
    context: *mut c_void,
) -> c_int {
    unsafe extern "C" {
        fn _Unwind_SetGR(context: *mut c_void, register: c_int, value: usize);
    }
    const UA_SEARCH_PHASE: c_int = 1;
    const UA_HANDLER_FRAME: c_int = 4;
    const URC_HANDLER_FOUND: c_int = 6;
    const URC_INSTALL_CONTEXT: c_int = 7;
    const URC_CONTINUE_UNWIND: c_int = 8;
    /// DWARF's number for `rax`, and for `x0`.
    const RESULT: c_int = 0;

    if actions & UA_SEARCH_PHASE != 0 {
        return URC_HANDLER_FOUND;
    }
    // `pthread_exit` unwinds with no search, and must not be stopped.
    if actions & UA_HANDLER_FRAME == 0 {
        return URC_CONTINUE_UNWIND;
    }
    // SAFETY: the context is that of `catching_frame`, which resumes after its call and returns.
    unsafe { _Unwind_SetGR(context, RESULT, exception.expose_provenance()) };
    URC_INSTALL_CONTEXT
}

/// Lets the program's exceptions out of `body`, but ends the process at a panic of ours.
#[inline(always)]
pub(crate) fn abort_on_panic<T>(body: impl FnOnce() -> T) -> T {
    struct Unwinding;

    impl Drop for Unwinding {
        fn drop(&mut self) {
            if std::thread::panicking() {
                std::process::abort();
            }
        }
    }

    let unwinding = Unwinding;
    let result = body();
    std::mem::forget(unwinding);
    result
}
