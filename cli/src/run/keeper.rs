//! The parent of the ranks. It starts them, serves them, and ends the job.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, Signal::SIGCHLD};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustix::process::{self, Pid, PidfdFlags, Signal, WaitOptions};

use super::blame::{self, Exit, Fate, Moment};
use super::guard::{Order, Relay};
use super::output::Output;
use super::pmi::{Farewell, News, Server};
use super::spawn::Spawner;
use super::{Failure, Options, processes};

/// Ranks can die of Ctrl-C before the guard has told us of it.
const RELAY_DELAY: Duration = Duration::from_millis(50);
/// How long we wait for processes that are likely to end by themselves.
const PATIENCE: Duration = Duration::from_secs(1);
/// From SIGTERM to SIGKILL. With [`PATIENCE`], it stays under the 2 s that we promise.
const TERMINATION: Duration = Duration::from_millis(500);

// The other tokens of the event loop are the ranks, for their PMI sockets.
const RELAY: u64 = u64::MAX;
const CHILD_ENDED: u64 = u64::MAX - 1;
const WRAPPED_PROGRAM_ENDED: u64 = u64::MAX - 2;

/// Runs the job to its end, and returns the status to exit with.
pub(super) fn keep(options: &Options, relay: Relay) -> Result<u8, Failure> {
    let mut keeper = Keeper::new(options.ranks, relay)?;
    let (mut stdouts, mut stderrs) = (Vec::new(), Vec::new());
    let started = keeper.start(options, &mut stdouts, &mut stderrs);
    // The ranks stay in the guard's process group, where the terminal works for them as for any
    // command. We leave it, so as to outlive a SIGKILL to the whole group.
    process::setsid()?;
    let output = Output::start(stdouts, stderrs)?;

    let failure = started.and_then(|()| keeper.watch()).err();
    keeper.end(failure.is_some(), options.grace)?;
    if keeper.abandoned {
        return Ok(1);
    }
    output.finish(keeper.interruption.or(failure), &keeper.relay)
}

/// The process that joined the job as a rank.
#[derive(Default)]
struct Program {
    pid: Option<Pid>,
    /// Tells of its end if it is a wrapper's child, and not ours.
    _watch: Option<OwnedFd>,
}

struct Keeper {
    events: OwnedFd,
    relay: Relay,
    child_signals: SignalFd,
    guard_group: i32,
    pmi: Server,
    running: HashMap<Pid, usize>,
    programs: Vec<Program>,
    fates: Vec<Fate>,
    now: Moment,
    /// Ranks that have said farewell in this turn, and wait to be let go.
    leaving: Vec<(usize, Farewell)>,
    someone_left: bool,
    interruption: Option<Failure>,
    /// Kill without further waiting.
    hurried: bool,
    abandoned: bool,
}

impl Keeper {
    fn new(ranks: usize, relay: Relay) -> Result<Self, Failure> {
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        let keeper = Self {
            events: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            relay,
            child_signals: SignalFd::with_flags(&SigSet::from(SIGCHLD), flags)?,
            guard_group: nix::unistd::getpgrp().as_raw(),
            pmi: Server::new(ranks),
            running: HashMap::new(),
            programs: Vec::new(),
            fates: Vec::new(),
            now: Moment { turn: 0, step: 0 },
            leaving: Vec::new(),
            someone_left: false,
            interruption: None,
            hurried: false,
            abandoned: false,
        };
        keeper.listen(&keeper.relay, RELAY, EventFlags::IN)?;
        keeper.listen(&keeper.child_signals, CHILD_ENDED, EventFlags::IN)?;
        Ok(keeper)
    }

    fn listen(&self, source: impl AsFd, token: u64, flags: EventFlags) -> Result<(), Errno> {
        epoll::add(&self.events, source, EventData::new_u64(token), flags)
    }

    fn start(
        &mut self,
        options: &Options,
        stdouts: &mut Vec<OwnedFd>,
        stderrs: &mut Vec<OwnedFd>,
    ) -> Result<(), Failure> {
        let spawner = Spawner::new(options)?;
        for rank in 0..options.ranks {
            let started = spawner.spawn(rank, self.pmi.connect()?)?;
            self.running.insert(started.pid, rank);
            self.programs.push(Program::default());
            self.fates.push(Fate::default());
            stdouts.push(started.stdout);
            stderrs.push(started.stderr);
            self.listen(self.pmi.socket(rank), rank as u64, EventFlags::IN)?;
            self.obey_guard();
            if self.is_called_off() {
                break;
            }
        }
        Ok(())
    }

    fn is_called_off(&self) -> bool {
        self.interruption.is_some() || self.abandoned
    }

    /// Serves the ranks until all have ended, one has failed, or the job is called off.
    fn watch(&mut self) -> Result<(), Failure> {
        let mut failed_at = None;
        while !self.is_called_off() {
            let deadline = match blame::judge(&self.fates, |rank| self.pmi.awaits(rank)) {
                None if self.running.is_empty() => break,
                None => None,
                Some(verdict) => {
                    let wait = if verdict.is_settled { RELAY_DELAY } else { PATIENCE };
                    let deadline = *failed_at.get_or_insert_with(Instant::now) + wait;
                    if Instant::now() >= deadline {
                        return Err(verdict.failure);
                    }
                    Some(deadline)
                }
            };
            self.turn(deadline)?;
        }
        Ok(())
    }

