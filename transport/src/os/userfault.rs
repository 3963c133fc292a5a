//! `userfaultfd`, used only to learn that pages leave their addresses.
//!
//! Mappings are registered in write-protect mode and nothing is protected, so no fault is ever
//! reported. A thread that unmaps, moves or discards their pages waits until its event is read.
#![allow(unsafe_code)]

use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::{fmt, io};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

// From `linux/userfaultfd.h`. Each structure is an array of 64-bit words.
const UFFD_API: u64 = 0xaa;
const USER_MODE_ONLY: libc::c_int = 1;
const REGISTER_MODE_WP: u64 = 1 << 1;
const FEATURE_WP: u64 = 1 << 0;
const FEATURE_REMAP: u64 = 1 << 2;
const FEATURE_REMOVE: u64 = 1 << 3;
const FEATURE_UNMAP: u64 = 1 << 6;
const FEATURE_EXACT_ADDRESS: u64 = 1 << 11;
const EVENT_REMAP: u8 = 0x14;
const EVENT_REMOVE: u8 = 0x15;
const API: libc::Ioctl = libc::_IOWR::<[u64; 3]>(0xaa, 0x3f);
const REGISTER: libc::Ioctl = libc::_IOWR::<[u64; 4]>(0xaa, 0);
const UNREGISTER: libc::Ioctl = libc::_IOR::<[u64; 2]>(0xaa, 1);
const WRITEPROTECT: libc::Ioctl = libc::_IOWR::<[u64; 3]>(0xaa, 6);

/// Why a process cannot watch its memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CannotWatch {
    /// `RINGBELL_REGISTRATION_CACHE` is 0.
    TurnedOff,
    /// As by Docker's default seccomp profile.
    Denied,
    /// The kernel is too old, or was built without it.
    Unsupported,
    /// Any other cause.
    Other(String),
}

impl fmt::Display for CannotWatch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::TurnedOff => "RINGBELL_REGISTRATION_CACHE is 0",
            Self::Denied => "userfaultfd is denied, as by a container's seccomp profile",
            Self::Unsupported => "it needs userfaultfd with write protection, from Linux 5.15",
            Self::Other(cause) => cause,
        })
    }
}

impl From<io::Error> for CannotWatch {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::EPERM | libc::EACCES) => Self::Denied,
            Some(libc::ENOSYS | libc::EINVAL) => Self::Unsupported,
            _ => Self::Other(format!("cannot watch memory: {error}")),
        }
    }
}

/// Addresses that no longer have the pages that they had.
pub(crate) struct Change {
    pub(crate) span: Range<usize>,
    /// By `madvise`, which drops the pages only after its event has been read.
    pub(crate) is_discard: bool,
}

pub(crate) struct Userfault(OwnedFd);

impl Userfault {
    pub(crate) fn open() -> Result<Self, CannotWatch> {
        if super::is_under_valgrind() {
            return Err(CannotWatch::Other("valgrind has no userfaultfd".into()));
        }
        let flags = libc::O_CLOEXEC | libc::O_NONBLOCK | USER_MODE_ONLY;
        // SAFETY: the call takes no pointer, and a descriptor that it returns is ours.
        let this = match unsafe { libc::syscall(libc::SYS_userfaultfd, flags) } {
            ..0 => return Err(io::Error::last_os_error().into()),
            // SAFETY: as above.
            descriptor => Self(unsafe { OwnedFd::from_raw_fd(descriptor as i32) }),
        };
        let wanted = FEATURE_WP | FEATURE_REMAP | FEATURE_REMOVE | FEATURE_UNMAP;
        let [_, features, ..] = this.control(API, [UFFD_API, wanted, 0, 0])?;
        // Before 5.15, `is_changing` is wrong while two threads unmap. A later feature shows that
        // an older release has backports.
        let counts_changes = release() >= [5, 15] || features & FEATURE_EXACT_ADDRESS != 0;
        (features & wanted == wanted && counts_changes)
            .then_some(this)
            .ok_or(CannotWatch::Unsupported)
    }

    fn control(&self, request: libc::Ioctl, mut words: [u64; 4]) -> io::Result<[u64; 4]> {
        // SAFETY: no request of ours has a longer structure, or changes the contents of memory.
        match unsafe { libc::ioctl(self.0.as_raw_fd(), request, words.as_mut_ptr()) } {
            0 => Ok(words),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// Fails with `EBUSY` if another `userfaultfd` has any of the pages.
    pub(crate) fn watch(&self, pages: &Range<usize>) -> io::Result<()> {
        let words = [pages.start as u64, pages.len() as u64, REGISTER_MODE_WP, 0];
        self.control(REGISTER, words).map(drop)
    }

    pub(crate) fn unwatch(&self, pages: &Range<usize>) -> io::Result<()> {
        // Most kernels would also unregister the pages of another `userfaultfd`.
        self.watch(pages)?;
        self.control(UNREGISTER, [pages.start as u64, pages.len() as u64, 0, 0]).map(drop)
    }

    /// Whether a change may have begun whose event is unread. Polling cannot tell: `munmap` frees
    /// the addresses before it queues the event.
    pub(crate) fn is_changing(&self) -> bool {
        // The kernel says `EAGAIN` during a change, and only otherwise looks at the empty range.
        !self.control(WRITEPROTECT, [0; 4]).is_err_and(|it| it.raw_os_error() == Some(libc::EINVAL))
    }

    /// Sleeps until there may be an event.
    pub(crate) fn wait(&self) {
        let _ = poll(&mut [PollFd::new(&self.0, PollFlags::IN)], None);
    }

    /// Takes an event if there is one, which lets its thread go on.
    pub(crate) fn read(&self) -> Result<Option<Change>, Errno> {
        let mut message = [0_u64; 4];
        match rustix::io::read(&self.0, bytemuck::bytes_of_mut(&mut message)) {
            Err(Errno::AGAIN | Errno::INTR) => return Ok(None),
            other => other?,
        };
        let (event, [_, start, end, moved]) =
            (message[0].to_ne_bytes()[0], message.map(|word| word as usize));
        let span = start..if event == EVENT_REMAP { start + moved } else { end };
        Ok(Some(Change { span, is_discard: event == EVENT_REMOVE }))
    }

    /// Closes the descriptor in every forked child, where it would still act on the parent's
    /// memory. It is for one descriptor in a process, which no child may use.
    pub(crate) fn keep_from_children(&'static self) {
        static DESCRIPTOR: AtomicI32 = AtomicI32::new(-1);
        extern "C" fn close() {
            // SAFETY: nothing in the child uses or drops the descriptor. A grandchild closes -1.
            unsafe { libc::close(DESCRIPTOR.swap(-1, Relaxed)) };
        }
        super::stay_loaded();
        DESCRIPTOR.store(self.0.as_raw_fd(), Relaxed);
        // SAFETY: the handler makes only a call that is safe between `fork` and `exec`.
        unsafe { libc::pthread_atfork(None, None, Some(close)) };
    }
}

/// The kernel's major and minor version.
fn release() -> [u32; 2] {
    let system = rustix::system::uname();
    let text = system.release().to_string_lossy();
    let mut numbers = text.split(['.', '-']).map(|number| number.parse().unwrap_or(0));
    [(); 2].map(|()| numbers.next().unwrap_or(0))
}
