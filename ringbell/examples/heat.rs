//! Heat spreads through a box with cold walls: `ringbell run -n 4 heat [NX NY NZ [STEPS]]`.
//!
//! Each rank owns a block of the box, inside one layer of ghost cells. At every step the ranks fill
//! those with their neighbours' faces, apply a 7-point stencil, and agree on the largest change.
//! Every cell gets the bits that a serial loop would give it, whatever the number of ranks.

use std::array::from_fn;

use ringbell::op::{Max, Sum};
use ringbell::{Communicator, Datatype, Error, Grid, Halo, Order, Plain, Result};

/// The scheme is stable up to 1/6.
const DIFFUSION: f64 = 0.1;
/// The run ends early once no cell changes by this much.
const TOLERANCE: f64 = 1e-9;

fn main() -> Result<()> {
    let (cells, steps) = arguments()?;
    let world = ringbell::init()?;
    let grid = decompose(cells, world.size())?;
    // Ranks that a thin box leaves no cells for are done.
    let Some(ranks) = world.with_grid(grid.clone())? else {
        return Ok(());
    };
    let block = Block::new(cells, &grid, ranks.rank())?;
    let halo = block.halo(&grid, ranks.rank())?;
    let report = |line: String| {
        if ranks.rank() == 0 {
            println!("{line}");
        }
    };
    report(format!("{cells:?} cells on {:?} ranks", grid.dims()));

    let mut field = ranks.allocate(block.len())?;
    let mut next = ranks.allocate(block.len())?;
    block.for_each_cell(|at, [x, y, z]| field[at] = ((7 * x + 13 * y + 29 * z) % 101) as f64);

    for step in 1..=steps {
        ranks.exchange(&halo, &mut field)?;
        let mut residual = [block.diffuse(&field, &mut next)];
        ranks.allreduce(&mut residual, Max)?;
        std::mem::swap(&mut field, &mut next);

        let converged = residual[0] < TOLERANCE;
        if converged || step == steps || step % steps.div_ceil(5) == 0 {
            report(format!("step {step} residual {:e}", residual[0]));
        }
        if converged {
            break;
        }
    }
    report(format!("checksum {:016x}", checksum(&ranks, cells, &block, &field)?));
    Ok(())
}

fn arguments() -> Result<([usize; 3], usize)> {
    let numbers: Option<Vec<usize>> =
        std::env::args_os().skip(1).map(|word| word.to_str()?.parse().ok()).collect();
    let (cells, steps) = match numbers.as_deref() {
        Some([]) => ([30, 25, 20], 50),
        Some(&[x, y, z]) => ([x, y, z], 50),
        Some(&[x, y, z, steps]) => ([x, y, z], steps),
        _ => {
            return Err(Error::other("usage: heat [NX NY NZ [STEPS]], all whole numbers"));
        }
    };
    if !cells.iter().all(|side| (1..=1 << 20).contains(side)) {
        return Err(Error::other("NX, NY and NZ must be from 1 to 1048576"));
    }
    Ok((cells, steps))
}

/// A grid of ranks as near to a cube as their number allows, with a cell at least for each.
fn decompose(cells: [usize; 3], ranks: usize) -> Result<Grid> {
    let mut dims = [0; 3];
    Grid::balance(ranks, &mut dims)?;
    let dims: [usize; 3] = from_fn(|axis| dims[axis].min(cells[axis]));
    Ok(Grid::new(&dims, &[false; 3])?)
}

/// One rank's part of the box. It is stored in row-major order, ghost cells included.
struct Block {
    /// Where in the box its first cell is.
    corner: [usize; 3],
    /// Its sides, without the ghost cells.
    sides: [usize; 3],
}

impl Block {
    fn new(cells: [usize; 3], grid: &Grid, rank: usize) -> Result<Block> {
        let coords = grid.coords(rank)?;
        let cut = |axis: usize, next| cells[axis] * (coords[axis] + next) / grid.dims()[axis];
        Ok(Block {
            corner: from_fn(|axis| cut(axis, 0)),
            sides: from_fn(|axis| cut(axis, 1) - cut(axis, 0)),
        })
    }

    fn stored_sides(&self) -> [usize; 3] {
        self.sides.map(|side| side + 2)
    }

    fn len(&self) -> usize {
        self.stored_sides().iter().product()
    }

    /// The cells at index `layer` along `axis`, where 0 is the lower ghost layer.
    fn face(&self, axis: usize, layer: usize) -> Result<Datatype> {
        let (mut sides, mut starts) = (self.sides, [1; 3]);
        (sides[axis], starts[axis]) = (1, layer);
        Ok(Datatype::subarray(&self.stored_sides(), &sides, &starts, Order::C, &f64::datatype())?)
    }

    /// At a wall the neighbour is the null rank, so the ghost cells stay cold.
    fn halo(&self, grid: &Grid, rank: usize) -> Result<Halo<f64>> {
        const UPWARDS: i32 = 0;
        const DOWNWARDS: i32 = 1;
        let mut halo = Halo::new(self.len());
        for (axis, last) in self.sides.into_iter().enumerate() {
            let (below, above) = grid.shift(rank, axis, 1)?;
            halo.send(0, &self.face(axis, last)?, above, UPWARDS)?;
            halo.recv(0, &self.face(axis, 0)?, below, UPWARDS)?;
            halo.send(0, &self.face(axis, 1)?, below, DOWNWARDS)?;
            halo.recv(0, &self.face(axis, last + 1)?, above, DOWNWARDS)?;
        }
        Ok(halo)
    }

    /// Calls `visit` with each cell's index in storage and its position in the box.
    fn for_each_cell(&self, mut visit: impl FnMut(usize, [usize; 3])) {
        let [_, rows, columns] = self.stored_sides();
        let [x0, y0, z0] = self.corner;
        for x in 0..self.sides[0] {
            for y in 0..self.sides[1] {
                for z in 0..self.sides[2] {
                    visit(((x + 1) * rows + y + 1) * columns + z + 1, [x0 + x, y0 + y, z0 + z]);
                }
            }
        }
    }

    /// Takes one step, and returns the largest change.
    fn diffuse(&self, field: &[f64], next: &mut [f64]) -> f64 {
        let [_, rows, row] = self.stored_sides();
        let plane = rows * row;
        let mut residual = 0.0f64;
        self.for_each_cell(|at, _| {
            let around = (field[at - plane] + field[at + plane])
                + (field[at - row] + field[at + row])
                + (field[at - 1] + field[at + 1]);
            next[at] = field[at] + DIFFUSION * (around - 6.0 * field[at]);
            residual = residual.max((next[at] - field[at]).abs());
        });
        residual
    }
}

/// Hashes each cell with its position. A wrapping sum of those does not depend on who adds what.
fn checksum(ranks: &Communicator, cells: [usize; 3], block: &Block, field: &[f64]) -> Result<u64> {
    let mut sum = [0u64];
    block.for_each_cell(|at, [x, y, z]| {
        let position = ((x * cells[1] + y) * cells[2] + z) as u64;
        let bits = field[at].to_bits();
        sum[0] = sum[0].wrapping_add((bits ^ (bits >> 32)).wrapping_mul(2 * position + 1));
    });
    ranks.allreduce(&mut sum, Sum)?;
    Ok(sum[0])
}
