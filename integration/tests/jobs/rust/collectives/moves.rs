//! The operations that only move data.

use std::ops::Range;

use ringbell::{Blocks, Datatype, InPlace, Operation, Plain, Result, View};

use super::{Form, Trial, check, item, items};

/// Blocks of the given lengths in falling order, with a gap after each, and the room they take.
fn scattered(counts: &[usize]) -> (Vec<Range<usize>>, usize) {
    let room = counts.iter().map(|count| count + 1).sum();
    let mut end = room;
    let place = |&count: &usize| {
        end -= count + 1;
        end..end + count
    };
    (counts.iter().map(place).collect(), room)
}

/// Zeros, but for each rank's block.
fn filled(ranges: &[Range<usize>], room: usize, block: impl Fn(usize) -> Vec<u64>) -> Vec<u64> {
    let mut all = vec![0; room];
    for (rank, range) in ranges.iter().enumerate() {
        all[range.clone()].copy_from_slice(&block(rank));
    }
    all
}

/// Column `rank` of a matrix that has one for each rank.
fn columns(matrix: Vec<u64>, ranks: usize) -> Result<View<Vec<u64>>> {
    let column = Datatype::vector(matrix.len() / ranks, 1, ranks as isize, &u64::datatype())?;
    Ok(View::new(matrix, &Datatype::resized(0, 8, &column)?).repeat(ranks))
}

pub fn rooted(trial: &Trial) -> Result<()> {
    let (world, len) = (trial.world, trial.len);
    let (rank, size) = (world.rank(), world.size());
    let root = (len + 1) % size;
    let at_root = |data: Vec<u64>| if rank == root { data } else { Vec::new() };
    let all: Vec<_> = (0..size).flat_map(|rank| items(rank, len)).collect();

    let mut data = items(rank, len);
    let outcome = match trial.form {
        Form::Blocking => {
            world.run(Operation::broadcast(&mut data, root).using(trial.algorithm)).map(|_| data)
        }
        _ => trial.own(Operation::broadcast(data, root)),
    };
    trial.judge("broadcast", outcome, items(root, len))?;
    trial.judge("barrier", trial.own(Operation::barrier()).map(|()| Vec::new()), Vec::new())?;

    check!(
        trial,
        gather(items(rank, len), at_root(vec![0; size * len]), root) == at_root(all.clone())
    );
    check!(trial, scatter(at_root(all.clone()), vec![0; len], root) == items(rank, len));
    if rank == root {
        let mut room = vec![0; size * len];
        room[rank * len..][..len].copy_from_slice(&items(rank, len));
        check!(trial, gather(InPlace, room, root) == all);
    } else {
        check!(trial, gather(items(rank, len), Vec::new(), root) == Vec::new());
    }

    let counts: Vec<_> = (0..size).map(|rank| len * (rank % 3)).collect();
    let (ranges, room) = scattered(&counts);
    let uneven = filled(&ranges, room, |rank| items(rank, counts[rank]));
    let blocks = |data| Blocks::ranges(at_root(data), ranges.clone());
    let mine = items(rank, counts[rank]);
    check!(trial, gather(mine.clone(), blocks(vec![0; room]), root) == at_root(uneven.clone()));
    check!(trial, scatter(blocks(uneven), vec![0; counts[rank]], root) == mine);

    let matrix: Vec<_> = (0..size * len).map(|at| item(at % size, at / size)).collect();
    check!(trial, scatter(columns(matrix, size)?, vec![0; len], root) == items(rank, len));
    Ok(())
}

pub fn among_all(trial: &Trial) -> Result<()> {
    let (rank, size, len) = (trial.world.rank(), trial.world.size(), trial.len);
    let all: Vec<_> = (0..size).flat_map(|rank| items(rank, len)).collect();
    check!(trial, allgather(items(rank, len), vec![0; size * len]) == all);
    let matrix = (0..size * len).map(|at| item(at % size, at / size)).collect();
    check!(trial, allgather(items(rank, len), columns(vec![0; size * len], size)?) == matrix);

    let counts: Vec<_> = (0..size).map(|rank| len * (rank % 3)).collect();
    let (ranges, room) = scattered(&counts);
    let block = |rank| items(rank, counts[rank]);
    let mine_only =
        filled(&ranges, room, |of| if of == rank { block(of) } else { vec![0; counts[of]] });
    let expected = filled(&ranges, room, block);
    check!(trial, allgather(InPlace, Blocks::ranges(mine_only, ranges)) == expected);

    let parcel = |from: usize, to: usize, len| items(from * size + to, len);
    let outgoing: Vec<_> = (0..size).flat_map(|to| parcel(rank, to, len)).collect();
    let incoming: Vec<_> = (0..size).flat_map(|from| parcel(from, rank, len)).collect();
    check!(trial, alltoall(outgoing.clone(), vec![0; size * len]) == incoming.clone());
    check!(trial, alltoall(InPlace, outgoing) == incoming);

    let count = |from: usize, to: usize| len * ((from + 2 * to) % 3);
    let sent: Vec<_> = (0..size).map(|to| count(rank, to)).collect();
    let outgoing = (0..size).flat_map(|to| parcel(rank, to, sent[to])).collect::<Vec<_>>();
    let outgoing = Blocks::counts(outgoing, &sent);
    let (ranges, room) = scattered(&(0..size).map(|from| count(from, rank)).collect::<Vec<_>>());
    let incoming = filled(&ranges, room, |from| parcel(from, rank, count(from, rank)));
    check!(trial, alltoall(outgoing.clone(), Blocks::ranges(vec![0; room], ranges)) == incoming);

    // Each rank's parcel goes down a column of its own, with a layout of its own.
    let mut incoming = vec![0; 2 * len * size + size];
    let mut layouts = Vec::new();
    for from in 0..size {
        let parcel = parcel(from, rank, count(from, rank));
        layouts.push((from, Datatype::vector(parcel.len(), 1, size as isize, &u64::datatype())?));
        incoming[from..].iter_mut().step_by(size).zip(parcel).for_each(|(cell, item)| *cell = item);
    }
    check!(
        trial,
        alltoall(outgoing, Blocks::layouts(vec![0; incoming.len()], layouts)) == incoming
    );
    Ok(())
}
