//! A job that runs, and what became of it.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{fmt, fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::rank::SCRATCH;

pub(crate) const STDOUT: &str = "job-stdout";
pub(crate) const STDERR: &str = "job-stderr";

pub(crate) struct Expectation {
    pub(crate) status: Option<i32>,
    pub(crate) in_stderr: Vec<String>,
    pub(crate) limit: Duration,
}

impl Expectation {
    #[track_caller]
    fn check(&self, outcome: &Outcome) {
        if let Some(expected) = self.status {
            let status = outcome.status;
            assert!(status == expected, "status {status}, not {expected}\n{outcome}");
        }
        for part in &self.in_stderr {
            outcome.assert_stderr(part);
        }
    }
}

/// A job that has started. Dropping it kills the job.
pub struct Running {
    launcher: Child,
    command: String,
    started: Instant,
    expectation: Expectation,
    scratch: TempDir,
}

impl Running {
    pub(crate) fn start(mut command: Command, expectation: Expectation, scratch: TempDir) -> Self {
        let (started, launcher) = (Instant::now(), command.spawn());
        let command = format!("{command:?}");
        Self {
            launcher: launcher.unwrap_or_else(|error| panic!("cannot start {command}: {error}")),
            command,
            started,
            expectation,
            scratch,
        }
    }

    /// The launcher's process.
    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.launcher)
    }

    /// Sends a signal to the launcher alone.
    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).expect("the launcher is not reaped yet");
    }

    /// Releases the ranks that [await](crate::await_event) this event.
    pub fn announce(&self, event: &str) {
        fs::write(self.scratch.path().join(event), "").expect("the folder is writable");
    }

    /// Every living process of the job, known by the environment that it inherited. One that is
    /// just starting a program is missed.
    pub fn processes(&self) -> Vec<Pid> {
        let folder = self.scratch.path().as_os_str().as_bytes();
        let mark = [SCRATCH.as_bytes(), b"=", folder].concat();
        let of_this_job = |entry: fs::DirEntry| {
            let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
            let environment = fs::read(entry.path().join("environ")).ok()?;
            let mut variables = environment.split(|&byte| byte == 0);
            variables.any(|variable| variable == mark).then_some(pid)
        };
        let entries = fs::read_dir("/proc").expect("/proc is mounted");
        entries.flatten().filter_map(of_this_job).collect()
    }

    /// Waits, within the job's time limit, until `what` has happened.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut happened: impl FnMut(&mut Self) -> bool) {
        let mut pause = Duration::from_millis(1);
        while !happened(self) {
            let limit = self.expectation.limit;
            let in_time = self.started.elapsed() < limit;
            assert!(in_time, "waited {limit:?} for {what}\n{}", self.outcome(-1));
            thread::sleep(pause);
            pause = (2 * pause).min(Duration::from_millis(30));
        }
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        self.outcome(-1).stdout
    }

    /// Waits until stdout holds `part` this many times.
    #[track_caller]
    pub fn wait_for_stdout(&mut self, part: &str, times: usize) {
        self.wait_until(part, |job| job.stdout().matches(part).count() >= times);
    }

    /// Waits for the end, and checks that it is as expected and that no process is left.
    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        let mut end = None;
        self.wait_until("the job to end", |job| {
            end = job.launcher.try_wait().expect("it is our child");
            end.is_some()
        });
        let end = end.expect("it has ended");
        let status = end.code().or(end.signal().map(|signal| 128 + signal));
        let outcome = self.outcome(status.expect("it exited or was killed"));
        if end.signal().is_some() {
            self.wait_until("the job to be removed", |job| job.processes().is_empty());
        }
        let left = self.processes();
        assert!(left.is_empty(), "left behind: {left:?}\n{outcome}");
        self.expectation.check(&outcome);
        outcome
    }

    fn outcome(&self, status: i32) -> Outcome {
        let read = |name| fs::read(self.scratch.path().join(name)).expect("we made the file");
        let stdout_bytes = read(STDOUT);
        Outcome {
            status,
            stdout: String::from_utf8_lossy(&stdout_bytes).into(),
            stderr: String::from_utf8_lossy(&read(STDERR)).into(),
            stdout_bytes,
            command: self.command.clone(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if thread::panicking() {
            // The launcher may be what is broken.
            for pid in self.processes() {
                let _ = kill_process(pid, Signal::KILL);
            }
        }
        let _ = self.launcher.kill();
        let _ = self.launcher.wait();
    }
}

/// What a job left.
pub struct Outcome {
    /// The launcher's status.
    pub status: i32,
    /// Its stdout, as text.
    pub stdout: String,
    /// Its stderr, as text.
    pub stderr: String,
    /// Its stdout, exactly.
    pub stdout_bytes: Vec<u8>,
    command: String,
}

impl Outcome {
    /// Checks that stdout holds `part`.
    #[track_caller]
    pub fn assert_stdout(&self, part: &str) -> &Self {
        assert!(self.stdout.contains(part), "no {part:?} in stdout\n{self}");
        self
    }

    /// Checks that stderr holds `part`.
    #[track_caller]
    pub fn assert_stderr(&self, part: &str) -> &Self {
        assert!(self.stderr.contains(part), "no {part:?} in stderr\n{self}");
        self
    }

    /// The last line of stdout.
    pub fn last_line(&self) -> &str {
        self.stdout.lines().next_back().unwrap_or_default()
    }
}

/// The command, and the end of its output.
impl fmt::Display for Outcome {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "{}", self.command)?;
        for (name, text) in [("stdout", &self.stdout), ("stderr", &self.stderr)] {
            let tail = &text[text.floor_char_boundary(text.len().saturating_sub(8192))..];
            writeln!(formatter, "--- {name}\n{tail}")?;
        }
        Ok(())
    }
}
