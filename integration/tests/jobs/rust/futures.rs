//! Requests are futures, under tokio and under an executor of a few lines.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use ringbell::op::Sum;
use ringbell::{Any, Communicator, ErrorKind, InPlace, Operation, Request, Result};
use ringbell_integration::{Link, argument, on_every_link};
use rustix::process::{Signal, getpid, getppid, kill_process};
use tokio::runtime::{Builder, Runtime};

use super::{LONG, as_rank, assert_fails, pattern};
use crate::environment::waiting::{assert_idle, processor_time, report_idleness};

on_every_link!(
    tasks_exchange_and_reduce,
    a_late_message_costs_few_polls_and_little_processor,
    a_timeout_loses_no_message,
    a_dropped_send_arrives,
    a_peer_that_goes_wakes_its_futures,
    a_waker_may_call_and_drop_requests,
    a_blocked_thread_and_futures_share_a_rank,
);

/// With no worker, it is of the current-thread kind.
fn runtime(workers: usize) -> Runtime {
    let mut builder = Builder::new_current_thread();
    if workers > 0 {
        builder = Builder::new_multi_thread();
        builder.worker_threads(workers);
    }
    builder.enable_all().build().unwrap()
}

struct Unpark(Thread, AtomicUsize);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.1.fetch_add(1, Relaxed);
        self.0.unpark();
    }
}

/// Polls once for each wake-up and never else, so a lost one hangs.
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    let unpark = Arc::new(Unpark(thread::current(), AtomicUsize::new(0)));
    let (waker, mut future) = (Waker::from(unpark.clone()), pin!(future));
    loop {
        let woken = unpark.1.load(Relaxed);
        if let Poll::Ready(value) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return value;
        }
        while unpark.1.load(Relaxed) == woken {
            thread::park();
        }
    }
}

pub(crate) fn poll_once<F: Future + Unpin>(future: &mut F, waker: &Waker) -> Poll<F::Output> {
    Pin::new(future).poll(&mut Context::from_waker(waker))
}

async fn converse(ranks: Communicator, task: usize, rounds: usize) -> Result<()> {
    let (rank, size) = (ranks.rank(), ranks.size());
    let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
    let mut total = ranks.persist(Operation::allreduce(InPlace, vec![0], Sum))?;
    for round in 0..rounds {
        let len = [8, 3000, LONG][(round + task) % 3];
        let seed = |rank| (round * 100 + task) * size + rank;
        let receive = ranks.start(Operation::recv(vec![0u8; len], previous, 0))?;
        ranks.start(Operation::send(pattern(seed(rank), len), next, 0))?.await?;
        let (got, status) = receive.await?;
        assert!(got == pattern(seed(previous), len) && status.source == Some(previous));

        let sum = ranks.start(Operation::allreduce(InPlace, vec![seed(rank); 100], Sum))?;
        assert_eq!(sum.await?.0.1, [(0..size).map(seed).sum::<usize>(); 100]);

        total.buffers()?.1[0] = round;
        total.start()?;
        total.done().await?;
        assert_eq!(total.buffers()?.1, [round * size]);
    }
    Ok(())
}

fn tasks_exchange_and_reduce(link: Link) {
    for (ranks, workers) in [(1, 0), (2, 0), (3, 3)] {
        link.job(ranks).arg(workers).run(|link| {
            as_rank(|world| {
                let (runtime, rounds) = (runtime(argument(0)), link.pick(18, 3));
                let spawn = |task| Ok(runtime.spawn(converse(world.dup()?, task, rounds)));
                for task in (0..link.pick(8, 3)).map(spawn).collect::<Result<Vec<_>>>()? {
                    runtime.block_on(task).unwrap()?;
                }
                block_on(converse(world.clone(), 0, rounds))
            })
        });
    }
}

fn a_late_message_costs_few_polls_and_little_processor(link: Link) {
    let body: fn(Link) = |link| {
        as_rank(|world| {
            let late = Duration::from_secs(link.pick(1, 3));
            world.barrier()?;
            if world.rank() == 1 {
                // None of these is for the future.
                (0..100).try_for_each(|_| world.send(&[0], 0, 1))?;
                thread::sleep(late);
                return world.send(&[7], 0, 0);
            }
            let (runtime, mut polls) = (runtime(0), 0);
            let before = processor_time();
            let mut receive = world.start(Operation::recv(vec![0], 1, 0))?;
            let counted = poll_fn(|task| {
                polls += 1;
                Pin::new(&mut receive).poll(task)
            });
            assert_eq!(runtime.block_on(counted)?.0, [7]);
            // It takes two, and one more whenever a poll finds the rank's lock taken.
            assert!(polls < 10, "it took {polls} polls");
            report_idleness(before, late / 10);
            assert!(receive.is_done() && !receive.cancel());
            Ok(())
        })
    };
    assert_idle(1, || link.job(2).env("RINGBELL_CORES", "2").run(body));
}

fn a_timeout_loses_no_message(link: Link) {
    link.job(2).run(|link| {
        as_rank(|world| {
            let (count, length) = (link.pick(60, 6), |n: usize| [8, LONG][n % 2]);
            if world.rank() == 1 {
                world.recv(&mut [0], 0, 0)?;
                return (0..count).try_for_each(|n| {
                    thread::sleep(Duration::from_micros(700 * (n as u64 % 5)));
                    world.send(&pattern(n, length(n)), 0, 0)
                });
            }
            let start = || world.start(Operation::recv(vec![0u8; LONG], 1, 0));
            runtime(0).block_on(async {
                let brief = Duration::from_millis(1);
                assert!(tokio::time::timeout(brief, start()?).await.is_err());
                world.send(&[0], 1, 0)?;
                let (mut received, mut request) = (0, start()?);
                while received < count {
                    let (got, status) = match tokio::time::timeout(brief, &mut request).await {
                        Ok(outcome) => outcome?,
                        Err(_) if request.cancel() => (&mut request).await?,
                        Err(_) => continue,
                    };
                    if !status.cancelled {
                        assert!(got[..status.bytes] == pattern(received, length(received)));
                        received += 1;
                    }
                    request = start()?;
                }
                Ok(())
            })
        })
    });
}

