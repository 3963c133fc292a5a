//! Messages carry their element type, and fill whole items.

use ringbell::{
    Communicator, Complex, Datatype, ErrorKind, Halo, Operation, Plain, Result, Status, View,
};
use ringbell_integration::{Link, on_every_link};

use super::{LONG, as_rank, assert_fails};

on_every_link!(
    every_receive_checks_every_send,
    equal_sequences_of_elements_match,
    values_and_slices_do_not_mix,
    a_halo_message_must_fill_its_part,
);

type Send = fn(&Communicator, Vec<f64>) -> Result<()>;
type Recv<T> = fn(&Communicator, Vec<T>) -> Result<Status>;

fn whole<T: Plain>(items: &[T]) -> Datatype {
    Datatype::contiguous(items.len(), &T::datatype()).unwrap()
}

/// Each sends to rank 1 with tag 0.
const SENDS: [Send; 8] = [
    |world, data| world.send(&data, 1, 0),
    |world, data| world.send(&View::new(&data, &whole(&data)), 1, 0),
    |world, data| world.send_recv(&data, 1, &mut [], None, 0).map(drop),
    |world, data| world.run(Operation::send_synchronous(&data, 1, 0)).map(drop),
    |world, data| world.scope(|scope| scope.send(&data, 1, 0).map(drop)),
    |world, data| Ok(world.start(Operation::send(data, 1, 0))?.wait().map(drop)?),
    |world, data| {
        let mut send = world.persist(Operation::send(data, 1, 0))?;
        send.start().and_then(|()| send.wait()).map(drop)
    },
    |world, mut data| {
        let mut halo = Halo::new(data.len());
        halo.send(0, &whole(&data), 1, 0)?;
        world.exchange(&halo, &mut data)
    },
];

/// Each receives from rank 0 with tag 0.
fn receives<T: Plain>() -> [Recv<T>; 12] {
    fn block_on<F: Future>(future: F) -> F::Output {
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
    }
    [
        |world, mut room| world.recv(&mut room, 0, 0),
        |world, room| world.recv(&mut View::new(room.clone(), &whole(&room)), 0, 0),
        |world, mut room| world.send_recv(&[], None, &mut room, 0, 0),
        |world, mut room| world.run(Operation::recv(&mut room, 0, 0)),
        |world, mut room| world.scope(|scope| Ok(scope.recv(&mut room, 0, 0)?.wait()?.1)),
        |world, mut room| {
            world.scope(|scope| scope.recv(&mut room, 0, 0).map(|_| Status::default()))
        },
        |world, room| Ok(world.start(Operation::recv(room, 0, 0))?.wait()?.1),
        |world, room| Ok(block_on(world.start(Operation::recv(room, 0, 0))?)?.1),
        |world, room| {
            let mut receive = world.persist(Operation::recv(room, 0, 0))?;
            receive.start().and_then(|()| block_on(receive.done()))
        },
        |world, mut room| world.claim(0, 0)?.recv(&mut room),
        |world, mut room| {
            world.probe(0, 0)?;
            Ok(world.try_recv(&mut room, 0, 0)?.unwrap())
        },
        |world, mut room| {
            let mut halo = Halo::new(room.len());
            halo.recv(0, &whole(&room), 0, 0)?;
            world.exchange(&halo, &mut room).map(|()| Status::default())
        },
    ]
}

fn every_receive_checks_every_send(link: Link) {
    link.job(2).run(|_| {
        as_rank(|world| {
            for len in [2, LONG / 8] {
                let forms = receives::<f32>().into_iter().zip(receives::<f64>());
                for (send, (wrong, right)) in SENDS.iter().cycle().zip(forms) {
                    if world.rank() == 0 {
                        send(world, vec![1.5; len])?;
                        send(world, vec![1.5; len])?;
                        world.send(&vec![0_u8; 8 * len - 1], 1, 0)?;
                        continue;
                    }
                    let words = "from rank 0 with tag 0 holds f64, but is received as f32";
                    assert_fails(wrong(world, vec![0.0; 2 * len]), ErrorKind::Type, words);
                    right(world, vec![0.0; len])?;
                    let words = format!("has {} bytes", 8 * len - 1);
                    assert_fails(right(world, vec![0.0; len]), ErrorKind::Type, &words);
                }
            }
            world.barrier()
        })
    });
}

