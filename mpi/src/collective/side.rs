//! The sending or the receiving side of a collective: its arguments, checked and kept for the call.

use ringbell_collectives::{Blocks, Data, RootedPart};
use ringbell_typecache::Datatype;
use smallvec::SmallVec;

use crate::abi::*;
use crate::datatype::{MPI_BYTE, Type};
use crate::error::Result;

pub(super) type List<T> = SmallVec<[T; 16]>;

/// None for `MPI_IN_PLACE`, beside which the other arguments mean nothing.
#[inline]
pub(super) fn unless_in_place<T>(
    address: Buffer,
    side: impl FnOnce() -> Result<T>,
) -> Result<Option<T>> {
    (address != MPI_IN_PLACE).then(side).transpose()
}

/// A rank's own block in a gather or a scatter, if it has one that is not in place.
#[inline]
pub(super) fn own_block(
    part: RootedPart,
    address: Buffer,
    side: impl FnOnce() -> Result<Even>,
) -> Result<Option<Even>> {
    if part.has_block { unless_in_place(address, side) } else { Ok(None) }
}

/// One block, or as many equal ones as there are ranks.
pub(super) struct Even {
    base: *mut u8,
    count: usize,
    datatype: Ref<Type>,
}

impl Even {
    #[inline]
    pub(super) fn new(
        address: Buffer,
        count: impl Integer,
        datatype: Handle<Type>,
    ) -> Result<Self> {
        Self::among(1, address, count, datatype)
    }

    /// With no peers, there need be no buffer.
    #[inline]
    pub(super) fn among(
        peers: usize,
        address: Buffer,
        count: impl Integer,
        datatype: Handle<Type>,
    ) -> Result<Self> {
        let count = count.count()?;
        let datatype = datatype.committed(count)?;
        let base = datatype.base(address, count.min(peers))?;
        Ok(Self { base, count, datatype })
    }

    #[inline]
    pub(super) fn data(&self) -> Data<'_> {
        Data { base: self.base, count: self.count, datatype: &self.datatype }
    }

    #[inline]
    pub(super) fn blocks(&self) -> Blocks<'_> {
        Blocks::Even(self.data())
    }
}

/// Blocks with their own counts and displacements.
pub(super) struct Uneven {
    base: *mut u8,
    counts: List<usize>,
    displacements: List<isize>,
    datatypes: Datatypes,
}

enum Datatypes {
    One(Ref<Type>),
    Each(Vec<Datatype>),
}

impl Uneven {
    /// For the `v` forms.
    pub(super) fn varying(
        blocks: usize,
        address: Buffer,
        counts: Array<impl Integer>,
        displacements: Array<impl Integer>,
        datatype: Handle<Type>,
    ) -> Result<Self> {
        let counts: List<_> = counts.map(blocks, Integer::count)?;
        let most = counts.iter().copied().max().unwrap_or(0);
        let datatype = datatype.committed(most)?;
        Ok(Self {
            base: datatype.base(address, most)?,
            displacements: displacements.map(blocks, |at| Ok(at.signed()))?,
            datatypes: Datatypes::One(datatype),
            counts,
        })
    }

    /// For the `w` forms.
    pub(super) fn typed(
        blocks: usize,
        address: Buffer,
        counts: Array<impl Integer>,
        displacements: Array<impl Integer>,
        datatypes: Array<Handle<Type>>,
    ) -> Result<Self> {
        let counts: List<_> = counts.map(blocks, Integer::count)?;
        let displacements: List<_> = displacements.map(blocks, |at| Ok(at.signed()))?;
        let layout = |(block, datatype): (usize, &Handle<Type>)| {
            // Programs leave the types of empty blocks unset.
            let datatype = if counts[block] == 0 { MPI_BYTE } else { *datatype };
            let datatype = datatype.committed(counts[block])?;
            datatype.base(address.wrapping_byte_offset(displacements[block]), counts[block])?;
            Ok(Datatype::clone(&datatype))
        };
        let layouts = datatypes.slice(blocks)?.iter().enumerate().map(layout);
        Ok(Self {
            base: address.cast_mut().cast(),
            datatypes: Datatypes::Each(layouts.collect::<Result<_>>()?),
            counts,
            displacements,
        })
    }

    pub(super) fn blocks(&self) -> Blocks<'_> {
        let (base, counts, displacements) = (self.base, &*self.counts, &*self.displacements);
        match &self.datatypes {
            Datatypes::One(datatype) => Blocks::Varying { base, counts, displacements, datatype },
            Datatypes::Each(datatypes) => Blocks::Typed { base, counts, displacements, datatypes },
        }
    }
}
