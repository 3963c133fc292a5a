//! Starting a rank: its environment, descriptors, limits and binding.
#![allow(unsafe_code)]

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use nix::sys::signal::SigSet;
use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::process::{self, Pid, Resource, Rlimit, Signal};
use rustix::thread::{CpuSet, sched_setaffinity};

use super::{Failure, Options, Program, binding, loader};

/// The supervisor holds two pipes, a socket and at times a pidfd or a second socket for each rank.
const SUPERVISOR_FILES_PER_RANK: u64 = 4;
/// A rank holds each peer's segment, and two sockets if both ranks connected at once.
const RANK_FILES_PER_PEER: u64 = 3;
const SPARE_FILES: u64 = 32;
/// We may run inside a rank of another job, which our ranks must not join.
const OUTER_JOB: [&str; 4] = ["RINGBELL_RANK", "RINGBELL_SIZE", "RINGBELL_ROOT", "PMIX_RANK"];

/// A rank's process and its pipes.
pub(super) struct Started {
    pub(super) pid: Pid,
    pub(super) stdout: OwnedFd,
    pub(super) stderr: OwnedFd,
}

pub(super) struct Spawner<'a> {
    options: &'a Options,
    bindings: Option<Vec<CpuSet>>,
    processors: usize,
    open_files: Rlimit,
    /// By program.
    loader: Vec<Vec<(&'static str, OsString)>>,
    listener: String,
}

impl<'a> Spawner<'a> {
    /// `listener` is the name of our [`Listener`](super::listener::Listener).
    pub(super) fn new(options: &'a Options, listener: String) -> Result<Self, Failure> {
        Ok(Self {
            options,
            bindings: binding::plan(options)?,
            processors: binding::usable_processors(),
            open_files: raise_open_files(options.ranks as u64)?,
            loader: loader::prepare(&options.programs)?,
            listener,
        })
    }

    /// Starts a rank of the program numbered `app`, which reaches us through `pmi`.
    pub(super) fn spawn(
        &self,
        rank: usize,
        app: usize,
        pmi: UnixStream,
    ) -> Result<Started, Failure> {
        let (program, size, socket) =
            (&self.options.programs[app], self.options.ranks, pmi.as_raw_fd());
        let mut command = Command::new(&program.command[0]);
        command
            .args(&program.command[1..])
            .envs(&program.variables)
            .env("PMI_FD", socket.to_string())
            .envs(["PMI_RANK", "MPI_LOCALRANKID"].map(|name| (name, rank.to_string())))
            .envs(["PMI_SIZE", "MPI_LOCALNRANKS"].map(|name| (name, size.to_string())))
            .env("PMI_RINGBELL", format!("{},{socket},{rank},{size}", self.listener))
            .envs(self.loader[app].iter().cloned())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        for name in OUTER_JOB {
            command.env_remove(name);
        }
        if let Some(folder) = &program.folder {
            command.current_dir(folder);
        }
        if program.variable("RINGBELL_CORES").is_none() {
            command.env("RINGBELL_CORES", self.processors.to_string());
        }
        if self.options.keep_going {
            command.env("RINGBELL_KEEP_GOING", "1");
        }
        if rank != 0 {
            command.stdin(Stdio::null());
        }

        let binding = self.bindings.as_ref().map(|bindings| bindings[rank]);
        let (supervisor, open_files) = (process::getpid(), self.open_files);
        let prepare = move || {
            // The last resort, should the guard and the supervisor be killed together.
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
            if process::getppid() != Some(supervisor) {
                return Err(Errno::SRCH.into());
            }
            if let Some(binding) = &binding {
                // Some containers forbid this, and an unbound rank is only slower.
                let _ = sched_setaffinity(None, binding);
            }
            fcntl_setfd(&pmi, FdFlags::empty())?;
            process::setrlimit(Resource::Nofile, open_files)?;
            Ok(SigSet::empty().thread_set_mask()?)
        };
        // SAFETY: `prepare` only makes system calls; it neither allocates nor takes a lock.
        unsafe { command.pre_exec(prepare) };

        let mut child = command.spawn().map_err(|error| Self::explain(program, rank, error))?;
        Ok(Started {
            pid: Pid::from_child(&child),
            stdout: child.stdout.take().expect("stdout is piped").into(),
            stderr: child.stderr.take().expect("stderr is piped").into(),
        })
    }

    /// The statuses 126 and 127 are those of a shell.
    fn explain(program: &Program, rank: usize, error: io::Error) -> Failure {
        let file = Path::new(&program.command[0]);
        let name = file.display();
        let is_bare = !file.as_os_str().as_encoded_bytes().contains(&b'/');
        let (status, remedy) = match (error.kind(), is_bare, program.resolve(file).is_file()) {
            (io::ErrorKind::NotFound, true, true) => (127, format!("did you mean ./{name}?")),
            (io::ErrorKind::NotFound, true, false) => (127, "it is not on the PATH".into()),
            (io::ErrorKind::NotFound, false, true) => (127, "its interpreter is missing".into()),
            (io::ErrorKind::NotFound, false, false) => (127, "check the path".into()),
            (io::ErrorKind::WouldBlock, ..) => (1, "start fewer ranks or raise `ulimit -u`".into()),
            (io::ErrorKind::OutOfMemory, ..) => (1, "start fewer ranks".into()),
            _ => (126, "check that it is an executable file".into()),
        };
        let message = format!("cannot start {name} as rank {rank}: {error}; {remedy}");
        Failure::new(status, message)
    }
}

/// Raises our own limit on open files, and returns the limit for the ranks: what the user had,
/// and room for their connections on top.
fn raise_open_files(ranks: u64) -> Result<Rlimit, Failure> {
    let Rlimit { current, maximum } = process::getrlimit(Resource::Nofile);
    let (soft, hard) = (current.unwrap_or(u64::MAX), maximum.unwrap_or(u64::MAX));
    let needed = SUPERVISOR_FILES_PER_RANK * ranks + SPARE_FILES;
    if hard < needed {
        let message = format!(
            "{ranks} ranks need {needed} open files, but the hard limit is {hard}; \
             start fewer ranks or raise `ulimit -Hn`"
        );
        return Err(Failure::new(1, message));
    }
    let with_room_for =
        |files: u64| Rlimit { current: Some(soft.saturating_add(files).min(hard)), maximum };
    process::setrlimit(Resource::Nofile, with_room_for(needed))?;
    Ok(with_room_for(RANK_FILES_PER_PEER * ranks + SPARE_FILES))
}
