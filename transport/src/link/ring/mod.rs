//! The two rings of a connection, with their doorbells and credits. No I/O.
//!
//! A position counts slots since the start, and wraps at 2^64. A frame that begins near the end of
//! a ring runs on into spare bytes after it, so every frame is contiguous. It still uses up the
//! slots at the ring's start that it would have wrapped into.

mod cells;
#[cfg(any(test, feature = "fuzzing"))]
mod forge;
mod frame;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Release};

use bytemuck::{bytes_of, pod_read_unaligned};
use twox_hash::XxHash3_64;

use crate::base::pause_point;
use crate::memory::from_device_barrier;
use cells::Cells;
pub(crate) use cells::Mapped;
use frame::{DOORBELL, Header, PARAMS_AT};
pub(crate) use frame::{Head, Kind, Params, SLOT, TINY, slots_for};

/// The credit record, before the slots: a count and its hash, so that a torn write is detected.
pub(crate) const CREDIT: Range<usize> = 0..16;
/// Two cache lines that the link may use.
pub(crate) const LINK_WORDS: usize = 128;
const SLOTS_AT: usize = 256;
const LONGEST_BODY: usize = 32 << 10;
/// How many slots after the next are prefetched for writing with every frame.
const PREFETCH_NEAR: usize = 3;
/// How far ahead each slot is first prefetched.
const PREFETCH_FAR: usize = 32;

/// The size and the initial state of one ring. The receiver chooses them, and both ends know them.
#[derive(Clone, Copy, Debug, bincode::Encode, bincode::Decode)]
pub(crate) struct Shape {
    /// A power of two.
    pub(crate) slots: usize,
    /// Random, so that no payload left in the ring looks like a doorbell.
    pub(crate) key: u64,
    /// The position of the first frame.
    pub(crate) origin: u64,
}

impl Shape {
    pub(crate) fn max_body(&self) -> usize {
        (self.slots * SLOT / 8).clamp(SLOT, LONGEST_BODY)
    }

    /// The longest message that may be sent eagerly into this ring, whatever the settings.
    pub(crate) fn max_eager(&self) -> usize {
        self.slots * SLOT / 4
    }

    /// The memory that the ring needs.
    pub(crate) fn bytes(&self) -> usize {
        SLOTS_AT + self.slots * SLOT + self.max_body()
    }

    #[inline]
    fn offset(&self, position: u64) -> usize {
        // In 32 bits, so that the compiler sees that no offset overflows.
        SLOTS_AT + (position as u32 & (self.slots - 1) as u32) as usize * SLOT
    }

    #[inline]
    fn lap(&self, position: u64) -> u8 {
        (position >> self.slots.trailing_zeros()) as u8
    }

    #[inline]
    fn doorbell(&self, position: u64) -> u64 {
        self.key.wrapping_add(position)
    }

    fn credit_hash(&self, credit: u64) -> u64 {
        checksum(&credit.to_ne_bytes(), self.key)
    }
}

/// A frame that has arrived. It stays in the ring until it is released.
#[derive(Clone, Copy)]
pub(crate) struct Frame {
    pub(crate) kind: Kind,
    pub(crate) context: u64,
    pub(crate) tag: i32,
    pub(crate) signature: u32,
    credit: u32,
    at: usize,
    /// With its head.
    len: usize,
}

/// Our ends of the two rings. `outbound` is the peer's memory, or a copy that a link sends.
pub(crate) struct Rings<C = Mapped> {
    /// Whether a write's bytes may land in any order, as on RDMA. Then the doorbell is a checksum.
    checksums: bool,

    outbound: C,
    theirs: Shape,
    written: u64,
    /// What the peer has read, as far as we know: at most one ring behind `written`.
    freed: u64,
    /// The sum of the credits on the peer's frames.
    freed_by_frames: u64,
    peer_congested: bool,

    inbound: C,
    ours: Shape,
    longest_body: u16,
    read: u64,
    /// How much of `read` has been returned as credit: in all, and on frames.
    credited: u64,
    credited_by_frames: u64,
}

impl<C: Cells> Rings<C> {
    pub(crate) fn new(
        inbound: C,
        ours: Shape,
        outbound: C,
        theirs: Shape,
        checksums: bool,
    ) -> Self {
        Self {
            checksums,
            outbound,
            theirs,
            written: theirs.origin,
            freed: theirs.origin,
            freed_by_frames: theirs.origin,
            peer_congested: false,
            inbound,
            ours,
            longest_body: ours.max_body() as u16,
            read: ours.origin,
            credited: ours.origin,
            credited_by_frames: ours.origin,
        }
    }

