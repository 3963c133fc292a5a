//! Spans whose owner vouches that their pages do not change: our allocator, a window in our own
//! mapping, or a Rust request that owns its buffer.
//!
//! Their registrations are cached with no monitor, and so also in shared memory and where
//! `userfaultfd` is denied.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};

use bytemuck::{Pod, Zeroable};
use ringbell_typecache::RawBuffer;

use super::{MemoryHandle, RegistrationCache};
use crate::base::lock;

/// How many entries that start before a buffer are searched. A miss costs only a registration, and
/// a shared block is always the nearest, since nothing inside it has an entry of its own.
const NEAREST: usize = 64;

/// A block of its owner's segment, and where the owner has it mapped.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub(crate) struct SharedBlock {
    pub(crate) address: usize,
    pub(crate) handle: MemoryHandle,
}

struct Entry {
    span: Range<usize>,
    handle: Option<MemoryHandle>,
}

#[derive(Default)]
struct Table {
    /// By first address and a serial number.
    entries: BTreeMap<(usize, u64), Entry>,
    serial: u64,
    cache: Weak<RegistrationCache>,
}

impl Table {
    fn covering(&mut self, span: impl FnOnce() -> Range<usize>) -> Option<&mut Entry> {
        if self.entries.is_empty() {
            return None;
        }
        let span = span();
        let before = self.entries.range_mut(..=(span.start, u64::MAX)).rev();
        before.take(NEAREST).map(|(_, entry)| entry).find(|entry| span.end <= entry.span.end)
    }
}

pub(crate) struct PinnedSpans {
    table: Mutex<Table>,
    process: u32,
}

impl Default for PinnedSpans {
    fn default() -> Self {
        Self { table: Mutex::default(), process: std::process::id() }
    }
}

impl PinnedSpans {
    /// Adds a span. The caller promises that the same pages back it until the guard is dropped.
    /// With a `handle`, the span is that block of our segment.
    pub(crate) fn insert(
        self: &Arc<Self>,
        span: Range<usize>,
        handle: Option<MemoryHandle>,
    ) -> PinGuard {
        let mut table = lock(&self.table);
        if span.is_empty()
            || table.covering(|| span.clone()).is_some_and(|entry| entry.handle.is_some())
        {
            return PinGuard::NONE;
        }
        table.serial += 1;
        let key = (span.start, table.serial);
        table.entries.insert(key, Entry { span, handle });
        PinGuard(Some((self.clone(), key)))
    }

    /// The block of our segment in which the buffer lies.
    pub(crate) fn block_of(&self, buffer: &RawBuffer) -> Option<SharedBlock> {
        let mut table = lock(&self.table);
        let entry = table.covering(|| buffer.span(0..buffer.len()))?;
        Some(SharedBlock { address: entry.span.start, handle: entry.handle? })
    }

    /// Names the cache that is told when a span ends.
    pub(super) fn set_cache(&self, cache: Weak<RegistrationCache>) {
        lock(&self.table).cache = cache;
    }

    /// Calls `run` with the span that contains `part`, if any. That span lasts until `run` returns.
    pub(super) fn with_enclosing<T>(
        &self,
        part: &Range<usize>,
        run: impl FnOnce(Option<Range<usize>>) -> T,
    ) -> T {
        let mut table = lock(&self.table);
        run(table.covering(|| part.clone()).map(|entry| entry.span.clone()))
    }
}

/// Keeps a span's registration until it is dropped.
pub struct PinGuard(Option<(Arc<PinnedSpans>, (usize, u64))>);

impl PinGuard {
    pub(super) const NONE: Self = Self(None);
}

impl Drop for PinGuard {
    fn drop(&mut self) {
        // In a forked child, the table may be locked by a thread that no longer exists.
        if let Some((spans, key)) = &self.0
            && spans.process == std::process::id()
        {
            let mut table = lock(&spans.table);
            if let (Some(entry), Some(cache)) = (table.entries.remove(key), table.cache.upgrade()) {
                cache.forget(&entry.span);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::in_child;

    #[test]
    fn a_forked_child_drops_a_guard_without_the_lock() {
        let spans = Arc::<PinnedSpans>::default();
        let mut guard = Some(spans.insert(4096..8192, None));
        let table = lock(&spans.table);
        in_child(|| guard.take().is_some());
        drop((table, guard));
        assert!(lock(&spans.table).entries.is_empty());
    }
}
