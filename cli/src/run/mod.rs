//! `ringbell run`: starts a job on this machine, and sees to it that the job ends.
//!
//! ```text
//! guard ── supervisor ─┬─ rank 0
//!                      └─ rank 1 ── whatever it starts
//! ```
//!
//! The guard is the process that the user started; it only relays signals. The supervisor, named
//! `job-keeper` in `ps`, does the work. Whichever of the two is killed, the other removes every
//! process of the job.

mod binding;
mod guard;
mod lines;
mod loader;
mod output;
mod pmi;
mod processes;
mod root_cause;
mod spawn;
mod supervisor;

use std::ffi::OsString;
use std::fmt;
use std::io;
use std::time::Duration;

use crate::parse_seconds;

const MAX_RANKS: usize = 4096;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How many ranks to start
    #[arg(short = 'n', long, alias = "np", value_name = "N", value_parser = parse_ranks)]
    #[arg(allow_negative_numbers = true)]
    ranks: usize,

    /// Do not bind ranks to cores
    #[arg(long)]
    no_bind: bool,

    /// When a rank dies, let the others run on, and exit with their status
    #[arg(long)]
    keep_going: bool,

    /// How long ranks have to end after Ctrl-C or SIGTERM, before they are killed
    #[arg(long, value_name = "SECONDS", default_value = "1.5", value_parser = parse_seconds)]
    grace: Duration,

    /// The program, and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn parse_ranks(text: &str) -> Result<usize, String> {
    match text.trim().parse() {
        Ok(ranks @ 1..=MAX_RANKS) => Ok(ranks),
        _ => Err(format!("give a number of ranks from 1 to {MAX_RANKS}")),
    }
}

/// Rewrites the `-np` of other launchers as `--np`, which clap can parse.
pub(crate) fn normalise_np(mut arguments: Vec<OsString>) -> Vec<OsString> {
    if arguments.get(1).is_some_and(|argument| argument == "run") {
        let is_ours = |argument: &&mut OsString| {
            let argument = argument.to_string_lossy();
            // The values of our options are all numbers, which `parse_seconds` accepts.
            argument != "--" && argument.starts_with('-') || parse_seconds(&argument).is_ok()
        };
        let ours = arguments[2..].iter_mut().take_while(is_ours);
        ours.filter(|argument| **argument == "-np").for_each(|argument| *argument = "--np".into());
    }
    arguments
}

/// Runs the job, and returns the status to exit with.
pub(crate) fn run(options: &Options) -> u8 {
    guard::protect(|relay| supervisor::run(options, relay)).unwrap_or_else(Failure::report)
}

/// Why a job did not succeed, or with a status of 0, which ranks it has outlived.
struct Failure {
    status: u8,
    message: String,
}

impl Failure {
    fn new(status: u8, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { status, message }
    }

    /// Prints the message, and returns the status.
    fn report(self) -> u8 {
        crate::say(&self.to_string());
        self.status
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "ringbell: {}", self.message)
    }
}

impl<E: Into<io::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::new(1, format!("cannot run the job: {}", error.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_np_is_rewritten() {
        let arguments = |line: &str| line.split(' ').map(OsString::from).collect::<Vec<_>>();
        assert_eq!(
            normalise_np(arguments("ringbell run --grace .5 -np 2 3dsolver -np 4")),
            arguments("ringbell run --grace .5 --np 2 3dsolver -np 4")
        );
    }
}
