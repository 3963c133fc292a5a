//! Block-cyclic distributions against a filter of all items.

use ringbell_typecache::{BlockCyclic, Datatype, Order, Plain};

#[test]
fn a_rank_gets_the_items_whose_blocks_fall_to_it() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let [rows, columns] = [0; 2].map(|_| {
            let (length, block, ranks) =
                (random.usize(1..12), random.usize(1..14), random.usize(1..5));
            BlockCyclic { length, block, ranks, coordinate: random.usize(..ranks) }
        });
        let falls =
            |axis: BlockCyclic, index: usize| index / axis.block % axis.ranks == axis.coordinate;
        let items = Vec::from_iter(0..(rows.length * columns.length) as u8);
        let own = items.iter().copied().filter(|&item| {
            let item = usize::from(item);
            falls(rows, item / columns.length) && falls(columns, item % columns.length)
        });
        let own = Vec::from_iter(own);
        for (axes, order) in [([rows, columns], Order::C), ([columns, rows], Order::Fortran)] {
            let part = Datatype::distributed(&axes, order, &u8::datatype()).unwrap();
            assert_eq!(part.pack(&items, 1).unwrap(), own, "{axes:?}");
            assert_eq!(part.extent(), items.len() as isize);
        }
    }
}