    #[inline]
    pub(crate) fn theirs(&self) -> &Shape {
        &self.theirs
    }

    #[inline]
    pub(crate) fn ours(&self) -> &Shape {
        &self.ours
    }

    /// The position after the last frame that was pushed.
    #[inline]
    pub(crate) fn written(&self) -> u64 {
        self.written
    }

    /// Whether the peer's last frame says that it had read up to that position.
    pub(crate) fn peer_has_read(&self, position: u64) -> bool {
        self.freed_by_frames.wrapping_sub(position) as i64 >= 0
    }

    /// Whether the peer's unexpected queue is over its limit, so that it wants no eager messages.
    #[inline]
    pub(crate) fn peer_congested(&self) -> bool {
        self.peer_congested
    }

    /// Whether the peer's ring has this many free slots. Up to half a ring is sure to become free,
    /// once the peer has read what is there.
    #[inline]
    pub(crate) fn has_room(&mut self, slots: usize) -> bool {
        self.room() >= slots || {
            self.read_credit_record();
            self.room() >= slots
        }
    }

    #[inline]
    fn room(&self) -> usize {
        self.theirs.slots - self.written.wrapping_sub(self.freed) as usize
    }

    #[inline(never)]
    fn read_credit_record(&mut self) {
        let hash = self.inbound.load(CREDIT.start + 8, Acquire);
        let credit = self.inbound.load(CREDIT.start, Acquire);
        if hash == self.theirs.credit_hash(credit) {
            if self.checksums {
                from_device_barrier();
            }
            self.accept_credit(self.theirs.origin.wrapping_add(credit >> 1), credit & 1 == 1);
        }
    }

    /// Credit comes on frames and in the record, so this value may be out of date.
    #[inline]
    fn accept_credit(&mut self, freed: u64, congested: bool) {
        if self.written.wrapping_sub(freed) <= self.written.wrapping_sub(self.freed) {
            (self.freed, self.peer_congested) = (freed, congested);
        }
    }

