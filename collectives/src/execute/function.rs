//! The function of a reduction: a built-in kernel, or the user's.

use super::Bytes;
use crate::{Error, Operands, Reducer, Result, UserOp};
use ringbell_typecache::{Datatype, Element, Kernel, Op};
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
    pub(super) user: Option<(UserOp, usize, Datatype)>,
    /// Copies of the operands in the user's layout, where the packed streams cannot serve.
    pub(super) operands: [Bytes; 2],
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
                    self.last = Some((op, element, op.kernel(element)?));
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
}

/// The displacements that a user's function may touch: it copies whole items, padding and all.
pub(super) fn whole_items(datatype: &Datatype, count: usize) -> Result<Range<isize>> {
    let (data, first) = (datatype.reach(count)?, datatype.lower_bound());
    let extents =
        isize::try_from(count).ok().and_then(|count| count.checked_mul(datatype.extent()));
    let last = extents.and_then(|bytes| first.checked_add(bytes)).ok_or_else(Error::overflow)?;
    Ok(data.start.min(first).min(last)..data.end.max(first).max(last))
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
