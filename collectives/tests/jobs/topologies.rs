//! Grids and graphs.

use crate::*;
use ringbell_collectives::{Graph, Grid, Topology, TopologyError};

#[test]
fn a_block_sent_up_is_received_from_below_even_between_the_same_two_ranks() {
    let grid = Grid::new(&[1, 2, 3, 2], &[true, true, true, false]).unwrap();
    let size = grid.size();
    let topology = Topology::Grid(grid);
    for (from, to) in (0..size * size).map(|pair| (pair / size, pair % size)) {
        let (destinations, sources) = (topology.destinations(from), topology.sources(to));
        let sent = (0..8).map(|index| topology.send_block(index));
        let sent = sent.filter(|&block| destinations[block] == Some(to));
        let received = (0..8).filter(|&block| sources[block] == Some(from));
        let opposite = |block| [1, 0, 3, 2, 5, 4, 7, 6][block];
        assert!(sent.map(opposite).eq(received), "from {from} to {to}");
    }
}

#[test]
fn neighbours_come_by_dimension_with_the_lower_first() {
    let topology = Topology::Grid(Grid::new(&[2, 3], &[false, true]).unwrap());
    assert_eq!(topology.sources(0), [None, Some(3), Some(2), Some(1)]);
}

#[test]
fn a_graph_keeps_the_order_and_the_repeats_of_its_edges() {
    let topology = Topology::Graph(Graph::new(4, &[3, 0, 3], &[2, 1]).unwrap());
    assert_eq!(topology.sources(0), [Some(3), Some(0), Some(3)]);
    assert_eq!(topology.destinations(0), [Some(2), Some(1)]);
    assert_eq!([0, 1].map(|index| topology.send_block(index)), [0, 1]);
}

/// The coordinates of each rank.
fn points(dims: &[usize]) -> Vec<Vec<usize>> {
    let Some((&length, rest)) = dims.split_first() else {
        return vec![vec![]];
    };
    let slab = |coord| points(rest).into_iter().map(move |point| [vec![coord], point].concat());
    (0..length).flat_map(slab).collect()
}

fn kept<T: Copy>(items: &[T], keep: &[bool], wanted: bool) -> Vec<T> {
    (0..items.len()).filter(|&dim| keep[dim] == wanted).map(|dim| items[dim]).collect()
}

#[test]
fn grids_match_a_list_of_points() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let dims: Vec<_> = (0..rng.usize(..5)).map(|_| rng.usize(1..5)).collect();
        let [periodic, keep] = [(); 2].map(|()| Vec::from_iter(dims.iter().map(|_| rng.bool())));
        let (grid, points) = (Grid::new(&dims, &periodic).unwrap(), points(&dims));
        let rank = rng.usize(..points.len());
        assert_eq!(grid.size(), points.len());
        assert_eq!(grid.coords(rank).unwrap(), points[rank]);

        for dim in 0..dims.len() {
            let moved = |by| {
                let mut coords: Vec<_> = points[rank].iter().map(|&at| at as isize).collect();
                coords[dim] += by;
                let found = grid.rank(&coords).ok();
                if periodic[dim] {
                    coords[dim] = (coords[dim] + 12) % dims[dim] as isize;
                }
                let coords: Vec<_> = coords.iter().map(|&at| at as usize).collect();
                assert_eq!(found, points.iter().position(|point| *point == coords));
                found
            };
            let by = rng.isize(-6..=6);
            assert_eq!(grid.shift(rank, dim, by), Ok((moved(-by), moved(by))));
        }

        let sub = Grid::new(&kept(&dims, &keep, true), &kept(&periodic, &keep, true)).unwrap();
        let dropped = |rank: usize| kept(&points[rank], &keep, false);
        let members = (0..points.len()).filter(|&other| dropped(other) == dropped(rank));
        assert_eq!(grid.sub_grid(rank, &keep), Ok((sub, members.collect())));
    }
}

#[test]
fn the_longest_shifts_do_not_overflow() {
    let grid = Grid::new(&[3, 2], &[true, false]).unwrap();
    assert_eq!(grid.shift(2, 0, isize::MIN), Ok((Some(0), Some(4))));
    assert_eq!(grid.shift(1, 1, isize::MAX), Ok((None, None)));
}

#[test]
fn bad_shapes_and_questions_are_refused() {
    for dims in [vec![2, 0], vec![1 << 16, 1 << 16], vec![usize::MAX, 2]] {
        assert_eq!(Grid::new(&dims, &[true; 2]), Err(TopologyError::Shape { dims }));
    }
    assert!(matches!(Grid::new(&[2], &[]), Err(TopologyError::Length { .. })));
    let grid = Grid::new(&[3, 2], &[true, false]).unwrap();
    assert_eq!(grid.check_fits(6), Ok(()));
    assert!(matches!(grid.check_fits(5), Err(TopologyError::TooLarge { .. })));
    assert_eq!(grid.coords(6), Err(TopologyError::Rank { rank: 6, size: 6 }));
    assert_eq!(grid.shift(0, 2, 1), Err(TopologyError::Dimension { dim: 2, dims: 2 }));
    assert!(matches!(grid.rank(&[0]), Err(TopologyError::Length { .. })));
    assert!(matches!(grid.sub_grid(0, &[true]), Err(TopologyError::Length { .. })));
}

