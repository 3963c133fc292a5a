//! A rank fails while its peers wait for it. They fail too, but it is the root cause.

use std::process::{abort, exit};
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use ringbell::Communicator;
use ringbell_integration::{Link, argument, on_every_link, retry_if_late};
use rustix::process::{Resource, Rlimit, Signal, getpid, kill_process, setrlimit};

on_every_link!(
    the_first_cause_is_named_however_the_peers_react,
    the_first_cause_is_named_behind_a_wrapper,
    ranks_that_compute_and_ignore_sigterm_end_within_two_seconds,
    a_rank_that_never_joins_is_not_waited_for,
    a_rank_that_waits_for_one_that_succeeded_is_the_root_cause,
);

/// How rank 2 fails, the job's status, and the launcher's words for it.
const FAULTS: [(&str, i32, &str); 7] = [
    ("panic", 101, "panicked"),
    ("abort", 7, "aborted the job with status 7: out of luck"),
    ("kill", 137, "was killed by signal 9 (SIGKILL)"),
    ("crash", 134, "was killed by signal 6 (SIGABRT)"),
    ("exit 0", 1, "exited with status 0 without finishing"),
    ("exit 3", 3, "exited with status 3 without finishing"),
    ("finish", 4, "exited with status 4"),
];

fn fail(world: Communicator, fault: &str) -> ! {
    match fault {
        "panic" => panic!("out of luck"),
        "abort" => world.abort(7, "out of luck"),
        "kill" => kill_process(getpid(), Signal::KILL).unwrap(),
        "crash" => {
            let (current, maximum) = (Some(0), Some(0));
            setrlimit(Resource::Core, Rlimit { current, maximum }).unwrap();
            abort()
        }
        "exit 0" => exit(0),
        "exit 3" => exit(3),
        _ => drop(world),
    }
    exit(4)
}

/// Rank 2 fails while the others wait for it; each of them answers its error in another way.
fn fail_among_waiting_peers(_: Link) {
    let world = ringbell::init().unwrap();
    if world.rank() == 2 {
        for peer in [0, 1, 3] {
            world.recv(&mut [0_u8], peer, 0).unwrap();
        }
        fail(world, &argument::<String>(0));
    }
    world.send(&[0_u8], 2, 0).unwrap();
    let error = world.recv(&mut [0_u8], 2, 0).unwrap_err();
    match world.rank() {
        0 => panic!("{error}"),
        1 => drop(world),
        _ => {}
    }
    exit(1);
}

fn the_first_cause_is_named_however_the_peers_react(link: Link) {
    for (fault, status, words) in FAULTS {
        for _ in 0..link.pick(3, 1) {
            let verdict = format!("ringbell: rank 2 {words}");
            let job = link.job(4).arg(fault).fails_with(status).says(&verdict);
            let outcome = job.run(fail_among_waiting_peers);
            let last = outcome.stderr.lines().next_back().unwrap();
            assert!(last.starts_with(&verdict), "{outcome}");
        }
    }
}

fn the_first_cause_is_named_behind_a_wrapper(link: Link) {
    // Rank 2's wrapper is the last to exit.
    let script = "\"$@\"; status=$?; [ $PMI_RANK = 2 ] && sleep 0.1; exit $status";
    for &(fault, status, _) in link.pick(&FAULTS[..], &FAULTS[..2]) {
        let job = link.job(4).wrapper(script).arg(fault).fails_with(status);
        job.says("ringbell: rank 2 ").run(fail_among_waiting_peers);
    }
}

fn ranks_that_compute_and_ignore_sigterm_end_within_two_seconds(link: Link) {
    fn now() -> f64 {
        SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
    }
    fn fail_among_computing_peers(_: Link) {
        let world = ringbell::init().unwrap();
        world.barrier().unwrap();
        if world.rank() == 2 {
            println!("{}", now());
            fail(world, &argument::<String>(0));
        }
        sleep(Duration::MAX);
    }
    let limit = Duration::from_secs(link.pick(2, 10));
    for (fault, status, _) in &FAULTS[..3] {
        let job = || link.job(3).wrapper("trap '' TERM; exec \"$@\"").arg(fault);
        retry_if_late(|| {
            let outcome = job().fails_with(*status).run(fail_among_computing_peers);
            let seconds = now() - outcome.last_line().parse::<f64>().unwrap();
            if seconds < limit.as_secs_f64() { Ok(()) } else { Err(format!("{seconds} s")) }
        });
    }
}

fn a_rank_that_never_joins_is_not_waited_for(link: Link) {
    let job = link.job(3).wrapper("[ $PMI_RANK = 1 ] || exec \"$@\"").fails_with(1);
    let job = job.says("rank 1 exited with status 0 before joining");
    job.run(|_| ringbell::init().unwrap().barrier().unwrap());
}

fn a_rank_that_waits_for_one_that_succeeded_is_the_root_cause(link: Link) {
    let outcome = link.job(2).fails_with(101).run(|_| {
        let world = ringbell::init().unwrap();
        if world.rank() == 1 {
            world.recv(&mut [0_u8], 0, 0).unwrap();
        }
    });
    outcome.assert_stderr("ringbell: rank 1 panicked");
}
