//! Memory that shows whether it was touched outside its buffer, or after its request.

use ringbell_typecache::{Datatype, Element, RawBuffer};

use crate::memory::Consumer;

const BLANK: u8 = 0xEE;
const GUARD: usize = 64;

/// One run, or two with a gap, between guards.
pub(super) struct Guarded {
    pub(super) memory: Vec<u8>,
    pub(super) raw: RawBuffer,
}

pub(super) fn layout(start: *mut u8, len: usize, split: bool) -> RawBuffer {
    if !split {
        return RawBuffer::contiguous(start, len);
    }
    let halves =
        Datatype::vector(2, len / 2, (len / 2 + GUARD) as isize, &Datatype::of(Element::Byte));
    RawBuffer::new(start, 1, &halves.expect("it is small")).expect("it is small")
}

impl Guarded {
    pub(super) fn new(len: usize, split: bool) -> Self {
        let mut memory = vec![BLANK; len + 3 * GUARD];
        let raw = layout(memory.as_mut_ptr().wrapping_add(GUARD), len, split);
        Self { memory, raw }
    }

    /// Checks that nothing else was written, and makes the buffer blank again.
    pub(super) fn wipe(&mut self) {
        let start = self.memory.as_ptr().addr();
        for piece in self.raw.pieces(0..self.raw.len()) {
            self.memory[piece.address - start..][..piece.len].fill(BLANK);
        }
        self.assert_blank();
    }

    pub(super) fn assert_blank(&self) {
        assert!(self.memory == vec![BLANK; self.memory.len()], "a write went astray");
    }
}

/// Checks what a reduction relies on.
pub(super) struct Reduction {
    pub(super) capacity: usize,
    pub(super) next: usize,
}

impl Consumer for Reduction {
    fn consume(&mut self, at: usize, bytes: &[u8]) {
        assert!(at == self.next && at.is_multiple_of(64) && at + bytes.len() <= self.capacity);
        self.next += bytes.len();
    }
}
