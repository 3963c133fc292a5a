//! Packing by hand. The packed form is the message's bytes, with no header.
#![allow(unsafe_code)]

use super::Type;
use super::predefined::MPI_PACKED;
use crate::abi::*;
use crate::comm::Comm;
use crate::error::{Result, fail};

/// Takes room for so many `bytes` at `position` in a packed buffer, and gives its address.
pub(super) fn advance<C>(packed: Buffer, size: C, position: Out<C>, bytes: usize) -> Result<*mut u8>
where
    C: Integer + TryFrom<usize> + From<i16>,
{
    let size = size.count()?;
    let start = position.get().unsigned(MPI_ERR_ARG, "position")?;
    let end = start.saturating_add(bytes);
    if end > size {
        return fail!(
            MPI_ERR_TRUNCATE,
            "the data ends at byte {end} of a packed buffer of {size}; size it with MPI_Pack_size"
        );
    }
    let base = MPI_PACKED.get()?.base(packed, bytes)?;
    position.set(narrow(end));
    Ok(base.wrapping_add(start))
}

export_counted!(
    fn MPI_Pack(
        inbuf: Buffer,
        incount: Count,
        datatype: Handle<Type>,
        outbuf: BufferMut,
        outsize: Count,
        position: Out<Count>,
        comm: Handle<Comm>,
    ) -> Result {
        comm.get()?;
        let data = datatype.buffer(inbuf, incount.count()?)?;
        let packed = advance(outbuf, outsize, position, data.len())?;
        // SAFETY: both buffers are valid for the call, and the packed one has the room.
        unsafe { data.pack(0, packed, data.len()) };
        Ok(())
    }

    fn MPI_Unpack(
        inbuf: Buffer,
        insize: Count,
        position: Out<Count>,
        outbuf: BufferMut,
        outcount: Count,
        datatype: Handle<Type>,
        comm: Handle<Comm>,
    ) -> Result {
        comm.get()?;
        let data = datatype.buffer(outbuf, outcount.count()?)?;
        let packed = advance(inbuf, insize, position, data.len())?;
        // SAFETY: both buffers are valid for the call, and the packed one has the bytes.
        unsafe { data.unpack(0, packed, data.len()) };
        Ok(())
    }

    fn MPI_Pack_size(
        incount: Count,
        datatype: Handle<Type>,
        comm: Handle<Comm>,
        size: Out<Count>,
    ) -> Result {
        comm.get()?;
        let count = incount.count()?;
        size.give(narrow(count.saturating_mul(datatype.of_items(count)?.size())))
    }
);
