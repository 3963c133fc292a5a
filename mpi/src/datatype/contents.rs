//! How a datatype was made: its envelope and contents.

use ringbell_typecache::{Constructor, Order};

use super::Type;
use super::construct::{MPI_ORDER_C, MPI_ORDER_FORTRAN};
use crate::abi::*;
use crate::error::{Result, fail};

constants! { c_int:
    MPI_COMBINER_NAMED = 101,
    MPI_COMBINER_DUP = 102,
    MPI_COMBINER_CONTIGUOUS = 103,
    MPI_COMBINER_VECTOR = 104,
    MPI_COMBINER_HVECTOR = 105,
    MPI_COMBINER_INDEXED = 106,
    MPI_COMBINER_HINDEXED = 107,
    MPI_COMBINER_INDEXED_BLOCK = 108,
    MPI_COMBINER_HINDEXED_BLOCK = 109,
    MPI_COMBINER_STRUCT = 110,
    MPI_COMBINER_SUBARRAY = 111,
    MPI_COMBINER_DARRAY = 112,
    MPI_COMBINER_F90_REAL = 113,
    MPI_COMBINER_F90_COMPLEX = 114,
    MPI_COMBINER_F90_INTEGER = 115,
    MPI_COMBINER_RESIZED = 116,
    MPI_COMBINER_VALUE_INDEX = 117,
}

/// Where a datatype's contents are found.
pub(super) enum Origin {
    /// In its layout. `large` if a `_c` function made it.
    Layout { large: bool },
    /// Here, for a constructor that layouts do not remember.
    Stored(Box<Contents>),
}

impl Origin {
    /// For a function whose counts are `C`s.
    pub(super) const fn of<C: Integer>() -> Self {
        Self::Layout { large: C::LARGE }
    }
}

/// A constructor's numbers, each list in the order of the arguments.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Contents {
    pub(super) combiner: c_int,
    /// Whether all counts and addresses go to `large_counts`.
    large: bool,
    pub(super) integers: Vec<c_int>,
    addresses: Vec<Aint>,
    pub(super) large_counts: Vec<LargeCount>,
}

/// The casts are exact, for each number returns to the type that it came in.
impl Contents {
    pub(super) fn new(combiner: c_int, large: bool) -> Self {
        Self { combiner, large, ..Self::default() }
    }

    pub(super) fn integers(mut self, numbers: &[c_int]) -> Self {
        self.integers.extend(numbers);
        self
    }

    pub(super) fn counts(self, counts: &[usize]) -> Self {
        self.offsets(bytemuck::cast_slice(counts))
    }

    fn offsets(mut self, offsets: &[isize]) -> Self {
        match self.large {
            true => self.large_counts.extend(offsets.iter().map(|&offset| offset as LargeCount)),
            false => self.integers.extend(offsets.iter().map(|&offset| offset as c_int)),
        }
        self
    }

    fn addresses(mut self, addresses: &[Aint]) -> Self {
        if self.large {
            return self.offsets(addresses);
        }
        self.addresses.extend(addresses);
        self
    }

    fn of(datatype: &Type) -> Self {
        use Constructor::*;
        let new = match datatype.origin {
            Origin::Layout { large } => move |combiner| Self::new(combiner, large),
            Origin::Stored(ref contents) => return Self::clone(contents),
        };
        match datatype.constructor() {
            Predefined(_) => new(MPI_COMBINER_NAMED),
            Dup => new(MPI_COMBINER_DUP),
            &Contiguous { count } => new(MPI_COMBINER_CONTIGUOUS).counts(&[count]),
            &Vector { count, block, stride } => {
                new(MPI_COMBINER_VECTOR).counts(&[count, block]).offsets(&[stride])
            }
            &Hvector { count, block, stride } => {
                new(MPI_COMBINER_HVECTOR).counts(&[count, block]).addresses(&[stride])
            }
            IndexedBlock { block, displacements: at } => {
                new(MPI_COMBINER_INDEXED_BLOCK).counts(&[at.len(), *block]).offsets(at)
            }
            HindexedBlock { block, displacements: at } => {
                new(MPI_COMBINER_HINDEXED_BLOCK).counts(&[at.len(), *block]).addresses(at)
            }
            Indexed { blocks, displacements: at } => {
                new(MPI_COMBINER_INDEXED).counts(&[at.len()]).counts(blocks).offsets(at)
            }
            Hindexed { blocks, displacements: at } => {
                new(MPI_COMBINER_HINDEXED).counts(&[at.len()]).counts(blocks).addresses(at)
            }
            Structure { blocks, displacements: at } => {
                new(MPI_COMBINER_STRUCT).counts(&[at.len()]).counts(blocks).addresses(at)
            }
            Subarray { sizes, subsizes, starts, order } => {
                let order = match order {
                    Order::C => MPI_ORDER_C,
                    Order::Fortran => MPI_ORDER_FORTRAN,
                };
                let dimensions = new(MPI_COMBINER_SUBARRAY).integers(&[narrow(sizes.len())]);
                dimensions.counts(sizes).counts(subsizes).counts(starts).integers(&[order])
            }
            &Resized { lower_bound, extent } => {
                new(MPI_COMBINER_RESIZED).addresses(&[lower_bound, extent])
            }
        }
    }

