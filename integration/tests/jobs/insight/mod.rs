//! The hang report, the log and the timeline.

mod hangs;
mod log;
mod timeline;

use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use ringbell_integration::{Job, Outcome, Running, argument};
use tempfile::TempDir;

/// A job whose late rank computes until the test lets it go. Its stderr goes to its stdout.
struct Stalled {
    job: Running,
    folder: TempDir,
}

impl Stalled {
    /// The ranks' first argument is for [`compute`].
    fn start(job: Job, start: impl FnOnce(Job) -> Running) -> Self {
        let folder = TempDir::new().unwrap();
        let job = job.wrapper("\"$@\" 2>&1").arg(folder.path().join("go").display());
        Self { job: start(job), folder }
    }

    #[track_caller]
    fn shows(&mut self, part: &str) -> &mut Self {
        self.job.wait_for_stdout(part, 1);
        self
    }

    #[track_caller]
    fn release(self) -> Outcome {
        std::fs::write(self.folder.path().join("go"), "").unwrap();
        self.job.finish()
    }
}

/// In a rank of a [`Stalled`] job.
fn compute() {
    while !argument::<PathBuf>(0).exists() {
        sleep(Duration::from_millis(10));
    }
}
