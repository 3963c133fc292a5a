//! Which receive gets which message.

use ringbell::{Any, ErrorKind, Operation, Status};
use ringbell_integration::{Link, on_every_link};

use super::{LONG, as_rank, assert_fails, pattern};

on_every_link!(
    receives_match_as_a_list_would,
    bad_arguments_leave_the_job_whole,
    a_rank_can_talk_to_itself_and_to_nobody,
    probes_find_and_claim_messages,
);

/// Ranks 1 and 2 send a seeded series; rank 0 asks by random patterns and keeps a list of its own.
fn receives_match_as_a_list_would(link: Link) {
    link.job(3).run(|link| {
        as_rank(|world| {
            let series = |rank: usize| -> Vec<(i32, Vec<u8>)> {
                let mut rng = fastrand::Rng::with_seed(rank as u64);
                let mut message = |number| {
                    let len = if rng.u8(..16) == 0 { LONG } else { rng.usize(8..200) };
                    ([0, 1, 77, i32::MAX][rng.usize(..4)], pattern(1000 * rank + number, len))
                };
                (0..link.pick(400, 40)).map(&mut message).collect()
            };
            if world.rank() > 0 {
                let series = series(world.rank());
                return world.scope(|scope| {
                    series.iter().try_for_each(|(tag, data)| scope.send(data, 0, *tag).map(drop))
                });
            }
            let mut waiting = [Vec::new(), series(1), series(2)];
            let mut rng = fastrand::Rng::with_seed(9);
            let mut room = vec![0u8; LONG];
            while let Some(from) =
                rng.choice([1, 2]).into_iter().chain([1, 2]).find(|&rank| !waiting[rank].is_empty())
            {
                let tag = waiting[from][rng.usize(..waiting[from].len())].0;
                let (any_source, any_tag) = (rng.bool(), rng.bool());
                let status = match (any_source, any_tag) {
                    (false, false) => world.recv(&mut room, from, tag),
                    (false, true) => world.recv(&mut room, from, Any),
                    (true, false) => world.recv(&mut room, Any, tag),
                    (true, true) => world.recv(&mut room, Any, Any),
                }?;
                let source = status.source.unwrap();
                assert!(any_source || source == from);
                let first = waiting[source].iter().position(|(sent, _)| any_tag || *sent == tag);
                let (tag, data) = waiting[source].remove(first.unwrap());
                assert_eq!(status.tag, tag);
                assert!(room[..status.bytes] == data, "a message overtook another");
            }
            Ok(())
        })
    });
}

fn bad_arguments_leave_the_job_whole(link: Link) {
    link.job(2).run(|_| {
        as_rank(|world| {
            let (peer, mut got) = (1 - world.rank(), [0]);
            assert_fails(world.send(&[1], 2, 0), ErrorKind::Rank, "rank 2");
            assert_fails(world.recv(&mut got, usize::MAX, 0), ErrorKind::Rank, "rank 1844");
            assert_fails(world.probe(5, Any), ErrorKind::Rank, "rank 5");
            assert_fails(world.send(&[1], peer, -1), ErrorKind::Tag, "-1");
            assert_fails(world.recv(&mut got, Any, i32::MIN), ErrorKind::Tag, "-2147483648");
            assert_fails(world.send_recv(&[1], peer, &mut got, 2, 0), ErrorKind::Rank, "rank 2");
            assert_fails(world.broadcast(&mut got, 2), ErrorKind::Rank, "2");
            let refused = world.start(Operation::send(vec![3], 9, 0)).unwrap_err();
            assert_eq!((refused.error.kind(), refused.buffers), (ErrorKind::Rank, vec![3]));

            let status = world.send_recv(&[7], peer, &mut got, Any, i32::MAX)?;
            assert_eq!((got, status.source, status.tag), ([7], Some(peer), i32::MAX));
            world.barrier()?;
            assert_eq!(world.try_probe(Any, Any)?, None);
            world.barrier()
        })
    });
}

fn a_rank_can_talk_to_itself_and_to_nobody(link: Link) {
    for job in [link.job(2), link.job(1).without_launcher()] {
        job.run(|_| {
            as_rank(|world| {
                let rank = world.rank();
                for len in [0, 8, 5000, LONG] {
                    let (sent, mut got) = (pattern(len, len), vec![0; len]);
                    let status = world.send_recv(&sent, rank, &mut got, rank, 3)?;
                    assert_eq!((status.source, status.bytes), (Some(rank), len));
                    assert!(got == sent);
                }
                let mut got = [0];
                world.send(&[5], rank, 0)?;
                world.recv(&mut got, Any, Any)?;
                assert_eq!(got, [5]);

                let nothing = Status::default();
                world.send(&[6], None, 0)?;
                assert_eq!(world.recv(&mut got, None, Any)?, nothing);
                assert_eq!(world.try_recv(&mut got, None, 0)?, Some(nothing));
                assert_eq!(world.probe(None, 0)?, nothing);
                assert_eq!(world.claim(None, 0)?.recv(&mut got)?, nothing);
                assert_eq!(world.send_recv(&[6], None, &mut got, None, 0)?, nothing);
                assert_eq!(
                    world.start(Operation::recv(vec![1], None, 0))?.wait()?,
                    (vec![1], nothing)
                );
                assert_eq!(got, [5]);
                Ok(())
            })
        });
    }
}

fn probes_find_and_claim_messages(link: Link) {
    link.job(2).run(|_| {
        as_rank(|world| {
            let long = pattern(1, LONG);
            if world.rank() == 0 {
                world.barrier()?;
                world.send(&[1.5, 2.5, 3.5], 1, 1)?;
                world.send(&[4.5], 1, 1)?;
                world.send(&long, 1, 2)?;
                world.send(&long, 1, 3)?;
                return world.barrier();
            }
            let mut three = [0.0; 3];
            assert_eq!(world.try_recv(&mut three, Any, Any)?, None);
            assert!(world.try_claim(0, 1)?.is_none());
            world.barrier()?;

            let status = world.probe(Any, Any)?;
            assert_eq!((status.source, status.tag, status.count::<f64>()), (Some(0), 1, 3));
            assert_eq!(world.try_probe(0, 1)?, Some(status));
            let mut claimed = world.claim(0, 1)?;
            let too_long =
                ringbell::Datatype::contiguous(4, &<f64 as ringbell::Plain>::datatype())?;
            assert!(claimed.recv(&mut ringbell::View::new(&mut three[..], &too_long)).is_err());
            assert_eq!((world.recv(&mut three, 0, 1)?.bytes, three[0]), (8, 4.5));
            assert_eq!((claimed.recv(&mut three)?, three), (status, [1.5, 2.5, 3.5]));
            assert!(claimed.recv(&mut three).is_err());

            // The sender is blocked on this one, and must be let go.
            drop(world.claim(0, 2)?);
            let mut got = vec![0; LONG];
            while world.try_recv(&mut got, 0, 3)?.is_none() {}
            assert!(got == long);
            assert_eq!(world.try_probe(Any, Any)?, None);
            world.barrier()
        })
    });
}
