//! An allgather or an alltoall whose blocks vary in length.
//!
//! Each block has a region of fixed size in its source's slot. A rank may not know how long the
//! blocks between two others are. So in the first round each region starts with a [`Prefix`], from
//! which all ranks learn the same number of rounds.
#![allow(unsafe_code)]

use super::{
    Driver, Exchange, OpenSegment,
    driver::Poll,
    reduce::{GRAIN, Intent, copy, prefetch},
};
use crate::{
    execute::Binding,
    schedule::Buffer::{Input, Output},
};
use ringbell_typecache::RawBuffer;
use std::ops::Range;

#[repr(C)]
struct Prefix {
    /// The length of this block.
    len: usize,
    /// The length of the longest block that the source sends.
    longest: usize,
}

const PREFIX: usize = size_of::<Prefix>();

impl OpenSegment {
    /// # Safety
    /// The bound buffers must be valid.
    #[inline(never)]
    pub(super) unsafe fn exchange_varying<D: Driver>(
        &mut self,
        driver: &mut D,
        x: &mut Exchange,
        binding: &Binding,
    ) -> Poll {
        let (rank, reading) = (self.rounds.rank(), self.reading());
        let blocks = if x.scatters { self.rounds.size() - 1 } else { 1 };
        let stride = self.chunk(blocks);
        let (scatters, in_place) = (x.scatters, x.in_place);
        let sent_to = |target| match (scatters, in_place) {
            (true, _) => Input.unit(target),
            (false, true) => Output.unit(rank),
            (false, false) => Input.unit(0),
        };
        let targets = || (0..blocks).map(|block| block + usize::from(block >= rank));
        loop {
            let (part, is_first) = (x.at..x.at + stride - PREFIX, x.at == 0);
            self.rounds.publish(driver, blocks * stride, |slot| {
                if is_first {
                    x.bytes = targets().map(|it| binding.len(sent_to(it))).max().unwrap_or(0);
                }
                for (index, target) in targets().enumerate() {
                    let block = binding.buffer(sent_to(target));
                    // SAFETY: the region is in the slot, is aligned, and holds a prefix and a part.
                    unsafe {
                        let region = slot.add(index * stride);
                        if is_first {
                            region
                                .cast::<Prefix>()
                                .write(Prefix { len: block.len(), longest: x.bytes });
                        }
                        pack(&block, part.clone(), region.add(PREFIX));
                    }
                }
            })?;
            if self.rounds.first_time() && is_first && !in_place {
                // SAFETY: the caller's promise.
                unsafe { binding.copy(sent_to(rank), Output.unit(rank)) };
            }
            self.rounds.prefetch_headers();
            for source in self.rounds.unread_peers() {
                let block = binding.buffer(Output.unit(source));
                let index = if scatters { rank - usize::from(rank > source) } else { 0 };
                let region =
                    self.rounds.payload(source, blocks * stride).wrapping_add(index * stride);
                self.rounds.wait_for(driver, source)?;
                if is_first {
                    prefetch(region, 0..GRAIN.min(PREFIX + block.len()), reading);
                    // SAFETY: the source has published it, and leaves it until this round ends.
                    let Prefix { len, longest } = unsafe { region.cast::<Prefix>().read() };
                    self.rounds.check_length(source, len, block.len())?;
                    x.bytes = x.bytes.max(longest);
                }
                // SAFETY: as above, and the caller's promise.
                unsafe { unpack(region.add(PREFIX), &block, part.clone(), reading) };
                self.rounds.note_read();
            }
            self.rounds.note_all_published();
            self.rounds.finish(driver);
            x.at = part.end;
            if x.at >= x.bytes {
                return Ok(());
            }
            self.rounds.yield_at_times(driver)?;
        }
    }
}

/// Copies what a block has of this part.
///
/// # Safety
/// The block must be valid, and `slot` too for the length of the part.
#[inline]
unsafe fn pack(block: &RawBuffer, part: Range<usize>, slot: *mut u8) {
    let len = block.len().min(part.end).saturating_sub(part.start);
    // SAFETY: the caller's promise.
    unsafe {
        match block.as_contiguous() {
            _ if len == 0 => {}
            Some(start) => copy(start.add(part.start), slot, len, slot, Intent::Write),
            None => block.pack(part.start, slot, len),
        }
    }
}

/// The reverse of [`pack`].
///
/// # Safety
/// As for that.
#[inline]
unsafe fn unpack(slot: *const u8, block: &RawBuffer, part: Range<usize>, intent: Intent) {
    let len = block.len().min(part.end).saturating_sub(part.start);
    // SAFETY: the caller's promise.
    unsafe {
        match block.as_contiguous() {
            _ if len == 0 => {}
            Some(start) => copy(slot, start.add(part.start), len, slot, intent),
            None => block.unpack(part.start, slot, len),
        }
    }
}
