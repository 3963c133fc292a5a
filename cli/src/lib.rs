//! The `ringbell` command. It is a library only so that the integration tests can build a copy.
#![deny(clippy::print_stderr)]

mod bench;
mod doctor;
mod run;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;

/// Message passing for cluster jobs
#[derive(Parser)]
#[command(name = "ringbell", version)]
enum Command {
    /// Run a program as a job of several ranks on this machine
    Run(run::Options),
    /// Check this machine, say which links a job would use, and how to fix what is wrong
    ///
    /// The status is 1 if there is a fault. Start it as your jobs start, as in `srun -N 4 ringbell
    /// doctor`, to see the limits that they get.
    Doctor(doctor::Options),
    /// Measure latency, bandwidth, message rate, layouts and collectives
    ///
    /// Start it with your cluster's launcher, as in `srun -N 2 ringbell bench`. With no launcher it
    /// starts its own ranks on this machine.
    Bench(bench::Options),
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
    match Command::parse_from(run::normalise_np(std::env::args_os().collect())) {
        Command::Run(options) => run::run(&options).into(),
        Command::Doctor(options) => doctor::run(&options),
        Command::Bench(options) => bench::run(&options),
    }
}
