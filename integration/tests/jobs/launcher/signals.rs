//! Signals to the launcher, and that nothing outlives a job.

use std::fs;

use ringbell_integration::{Job, Running};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::job;

/// Starts two ranks that ignore signals behind a wrapper, each with a child and a daemon.
fn start_stubborn(job: Job) -> Running {
    let mut running = job.wrapper("\"$@\"; true").start_script(
        "trap '' INT TERM HUP; sleep 99 & (setsid sh -c 'echo ready; sleep 99' &); sleep 99",
    );
    running.wait_for_stdout("ready", 2);
    running
}

fn supervisor(running: &Running) -> Pid {
    let name = |pid: &Pid| fs::read_to_string(format!("/proc/{}/comm", pid.as_raw_pid()));
    let is_supervisor = |pid: &Pid| name(pid).is_ok_and(|name| name == "job-keeper\n");
    running.processes().into_iter().find(is_supervisor).unwrap()
}

#[test]
fn an_ending_signal_reaches_ranks_behind_a_wrapper() {
    for (signal, name) in [(Signal::INT, "INT"), (Signal::TERM, "TERM"), (Signal::HUP, "HUP")] {
        // Tests that run in the background, or under nohup, inherit ignored signals.
        let job = job(2).under("exec env --default-signal \"$@\"");
        let job = job.wrapper("\"$@\"; true").option("--grace=30");
        let mut running = job.fails_with(128 + signal.as_raw()).start_script(&format!(
            "trap 'sleep 0.2; echo saved; exit' {name}; echo ready; while :; do sleep 0.1; done"
        ));
        running.wait_for_stdout("ready", 2);
        running.signal(signal);
        let outcome = running.finish();
        outcome.assert_stderr("interrupted by").assert_stderr(name);
        assert_eq!(outcome.stdout.matches("saved").count(), 2, "{outcome}");
    }
}

#[test]
fn ranks_that_ignore_the_signal_are_killed() {
    let running = start_stubborn(job(2).fails_with(143));
    running.signal(Signal::TERM);
    running.finish();
}

#[test]
fn a_user_signal_is_passed_on_and_ends_nothing() {
    let mut running = job(2).start_script(
        "trap 'echo noted; announce $PMI_RANK' USR1; echo ready; await_event $PMI_RANK",
    );
    running.wait_for_stdout("ready", 2);
    running.signal(Signal::USR1);
    assert_eq!(running.finish().stdout.matches("noted").count(), 2);
}

#[test]
fn a_job_under_nohup_survives_a_hangup() {
    let mut running =
        job(1).under("exec nohup \"$@\"").start_script("echo ready; await_event hangup");
    running.wait_for_stdout("ready", 1);
    running.signal(Signal::HUP);
    running.announce("hangup");
    running.finish();
}

#[test]
fn statuses_are_seen_even_if_our_parent_ignored_sigchld() {
    let careless = job(2).under("exec env --ignore-signal=CHLD \"$@\"");
    careless.fails_with(3).run_script("exit 3");
}

#[test]
fn nothing_outlives_a_killed_launcher() {
    let mut running = start_stubborn(job(2).fails_with(137));
    running.wait_until("its processes to show", |job| job.processes().len() >= 10);
    running.signal(Signal::KILL);
    running.finish();
}

#[test]
fn nothing_outlives_a_killed_process_group() {
    let running = start_stubborn(job(2).under("exec setsid \"$@\"").fails_with(137));
    kill_process_group(running.pid(), Signal::KILL).unwrap();
    running.finish();
}

#[test]
fn nothing_outlives_a_killed_supervisor() {
    let running = start_stubborn(job(2).fails_with(137));
    kill_process(supervisor(&running), Signal::KILL).unwrap();
    running.finish().assert_stderr("job-keeper, was killed");
}

#[test]
fn ranks_do_not_outlive_both_of_them() {
    let mut running = job(2).fails_with(137).start_script("echo ready; exec sleep 99");
    running.wait_for_stdout("ready", 2);
    running.signal(Signal::STOP);
    kill_process(supervisor(&running), Signal::KILL).unwrap();
    running.signal(Signal::KILL);
    running.finish();
}

#[test]
fn nothing_outlives_a_job_that_ends_by_itself() {
    for status in [0, 3] {
        let script = format!("trap '' TERM; setsid sleep 99 & exit {status}");
        job(2).fails_with(status).run_script(&script);
    }
}

#[test]
fn children_that_the_launcher_inherits_are_left_alone() {
    let script = "sh -c '(sleep 1; echo alive) & exec \"$@\"' sh \"$@\" | cat";
    job(1).under(script).run_program("true").assert_stdout("alive");
}
