//! The `ringbell` command. It is a library only so that the integration tests can build a copy.
#![deny(clippy::print_stderr)]

mod bench;
mod doctor;
mod run;
mod rxe;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;

/// Message passing for cluster jobs
#[derive(Parser)]
#[command(name = "ringbell", version)]
enum Command {
    /// Run a program as a job of several ranks on this machine
    Run(Box<run::Arguments>),
    /// Check this machine, say which links a job would use, and how to fix what is wrong
    ///
    /// The exit status is 1 if there is a fault. Start it the way you start your jobs, as in `srun
    /// -N 4 ringbell doctor`, so that it sees the same limits as they do.
    Doctor(doctor::Options),
    /// Measure latency, bandwidth, message rate, layouts and collectives
    ///
    /// Start it with your cluster's launcher, as in `srun -N 2 ringbell bench`. With no launcher it
    /// starts its own ranks on this machine.
    Bench(bench::Options),
    /// Run a command with a soft-RoCE device, to test RDMA without an adapter
    ///
    /// It boots a virtual machine if this machine has no such device. `ringbell rxe --help` lists
    /// the settings.
    Rxe {
        /// The program to run, and its arguments
        command: Vec<OsString>,
    },
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    match text.trim().trim_end_matches('s').trim_end().parse() {
        Ok(seconds @ 0.0..=86400.0) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err("give a number of seconds from 0 to 86400"),
    }
}

/// A line on stderr, with no panic if that is gone.
fn say(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Carries out the command line. It forks, so call it before any thread starts.
#[doc(hidden)]
pub fn main() -> ExitCode {
    let mut words: Vec<_> = std::env::args_os().collect();
    let name = words.first().and_then(|path| Path::new(path).file_name()).unwrap_or_default();
    let name = name.to_string_lossy().into_owned();
    if name.starts_with("mpiexec") || name.starts_with("mpirun") {
        return run::run(&name, words.split_off(1)).into();
    }
    if words.get(1).is_some_and(|word| word == "run") {
        return run::run("ringbell run", words.split_off(2)).into();
    }
    if words.get(1).is_some_and(|word| word == "rxe") {
        return rxe::run(&words[2..]);
    }
    match Command::parse_from(words) {
        Command::Run(_) | Command::Rxe { .. } => unreachable!("these parse their own words"),
        Command::Doctor(options) => doctor::run(&options),
        Command::Bench(options) => bench::run(&options),
    }
}
