//! Sizes and bounds of datatypes, how they were made, and addresses.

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

/// A constructor's arguments, in the standard's order.
struct Contents {
    combiner: c_int,
    integers: Vec<c_int>,
    addresses: Vec<Aint>,
}

impl Contents {
    /// The casts are exact, for the numbers came from `int`s.
    fn new(combiner: c_int, counts: &[&[usize]], offsets: &[isize], addresses: &[Aint]) -> Self {
        let counts = counts.iter().copied().flatten().map(|&count| count as c_int);
        Self {
            combiner,
            integers: counts.chain(offsets.iter().map(|&offset| offset as c_int)).collect(),
            addresses: addresses.into(),
        }
    }

    fn of(datatype: &Type) -> Self {
        use Constructor::*;
        let new = Self::new;
        match datatype.constructor() {
            Predefined(_) => new(MPI_COMBINER_NAMED, &[], &[], &[]),
            Dup => new(MPI_COMBINER_DUP, &[], &[], &[]),
            &Contiguous { count } => new(MPI_COMBINER_CONTIGUOUS, &[&[count]], &[], &[]),
            &Vector { count, block, stride } => {
                new(MPI_COMBINER_VECTOR, &[&[count, block]], &[stride], &[])
            }
            &Hvector { count, block, stride } => {
                new(MPI_COMBINER_HVECTOR, &[&[count, block]], &[], &[stride])
            }
            IndexedBlock { block, displacements: at } => {
                new(MPI_COMBINER_INDEXED_BLOCK, &[&[at.len(), *block]], at, &[])
            }
            HindexedBlock { block, displacements: at } => {
                new(MPI_COMBINER_HINDEXED_BLOCK, &[&[at.len(), *block]], &[], at)
            }
            Indexed { blocks, displacements: at } => {
                new(MPI_COMBINER_INDEXED, &[&[at.len()], blocks], at, &[])
            }
            Hindexed { blocks, displacements: at } => {
                new(MPI_COMBINER_HINDEXED, &[&[at.len()], blocks], &[], at)
            }
            Structure { blocks, displacements: at } => {
                new(MPI_COMBINER_STRUCT, &[&[at.len()], blocks], &[], at)
            }
            Subarray { sizes, subsizes, starts, order } => {
                let order = match order {
                    Order::C => MPI_ORDER_C,
                    Order::Fortran => MPI_ORDER_FORTRAN,
                };
                let counts = [&[sizes.len()], &**sizes, subsizes, starts];
                new(MPI_COMBINER_SUBARRAY, &counts, &[order.signed()], &[])
            }
            &Resized { lower_bound, extent } => {
                new(MPI_COMBINER_RESIZED, &[], &[], &[lower_bound, extent])
            }
        }
    }
}

export_counted!(
    fn MPI_Type_size(datatype: Handle<Type>, size: Out<Count>) -> Result {
        size.set(narrow(datatype.get()?.size()));
        Ok(())
    }
);

export!(
    fn MPI_Type_get_extent(datatype: Handle<Type>, lb: Out<Aint>, extent: Out<Aint>) -> Result {
        let datatype = datatype.get()?;
        lb.set(datatype.lower_bound());
        extent.set(datatype.extent());
        Ok(())
    }

    fn MPI_Type_get_true_extent(
        datatype: Handle<Type>,
        true_lb: Out<Aint>,
        true_extent: Out<Aint>,
    ) -> Result {
        let datatype = datatype.get()?;
        true_lb.set(datatype.true_lower_bound());
        true_extent.set(datatype.true_extent());
        Ok(())
    }

    fn MPI_Type_get_envelope(
        datatype: Handle<Type>,
        num_integers: Out<c_int>,
        num_addresses: Out<c_int>,
        num_datatypes: Out<c_int>,
        combiner: Out<c_int>,
    ) -> Result {
        let datatype = datatype.get()?;
        let contents = Contents::of(&datatype);
        num_integers.set(narrow(contents.integers.len()));
        num_addresses.set(narrow(contents.addresses.len()));
        num_datatypes.set(narrow(datatype.parts.len()));
        combiner.set(contents.combiner);
        Ok(())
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
        let contents = Contents::of(&datatype);
        if contents.combiner == MPI_COMBINER_NAMED {
            return fail!(
                MPI_ERR_TYPE,
                "a named datatype has no contents; ask MPI_Type_get_envelope first"
            );
        }
        let needed = [contents.integers.len(), contents.addresses.len(), datatype.parts.len()];
        let room = [max_integers, max_addresses, max_datatypes];
        if (needed.iter().zip(room)).any(|(&needed, room)| room.signed() < needed as isize) {
            return fail!(
                MPI_ERR_ARG,
                "the arrays have room for {room:?} items; make room for {needed:?}"
            );
        }
        integers.fill(contents.integers.into_iter())?;
        addresses.fill(contents.addresses.into_iter())?;
        datatypes.fill(datatype.parts.iter().map(Ref::share))
    }

    fn MPI_Get_address(location: Buffer, address: Out<Aint>) -> Result {
        address.set(location.expose_provenance() as Aint);
        Ok(())
    }

    fn MPI_Aint_add(base: Aint, disp: Aint) -> Aint {
        base.wrapping_add(disp)
    }

    fn MPI_Aint_diff(addr1: Aint, addr2: Aint) -> Aint {
        addr1.wrapping_sub(addr2)
    }
);