    /// Writes a frame, for which there must be room, and returns the bytes that it covers.
    #[inline(always)]
    pub(crate) fn push(
        &mut self,
        head: &Head,
        congested: bool,
        body: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Range<usize> {
        let (at, body_at) = (self.theirs.offset(self.written), head.kind.body_at());
        let (end, slots) = (at + body_at + body, (body_at + body).div_ceil(SLOT));
        debug_assert!(slots <= self.room() && body <= self.theirs.max_body());
        let credit = self.read.wrapping_sub(self.credited_by_frames).min(u64::from(u32::MAX >> 1));
        self.credited_by_frames = self.credited_by_frames.wrapping_add(credit);
        if self.credited_by_frames == self.read {
            self.credited = self.read;
        }
        let header = Header {
            body: body as u16,
            kind: head.kind as u8,
            lap: self.theirs.lap(self.written),
            credit: (credit as u32) << 1 | u32::from(congested),
            context: head.context,
            tag: head.tag,
            signature: head.signature,
        };
        let bytes = self.outbound.write(at + DOORBELL..end);
        fill(&mut bytes[body_at - DOORBELL..]);
        bytes[..size_of::<Header>()].copy_from_slice(bytes_of(&header));
        if head.kind != Kind::Tiny {
            bytes[PARAMS_AT - DOORBELL..][..size_of::<Params>()]
                .copy_from_slice(bytes_of(&head.params));
        }
        let doorbell = self.theirs.doorbell(self.written);
        let doorbell = if self.checksums { checksum(bytes, doorbell) } else { doorbell };
        pause_point();
        self.outbound.store(at, doorbell, Release);
        pause_point();
        self.written = self.written.wrapping_add(slots as u64);
        self.prefetch_slots(slots);
        at..end
    }

    /// Takes coming slots out of the peer's cache, so that a stream's stores need not wait for them
    /// one by one. A reader that is close behind prefetches some back, so the nearest are taken
    /// again, but not the very next, which it may be polling.
    #[inline(always)]
    fn prefetch_slots(&self, just_written: usize) {
        let next = self.theirs.offset(self.written);
        for slot in 1..=PREFETCH_NEAR {
            self.outbound.prefetch_to_write(next + slot * SLOT);
        }
        if just_written < PREFETCH_FAR {
            let far = self.theirs.offset(self.written.wrapping_add(PREFETCH_FAR as u64));
            for slot in 1..just_written + 1 {
                self.outbound.prefetch_to_write(far.wrapping_sub(slot * SLOT));
            }
        }
    }

    /// Whether all of the next frame is there.
    #[inline(always)]
    pub(crate) fn has_frame(&mut self) -> bool {
        let at = self.ours.offset(self.read);
        let doorbell = self.inbound.load(at, Acquire);
        // A body's first line then comes together with its doorbell, not after it.
        self.inbound.prefetch(at + SLOT);
        if self.checksums {
            self.has_valid_checksum(at, doorbell)
        } else {
            doorbell == self.ours.doorbell(self.read)
        }
    }

    /// The frame that `has_frame` has found.
    #[inline(always)]
    pub(crate) fn frame(&self) -> Frame {
        let at = self.ours.offset(self.read);
        let Header { body, kind, credit, context, tag, signature, .. } = self.header(at);
        // A negative tag would pass for a wildcard.
        let (kind, body) = if tag < 0 || body > self.longest_body {
            std::hint::cold_path();
            (Kind::Corrupt, 0)
        } else {
            (Kind::from_byte(kind), body)
        };
        let len = kind.body_at() + usize::from(body);
        self.inbound.prefetch(at + len.next_multiple_of(SLOT));
        Frame { kind, context, tag, signature, credit, at, len }
    }

    /// Not for a tiny frame.
    #[inline]
    pub(crate) fn params(&self, frame: Frame) -> Params {
        let at = frame.at + PARAMS_AT;
        pod_read_unaligned(self.inbound.read(at..at + size_of::<Params>()))
    }

    /// The length of the eager message that this frame begins, if it does.
    #[inline(always)]
    pub(crate) fn eager_length(&self, frame: Frame) -> Option<usize> {
        match frame.kind {
            Kind::Tiny => Some(frame.len - PARAMS_AT),
            Kind::Eager => Some(self.params(frame).bytes),
            _ => None,
        }
    }

    #[inline]
    fn header(&self, at: usize) -> Header {
        pod_read_unaligned(self.inbound.read(at + DOORBELL..at + PARAMS_AT))
    }

    /// Whether the doorbell matches the checksum of the next frame. An adapter may still be writing
    /// the frame, so it is checked, and later read, in a copy.
    #[inline(never)]
    fn has_valid_checksum(&mut self, at: usize, doorbell: u64) -> bool {
        self.inbound.snapshot(at + DOORBELL..at + PARAMS_AT);
        let header = self.header(at);
        let unwritten = doorbell == 0 && header.kind == 0;
        if unwritten || header.lap != self.ours.lap(self.read) || header.body > self.longest_body {
            return false;
        }
        let (kind, body) = (Kind::from_byte(header.kind), usize::from(header.body));
        let frame = at + DOORBELL..at + kind.body_at() + body;
        // A corrupt frame is read as one with parameters, whatever its length.
        self.inbound.snapshot(frame.start..frame.end.max(at + SLOT));
        // The checksum proves the frame, but not the earlier writes that the frame may announce.
        from_device_barrier();
        checksum(self.inbound.read(frame), self.ours.doorbell(self.read)) == doorbell
    }

    #[inline]
    pub(crate) fn body(&self, frame: Frame) -> &[u8] {
        self.inbound.read(frame.at + frame.kind.body_at()..frame.at + frame.len)
    }

    #[inline(always)]
    pub(crate) fn release(&mut self, frame: Frame) {
        pause_point();
        self.read = self.read.wrapping_add(frame.len.div_ceil(SLOT) as u64);
        self.freed_by_frames = self.freed_by_frames.wrapping_add((frame.credit >> 1).into());
        self.accept_credit(self.freed_by_frames, frame.credit & 1 == 1);
    }

    /// Whether so much credit is owed that it should not wait for our next frame.
    #[inline]
    pub(crate) fn owes_credit(&self) -> bool {
        self.read.wrapping_sub(self.credited) as usize >= self.ours.slots.div_ceil(4)
    }

    pub(crate) fn write_credit_record(&mut self, congested: bool) {
        let credit = self.read.wrapping_sub(self.ours.origin) << 1 | u64::from(congested);
        self.outbound.store(CREDIT.start, credit, Release);
        pause_point();
        self.outbound.store(CREDIT.start + 8, self.ours.credit_hash(credit), Release);
        self.credited = self.read;
    }
}

#[inline(never)]
fn checksum(bytes: &[u8], seed: u64) -> u64 {
    XxHash3_64::oneshot_with_seed(seed, bytes)
}
