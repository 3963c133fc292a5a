//! Making, committing and freeing derived datatypes.

use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Pod;
use ringbell_typecache::{Datatype, Order};
use smallvec::SmallVec;

use super::{Origin, Type};
use crate::abi::*;
use crate::attribute;
use crate::error::{Result, fail};

constants! { c_int:
    MPI_ORDER_C = 12,
    MPI_ORDER_FORTRAN = 15,
}

type List<T> = SmallVec<[T; 8]>;

fn length(block: impl Integer) -> Result<usize> {
    block.unsigned(MPI_ERR_COUNT, "block length")
}

fn lengths<C: Integer>(blocks: Array<C>, count: C) -> Result<List<usize>> {
    blocks.map(count.count()?, length)
}

fn offsets<C: Integer>(displacements: Array<C>, count: C) -> Result<List<isize>> {
    displacements.map(count.count()?, |offset| Ok(offset.signed()))
}

/// `MPI_Aint` and `MPI_Count` are alike.
fn addresses(displacements: &Array<impl Pod>, count: usize) -> Result<&[isize]> {
    displacements.slice(count).map(bytemuck::cast_slice)
}

pub(super) fn order_of(order: c_int) -> Result<Order> {
    match order {
        MPI_ORDER_C => Ok(Order::C),
        MPI_ORDER_FORTRAN => Ok(Order::Fortran),
        _ => fail!(
            MPI_ERR_ARG,
            "{order} is not an array order; pass MPI_ORDER_C or MPI_ORDER_FORTRAN"
        ),
    }
}

/// Makes `newtype` from the one type `oldtype`.
pub(super) fn derive(
    oldtype: Handle<Type>,
    newtype: Out<Handle<Type>>,
    origin: Origin,
    construct: &dyn Fn(&Datatype) -> Result<Datatype>,
) -> Result {
    let inner = oldtype.get()?;
    newtype.give(Handle::new(Type::new(construct(&inner)?, SmallVec::from_buf([inner]), origin)))
}

/// Exports constructors whose last parameters are `oldtype` and `newtype`. A body checks the others,
/// and gives the function that makes the new layout from the old one.
macro_rules! constructors {
    ($(fn $name:ident($($arg:ident: $type:ty),* $(,)?) $construct:block)*) => {
        export_counted! {$(
            fn $name($($arg: $type,)* oldtype: Handle<Type>, newtype: Out<Handle<Type>>) -> Result {
                derive(oldtype, newtype, Origin::of::<Count>(), &$construct)
            }
        )*}
    };
}

constructors!(
    fn MPI_Type_contiguous(count: Count) {
        |inner| Ok(Datatype::contiguous(count.count()?, inner)?)
    }

    fn MPI_Type_vector(count: Count, blocklength: Count, stride: Count) {
        let (count, block) = (count.count()?, length(blocklength)?);
        move |inner| Ok(Datatype::vector(count, block, stride.signed(), inner)?)
    }

    fn MPI_Type_create_hvector(count: Count, blocklength: Count, stride: Extent) {
        let (count, block) = (count.count()?, length(blocklength)?);
        move |inner| Ok(Datatype::hvector(count, block, stride.signed(), inner)?)
    }

    fn MPI_Type_create_indexed_block(
        count: Count,
        blocklength: Count,
        displacements: Array<Count>,
    ) {
        let (block, offsets) = (length(blocklength)?, offsets(displacements, count)?);
        move |inner| Ok(Datatype::indexed_block(block, &offsets, inner)?)
    }

    fn MPI_Type_create_hindexed_block(
        count: Count,
        blocklength: Count,
        displacements: Array<Extent>,
    ) {
        let (block, offsets) = (length(blocklength)?, addresses(&displacements, count.count()?)?);
        move |inner| Ok(Datatype::hindexed_block(block, offsets, inner)?)
    }

    fn MPI_Type_indexed(count: Count, blocklengths: Array<Count>, displacements: Array<Count>) {
        let (blocks, offsets) = (lengths(blocklengths, count)?, offsets(displacements, count)?);
        move |inner| Ok(Datatype::indexed(&blocks, &offsets, inner)?)
    }

    fn MPI_Type_create_hindexed(
        count: Count,
        blocklengths: Array<Count>,
        displacements: Array<Extent>,
    ) {
        let blocks = lengths(blocklengths, count)?;
        let offsets = addresses(&displacements, blocks.len())?;
        move |inner| Ok(Datatype::hindexed(&blocks, offsets, inner)?)
    }

    fn MPI_Type_create_subarray(
        ndims: c_int,
        sizes: Array<Count>,
        subsizes: Array<Count>,
        starts: Array<Count>,
        order: c_int,
    ) {
        let ndims = ndims.dimensions()?;
        let list = |numbers: Array<Count>, noun| -> Result<List<usize>> {
            numbers.map(ndims, |number| number.unsigned(MPI_ERR_ARG, noun))
        };
        let sizes = list(sizes, "array's size")?;
        let subsizes = list(subsizes, "subarray's size")?;
        let starts = list(starts, "subarray's start")?;
        let order = order_of(order)?;
        move |inner| Ok(Datatype::subarray(&sizes, &subsizes, &starts, order, inner)?)
    }
);

export_counted!(
    fn MPI_Type_create_struct(
        count: Count,
        blocklengths: Array<Count>,
        displacements: Array<Extent>,
        types: Array<Handle<Type>>,
        newtype: Out<Handle<Type>>,
    ) -> Result {
        let blocks = lengths(blocklengths, count)?;
        let offsets = addresses(&displacements, blocks.len())?;
        let parts: SmallVec<_> = types.map(blocks.len(), Handle::get)?;
        let layouts = List::from_iter(parts.iter().map(|part: &Ref<Type>| part.layout.clone()));
        let layout = Datatype::structure(&blocks, offsets, &layouts)?;
        newtype.give(Handle::new(Type::new(layout, parts, Origin::of::<Count>())))
    }

    fn MPI_Type_create_resized(
        oldtype: Handle<Type>,
        lb: Extent,
        extent: Extent,
        newtype: Out<Handle<Type>>,
    ) -> Result {
        derive(oldtype, newtype, Origin::of::<Count>(), &|inner| {
            Ok(Datatype::resized(lb.signed(), extent.signed(), inner)?)
        })
    }
);

export!(
    fn MPI_Type_dup(oldtype: Handle<Type>, newtype: Out<Handle<Type>>) -> Result {
        let committed = oldtype.get()?.committed.load(Relaxed);
        derive(oldtype, newtype, Origin::of::<c_int>(), &|inner| Ok(Datatype::dup(inner)?))?;
        newtype.get().get()?.committed.store(committed, Relaxed);
        attribute::inherit(&oldtype.get()?, newtype)
    }

    fn MPI_Type_commit(datatype: Out<Handle<Type>>) -> Result {
        datatype.get().get()?.committed.store(true, Relaxed);
        Ok(())
    }

    fn MPI_Type_free(datatype: Out<Handle<Type>>) -> Result {
        attribute::free(datatype)
    }
);
