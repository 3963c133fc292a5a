//! The non-blocking forms: scoped, owning and persistent.

use std::mem;
use std::time::{Duration, Instant};

use ringbell::{Any, Error, ErrorKind, Operation, Request, wait_any, wait_any_timeout};
use ringbell_integration::{Link, on_every_link};

use super::{LONG, as_rank, assert_fails, pattern};

on_every_link!(
    owning_requests_hand_their_buffers_back,
    dropped_requests_cancel_or_go_on,
    a_synchronous_send_waits_for_its_receive,
    persistent_requests_carry_fresh_data,
    a_scope_waits_for_all_that_it_started,
    requests_of_any_types_are_awaited_together,
    a_timeout_loses_nothing,
);

fn owning_requests_hand_their_buffers_back(link: Link) {
    link.job(2).run(|_| {
        as_rank(|world| {
            let (rank, peer) = (world.rank(), 1 - world.rank());
            let lengths = [0, 8, 9000, LONG];
            let (mut sends, mut receives) = (Vec::new(), Vec::new());
            for (tag, len) in (0..).zip(lengths) {
                receives.push(world.start(Operation::recv(vec![0u8; len], peer, tag))?);
                sends.push(world.start(Operation::send(pattern(rank, len), peer, tag))?);
            }
            while let Some(index) = Request::wait_any(&receives) {
                assert!(receives[index].is_done());
                let (data, status) = receives.swap_remove(index).wait()?;
                assert!(data == pattern(peer, lengths[status.tag as usize]));
            }
            for (send, len) in sends.into_iter().zip(lengths) {
                assert!(send.wait()?.0 == pattern(rank, len));
            }

            let short = world.start(Operation::recv(vec![0u8; 2], peer, 0))?;
            world.send(&[1u8; 3], peer, 0)?;
            let failed = short.wait().unwrap_err();
            assert_eq!((failed.error.kind(), failed.buffers.len()), (ErrorKind::Truncated, 2));
            Ok(())
        })
    });
}

fn dropped_requests_cancel_or_go_on(link: Link) {
    link.job(2).run(|_| {
        as_rank(|world| {
            let (rank, peer) = (world.rank(), 1 - world.rank());
            let cancelled = world.start(Operation::recv(vec![9u8], peer, 0))?;
            assert!(!cancelled.is_done() && cancelled.cancel());
            let (data, status) = cancelled.wait()?;
            assert_eq!((data, status.cancelled, status.source), (vec![9], true, None));
            drop(world.start(Operation::recv(vec![0u8; LONG], Any, Any))?);
            let mut persistent = world.persist(Operation::recv(vec![0u8; LONG], peer, 0))?;
            persistent.start()?;
            drop(persistent);
            world.barrier()?;

            let mut ours = world.allocate(LONG)?;
            ours.copy_from_slice(&pattern(rank, LONG));
            let mut persistent = world.persist(Operation::send(pattern(rank, LONG), peer, 0))?;
            persistent.start()?;
            drop(persistent);
            drop(world.start(Operation::send(ours, peer, 0))?);
            drop(world.start(Operation::send(pattern(rank, LONG), peer, 0))?);
            mem::forget(world.start(Operation::send(pattern(rank, LONG), peer, 0))?);
            // Had a buffer been freed, these would take its place.
            let litter = [vec![0xeeu8; LONG], vec![0xee; LONG]];
            world.barrier()?;
            for _ in 0..4 {
                let matched = world.start(Operation::recv(vec![0u8; LONG], peer, 0))?;
                while !matched.is_done() {}
                assert!(!matched.cancel());
                assert!(matched.wait()?.0 == pattern(peer, LONG));
            }
            assert!(litter.iter().flatten().all(|&byte| byte == 0xee));
            world.barrier()?;
            // The forgotten request keeps the rank from finishing by itself.
            world.finish()
        })
    });
}

