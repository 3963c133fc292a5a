//! Slices seen through layouts, and many of them on one array.

use ringbell::{Datatype, ErrorKind, Halo, Operation, Order, Plain, View};
use ringbell_integration::{Link, announce, await_event, on_every_link};

use super::{LONG, as_rank, assert_fails, pattern};

on_every_link!(
    views_pick_and_place_items,
    a_halo_wraps_a_periodic_grid,
    an_exchange_during_computing_moves_the_items_of_a_plain_one,
    long_parts_move_while_the_closure_computes,
    bad_layouts_are_refused_before_anything_moves,
);

fn views_pick_and_place_items(link: Link) {
    link.job(2).run(|_| {
        as_rank(|world| {
            let (rank, peer) = (world.rank() as u32, 1 - world.rank());
            let item = u32::datatype();
            for (rows, block) in [(5, 1), (30_000, 1), (24, 4096)] {
                let stride = block + 3;
                let array = |rank: u32| (0..(rows * stride) as u32).map(move |at| 2 * at + rank);
                let picked = Datatype::vector(rows, block, stride as isize, &item)?;
                let backwards = Datatype::vector(rows, block, -(block as isize), &item)?;
                let into = View::new(vec![0u32; rows * block], &backwards).at((rows - 1) * block);
                let receive = world.start(Operation::recv(into, peer, 0))?;
                world.send(&View::new(array(rank).collect::<Vec<_>>(), &picked).at(2), peer, 0)?;

                let theirs: Vec<_> = array(peer as u32).collect();
                let expected = theirs.chunks(stride).rev().flat_map(|row| &row[2..2 + block]);
                assert!(receive.wait()?.0.into_inner().iter().eq(expected), "{rows} of {block}");
            }
            Ok(())
        })
    });
}

/// Each rank holds a tile of a ring of tiles that also wraps onto itself from top to bottom.
fn a_halo_wraps_a_periodic_grid(link: Link) {
    for &ranks in link.pick(&[1, 2, 3][..], &[2]) {
        link.job(ranks).run(|_| {
            as_rank(|world| {
                let (rank, size) = (world.rank(), world.size());
                let (left, right) = ((rank + size - 1) % size, (rank + 1) % size);
                for [rows, columns] in [[4, 5], [20_000, 4], [4, 20_000]] {
                    let cell = |rank: usize, row: usize, column: usize| [rank, row, column];
                    let item = <[usize; 3]>::datatype();
                    let side = Datatype::vector(rows - 2, 1, columns as isize, &item)?;
                    let edge = |row| {
                        Datatype::subarray(
                            &[rows, columns],
                            &[1, columns - 2],
                            &[row, 1],
                            Order::C,
                            &item,
                        )
                    };
                    let mut halo = Halo::new(rows * columns);
                    halo.send(columns + 1, &side, left, 0)?;
                    halo.recv(2 * columns - 1, &side, right, 0)?;
                    halo.send(2 * columns - 2, &side, right, 1)?;
                    halo.recv(columns, &side, left, 1)?;
                    halo.send(0, &edge(rows - 2)?, rank, 2)?;
                    halo.recv(0, &edge(0)?, rank, 2)?;
                    halo.recv(0, &edge(rows - 1)?, None, 2)?;

                    let mut tile: Vec<_> = (0..rows * columns)
                        .map(|at| cell(rank, at / columns, at % columns))
                        .collect();
                    world.exchange(&halo, &mut tile)?;
                    for (at, &found) in tile.iter().enumerate() {
                        let (row, column) = (at / columns, at % columns);
                        let inner =
                            ((1..rows - 1).contains(&row), (1..columns - 1).contains(&column));
                        let expected = match inner {
                            (true, false) if column == 0 => cell(left, row, columns - 2),
                            (true, false) => cell(right, row, 1),
                            (false, true) if row == 0 => cell(rank, rows - 2, column),
                            _ => cell(rank, row, column),
                        };
                        assert_eq!(found, expected);
                    }
                }
                Ok(())
            })
        });
    }
}

