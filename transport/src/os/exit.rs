//! Ends the process, whatever its other threads hold.
#![allow(unsafe_code)]

use std::time::Duration;

/// How long an abort may take to flush output, tell the launcher and run exit handlers.
const ABORT_LIMIT: Duration = Duration::from_secs(5);

/// Runs no exit handler, and flushes nothing.
pub fn exit_now(status: i32) -> ! {
    // SAFETY: it has no precondition.
    unsafe { libc::_exit(status) }
}

/// Starts an abort, and returns its exit status. If the caller has not ended the process within
/// five seconds, a thread does: a stream or an exit handler can block for good.
pub fn begin_abort(status: i32) -> i32 {
    // A status of 0 would pass for success.
    let status = if status as u8 == 0 { 1 } else { status };
    let _ = super::spawn("ringbell-abort", move || {
        std::thread::sleep(ABORT_LIMIT);
        exit_now(status)
    });
    status
}

/// Turns a later exit with status 0 into one with status 1. Until then the program goes on, since it
/// may have an error of its own to print.
#[allow(unsafe_code)]
pub(crate) fn fail_at_exit() {
    use std::ffi::{c_int, c_void};
    unsafe extern "C" {
        fn on_exit(function: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn fail(status: c_int, _: *mut c_void) {
        if status == 0 {
            // SAFETY: glibc goes on with the remaining handlers, and exits with the last status.
            unsafe { libc::exit(1) }
        }
    }
    // SAFETY: the function stays loaded, and uses no argument.
    unsafe { on_exit(fail, std::ptr::null_mut()) };
}
