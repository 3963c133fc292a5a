//! The windows that the program has yet to free, and a cache that finds them with no lock.

use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use ringbell_rma::Window;

use super::Win;
use crate::abi::*;
use crate::error::Result;

/// The windows, in the order in which they were created.
static LIVE: Mutex<Vec<Ref<Win>>> = Mutex::new(Vec::new());

/// A direct-mapped cache of `LIVE`, changed only under its lock. A window that collides is left out.
static SHORTCUTS: [Shortcut; 64] = [const { Shortcut::vacant() }; 64];

struct Shortcut {
    handle: AtomicUsize,
    window: AtomicPtr<Window>,
}

impl Shortcut {
    const fn vacant() -> Shortcut {
        Shortcut { handle: AtomicUsize::new(0), window: AtomicPtr::new(ptr::null_mut()) }
    }

    #[inline(always)]
    fn of(win: Handle<Win>) -> &'static Shortcut {
        &SHORTCUTS[win.bits() % SHORTCUTS.len()]
    }
}

/// Whether `win` has a shortcut, and `attempt` succeeds on its window.
#[inline(always)]
pub(super) fn quickly(win: Handle<Win>, attempt: impl FnOnce(&Window) -> bool) -> bool {
    let shortcut = Shortcut::of(win);
    // SAFETY: `LIVE` keeps the window, and the program does not free one that a call is using.
    shortcut.handle.load(Acquire) == win.bits()
        && unsafe { shortcut.window.load(Relaxed).as_ref() }.is_some_and(attempt)
}

pub(super) fn add(win: Win) -> Result<Handle<Win>> {
    let handle = Handle::new(win);
    let (win, mut live) = (handle.get()?, LIVE.lock().unwrap());
    let shortcut = Shortcut::of(handle);
    if shortcut.window.load(Relaxed).is_null() {
        shortcut.window.store(ptr::from_ref(&win.window).cast_mut(), Relaxed);
        shortcut.handle.store(handle.bits(), Release);
    }
    live.push(win);
    Ok(handle)
}

pub(super) fn remove(handle: Handle<Win>) {
    let mut live = LIVE.lock().unwrap();
    let shortcut = Shortcut::of(handle);
    if shortcut.handle.load(Relaxed) == handle.bits() {
        shortcut.window.store(ptr::null_mut(), Relaxed);
    }
    live.retain(|win| win.handle() != handle);
}

/// For `MPI_Finalize`: other ranks may still be using the windows that were never freed.
pub(crate) fn close_all() {
    let unfreed = std::mem::take(&mut *LIVE.lock().unwrap());
    for win in unfreed {
        remove(win.handle());
        // A rank may finalise with an epoch open. The others then learn that it has finished.
        let _ = win.close();
    }
}
