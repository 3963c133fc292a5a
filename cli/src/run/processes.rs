//! Finding and ending the processes below this one.
//!
//! The guard and the supervisor adopt orphans, so a process stays their descendant even if it calls
//! `setsid` and its parent exits.

use std::collections::HashMap;
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions, WaitOptions};

/// A process that sleeps in a driver, or that is another user's, may outlast SIGKILL.
const KILL_LIMIT: Duration = Duration::from_secs(5);
/// The kernel's `PF_EXITING`, set before a process closes its files.
const EXITING: u32 = 4;

/// What `/proc/PID/stat` says of a process.
pub(super) struct Process {
    pub(super) pid: Pid,
    pub(super) group: i32,
    parent: i32,
    exiting: bool,
}

impl Process {
    fn read(pid: Pid) -> Option<Self> {
        let stat = fs::read(format!("/proc/{}/stat", pid.as_raw_pid())).ok()?;
        // The name before these fields may hold any byte, parentheses too.
        let after_name = stat.rsplit(|&byte| byte == b')').next()?;
        let fields: Vec<_> = str::from_utf8(after_name).ok()?.splitn(9, ' ').collect();
        Some(Self {
            pid,
            parent: fields.get(2)?.parse().ok()?,
            group: fields.get(3)?.parse().ok()?,
            exiting: fields.get(7)?.parse::<u32>().ok()? & EXITING != 0,
        })
    }
}

/// Whether `/proc` numbers processes as we do. It may be missing, or another namespace's.
fn proc_is_ours() -> bool {
    let pid = std::process::id().to_string();
    fs::read_link("/proc/self").is_ok_and(|target| target.as_os_str() == pid.as_str())
}

pub(super) fn adopt_orphans() -> rustix::io::Result<()> {
    match process::set_child_subreaper(Some(process::getpid())) {
        // qemu-user lacks it. A job runs all the same, but what its ranks leave behind is not ended.
        Err(rustix::io::Errno::INVAL) => Ok(()),
        outcome => outcome,
    }
}

/// Whether any child is left, running or not yet reaped.
pub(super) fn has_children() -> bool {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    process::waitid(WaitId::All, options).is_ok()
}

/// Whether a process has ended, or has begun to.
pub(super) fn is_exiting(pid: Pid) -> bool {
    Process::read(pid).is_some_and(|process| process.exiting && proc_is_ours())
        || process::test_kill_process(pid) == Err(Errno::SRCH)
}

/// A process, its parent, and so on. Without `/proc`, only the process.
pub(super) fn lineage(pid: Pid) -> impl Iterator<Item = Pid> {
    let parent =
        |&child: &Pid| Pid::from_raw(Process::read(child).filter(|_| proc_is_ours())?.parent);
    std::iter::successors(Some(pid), parent)
}

/// Everything below this process, parents first, but for `spared` and what is below those.
pub(super) fn descendants(spared: &[Pid]) -> Vec<Process> {
    if !has_children() || !proc_is_ours() {
        return Vec::new();
    }
    let mut children = HashMap::<i32, Vec<Process>>::new();
    fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .filter_map(|entry| Pid::from_raw(entry.ok()?.file_name().to_str()?.parse().ok()?))
        .filter(|pid| !spared.contains(pid))
        .filter_map(Process::read)
        .for_each(|process| children.entry(process.parent).or_default().push(process));

    let mut children_of = |pid: Pid| children.remove(&pid.as_raw_pid()).unwrap_or_default();
    let mut found = children_of(process::getpid());
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        found.extend(children_of(parent.pid));
        next += 1;
    }
    found
}

pub(super) fn send(pid: Pid, signal: Signal) {
    // It may have ended since we saw it.
    let _ = process::kill_process(pid, signal);
}

/// Kills and reaps the [`descendants`], and those that they start meanwhile.
pub(super) fn kill_descendants(spared: &[Pid]) {
    let start = Instant::now();
    while start.elapsed() < KILL_LIMIT {
        while let Ok(Some(_)) = process::wait(WaitOptions::NOHANG) {}
        let left = descendants(spared);
        if left.is_empty() {
            return;
        }
        for process in left {
            send(process.pid, Signal::KILL);
        }
        thread::sleep(Duration::from_millis(5));
    }
}
