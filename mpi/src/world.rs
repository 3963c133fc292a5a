//! The world model, from `MPI_Init` to `MPI_Finalize`. Sessions do not show in it.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::abi::*;
use crate::attribute;
use crate::comm::{MPI_COMM_SELF, MPI_COMM_WORLD};
use crate::error::{Result, fail};
use crate::job::{self, User};
use crate::session::Model;

struct World {
    thread_level: c_int,
    main_thread: libc::pthread_t,
}

static WORLD: OnceLock<World> = OnceLock::new();
static STARTED: AtomicBool = AtomicBool::new(false);
static FINALIZED: AtomicBool = AtomicBool::new(false);

fn world() -> Result<&'static World> {
    match WORLD.get() {
        None => fail!(MPI_ERR_OTHER, "MPI is not initialised; call MPI_Init first"),
        Some(_) if FINALIZED.load(Relaxed) => {
            fail!(MPI_ERR_OTHER, "MPI is finalised; make this call before MPI_Finalize")
        }
        Some(world) => Ok(world),
    }
}

#[allow(unsafe_code)]
fn this_thread() -> libc::pthread_t {
    // SAFETY: it has no precondition.
    unsafe { libc::pthread_self() }
}

/// Every level is served alike, so the program gets the least that satisfies it.
pub(crate) fn thread_level(required: c_int) -> c_int {
    [MPI_THREAD_SINGLE, MPI_THREAD_FUNNELED, MPI_THREAD_SERIALIZED]
        .into_iter()
        .find(|&level| level >= required)
        .unwrap_or(MPI_THREAD_MULTIPLE)
}

fn start(thread_level: c_int) -> Result {
    if STARTED.swap(true, Relaxed) {
        return fail!(
            MPI_ERR_OTHER,
            "MPI can be initialised only once; check MPI_Initialized first"
        );
    }
    job::add_user(User::World { has_threads: thread_level == MPI_THREAD_MULTIPLE })?;
    WORLD.get_or_init(|| World { thread_level, main_thread: this_thread() });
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
        provided.set(thread_level(required));
        start(thread_level(required))
    }

    fn MPI_Finalize() -> Result {
        world()?;
        // Libraries clean up in these attributes' callbacks, and may still communicate.
        for comm in [MPI_COMM_SELF, MPI_COMM_WORLD] {
            attribute::delete_all(&comm.get()?)?;
        }
        job::remove_user(&Model::world())?;
        FINALIZED.store(true, Relaxed);
        Ok(())
    }

    fn MPI_Initialized(flag: Out<c_int>) -> Result {
        flag.give(WORLD.get().is_some().into())
    }

    fn MPI_Finalized(flag: Out<c_int>) -> Result {
        flag.give(FINALIZED.load(Relaxed).into())
    }

    fn MPI_Query_thread(provided: Out<c_int>) -> Result {
        // Libraries ask this in programs that have only sessions, too.
        job::running()?;
        provided.give(world().map_or(MPI_THREAD_MULTIPLE, |world| world.thread_level))
    }

    fn MPI_Is_thread_main(flag: Out<c_int>) -> Result {
        flag.give((world()?.main_thread == this_thread()).into())
    }
);
