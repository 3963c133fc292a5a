//! A rank that fails gets its buffers back safely, and nobody hangs.

use std::panic::{AssertUnwindSafe, catch_unwind};

use ringbell::op::Custom;
use ringbell::{Error, ErrorKind, InPlace, Operation, Request};
use ringbell_integration::{Link, announce, await_event, on_every_link};

use super::{LONG, as_rank, assert_fails, pattern};

on_every_link!(
    a_caught_panic_cancels_receives_and_the_job_goes_on,
    no_peer_writes_to_a_buffer_after_its_scope_unwound,
    scopes_that_all_fail_do_not_wait_for_each_other,
    waiting_for_a_finished_rank_is_an_error,
    a_panic_in_a_scope_ends_the_job,
    a_function_that_panics_when_dropped_unwinds_no_wait,
);

fn a_caught_panic_cancels_receives_and_the_job_goes_on(link: Link) {
    link.job(2).run(|_| {
        as_rank(|world| {
            let (peer, mut early, mut late) = (1 - world.rank(), [0], [0]);
            let unwound = catch_unwind(AssertUnwindSafe(|| {
                world.scope::<()>(|scope| {
                    scope.recv(&mut early, peer, 0)?;
                    panic!("on purpose")
                })
            }));
            assert!(unwound.is_err());
            world.barrier()?;
            world.send_recv(&[4], peer, &mut late, peer, 0)?;
            assert_eq!((early, late), ([0], [4]));
            Ok(())
        })
    });
}

/// Rank 0 offers a long message and stops calling. Rank 1 matches it, panics, and reuses the buffer.
/// Only then does rank 0 go on with a transfer that it believes is wanted.
fn no_peer_writes_to_a_buffer_after_its_scope_unwound(link: Link) {
    let body: fn(Link) = |_| {
        as_rank(|world| {
            world.barrier()?;
            if world.rank() == 0 {
                let send = world.start(Operation::send(pattern(0, 4 * LONG), 1, 0))?;
                await_event("reused");
                let _ = send.wait();
                announce("sent");
                await_event("checked");
                return Ok(());
            }
            let mut buffer = vec![0u8; 4 * LONG];
            world.probe(0, 0)?;
            let unwound = catch_unwind(AssertUnwindSafe(|| {
                world.scope::<()>(|scope| {
                    scope.recv(&mut buffer, 0, 0)?.is_done();
                    panic!("on purpose")
                })
            }));
            assert!(unwound.is_err());
            buffer.fill(0x55);
            announce("reused");
            await_event("sent");
            assert!(buffer.iter().all(|&byte| byte == 0x55), "the buffer was written to");
            println!("the buffer is intact");
            announce("checked");
            Ok(())
        })
    };
    // The panic has failed the job, so the launcher may end both ranks.
    link.job(2).any_status().run(body).assert_stdout("the buffer is intact");
}

fn scopes_that_all_fail_do_not_wait_for_each_other(link: Link) {
    let outcome = link.job(2).fails_with(1).run(|_| {
        let world = ringbell::init().unwrap();
        let (sent, mut got) = (pattern(0, LONG), vec![0u8; LONG]);
        let outcome = world.scope(|scope| {
            scope.send(&sent, 1 - world.rank(), 0)?;
            scope.recv(&mut got, 2, 0).map(drop)
        });
        // What returning it from `main` does.
        eprintln!("Error: {:?}", outcome.unwrap_err());
        drop(world);
        std::process::exit(1);
    });
    outcome.assert_stderr("Error: there is no rank 2");
}

fn waiting_for_a_finished_rank_is_an_error(link: Link) {
    link.job(2).run(|_| {
        as_rank(|world| {
            if world.rank() == 1 {
                world.send(&[3], 0, 0)?;
                world.finish()?;
                assert_fails(world.send(&[3], 0, 0), ErrorKind::Closed, "");
                return Ok(());
            }
            let mut got = [0];
            assert_fails(world.recv(&mut got, 1, 1), ErrorKind::Peer, "rank 1");
            assert_fails(world.probe(1, 1), ErrorKind::Peer, "rank 1");
            assert_fails(world.claim(1, 1), ErrorKind::Peer, "rank 1");
            let mut requests = vec![world.start(Operation::recv(vec![0], 1, 1))?];
            assert_eq!(Request::wait_any(&requests), Some(0));
            assert_fails(requests.remove(0).wait(), ErrorKind::Peer, "rank 1");
            // The failed send puts back the message that its receive has matched.
            assert_fails(world.send_recv(&[4], 1, &mut [0], 1, 0), ErrorKind::Peer, "rank 1");
            world.recv(&mut got, 1, 0)?;
            assert_eq!(got, [3]);
            assert_fails(world.barrier(), ErrorKind::Peer, "rank 1");
            Ok(())
        })
    });
}

fn a_panic_in_a_scope_ends_the_job(link: Link) {
    link.job(3).fails_with(101).says("ringbell: rank 1 ").run(|_| {
        let world = ringbell::init().unwrap();
        let sent = pattern(0, LONG);
        let outcome: Result<(), Error> = world.scope(|scope| {
            scope.send(&sent, (world.rank() + 1) % 3, 0)?;
            world.barrier()?;
            assert_ne!(world.rank(), 1, "on purpose");
            Ok(())
        });
        std::process::exit(outcome.map_or(1, |()| 2));
    });
}

/// On rank 0 the reduction ends, and drops the function, while an unrelated receive waits.
fn a_function_that_panics_when_dropped_unwinds_no_wait(link: Link) {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("on purpose");
        }
    }
    link.job(2).run(|_| {
        as_rank(|world| {
            let (peer, bomb, mut got) = (1 - world.rank(), Bomb, [0]);
            let op = Custom::commutative(move |a: u8, b| {
                let _ = &bomb;
                a | b
            });
            let reduction = Operation::allreduce(InPlace, vec![1], &op);
            drop(op);
            if world.rank() == 1 {
                world.recv(&mut got, peer, 0)?;
                world.start(reduction)?.wait()?;
                return world.send(&[7], peer, 0);
            }
            drop(world.start(reduction)?);
            world.send_recv(&[7], peer, &mut got, peer, 0)?;
            assert_eq!(got, [7]);
            Ok(())
        })
    });
}
