//! Memory that is exposed to peers, and the check of every access that the processor makes for them.
#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr::with_exposed_provenance_mut;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use ringbell_typecache::RawBuffer;

use super::{BufferRef, Region, RegistrationCache, RemoteKey};
use crate::verbs::{Access, Atomic};

pub(crate) struct ExposedMemory {
    /// None with no RDMA device, or if that has refused.
    registration: Option<Region>,
    pub(crate) span: Range<usize>,
    pub(crate) is_writable: bool,
}

impl ExposedMemory {
    /// # Safety
    /// The span stays valid until the result is dropped. Nothing changes it unless `is_writable`;
    /// and then this process touches it only under the engine's lock, and through no reference.
    pub(crate) unsafe fn new(
        span: Range<usize>,
        is_writable: bool,
        cache: Option<&RegistrationCache>,
    ) -> Self {
        let access = if is_writable { Access::Ring } else { Access::Send };
        // SAFETY: passed on to the caller.
        let registration = cache.and_then(|cache| unsafe { cache.expose(span.clone(), access) });
        Self { registration, span, is_writable }
    }

    pub(crate) fn remote_key(&self) -> Option<RemoteKey> {
        self.registration.as_ref().map(Region::remote_key)
    }

    /// The buffer, if it lies in this memory and may be used that way. Keep `self` until the
    /// buffer's request is done.
    pub(crate) fn part<'a>(&self, buffer: &'a RawBuffer, writes: bool) -> Option<BufferRef<'a>> {
        let span = buffer.span(0..buffer.len());
        let is_inside = self.span.start <= span.start && span.end <= self.span.end;
        // SAFETY: every byte of the buffer is in the span.
        (is_inside && (self.is_writable || !writes)).then(|| unsafe { BufferRef::new(buffer) })
    }

    /// Returns the word's old value. None unless the buffer is one aligned, writable word.
    pub(crate) fn update(&self, word: &RawBuffer, atomic: Atomic) -> Option<u64> {
        let address = self.part(word, true)?.as_contiguous()?.addr();
        if word.len() != size_of::<u64>() || !address.is_multiple_of(size_of::<u64>()) {
            return None;
        }
        // SAFETY: it is aligned and writable, and the engine's lock excludes plain accesses.
        let word = unsafe { AtomicU64::from_ptr(with_exposed_provenance_mut(address)) };
        Some(match atomic {
            Atomic::FetchAdd(addend) => word.fetch_add(addend, SeqCst),
            Atomic::CompareSwap { expected, new } => {
                word.compare_exchange(expected, new, SeqCst, SeqCst).unwrap_or_else(|old| old)
            }
        })
    }
}
