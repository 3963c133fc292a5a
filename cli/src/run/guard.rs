//! The process that the user sees. It forks the supervisor, relays signals to it, and cleans up if
//! the supervisor is killed. When the guard is killed, the relay closes and the supervisor cleans
//! up.
#![allow(unsafe_code)]

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use nix::libc::SI_KERNEL;
use nix::sys::signal::Signal::{
    SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGURG, SIGUSR1, SIGUSR2,
};
use nix::sys::signal::{SigHandler, SigSet, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{ForkResult, fork};
use rustix::process::{Pid, Signal, WaitOptions, waitpid};

use super::root_cause::{signal_name, signal_status};
use super::{Failure, processes};

/// What the guard asks of the supervisor.
pub(super) enum Request {
    /// End the job. A signal from the keyboard has reached the guard's process group already.
    Interrupt { signal: Signal, from_keyboard: bool },
    /// Pass this on to the ranks, and carry on.
    Notify(Signal),
    /// The guard is dead.
    Abandon,
}

impl Request {
    fn decode([number, from_kernel]: [u8; 2]) -> Self {
        match Signal::from_named_raw(number.into()) {
            Some(signal @ (Signal::URG | Signal::USR1 | Signal::USR2)) => Self::Notify(signal),
            Some(signal) => Self::Interrupt {
                signal,
                from_keyboard: from_kernel != 0 && matches!(signal, Signal::INT | Signal::QUIT),
            },
            None => Self::Abandon,
        }
    }
}

/// The supervisor's end of its connection to the guard.
pub(super) struct Relay(UnixStream);

impl Relay {
    /// The next request, if one has come.
    pub(super) fn next_request(&self) -> Option<Request> {
        let mut message = [0; 2];
        match (&self.0).read_exact(&mut message) {
            Ok(()) => Some(Request::decode(message)),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => None,
            Err(_) => Some(Request::Abandon),
        }
    }
}

impl AsFd for Relay {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Runs `supervisor` in a child process. Returns in both, with the status to exit with.
pub(super) fn protect(
    supervisor: impl FnOnce(Relay) -> Result<u8, Failure>,
) -> Result<u8, Failure> {
    let signals = block_signals()?;
    let (to_supervisor, from_guard) = UnixStream::pair()?;
    to_supervisor.set_nonblocking(true)?;
    from_guard.set_nonblocking(true)?;
    // A shell that execs us leaves us its children, which are no part of the job.
    let unrelated: Vec<_> = processes::descendants(&[]).iter().map(|p| p.pid).collect();
    processes::adopt_orphans()?;

    // SAFETY: the command has started no thread, so the child may do whatever the parent may.
    match unsafe { fork() }? {
        ForkResult::Child => {
            drop(to_supervisor);
            // `killall -9 ringbell` must leave one of the two to clean up.
            rustix::thread::set_name(c"job-keeper")?;
            processes::adopt_orphans()?;
            supervisor(Relay(from_guard))
        }
        ForkResult::Parent { child } => {
            drop(from_guard);
            let supervisor = Pid::from_raw(child.as_raw()).expect("a child's id is positive");
            relay_signals(&signals, to_supervisor, supervisor, &unrelated)
        }
    }
}

/// Blocks the signals that we read from a descriptor, and returns them.
fn block_signals() -> nix::Result<SigSet> {
    let mut signals =
        SigSet::from_iter([SIGCHLD, SIGINT, SIGQUIT, SIGTERM, SIGURG, SIGUSR1, SIGUSR2]);
    // SAFETY: no handler is installed, and the one that is replaced is never called.
    let set = |which, action| unsafe { signal(which, action) };
    // While SIGCHLD is ignored, the kernel discards the status of every child.
    set(SIGCHLD, SigHandler::SigDfl)?;
    let under_nohup = matches!(set(SIGHUP, SigHandler::SigIgn)?, SigHandler::SigIgn);
    if !under_nohup {
        set(SIGHUP, SigHandler::SigDfl)?;
        signals.add(SIGHUP);
    }
    signals.thread_block()?;
    Ok(signals)
}

fn relay_signals(
    signals: &SigSet,
    mut to_supervisor: UnixStream,
    supervisor: Pid,
    unrelated: &[Pid],
) -> Result<u8, Failure> {
    let signals = SignalFd::with_flags(signals, SfdFlags::SFD_CLOEXEC)?;
    let mut interrupted = None;
    let end = loop {
        let Some(info) = signals.read_signal()? else {
            continue;
        };
        if info.ssi_signo != SIGCHLD as u32 {
            let message = [info.ssi_signo as u8, u8::from(info.ssi_code == SI_KERNEL)];
            if let Request::Interrupt { signal, .. } = Request::decode(message) {
                interrupted.get_or_insert(signal_status(signal.as_raw()));
            }
            // This fails once the supervisor has exited, which the next signal will tell.
            let _ = to_supervisor.write_all(&message);
        } else if let Some((_, end)) = waitpid(Some(supervisor), WaitOptions::NOHANG)? {
            break end;
        }
    };
    processes::kill_descendants(unrelated);
    if let Some(signal) = end.terminating_signal() {
        let message = format!(
            "the launcher's supervisor process, job-keeper, was killed by {}",
            signal_name(signal)
        );
        return Err(Failure::new(signal_status(signal), message));
    }
    Ok(interrupted.unwrap_or(end.exit_status().unwrap_or(1) as u8))
}
