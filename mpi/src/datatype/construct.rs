//! Making, committing and freeing derived datatypes.

use std::sync::atomic::Ordering::Relaxed;

use ringbell_typecache::{Datatype, Order};
use smallvec::SmallVec;

use super::Type;
use crate::abi::*;
use crate::annotation;
use crate::error::{Result, fail};

constants! { c_int:
    MPI_ORDER_C = 12,
    MPI_ORDER_FORTRAN = 15,
}

type List<T> = SmallVec<[T; 8]>;

fn length(block: c_int) -> Result<usize> {
    block.unsigned(MPI_ERR_COUNT, "block length")
}

fn lengths(blocks: Array<c_int>, count: c_int) -> Result<List<usize>> {
    blocks.map(count.count()?, length)
}

fn offsets(displacements: Array<c_int>, count: c_int) -> Result<List<isize>> {
    displacements.map(count.count()?, |offset| Ok(offset.signed()))
}

/// Makes `newtype` from the one type `oldtype`.
fn derive(
    oldtype: Handle<Type>,
    newtype: Out<Handle<Type>>,
    construct: impl FnOnce(&Datatype) -> Result<Datatype>,
) -> Result {
    let inner = oldtype.get()?;
    newtype.set(Handle::new(Type {
        layout: construct(&inner)?,
        committed: false.into(),
        parts: SmallVec::from_buf([inner]),
        notes: Default::default(),
    }));
    Ok(())
}

export!(
    fn MPI_Type_contiguous(
        count: c_int,
        oldtype: Handle<Type>,
        newtype: Out<Handle<Type>>,
    ) -> Result {
        derive(oldtype, newtype, |inner| Ok(Datatype::contiguous(count.count()?, inner)?))
    }

    fn MPI_Type_vector(
        count: c_int,
        blocklength: c_int,
        stride: c_int,
        oldtype: Handle<Type>,
        newtype: Out<Handle<Type>>,
    ) -> Result {
        let (count, block) = (count.count()?, length(blocklength)?);
        derive(oldtype, newtype, |inner| {
            Ok(Datatype::vector(count, block, stride.signed(), inner)?)
        })
    }

    fn MPI_Type_create_hvector(
        count: c_int,
        blocklength: c_int,
        stride: Aint,
        oldtype: Handle<Type>,
        newtype: Out<Handle<Type>>,
    ) -> Result {
        let (count, block) = (count.count()?, length(blocklength)?);
        derive(oldtype, newtype, |inner| Ok(Datatype::hvector(count, block, stride, inner)?))
    }

    fn MPI_Type_create_indexed_block(
        count: c_int,
        blocklength: c_int,
        displacements: Array<c_int>,
        oldtype: Handle<Type>,
        newtype: Out<Handle<Type>>,
    ) -> Result {
        let (block, offsets) = (length(blocklength)?, offsets(displacements, count)?);
        derive(oldtype, newtype, |inner| Ok(Datatype::indexed_block(block, &offsets, inner)?))
    }

    fn MPI_Type_create_hindexed_block(
        count: c_int,
        blocklength: c_int,
        displacements: Array<Aint>,
        oldtype: Handle<Type>,
        newtype: Out<Handle<Type>>,
    ) -> Result {
        let (block, offsets) = (length(blocklength)?, displacements.slice(count.count()?)?);
        derive(oldtype, newtype, |inner| Ok(Datatype::hindexed_block(block, offsets, inner)?))
    }

    fn MPI_Type_indexed(
        count: c_int,
        blocklengths: Array<c_int>,
        displacements: Array<c_int>,
        oldtype: Handle<Type>,
        newtype: Out<Handle<Type>>,
    ) -> Result {
        let (blocks, offsets) = (lengths(blocklengths, count)?, offsets(displacements, count)?);
        derive(oldtype, newtype, |inner| Ok(Datatype::indexed(&blocks, &offsets, inner)?))
    }

    fn MPI_Type_create_hindexed(
        count: c_int,
        blocklengths: Array<c_int>,
        displacements: Array<Aint>,
        oldtype: Handle<Type>,
        newtype: Out<Handle<Type>>,
    ) -> Result {
        let blocks = lengths(blocklengths, count)?;
        let offsets = displacements.slice(blocks.len())?;
        derive(oldtype, newtype, |inner| Ok(Datatype::hindexed(&blocks, offsets, inner)?))
    }

    fn MPI_Type_create_struct(
        count: c_int,
        blocklengths: Array<c_int>,
        displacements: Array<Aint>,
        types: Array<Handle<Type>>,
        newtype: Out<Handle<Type>>,
    ) -> Result {
        let blocks = lengths(blocklengths, count)?;
        let offsets = displacements.slice(blocks.len())?;
        let parts: SmallVec<_> = types.map(blocks.len(), Handle::get)?;
        let layouts = List::from_iter(parts.iter().map(|part: &Ref<Type>| part.layout.clone()));
        newtype.set(Handle::new(Type {
            layout: Datatype::structure(&blocks, offsets, &layouts)?,
            committed: false.into(),
            parts,
            notes: Default::default(),
        }));
        Ok(())
    }

    fn MPI_Type_create_subarray(
        ndims: c_int,
        sizes: Array<c_int>,
        subsizes: Array<c_int>,
        starts: Array<c_int>,
        order: c_int,
        oldtype: Handle<Type>,
        newtype: Out<Handle<Type>>,
    ) -> Result {
        let ndims = ndims.unsigned(MPI_ERR_DIMS, "number of dimensions")?;
        let list = |numbers: Array<c_int>, noun| -> Result<List<usize>> {
            numbers.map(ndims, |number| number.unsigned(MPI_ERR_ARG, noun))
        };
        let sizes = list(sizes, "array's size")?;
        let subsizes = list(subsizes, "subarray's size")?;
        let starts = list(starts, "subarray's start")?;
        let order = match order {
            MPI_ORDER_C => Order::C,
            MPI_ORDER_FORTRAN => Order::Fortran,
            _ => {
                return fail!(
                    MPI_ERR_ARG,
                    "{order} is no order; pass MPI_ORDER_C or MPI_ORDER_FORTRAN"
                );
            }
        };
        derive(oldtype, newtype, |inner| {
            Ok(Datatype::subarray(&sizes, &subsizes, &starts, order, inner)?)
        })
    }

    fn MPI_Type_create_resized(
        oldtype: Handle<Type>,
        lb: Aint,
        extent: Aint,
        newtype: Out<Handle<Type>>,
    ) -> Result {
        derive(oldtype, newtype, |inner| Ok(Datatype::resized(lb, extent, inner)?))
    }

    fn MPI_Type_dup(oldtype: Handle<Type>, newtype: Out<Handle<Type>>) -> Result {
        let committed = oldtype.get()?.committed.load(Relaxed);
        derive(oldtype, newtype, |inner| Ok(Datatype::dup(inner)?))?;
        newtype.get().get()?.committed.store(committed, Relaxed);
        annotation::inherit(&oldtype.get()?, newtype)
    }

    fn MPI_Type_commit(datatype: Out<Handle<Type>>) -> Result {
        datatype.get().get()?.committed.store(true, Relaxed);
        Ok(())
    }

    fn MPI_Type_free(datatype: Out<Handle<Type>>) -> Result {
        annotation::free(datatype)
    }
);
