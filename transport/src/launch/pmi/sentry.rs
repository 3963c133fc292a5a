//! Unless asked to, Slurm lets a job go on after a rank has died, and ranks that have never talked
//! to that one would wait for ever. So there a shell waits beside each rank, to abort in its name.

use std::io::{self, PipeWriter};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Command;

/// In the background, so that the application has no child of ours to wait for.
const SCRIPT: &str = "trap '' HUP INT QUIT PIPE TERM USR1 USR2; exec 3<&0
    { read -r _ <&3 || { echo \"$0\" >&2; echo cmd=abort exitcode=1; }; } &";

/// Aborts the job once it is dropped, or this process has ended, unless it was dismissed.
pub(super) struct Sentry {
    pipe: PipeWriter,
    /// Spares us SIGPIPE, should the shell be gone.
    _reader: io::PipeReader,
}

impl Sentry {
    pub(super) fn post(launcher: &UnixStream, rank: usize) -> io::Result<Self> {
        let (reader, pipe) = io::pipe()?;
        let news = format!("ringbell: rank {rank} died, or exited without finishing");
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", SCRIPT, &news]).env_clear();
        shell.stdin(reader.try_clone()?).stdout(OwnedFd::from(launcher.try_clone()?));
        // Waiting fails, and need not succeed, where SIGCHLD is ignored.
        let _ = shell.spawn()?.wait();
        Ok(Self { pipe, _reader: reader })
    }

    pub(super) fn dismiss(mut self) {
        let _ = io::Write::write_all(&mut self.pipe, b"\n");
    }
}
