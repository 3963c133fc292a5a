//! Structs, ndarray's arrays and serde values as messages.

use std::collections::BTreeMap;

use ndarray::{Array, Array3, Axis, s};
use ringbell::op::Sum;
use ringbell::{Any, Communicator, Datatype, ErrorKind, Operation, Plain, View};
use ringbell_integration::{Link, on_every_link};

use super::{as_rank, assert_fails};

on_every_link!(
    structs_travel_without_their_padding,
    arrays_travel_in_logical_order,
    values_travel_encoded
);

#[derive(Clone, Copy, Debug, Default, PartialEq, Datatype)]
struct Particle {
    kind: u8,
    position: [f64; 3],
    charge: i16,
}

fn structs_travel_without_their_padding(link: Link) {
    link.job(2).run(|_| {
        as_rank(|world| {
            let (rank, peer) = (world.rank(), 1 - world.rank());
            let particle = |rank: usize, at: usize| Particle {
                kind: rank as u8,
                position: [at as f64, -1.5, 0.25],
                charge: -(at as i16),
            };
            for len in [1, 10_000] {
                let sent: Vec<_> = (0..len).map(|at| particle(rank, at)).collect();
                let mut got = world.allocate::<Particle>(len + 1)?;
                let status = world.send_recv(&sent, peer, &mut got, peer, 0)?;
                assert_eq!((status.bytes, status.count::<Particle>()), (27 * len, len));
                assert!((0..len).all(|at| got[at] == particle(peer, at)));
                assert_eq!(got[len], Particle::default());
            }
            let bytes = Datatype::contiguous(size_of::<Particle>(), &u8::datatype())?;
            let padded = world.send(&View::new(&[particle(0, 0)], &bytes), peer, 0);
            assert_fails(padded, ErrorKind::Layout, "padding");
            Ok(())
        })
    });
}

fn arrays_travel_in_logical_order(link: Link) {
    link.job(2).run(|_| {
        as_rank(|world| {
            let (rank, peer) = (world.rank(), 1 - world.rank());
            let cube = |rank| {
                Array3::from_shape_fn((6, 5, 4), |(x, y, z)| 1000 * rank + 100 * x + 10 * y + z)
            };
            let (mine, theirs) = (cube(rank), cube(peer));
            let slices =
                [s![.., .., ..], s![1..;2, ..;-1, 1..3], s![.., 2..3, 3..], s![..0, .., ..;2]];
            for slice in slices {
                let sent = mine.slice(slice).reversed_axes();
                let mut got = Array3::zeros(sent.dim());
                got.invert_axis(Axis(1));
                world.send_recv(&sent, peer, &mut got, peer, 0)?;
                assert_eq!(got, theirs.slice(slice).reversed_axes());
            }

            // ndarray proves two views of one array disjoint, which makes a halo exchange.
            let mut field = mine.clone();
            let (ghost, face) = field.multi_slice_mut((s![.., .., 0], s![.., .., 1]));
            world.scope(|scope| {
                scope.recv(ghost, peer, 0)?;
                scope.send(face, peer, 0).map(drop)
            })?;
            let mut expected = mine.clone();
            expected.slice_mut(s![.., .., 0]).assign(&theirs.slice(s![.., .., 1]));
            assert_eq!(field, expected);

            let mut table = Array::zeros((2, 3));
            world.run(Operation::allgather(&[rank + 1], table.column_mut(1)))?;
            world.allreduce(&mut table.slice_mut(s![.., 1..]), Sum)?;
            assert_eq!(table, ndarray::arr2(&[[0, 2, 0], [0, 4, 0]]));

            let receive =
                world.start(Operation::recv(Array3::<usize>::zeros(mine.dim()), peer, 0))?;
            world.send(&mine, peer, 0)?;
            assert_eq!(receive.wait()?.0, theirs);
            Ok(())
        })
    });
}

fn values_travel_encoded(link: Link) {
    link.job(2).run(|_| {
        as_rank(|world| {
            type Index = BTreeMap<String, (Option<bool>, Vec<u32>)>;
            let index: Index =
                (0..300).map(|n| (format!("né {n}"), (Some(n > 9), (0..n).collect()))).collect();
            if world.rank() == 0 {
                world.send_value(&index, 1, 3)?;
                world.send_value(&(1u32, 2u32), 1, 0)?;
                world.send_value(&u64::MAX, 1, 0)?;
                world.send_value(&7u8, 1, 0)?;
                return world.send_value("the end", 1, 0);
            }
            let (got, status) = world.recv_value::<Index>(Any, Any)?;
            assert_eq!((got, status.source, status.tag), (index, Some(0), 3));
            assert_fails(world.recv_value::<u32>(0, 0), ErrorKind::Value, "not a u32");
            assert_fails(world.recv_value::<String>(0, 0), ErrorKind::Value, "String");
            assert_fails(world.recv_value::<bool>(0, 0), ErrorKind::Value, "not a bool");
            assert_fails(world.recv_value::<u8>(None, 0), ErrorKind::Value, "null rank");
            assert_eq!(world.recv_value::<String>(0, 0)?.0, "the end");
            Ok(())
        })
    });
}

#[test]
fn a_value_past_the_limit_is_refused_at_both_ends() {
    Link::Shm.job(2).run(|_| {
        as_rank(|world| {
            if world.rank() == 0 {
                let text = String::from_utf8(vec![0; Communicator::VALUE_LIMIT + 1]).unwrap();
                assert_fails(world.send_value(&text, 1, 0), ErrorKind::Value, "256 MiB");
                world.send(text.as_bytes(), 1, 0)?;
                return world.send_value(&text[6..], 1, 0);
            }
            assert_fails(world.recv_value::<String>(0, 0), ErrorKind::Value, "256 MiB");
            assert_eq!(world.recv_value::<String>(0, 0)?.1.bytes, Communicator::VALUE_LIMIT);
            Ok(())
        })
    });
}
