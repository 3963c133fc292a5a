//! The process's cache of datatypes.
//!
//! Calling a constructor twice with equal arguments gives the same entry. Entries that describe the
//! same bytes share one plan for copying them. A [`Datatype`](struct@crate::Datatype) is a handle
//! to an entry.
//!
//! An entry is *released* when its last handle is dropped. It stays in the cache, so building it
//! again costs only a look-up. Released entries are freed when they exceed the
//! [capacity](set_capacity).

mod table;

use std::fmt;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::datatype::{Constructor, Entry, Link};
use crate::shape::hash_of;
use crate::{Datatype, Error};
use table::Table;

/// The default limit on the memory of released entries, in bytes. [`set_capacity`] changes it.
pub const DEFAULT_CAPACITY: usize = 16 << 20;

static TABLE: Mutex<Table> = Mutex::new(Table::new());

fn table() -> MutexGuard<'static, Table> {
    // Handles are dropped while a panic unwinds, too.
    TABLE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Switches the cache on or off. While it is off, every constructor builds a new entry, which is
/// freed with its last handle.
pub fn set_enabled(enabled: bool) {
    let mut table = table();
    table.enabled = enabled;
    table.trim();
}

/// Limits the memory that the cache keeps for released entries, which have no handle left.
pub fn set_capacity(bytes: usize) {
    let mut table = table();
    table.capacity = bytes;
    table.trim();
}

/// What the cache has done, and what it holds now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// Constructor calls that found their entry in the cache.
    pub hits: u64,
    /// Constructor calls that had to build a new entry.
    pub misses: u64,
    /// Released entries that were freed.
    pub evictions: u64,
    /// The number of entries in the cache, whether or not they have a handle.
    pub entries: usize,
    /// The number of distinct plans among the entries. A contiguous layout needs no plan.
    pub plans: usize,
    /// An upper bound on the memory of the released entries, in bytes.
    pub released_bytes: usize,
}

/// What the cache has done since the process started.
pub fn statistics() -> Statistics {
    table().statistics()
}

/// An entry that still has a handle.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Retained {
    /// How the datatype was built, such as `vector(4, 1, 8) of f64`.
    pub description: String,
    /// The number of `Datatype` values that still refer to the entry.
    pub handles: usize,
    /// An upper bound on the memory that the entry keeps alive, in bytes.
    pub bytes: usize,
}

/// Lists the entries that still have a handle, the largest first. Call it at the end of a program
/// to find leaked datatypes. Those that `#[derive(Datatype)]` keeps are not listed.
pub fn retained() -> Vec<Retained> {
    let describe = |entry: &Entry| {
        let all = entry.handles.load(Ordering::Relaxed);
        let handles = all.saturating_sub(entry.permanent_handles.load(Ordering::Relaxed));
        (handles > 0).then(|| Retained {
            description: entry.to_string(),
            handles,
            bytes: entry.weight,
        })
    };
    let mut retained: Vec<_> = table().entries().filter_map(describe).collect();
    retained.sort_by(|one, other| {
        (other.bytes, &one.description).cmp(&(one.bytes, &other.description))
    });
    retained
}

impl fmt::Display for Statistics {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{} hits, {} misses, {} evictions; {} entries with {} plans, {} bytes released",
            self.hits, self.misses, self.evictions, self.entries, self.plans, self.released_bytes
        )
    }
}

impl fmt::Display for Retained {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = if self.handles == 1 { "" } else { "s" };
        let Retained { description, handles, bytes } = self;
        write!(formatter, "{description}: {handles} handle{plural}, {bytes} bytes")
    }
}

pub(crate) fn find_or_build(
    constructor: Constructor,
    parts: &[Datatype],
) -> Result<Datatype, Error> {
    let hash = hash_of((&constructor, parts));
    if let Some(entry) = table().look_up(hash, &constructor, parts) {
        return Ok(Datatype(Link::Derived(entry)));
    }
    // A long list takes a while to build, so the table is not locked meanwhile.
    let entry = Entry::new(constructor, parts, hash)?;
    Ok(Datatype(Link::Derived(table().insert(entry, parts))))
}

/// A handle on an entry that may have none, and may even have been evicted.
pub(crate) fn handle(link: &Link) -> Datatype {
    if let Link::Derived(entry) = link {
        table().hold(entry);
    }
    Datatype(link.clone())
}

/// Called once an entry's count of handles has fallen to 0.
pub(crate) fn release(entry: &Arc<Entry>) {
    table().release(entry);
}
