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
