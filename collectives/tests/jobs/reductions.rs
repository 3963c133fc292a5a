//! The values that reductions give, whichever way they travel.

use crate::*;
use ringbell_typecache::Located;

/// Runs `check` with messages and with shared memory, on short and long vectors.
fn on_each_path(size: usize, check: impl Fn(&Communicator, Algorithm, usize) + Sync) {
    job(size, |world| {
        for algorithm in [Algorithm::RecursiveDoubling, Algorithm::Ring, Algorithm::SharedMemory] {
            [3, 3000, 30_000].into_iter().for_each(|count| check(world, algorithm, count));
        }
    });
}

#[test]
fn padded_pairs_keep_the_lowest_index_of_a_tie() {
    on_each_path(3, |world, algorithm, count| {
        let pair = |rank: usize, at: usize| Located {
            value: ((rank + at) % 2) as f64,
            index: 9 - rank as i32,
        };
        let mut pairs: Vec<_> = (0..count).map(|at| pair(world.rank(), at)).collect();
        let datatype = Datatype::of(Element::F64I32);
        perform(
            world,
            &Call::Allreduce(in_place(&mut pairs, &datatype, Op::MaxLoc)),
            algorithm,
            Form::Blocking,
        )
        .unwrap();
        assert!(
            pairs
                .iter()
                .enumerate()
                .all(|(at, pair)| (pair.value, pair.index) == (1.0, [8, 7][at % 2]))
        );
    });
}

#[test]
fn a_nan_from_any_rank_wins_a_maximum() {
    on_each_path(3, |world, algorithm, count| {
        let mut items: Vec<_> =
            (0..count).map(|at| if at % 3 == world.rank() { f64::NAN } else { 1.0 }).collect();
        perform(
            world,
            &Call::Allreduce(in_place(&mut items, &F64, Op::Max)),
            algorithm,
            Form::Blocking,
        )
        .unwrap();
        assert!(items.iter().all(|item| item.is_nan()));
    });
}

#[test]
fn an_average_divides_by_the_ranks_that_contributed() {
    on_each_path(4, |world, algorithm, count| {
        let mut items = vec![world.rank() as f64; count];
        perform(
            world,
            &Call::Allreduce(in_place(&mut items, &F64, Op::Average)),
            algorithm,
            Form::Blocking,
        )
        .unwrap();
        assert_eq!(items, vec![1.5; count]);
    });
    let prefixes = job(4, |world| {
        let [mut scan, mut exscan] = [[world.rank() as f64 + 1.0]; 2];
        run(world, &Call::Scan(in_place(&mut scan, &F64, Op::Average))).unwrap();
        run(world, &Call::Exscan(in_place(&mut exscan, &F64, Op::Average))).unwrap();
        (scan[0], exscan[0])
    });
    assert_eq!(prefixes, [(1.0, 1.0), (1.5, 1.0), (2.0, 1.5), (2.5, 2.0)]);
}

/// The bits of sums whose order shows, for the first items of each kind of reduction.
fn rough_sums(world: &Communicator, count: usize, form: Form) -> Vec<u64> {
    const SHOWN: usize = 40;
    let (size, rank) = (world.size(), world.rank());
    let mut random = fastrand::Rng::with_seed(rank as u64);
    let shown: Vec<f64> =
        (0..SHOWN).map(|_| (random.f64() - 0.5) * 10f64.powi(random.i32(0..6))).collect();
    let mut bits = Vec::new();
    for kind in 0..4 {
        let mut items: Vec<f64> = (0..count * size).map(|at| shown[at % count % SHOWN]).collect();
        let mut result = vec![0.0; count];
        let operands = Operands {
            send: Some(items.as_mut_ptr().cast()),
            ..in_place(&mut result, &F64, Op::Sum)
        };
        let calls = [
            Call::Allreduce(operands),
            Call::Reduce { operands, root: 1 },
            Call::ReduceScatter { operands, counts: None },
            Call::Scan(operands),
        ];
        perform(world, &calls[kind], Algorithm::Tuned, form).unwrap();
        bits.extend(result[..SHOWN].iter().map(|item: &f64| item.to_bits()));
    }
    bits
}

fn all_rough_sums(settings: &[(&str, &str)]) -> Vec<Vec<Vec<u64>>> {
    job_with(7, settings, |world| {
        warm_up(world);
        let each_form =
            |count| [Form::Blocking, Form::NonBlocking].map(|form| rough_sums(world, count, form));
        let mut results: Vec<_> = [40, 2000, 33_000].into_iter().flat_map(each_form).collect();
        results.dedup();
        results
    })
}

#[test]
fn reproducible_bits_depend_on_neither_length_nor_placement() {
    let reference = all_rough_sums(&[]);
    assert!(reference.iter().all(|results| results.len() == 1));
    for setting in
        [("RANKS_PER_MACHINE", "3"), ("RANKS_PER_MACHINE", "1"), ("ALGORITHM", "pipeline")]
    {
        assert!(all_rough_sums(&[setting]) != reference, "{setting:?} changes nothing");
        assert!(all_rough_sums(&[setting, ("REPRODUCIBLE", "1")]) == reference, "{setting:?}");
    }
}