    /// For the functions that have no place for large counts.
    fn of_narrow(datatype: &Type) -> Result<Self> {
        let contents = Self::of(datatype);
        if !contents.large_counts.is_empty() {
            return fail!(
                MPI_ERR_TYPE,
                "the datatype has large counts; call this function's _c form"
            );
        }
        Ok(contents)
    }

    fn lengths(&self, datatype: &Type) -> [usize; 4] {
        [self.integers.len(), self.addresses.len(), self.large_counts.len(), datatype.parts.len()]
    }

    /// Fills all arrays but that of large counts, if each has the room.
    fn write(
        &self,
        datatype: &Type,
        room: [isize; 4],
        (integers, addresses, datatypes): (ArrayMut<c_int>, ArrayMut<Aint>, ArrayMut<Handle<Type>>),
    ) -> Result {
        if self.combiner == MPI_COMBINER_NAMED {
            return fail!(
                MPI_ERR_TYPE,
                "a named datatype has no contents; ask MPI_Type_get_envelope first"
            );
        }
        if self.lengths(datatype).into_iter().zip(room).any(|(needed, room)| room < needed as isize)
        {
            return fail!(
                MPI_ERR_ARG,
                "an array is too short; get the lengths from MPI_Type_get_envelope"
            );
        }
        integers.fill(self.integers.iter().copied())?;
        addresses.fill(self.addresses.iter().copied())?;
        datatypes.fill(datatype.parts.iter().map(Ref::share))
    }
}

export!(
    fn MPI_Type_get_envelope(
        datatype: Handle<Type>,
        num_integers: Out<c_int>,
        num_addresses: Out<c_int>,
        num_datatypes: Out<c_int>,
        combiner: Out<c_int>,
    ) -> Result {
        let datatype = datatype.get()?;
        let contents = Contents::of_narrow(&datatype)?;
        let [integers, addresses, _, datatypes] = contents.lengths(&datatype).map(narrow);
        num_integers.set(integers);
        num_addresses.set(addresses);
        num_datatypes.set(datatypes);
        combiner.set(contents.combiner);
        Ok(())
    }

    fn MPI_Type_get_envelope_c(
        datatype: Handle<Type>,
        num_integers: Out<LargeCount>,
        num_addresses: Out<LargeCount>,
        num_large_counts: Out<LargeCount>,
        num_datatypes: Out<LargeCount>,
        combiner: Out<c_int>,
    ) -> Result {
        let datatype = datatype.get()?;
        let contents = Contents::of(&datatype);
        let outputs = [num_integers, num_addresses, num_large_counts, num_datatypes];
        for (output, length) in outputs.into_iter().zip(contents.lengths(&datatype)) {
            output.set(narrow(length));
        }
        combiner.give(contents.combiner)
    }

    fn MPI_Type_get_contents(
        datatype: Handle<Type>,
        max_integers: c_int,
        max_addresses: c_int,
        max_datatypes: c_int,
        integers: ArrayMut<c_int>,
        addresses: ArrayMut<Aint>,
        datatypes: ArrayMut<Handle<Type>>,
    ) -> Result {
        let datatype = datatype.get()?;
        let room = [max_integers, max_addresses, 0, max_datatypes].map(Integer::signed);
        Contents::of_narrow(&datatype)?.write(&datatype, room, (integers, addresses, datatypes))
    }

    fn MPI_Type_get_contents_c(
        datatype: Handle<Type>,
        max_integers: LargeCount,
        max_addresses: LargeCount,
        max_large_counts: LargeCount,
        max_datatypes: LargeCount,
        integers: ArrayMut<c_int>,
        addresses: ArrayMut<Aint>,
        large_counts: ArrayMut<LargeCount>,
        datatypes: ArrayMut<Handle<Type>>,
    ) -> Result {
        let datatype = datatype.get()?;
        let room =
            [max_integers, max_addresses, max_large_counts, max_datatypes].map(Integer::signed);
        let contents = Contents::of(&datatype);
        contents.write(&datatype, room, (integers, addresses, datatypes))?;
        large_counts.fill(contents.large_counts.into_iter())
    }
);
