//! The ways in which a job is started. Each tells a rank its number, and carries a few values
//! between the ranks before they can reach each other.

mod claim;
mod detect;
mod embedded;
mod plain;
mod pmi;
mod pmix;
mod rounds;
mod variables;

use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};
use std::time::Duration;

use rustix::process::{PTracer, Pid, set_ptracer};

use crate::base::notify;
use claim::Claim;
pub use detect::is_launched;
use rounds::Rounds;

/// How long a rank of a failed job has to end by itself.
const GRACE: Duration = Duration::from_secs(1);
/// How long a rank that aborts waits for the launcher to take note.
const ABORT_PATIENCE: Duration = Duration::from_secs(1);

/// What [`Launcher`] needs of a way of starting.
trait Protocol: Send {
    fn share(&mut self, round: u8, bytes: &[u8]) -> Result<(), String>;
    fn read(&mut self, round: u8, rank: usize) -> Result<Vec<u8>, String>;
    fn finalize(&mut self) -> Result<(), String> {
        Ok(())
    }
    fn close(&mut self) -> Result<(), String> {
        Ok(())
    }
    fn abort(&mut self, _status: i32, _reason: &str) -> bool {
        false
    }
    /// Most launchers do so unasked.
    fn end_failed_job(&mut self, _reason: &str) {}
}

/// Whatever started this rank. Any thread may call it.
pub(crate) struct Launcher {
    pub(crate) rank: usize,
    pub(crate) size: usize,
    protocol: Mutex<Box<dyn Protocol>>,
    mourning: Once,
    _claim: Option<Claim>,
}

impl Launcher {
    fn new(rank: usize, size: usize, protocol: impl Protocol + 'static) -> Self {
        Self {
            rank,
            size,
            protocol: Mutex::new(Box::new(protocol)),
            mourning: Once::new(),
            _claim: None,
        }
    }

    fn holding(self, claim: Claim) -> Self {
        Self { _claim: Some(claim), ..self }
    }

    /// For a job that is all in this process.
    pub(crate) fn alone() -> Self {
        Self::new(0, 1, Rounds::default())
    }

    fn protocol(&self) -> MutexGuard<'_, Box<dyn Protocol>> {
        self.protocol.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Publishes any number of bytes, and waits until every rank has. All ranks share the same
    /// rounds in the same order, each once.
    pub(crate) fn share(&self, round: u8, bytes: &[u8]) -> Result<(), String> {
        self.protocol().share(round, bytes)
    }

    /// What a rank shared in a past round. It needs nothing of that rank, which may have finished.
    pub(crate) fn read(&self, round: u8, rank: usize) -> Result<Vec<u8>, String> {
        self.protocol().read(round, rank)
    }

    /// Says that this rank is about to leave in good order. Nothing is read afterwards.
    pub(crate) fn finalize(&self) -> Result<(), String> {
        self.protocol().finalize()
    }

    /// Follows [`Self::finalize`], once the rank has left. A rank that stands in for a launcher
    /// waits here for the others.
    pub(crate) fn close(&self) -> Result<(), String> {
        self.protocol().close()
    }

    /// Another rank has died. Sees to it that the job ends, even while this rank computes.
    pub(crate) fn mourn(self: &Arc<Self>, rank: usize, cause: &str) {
        self.mourning.call_once(|| {
            let (launcher, reason) =
                (Arc::downgrade(self), format!("rank {rank} is lost: {cause}"));
            let _ = crate::os::spawn("ringbell-end", move || {
                std::thread::sleep(GRACE);
                launcher.upgrade().inspect(|launcher| launcher.protocol().end_failed_job(&reason));
            });
        });
    }

    /// Asks the launcher to end the job, and returns whether it will tell the user why.
    pub(crate) fn abort(&self, status: i32, reason: &str) -> bool {
        self.protocol().abort(status, reason)
    }
}

/// For launchers that kill the rank at once, and do not pass its reason on.
fn announce_abort(rank: usize, reason: &str) {
    notify(&format!("rank {rank} aborted: {reason}"));
    // They drop the output that is on its way when they kill a job.
    std::thread::sleep(ABORT_PATIENCE);
}

fn too_late(limit: Duration) -> String {
    format!(
        "the other ranks did not all start within {limit:?}: look for one that failed early, or raise RINGBELL_START_TIMEOUT"
    )
}

/// Under Yama this lets the launcher's descendants, our peers, copy to and from our memory.
fn allow_copies(launcher: Option<Pid>) {
    let _ = launcher.map(|pid| set_ptracer(PTracer::ProcessID(pid)));
}
