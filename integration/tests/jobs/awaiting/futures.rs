//! Operations as futures: who wakes them, and that none is left asleep.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use ringbell_integration::{Link, on_every_link};
use ringbell_transport::{Error, Peer};

use super::{connect, in_process, listen, pair, runtime};
use crate::environment::waiting::{assert_idle, processor_time, report_idleness};
use crate::rust::futures::{block_on, poll_once};

on_every_link!(
    the_runtimes_own_thread_wakes_a_sleeping_task,
    idle_tasks_take_no_processor,
    tasks_threads_and_executors_share_a_node,
    a_runtime_that_is_blocked_idle_or_gone_loses_no_wake_up,
    receives_that_time_out_or_are_dropped_lose_no_message,
    a_timeout_ends_under_every_executor,
    a_dropped_send_arrives_with_no_further_call,
);

/// Returns each message with its tag, after `delay`, until the peer goes.
fn echo(peer: Peer, delay: Duration) {
    thread::spawn(move || {
        while let Ok((data, status)) = peer.recv(None, usize::MAX).wait() {
            thread::sleep(delay);
            drop(peer.send(status.tag, data));
        }
    });
}

async fn round_trip(peer: &Peer, tag: i32, data: Vec<u8>) {
    peer.send(tag, data.clone()).await.unwrap();
    assert!(peer.recv(tag, data.len()).await.unwrap().0 == data);
}

/// Notes the threads that wake a task.
struct Witness(Waker, Arc<Mutex<Vec<ThreadId>>>);

impl Wake for Witness {
    fn wake(self: Arc<Self>) {
        self.1.lock().unwrap().push(thread::current().id());
        self.0.wake_by_ref();
    }
}

fn the_runtimes_own_thread_wakes_a_sleeping_task(link: Link) {
    in_process(link, |link| {
        const ROUNDS: usize = 20;
        let ((near, far), wakers) = (pair(link), Arc::default());
        echo(far, Duration::from_millis(10));
        runtime(0).block_on(async {
            for _ in 0..ROUNDS {
                near.send(0, [1]).await.unwrap();
                let mut receive = near.recv_into(0, [0]);
                let witnessed = poll_fn(|task| {
                    let witness = Witness(task.waker().clone(), Arc::clone(&wakers));
                    Pin::new(&mut receive).poll(&mut Context::from_waker(&Arc::new(witness).into()))
                });
                witnessed.await.unwrap();
            }
        });
        // The progress thread's timer may come first, and more often so on a busy machine.
        let wakers = wakers.lock().unwrap();
        let own = wakers.iter().filter(|id| **id == thread::current().id()).count();
        assert!(own >= ROUNDS / 4, "{own} of {} wake-ups were direct", wakers.len());
    });
}

fn idle_tasks_take_no_processor(link: Link) {
    let body: fn(Link) = |link| {
        let (server, idle) = (listen(), Duration::from_secs(link.pick(1, 2)));
        let _client = connect(server.local_addr().unwrap(), link);
        runtime(0).block_on(async {
            let peer = server.accept().await.unwrap();
            tokio::spawn(server.accept());
            for tag in 0..10 {
                tokio::spawn(peer.recv(tag, 8));
                tokio::spawn(peer.recv_into(tag, [0; 8]).timeout(100 * idle));
            }
            let before = processor_time();
            assert!(peer.recv(None, 8).timeout(idle).await.is_err());
            report_idleness(before, idle / 20);
        });
    };
    assert_idle(1, || link.job(1).without_launcher().env("RINGBELL_SECRET", "secret").run(body));
}

fn tasks_threads_and_executors_share_a_node(link: Link) {
    in_process(link, |link| {
        let (near, far) = pair(link);
        echo(far, Duration::ZERO);
        let converse = |tag: i32| {
            let (peer, mut random) = (near.clone(), fastrand::Rng::with_seed(tag as u64));
            async move {
                for round in 0..link.pick(40, 10) {
                    let len = [8, 8, 3000, 100_000][random.usize(..4)];
                    round_trip(&peer, tag, vec![round; len]).await;
                    thread::sleep(Duration::from_micros(random.u64(..200)));
                }
            }
        };
        let (many, single) = (runtime(3), runtime(0));
        let tasks = Vec::from_iter((0..12).map(|tag| many.spawn(converse(tag))));
        thread::scope(|threads| {
            threads.spawn(|| block_on(converse(100)));
            threads.spawn(|| single.block_on(converse(101)));
            for round in 0..link.pick(40, 10) {
                near.send(102, [round]).wait().unwrap();
                assert_eq!(near.recv_into(102, [0]).wait().unwrap().0, [round]);
            }
        });
        tasks.into_iter().for_each(|task| block_on(task).unwrap());
    });
}

struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

