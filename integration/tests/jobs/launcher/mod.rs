//! `ringbell run`, and the other ways to start a job. Those are alike on every link, so these tests
//! run once.

mod doctor;
mod input;
mod joining;
mod loader;
mod others;
mod output;
pub(crate) mod plain;
mod protocol;
mod rxe;
mod scripts;
mod signals;
mod start;

use std::process::Command;

use ringbell_integration::{Job, Link, Outcome};

const HEAT: &str = env!("CARGO_BIN_EXE_heat");

/// Its ranks may sleep for longer than its time limit, so they must be ended by the launcher.
fn job(ranks: usize) -> Job {
    Link::Shm.job(ranks).seconds(40)
}

fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

#[track_caller]
fn assert_serial(heat: &Outcome) {
    let serial = job(1).without_launcher().run_program(HEAT);
    assert!(serial.last_line().starts_with("checksum "), "{serial}");
    assert_eq!(heat.last_line(), serial.last_line(), "{heat}");
    assert_eq!(heat.stdout.matches("checksum").count(), 1, "{heat}");
}

fn start_a_child_that_joins(_: Link) {
    let world = ringbell::init().unwrap();
    let child = Command::new(HEAT).output().unwrap();
    let complaint = String::from_utf8_lossy(&child.stderr);
    assert!(complaint.contains("start a program from a rank with `ringbell run`"), "{complaint}");
    world.barrier().unwrap();
}