fn equal_sequences_of_elements_match(link: Link) {
    #[derive(Clone, Copy, Datatype)]
    #[repr(C)]
    struct Pair<A, B>(A, B);
    #[derive(Clone, Copy, Datatype)]
    #[repr(C)]
    struct Particle([f64; 2], u32);

    /// The error of receiving `sent` into `room`, if any.
    fn refusal<S: Plain, R: Plain>(
        world: &Communicator,
        sent: &[S],
        mut room: Vec<R>,
    ) -> Option<String> {
        world
            .scope(|scope| {
                scope.send(sent, world.rank(), 0)?;
                scope.recv(&mut room, world.rank(), 0).map(drop)
            })
            .inspect_err(|error| assert_eq!(error.kind(), ErrorKind::Type, "{error}"))
            .err()
            .map(|error| error.to_string())
    }
    link.job(1).run(|_| {
        as_rank(|world| {
            let (particle, nested) = (Particle([0.0; 2], 0), Pair(0.0, Pair(0.0, 0_u32)));
            let fits = [
                refusal(world, &[[0.5; 3]; 2], vec![0.0; 7]),
                refusal(world, &[0.5; 6], vec![[0.0; 3]; 3]),
                refusal(world, &[Pair(0.5, 0.5)], vec![0.0; 2]),
                refusal(world, &[0_u8; 8], vec![0_u32; 3]),
                refusal(world, &[particle], vec![0_u8; 21]),
                refusal(world, &[0_u8; 20], vec![particle; 2]),
                refusal(world, &[[particle; 3]], vec![nested; 4]),
                refusal(world, &[Pair(particle, nested)], vec![particle; 2]),
                refusal(world, &[0.5; 0], vec![0_i32]),
            ];
            assert_eq!(fits, [const { None }; 9]);
            let refused = [
                (
                    refusal(world, &[0_u8; 3], vec![0_u32]),
                    "(u8) and has 3 bytes, but is received as u32",
                ),
                (refusal(world, &[0_i32], vec![0_u32]), "i32, but is received as u32"),
                (refusal(world, &[0_i8], vec![0_i16]), "i8, but is received as i16"),
                (refusal(world, &[0.5; 4], vec![[0.0; 3]; 2]), "items of 24 bytes"),
                (refusal(world, &[0_u8; 24], vec![particle; 2]), "items of 20 bytes"),
                (refusal(world, &[0.5; 2], vec![Complex::new(0.0, 0.0)]), "as complex f64"),
                (refusal(world, &[particle; 2], vec![0.0; 5]), "holds struct { f64, u32, .. }"),
                (refusal(world, &[Pair(0.5, 0_u32); 5], vec![particle; 3]), "as struct { f64, u32"),
            ];
            for (error, words) in refused {
                assert!(
                    error.as_ref().is_some_and(|error| error.contains(words)),
                    "{words}: {error:?}"
                );
            }

            // A claimed message waits for a buffer of its type.
            world.send(&[7_u64], 0, 0)?;
            let (mut message, mut got) = (world.claim(0, 0)?, [0_u64]);
            assert_fails(message.recv(&mut [0.0]), ErrorKind::Type, "u64");
            message.recv(&mut got)?;
            assert_eq!(got, [7]);
            Ok(())
        })
    });
}

fn values_and_slices_do_not_mix(link: Link) {
    link.job(2).run(|_| {
        as_rank(|world| {
            if world.rank() == 0 {
                world.send(&[5_i8], 1, 0)?;
                world.send_value(&5_i8, 1, 0)?;
                return world.send_value("forwarded", 1, 0);
            }
            let (as_value, as_slice) =
                (world.recv_value::<i8>(0, 0), world.recv(&mut [0_i8], 0, 0));
            assert_fails(as_value, ErrorKind::Type, "holds i8, but is received as a serde value");
            assert_fails(as_slice, ErrorKind::Type, "holds a serde value, but is received as i8");
            let mut bytes = [0_u8; 20];
            let len = world.recv(&mut bytes, 0, 0)?.bytes;
            world.send(&bytes[..len], 1, 0)?;
            assert_eq!(world.recv_value::<String>(1, 0)?.0, "forwarded");
            Ok(())
        })
    });
}

fn a_halo_message_must_fill_its_part(link: Link) {
    link.job(2).run(|_| {
        as_rank(|world| {
            let peer = 1 - world.rank();
            for sent in [2, 0] {
                let mut line = [1.5, 1.5, 1.5, 0.0, 0.0, 0.0, 0.0];
                let mut halo = Halo::new(line.len());
                halo.send(0, &whole(&line[..sent]), peer, 0)?;
                halo.recv(3, &whole(&line[..3]), peer, 0)?;
                halo.send(0, &f64::datatype(), peer, 1)?;
                halo.recv(6, &f64::datatype(), peer, 1)?;
                let words = format!("has {} bytes, but its part of the halo has 24", 8 * sent);
                assert_fails(world.exchange(&halo, &mut line), ErrorKind::Type, &words);
                assert_eq!(line[6], 1.5, "the other parts still arrive");
            }
            world.barrier()
        })
    });
}
