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

use super::guard::{Relay, Request};
use super::listener::Listener;
use super::output::Output;
use super::pmi::{Departure, Event, Server};
use super::root_cause::{self, Exit, RankState, Time};
use super::spawn::Spawner;
use super::{Failure, Options, processes};

/// Ranks can die of Ctrl-C before the guard has told us of it.
const RELAY_DELAY: Duration = Duration::from_millis(50);
/// How long we wait for processes that are likely to end by themselves.
const EXIT_WAIT: Duration = Duration::from_secs(1);
/// From SIGTERM to SIGKILL. With [`EXIT_WAIT`], it stays under the 2 s that we promise.
const TERMINATION: Duration = Duration::from_millis(500);

// The other tokens of the event loop are the ranks, for their PMI sockets.
const RELAY: u64 = u64::MAX;
const CHILD_ENDED: u64 = u64::MAX - 1;
const WRAPPED_PROGRAM_ENDED: u64 = u64::MAX - 2;
const LISTENER: u64 = u64::MAX - 3;

/// Runs the job to its end, and returns the status to exit with.
pub(super) fn run(options: &Options, relay: Relay) -> Result<u8, Failure> {
    let start = Instant::now();
    let mut supervisor = Supervisor::new(options.ranks, relay)?;
    let (mut stdouts, mut stderrs) = (Vec::new(), Vec::new());
    let started = supervisor.start(options, &mut stdouts, &mut stderrs);
    // The ranks stay in the guard's process group, where the terminal works for them as for any
    // command. We leave it, so as to outlive a SIGKILL to the whole group.
    process::setsid()?;
    let output = Output::start(stdouts, stderrs, options.labels)?;

    let failure = started.and_then(|()| supervisor.watch(options, start)).err();
    supervisor.end(failure.is_some(), options.grace)?;
    if supervisor.abandoned {
        return Ok(1);
    }
    let failure = failure.or_else(|| root_cause::outlived(&supervisor.states));
    output.finish(supervisor.interruption.or(failure), &supervisor.relay)
}

/// The process that joined the job as a rank.
#[derive(Default)]
struct Program {
    pid: Option<Pid>,
    /// A pidfd that reports the process's exit, if it is a wrapper's child and not ours.
    _watch: Option<OwnedFd>,
}

struct Supervisor {
    events: OwnedFd,
    relay: Relay,
    child_signals: SignalFd,
    guard_group: i32,
    pmi: Server,
    listener: Listener,
    running: HashMap<Pid, usize>,
    programs: Vec<Program>,
    states: Vec<RankState>,
    now: Time,
    /// Ranks that have finalized or aborted in this pass, and wait for the reply.
    leaving: Vec<(usize, Departure)>,
    rank_left: bool,
    interruption: Option<Failure>,
    /// Kill without further waiting.
    kill_now: bool,
    abandoned: bool,
}

impl Supervisor {
    fn new(ranks: usize, relay: Relay) -> Result<Self, Failure> {
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        let supervisor = Self {
            events: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            relay,
            child_signals: SignalFd::with_flags(&SigSet::from(SIGCHLD), flags)?,
            guard_group: nix::unistd::getpgrp().as_raw(),
            pmi: Server::new(ranks),
            listener: Listener::bind()?,
            running: HashMap::new(),
            programs: Vec::new(),
            states: Vec::new(),
            now: Time { pass: 0, step: 0 },
            leaving: Vec::new(),
            rank_left: false,
            interruption: None,
            kill_now: false,
            abandoned: false,
        };
        supervisor.listen(&supervisor.relay, RELAY, EventFlags::IN)?;
        supervisor.listen(&supervisor.child_signals, CHILD_ENDED, EventFlags::IN)?;
        supervisor.listen(&supervisor.listener, LISTENER, EventFlags::IN)?;
        Ok(supervisor)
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
        let spawner = Spawner::new(options, self.listener.name.clone())?;
        for (rank, app) in options.app_numbers().enumerate() {
            let started = spawner.spawn(rank, app, self.pmi.connect(app)?)?;
            self.running.insert(started.pid, rank);
            self.programs.push(Program::default());
            self.states.push(RankState::default());
            stdouts.push(started.stdout);
            stderrs.push(started.stderr);
            self.listen(self.pmi.socket(rank), rank as u64, EventFlags::IN)?;
            self.serve_guard();
            if self.is_cancelled() {
                break;
            }
        }
        Ok(())
    }

    fn is_cancelled(&self) -> bool {
        self.interruption.is_some() || self.abandoned
    }

