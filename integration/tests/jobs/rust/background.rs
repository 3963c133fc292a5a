//! `RINGBELL_PROGRESS_THREAD=1`.
#![allow(unsafe_code)]

use std::fs;
use std::path::PathBuf;
use std::sync::mpsc;
use std::thread::{self, sleep};
use std::time::Duration;

use ringbell::op::{Custom, Sum};
use ringbell::{Communicator, InPlace, Operation};
use ringbell_integration::{Job, Link, announce, await_event, on_every_link, until};
use rustix::process::{Pid, WaitOptions, getppid, waitpid};
use rustix::thread::sched_getaffinity;

use super::{LONG, as_rank, pattern};
use crate::environment::waiting::{assert_idle, processor_time, report_idleness};

on_every_link!(
    operations_end_while_a_rank_makes_no_call,
    the_thread_is_idle_unbound_deaf_to_signals_and_gone_at_the_end,
    a_forked_child_drops_its_copy_of_the_rank,
    c_programs_compute_meanwhile,
);

fn job(link: Link, ranks: usize) -> Job {
    link.job(ranks).env("RINGBELL_PROGRESS_THREAD", "1")
}

/// Rank 0 makes no call until all the others have come here.
fn let_rank_0_compute(world: &Communicator) {
    announce(&format!("{} is done", world.rank()));
    if world.rank() == 0 {
        (1..world.size()).for_each(|rank| await_event(&format!("{rank} is done")));
    }
}

fn operations_end_while_a_rank_makes_no_call(link: Link) {
    job(link, 3).run(|_| {
        as_rank(|world| {
            let (report, reports) = mpsc::channel();
            let add = Custom::commutative(move |a: usize, b| {
                let _ = report.send(());
                a + b
            });
            let rank = world.rank();
            if rank > 0 {
                await_event("0 is done");
            }
            let (next, previous) = ((rank + 1) % 3, (rank + 2) % 3);
            let receive = world.start(Operation::recv(vec![0u8; LONG], previous, 0))?;
            let send = world.start(Operation::send_synchronous(pattern(rank, LONG), next, 0))?;
            let sum = world.start(Operation::allreduce(InPlace, vec![rank; LONG / 8], Sum))?;
            let custom = world.start(Operation::reduce(InPlace, vec![rank], &add, 0))?;
            // More than a ring holds.
            let flood = (0..40).map(|_| world.start(Operation::send(vec![0u8; 16_000], next, 1)));
            let flood = flood.collect::<Result<Vec<_>, _>>()?;
            if rank == 0 {
                let_rank_0_compute(world);
                reports.recv().unwrap();
            }
            assert!(receive.wait()?.0 == pattern(previous, LONG));
            send.wait()?;
            assert_eq!(sum.wait()?.0.1, vec![3; LONG / 8]);
            assert!(custom.wait()?.0.1 == [3] || rank > 0);
            (0..40).try_for_each(|_| world.recv(&mut [0u8; 16_000], previous, 1).map(drop))?;
            if rank > 0 {
                let_rank_0_compute(world);
            }
            flood.into_iter().try_for_each(|send| Ok(send.wait().map(drop)?))
        })
    });
}

fn progress_thread() -> Option<PathBuf> {
    let mut tasks = fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path());
    tasks.find(|task| fs::read(task.join("comm")).is_ok_and(|name| name == b"ringbell-moving\n"))
}

fn the_thread_is_idle_unbound_deaf_to_signals_and_gone_at_the_end(link: Link) {
    let body: fn(Link) = |link| {
        as_rank(|world| {
            world.barrier()?;
            let (idle, before) = (Duration::from_secs(link.pick(1, 3)), processor_time());
            sleep(idle);
            report_idleness(before, idle / 10);

            until(|| progress_thread().is_some());
            let task = progress_thread().unwrap();
            let id = task.file_name().unwrap().to_str().unwrap().parse().unwrap();
            until(|| sched_getaffinity(Pid::from_raw(id)) == sched_getaffinity(getppid()));
            let blocked = |task: PathBuf| {
                let status = fs::read_to_string(task.join("status")).unwrap();
                let mask = status.lines().find_map(|line| line.strip_prefix("SigBlk:")).unwrap();
                u64::from_str_radix(mask.trim(), 16).unwrap() >> (libc::SIGALRM - 1) & 1 == 1
            };
            assert!(blocked(task) && !blocked("/proc/thread-self".into()));

            world.finish()?;
            until(|| progress_thread().is_none());
            Ok(())
        })
    };
    assert_idle(2, || job(link, 2).bound().run(body));
}

fn a_forked_child_drops_its_copy_of_the_rank(link: Link) {
    job(link, 2).run(|_| {
        let world = ringbell::init().unwrap();
        let (entered, inside) = mpsc::channel();
        let hold = Custom::commutative(move |a: u8, b| {
            let _ = entered.send(thread::current().name().map(String::from));
            await_event("forked");
            a + b
        });
        if world.rank() == 1 {
            await_event("started");
        }
        let sum = world.start(Operation::reduce(InPlace, vec![1], &hold, 0)).unwrap();
        if world.rank() == 0 {
            announce("started");
            // The progress thread now holds the endpoint's lock, and the child has no such thread.
            assert_eq!(inside.recv().unwrap().as_deref(), Some("ringbell-moving"));
            // SAFETY: the C library's allocator works after a fork, and the child ends at once.
            let child = unsafe { libc::fork() };
            if child == 0 {
                drop((sum, world));
                // SAFETY: it has no precondition.
                unsafe { libc::_exit(0) };
            }
            let (_, status) = waitpid(Pid::from_raw(child), WaitOptions::empty()).unwrap().unwrap();
            assert_eq!(status.exit_status(), Some(0));
            announce("forked");
        }
        assert!(sum.wait().unwrap().0.1 == [2] || world.rank() == 1);
        world.barrier().unwrap();
    });
}

fn c_programs_compute_meanwhile(link: Link) {
    job(link, 3).arg("overlap").run_c("threads").assert_stdout("ok overlap");
    job(link, 2).args(["stress", link.pick("40", "3")]).run_c("threads").assert_stdout("ok");
}
