//! The choice between plain and non-temporal (streaming) stores for filling a peer's ring.
//!
//! Between cores that share a cache, plain stores are the faster. Between cores that do not, every
//! line has first to be fetched from the reader, and stores that go straight to memory take half the
//! time. The topology cannot be looked up, since a virtual machine's cores move. So now and then a
//! frame is timed each way.
#![allow(unsafe_code)]

use std::sync::atomic::{Ordering, fence};
use std::time::Instant;

use crate::memory::BufferRef;

/// Below this, the fence behind streaming stores costs more than they can save.
pub(in crate::link) const SHORTEST_STREAMED: usize = 2 << 10;
const SIZE_CLASSES: usize = 4;
const FRAMES_PER_TRIAL: u8 = 128;
/// How far ahead of a plain store its line is fetched.
#[cfg(target_arch = "x86_64")]
const PREFETCH: usize = 2 << 10;

#[derive(Clone, Copy, Default)]
struct Record {
    frames: u8,
    /// Nanoseconds per KiB, by plain and by streaming stores.
    costs: [u32; 2],
}

impl Record {
    /// The reader also pays for streaming, so that must be clearly better for the writer. Where it pays,
    /// plain stores take over twice as long.
    fn favours_streaming(&self) -> bool {
        self.costs[1] + self.costs[1] / 2 < self.costs[0]
    }

    fn note(&mut self, streamed: bool, sample: u32) {
        let cost = &mut self.costs[usize::from(streamed)];
        // A frame can be slow by accident, through a page fault or an interrupt, but never fast.
        *cost = match *cost {
            0 => sample,
            old if sample < old / 2 => sample,
            old => (3 * old + sample.min(2 * old)) / 4,
        };
    }
}

#[derive(Default)]
pub(in crate::link) struct Stores {
    /// By the power of two of a frame's length.
    records: [Record; SIZE_CLASSES],
    packed: Vec<u8>,
}

impl Stores {
    /// Packs a part of the buffer into the body of a frame.
    pub(in crate::link) fn fill(&mut self, body: &mut [u8], buffer: BufferRef, at: usize) {
        let class = ((body.len() / SHORTEST_STREAMED).ilog2() as usize).min(SIZE_CLASSES - 1);
        let record = &mut self.records[class];
        record.frames = (record.frames + 1) % FRAMES_PER_TRIAL;
        let on_trial = record.frames.is_multiple_of(FRAMES_PER_TRIAL / 2);
        let streamed = if on_trial { record.frames == 0 } else { record.favours_streaming() };
        let start = on_trial.then(fenced_now);
        if let Some(bytes) = buffer.bytes() {
            let bytes = &bytes[at..at + body.len()];
            if streamed { stream(body, bytes) } else { store(body, bytes) }
        } else if !streamed {
            buffer.pack(at, body);
        } else {
            self.packed.resize(self.packed.len().max(body.len()), 0);
            let packed = &mut self.packed[..body.len()];
            buffer.pack(at, packed);
            stream(body, packed);
        }
        if let Some(start) = start {
            let nanoseconds = (fenced_now() - start).as_nanos().min(1 << 24) as usize;
            record.note(streamed, (nanoseconds * 1024 / body.len()) as u32);
        }
    }
}

/// The time at which all earlier stores are done.
fn fenced_now() -> Instant {
    fence(Ordering::SeqCst);
    Instant::now()
}

/// A `memcpy` that fetches its target's lines early. They are in the reader's cache, and the string
/// instructions of the usual one fetch few at a time.
fn store(to: &mut [u8], from: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    if std::arch::is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has the feature.
        return unsafe { store_with_avx2(to, from) };
    }
    to.copy_from_slice(from);
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn store_with_avx2(to: &mut [u8], from: &[u8]) {
    let ((lines, tail), (sources, rest)) = (to.as_chunks_mut::<64>(), from.as_chunks::<64>());
    for (line, source) in lines.iter_mut().zip(sources) {
        let ahead = line.as_ptr().wrapping_add(PREFETCH);
        // SAFETY: a hint, which any address can take.
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) ahead, options(nostack, readonly, preserves_flags));
        }
        *line = *source;
    }
    tail.copy_from_slice(rest);
}

#[cfg(target_arch = "x86_64")]
fn stream(to: &mut [u8], from: &[u8]) {
    use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};
    assert!(to.as_ptr().cast::<__m128i>().is_aligned());
    let ((lines, tail), (sources, rest)) = (to.as_chunks_mut::<64>(), from.as_chunks::<64>());
    tail.copy_from_slice(rest);
    for (line, source) in lines.iter_mut().zip(sources) {
        let (line, source) =
            (line.as_mut_ptr().cast::<__m128i>(), source.as_ptr().cast::<__m128i>());
        // SAFETY: both hold four vectors, `line` is aligned, and the fence below follows.
        (0..4).for_each(|part| unsafe {
            _mm_stream_si128(line.add(part), _mm_loadu_si128(source.add(part)))
        });
    }
    // SAFETY: every x86-64 has it. Without it, these stores could pass the doorbell's.
    unsafe { _mm_sfence() };
}

#[cfg(not(target_arch = "x86_64"))]
fn stream(to: &mut [u8], from: &[u8]) {
    to.copy_from_slice(from);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_choice_follows_the_costs_and_not_an_accident() {
        let mut record = Record::default();
        let mut after = |trials: &[[u32; 2]]| {
            for &[plain, streamed] in trials {
                record.note(false, plain);
                record.note(true, streamed);
            }
            record.favours_streaming()
        };
        assert!(!after(&[[9000, 100], [50, 100]]));
        assert!(!after(&[[1_000_000, 100]]));
        assert!(after(&[[250, 100]; 6]));
        assert!(!after(&[[50, 100]]));
    }
}