fn a_dropped_send_arrives(link: Link) {
    link.job(2).run(|_| {
        as_rank(|world| {
            if world.rank() == 0 {
                let mut dropped = world.start(Operation::send(pattern(1, LONG), 1, 1))?;
                let mut forgotten = world.start(Operation::send(pattern(2, LONG), 1, 2))?;
                assert!(poll_once(&mut dropped, Waker::noop()).is_pending());
                assert!(poll_once(&mut forgotten, Waker::noop()).is_pending());
                drop(dropped);
                std::mem::forget(forgotten);
                world.send(&[0u8; 5], 1, 3)?;
                world.barrier()?;
                return world.finish();
            }
            world.recv(&mut [0u8; 8], 0, 3)?;
            for tag in [1, 2] {
                let receive = world.start(Operation::recv(vec![0u8; LONG], 0, tag))?;
                assert!(block_on(receive)?.0 == pattern(tag as usize, LONG));
            }
            world.barrier()
        })
    });
}

/// Awaits `request`, and reports once it has had to wait.
fn await_failure<B: ringbell::Owned>(mut request: Request<B>, waiting: mpsc::Sender<()>) {
    let reporting = poll_fn(|task| {
        let outcome = Pin::new(&mut request).poll(task);
        let _ = waiting.send(());
        outcome
    });
    assert_fails(block_on(reporting), ErrorKind::Peer, "rank 1");
}

fn a_peer_that_goes_wakes_its_futures(link: Link) {
    for dies in [false, true] {
        let job = link.job(2).arg(dies);
        let outcome = if dies { job.fails_with(137) } else { job }.run(|_| {
            let (world, supervisor) = (ringbell::init().unwrap(), getppid().unwrap());
            if world.rank() == 1 {
                world.recv(&mut [0], 0, 0).unwrap();
                if argument(0) {
                    // Else the launcher would end rank 0 before it could show what it noticed.
                    kill_process(supervisor, Signal::STOP).unwrap();
                    kill_process(getpid(), Signal::KILL).unwrap();
                }
                return;
            }
            let receive = world.start(Operation::recv(vec![0u8], 1, 0)).unwrap();
            let wildcard = world.start(Operation::recv(vec![0u8], Any, 0)).unwrap();
            let send = world.start(Operation::send_synchronous(vec![0u8], 1, 1)).unwrap();
            let sum = world.start(Operation::allreduce(InPlace, vec![0u8], Sum)).unwrap();
            let [a, b, c, d] = [(); 4].map(|()| mpsc::channel());
            thread::scope(|threads| {
                threads.spawn(move || await_failure(receive, a.0));
                // After a finish, this rank itself could still send the message.
                threads.spawn(move || match argument(0) {
                    true => await_failure(wildcard, b.0),
                    false => b.0.send(()).unwrap(),
                });
                threads.spawn(move || await_failure(send, c.0));
                threads.spawn(move || await_failure(sum, d.0));
                [a.1, b.1, c.1, d.1].iter().for_each(|waiting| waiting.recv().unwrap());
                world.send(&[0], 1, 0).unwrap();
            });
            println!("all were woken");
            kill_process(supervisor, Signal::CONT).unwrap();
        });
        outcome.assert_stdout("all were woken");
    }
}

/// As an executor may that runs a task in its waker, or whose waker is a task's last owner.
struct Meddler {
    world: Communicator,
    held: Mutex<Option<Request<Vec<u8>>>>,
}

impl Wake for Meddler {
    fn wake(self: Arc<Self>) {
        if let Some(request) = self.held.lock().unwrap().take() {
            drop(request);
            self.world.send(&[1u8], self.world.rank(), 2).unwrap();
        }
    }
}

fn a_waker_may_call_and_drop_requests(link: Link) {
    link.job(1).run(|_| {
        as_rank(|world| {
            let held = Mutex::new(Some(world.start(Operation::recv(vec![0], 0, 1))?));
            let waker = Waker::from(Arc::new(Meddler { world: world.clone(), held }));
            let mut request = world.start(Operation::recv(vec![0u8], 0, 0))?;
            assert!(poll_once(&mut request, Waker::noop()).is_pending());
            assert!(poll_once(&mut request, &waker).is_pending());
            drop(waker);
            world.send(&[9u8], 0, 0)?;
            world.recv(&mut [0u8], 0, 2)?;
            assert_eq!(request.wait()?.0, [9]);
            // The waker may still be running on the progress thread, with its communicator.
            world.finish()
        })
    });
}

fn a_blocked_thread_and_futures_share_a_rank(link: Link) {
    link.job(2).run(|link| {
        as_rank(|world| {
            let (peer, rounds) = (1 - world.rank(), link.pick(90, 6));
            thread::scope(|threads| {
                let blocked = threads.spawn(|| world.recv(&mut [0], peer, 1));
                block_on(converse(world.dup()?, 0, rounds))?;
                world.send(&[0], peer, 1)?;
                blocked.join().unwrap().map(drop)
            })
        })
    });
}

#[test]
fn the_example_hears_from_every_worker() {
    let outcome = Link::Shm.job(4).run_program(env!("CARGO_BIN_EXE_tasks"));
    outcome.assert_stdout("3 workers found 1229 primes");
}
