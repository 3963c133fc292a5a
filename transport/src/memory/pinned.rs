//! Memory whose pages are known to stay, so that what was set up for one transfer serves the next.
//!
//! A registration names pages, and is looked up by address. So only an owner of the pages may put
//! a span here: our allocator, a window in our own mapping, or a Rust request that owns its buffer.
//! A C program can free or remap its buffer without telling us.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytemuck::{Pod, Zeroable};
use ringbell_typecache::RawBuffer;

use super::MemoryHandle;
use super::Region;
use crate::verbs::Access;

/// How many holds that start before a buffer are tried. Missing one costs only a registration, and
/// a shared block is always the nearest, since nothing inside it has a hold of its own.
const NEAREST: usize = 64;

/// A block of its owner's segment, and where the owner has it mapped.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub(crate) struct SharedBlock {
    pub(crate) address: usize,
    pub(crate) handle: MemoryHandle,
}

struct Held {
    span: Range<usize>,
    handle: Option<MemoryHandle>,
    /// By [`Access`].
    regions: [Option<Arc<Region>>; 2],
}

#[derive(Default)]
struct Table {
    /// By first address and a serial number.
    held: BTreeMap<(usize, u64), Held>,
    serial: u64,
}

impl Table {
    fn covering(&mut self, span: impl FnOnce() -> Range<usize>) -> Option<&mut Held> {
        if self.held.is_empty() {
            return None;
        }
        let span = span();
        let before = self.held.range_mut(..=(span.start, u64::MAX)).rev();
        before.take(NEAREST).map(|(_, held)| held).find(|held| span.end <= held.span.end)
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
    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The same pages lie behind all of the span until the result is dropped. With a `handle`, the
    /// span is that block of our segment.
    pub(crate) fn hold(
        self: &Arc<Self>,
        span: Range<usize>,
        handle: Option<MemoryHandle>,
    ) -> PinGuard {
        let mut table = self.table();
        if span.is_empty()
            || table.covering(|| span.clone()).is_some_and(|held| held.handle.is_some())
        {
            return PinGuard::NONE;
        }
        table.serial += 1;
        let key = (span.start, table.serial);
        table.held.insert(key, Held { span, handle, regions: [None, None] });
        PinGuard(Some((self.clone(), key)))
    }

    /// The block of our segment in which the buffer lies.
    pub(crate) fn block_of(&self, buffer: &RawBuffer) -> Option<SharedBlock> {
        let mut table = self.table();
        let held = table.covering(|| buffer.span(0..buffer.len()))?;
        Some(SharedBlock { address: held.span.start, handle: held.handle? })
    }

    /// The kept registration that covers the buffer, which is made on first use.
    pub(crate) fn region_of(
        &self,
        buffer: &RawBuffer,
        access: Access,
        register: impl FnOnce(Range<usize>) -> Option<Arc<Region>>,
    ) -> Option<Arc<Region>> {
        let mut table = self.table();
        let held = table.covering(|| buffer.span(0..buffer.len()))?;
        let region = &mut held.regions[access as usize];
        if region.is_none() {
            *region = register(held.span.clone());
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
        // A forked child lacks the thread that may have had the table just then.
        if let Some((holds, key)) = &self.0
            && holds.process == std::process::id()
        {
            holds.table().held.remove(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::in_child;

    #[test]
    fn a_forked_child_drops_a_hold_without_the_lock() {
        let holds = Arc::<PinnedSpans>::default();
        let mut hold = Some(holds.hold(4096..8192, None));
        let table = holds.table();
        in_child(|| hold.take().is_some());
        drop((table, hold));
        assert!(holds.table().held.is_empty());
    }
}
