//! A ring of registered memory, for the chunks of transfers that are copied.
#![allow(unsafe_code)]

use std::ops::Range;

use crate::memory::{Mapping, Region, RegistrationCache};
use crate::verbs::Access;

pub(super) struct Bounce {
    /// Dropped first.
    pub(super) region: Region,
    mapping: Mapping,
    /// Positions count bytes from the start, and never wrap.
    used: Range<usize>,
}

impl Bounce {
    pub(super) fn new(cache: &RegistrationCache, bytes: usize) -> Option<Self> {
        let mapping = Mapping::private(bytes).ok()?;
        // SAFETY: `Bounce` drops the region before the mapping.
        let region = unsafe { cache.register(mapping.span(), Access::Local, 4) }?;
        Some(Self { region, mapping, used: 0..0 })
    }

    /// Returns the position of that many contiguous bytes, if they are free.
    pub(super) fn reserve(&mut self, bytes: usize) -> Option<usize> {
        let (mut start, len) = (self.used.end.next_multiple_of(16), self.mapping.len());
        if start % len + bytes > len {
            start = start.next_multiple_of(len);
        }
        (start + bytes <= self.used.start + len).then(|| {
            self.used.end = start + bytes;
            start
        })
    }

    /// Frees all bytes before this position.
    pub(super) fn release(&mut self, end: usize) {
        self.used.start = end;
    }

    pub(super) fn at(&self, position: usize) -> *mut u8 {
        self.mapping.as_ptr().wrapping_add(position % self.mapping.len())
    }

    /// Reserved bytes that no device is using.
    pub(super) fn bytes(&mut self, position: usize, len: usize) -> &mut [u8] {
        assert!(position % self.mapping.len() + len <= self.mapping.len());
        // SAFETY: they lie within the mapping.
        unsafe { std::slice::from_raw_parts_mut(self.at(position), len) }
    }
}
