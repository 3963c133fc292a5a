//! A call's input or output, as a packed stream of bytes that is cut into a schedule's units.

use crate::{Blocks, Data, Error, Result};
use ringbell_typecache::RawBuffer;
use std::ops::Range;

/// A buffer for the library's own use, aligned to a cache line.
#[derive(Default)]
pub(crate) struct Bytes(Vec<u8>);

impl Bytes {
    pub const ALIGNMENT: usize = 64;
    /// Faulting pages in anew costs more than the collective, so up to this much is kept.
    pub const KEPT: usize = 16 << 20;

    /// Makes room for `len` bytes. The old contents may be lost.
    pub fn reserve(&mut self, len: usize) -> *mut u8 {
        if len > self.0.len().saturating_sub(Self::ALIGNMENT) {
            self.0 = vec![0; len + Self::ALIGNMENT];
        }
        self.start()
    }

    pub fn start(&mut self) -> *mut u8 {
        self.0.as_mut_ptr().map_addr(|address| address.next_multiple_of(Self::ALIGNMENT))
    }

    #[inline]
    pub fn trim(&mut self) {
        if self.0.len() > Self::KEPT {
            self.0 = Vec::new();
        }
    }
}

#[derive(Default)]
pub(crate) struct Stream {
    /// The user's memory if that is contiguous, else the stage.
    pub start: *mut u8,
    pub len: usize,
    /// The user's blocks, unless they are contiguous.
    blocks: Vec<RawBuffer>,
    /// Whether the stream is a packed copy. If not, and there are blocks, each is a unit.
    staged: bool,
    stage: Bytes,
    units: usize,
    /// Where units start, if the user gave their lengths. Ends with `len`.
    offsets: Vec<usize>,
    /// Without offsets, each unit has `unit_bytes`, and the first `longer` have `item_bytes` more.
    unit_bytes: usize,
    longer: usize,
    item_bytes: usize,
}

impl Stream {
    #[inline(always)]
    pub fn clear(&mut self) {
        if !self.blocks.is_empty() {
            self.drop_blocks();
        }
        self.offsets.clear();
        (self.len, self.unit_bytes, self.longer) = (0, 0, 0);
    }

    #[inline(never)]
    fn drop_blocks(&mut self) {
        self.blocks.clear();
        self.stage.trim();
        self.staged = false;
    }

    /// Binds the data as one unit. Like the other setters, it expects a cleared stream.
    #[inline(always)]
    pub fn set(&mut self, data: Data) -> Result<()> {
        let buffer = RawBuffer::new(data.base, data.count, data.datatype)?;
        (self.units, self.len, self.unit_bytes) = (1, buffer.len(), buffer.len());
        match buffer.as_contiguous() {
            Some(start) => self.start = start,
            None => self.blocks.push(buffer),
        }
        Ok(())
    }

    /// Binds each block as a unit.
    #[inline(always)]
    pub fn set_blocks(&mut self, blocks: &Blocks, count: usize) -> Result<()> {
        match *blocks {
            Blocks::Even(data) if data.datatype.is_dense() => {
                let items = data.count.checked_mul(count).ok_or_else(Error::overflow)?;
                self.set(Data { count: items, ..data })?;
                (self.units, self.unit_bytes) =
                    (count, data.count.saturating_mul(data.datatype.size()));
                Ok(())
            }
            _ => self.set_each_block(blocks, count),
        }
    }

    fn set_each_block(&mut self, blocks: &Blocks, count: usize) -> Result<()> {
        blocks.check_count(count)?;
        self.units = count;
        self.offsets.push(0);
        let mut is_one_run = true;
        for index in 0..count {
            let data = blocks.block(index)?;
            let block = RawBuffer::new(data.base, data.count, data.datatype)?;
            match block.as_contiguous() {
                _ if block.is_empty() => {}
                Some(start) if self.len == 0 => self.start = start,
                start => is_one_run &= start == Some(self.start.wrapping_add(self.len)),
            }
            self.len = self.len.checked_add(block.len()).ok_or_else(Error::overflow)?;
            self.offsets.push(self.len);
            self.blocks.push(block);
        }
        if is_one_run {
            self.blocks.clear();
        }
        Ok(())
    }

    /// Cuts one unit into units of these many items.
    pub fn cut_at(&mut self, counts: &[usize], item_bytes: usize) {
        self.units = counts.len();
        self.offsets.push(0);
        self.offsets.extend(counts.iter().scan(0, |end, count| {
            *end += count * item_bytes;
            Some(*end)
        }));
    }

    /// Cuts one unit into `units` of whole items, as evenly as can be.
    pub fn cut(&mut self, units: usize, item_bytes: usize) {
        if units > 1 {
            let items = self.len.checked_div(item_bytes).unwrap_or(0);
            (self.units, self.item_bytes) = (units, item_bytes);
            (self.unit_bytes, self.longer) = (items / units * item_bytes, items % units);
        }
    }

    /// Where a unit starts. Past the last, the pattern repeats.
    #[inline]
    pub fn offset(&self, unit: usize) -> usize {
        if self.longer == 0 && self.offsets.is_empty() {
            return unit * self.unit_bytes;
        }
        let laps = unit.checked_div(self.units).unwrap_or(0);
        let unit = unit - laps * self.units;
        let even = || unit * self.unit_bytes + unit.min(self.longer) * self.item_bytes;
        laps * self.len + self.offsets.get(unit).copied().unwrap_or_else(even)
    }

    #[inline]
    pub fn len_of(&self, units: Range<usize>) -> usize {
        self.offset(units.end) - self.offset(units.start)
    }

    /// The user's own layout of a unit, if the data is neither contiguous nor staged.
    pub fn block(&self, unit: usize) -> Option<&RawBuffer> {
        self.blocks.get(unit).filter(|_| !self.staged)
    }

    /// Stages the data if it is not contiguous, unless each unit is a block and is used `whole`.
    #[inline(always)]
    pub fn stage_unless(&mut self, whole: bool) {
        let serves_as_it_is = self.blocks.is_empty() || whole && self.blocks.len() == self.units;
        if !serves_as_it_is {
            self.stage();
        }
    }

    /// Makes the collective work on a packed copy.
    pub fn stage(&mut self) {
        if self.blocks.is_empty() {
            self.blocks.push(RawBuffer::contiguous(self.start, self.len));
        }
        (self.start, self.staged) = (self.stage.reserve(self.len), true);
    }

    /// The blocks that are staged, each with its place in the stream.
    #[inline]
    pub fn staged_blocks(&self) -> impl Iterator<Item = (&RawBuffer, *mut u8)> {
        let blocks = if self.staged { &self.blocks[..] } else { &[] };
        blocks.iter().scan(self.start, |next, block| {
            Some((block, std::mem::replace(next, next.wrapping_add(block.len()))))
        })
    }
}
