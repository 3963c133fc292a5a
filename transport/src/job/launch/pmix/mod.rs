//! The client side of PMIx, the start-up protocol of Open MPI's `mpirun` and `srun --mpi=pmix`.
//! Only libpmix speaks it, so that is loaded when such a launcher is found.
#![allow(unsafe_code)]

mod sys;

use std::ffi::{CString, c_int, c_void};
use std::ptr::null_mut;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use super::{Protocol, allow_copies, announce_abort, too_late};
use crate::os::without_signals;
use sys::{Bytes, Data, Info, Library, Proc, Value};

pub(super) struct Pmix {
    library: Library,
    this: Proc,
    pub(super) size: usize,
    /// How long the other ranks may take to start.
    patience: Duration,
}

impl Pmix {
    pub(super) fn connect(patience: Duration) -> Result<Self, String> {
        let library = Library::load().map_err(|error| {
            format!(
                "the launcher speaks PMIx, but {error}: install libpmix (`apt-get install libpmix2`), \
                 add its folder to LD_LIBRARY_PATH, or use `srun --mpi=pmi2`"
            )
        })?;
        let mut this = Proc { namespace: [0; 256], rank: 0 };
        // It starts a thread, and signals are for the application's.
        // SAFETY: `this` is writable, and the list is empty.
        let status = without_signals(|| unsafe { (library.init)(&mut this, null_mut(), 0) });
        library.check("PMIx_Init", status).map_err(|error| {
            format!("{error}: check that the launcher still runs, and that libpmix is not older than its own")
        })?;
        allow_copies(rustix::process::getppid());
        let size = library.get(&Proc { rank: sys::RANK_WILDCARD, ..this }, sys::JOB_SIZE)?;
        match size.try_into().map(u32::from_ne_bytes) {
            Ok(size) if this.rank < size => {
                Ok(Self { library, this, size: size as usize, patience })
            }
            _ => Err(format!("the launcher gave rank {} no fitting job size", this.rank)),
        }
    }

    pub(super) fn rank(&self) -> usize {
        self.this.rank as usize
    }

    /// Launchers differ in whether they honour a timeout, so we keep the time ourselves.
    fn fence(&mut self) -> Result<(), String> {
        struct Pending {
            done: Sender<c_int>,
            collect: Info,
        }
        unsafe extern "C" fn finish(status: c_int, pending: *mut c_void) {
            // SAFETY: it is the box below, which comes back once.
            let _ = unsafe { Box::from_raw(pending.cast::<Pending>()) }.done.send(status);
        }
        let (done, outcome) = channel();
        let pending = Box::into_raw(Box::new(Pending {
            done,
            collect: Info::switched_on(sys::COLLECT_DATA),
        }));
        // SAFETY: no processes stands for the whole job. The library calls back only after SUCCESS.
        unsafe {
            let collect = &raw const (*pending).collect;
            match (self.library.fence)(null_mut(), 0, collect, 1, finish, pending.cast()) {
                sys::SUCCESS => {}
                sys::OPERATION_SUCCEEDED => finish(sys::SUCCESS, pending.cast()),
                failure => finish(failure, pending.cast()),
            }
        }
        let Ok(status) = outcome.recv_timeout(self.patience) else {
            // Slurm would not end the job for a rank that exits from within a fence.
            let reason = too_late(self.patience);
            self.abort(1, &reason);
            return Err(reason);
        };
        self.library
            .check("PMIx_Fence", status)
            .map_err(|error| error + ": another rank may have failed")
    }
}

impl Protocol for Pmix {
    fn share(&mut self, round: u8, bytes: &[u8]) -> Result<(), String> {
        // A byte more, so that no value is empty.
        let bytes = [bytes, &[0]].concat();
        let data = Data { bytes: Bytes { start: bytes.as_ptr(), len: bytes.len() } };
        let (key, mut value) = (key(round), Value { kind: sys::BYTE_OBJECT, data });
        // SAFETY: the key and the value are valid, and are copied.
        unsafe {
            self.library
                .check("PMIx_Put", (self.library.put)(sys::GLOBAL, key.as_ptr(), &mut value))?;
            self.library.check("PMIx_Commit", (self.library.commit)())?;
        }
        self.fence()
    }

    fn read(&mut self, round: u8, rank: usize) -> Result<Vec<u8>, String> {
        let mut bytes = self.library.get(&Proc { rank: rank as u32, ..self.this }, &key(round))?;
        bytes.pop();
        Ok(bytes)
    }

    fn finalize(&mut self) -> Result<(), String> {
        // SAFETY: the list is empty. Later calls fail, and do no harm.
        self.library.check("PMIx_Finalize", unsafe { (self.library.finalize)(null_mut(), 0) })
    }

    fn abort(&mut self, status: i32, reason: &str) -> bool {
        announce_abort(self.rank(), reason);
        // SAFETY: the message is a string, and no processes stands for the whole job.
        unsafe { (self.library.abort)(status, c"aborted by ringbell".as_ptr(), null_mut(), 0) };
        true
    }
}

fn key(round: u8) -> CString {
    CString::new(format!("ringbell-{round}")).expect("it has no zero byte")
}
