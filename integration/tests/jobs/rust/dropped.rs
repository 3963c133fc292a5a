//! A receive that is given up leaves its message to the next one.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use ringbell::{Any, Communicator, Datatype, Error, ErrorKind, Operation, Plain, Result, View};
use ringbell_integration::{Link, announce, await_event, on_every_link, until};

use super::{LONG, as_rank, assert_fails, pattern, peak_memory};

on_every_link!(
    every_way_of_giving_up_keeps_the_message,
    messages_go_back_in_their_order_and_with_their_type,
    select_and_timeouts_lose_nothing,
    tries_for_a_stalled_message_keep_one_buffer,
);

/// Each matches the message of `len` bytes from rank 0 with tag 0, which has begun to arrive.
const WAYS: [fn(&Communicator, usize) -> Result<()>; 6] = [
    |world, len| Ok(world.start(Operation::recv(vec![0u8; len], 0, 0)).map(drop)?),
    |world, len| {
        let request = world.start(Operation::recv(vec![0u8; len], Any, Any))?;
        until(|| request.is_done());
        Ok(())
    },
    |world, len| {
        let spaced = Datatype::vector(len, 1, 2, &u8::datatype())?;
        Ok(world.start(Operation::recv(View::new(vec![0u8; 2 * len], &spaced), 0, 0)).map(drop)?)
    },
    |world, len| world.persist(Operation::recv(vec![0u8; len], 0, 0))?.start(),
    |world, len| {
        let mut room = vec![0u8; len];
        let failed = world.scope::<()>(|scope| {
            let receive = scope.recv(&mut room, 0, 0)?;
            until(|| receive.is_done());
            Err(Error::other("on purpose"))
        });
        assert_fails(failed, ErrorKind::Other, "on purpose");
        Ok(())
    },
    |world, len| {
        let mut room = vec![0u8; len];
        let unwound = catch_unwind(AssertUnwindSafe(|| {
            world.scope::<()>(|scope| {
                let receive = scope.recv(&mut room, 0, 0)?;
                until(|| receive.is_done());
                panic!("on purpose")
            })
        }));
        assert!(unwound.is_err());
        Ok(())
    },
];

fn every_way_of_giving_up_keeps_the_message(link: Link) {
    link.job(2).run(|_| {
        as_rank(|world| {
            for len in [0, 8, 20_000, LONG] {
                for (way, give_up) in WAYS.iter().enumerate() {
                    if world.rank() == 0 {
                        world.send(&pattern(way, len), 1, 0)?;
                    } else {
                        world.probe(0, 0)?;
                        give_up(world, len)?;
                        give_up(world, len)?;
                        assert_eq!(world.try_probe(0, 0)?.map(|status| status.bytes), Some(len));
                        let mut got = vec![0u8; len];
                        world.recv(&mut got, 0, 0)?;
                        assert!(got == pattern(way, len), "way {way}, {len} bytes");
                    }
                    world.barrier()?;
                }
            }
            Ok(())
        })
    });
}

fn messages_go_back_in_their_order_and_with_their_type(link: Link) {
    link.job(2).run(|_| {
        as_rank(|world| {
            if world.rank() == 0 {
                (0..5).try_for_each(|number: i32| world.send(&[number; 2], 1, number))?;
                return world.barrier();
            }
            world.probe(0, 4)?;
            let start = |len, tag| world.start(Operation::recv(vec![0_i32; len], 0, tag));
            drop([start(2, 2)?, start(2, 0)?, start(1, 4)?, start(2, 3)?]);
            for number in 0..3 {
                let mut got = [0; 2];
                assert_eq!((world.recv(&mut got, Any, Any)?.tag, got), (number, [number; 2]));
            }
            assert_fails(world.recv(&mut [0.0_f32; 2], Any, Any), ErrorKind::Type, "i32");
            // Half of this one went with the buffer that was too short.
            assert_fails(world.recv(&mut [0; 2], Any, Any), ErrorKind::Truncated, "");
            world.barrier()
        })
    });
}

fn select_and_timeouts_lose_nothing(link: Link) {
    link.job(2).run(|link| {
        as_rank(|world| {
            let (count, length) = (link.pick(40, 8), |n: usize| [8, LONG, 3000][n % 3]);
            if world.rank() == 0 {
                let send = |n: usize| world.send(&pattern(n, length(n)), 1, (n % 2) as i32);
                return (0..count).try_for_each(send).and_then(|()| world.barrier());
            }
            let start = |tag| world.start(Operation::recv(vec![0u8; LONG], 0, tag));
            let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
            runtime.unwrap().block_on(async {
                let mut next = [0, 1];
                while next.iter().any(|&n| n < count) {
                    // This one expires with a receive that nobody has polled.
                    let unpolled = start(i32::from(next[1] < next[0]))?;
                    let stalled = async move { (std::future::pending::<()>().await, unpolled) };
                    assert!(tokio::time::timeout(Duration::from_millis(1), stalled).await.is_err());

                    let (got, status) = tokio::select! {
                        even = start(0)? => even?,
                        odd = start(1)? => odd?,
                        () = tokio::task::yield_now() => continue,
                    };
                    let n = &mut next[status.tag as usize];
                    assert!(got[..status.bytes] == pattern(*n, length(*n)), "message {n}");
                    *n += 2;
                }
                world.barrier()
            })
        })
    });
}

fn tries_for_a_stalled_message_keep_one_buffer(link: Link) {
    link.job(2).run(|_| {
        as_rank(|world| {
            world.barrier()?;
            if world.rank() == 0 {
                // The sender has to pack this, so it cannot arrive while the sender makes no call.
                let spaced = Datatype::vector(LONG, 1, 2, &u8::datatype())?;
                let data = View::new(pattern(0, 2 * LONG), &spaced);
                let send = world.start(Operation::send(data, 1, 0))?;
                await_event("tried");
                return Ok(send.wait().map(drop)?);
            }
            world.probe(0, 0)?;
            let before = peak_memory();
            for _ in 0..500 {
                drop(world.start(Operation::recv(vec![1u8; LONG], 0, 0))?);
            }
            assert!(peak_memory() - before < 50 * LONG);
            announce("tried");
            let mut got = vec![0u8; LONG];
            world.recv(&mut got, 0, 0)?;
            assert!(got.iter().eq(pattern(0, 2 * LONG).iter().step_by(2)));
            Ok(())
        })
    });
}
