//! Safe wrappers for the low-level calls that `std`, `rustix` and `nix` do not offer safely.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_ulong, c_void};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Once;
use std::time::Duration;
use std::{io, mem, ptr};

use libc::{Elf64_Phdr, PT_LOAD, PT_TLS, RTLD_LAZY, RTLD_NODELETE, RTLD_NOLOAD, dl_phdr_info};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use tokio::io::{Interest, unix::AsyncFd};

const BITS: usize = c_ulong::BITS as usize;
/// An affinity mask for four times the cores that Linux can be built for. The kernel refuses the
/// usual mask of 1,024 on a machine that could have more.
type CoreMask = [c_ulong; (1 << 15) / BITS];

/// The cores on which this thread may run, in rising order. `None` if the call is forbidden.
pub(crate) fn allowed_cores() -> Option<Vec<usize>> {
    let mut mask: CoreMask = [0; _];
    // SAFETY: the kernel writes no more than the given size.
    let status =
        unsafe { libc::sched_getaffinity(0, size_of_val(&mask), mask.as_mut_ptr().cast()) };
    (status == 0).then(|| cores_in(&mask))
}

fn cores_in(mask: &CoreMask) -> Vec<usize> {
    (0..mask.len() * BITS).filter(|core| mask[core / BITS] >> (core % BITS) & 1 == 1).collect()
}

/// Identifies this thread among the live ones. It is an address, and so neither 0 nor 1.
#[inline(always)]
pub(super) fn this_thread() -> usize {
    let thread: usize;
    // SAFETY: the ABI keeps the address of a thread's control block in its first word. Calling
    // `pthread_self` would make the caller spill its registers.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("mov {}, fs:0", out(reg) thread, options(pure, readonly, nostack, preserves_flags));
    }
    // SAFETY: it has no preconditions.
    #[cfg(not(target_arch = "x86_64"))]
    unsafe {
        thread = libc::pthread_self() as usize;
    }
    thread
}

/// Ends the process without running exit handlers or flushing streams.
pub fn exit_now(status: i32) -> ! {
    // SAFETY: it has no preconditions.
    unsafe { libc::_exit(status) }
}

/// Turns a later exit with status 0 into one with status 1. Until then the program goes on, since
/// it may have an error of its own to print.
pub(crate) fn fail_at_exit() {
    unsafe extern "C" {
        fn on_exit(function: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn fail(status: c_int, _: *mut c_void) {
        if status == 0 {
            // SAFETY: glibc goes on with the remaining handlers, and exits with the last status.
            unsafe { libc::exit(1) }
        }
    }
    stay_loaded();
    // SAFETY: `fail` stays loaded, and ignores its argument.
    unsafe { on_exit(fail, ptr::null_mut()) };
}

/// Installs or removes our handler of SIGURG, unless the application handles or ignores the signal.
pub(super) fn handle_sigurg(install: bool) {
    // The application may keep our handler's address, to call it from its own.
    stay_loaded();
    let ours: extern "C" fn(c_int) = super::signal::on_sigurg;
    let (expected, handler) = match install {
        true => (libc::SIG_DFL, SigHandler::Handler(ours)),
        false => (ours as libc::sighandler_t, SigHandler::SigDfl),
    };
    // Runtimes with small stacks, such as Go's, need `SA_ONSTACK` of every handler.
    let flags = SaFlags::SA_RESTART | SaFlags::SA_ONSTACK;
    // SAFETY: zeros are a valid `sigaction`, and the first call only fills it in. Our handler uses
    // atomics and one system call.
    unsafe {
        let mut present: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGURG, ptr::null(), &mut present);
        if present.sa_sigaction == expected {
            let _ = sigaction(Signal::SIGURG, &SigAction::new(handler, flags, SigSet::empty()));
        }
    }
}

/// The time since a TCP socket last received data or an acknowledgement.
pub(crate) fn tcp_idle_time(socket: BorrowedFd) -> Duration {
    let mut len = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: `tcp_info` is all integers, and the kernel writes no more than `len` bytes.
    let info = unsafe {
        let mut info: libc::tcp_info = mem::zeroed();
        let out = (&raw mut info).cast();
        libc::getsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_INFO, out, &mut len);
        info
    };
    Duration::from_millis(info.tcpi_last_ack_recv.min(info.tcpi_last_data_recv).into())
}

