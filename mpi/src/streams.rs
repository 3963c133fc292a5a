//! The program's C streams. A thread that is blocked in `fgets` holds its stream's lock, so we never
//! wait for one: `fflush(NULL)` would.
#![allow(unsafe_code)]

use std::time::{Duration, Instant};

use libc::FILE;

use crate::abi::c_int;

/// How long another thread may keep us from a stream that has output to flush.
const LOCK_LIMIT: Duration = Duration::from_millis(100);

unsafe extern "C" {
    static mut stdout: *mut FILE;
    static mut stderr: *mut FILE;
    fn ftrylockfile(stream: *mut FILE) -> c_int;
    fn funlockfile(stream: *mut FILE);
    fn __fbufsize(stream: *mut FILE) -> usize;
    fn __fpending(stream: *mut FILE) -> usize;
}

/// Skips a stream that has no output waiting, or that another thread keeps locked.
///
/// # Safety
/// The stream is not freed meanwhile.
unsafe fn flush(stream: *mut FILE) {
    let started = Instant::now();
    // SAFETY: the caller's promise. Without the lock, the count of bytes is only a hint.
    unsafe {
        while __fpending(stream) > 0 && started.elapsed() < LOCK_LIMIT {
            if ftrylockfile(stream) == 0 {
                libc::fflush(stream);
                return funlockfile(stream);
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// A rank's output is a pipe, so C would hold its lines back, and lose them if the job fails.
/// A program that has set the buffering itself keeps its choice.
pub(crate) fn line_buffer_stdout() {
    // SAFETY: the C library never frees `stdout`, and with no buffer given it keeps its own.
    unsafe {
        if ftrylockfile(stdout) != 0 {
            return;
        }
        // C makes the buffer at `setvbuf` or at the first output, and by default a small one.
        let size = __fbufsize(stdout);
        if size == 0 || (__fpending(stdout) > 0 && size <= libc::BUFSIZ as usize) {
            libc::fflush(stdout);
            libc::setvbuf(stdout, std::ptr::null_mut(), libc::_IOLBF, 0);
        }
        funlockfile(stdout);
    }
}

/// Flushes `stdout` and `stderr`.
pub(crate) fn flush_standard() {
    // SAFETY: the C library never frees these two.
    unsafe {
        flush(stdout);
        flush(stderr);
    }
}

/// For an abort, which has a time limit: this waits for the lock of glibc's list of streams.
pub(crate) fn flush_all() {
    flush_standard();
    #[cfg(target_env = "gnu")]
    {
        use crate::abi::c_void;

        unsafe extern "C" {
            fn _IO_list_lock();
            fn _IO_list_unlock();
            fn _IO_iter_begin() -> *mut c_void;
            fn _IO_iter_end() -> *mut c_void;
            fn _IO_iter_next(place: *mut c_void) -> *mut c_void;
            fn _IO_iter_file(place: *mut c_void) -> *mut FILE;
        }
        // SAFETY: no stream leaves the list, or is freed, while the list is locked.
        unsafe {
            _IO_list_lock();
            let mut place = _IO_iter_begin();
            while place != _IO_iter_end() {
                flush(_IO_iter_file(place));
                place = _IO_iter_next(place);
            }
            _IO_list_unlock();
        }
    }
}
