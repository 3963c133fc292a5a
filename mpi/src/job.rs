//! This process's part in the job, which the world model and all sessions share.
//!
//! A launcher lets a process join once. So a process that has opened a session stays in the job until
//! it exits, for the sake of its next one. Any other leaves in `MPI_Finalize`, and if it opens a
//! first session after that, the ranks start a new job among themselves.
#![allow(unsafe_code)]

use std::io::{self, Write};
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex};

use ringbell_collectives::Communicator;
use ringbell_transport::{Builder, Endpoint, Worker, begin_abort, exit_now};

use crate::abi::*;
use crate::comm::Comm;
use crate::error::{Error, Result, fail};
use crate::session::Model;
use crate::{streams, tool};

pub(crate) struct Job {
    pub(crate) endpoint: Arc<Endpoint>,
    pub(crate) world: Comm,
    pub(crate) alone: Comm,
    /// The job that `MPI_Finalize` had ended when this one began.
    pub(crate) earlier: Option<&'static Job>,
    /// A forked child inherits our exit handler, and must not leave in its parent's place.
    process: u32,
}

/// An `Option<&'static Job>` that is read with no lock.
struct JobCell(AtomicPtr<Job>);

impl JobCell {
    #[inline(always)]
    fn get(&self) -> Option<&'static Job> {
        // SAFETY: it is null, or what `set` was given.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    fn set(&self, job: Option<&'static Job>) {
        self.0.store(job.map_or(ptr::null(), ptr::from_ref).cast_mut(), Release);
    }
}

/// The job, also after this process has left it.
static JOINED: JobCell = JobCell(AtomicPtr::new(ptr::null_mut()));
/// The job, while it has a user.
static RUNNING: JobCell = JobCell(AtomicPtr::new(ptr::null_mut()));

struct Membership {
    /// The open sessions, and the world model from `MPI_Init` to `MPI_Finalize`.
    users: usize,
    has_had_session: bool,
    is_exiting: bool,
    has_left: bool,
}

static MEMBERSHIP: Mutex<Membership> =
    Mutex::new(Membership { users: 0, has_had_session: false, is_exiting: false, has_left: false });

/// What needs the job.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum User {
    World { has_threads: bool },
    Session,
}

/// The job, while it has a user.
#[inline(always)]
pub(crate) fn running() -> Result<&'static Job> {
    RUNNING.get().ok_or_else(not_running)
}

#[cold]
fn not_running() -> Box<Error> {
    let message = match JOINED.get() {
        None => "MPI is not initialised; call MPI_Init first, or MPI_Session_init",
        Some(_) => "MPI is finalised; make this call before MPI_Finalize, or in a session",
    };
    Error::new(MPI_ERR_OTHER, message)
}

/// The job, from the first user on.
pub(crate) fn joined() -> Option<&'static Job> {
    JOINED.get()
}

/// Whether the job outlives a rank.
pub(crate) fn keeps_going() -> bool {
    JOINED.get().is_some_and(|job| job.endpoint.settings().keep_going)
}

/// Says why, and ends the job.
pub(crate) fn abort(status: c_int, reason: &str, lost_peer: bool) -> ! {
    let status = begin_abort(status);
    let rank = JOINED.get().map(|job| format!("rank {}: ", job.endpoint.rank()));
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

fn join() -> Result<&'static Job> {
    streams::line_buffer_stdout();
    let earlier = JOINED.get();
    let endpoint = Arc::new(match earlier {
        None => tool::with_settings(Builder::join)?,
        Some(job) => job.endpoint.rejoin().map_err(|error| {
            let remedy =
                "every rank must open that session, or open a first session before MPI_Finalize";
            Error::new(
                MPI_ERR_OTHER,
                format!("cannot open a session after MPI_Finalize ({error}); {remedy}"),
            )
        })?,
    });
    endpoint.with(Worker::allow_unreceived_sends);
    if endpoint.settings().keep_going {
        endpoint.with(Worker::keep_wildcards_posted);
    }
    // Dropping the endpoint would tell the launcher that all went well.
    std::mem::forget(endpoint.clone());
    let world = Communicator::untyped_world(endpoint.clone())?;
    let job = Box::leak(Box::new(Job {
        alone: Comm::new(world.alone()?),
        world: Comm::new(world),
        endpoint,
        earlier,
        process: std::process::id(),
    }));
    JOINED.set(Some(job));
    Ok(job)
}

/// The first user joins the job.
pub(crate) fn add_user(user: User) -> Result {
    unsafe extern "C" {
        fn on_exit(function: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    let mut membership = MEMBERSHIP.lock().unwrap();
    if membership.has_left && membership.is_exiting {
        return fail!(
            MPI_ERR_OTHER,
            "this process has left its job; make this call before it exits"
        );
    }
    let job = JOINED.get().filter(|_| !membership.has_left).map_or_else(join, Ok)?;
    membership.has_left = false;
    if user == User::Session && !membership.has_had_session {
        // SAFETY: the function ignores its argument, and joining has made the library stay loaded.
        if unsafe { on_exit(leave_at_exit, ptr::null_mut()) } != 0 {
            return fail!(MPI_ERR_NO_MEM, "there is no room for an exit handler; free some memory");
        }
        membership.has_had_session = true;
    }
    let has_threads = user != User::World { has_threads: false };
    job.endpoint.expect_threads(has_threads || membership.has_had_session);
    membership.users += 1;
    RUNNING.set(Some(job));
    Ok(())
}

/// Ends a user, whose communicators share `model`.
pub(crate) fn remove_user(model: &Model) -> Result {
    let job = running()?;
    streams::flush_standard();
    let mut membership = MEMBERSHIP.lock().unwrap();
    if membership.has_had_session {
        // Other threads may have to open a session before these sends can complete.
        drop(membership);
        model.complete_sends(&job.endpoint);
        membership = MEMBERSHIP.lock().unwrap();
    }
    if membership.users == 1 {
        crate::window::close_all();
        crate::port::close_all();
        if !membership.has_had_session || membership.is_exiting {
            membership.has_left = true;
            job.endpoint.finish()?;
        }
        RUNNING.set(None);
    }
    membership.users -= 1;
    Ok(())
}

/// If a user is left, a later exit handler may end it. Otherwise the launcher reports this rank.
extern "C" fn leave_at_exit(status: c_int, _: *mut c_void) {
    let Some(job) = JOINED.get().filter(|job| job.process == std::process::id()) else { return };
    // The thread that holds the lock may be waiting for other ranks.
    let Ok(mut membership) = MEMBERSHIP.try_lock() else { return };
    membership.is_exiting = true;
    if membership.users == 0 && !std::mem::replace(&mut membership.has_left, true) {
        match job.endpoint.finish().map_err(Box::<Error>::from) {
            Err(error) if status == 0 => {
                abort(error.class, &format!("leaving the job failed: {}", error.message), true)
            }
            // A program that fails keeps its own status.
            _ => {}
        }
    }
}

export!(
    fn MPI_Abort(_comm: Handle<Comm>, errorcode: c_int) -> Result {
        abort(errorcode, &format!("MPI_Abort was called with code {errorcode}"), false)
    }
);
