//! Memory that is known to stay mapped, so that what was set up for one transfer serves the next.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytemuck::{Pod, Zeroable};
use ringbell_typecache::RawBuffer;

use super::{Block, MemoryHandle, Segment};
use crate::link::Region;
use crate::verbs::Access;

/// A block of its owner's segment, and where the owner has it mapped.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub(crate) struct SharedBlock {
    pub(crate) address: usize,
    pub(crate) handle: MemoryHandle,
}

struct Held {
    span: Range<usize>,
    /// Set if the span has gaps. Those may be unmapped at any time, so only this very layout is
    /// covered.
    layout: Option<Vec<u8>>,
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
    fn covering(&mut self, buffer: &RawBuffer) -> Option<&mut Held> {
        if self.held.is_empty() {
            return None;
        }
        let span = buffer.span(0..buffer.len());
        let before = self.held.range_mut(..=(span.start, u64::MAX)).rev();
        before.take(NEAREST).map(|(_, held)| held).find(|held| match &held.layout {
            None => span.end <= held.span.end,
            Some(layout) => {
                held.span == span && describe(buffer, &mut [0; DESCRIPTION]) == Some(layout)
            }
        })
    }
}

/// How many holds that start before a buffer are tried. Missing one costs only a registration, and
/// a block of our allocator is always the nearest, since nothing inside it has a hold of its own.
const NEAREST: usize = 64;
const DESCRIPTION: usize = 4096;

fn describe<'a>(buffer: &RawBuffer, space: &'a mut [u8; DESCRIPTION]) -> Option<&'a [u8]> {
    buffer.encode(space).map(|len| &space[..len])
}

pub(crate) struct Holds {
    table: Mutex<Table>,
    process: u32,
}

impl Default for Holds {
    fn default() -> Self {
        Self { table: Mutex::default(), process: std::process::id() }
    }
}

impl Holds {
    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn insert(
        self: &Arc<Self>,
        span: Range<usize>,
        layout: Option<Vec<u8>>,
        handle: Option<MemoryHandle>,
    ) -> Hold {
        let mut table = self.table();
        table.serial += 1;
        let key = (span.start, table.serial);
        table.held.insert(key, Held { span, layout, handle, regions: [None, None] });
        Hold(Some((self.clone(), key)))
    }

    pub(crate) fn hold(self: &Arc<Self>, buffer: &RawBuffer) -> Hold {
        if buffer.is_empty()
            || self.table().covering(buffer).is_some_and(|held| held.handle.is_some())
        {
            return Hold(None);
        }
        let span = buffer.span(0..buffer.len());
        if buffer.as_contiguous().is_some() {
            return self.insert(span, None, None);
        }
        match describe(buffer, &mut [0; DESCRIPTION]) {
            Some(layout) => self.insert(span, Some(layout.to_vec()), None),
            None => Hold(None),
        }
    }

    pub(crate) fn allocate(
        self: &Arc<Self>,
        segment: &Arc<Segment>,
        len: usize,
    ) -> io::Result<Memory> {
        let block = segment.allocate(len)?;
        let hold = self.insert(block.mapping.span(), None, Some(block.handle));
        Ok(Memory { _hold: hold, block, len })
    }

    /// The block of our allocator in which the buffer lies.
    pub(crate) fn block_of(&self, buffer: &RawBuffer) -> Option<SharedBlock> {
        let mut table = self.table();
        let held = table.covering(buffer)?;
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
        let held = table.covering(buffer)?;
        let region = &mut held.regions[access as usize];
        if region.is_none() {
            *region = register(held.span.clone());
        }
        region.clone()
    }
}

/// Keeps a buffer's registration until it is dropped.
pub struct Hold(Option<(Arc<Holds>, (usize, u64))>);

impl Drop for Hold {
    fn drop(&mut self) {
        // A forked child lacks the thread that may have had the table just then.
        if let Some((holds, key)) = &self.0
            && holds.process == std::process::id()
        {
            holds.table().held.remove(key);
        }
    }
}

/// Zeroed, page-aligned memory that stays registered, and that neighbours map.
pub struct Memory {
    /// Dropped first: a registration must not outlive its mapping.
    _hold: Hold,
    block: Block,
    len: usize,
}

impl Memory {
    /// The first byte.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.block.mapping.as_ptr()
    }

    /// The bytes that were asked for.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether that was none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// What a neighbour needs to map it.
    pub fn handle(&self) -> MemoryHandle {
        self.block.handle
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;
    use crate::system::in_child;

    #[test]
    fn a_forked_child_drops_memory_without_the_lock_and_leaves_its_bytes() {
        let holds = Arc::<Holds>::default();
        let mut memory = Some(holds.allocate(&Segment::new().unwrap(), 8).unwrap());
        memory.as_ref().unwrap().block.mapping.word(0).store(7, Relaxed);
        let table = holds.table();
        in_child(|| memory.take().is_some());
        drop(table);
        assert_eq!(memory.unwrap().block.mapping.word(0).load(Relaxed), 7);
        assert!(holds.table().held.is_empty());
    }
}
