//! The hang report, the log and the timeline.

mod hangs;
mod log;
mod timeline;

use ringbell_integration::{Job, Link, Outcome, Running, await_event};
use rustix::process::{Pid, getpid};

/// A job whose late rank computes until the test lets it go. Its stderr goes to its stdout.
struct Stalled {
    job: Running,
}

impl Stalled {
    fn start(job: Job, body: fn(Link)) -> Self {
        Self { job: job.wrapper("\"$@\" 2>&1").start(body) }
    }

    #[track_caller]
    fn shows(&mut self, part: &str) {
        self.job.wait_for_stdout(part, 1);
    }

    /// The rank that has called [`show_process`].
    #[track_caller]
    fn shown_process(&mut self) -> Pid {
        self.shows(" is my process");
        let stdout = self.job.stdout();
        let pid = stdout.lines().find_map(|line| line.strip_suffix(" is my process")).unwrap();
        Pid::from_raw(pid.parse().unwrap()).unwrap()
    }

    #[track_caller]
    fn release(self) -> Outcome {
        self.job.announce("go");
        self.job.finish()
    }
}

/// In a rank of a [`Stalled`] job.
fn compute() {
    await_event("go");
}

fn show_process() {
    println!("{} is my process", getpid().as_raw_pid());
}
