//! The operations that combine data.

use std::ops::Range;

use ringbell::op::{BitXor, Custom, Max, Product, Sum};
use ringbell::{Blocks, Datatype, InPlace, Plain, Result, View};

use super::{Trial, check, item, items};

/// The items at `positions`, combined over `ranks` from left to right.
fn fold(ranks: Range<usize>, positions: Range<usize>, op: fn(u64, u64) -> u64) -> Vec<u64> {
    let combined = |at| ranks.clone().map(|rank| item(rank, at)).reduce(op).unwrap_or(0);
    positions.map(combined).collect()
}

/// Every other item, between which are zeros.
fn spaced(items: Vec<u64>) -> Vec<u64> {
    items.into_iter().flat_map(|item| [item, 0]).collect()
}

fn spaced_view(items: Vec<u64>) -> Result<View<Vec<u64>>> {
    let len = items.len();
    Ok(View::new(spaced(items), &Datatype::resized(0, 16, &u64::datatype())?).repeat(len))
}

pub fn builtin(trial: &Trial) -> Result<()> {
    let (rank, size, len) = (trial.world.rank(), trial.world.size(), trial.len);
    let (mine, room) = (|| items(rank, len), || vec![0; len]);
    let total = |op| fold(0..size, 0..len, op);
    let (add, root) = (u64::wrapping_add, len % size);

    check!(trial, allreduce(mine(), room(), Sum) == total(add));
    check!(trial, allreduce(InPlace, mine(), Product) == total(u64::wrapping_mul));
    check!(trial, allreduce(InPlace, spaced_view(mine())?, Max) == spaced(total(u64::max)));
    let at_root = |data, elsewhere| if rank == root { data } else { elsewhere };
    check!(
        trial,
        reduce(mine(), at_root(room(), vec![]), Sum, root) == at_root(total(add), vec![])
    );
    check!(trial, reduce(InPlace, mine(), BitXor, root) == at_root(total(|a, b| a ^ b), mine()));
    check!(trial, scan(mine(), room(), Sum) == fold(0..rank + 1, 0..len, add));
    check!(trial, scan(InPlace, mine(), Max) == fold(0..rank + 1, 0..len, u64::max));
    check!(trial, exscan(mine(), room(), Sum) == fold(0..rank, 0..len, add));

    let own = rank * len..(rank + 1) * len;
    check!(trial, reduce_scatter(items(rank, size * len), room(), Sum) == fold(0..size, own, add));
    let counts: Vec<_> = (0..size).map(|rank| len * (rank % 3)).collect();
    let start = counts[..rank].iter().sum();
    let input = Blocks::counts(items(rank, counts.iter().sum()), &counts);
    let expected = fold(0..size, start..start + counts[rank], add);
    check!(trial, reduce_scatter(input, vec![0; counts[rank]], Sum) == expected);
    Ok(())
}

/// Composes two maps `x -> ax + b` of 32 bits: associative, and not commutative.
fn compose(first: u64, second: u64) -> u64 {
    let [(a, b), (c, d)] = [first, second].map(|map| (map as u32, (map >> 32) as u32));
    u64::from(a.wrapping_mul(c)) | u64::from(b.wrapping_mul(c).wrapping_add(d)) << 32
}

pub fn custom(trial: &Trial) -> Result<()> {
    let (rank, size, len) = (trial.world.rank(), trial.world.size(), trial.len);
    let (mine, room) = (|| items(rank, len), || vec![0; len]);
    let (op, least) = (&Custom::ordered(compose), &Custom::commutative(u64::min));
    let (total, root) = (|| fold(0..size, 0..len, compose), size / 2);

    check!(trial, allreduce(mine(), room(), least) == fold(0..size, 0..len, u64::min));
    check!(trial, allreduce(InPlace, mine(), op) == total());
    check!(trial, allreduce(InPlace, spaced_view(mine())?, op) == spaced(total()));
    check!(trial, reduce(mine(), room(), op, root) == if rank == root { total() } else { room() });
    check!(trial, scan(mine(), room(), op) == fold(0..rank + 1, 0..len, compose));
    let below = if rank == 0 { mine() } else { fold(0..rank, 0..len, compose) };
    check!(trial, exscan(InPlace, mine(), op) == below);
    let own = rank * len..(rank + 1) * len;
    check!(
        trial,
        reduce_scatter(items(rank, size * len), room(), op) == fold(0..size, own, compose)
    );
    Ok(())
}
