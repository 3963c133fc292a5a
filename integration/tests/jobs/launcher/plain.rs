//! Jobs that start from variables alone.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use ringbell_integration::sim::Fabric;
use ringbell_integration::{Job, Link, Running, argument, await_event};
use rustix::process::Signal;

use super::{HEAT, assert_serial, job, start_a_child_that_joins};

const SECRET: &str = "0123456789abcdef";

pub(crate) struct Plain {
    root: SocketAddr,
    size: usize,
    fabric: Fabric,
}

impl Plain {
    /// At a loopback address of its own, so that no other test takes the port meanwhile.
    pub(crate) fn new(size: usize) -> Self {
        static JOBS: AtomicU8 = AtomicU8::new(2);
        let [.., high, low] = std::process::id().to_be_bytes();
        let address = Ipv4Addr::new(127, high, low, JOBS.fetch_add(1, Ordering::Relaxed));
        let listener = TcpListener::bind((address, 0)).unwrap();
        let root = listener.local_addr().unwrap();
        give_up_port(listener);
        Self { root, size, fabric: Fabric::default() }
    }

    /// Rank 0's address as one decimal number, and its port.
    pub(crate) fn root_as_number(&self) -> String {
        let SocketAddr::V4(root) = self.root else { unreachable!("it is on 127/8") };
        format!("{}:{}", root.ip().to_bits(), root.port())
    }

    fn rank(&self, rank: usize) -> Job {
        self.rank_on(Link::Shm, rank)
    }

    pub(crate) fn rank_on(&self, link: Link, rank: usize) -> Job {
        link.job(1)
            .seconds(link.pick(40, 300))
            .without_launcher()
            .fabric(&self.fabric)
            .env("RINGBELL_RANK", rank.to_string())
            .env("RINGBELL_SIZE", self.size.to_string())
            .env("RINGBELL_ROOT", self.root.to_string())
            .env("RINGBELL_SECRET", SECRET)
    }

    fn call(&self, root: &mut Running) -> TcpStream {
        let mut stream = None;
        root.wait_until("rank 0 to listen", |_| {
            stream = TcpStream::connect(self.root).ok();
            stream.is_some()
        });
        stream.unwrap()
    }
}

/// Closing would not do: a process that another test is just starting has the socket too.
fn give_up_port(listener: TcpListener) {
    TcpStream::from(OwnedFd::from(listener)).shutdown(Shutdown::Both).unwrap();
}

fn sleep() {
    std::thread::sleep(Duration::from_secs(999));
}

#[test]
fn the_stencil_gives_the_serial_result_whoever_starts_first() {
    for order in [&[0][..], &[0, 1, 2, 3], &[3, 1, 2, 0]] {
        let plain = Plain::new(order.len());
        let start = |&rank| {
            std::thread::sleep(Duration::from_millis(50));
            (rank, plain.rank(rank).start_program(HEAT))
        };
        for (rank, running) in order.iter().map(start).collect::<Vec<_>>() {
            let outcome = running.finish();
            if rank == 0 {
                assert_serial(&outcome);
            }
        }
    }
}

#[test]
fn the_deadline_names_who_is_missing() {
    let plain = Plain::new(6);
    let hasty = |rank| plain.rank(rank).env("RINGBELL_START_TIMEOUT", "0.2s").fails_with(1);
    hasty(0).run_program(HEAT).assert_stderr("ranks 1-5 did not join within 200ms");
    let outcome = hasty(2).run_program(HEAT);
    outcome.assert_stderr(&format!("rank 2 did not reach rank 0 at {}", plain.root));

    let waiting = plain.rank(2).fails_with(1).start_program(HEAT);
    let missing = "ranks 1, 3-5 did not join within 3s";
    hasty(0).env("RINGBELL_START_TIMEOUT", "3").says(missing).run_program(HEAT);
    waiting.finish().assert_stderr(missing);
}

#[test]
fn strangers_learn_nothing_and_misfits_are_refused() {
    let plain = Plain::new(2);
    let mut root = plain.rank(0).start_program(HEAT);
    let silent: Vec<_> = (0..100).map(|_| plain.call(&mut root)).collect();
    let mut garbled = plain.call(&mut root);
    garbled.write_all(&[0xff; 64]).unwrap();

    let misfit = |name, value| plain.rank(1).env(name, value).fails_with(1);
    let outcome = misfit("RINGBELL_SIZE", "3").run_program(HEAT);
    outcome.assert_stderr("RINGBELL_SIZE is 3 for rank 1").assert_stderr("but 2 for rank 0");
    let guess = misfit("RINGBELL_SECRET", "fedcba9876543210").env("RINGBELL_START_TIMEOUT", "1");
    guess.says("RINGBELL_SECRET differs").run_program(HEAT);

    plain.rank(1).run_program(HEAT);
    assert_serial(&root.finish());
    for mut stranger in silent.into_iter().chain([garbled]) {
        assert_eq!(stranger.read(&mut [0]).unwrap_or(0), 0);
    }
}

