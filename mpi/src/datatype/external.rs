//! `external32`: packing in it, and how a datatype lies in a file of it.
#![allow(unsafe_code)]

use ringbell_typecache::{Constructor, Datatype, Element, External32};

use super::pack::advance;
use super::predefined::{MPI_LONG, MPI_LONG_INT, MPI_UNSIGNED_LONG};
use super::{Origin, Type, distributed};
use crate::abi::*;
use crate::error::{Result, fail};

/// The numbers of one copy of a datatype. Only its handles tell a `long` from an `int64_t`.
pub(crate) fn sequence(datatype: &Ref<Type>) -> External32 {
    if let (true, Some(element)) = (datatype.parts.is_empty(), datatype.as_predefined()) {
        let is_long = [MPI_LONG, MPI_LONG_INT, MPI_UNSIGNED_LONG].contains(&datatype.handle());
        return External32::of(element, is_long);
    }
    let copies = |index: usize, part: &Type| match datatype.constructor() {
        Constructor::Structure { blocks, .. } => blocks[index],
        _ => datatype.size() / part.size(),
    };
    let parts = datatype.parts.iter().enumerate().filter(|(_, part)| part.size() > 0);
    External32::of_parts(parts.map(|(index, part)| (copies(index, part), sequence(part))))
}

/// How a datatype lies in a file: its elements have their external sizes and no alignment.
/// Displacements that count elements follow those sizes, and those that count bytes stay.
pub(crate) fn layout(datatype: &Ref<Type>) -> Result<Datatype> {
    if datatype.as_predefined().is_some() {
        return Ok(Datatype::contiguous(sequence(datatype).size(), &Element::Byte.into())?);
    }
    let parts = datatype.parts.iter().map(layout).collect::<Result<Vec<_>>>()?;
    match &datatype.origin {
        Origin::Layout { .. } => Ok(datatype.with_parts(&parts)?),
        Origin::Stored(contents) => distributed::rebuild(contents, &parts[0]),
    }
}

/// Checks the arguments. Gives the datatype's sequence, and the packed size of `count` items.
fn check(
    datarep: Text,
    count: impl Integer,
    datatype: Handle<Type>,
) -> Result<(External32, usize)> {
    if datarep.bytes()? != b"external32" {
        return fail!(MPI_ERR_UNSUPPORTED_DATAREP, "pass \"external32\" as the representation");
    }
    let count = count.count()?;
    let sequence = sequence(&datatype.of_items(count)?);
    let bytes = count.saturating_mul(sequence.size());
    Ok((sequence, bytes))
}

export_counted!(
    fn MPI_Pack_external(
        datarep: Text,
        inbuf: Buffer,
        incount: Count,
        datatype: Handle<Type>,
        outbuf: BufferMut,
        outsize: Extent,
        position: Out<Extent>,
    ) -> Result {
        let (sequence, bytes) = check(datarep, incount, datatype)?;
        let data = datatype.buffer(inbuf, incount.count()?)?;
        let packed = advance(outbuf, outsize, position, bytes)?;
        // SAFETY: both buffers are valid for the call, and the packed one has the room.
        unsafe { sequence.pack(&data, packed) };
        Ok(())
    }

    fn MPI_Unpack_external(
        datarep: Text,
        inbuf: Buffer,
        insize: Extent,
        position: Out<Extent>,
        outbuf: BufferMut,
        outcount: Count,
        datatype: Handle<Type>,
    ) -> Result {
        let (sequence, bytes) = check(datarep, outcount, datatype)?;
        let data = datatype.buffer(outbuf, outcount.count()?)?;
        let packed = advance(inbuf, insize, position, bytes)?;
        if bytes > 0 {
            // SAFETY: both buffers are valid for the call, and the packed one has the bytes.
            unsafe { sequence.unpack(std::slice::from_raw_parts(packed, bytes), &data) };
        }
        Ok(())
    }

    fn MPI_Pack_external_size(
        datarep: Text,
        incount: Count,
        datatype: Handle<Type>,
        size: Out<Extent>,
    ) -> Result {
        size.give(narrow(check(datarep, incount, datatype)?.1))
    }
);