fn a_synchronous_send_waits_for_its_receive(link: Link) {
    link.job(2).run(|_| {
        as_rank(|world| {
            for len in [0, 8, LONG] {
                let mut data = pattern(len, len);
                if world.rank() == 0 {
                    let send = world.start(Operation::send_synchronous(data, 1, 0))?;
                    world.barrier()?;
                    assert!(!send.is_done(), "{len} bytes were probed, but not received");
                    world.barrier()?;
                    send.wait()?;
                } else {
                    world.probe(0, 0)?;
                    world.barrier()?;
                    world.barrier()?;
                    data.fill(0);
                    world.run(Operation::recv(&mut data, 0, 0))?;
                    assert!(data == pattern(len, len));
                }
            }
            Ok(())
        })
    });
}

fn persistent_requests_carry_fresh_data(link: Link) {
    link.job(2).run(|_| {
        as_rank(|world| {
            let (rank, peer) = (world.rank(), 1 - world.rank());
            for len in [8, LONG] {
                let mut send = world.persist(Operation::send(vec![0u8; len], peer, 0))?;
                let mut receive = world.persist(Operation::recv(vec![0u8; len], peer, 0))?;
                receive.start()?;
                assert_fails(receive.start(), ErrorKind::Busy, "wait for it first");
                assert_fails(receive.buffers(), ErrorKind::Busy, "wait for it first");
                assert!(receive.cancel() && receive.wait()?.cancelled);
                world.barrier()?;
                for round in 0..4 {
                    send.buffers()?.copy_from_slice(&pattern(2 * round + rank, len));
                    receive.start()?;
                    send.start()?;
                    assert_eq!(receive.wait()?.bytes, len);
                    send.wait()?;
                    assert!(*receive.buffers()? == pattern(2 * round + peer, len));
                }
                assert!(receive.into_buffers()? == pattern(6 + peer, len));
            }
            Ok(())
        })
    });
}

fn a_scope_waits_for_all_that_it_started(link: Link) {
    link.job(2).run(|link| {
        as_rank(|world| {
            let (rank, peer) = (world.rank(), 1 - world.rank());
            let (sent, mut got) = (pattern(rank, LONG), vec![0u8; LONG]);
            let piece = link.pick(1000, 2000);
            world.scope(|scope| {
                for (from, into) in sent.chunks(piece).zip(got.chunks_mut(piece)) {
                    mem::forget(scope.recv(into, peer, 0)?);
                    scope.send(from, peer, 0)?;
                }
                Ok(())
            })?;
            assert!(got == pattern(peer, LONG));

            // One buffer goes round and round inside a scope.
            let (numbers, mut number) = ([0, 1, 2, 3], [9]);
            world.scope(|scope| {
                let mut buffer = &mut number;
                for sent in numbers.chunks(1) {
                    let receive = scope.recv(buffer, peer, 0)?;
                    scope.send(sent, peer, 0)?;
                    buffer = receive.wait()?.0;
                    assert_eq!(buffer, sent);
                }
                Ok(())
            })?;

            // An error that nobody waited for comes out at the end, and spares the other transfers.
            got.fill(0);
            let outcome = world.scope(|scope| {
                scope.recv(&mut number, peer, 0)?;
                scope.recv(&mut got, peer, 1)?;
                scope.send(&numbers, peer, 0)?;
                scope.send(&sent, peer, 1).map(drop)
            });
            assert_fails(outcome, ErrorKind::Truncated, "16");
            assert!(got == pattern(peer, LONG));

            // An early return cancels the receive and sees the send through.
            let outcome = world.scope(|scope| {
                scope.recv(&mut number, peer, 2)?;
                if rank == 0 {
                    scope.send(&sent, 1, 3)?;
                }
                Err::<(), _>(Error::other("no more input"))
            });
            assert_fails(outcome, ErrorKind::Other, "no more input");
            if rank == 1 {
                got.fill(0);
                world.recv(&mut got, 0, 3)?;
                assert!(got == pattern(0, LONG));
            }
            world.barrier()?;
            let mut late = [0];
            world.send_recv(&[8], peer, &mut late, peer, 2)?;
            assert_eq!(late, [8]);
            Ok(())
        })
    });
}