/// Rank 0 computes during the exchange, while rank 1 makes plain ones.
fn an_exchange_during_computing_moves_the_items_of_a_plain_one(link: Link) {
    link.job(2).run(|link| {
        as_rank(|world| {
            let (rank, peer) = (world.rank(), 1 - world.rank());
            let mut rng = fastrand::Rng::with_seed(16);
            for round in 0..link.pick(20, 3) {
                let (rows, width) =
                    (rng.usize(1..9), if round == 0 { 20_000 } else { rng.usize(..9) });
                // Six bands of columns: two are sent, two received, and one has the null rank.
                let band = Datatype::vector(rows, width, 6 * width as isize, &u32::datatype())?;
                let mut origins: Vec<_> = (0..6).map(|band| band * width).collect();
                rng.shuffle(&mut origins);
                let mut halo = Halo::new(6 * rows * width);
                halo.recv(origins[0], &band, None, 0)?;
                halo.send(origins[5], &band, None, 0)?;
                for (at, to) in [(1, peer), (3, rank)] {
                    halo.send(origins[at], &band, to, 0)?;
                    halo.recv(origins[at + 1], &band, to, 0)?;
                }
                let before = |rank: usize, at: usize| (2 * at + rank) as u32;
                let mut array: Vec<_> = (0..6 * rows * width).map(|at| before(rank, at)).collect();
                let mut expected = array.clone();
                if rank == 0 {
                    let seen = world.exchange_during(&halo, &mut array, |array| {
                        // The barrier ends only after rank 1's exchange has.
                        world.barrier().map(|()| {
                            let seen = array.to_vec();
                            array.fill(u32::MAX);
                            seen
                        })
                    })??;
                    assert!(seen == expected);
                    expected.fill(u32::MAX);
                } else {
                    world.exchange(&halo, &mut array)?;
                    world.barrier()?;
                }
                for at in (0..rows).flat_map(|row| 6 * width * row..6 * width * row + width) {
                    expected[origins[2] + at] = before(peer, origins[1] + at);
                    expected[origins[4] + at] = before(rank, origins[3] + at);
                }
                assert!(array == expected, "{rows} rows of {width}");
            }
            Ok(())
        })
    });
}

/// Rank 0's closure makes no call, and lasts until rank 1 has ended its exchange.
fn long_parts_move_while_the_closure_computes(link: Link) {
    let needs_setting = matches!(link, Link::Shm | Link::Tcp);
    link.job(2).env("RINGBELL_PROGRESS_THREAD", if needs_setting { "1" } else { "0" }).run(|_| {
        as_rank(|world| {
            let (rank, peer) = (world.rank(), 1 - world.rank());
            let half = Datatype::contiguous(LONG, &u8::datatype())?;
            let mut halo = Halo::new(2 * LONG);
            halo.send(0, &half, peer, 0)?;
            halo.recv(LONG, &half, peer, 0)?;
            for event in ["while connecting", "once connected"] {
                let mut array = pattern(rank, LONG).repeat(2);
                if rank == 0 {
                    world.exchange_during(&halo, &mut array, |_| await_event(event))?;
                } else {
                    world.exchange(&halo, &mut array)?;
                    announce(event);
                }
                assert!(array[LONG..] == pattern(peer, LONG));
            }
            Ok(())
        })
    });
}

fn bad_layouts_are_refused_before_anything_moves(link: Link) {
    link.job(2).run(|_| {
        as_rank(|world| {
            let (peer, mut array) = (1 - world.rank(), [0i32; 12]);
            let column = Datatype::vector(3, 1, 4, &i32::datatype())?;
            let row = Datatype::contiguous(4, &i32::datatype())?;
            let thrice = Datatype::vector(3, 1, 0, &i32::datatype())?;
            let view = View::new(&array, &column);
            assert_fails(world.send(&view.clone().at(4), peer, 0), ErrorKind::Layout, "");
            assert_fails(world.send(&view.clone().at(usize::MAX), peer, 0), ErrorKind::Layout, "");
            assert_fails(world.send(&view.clone().repeat(2), peer, 0), ErrorKind::Layout, "");
            assert_fails(
                world.send(&View::new(view, &row), peer, 0),
                ErrorKind::Buffer,
                "plain slice",
            );
            let overlapping = world.recv(&mut View::new(&mut array, &thrice), peer, 0);
            assert_fails(overlapping, ErrorKind::Layout, "overlap");

            let mut halo = Halo::new(array.len());
            halo.send(0, &column, peer, 0)?;
            halo.send(0, &thrice, peer, 1)?;
            assert_fails(halo.recv(4, &row, peer, 0), ErrorKind::Layout, "sent with tag 0");
            assert_fails(halo.recv(1, &thrice, peer, 0), ErrorKind::Layout, "overlap");
            assert_fails(halo.recv(4, &column, peer, 0), ErrorKind::Layout, "");
            halo.recv(1, &column, peer, 0)?;
            assert_fails(halo.recv(1, &column, peer, 1), ErrorKind::Layout, "received with tag 0");
            assert_fails(halo.send(8, &row, peer, 1), ErrorKind::Layout, "received with tag 0");
            assert_fails(world.exchange(&halo, &mut array[1..]), ErrorKind::Buffer, "has 11");
            halo.send(2, &column, 2, 0)?;
            assert_fails(world.exchange(&halo, &mut array), ErrorKind::Rank, "rank 2");
            let during =
                |array: &mut [i32]| world.exchange_during(&halo, array, |_| unreachable!());
            assert_fails(during(&mut [0; 12]), ErrorKind::Rank, "rank 2");
            assert_fails(during(&mut [0; 11]), ErrorKind::Buffer, "has 11");

            world.barrier()?;
            assert_eq!(world.try_probe(peer, ringbell::Any)?, None);
            world.barrier()
        })
    });
}
