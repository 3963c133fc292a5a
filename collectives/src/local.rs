//! A reduction of two arrays of one rank.

#![allow(unsafe_code)]

use crate::{Operands, Reducer, Result, execute::Function};
use ringbell_typecache::RawBuffer;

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
