//! Any thread of a rank may call.

use std::thread;
use std::time::Duration;

use ringbell::op::Sum;
use ringbell::{Any, ErrorKind, Operation, Result};
use ringbell_integration::{Link, on_every_link};

use super::{LONG, as_rank, assert_fails, pattern};

on_every_link!(
    threads_talk_at_once,
    each_claimed_message_goes_to_one_thread,
    c_threads_use_everything_at_once,
    a_wildcard_receive_fails_where_no_second_thread_has_called,
    a_thread_that_has_made_no_call_may_still_send,
);

const THREADS: usize = 4;

fn in_threads<R: Send>(body: impl Fn(usize) -> Result<R> + Sync) -> Result<Vec<R>> {
    let body = &body;
    thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS).map(|index| scope.spawn(move || body(index))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn threads_talk_at_once(link: Link) {
    link.job(2).run(|link| {
        as_rank(|world| {
            let (rank, peer) = (world.rank(), 1 - world.rank());
            let own = (0..THREADS).map(|_| world.dup()).collect::<Result<Vec<_>>>()?;
            let handed_over = world.start(Operation::recv(vec![0], peer, 99))?;
            let waiter = thread::spawn(move || handed_over.wait());
            in_threads(|index| {
                for round in 0..link.pick(200, 9) {
                    let len = [8, 3000, LONG][round % 3];
                    let seed = |rank| (round * THREADS + index) * 2 + rank;
                    let mut got = vec![0; len];
                    world.send_recv(
                        &pattern(seed(rank), len),
                        peer,
                        &mut got,
                        peer,
                        index as i32,
                    )?;
                    assert!(got == pattern(seed(peer), len));
                    let mut sum = [seed(rank)];
                    own[index].allreduce(&mut sum, Sum)?;
                    assert_eq!(sum, [seed(0) + seed(1)]);
                }
                Ok(())
            })?;
            world.send(&[5], peer, 99)?;
            assert_eq!(waiter.join().unwrap()?.0, [5]);
            Ok(())
        })
    });
}

fn each_claimed_message_goes_to_one_thread(link: Link) {
    link.job(2).run(|link| {
        as_rank(|world| {
            let count = link.pick(2000, 100);
            if world.rank() == 0 {
                (1..=count).try_for_each(|len| world.send(&pattern(len, len), 1, 0))?;
                return (0..THREADS).try_for_each(|_| world.send(&[0u8; 0], 1, 0));
            }
            let lengths = in_threads(|_| {
                let mut lengths = Vec::new();
                loop {
                    let mut message = world.claim(Any, Any)?;
                    let mut got = vec![0u8; message.status().bytes];
                    message.recv(&mut got)?;
                    if got.is_empty() {
                        return Ok(lengths);
                    }
                    assert!(got == pattern(got.len(), got.len()));
                    lengths.push(got.len());
                }
            })?;
            let mut lengths = lengths.concat();
            lengths.sort_unstable();
            assert!(lengths.into_iter().eq(1..=count));
            Ok(())
        })
    });
}

fn c_threads_use_everything_at_once(link: Link) {
    for &ranks in link.pick(&[1, 2, 3][..], &[2]) {
        link.job(ranks).args(["stress", link.pick("40", "3")]).run_c("threads").assert_stdout("ok");
    }
}

#[test]
#[ignore = "long: minutes of threads, with and without the progress thread"]
fn c_threads_keep_at_it() {
    for (ranks, progress) in [(2, "0"), (2, "1"), (4, "0"), (4, "1")] {
        let job = Link::Shm.job(ranks).env("RINGBELL_PROGRESS_THREAD", progress).seconds(300);
        job.args(["stress", "5000"]).run_c("threads").assert_stdout("ok");
    }
}

fn a_wildcard_receive_fails_where_no_second_thread_has_called(link: Link) {
    link.job(2).arg("no-sender").run_c("threads").assert_stdout("ok");
    link.job(2).run(|_| {
        as_rank(|world| {
            if world.rank() == 0 {
                assert_fails(world.probe(Any, Any), ErrorKind::Peer, "as have all the others");
            }
            Ok(())
        })
    });
}

fn a_thread_that_has_made_no_call_may_still_send(link: Link) {
    link.job(2).arg("late-sender").run_c("threads").assert_stdout("ok");
    link.job(2).run(|_| {
        as_rank(|world| {
            if world.rank() == 1 {
                return Ok(());
            }
            thread::scope(|threads| {
                threads.spawn(|| {
                    thread::sleep(Duration::from_millis(1500));
                    world.send(&[1], 0, 0).unwrap();
                });
                world.recv(&mut [0], Any, Any).map(drop)
            })
        })
    });
}
