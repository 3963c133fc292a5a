//! Spans whose pages are known not to change, and their cached registrations.
//!
//! A registration refers to pages, but is looked up by address. So only an owner of the pages may
//! add a span: our allocator, a window in our own mapping, or a Rust request that owns its buffer.
//! A C program can free or remap its buffer without telling us.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use bytemuck::{Pod, Zeroable};
use ringbell_typecache::RawBuffer;

use super::{MemoryHandle, Region};
use crate::base::lock;
use crate::verbs::Access;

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
    /// The cached registrations, by [`Access`].
    regions: [Option<Arc<Region>>; 6],
}

#[derive(Default)]
struct Table {
    /// By first address and a serial number.
    entries: BTreeMap<(usize, u64), Entry>,
    serial: u64,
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
        table.entries.insert(key, Entry { span, handle, regions: Default::default() });
        PinGuard(Some((self.clone(), key)))
    }

    /// The block of our segment in which the buffer lies.
    pub(crate) fn block_of(&self, buffer: &RawBuffer) -> Option<SharedBlock> {
        let mut table = lock(&self.table);
        let entry = table.covering(|| buffer.span(0..buffer.len()))?;
        Some(SharedBlock { address: entry.span.start, handle: entry.handle? })
    }

    /// The cached registration that covers the buffer. `register` makes it on first use.
    pub(crate) fn region_of(
        &self,
        buffer: &RawBuffer,
        access: Access,
        register: impl FnOnce(Range<usize>) -> Option<Arc<Region>>,
    ) -> Option<Arc<Region>> {
        let mut table = lock(&self.table);
        let entry = table.covering(|| buffer.span(0..buffer.len()))?;
        let region = &mut entry.regions[access as usize];
        if region.is_none() {
            *region = register(entry.span.clone());
        }
        region.clone()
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
            lock(&spans.table).entries.remove(key);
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
