//! Packing by hand. The packed form is the message's bytes, with no header.
#![allow(unsafe_code)]

use ringbell_typecache::RawBuffer;

use super::Type;
use super::predefined::MPI_PACKED;
use crate::abi::*;
use crate::comm::Comm;
use crate::error::{Result, fail};

/// Takes room for `data` at `position` in a packed buffer, and gives its address.
fn advance<C>(packed: Buffer, size: C, position: Out<C>, data: &RawBuffer) -> Result<*mut u8>
where
    C: Integer + TryFrom<usize> + From<c_int>,
{
    let size = size.count()?;
    let start = position.get().unsigned(MPI_ERR_ARG, "position")?;
    let end = start.saturating_add(data.len());
    if end > size {
        return fail!(
            MPI_ERR_TRUNCATE,
            "the data ends at byte {end} of a packed buffer of {size}; size it with MPI_Pack_size"
        );
    }
    let base = MPI_PACKED.get()?.base(packed, data.len())?;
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
        let packed = advance(outbuf, outsize, position, &data)?;
        // SAFETY: the program lends both buffers, and the packed one has the room.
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
        let packed = advance(inbuf, insize, position, &data)?;
        // SAFETY: the program lends both buffers, and the packed one has the bytes.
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
        size.set(narrow(incount.count()?.saturating_mul(datatype.get()?.size())));
        Ok(())
    }
);
