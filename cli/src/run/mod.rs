//! `ringbell run`: starts a job on this machine, and sees to it that the job ends.
//!
//! ```text
//! guard ── keeper ─┬─ rank 0
//!                  └─ rank 1 ── whatever it starts
//! ```
//!
//! The guard is the process that the user started; it only relays signals. The keeper does the
//! work. Whichever of the two is killed, the other removes every process of the job.

mod binding;
mod blame;
mod guard;
mod keeper;
mod lines;
mod loader;
mod output;
mod pmi;
mod processes;
mod spawn;

use std::ffi::OsString;
use std::fmt;
use std::io::{self, Write};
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

/// The command line, with the `-np` of other launchers spelt as clap wants it.
pub(crate) fn respell(mut words: Vec<OsString>) -> Vec<OsString> {
    if words.get(1).is_some_and(|word| word == "run") {
        let is_ours = |word: &&mut OsString| {
            let word = word.to_string_lossy();
            // Every number of ranks would do for seconds too.
            word != "--" && word.starts_with('-') || parse_seconds(&word).is_ok()
        };
        let ours = words[2..].iter_mut().take_while(is_ours);
        ours.filter(|word| **word == "-np").for_each(|word| *word = "--np".into());
    }
    words
}

/// Runs the job, and returns the status to exit with.
pub(crate) fn run(options: &Options) -> u8 {
    guard::protect(|relay| keeper::keep(options, relay)).unwrap_or_else(Failure::report)
}

/// Why a job did not succeed.
#[derive(Debug, PartialEq)]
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
        // With stderr gone, the status is all that can be told.
        let _ = writeln!(io::stderr(), "{self}");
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
    fn only_our_own_np_is_respelt() {
        let words = |line: &str| line.split(' ').map(OsString::from).collect::<Vec<_>>();
        assert_eq!(
            respell(words("ringbell run --grace .5 -np 2 3dsolver -np 4")),
            words("ringbell run --grace .5 --np 2 3dsolver -np 4")
        );
    }
}
