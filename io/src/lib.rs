//! Parallel files, as MPI defines them.
//!
//! A rank sees a file through a *view*, which is a datatype laid over it again and again. An access
//! is a slice of the view and a buffer. An independent access goes straight to the file. In a
//! collective one, small pieces travel to a few ranks, the *aggregators*, which read and write large
//! ones.
//!
//! Programs use files through the `ringbell` crate, or the C library.

mod access;
mod aggregator;
mod channel;
mod collective;
mod coverage;
mod driver;
mod error;
mod file;
mod independent;
mod options;
mod pointers;
mod shared_counter;
mod storage;
mod view;

pub use access::{Access, Data, Direction, Position};
pub use driver::Outcome;
pub use error::{Error, ErrorKind, Result};
pub use file::{File, delete};
pub use options::{Hints, Mode};
pub use pointers::Whence;
pub use view::View;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex, also after a panic under it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