    /// Removes every process of the job.
    fn end(&mut self, failed: bool, grace: Duration) -> Result<(), Failure> {
        if self.interruption.is_some() {
            self.linger(grace)?;
        } else if !self.abandoned {
            if !failed {
                // A rank may have left a filter behind that still writes its output.
                self.linger(PATIENCE)?;
            }
            self.signal_all(Signal::TERM, None);
            self.linger(TERMINATION)?;
        }
        self.signal_ranks(Signal::KILL);
        processes::kill_descendants(&[]);
        Ok(())
    }

    /// Gives the job's processes some time to end.
    fn linger(&mut self, limit: Duration) -> Result<(), Failure> {
        let deadline = Instant::now() + limit;
        while processes::has_children() && !self.hurried && Instant::now() < deadline {
            self.turn(Some(deadline))?;
        }
        Ok(())
    }

    /// Waits for something to happen, and deals with all that has.
    fn turn(&mut self, deadline: Option<Instant>) -> Result<(), Failure> {
        let timeout = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let timeout = timeout.and_then(|timeout| timeout.try_into().ok());
        let mut events = Vec::with_capacity(2 * self.fates.len() + 2);
        match epoll::wait(&self.events, spare_capacity(&mut events), timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        self.now.turn += 1;
        for event in events {
            match event.data.u64() {
                RELAY => self.obey_guard(),
                CHILD_ENDED => self.reap(),
                WRAPPED_PROGRAM_ENDED => self.someone_left = true,
                rank => self.serve(rank as usize),
            }
        }
        if self.someone_left {
            self.find_the_dying();
            self.someone_left = false;
        }
        for (rank, farewell) in self.leaving.drain(..) {
            self.pmi.release(rank, &farewell);
        }
        Ok(())
    }

    fn obey_guard(&mut self) {
        while !self.abandoned
            && let Some(order) = self.relay.next_order()
        {
            match order {
                // It asks for hang reports. It harms no wrapper, and a wrapper would not pass it on.
                Order::Notify(Signal::URG) => self.signal_all(Signal::URG, None),
                Order::Notify(signal) => self.signal_ranks(signal),
                Order::Interrupt { signal, from_keyboard } if self.interruption.is_none() => {
                    self.signal_all(signal, from_keyboard.then_some(self.guard_group));
                    self.interruption = Some(blame::interrupted(signal.as_raw()));
                }
                // Only a person repeats a signal to mean it: `timeout` sends each one twice.
                Order::Interrupt { from_keyboard, .. } => self.hurried |= from_keyboard,
                Order::Abandon => (self.abandoned, self.hurried) = (true, true),
            }
        }
    }

    fn signal_ranks(&self, signal: Signal) {
        for &pid in self.running.keys() {
            processes::send(pid, signal);
        }
    }

    fn signal_all(&self, signal: Signal, except_group: Option<i32>) {
        let all = processes::descendants(&[]);
        if all.is_empty() && except_group.is_none() {
            // Without /proc, we know only of our own children.
            self.signal_ranks(signal);
        }
        for process in all {
            if Some(process.group) != except_group {
                processes::send(process.pid, signal);
            }
        }
    }

    fn reap(&mut self) {
        while let Ok(Some(_)) = self.child_signals.read_signal() {}
        while let Ok(Some((pid, end))) = process::wait(WaitOptions::NOHANG) {
            let Some(&rank) = self.running.get(&pid) else {
                continue;
            };
            // Its last words may not have been read yet.
            self.serve(rank);
            self.running.remove(&pid);
            self.fates[rank].exit = Some(match end.terminating_signal() {
                Some(signal) => Exit::Signal(signal),
                None => Exit::Code(end.exit_status().unwrap_or(1) as u8),
            });
            self.note_departure(rank);
        }
    }

    fn serve(&mut self, rank: usize) {
        for news in self.pmi.serve(rank) {
            let fate = &mut self.fates[rank];
            let has_failed = !matches!(fate.farewell, None | Some(Farewell::Finished));
            match news {
                News::Joined(_) if has_failed => {}
                News::Joined(pid) => {
                    (fate.joined, fate.farewell) = (true, None);
                    fate.left = fate.left.filter(|_| fate.exit.is_some());
                    let wrapped = pid.filter(|pid| !self.running.contains_key(pid));
                    let _watch = wrapped.and_then(|pid| self.watch_wrapped(pid));
                    self.programs[rank] = Program { pid, _watch };
                }
                News::Leaving(farewell) => {
                    if !has_failed {
                        fate.farewell = Some(farewell.clone());
                    }
                    self.leaving.push((rank, farewell));
                    self.note_departure(rank);
                }
                News::Disconnected => {
                    fate.disconnected = true;
                    // It is gone from the set if we have seen this before.
                    let _ = epoll::delete(&self.events, self.pmi.socket(rank));
                    self.note_departure(rank);
                }
            }
        }
    }

    fn watch_wrapped(&self, pid: Pid) -> Option<OwnedFd> {
        let watch = process::pidfd_open(pid, PidfdFlags::empty()).ok()?;
        let once = EventFlags::IN | EventFlags::ONESHOT;
        self.listen(&watch, WRAPPED_PROGRAM_ENDED, once).ok()?;
        Some(watch)
    }

    fn note_departure(&mut self, rank: usize) {
        if self.fates[rank].left.is_none() {
            self.now.step += 1;
            self.fates[rank].left = Some(self.now);
            self.someone_left = true;
        }
    }

    /// Peers may hear of a death before we do. So when a rank leaves, we look for its reason.
    fn find_the_dying(&mut self) {
        for rank in 0..self.fates.len() {
            let (fate, pid) = (&self.fates[rank], self.programs[rank].pid);
            if fate.is_member() && fate.left.is_none() && pid.is_some_and(processes::is_dying) {
                self.note_departure(rank);
                self.serve(rank);
            }
        }
    }
}
