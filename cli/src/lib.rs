//! The `ringbell` command. It is a library only so that the integration tests can build a copy.

mod run;

use std::process::ExitCode;

use clap::Parser;

/// Message passing for cluster jobs
#[derive(Parser)]
#[command(name = "ringbell", version)]
enum Command {
    /// Run a program as a job of several ranks on this machine
    Run(run::Options),
}

/// Carries out the command line. It forks, so call it before any thread starts.
#[doc(hidden)]
pub fn main() -> ExitCode {
    match Command::parse() {
        Command::Run(options) => run::run(&options).into(),
    }
}
