//! Collective operations on cached trees and groups.
//!
//! A call is checked and bound to its memory; an algorithm is chosen; and the algorithm, a pure
//! function, gives a schedule of sends, receives, reductions and copies. One executor runs
//! schedules for the blocking, non-blocking and persistent forms. Among the ranks of one machine,
//! it moves the data through a shared segment.
//!
//! Programs use these operations through the `ringbell` crate.

mod agreement;
mod algorithm;
mod algorithms;
mod argument_check;
mod cache;
#[doc(hidden)]
mod call;
#[cfg(test)]
mod checker;
mod choice;
mod communicator;
mod context;
mod cost;
mod digest;
mod error;
mod execute;
mod group;
mod history;
mod machines;
mod partitioned;
mod schedule;
mod shared_segment;
mod topology;
mod tree;

pub use algorithm::Algorithm;
pub use cache::{CacheCount, CacheCounts};
pub use call::Data;
pub use communicator::{Communicator, Likeness};
pub use error::{Error, Result};
pub use group::{Group, GroupCacheStats, GroupError, RankRange, Similarity};
pub use topology::{Graph, Grid, Topology, TopologyError};

#[doc(hidden)]
pub use {
    call::{Blocks, Call, Operands, Reducer, UserOp},
    communicator::{Bridge, Connections, Duplicate, RootedPart},
    execute::Persistent,
    partitioned::Partitioned,
};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex, also after a panic under it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
