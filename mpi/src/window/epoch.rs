//! Synchronising windows.

use ringbell_collectives::{self as collectives, Group};
use ringbell_rma::{LockKind, Window};

use super::Win;
use super::live::quickly;
use crate::abi::*;
use crate::error::{Result, fail};

constants! { c_int:
    MPI_MODE_NOCHECK = 1024,
    MPI_MODE_NOPRECEDE = 2048,
    MPI_MODE_NOPUT = 4096,
    MPI_MODE_NOSTORE = 8192,
    MPI_MODE_NOSUCCEED = 16384,
    MPI_LOCK_EXCLUSIVE = 301,
    MPI_LOCK_SHARED = 302,
}

/// Whether `assertion` has `flag`. It only allows shortcuts, so its other flags are ignored.
fn asserts(assertion: c_int, flag: c_int) -> Result<bool> {
    let known = MPI_MODE_NOCHECK
        | MPI_MODE_NOPRECEDE
        | MPI_MODE_NOPUT
        | MPI_MODE_NOSTORE
        | MPI_MODE_NOSUCCEED;
    if assertion & !known != 0 {
        return fail!(
            MPI_ERR_ASSERT,
            "{assertion} is not a valid assertion; pass 0, or MPI_MODE_NO… flags"
        );
    }
    Ok(assertion & flag != 0)
}

/// Does nothing for `MPI_PROC_NULL`.
#[inline(never)]
fn at_target(
    rank: c_int,
    win: Handle<Win>,
    call: impl FnOnce(&Window, usize) -> collectives::Result<()>,
) -> Result {
    let win = win.get()?;
    win.target(rank)?.map_or(Ok(()), |rank| Ok(call(&win, rank)?))
}

#[inline(always)]
fn is_flushed(rank: c_int, win: Handle<Win>) -> bool {
    quickly(win, |window| window.try_flush(rank as usize))
}

export!(
    fn MPI_Win_fence(assertion: c_int, win: Handle<Win>) -> Result {
        Ok(win.get()?.fence(asserts(assertion, MPI_MODE_NOSUCCEED)?)?)
    }

    fn MPI_Win_post(group: Handle<Group>, assertion: c_int, win: Handle<Win>) -> Result {
        asserts(assertion, 0)?;
        Ok(win.get()?.post(&*group.get()?)?)
    }

    fn MPI_Win_start(group: Handle<Group>, assertion: c_int, win: Handle<Win>) -> Result {
        asserts(assertion, 0)?;
        Ok(win.get()?.start(&*group.get()?)?)
    }

    fn MPI_Win_complete(win: Handle<Win>) -> Result {
        Ok(win.get()?.complete()?)
    }

    fn MPI_Win_wait(win: Handle<Win>) -> Result {
        Ok(win.get()?.wait()?)
    }

    fn MPI_Win_test(win: Handle<Win>, flag: Out<c_int>) -> Result {
        flag.give(win.get()?.test()?.into())
    }

    fn MPI_Win_lock(lock_type: c_int, rank: c_int, assertion: c_int, win: Handle<Win>) -> Result {
        let kind = match lock_type {
            MPI_LOCK_EXCLUSIVE => LockKind::Exclusive,
            MPI_LOCK_SHARED => LockKind::Shared,
            _ => {
                return fail!(
                    MPI_ERR_LOCKTYPE,
                    "{lock_type} is not a lock type; pass MPI_LOCK_EXCLUSIVE or MPI_LOCK_SHARED"
                );
            }
        };
        let kind = (!asserts(assertion, MPI_MODE_NOCHECK)?).then_some(kind);
        at_target(rank, win, |window, rank| window.lock(rank, kind))
    }

    fn MPI_Win_unlock(rank: c_int, win: Handle<Win>) -> Result {
        at_target(rank, win, Window::unlock)
    }

    fn MPI_Win_lock_all(assertion: c_int, win: Handle<Win>) -> Result {
        Ok(win.get()?.lock_all(!asserts(assertion, MPI_MODE_NOCHECK)?)?)
    }

    fn MPI_Win_unlock_all(win: Handle<Win>) -> Result {
        Ok(win.get()?.unlock_all()?)
    }

    fn MPI_Win_flush(rank: c_int, win: Handle<Win>) -> Result {
        if is_flushed(rank, win) { Ok(()) } else { at_target(rank, win, Window::flush) }
    }

    fn MPI_Win_flush_local(rank: c_int, win: Handle<Win>) -> Result {
        if is_flushed(rank, win) { Ok(()) } else { at_target(rank, win, Window::flush_local) }
    }

    fn MPI_Win_flush_all(win: Handle<Win>) -> Result {
        Ok(win.get()?.flush_all()?)
    }

    fn MPI_Win_flush_local_all(win: Handle<Win>) -> Result {
        Ok(win.get()?.flush_local_all()?)
    }

    fn MPI_Win_sync(win: Handle<Win>) -> Result {
        Ok(win.get()?.sync()?)
    }
);
