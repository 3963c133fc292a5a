//! Cartesian grids.

use ringbell_collectives::{Grid, Topology};

use super::fill;
use crate::abi::*;
use crate::comm::{Comm, MPI_COMM_NULL};
use crate::error::{Result, fail};
use crate::group;

fn grid_of(comm: &Comm) -> Result<&Grid> {
    match comm.topology() {
        Some(Topology::Grid(grid)) => Ok(grid),
        _ => fail!(
            MPI_ERR_TOPOLOGY,
            "this communicator has no Cartesian topology; pass one from MPI_Cart_create"
        ),
    }
}

fn length(length: c_int) -> Result<usize> {
    length.unsigned(MPI_ERR_DIMS, "length of a dimension")
}

fn flags(flags: Array<c_int>, ndims: usize) -> Result<Vec<bool>> {
    flags.map(ndims, |flag| Ok(flag != 0))
}

fn new_grid(comm: &Comm, ndims: c_int, dims: Array<c_int>, periods: Array<c_int>) -> Result<Grid> {
    let dims: Vec<_> = dims.map(ndims.dimensions()?, length)?;
    let grid = Grid::new(&dims, &flags(periods, dims.len())?)?;
    grid.check_fits(comm.size())?;
    Ok(grid)
}

fn check_room(grid: &Grid, maxdims: c_int) -> Result {
    let ndims = grid.dims().len();
    if maxdims.signed() < ndims as isize {
        return fail!(
            MPI_ERR_ARG,
            "the arrays have room for {maxdims} dimensions; make room for {ndims}"
        );
    }
    Ok(())
}

export!(
    fn MPI_Dims_create(nnodes: c_int, ndims: c_int, dims: ArrayMut<c_int>) -> Result {
        let given = dims.slice(ndims.dimensions()?)?.iter().map(|cell| length(cell.get()));
        let mut lengths = given.collect::<Result<Vec<_>>>()?;
        Grid::balance(nnodes.unsigned(MPI_ERR_ARG, "number of ranks")?, &mut lengths)?;
        fill(dims, &lengths)
    }

    fn MPI_Cart_create(
        comm_old: Handle<Comm>,
        ndims: c_int,
        dims: Array<c_int>,
        periods: Array<c_int>,
        _reorder: c_int,
        comm_cart: Out<Handle<Comm>>,
    ) -> Result {
        let comm = comm_old.intra()?;
        // Programs look at the handle after an error too.
        comm_cart.set(MPI_COMM_NULL);
        let grid = new_grid(&comm, ndims, dims, periods)?;
        comm_cart.give(comm.child(comm.with_grid(grid)?))
    }

    fn MPI_Cart_map(
        comm: Handle<Comm>,
        ndims: c_int,
        dims: Array<c_int>,
        periods: Array<c_int>,
        newrank: Out<c_int>,
    ) -> Result {
        let comm = comm.intra()?;
        let inside = comm.rank() < new_grid(&comm, ndims, dims, periods)?.size();
        newrank.give(if inside { narrow(comm.rank()) } else { MPI_UNDEFINED })
    }

    fn MPI_Cart_sub(
        comm: Handle<Comm>,
        remain_dims: Array<c_int>,
        newcomm: Out<Handle<Comm>>,
    ) -> Result {
        let comm = comm.get()?;
        let keep = flags(remain_dims, grid_of(&comm)?.dims().len())?;
        newcomm.give(comm.child(comm.sub_grid(&keep)?))
    }

    fn MPI_Cartdim_get(comm: Handle<Comm>, ndims: Out<c_int>) -> Result {
        ndims.give(narrow(grid_of(&*comm.get()?)?.dims().len()))
    }

    fn MPI_Cart_get(
        comm: Handle<Comm>,
        maxdims: c_int,
        dims: ArrayMut<c_int>,
        periods: ArrayMut<c_int>,
        coords: ArrayMut<c_int>,
    ) -> Result {
        let comm = comm.get()?;
        let grid = grid_of(&comm)?;
        check_room(grid, maxdims)?;
        fill(dims, grid.dims())?;
        periods.fill(grid.periodic().iter().map(|&periodic| periodic.into()))?;
        fill(coords, &grid.coords(comm.rank())?)
    }

    fn MPI_Cart_coords(
        comm: Handle<Comm>,
        rank: c_int,
        maxdims: c_int,
        coords: ArrayMut<c_int>,
    ) -> Result {
        let comm = comm.get()?;
        let grid = grid_of(&comm)?;
        check_room(grid, maxdims)?;
        fill(coords, &grid.coords(group::rank(rank)?)?)
    }

    fn MPI_Cart_rank(comm: Handle<Comm>, coords: Array<c_int>, rank: Out<c_int>) -> Result {
        let comm = comm.get()?;
        let grid = grid_of(&comm)?;
        let coords: Vec<_> = coords.map(grid.dims().len(), |coord| Ok(coord.signed()))?;
        rank.give(narrow(grid.rank(&coords)?))
    }

    fn MPI_Cart_shift(
        comm: Handle<Comm>,
        direction: c_int,
        disp: c_int,
        rank_source: Out<c_int>,
        rank_dest: Out<c_int>,
    ) -> Result {
        let comm = comm.get()?;
        let dim = direction.unsigned(MPI_ERR_ARG, "direction")?;
        let (source, destination) = grid_of(&comm)?.shift(comm.rank(), dim, disp.signed())?;
        rank_source.set(source.map_or(MPI_PROC_NULL, narrow));
        rank_dest.set(destination.map_or(MPI_PROC_NULL, narrow));
        Ok(())
    }
);