/// Registers a descriptor with the current runtime. Panics if that has no I/O driver.
#[cfg(feature = "tokio")]
pub(crate) fn register(source: std::os::fd::OwnedFd) -> io::Result<AsyncFd<std::os::fd::OwnedFd>> {
    // SAFETY: the result owns the descriptor.
    Ok(unsafe { AsyncFd::register_with_interest(source, Interest::READABLE)? })
}

/// Calls `drain` each time that a non-blocking descriptor becomes readable. Ends only by an error.
pub(crate) async fn on_readable(source: BorrowedFd<'_>, mut drain: impl FnMut()) -> io::Result<()> {
    // SAFETY: the borrow keeps the descriptor open until `source` is dropped or forgotten.
    let source = unsafe { AsyncFd::register_with_interest(source, Interest::READABLE)? };
    loop {
        source.readable().await?.clear_ready();
        drain();
    }
}

type Visitor<'a> = &'a mut dyn FnMut(&dl_phdr_info, &Elf64_Phdr);

/// Visits each ELF segment of the program and its shared objects, under the dynamic loader's lock.
fn for_each_segment(mut visit: Visitor) {
    unsafe extern "C" fn step(object: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader passes an object with `dlpi_phnum` headers, and our visitor.
        unsafe {
            let (object, visit) = (&*object, &mut *visit.cast::<Visitor>());
            for index in 0..object.dlpi_phnum.into() {
                visit(object, &*object.dlpi_phdr.add(index));
            }
        }
        0
    }
    // SAFETY: the visitor outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(step), (&raw mut visit).cast()) };
}

/// An upper bound on the thread-local data that each thread of this process has.
pub(super) fn thread_local_bytes() -> usize {
    let mut bytes = 0;
    for_each_segment(&mut |_, segment| {
        if segment.p_type == PT_TLS {
            // Both the block and the stack that holds it may be padded to the alignment.
            bytes += segment.p_memsz + 2 * segment.p_align;
        }
    });
    bytes as usize
}

/// Makes `dlclose` leave this code mapped, whichever shared object it is linked into. Call it before
/// giving the system a function to call later.
pub(crate) fn stay_loaded() {
    static DONE: Once = Once::new();
    DONE.call_once(|| {
        let (here, mut name) = ((&raw const DONE).addr() as u64, ptr::null());
        for_each_segment(&mut |object, segment| {
            let start = object.dlpi_addr.wrapping_add(segment.p_vaddr);
            if segment.p_type == PT_LOAD && (start..start + segment.p_memsz).contains(&here) {
                name = object.dlpi_name;
            }
        });
        // SAFETY: the name lives as long as this code, and an object that is loaded already runs no
        // initialiser. The program itself has an empty name, and is never unloaded.
        unsafe {
            if !name.is_null() && *name != 0 {
                libc::dlopen(name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
            }
        }
    });
}

// From `valgrind.h` and `memcheck.h`, whose request numbers never change.
const RUNNING_ON_VALGRIND: usize = 0x1001;
const MAKE_MEM_DEFINED_IF_ADDRESSABLE: usize = 0x4d43_000b;

#[inline]
pub(crate) fn is_under_valgrind() -> bool {
    client_request(RUNNING_ON_VALGRIND, 0, 0) != 0
}

/// Tells valgrind that these bytes are initialised.
pub(crate) fn make_defined(address: usize, len: usize) {
    client_request(MAKE_MEM_DEFINED_IF_ADDRESSABLE, address, len);
}

/// Makes a client request of valgrind. Outside valgrind, it returns 0.
#[cfg(target_arch = "x86_64")]
#[inline]
fn client_request(request: usize, address: usize, len: usize) -> usize {
    let (arguments, mut result) = ([request, address, len, 0, 0, 0], 0);
    // SAFETY: the rotations add up to 128 bits, so the instructions change only the flags.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mask_has_room_for_any_machine_and_holds_this_core() {
        let mut mask: CoreMask = [0; _];
        (mask[0], mask[8192 / BITS]) = (0b101, 0b10);
        assert_eq!(cores_in(&mask), [0, 2, 8193]);
        assert!(allowed_cores().unwrap().contains(&rustix::thread::sched_getcpu()));
    }
}
