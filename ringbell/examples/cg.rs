//! Conjugate gradients for Poisson's equation on a square: `ringbell run -n 4 cg [SIDE]`.
//!
//! Each rank has a range of the sparse matrix's rows, and asks the other ranks for the entries of the
//! vector that those rows need. Rank 0 then checks the solution against a serial, direct solver.

use std::collections::BTreeMap;

use ringbell::op::Sum;
use ringbell::{Communicator, Error, Result};

/// The columns and values of one row of the five-point Laplacian.
fn row(side: usize, at: usize) -> impl Iterator<Item = (usize, f64)> {
    let (y, x) = (at / side, at % side);
    let around = [(y.wrapping_sub(1), x), (y + 1, x), (y, x.wrapping_sub(1)), (y, x + 1)];
    let inside = around.into_iter().filter(move |&(y, x)| y < side && x < side);
    inside.map(move |(y, x)| (y * side + x, -1.0)).chain([(at, 4.0)])
}

fn right_side(at: usize) -> f64 {
    (at * 7 % 11) as f64 - 3.0
}

/// Returns this rank's part of the solution, and the number of steps.
fn solve(world: &Communicator, side: usize) -> Result<(Vec<f64>, usize)> {
    let (unknowns, share) = (side * side, (side * side).div_ceil(world.size()));
    let rows = unknowns.min(world.rank() * share)..unknowns.min((world.rank() + 1) * share);

    // The matrix's columns index a local vector: this rank's entries, and then those of others.
    let entries = rows.clone().flat_map(|at| row(side, at));
    let mut ghosts = Vec::from_iter(entries.map(|it| it.0).filter(|at| !rows.contains(at)));
    ghosts.sort_unstable();
    ghosts.dedup();
    let local = |at| ghosts.binary_search(&at).map_or_else(|_| at - rows.start, |i| rows.len() + i);
    let local_row = |at| Vec::from_iter(row(side, at).map(|(at, value)| (local(at), value)));
    let matrix = Vec::from_iter(rows.clone().map(local_row));

    // A rank knows whose entries it needs, but not who needs its own.
    let mut needed = BTreeMap::<usize, Vec<usize>>::new();
    ghosts.iter().for_each(|&at| needed.entry(at / share).or_default().push(at));
    let requested = world.sparse_exchange(&needed)?;

    let multiply = |own: &[f64]| -> Result<Vec<f64>> {
        let pick = |list: &[usize]| Vec::from_iter(list.iter().map(|at| own[at - rows.start]));
        let replies = world.sparse_exchange(requested.iter().map(|(to, list)| (to, pick(list))))?;
        // The replies come in rank order, which is that of `ghosts`.
        let mut vector = own.to_vec();
        vector.extend(replies.into_iter().flat_map(|(_, values)| values));
        Ok(matrix.iter().map(|row| row.iter().map(|&(at, a)| a * vector[at]).sum()).collect())
    };
    let dot = |a: &[f64], b: &[f64]| {
        world.allreduce_scalar(a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>(), Sum)
    };

    let mut solution = vec![0.0; rows.len()];
    let mut residual = Vec::from_iter(rows.clone().map(right_side));
    let (mut direction, mut norm) = (residual.clone(), dot(&residual, &residual)?);
    let goal = 1e-20 * norm;
    for step in 0..=2 * unknowns {
        if norm <= goal {
            return Ok((solution, step));
        }
        let product = multiply(&direction)?;
        let alpha = norm / dot(&direction, &product)?;
        solution.iter_mut().zip(&direction).for_each(|(x, p)| *x += alpha * p);
        residual.iter_mut().zip(&product).for_each(|(r, q)| *r -= alpha * q);
        let previous = std::mem::replace(&mut norm, dot(&residual, &residual)?);
        direction.iter_mut().zip(&residual).for_each(|(p, r)| *p = r + norm / previous * *p);
    }
    Err(Error::other("the iteration does not converge"))
}

/// Gaussian elimination. `band[i][j]` is the entry in row `i` and column `i + j` of the symmetric matrix.
fn solve_serially(side: usize) -> Vec<f64> {
    let mut x = Vec::from_iter((0..side * side).map(right_side));
    let mut band = vec![vec![0.0; side + 1]; x.len()];
    for (i, upper) in band.iter_mut().enumerate() {
        row(side, i).filter(|it| it.0 >= i).for_each(|(at, value)| upper[at - i] = value);
    }
    for i in 0..x.len() {
        for j in 1..=side.min(x.len() - 1 - i) {
            let factor = band[i][j] / band[i][0];
            (j..=side).for_each(|k| band[i + j][k - j] -= factor * band[i][k]);
            x[i + j] -= factor * x[i];
        }
    }
    for i in (0..x.len()).rev() {
        let known: f64 = band[i].iter().zip(&x[i..]).skip(1).map(|(a, x)| a * x).sum();
        x[i] = (x[i] - known) / band[i][0];
    }
    x
}

fn main() -> Result<()> {
    let argument = std::env::args().nth(1).map_or(Ok(24), |text| text.parse());
    let side: usize = argument.map_err(|_| Error::other("usage: cg [SIDE]"))?;
    let world = ringbell::init()?;
    let (solution, steps) = solve(&world, side)?;

    if let Some(parts) = world.gather_value(&solution, 0)? {
        let (found, serial) = (parts.concat(), solve_serially(side));
        let tolerance = 1e-7 * serial.iter().fold(0.0, |most, x| x.abs().max(most));
        let is_close = |(a, b): (&f64, &f64)| (a - b).abs() <= tolerance;
        if found.len() != serial.len() || !found.iter().zip(&serial).all(is_close) {
            return Err(Error::other("the solution differs from that of the serial solver"));
        }
        println!("solved for {} unknowns in {steps} steps, as the serial solver does", found.len());
    }
    Ok(())
}
