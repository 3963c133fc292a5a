//! `MPI_Type_create_darray`: one rank's part of an array on a grid of ranks.

use ringbell_collectives::Grid;
use ringbell_typecache::{BlockCyclic, Datatype};

use super::Type;
use super::construct::{derive, order_of};
use super::contents::{Contents, MPI_COMBINER_DARRAY, Origin};
use crate::abi::*;
use crate::error::{Result, fail};
use crate::group;

constants! { c_int:
    MPI_DISTRIBUTE_NONE = 16,
    MPI_DISTRIBUTE_BLOCK = 17,
    MPI_DISTRIBUTE_CYCLIC = 18,
    MPI_DISTRIBUTE_DFLT_DARG = 19,
}

/// The block's length. Every distribution is block-cyclic, and differs only in that.
fn block(length: usize, ranks: usize, distribution: c_int, argument: c_int) -> Result<usize> {
    let least = length.div_ceil(ranks).max(1);
    match (distribution, argument) {
        (MPI_DISTRIBUTE_NONE, _) => Ok(length.max(1)),
        (MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_DFLT_DARG) => Ok(least),
        (MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_DFLT_DARG) => Ok(1),
        (MPI_DISTRIBUTE_CYCLIC, 1..) => Ok(argument as usize),
        (MPI_DISTRIBUTE_BLOCK, 1..) if argument as usize >= least => Ok(argument as usize),
        _ => fail!(
            MPI_ERR_ARG,
            "distribution {distribution} with blocks of {argument} cannot divide {length} items \
             among {ranks} ranks; pass an MPI_DISTRIBUTE_ constant, and longer blocks or \
             MPI_DISTRIBUTE_DFLT_DARG"
        ),
    }
}

/// `numbers` are the distributions, their arguments and the grid's lengths.
fn axes(
    size: c_int,
    rank: c_int,
    lengths: &[usize],
    numbers: [&[c_int]; 3],
) -> Result<Vec<BlockCyclic>> {
    let [distributions, arguments, grid] = numbers;
    let grid = grid.iter().map(|ranks| ranks.unsigned(MPI_ERR_ARG, "number of ranks"));
    let grid = Grid::new(&grid.collect::<Result<Vec<_>>>()?, &vec![false; lengths.len()])?;
    if grid.size() != size as usize {
        return fail!(
            MPI_ERR_ARG,
            "the grid has {} places for {size} ranks; make them equal",
            grid.size()
        );
    }
    let coordinates = grid.coords(group::rank(rank)?)?;
    let axis = |(dim, &length): (usize, &usize)| {
        let (ranks, coordinate) = (grid.dims()[dim], coordinates[dim]);
        Ok(BlockCyclic {
            length,
            ranks,
            coordinate,
            block: block(length, ranks, distributions[dim], arguments[dim])?,
        })
    };
    lengths.iter().enumerate().map(axis).collect()
}

/// The distributed array that has these contents, with other items.
pub(super) fn rebuild(contents: &Contents, item: &Datatype) -> Result<Datatype> {
    let [size, rank, dims, ref lists @ .., order] = contents.integers[..] else {
        unreachable!("these are a distributed array's contents");
    };
    let dims = dims as usize;
    let (lengths, numbers) = lists.split_at(lists.len() - 3 * dims);
    let large = contents.large_counts.iter().map(|&length| length as usize);
    let lengths = Vec::from_iter(lengths.iter().map(|&length| length as usize).chain(large));
    let axes = axes(size, rank, &lengths, [0, 1, 2].map(|list| &numbers[list * dims..][..dims]))?;
    Ok(Datatype::distributed(&axes, order_of(order)?, item)?)
}

export_counted!(
    fn MPI_Type_create_darray(
        size: c_int,
        rank: c_int,
        ndims: c_int,
        gsizes: Array<Count>,
        distribs: Array<c_int>,
        dargs: Array<c_int>,
        psizes: Array<c_int>,
        order: c_int,
        oldtype: Handle<Type>,
        newtype: Out<Handle<Type>>,
    ) -> Result {
        let dims = ndims.dimensions()?;
        if dims == 0 {
            return fail!(MPI_ERR_DIMS, "the array has no dimensions; pass 1 or more");
        }
        let lengths: Vec<_> =
            gsizes.map(dims, |length| length.unsigned(MPI_ERR_ARG, "array's size"))?;
        let numbers = [distribs.slice(dims)?, dargs.slice(dims)?, psizes.slice(dims)?];
        let axes = axes(size, rank, &lengths, numbers)?;
        let contents = Contents::new(MPI_COMBINER_DARRAY, Count::LARGE)
            .integers(&[size, rank, ndims])
            .counts(&lengths)
            .integers(&numbers.concat())
            .integers(&[order]);
        derive(oldtype, newtype, Origin::Stored(contents.into()), &|inner| {
            Ok(Datatype::distributed(&axes, order_of(order)?, inner)?)
        })
    }
);