fn balanced<const N: usize>(ranks: usize, mut dims: [usize; N]) -> Option<[usize; N]> {
    let given = dims;
    let result = Grid::balance(ranks, &mut dims);
    assert!(result.is_ok() || dims == given);
    result.ok().map(|()| dims)
}

#[test]
fn fixed_lengths_stay_and_must_divide_the_ranks() {
    assert_eq!(balanced(6, [0, 3, 0]), Some([2, 3, 1]));
    assert_eq!(balanced(6, [2, 3]), Some([2, 3]));
    assert_eq!(balanced(1, []), Some([]));
    assert_eq!(balanced(7, [0, 3, 0]), None);
    assert_eq!(balanced(12, [2, 3]), None);
    assert_eq!(balanced(0, [0]), None);
    assert_eq!(balanced(usize::MAX, [0]), None);
    assert_eq!(balanced(4, [usize::MAX, 2, 0]), None);
}

#[test]
fn lengths_are_the_best_of_every_factoring() {
    for ranks in 1..=400_usize {
        let divisors: Vec<_> = (1..=ranks).filter(|&n| ranks.is_multiple_of(n)).collect();
        let mut lists = vec![vec![]];
        for count in 1..=4 {
            let longer = |list: &Vec<usize>| {
                Vec::from_iter(divisors.iter().map(|&next| [&list[..], &[next]].concat()))
            };
            lists = lists.iter().flat_map(longer).collect();
            lists.retain(|list| list.is_sorted_by(|a, b| a >= b));
            let exact = lists.iter().filter(|list| list.iter().product::<usize>() == ranks);
            let want = exact.min_by_key(|&list| (list.iter().sum::<usize>(), list));
            let mut dims = vec![0; count];
            Grid::balance(ranks, &mut dims).unwrap();
            assert_eq!(Some(&dims), want, "{ranks}");
        }
    }
}

#[test]
fn large_numbers_with_many_divisors_or_none_are_factored() {
    assert_eq!(balanced(2_147_483_647, [0, 0]), Some([2_147_483_647, 1]));
    assert_eq!(balanced(1 << 30, [0; 3]), Some([1024; 3]));
    for count in [3, 6, 9, 12, 1000] {
        let mut dims = vec![0; count];
        Grid::balance(2_095_133_040, &mut dims).unwrap();
        assert_eq!(dims.iter().product::<usize>(), 2_095_133_040);
    }
}

#[test]
fn edges_lead_to_ranks_and_have_one_weight_each() {
    let outside = Err(TopologyError::Rank { rank: 3, size: 3 });
    assert_eq!(Graph::new(3, &[3], &[]), outside);
    assert_eq!(Graph::new(3, &[], &[0, 3]), outside);

    let graph = Graph::new(3, &[1], &[0, 2]).unwrap();
    assert_eq!(graph.weights(), None);
    let error = graph.clone().with_weights(&[7], &[8]).unwrap_err();
    assert_eq!(error.to_string(), "1 destination weights were given: give 2");
    let graph = graph.with_weights(&[7], &[8, 9]).unwrap();
    assert_eq!(graph.weights(), Some((&[7][..], &[8, 9][..])));
}

const RANKS: usize = 4;

/// Source, destination and weight, with repeats and self-edges. Rank 0 names none.
fn named_by(rank: usize) -> Vec<(usize, usize, u32)> {
    let mut rng = fastrand::Rng::with_seed(rank as u64);
    (0..7 * rank).map(|_| (rng.usize(..RANKS), rng.usize(..RANKS), rng.u32(..))).collect()
}

fn check_edges(world: &Communicator) {
    let rank = world.rank();
    assert!(world.with_edges(&[(0, RANKS)], None).is_err());
    assert!(world.with_edges(&[(0, 1)], Some(&[])).is_err());

    let named = named_by(rank).into_iter().map(|(from, to, weight)| ((from, to), weight));
    let (edges, weights): (Vec<_>, Vec<_>) = named.collect();
    let made = world.with_edges(&edges, Some(&weights)).unwrap();

    let all = || (0..RANKS).flat_map(named_by);
    let (sources, ins): (Vec<_>, Vec<_>) =
        all().filter_map(|(from, to, weight)| (to == rank).then_some((from, weight))).collect();
    let (destinations, outs): (Vec<_>, Vec<_>) =
        all().filter_map(|(from, to, weight)| (from == rank).then_some((to, weight))).collect();
    let want = Graph::new(RANKS, &sources, &destinations).unwrap();
    let want = Topology::Graph(want.with_weights(&ins, &outs).unwrap());
    assert_eq!(made.topology(), Some(&want));
}

#[test]
fn both_ends_learn_of_each_edge_in_one_order() {
    job(RANKS, check_edges);
}
