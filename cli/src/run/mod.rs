//! `ringbell run`, or `mpiexec`: starts a job on this machine, and sees to it that the job ends.
//!
//! ```text
//! guard ── supervisor ─┬─ rank 0
//!                      └─ rank 1 ── whatever it starts
//! ```
//!
//! The guard is the process that the user started; it only relays signals. The supervisor, named
//! `job-keeper` in `ps`, does the work. Whichever of the two is killed, the other removes every
//! process of the job.

mod arguments;
mod binding;
mod cluster;
mod guard;
mod hosts;
mod lines;
mod listener;
mod loader;
mod options;
mod output;
mod pmi;
mod processes;
mod root_cause;
mod spawn;
mod supervisor;

use std::ffi::OsString;
use std::fmt;
use std::io;

pub(crate) use arguments::Arguments;
use options::{Options, Program};

const MAX_RANKS: usize = 4096;

/// Runs the job that the words after `name` ask for, and returns the status to exit with.
pub(crate) fn run(name: &str, words: Vec<OsString>) -> u8 {
    Options::parse(name, words)
        .and_then(|options| guard::protect(|relay| supervisor::run(&options, relay)))
        .unwrap_or_else(Failure::report)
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

    /// For a command line that cannot be carried out.
    fn usage(message: impl Into<String>) -> Self {
        Self::new(2, message)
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
