//! The client side of PMIx, the start-up protocol of Open MPI's `mpirun` and `srun --mpi=pmix`.
//! Only libpmix speaks it, so that is loaded when such a launcher is found.

use std::ffi::CString;
use std::time::Duration;

use super::{Gathered, Protocol, allow_copies, report_abort, too_late};
use crate::os::ancestors;
use crate::os::pmix::{Client, Library};

pub(super) struct Pmix {
    client: Client,
    pub(super) rank: usize,
    pub(super) size: usize,
    start_timeout: Duration,
}

impl Pmix {
    pub(super) fn connect(start_timeout: Duration) -> Result<Self, String> {
        let library = Library::load().map_err(|error| {
            format!(
                "the launcher speaks PMIx, but {error}: install libpmix (`apt-get install libpmix2`), \
                 add its folder to LD_LIBRARY_PATH, or use `srun --mpi=pmi2`"
            )
        })?;
        let client = Client::init(library).map_err(|error| {
            format!("{error}: check that the launcher still runs, and that libpmix is not older than its own")
        })?;
        let launcher =
            ancestors().find(|process| !process.shares_variables(&["PMIX_NAMESPACE", "PMIX_RANK"]));
        allow_copies(launcher.map(|process| process.0));
        let (rank, size) = (client.rank() as usize, client.job_size()?.unwrap_or(0) as usize);
        if rank >= size {
            return Err(format!(
                "the launcher gave rank {rank} no job size, or one that is too small for that \
                 rank: check the launcher's PMIx support"
            ));
        }
        Ok(Self { client, rank, size, start_timeout })
    }
}

impl Protocol for Pmix {
    fn share(&mut self, round: u8, bytes: &[u8]) -> Result<Gathered, String> {
        // A byte more, so that no value is empty.
        self.client.put(&key(round), &[bytes, &[0]].concat())?;
        let Some(fenced) = self.client.fence(self.start_timeout) else {
            // Slurm would not end the job for a rank that exits from within a fence.
            let reason = too_late(self.start_timeout);
            self.abort(1, &reason);
            return Err(reason);
        };
        fenced.map(|()| Gathered::new()).map_err(|error| error + ": another rank may have failed")
    }

    fn read(&mut self, round: u8, rank: usize) -> Result<Vec<u8>, String> {
        let mut bytes = self.client.get(rank as u32, &key(round))?;
        bytes.pop();
        Ok(bytes)
    }

    fn app_number(&mut self) -> Option<usize> {
        self.client.app_number().map(|number| number as usize)
    }

    fn finalize(&mut self) -> Result<(), String> {
        self.client.finalize()
    }

    fn abort(&mut self, status: i32, reason: &str) -> bool {
        report_abort(self.rank, reason);
        self.client.abort(status);
        true
    }
}

fn key(round: u8) -> CString {
    CString::new(format!("ringbell-{round}")).expect("it has no zero byte")
}
