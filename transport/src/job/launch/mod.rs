//! The ways in which a job is started. Each tells a rank its number, and carries a few values
//! between the ranks before they can reach each other.

mod again;
mod claim;
mod detect;
mod embedded;
mod plain;
mod pmi;
mod pmix;
mod variables;
mod wrapped;

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, Once};
use std::time::Duration;

use rustix::process::{PTracer, Pid, set_ptracer};

use crate::base::{lock, notify};
use claim::Claim;
pub use detect::is_launched;

/// How long a rank of a failed job has to end by itself.
const GRACE: Duration = Duration::from_secs(1);
/// How long a rank that aborts waits for the launcher to take note.
const ABORT_TIMEOUT: Duration = Duration::from_secs(1);

/// Every rank's value of one round. It is empty where the launcher stores the values.
type Gathered = Vec<Vec<u8>>;

/// A start-up protocol. The methods are those of [`Launcher`] and [`Bootstrap`].
trait Protocol: Send {
    fn share(&mut self, round: u8, bytes: &[u8]) -> Result<Gathered, String>;
    /// Fetches a value that `share` did not return.
    fn read(&mut self, round: u8, rank: usize) -> Result<Vec<u8>, String> {
        Err(format!("rank {rank} shared nothing in round {round}"))
    }
    fn app_number(&mut self) -> Option<usize> {
        None
    }
    fn finalize(&mut self) -> Result<(), String> {
        Ok(())
    }
    fn close(&mut self) -> Result<(), String> {
        Ok(())
    }
    fn abort(&mut self, _status: i32, _reason: &str) -> bool {
        false
    }
    /// Ends the job after another rank has died. Most launchers do so unasked.
    fn end_failed_job(&mut self, _reason: &str) {}
}

/// The protocol of a job of one rank, or of one that starts through the application's allgather.
struct NoLauncher;

impl Protocol for NoLauncher {
    fn share(&mut self, _round: u8, bytes: &[u8]) -> Result<Gathered, String> {
        Ok(vec![bytes.to_vec()])
    }
}

/// Whatever started this rank. Any thread may call it.
pub(crate) struct Launcher {
    pub(crate) rank: usize,
    pub(crate) size: usize,
    pub(crate) app_number: Option<usize>,
    protocol: Mutex<Box<dyn Protocol>>,
    /// By round.
    gathered: Mutex<HashMap<u8, Gathered>>,
    ending: Once,
    _claim: Option<Claim>,
}

impl Launcher {
    fn new(rank: usize, size: usize, mut protocol: impl Protocol + 'static) -> Self {
        Self {
            rank,
            size,
            app_number: protocol.app_number(),
            protocol: Mutex::new(Box::new(protocol)),
            gathered: Mutex::default(),
            ending: Once::new(),
            _claim: None,
        }
    }

    fn holding(self, claim: Claim) -> Self {
        Self { _claim: Some(claim), ..self }
    }

    /// For a job that is all in this process.
    pub(crate) fn alone() -> Self {
        Self::new(0, 1, NoLauncher)
    }

    /// What a rank shared in a past round. It needs nothing of that rank, which may have finished.
    pub(crate) fn read(&self, round: u8, rank: usize) -> Result<Vec<u8>, String> {
        let gathered = lock(&self.gathered).get(&round).and_then(|all| all.get(rank).cloned());
        gathered.map_or_else(|| lock(&self.protocol).read(round, rank), Ok)
    }

    /// Tells the launcher that this rank is about to exit normally. Nothing is read afterwards.
    pub(crate) fn finalize(&self) -> Result<(), String> {
        lock(&self.protocol).finalize()
    }

    /// Follows [`Self::finalize`], once the rank has disconnected. In a job with no launcher, rank
    /// 0 waits here for the others.
    pub(crate) fn close(&self) -> Result<(), String> {
        lock(&self.protocol).close()
    }

    /// Makes sure that the job ends after another rank has died, even while this rank computes.
    pub(crate) fn on_peer_failed(self: &Arc<Self>, rank: usize, cause: &str) {
        self.ending.call_once(|| {
            let (launcher, reason) =
                (Arc::downgrade(self), format!("rank {rank} is lost: {cause}"));
            let _ = crate::os::spawn("ringbell-end", move || {
                std::thread::sleep(GRACE);
                launcher
                    .upgrade()
                    .inspect(|launcher| lock(&launcher.protocol).end_failed_job(&reason));
            });
        });
    }

    /// Asks the launcher to end the job, and returns whether it will tell the user why.
    pub(crate) fn abort(&self, status: i32, reason: &str) -> bool {
        lock(&self.protocol).abort(status, reason)
    }
}

/// A launcher during start-up, which is when ranks publish values. It may borrow the application's
/// allgather, which the launcher outlives.
pub(crate) struct Bootstrap<'a> {
    launcher: Arc<Launcher>,
    allgather: Option<RefCell<embedded::Allgather<'a>>>,
}

impl Bootstrap<'_> {
    pub(crate) fn new(launcher: Launcher) -> Self {
        Self { launcher: Arc::new(launcher), allgather: None }
    }

    /// Publishes any number of bytes, and waits until every rank has. All ranks share the same
    /// rounds in the same order, each once.
    pub(crate) fn share(&self, round: u8, bytes: &[u8]) -> Result<(), String> {
        let values = match &self.allgather {
            Some(allgather) => embedded::gather(*allgather.borrow_mut(), self, bytes)?,
            None => lock(&self.protocol).share(round, bytes)?,
        };
        lock(&self.gathered).insert(round, values);
        Ok(())
    }
}

impl std::ops::Deref for Bootstrap<'_> {
    type Target = Arc<Launcher>;

    fn deref(&self) -> &Arc<Launcher> {
        &self.launcher
    }
}

/// Prints the reason for an abort, for launchers that kill the rank at once and do not print it.
fn report_abort(rank: usize, reason: &str) {
    notify(&format!("rank {rank} aborted: {reason}"));
    // Those launchers drop the output that is on its way when they kill a job.
    std::thread::sleep(ABORT_TIMEOUT);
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
