//! A reduction, built in or the user's, applied to packed streams.

use super::Bytes;
use crate::{Error, Operands, Reducer, Result, UserOp};
use ringbell_transport::Consumer;
use ringbell_typecache::{Datatype, Element, Kernel, Op, RawBuffer};
use std::{
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
};

/// The transport cuts arriving bytes at multiples of this.
const CUT_BYTES: usize = 64;

impl UserOp {
    /// A panic becomes an error: unwinding would free buffers that peers are still writing to.
    pub(crate) fn call(
        &self,
        left: *const u8,
        inout: *mut u8,
        count: usize,
        token: usize,
    ) -> Result<()> {
        catch_unwind(AssertUnwindSafe(|| (self.function)(left, inout, count, token)))
            .map_err(|_| Error::Reduction("the reduction's function panicked".into()))
    }
}

#[derive(Default)]
pub(crate) struct Function {
    pub kernel: Option<Kernel>,
    /// The last built-in reduction, since a program repeats one and looking it up is not free.
    last: Option<(Op, Element, Kernel)>,
    user: Option<(UserOp, usize, Datatype)>,
    /// The user's operands, where the streams cannot serve as they are.
    operands: [Bytes; 2],
}

impl Function {
    #[inline]
    pub fn clear(&mut self) {
        self.kernel = None;
        if self.user.is_some() {
            self.user = None;
            self.operands.iter_mut().for_each(Bytes::trim);
        }
    }

    #[inline(always)]
    pub fn set(&mut self, operands: &Operands) -> Result<()> {
        let datatype = operands.datatype;
        match (operands.op, datatype.element()) {
            (Reducer::Builtin(op), Some(element)) => {
                if self.last.is_none_or(|last| (last.0, last.1) != (op, element)) {
                    self.last = Some((op, element, op.packed_kernel(element)?));
                }
                self.kernel = self.last.map(|last| last.2);
            }
            (Reducer::Builtin(op), None) => {
                return Err(Error::Reduction(format!(
                    "{op} needs a datatype of one element type, which {datatype} is not; use a function of your own"
                )));
            }
            (Reducer::User { op, token }, _) => {
                self.user = Some((op.clone(), token, datatype.clone()))
            }
        }
        Ok(())
    }

    /// A stream may be cut only at multiples of this.
    pub fn item_bytes(&self) -> usize {
        match (&self.kernel, &self.user) {
            (Some(kernel), _) => kernel.stride(),
            (_, Some((.., datatype))) => datatype.size(),
            _ => 1,
        }
    }

    pub fn is_set(&self) -> bool {
        self.kernel.is_some() || self.user.is_some()
    }

    /// The kernel, if it can combine bytes as they arrive.
    pub fn streaming_kernel(&self) -> Option<Kernel> {
        self.kernel
            .filter(|kernel| kernel.stride().is_power_of_two() && kernel.stride() <= CUT_BYTES)
    }

    /// # Safety
    /// Each stream must be valid for `bytes`. `out` is one of the others, or disjoint from both.
    pub unsafe fn apply(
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

/// The displacements that a user's function may touch: it copies whole items, padding and all.
fn whole_items(datatype: &Datatype, count: usize) -> Result<Range<isize>> {
    let (data, first) = (datatype.reach(count)?, datatype.lower_bound());
    let extents =
        isize::try_from(count).ok().and_then(|count| count.checked_mul(datatype.extent()));
    let last = extents.and_then(|bytes| first.checked_add(bytes)).ok_or_else(Error::overflow)?;
    Ok(data.start.min(first).min(last)..data.end.max(first).max(last))
}

/// Combines a message straight out of the ring. Kernels commute to the bit, so order is no matter.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operands_have_room_for_the_padding_of_their_items() {
        let padded =
            |lower, extent| Datatype::resized(lower, extent, &Datatype::of(Element::F64)).unwrap();
        assert_eq!(whole_items(&padded(0, 128), 1).unwrap(), 0..128);
        assert_eq!(whole_items(&padded(-16, 128), 2).unwrap(), -16..240);
        assert_eq!(whole_items(&padded(0, 4), 2).unwrap(), 0..12);
    }
}