#[test]
fn a_rank_is_taken_once() {
    let plain = Plain::new(3);
    let root = plain.rank(0).start_program(HEAT);
    // Another spelling gets past the check on this machine, as another machine would.
    let roots = [plain.root.to_string(), format!("{}:0{}", plain.root.ip(), plain.root.port())];
    let mut twins = roots.map(|root| {
        let twin = plain.rank(1).env("RINGBELL_ROOT", root).under("\"$@\" 2>&1");
        twin.any_status().start_program(HEAT)
    });
    let [first, second] = &mut twins;
    first.wait_until("one to be refused", |first| {
        (first.stdout() + &second.stdout()).contains("has joined already")
    });
    plain.rank(2).run_program(HEAT);
    assert_serial(&root.finish());
    let mut outcomes = twins.map(Running::finish);
    outcomes.sort_by_key(|outcome| outcome.status);
    assert_eq!(outcomes[0].status, 0);
    outcomes[1].assert_stdout("rank 1 has joined already");
}

#[test]
fn what_poses_as_rank_0_gets_neither_the_secret_nor_a_rank() {
    let plain = Plain::new(2);
    let listener = TcpListener::bind(plain.root).unwrap();
    let rank = plain.rank(1).start_program(HEAT);
    let (mut stream, mut heard) = (listener.accept().unwrap().0, Vec::new());
    give_up_port(listener);
    stream.write_all(&[7; 48]).unwrap();
    stream.read_to_end(&mut heard).unwrap();
    assert_eq!(heard.len(), 48, "it says no more than its opening");
    assert!(!heard.windows(SECRET.len()).any(|window| window == SECRET.as_bytes()));

    assert_serial(&plain.rank(0).run_program(HEAT));
    rank.finish();
}

#[test]
fn a_death_ends_ranks_that_compute() {
    for victim in [0, 2] {
        let plain = Plain::new(3);
        let start = |rank| {
            plain.rank(rank).fails_with(if rank == victim { 137 } else { 1 }).start(|_| {
                let _world = ringbell::init().unwrap();
                println!("joined");
                sleep();
            })
        };
        let mut ranks: Vec<_> = (0..3).map(start).collect();
        ranks.iter_mut().for_each(|rank| rank.wait_for_stdout("joined", 1));
        assert!(TcpStream::connect(plain.root).is_err(), "rank 0 listens no longer");
        ranks[victim].signal(Signal::KILL);
        ranks.remove(victim).finish();
        for rank in ranks {
            rank.finish().assert_stderr(&format!("rank {victim} on ")).assert_stderr("died");
        }
    }
}

#[test]
fn an_abort_reaches_all_even_after_rank_0_has_finished() {
    for culprit in [0, 1] {
        let plain = Plain::new(3);
        let start = |rank| {
            plain.rank(rank).arg(culprit).fails_with(7).start(|_| {
                let world = ringbell::init().unwrap();
                world.barrier().unwrap();
                println!("past the barrier");
                match world.rank() {
                    rank if rank == argument::<usize>(0) => {
                        await_event("all are past it");
                        std::thread::sleep(Duration::from_millis(300));
                        world.abort(7, "no luck")
                    }
                    // It may have heard of the abort by now, and then the job's end decides.
                    0 if world.finish().is_ok() => {}
                    _ => sleep(),
                }
            })
        };
        let mut ranks: Vec<_> = (0..3).map(start).collect();
        ranks.iter_mut().for_each(|rank| rank.wait_for_stdout("past the barrier", 1));
        ranks[culprit].announce("all are past it");
        for rank in ranks {
            rank.finish().assert_stderr("aborted: no luck");
        }
    }
}

#[test]
fn a_child_of_a_rank_does_not_join() {
    let plain = Plain::new(2);
    for rank in [0, 1].map(|rank| plain.rank(rank).start(start_a_child_that_joins)) {
        rank.finish();
    }
    Link::Shm.job(2).run(start_a_child_that_joins);
}

#[test]
fn our_launcher_runs_inside_a_rank() {
    let outer = job(3).env("RINGBELL_RANK", "5").env("RINGBELL_SIZE", "9");
    assert_serial(&outer.run_program(HEAT));
}

#[test]
fn mistakes_are_named_with_their_remedy() {
    for (name, value, remedy) in [
        ("RINGBELL_RANK", "2", "less than RINGBELL_SIZE"),
        ("RINGBELL_RANK", "", "set RINGBELL_RANK"),
        ("RINGBELL_SECRET", "", "set RINGBELL_SECRET"),
        ("RINGBELL_SECRET", "short", "openssl rand"),
        ("RINGBELL_ROOT", "localhost", "host and a port"),
        ("RINGBELL_ROOT", "::1:7400", "host and a port"),
        ("RINGBELL_ROOT", "localhost:0", "host and a port"),
    ] {
        let job = Plain::new(2).rank(1).env(name, value).fails_with(1);
        job.run_program(HEAT).assert_stderr(remedy);
    }
    let plain = Plain::new(2);
    let _taken = TcpListener::bind(plain.root).unwrap();
    plain.rank(0).fails_with(1).run_program(HEAT).assert_stderr("a free port");
}
