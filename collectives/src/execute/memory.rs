//! All that the executor does to a call's memory itself: packing, copying and reducing.
#![allow(unsafe_code)]

use super::{
    Binding, Bytes,
    function::{Function, whole_items},
    stream::Stream,
};
use crate::{Operands, Reducer, Result, schedule::Span};
use ringbell_transport::Consumer;
use ringbell_typecache::{Kernel, RawBuffer};

/// Each method needs the call's memory to be valid, and free of other users.
impl Binding {
    pub unsafe fn copy(&self, from: Span, into: Span) {
        // SAFETY: the caller's promise; `bind` checked that the lengths are equal.
        unsafe { self.buffer(into).copy_from(&self.buffer(from), self.len(from)) };
    }

    pub unsafe fn transpose(&self, from: Span, into: Span, rows: usize) {
        let units = from.units().len();
        let (bytes, columns) = (self.len(from) / units, units / rows);
        let (from, into) = (self.start(from), self.start(into));
        for (column, row) in (0..columns).flat_map(|it| (0..rows).map(move |row| (it, row))) {
            let [source, target] = [row * columns + column, column * rows + row];
            // SAFETY: the caller's promise; the spans are disjoint, and hold as many equal units.
            unsafe {
                from.add(source * bytes).copy_to_nonoverlapping(into.add(target * bytes), bytes)
            };
        }
    }

    pub unsafe fn reduce(&mut self, into: Span, left: *const u8, right: *const u8) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.function.apply(self.start(into), left, right, self.len(into)) }
    }

    /// Packs the staged data that the collective reads.
    #[inline(always)]
    pub unsafe fn begin(&self) {
        let pack = |stream: &Stream| {
            for (block, place) in stream.staged_blocks() {
                // SAFETY: the caller's promise; and the stage holds all blocks.
                unsafe { block.pack(0, place, block.len()) };
            }
        };
        pack(&self.input);
        if self.reads_output {
            pack(&self.output);
        }
    }

    /// Divides an average, and unpacks a staged output.
    #[inline(always)]
    pub unsafe fn finish(&self) {
        let Stream { start, len, .. } = self.output;
        if !self.writes_output || len == 0 {
            return;
        }
        // SAFETY: the caller's promise; and the stage holds all blocks.
        unsafe {
            if let Some(kernel) = self.function.kernel.filter(|kernel| kernel.needs_finish()) {
                kernel.finish(start, len / kernel.stride(), self.contributors);
            }
            for (block, place) in self.output.staged_blocks() {
                block.unpack(0, place, block.len());
            }
        }
    }
}

impl Function {
    /// Sets `out = left op right`.
    ///
    /// # Safety
    /// Each stream must be valid for `bytes`. `out` is one of the others, or disjoint from both.
    unsafe fn apply(
        &mut self,
        out: *mut u8,
        left: *const u8,
        right: *const u8,
        bytes: usize,
    ) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        let count = bytes / self.item_bytes();
        if let Some(kernel) = self.kernel {
            // SAFETY: the caller's promise.
            unsafe { kernel.apply(out, left, right, count) };
        }
        let Some((op, token, datatype)) = &self.user else {
            return Ok(());
        };
        let call = |left: *const u8, inout: *mut u8| op.call(left, inout, count, *token);
        if datatype.is_dense() && left != out {
            // SAFETY: the caller's promise.
            unsafe { out.copy_from(right, if right == out { 0 } else { bytes }) };
            return call(left, out);
        }
        let reach = whole_items(datatype, count)?;
        let low = reach.start & !(Bytes::ALIGNMENT as isize - 1);
        let mut lay_out = |operand: usize, stream: *const u8| -> Result<_> {
            let base =
                self.operands[operand].reserve(reach.end.abs_diff(low)).wrapping_offset(-low);
            let buffer = RawBuffer::new(base, count, datatype)?;
            // SAFETY: the layout lies within what was just reserved.
            unsafe { buffer.unpack(0, stream, bytes) };
            Ok((base, buffer))
        };
        let left = if datatype.is_dense() { left } else { lay_out(0, left)?.0 };
        let (inout, result) = lay_out(1, right)?;
        call(left, inout)?;
        // SAFETY: as above, and the caller's promise.
        unsafe { result.pack(0, out, bytes) };
        Ok(())
    }
}

/// Reduces a message as it arrives, with no copy. Kernels commute to the bit, so either operand may
/// come first.
pub(super) struct Combiner {
    pub kernel: Kernel,
    pub with: *const u8,
    pub into: *mut u8,
}

impl Consumer for Combiner {
    fn consume(&mut self, at: usize, bytes: &[u8]) {
        let count = bytes.len() >> self.kernel.stride().trailing_zeros();
        // SAFETY: the transport delivers no more than the capacity, which is the length of both.
        unsafe { self.kernel.apply(self.into.add(at), self.with.add(at), bytes.as_ptr(), count) };
    }
}

impl Operands<'_> {
    /// Sets `recv[i] = send[i] op recv[i]`.
    ///
    /// # Safety
    /// The arrays are valid and disjoint.
    pub unsafe fn reduce_locally(&self) -> Result<()> {
        let left = self.send.unwrap_or(self.recv);
        let [send, recv] = [left.cast_mut(), self.recv]
            .map(|base| RawBuffer::new(base, self.count, self.datatype));
        let (send, recv) = (send?, recv?);
        if let Reducer::User { op, token } = self.op {
            if self.count > 0 {
                op.call(left, self.recv, self.count, token)?;
            }
            return Ok(());
        }
        let (mut function, bytes) = (Function::default(), recv.len());
        function.set(self)?;
        if let (Some(left), Some(right)) = (send.as_contiguous(), recv.as_contiguous()) {
            // SAFETY: the caller's promise.
            return unsafe { function.apply(right, left, right, bytes) };
        }
        let mut streams = [0, 1].map(|_| Vec::<u8>::with_capacity(bytes));
        let [left, right] = streams.each_mut().map(Vec::as_mut_ptr);
        // SAFETY: the caller's promise, and each stream has room for its array.
        unsafe {
            send.pack(0, left, bytes);
            recv.pack(0, right, bytes);
            function.apply(right, left, right, bytes)?;
            recv.unpack(0, right, bytes);
        }
        Ok(())
    }
}
