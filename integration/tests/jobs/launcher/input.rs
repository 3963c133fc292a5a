//! Stdin, and the terminal.

use std::fs::File;
use std::io::{self, Write};

use ringbell_integration::Job;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

use super::{job, sorted_lines};

const ASK: &str = "[ $PMI_RANK = 0 ] || exit 0; printf 'name? '; read name; echo \"hello $name\"";
const CTRL_C: &[u8] = b"\x03";

/// Puts a job in the foreground of a new terminal, and returns that terminal's keyboard.
fn on_terminal(job: Job) -> (Job, File) {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let keyboard = openpt(flags).unwrap();
    unlockpt(&keyboard).unwrap();
    let terminal = ioctl_tiocgptpeer(&keyboard, flags).unwrap();
    // Tests that run in the background inherit an ignored SIGINT.
    let job = job.stdin(terminal).under("exec env --default-signal setsid --ctty \"$@\"");
    (job, keyboard.into())
}

#[test]
fn only_rank_0_reads_stdin() {
    let piped = job(3).under("seq 100000 | \"$@\"");
    let outcome = piped.run_script("echo $PMI_RANK: $(wc -l)");
    assert_eq!(sorted_lines(&outcome.stdout), ["0: 100000", "1: 0", "2: 0"]);
}

#[test]
fn stdin_that_no_rank_reads_is_left_for_the_next_command() {
    let outcome = job(2).under("echo kept | { \"$@\"; cat; }").run_program("true");
    assert_eq!(outcome.stdout, "kept\n");
}

#[test]
fn a_prompt_shows_before_it_is_answered() {
    let (reader, mut writer) = io::pipe().unwrap();
    let mut running = job(2).stdin(reader).start_script(ASK);
    running.wait_for_stdout("name? ", 1);
    writer.write_all(b"you\n").unwrap();
    assert_eq!(running.finish().stdout, "name? hello you\n");
}

#[test]
fn rank_0_reads_the_terminal() {
    let (job, mut keyboard) = on_terminal(job(2));
    let mut running = job.start_script(&format!("{ASK}; test -t 0"));
    running.wait_for_stdout("name? ", 1);
    keyboard.write_all(b"you\n").unwrap();
    running.finish().assert_stdout("hello you");
}

#[test]
fn ctrl_c_reaches_each_rank_once_and_a_second_one_kills() {
    let (job, mut keyboard) = on_terminal(job(3).option("--grace=99").fails_with(130));
    // Rank 2 leaves the foreground, so the terminal cannot reach it.
    let job = job.wrapper("[ $PMI_RANK = 2 ] && exec setsid \"$@\"; exec \"$@\"");
    let mut running = job.start_script(
        "trap 'echo caught; announce $PMI_RANK' INT; echo ready; await_event $PMI_RANK; \
         sleep 0.3; trap '' INT; echo deaf; sleep 99",
    );
    running.wait_for_stdout("ready", 3);
    keyboard.write_all(CTRL_C).unwrap();
    running.wait_for_stdout("deaf", 3);
    keyboard.write_all(CTRL_C).unwrap();
    let outcome = running.finish();
    assert_eq!(outcome.stdout.matches("caught").count(), 3, "{outcome}");
}

#[test]
fn ranks_that_die_of_ctrl_c_are_not_the_root_cause() {
    let (job, mut keyboard) = on_terminal(job(3).fails_with(130));
    let mut running = job.start_script("echo ready; exec sleep 99");
    running.wait_for_stdout("ready", 3);
    keyboard.write_all(CTRL_C).unwrap();
    running.finish().assert_stderr("interrupted by signal 2 (SIGINT)");
}

#[test]
fn closing_the_terminal_ends_the_job() {
    let (job, keyboard) = on_terminal(job(2).fails_with(129));
    let mut running = job.start_script("echo ready; sleep 99");
    running.wait_for_stdout("ready", 2);
    drop(keyboard);
    running.finish().assert_stderr("SIGHUP");
}