    /// Serves the ranks until all have ended, one has failed, or the job is cancelled or late.
    fn watch(&mut self, options: &Options, start: Instant) -> Result<(), Failure> {
        let find = |states: &[RankState], awaited: &dyn Fn(usize) -> bool| match options.keep_going
        {
            true => root_cause::find_among_survivors(states, awaited),
            false => root_cause::find(states, awaited),
        };
        let mut failed_at = None;
        while !self.is_cancelled() {
            let deadline = match find(&self.states, &|rank| self.pmi.awaits(rank)) {
                None if self.running.is_empty() => break,
                None => match options.timeout {
                    Some(limit) if start.elapsed() >= limit => {
                        return Err(root_cause::timed_out(limit));
                    }
                    limit => limit.map(|limit| start + limit),
                },
                Some(cause) => {
                    let wait = if cause.is_final { RELAY_DELAY } else { EXIT_WAIT };
                    let deadline = *failed_at.get_or_insert_with(Instant::now) + wait;
                    if Instant::now() >= deadline {
                        return Err(cause.failure);
                    }
                    Some(deadline)
                }
            };
            self.poll(deadline)?;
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
                self.linger(EXIT_WAIT)?;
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
        while processes::has_children() && !self.kill_now && Instant::now() < deadline {
            self.poll(Some(deadline))?;
        }
        Ok(())
    }

    /// One pass of the event loop: waits for an event, and handles all that are ready.
    fn poll(&mut self, deadline: Option<Instant>) -> Result<(), Failure> {
        let timeout = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let timeout = timeout.and_then(|timeout| timeout.try_into().ok());
        let mut events = Vec::with_capacity(2 * self.states.len() + 3);
        match epoll::wait(&self.events, spare_capacity(&mut events), timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        self.now.pass += 1;
        for event in events {
            match event.data.u64() {
                RELAY => self.serve_guard(),
                CHILD_ENDED => self.reap(),
                WRAPPED_PROGRAM_ENDED => self.rank_left = true,
                LISTENER => self.accept(),
                rank => self.serve(rank as usize),
            }
        }
        if self.rank_left {
            self.find_exiting();
            self.rank_left = false;
        }
        for (rank, departure) in self.leaving.drain(..) {
            self.pmi.release(rank, &departure);
        }
        Ok(())
    }

    fn serve_guard(&mut self) {
        while !self.abandoned
            && let Some(request) = self.relay.next_request()
        {
            match request {
                // SIGURG asks for hang reports. It harms no wrapper, and a wrapper would not pass
                // it on.
                Request::Notify(Signal::URG) => self.signal_all(Signal::URG, None),
                Request::Notify(signal) => self.signal_ranks(signal),
                Request::Interrupt { signal, from_keyboard } if self.interruption.is_none() => {
                    self.signal_all(signal, from_keyboard.then_some(self.guard_group));
                    self.interruption = Some(root_cause::interrupted(signal.as_raw()));
                }
                // Only a repeat from the keyboard kills at once: `timeout` sends each signal twice.
                Request::Interrupt { from_keyboard, .. } => self.kill_now |= from_keyboard,
                Request::Abandon => (self.abandoned, self.kill_now) = (true, true),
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
            // The rank's last PMI requests may not have been read yet.
            self.serve(rank);
            self.running.remove(&pid);
            self.states[rank].exit = Some(match end.terminating_signal() {
                Some(signal) => Exit::Signal(signal),
                None => Exit::Code(end.exit_status().unwrap_or(1) as u8),
            });
            self.note_departure(rank);
        }
    }

    fn serve(&mut self, rank: usize) {
        for event in self.pmi.serve(rank) {
            let state = &mut self.states[rank];
            let has_failed = !matches!(state.departure, None | Some(Departure::Finished));
            match event {
                Event::Joined(_) if has_failed => {}
                Event::Joined(pid) => {
                    (state.joined, state.departure) = (true, None);
                    state.left = state.left.filter(|_| state.exit.is_some());
                    // A socket that the program has connected closes when it exits.
                    let wrapped = pid.filter(|pid| {
                        !self.running.contains_key(pid) && !self.pmi.is_attached(rank)
                    });
                    let _watch = wrapped.and_then(|pid| self.watch_wrapped(pid));
                    self.programs[rank] = Program { pid, _watch };
                }
                Event::Leaving(departure) => {
                    if !has_failed {
                        state.departure = Some(departure.clone());
                    }
                    self.leaving.push((rank, departure));
                    self.note_departure(rank);
                }
                Event::Disconnected => {
                    // This fails if the socket was removed before.
                    let _ = epoll::delete(&self.events, self.pmi.socket(rank));
                    if self.pmi.detach(rank) {
                        let _ = self.listen(self.pmi.socket(rank), rank as u64, EventFlags::IN);
                    }
                    self.note_departure(rank);
                }
            }
        }
    }

    /// Takes a connection from a program below a rank's wrapper. It is refused while that rank has
    /// a program in the job, and if the rank's last program has started it.
    fn accept(&mut self) {
        let Some((socket, pid)) = self.listener.accept() else { return };
        let lineage: Vec<_> = processes::lineage(pid).collect();
        let Some(&rank) = lineage.iter().find_map(|pid| self.running.get(pid)) else { return };
        self.serve(rank);
        let is_child = self.programs[rank].pid.is_some_and(|last| lineage.contains(&last));
        let is_leaving = self.leaving.iter().any(|&(leaving, _)| leaving == rank);
        if !is_child && !is_leaving && !self.states[rank].is_member() {
            let _ = epoll::delete(&self.events, self.pmi.socket(rank));
            // This fails if the program has gone, and then the old socket stays.
            let _ = self.pmi.attach(rank, socket);
            let _ = self.listen(self.pmi.socket(rank), rank as u64, EventFlags::IN);
        }
    }

    fn watch_wrapped(&self, pid: Pid) -> Option<OwnedFd> {
        let watch = process::pidfd_open(pid, PidfdFlags::empty()).ok()?;
        let once = EventFlags::IN | EventFlags::ONESHOT;
        self.listen(&watch, WRAPPED_PROGRAM_ENDED, once).ok()?;
        Some(watch)
    }

    fn note_departure(&mut self, rank: usize) {
        if self.states[rank].left.is_none() {
            self.now.step += 1;
            self.states[rank].left = Some(self.now);
            self.rank_left = true;
        }
    }

    /// Finds ranks that are exiting. Peers may notice a death before we do, so when a rank leaves,
    /// the root cause may be another rank whose exit has not been reported yet.
    fn find_exiting(&mut self) {
        for rank in 0..self.states.len() {
            let (state, pid) = (&self.states[rank], self.programs[rank].pid);
            if state.is_member() && state.left.is_none() && pid.is_some_and(processes::is_exiting) {
                self.note_departure(rank);
                self.serve(rank);
            }
        }
    }
}