fn a_runtime_that_is_blocked_idle_or_gone_loses_no_wake_up(link: Link) {
    in_process(link, |link| {
        let (near, far) = pair(link);
        echo(far, Duration::from_micros(200));
        let settle = || async { tokio::time::sleep(Duration::from_millis(5)).await };
        // Another executor blocks the runtime, for more operations than a task's budget.
        runtime(0).block_on(async {
            round_trip(&near, 0, vec![1]).await;
            (0..100).for_each(|round| block_on(round_trip(&near, 0, vec![round])));
        });
        // A future that is polled once and then left alone holds up no other.
        for is_dropped in [false, true] {
            let (runtime, woken) = (runtime(0), Arc::new(Flag(false.into())));
            let (mut left, mut forgotten) = (near.recv(1, 1), near.recv(2, 1));
            runtime.block_on(async {
                assert!(poll_once(&mut forgotten, Waker::noop()).is_pending());
                assert!(poll_once(&mut left, &woken.clone().into()).is_pending());
                round_trip(&near, 0, vec![2]).await;
                settle().await;
            });
            let _idle = (!is_dropped).then_some(runtime);
            near.send(1, [3]).wait().unwrap();
            ringbell_integration::until(|| woken.0.load(SeqCst));
            assert_eq!(block_on(left).unwrap().0, [3]);
        }
        let no_reactor = tokio::runtime::Builder::new_current_thread().build().unwrap();
        (0..3).for_each(|round| no_reactor.block_on(round_trip(&near, 0, vec![round])));
    });
}

fn receives_that_time_out_or_are_dropped_lose_no_message(link: Link) {
    in_process(link, |link| {
        const LONG: usize = 200_000;
        let ((near, far), count) = (pair(link), link.pick(150, 40));
        let message = |number: u8| vec![number; [8, 5000, LONG][usize::from(number) % 3]];
        let sender = thread::spawn(move || {
            for number in 0..count {
                thread::sleep(Duration::from_micros(u64::from(number % 5) * 200));
                far.send(0, message(number)).wait().unwrap();
            }
            far
        });
        runtime(0).block_on(async {
            let (mut random, mut number) = (fastrand::Rng::with_seed(1), 0);
            while number < count {
                let brief = Duration::from_micros(random.u64(..300));
                let outcome = match random.u8(..4) {
                    0 => near.recv(0, LONG).timeout(brief).await.map_err(Error::from),
                    1 => near.recv(0, LONG).timeout(brief).wait().map_err(Error::from),
                    2 => near.recv_into(0, vec![0; LONG]).timeout(brief).await.map_err(Error::from),
                    _ => {
                        // It may have its whole message by the time that it is dropped.
                        let mut receive = near.recv_into(0, vec![0; LONG]);
                        let first = poll_fn(|task| Pin::new(&mut receive).poll(task).into()).await;
                        let std::task::Poll::Ready(outcome) = first else {
                            tokio::time::sleep(brief).await;
                            continue;
                        };
                        outcome.map_err(Error::from)
                    }
                };
                match outcome {
                    Ok((data, status)) => assert!(data[..status.bytes] == message(number)),
                    Err(Error::TimedOut(_)) => continue,
                    Err(error) => panic!("{error}"),
                }
                number += 1;
            }
        });
        sender.join().unwrap();
    });
}

fn a_timeout_ends_under_every_executor(link: Link) {
    in_process(link, |link| {
        let ((near, _far), limit) = (pair(link), Duration::from_millis(20));
        for executor in 0..4 {
            let (start, receive) = (Instant::now(), near.recv_into(0, [7]).timeout(limit));
            let outcome = match executor {
                0 => receive.wait(),
                1 => block_on(receive),
                _ => runtime(executor - 2).block_on(receive),
            };
            let failed = outcome.unwrap_err();
            assert!(matches!(failed.error, Error::TimedOut(_)) && start.elapsed() >= limit);
            assert_eq!(failed.buffer, Some([7]));
        }
    });
}

fn a_dropped_send_arrives_with_no_further_call(link: Link) {
    in_process(link, |link| {
        let (near, far) = pair(link);
        // The short ones overflow the ring.
        let lengths = [[1 << 20].as_slice(), &[2000; 200]].concat();
        lengths.iter().for_each(|&len| drop(near.send(0, vec![1; len])));
        for len in lengths {
            assert!(far.recv(0, len).wait().unwrap().0 == vec![1; len]);
        }
    });
}

#[test]
fn a_task_whose_operations_end_at_once_lets_others_run() {
    in_process(Link::Shm, |link| {
        let ((near, far), has_run) = (pair(link), Arc::new(AtomicBool::new(false)));
        runtime(0).block_on(async {
            let flag = has_run.clone();
            tokio::spawn(async move { flag.store(true, SeqCst) });
            for _ in 0..1000 {
                near.send(0, [0]).await.unwrap();
                far.recv_into(0, [0]).await.unwrap();
            }
            assert!(has_run.load(SeqCst));
        });
    });
}