/// Rank 1 sends each tag when rank 0 asks for it. A request's tag is its index.
fn requests_of_any_types_are_awaited_together(link: Link) {
    link.job(2).run(|_| {
        as_rank(|world| {
            const ORDER: [i32; 5] = [3, 1, 4, 0, 2];
            if world.rank() == 1 {
                return ORDER.into_iter().try_for_each(|tag| {
                    world.recv(&mut [0u8], 0, 0)?;
                    world.send(&[tag as u8; 8], 0, tag)
                });
            }
            let mut owned = Some(world.start(Operation::recv(vec![0u64], 1, 0))?);
            let mut persistent = world.persist(Operation::recv(vec![0u16; 4], 1, 4))?;
            persistent.start()?;
            let mut rows = [[0u32; 2]; 3];
            world.scope(|scope| {
                let mut scoped = Vec::new();
                for (tag, row) in (1..).zip(&mut rows) {
                    scoped.push(Some(scope.recv(row, 1, tag)?));
                }
                for tag in ORDER {
                    let all = (&owned, &scoped, &persistent);
                    assert_eq!(wait_any_timeout(all, Duration::ZERO), None);
                    world.send(&[0u8], 1, 0)?;
                    assert_eq!(wait_any(all), Some(tag as usize));
                    let status = match tag {
                        0 => owned.take().unwrap().wait()?.1,
                        4 => persistent.wait()?,
                        _ => scoped[tag as usize - 1].take().unwrap().wait()?.1,
                    };
                    assert_eq!(status.tag, tag);
                }
                assert_eq!(wait_any((&owned, &scoped, &persistent)), None);
                Ok(())
            })?;
            assert_eq!(rows, [1, 2, 3].map(|tag| [tag * 0x0101_0101; 2]));

            // A receive from a rank that has finished gives way to one that can still complete.
            let hopeless = world.start(Operation::recv(vec![0u8], 1, 9))?;
            let own = world.start(Operation::recv(vec![0i64], 0, 9))?;
            assert_eq!(wait_any((&owned, &hopeless)), Some(1));
            assert_eq!(wait_any_timeout((&hopeless, &own), Duration::from_millis(1)), None);
            world.send(&[1i64], 0, 9)?;
            assert_eq!(wait_any((&hopeless, &own)), Some(1));
            assert_fails(hopeless.wait(), ErrorKind::Peer, "rank 1");
            Ok(())
        })
    });
}

fn a_timeout_loses_nothing(link: Link) {
    link.job(2).run(|_| {
        as_rank(|world| {
            const SHORT: Duration = Duration::from_millis(10);
            let (rank, peer) = (world.rank(), 1 - world.rank());
            let send = world.start(Operation::send_synchronous(pattern(rank, LONG), peer, 0))?;
            let mut persistent = world.persist(Operation::recv(vec![0], peer, 1))?;
            assert!(persistent.wait_timeout(Duration::MAX), "it has not started");
            persistent.start()?;
            let (sent, mut got, mut long) = ([rank], [9], vec![0u8; LONG]);
            world.scope(|scope| {
                let pending = scope.recv(&mut got, peer, 2)?;
                let started = Instant::now();
                assert!(!send.wait_timeout(SHORT));
                assert!(!persistent.wait_timeout(SHORT));
                assert!(!pending.wait_timeout(SHORT));
                assert!(started.elapsed() >= 3 * SHORT);
                world.barrier()?;

                scope.recv(&mut long, peer, 0)?;
                scope.send(&sent, peer, 1)?;
                assert!(scope.send(&sent, peer, 2)?.wait_timeout(Duration::MAX));
                assert!(send.wait_timeout(Duration::from_secs(3600)));
                while !persistent.wait_timeout(Duration::ZERO) {}
                Ok(())
            })?;
            assert!(send.wait()?.0 == pattern(rank, LONG) && long == pattern(peer, LONG));
            assert_eq!((persistent.into_buffers()?, got), (vec![peer], [peer]));
            Ok(())
        })
    });
}
