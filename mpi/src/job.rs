//! This process's part in the job, from `MPI_Init` to `MPI_Finalize` or `MPI_Abort`.
#![allow(unsafe_code)]

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use ringbell_collectives::Communicator;
use ringbell_transport::{Endpoint, Worker, begin_abort, exit_now};

use crate::abi::*;
use crate::comm::{Comm, MPI_COMM_SELF, MPI_COMM_WORLD};
use crate::error::{Error, Result, fail};
use crate::{attribute, streams};

pub(crate) struct Job {
    pub(crate) endpoint: Arc<Endpoint>,
    pub(crate) world: Comm,
    pub(crate) alone: Comm,
    thread_level: c_int,
    main_thread: libc::pthread_t,
}

static JOB: OnceLock<Job> = OnceLock::new();
static STARTED: AtomicBool = AtomicBool::new(false);
static FINALIZED: AtomicBool = AtomicBool::new(false);

/// The job, while it runs.
#[inline(always)]
pub(crate) fn running() -> Result<&'static Job> {
    match JOB.get() {
        Some(job) if !FINALIZED.load(Relaxed) => Ok(job),
        _ => Err(not_running()),
    }
}

#[cold]
fn not_running() -> Box<Error> {
    let message = match JOB.get() {
        None => "MPI is not initialised; call MPI_Init first",
        Some(_) => "MPI is finalised; make this call before MPI_Finalize",
    };
    Error::new(MPI_ERR_OTHER, message)
}

/// Whether the job outlives a rank.
pub(crate) fn keeps_going() -> bool {
    JOB.get().is_some_and(|job| job.endpoint.settings().keep_going)
}

fn this_thread() -> libc::pthread_t {
    // SAFETY: it has no precondition.
    unsafe { libc::pthread_self() }
}

/// Says why, and ends the job.
pub(crate) fn abort(status: c_int, reason: &str, lost_peer: bool) -> ! {
    let status = begin_abort(status);
    let rank = JOB.get().map(|job| format!("rank {}: ", job.endpoint.rank()));
    let line = format!("ringbell: {}{reason}\n", rank.unwrap_or_default());
    // The job must end even if nobody reads this.
    let _ = io::stderr().write_all(line.as_bytes());
    streams::flush_all();
    // A rank that has lost a peer only exits, so that the peer is reported as the root cause.
    if let Ok(job) = running()
        && job.endpoint.size() > 1
        && !lost_peer
    {
        job.endpoint.abort(status, "see its message above");
    }
    // `atexit` functions might call back here.
    exit_now(status)
}

fn start(thread_level: c_int) -> Result {
    if STARTED.swap(true, Relaxed) {
        return fail!(MPI_ERR_OTHER, "MPI starts only once; ask MPI_Initialized first");
    }
    streams::line_buffer_stdout();
    let endpoint = Arc::new(Endpoint::join()?);
    endpoint.with(Worker::allow_unreceived_sends);
    if endpoint.settings().keep_going {
        endpoint.with(Worker::keep_wildcards_posted);
    }
    if thread_level != MPI_THREAD_MULTIPLE {
        endpoint.expect_no_threads();
    }
    // Dropping the endpoint would tell the launcher that all went well.
    std::mem::forget(endpoint.clone());
    let job = Job {
        world: Comm::new(Communicator::untyped_world(endpoint.clone())?),
        alone: Comm::new(Communicator::alone(endpoint.clone())?),
        endpoint,
        thread_level,
        main_thread: this_thread(),
    };
    JOB.get_or_init(|| job);
    Ok(())
}

export!(
    fn MPI_Init(_argc: *mut c_int, _argv: *mut *mut *mut c_char) -> Result {
        start(MPI_THREAD_SINGLE)
    }

    fn MPI_Init_thread(
        _argc: *mut c_int,
        _argv: *mut *mut *mut c_char,
        required: c_int,
        provided: Out<c_int>,
    ) -> Result {
        // Every level is served alike, so the program gets the least that satisfies it.
        let level = [MPI_THREAD_SINGLE, MPI_THREAD_FUNNELED, MPI_THREAD_SERIALIZED]
            .into_iter()
            .find(|&level| level >= required)
            .unwrap_or(MPI_THREAD_MULTIPLE);
        provided.set(level);
        start(level)
    }

    fn MPI_Finalize() -> Result {
        // Libraries clean up in these attributes' callbacks, and may still communicate.
        for comm in [MPI_COMM_SELF, MPI_COMM_WORLD] {
            attribute::delete_all(&comm.get()?)?;
        }
        streams::flush_standard();
        crate::window::close_all();
        running()?.endpoint.finish()?;
        FINALIZED.store(true, Relaxed);
        Ok(())
    }

    fn MPI_Abort(_comm: Handle<Comm>, errorcode: c_int) -> Result {
        abort(errorcode, &format!("MPI_Abort was called with code {errorcode}"), false)
    }

    fn MPI_Initialized(flag: Out<c_int>) -> Result {
        flag.give(JOB.get().is_some().into())
    }

    fn MPI_Finalized(flag: Out<c_int>) -> Result {
        flag.give(FINALIZED.load(Relaxed).into())
    }

    fn MPI_Query_thread(provided: Out<c_int>) -> Result {
        provided.give(running()?.thread_level)
    }

    fn MPI_Is_thread_main(flag: Out<c_int>) -> Result {
        flag.give((running()?.main_thread == this_thread()).into())
    }
);
