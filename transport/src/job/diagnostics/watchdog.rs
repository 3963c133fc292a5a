//! The thread that makes hang reports. It wakes for a signal, for a peer's question, and four times
//! in each `RINGBELL_HANG_REPORT` to take a snapshot. So it also answers for a rank that computes.

use std::fmt::Write;
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::thread::{JoinHandle, sleep};
use std::time::{Duration, Instant};

use super::snapshot::Snapshot;
use super::{WaitState, inquiry};
use crate::base::{host_name, lock, say};
use crate::connect::AddressBook;
use crate::endpoint::Endpoint;
use crate::job::notices::Notices;
use crate::os::{BiasedLock, signal};
use crate::progress::{AT_PORT, Worker};
use crate::protocol::ClosingPeer;

/// The most awaited ranks that an answer names.
const MOST_NAMED: usize = 128;
/// A rank that makes no progress pass in this many steps is not polling.
const STEPS: u32 = 20;
const STEP: Duration = Duration::from_millis(10);

pub(crate) struct Watchdog {
    stopped: Arc<AtomicBool>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Watchdog {
    pub(in crate::job) fn start(endpoint: &Endpoint, notices: Notices) -> io::Result<Self> {
        let stopped = Arc::<AtomicBool>::default();
        let monitor = Monitor {
            book: endpoint.book.clone(),
            worker: endpoint.progress.worker.clone(),
            closing: endpoint.progress.worker.visit().engine.closing_peer(),
            notices,
            stopped: stopped.clone(),
            polling: None,
        };
        let (limit, signals) = (endpoint.settings().diagnostics.hang_report, signal::signals());
        let subscription = signal::Subscription::new();
        let thread = crate::os::spawn("ringbell-watch", move || {
            monitor.run(limit, signals);
            drop(subscription);
        })?;
        Ok(Self { stopped, thread: Some(thread).into() })
    }

    pub(crate) fn stop(&self) {
        self.stopped.store(true, SeqCst);
        signal::wake();
        let thread = lock(&self.thread).take();
        let _ = thread.map(JoinHandle::join);
    }
}

/// What one inspection has found.
struct Finding {
    /// None if a thread of the rank held the lock throughout.
    snapshot: Option<Snapshot>,
    /// The peer for whose copy that thread waits, so that it can close their connection.
    closing: Option<usize>,
    waiting_since: Option<Instant>,
    state: WaitState,
}

struct Monitor {
    book: Arc<AddressBook>,
    worker: Arc<BiasedLock<Worker>>,
    closing: ClosingPeer,
    notices: Notices,
    stopped: Arc<AtomicBool>,
    /// Since when the rank has been seen to wait with no blocked thread, and its traffic then.
    polling: Option<(Instant, Option<u64>)>,
}

impl Monitor {
    fn run(mut self, limit: Duration, mut signals: u32) {
        let mut next_check = (!limit.is_zero()).then(|| Instant::now() + limit / 4);
        let mut reported = None;
        while !self.is_stopped() {
            let has_work = || signal::signals() != signals || self.notices.has_questions();
            let rest = next_check.map(|next| next.saturating_duration_since(Instant::now()));
            signal::sleep(rest, || has_work() || self.is_stopped());
            if !has_work() && next_check.is_none_or(|next| Instant::now() < next) {
                continue;
            }
            let signalled = std::mem::replace(&mut signals, signal::signals()) != signals;
            let finding = self.inspect();
            let unreported = finding.waiting_since.filter(|&since| reported != Some(since));
            let due = unreported.filter(|_| !limit.is_zero()).map(|since| since + limit);
            if due.is_some_and(|due| due <= Instant::now()) {
                reported = unreported;
                self.report(finding);
            } else if signalled {
                self.report(finding);
            }
            let usual = Instant::now() + limit / 4;
            next_check = next_check.map(|_| due.map_or(usual, |due| due.min(usual)));
        }
    }

    fn is_stopped(&self) -> bool {
        self.stopped.load(SeqCst)
    }

    /// Takes snapshots until it can tell polling from computing, and updates the answer to questions.
    fn inspect(&mut self) -> Finding {
        let (mut first, mut last, mut waits) = (None, None, false);
        for _ in 0..STEPS {
            if let Some(snapshot) = self.worker.try_visit().map(|mut it| Snapshot::of(&mut it)) {
                let (passes, traffic) = *first.get_or_insert((snapshot.passes, snapshot.traffic));
                let polls = snapshot.passes != passes && snapshot.pending.count > 0;
                let works = snapshot.traffic != traffic;
                waits = snapshot.blocked_since.is_some() || snapshot.has_future || polls && !works;
                last = Some(snapshot);
                if waits || works {
                    break;
                }
            }
            if self.is_stopped() {
                break;
            }
            sleep(STEP);
        }
        let closing = self.closing.get().filter(|_| last.is_none());
        let traffic = last.as_ref().map(|snapshot| snapshot.traffic);
        let polling = self.polling.filter(|&(_, then)| then == traffic);
        self.polling =
            (waits || closing.is_some()).then(|| polling.unwrap_or((Instant::now(), traffic)));
        let blocked_since = last.as_ref().and_then(|snapshot| snapshot.blocked_since);
        let waiting_since = blocked_since.or(self.polling.map(|(since, _)| since));

        let late = |what| {
            WaitState::Late(format!(
                "(process {} on {}), which is alive but {what}",
                std::process::id(),
                host_name()
            ))
        };
        let awaits_other_job = |it: &Snapshot| {
            it.operations.contains(&AT_PORT)
                || it.awaited.iter().any(|&peer| !self.book.is_member(peer))
        };
        let state = match (&last, closing) {
            (Some(snapshot), _) if waits && awaits_other_job(snapshot) => {
                late("waits for another job")
            }
            (Some(snapshot), _) if waits => {
                WaitState::Waiting(snapshot.awaited.iter().copied().take(MOST_NAMED).collect())
            }
            (Some(_), _) => late("has not arrived"),
            (None, Some(rank)) => WaitState::Waiting(vec![rank]),
            (None, None) => late("is busy in a long copy or reduction"),
        };
        self.notices.answer(&state);
        Finding { snapshot: last, closing, waiting_since, state }
    }

    fn report(&self, finding: Finding) {
        let who = format!("ringbell: rank {}", self.book.own_id);
        let waited = finding.waiting_since.map(|since| since.elapsed().as_secs_f64());
        let mut lines = match (&finding.snapshot, finding.closing) {
            (Some(snapshot), _) => snapshot.describe(self.book.own_id, waited),
            (None, Some(rank)) => {
                format!(
                    "{who} waits for rank {rank} to end a copy, so that their channel can close\n"
                )
            }
            (None, None) => format!("{who} is busy in a long copy or reduction\n"),
        };
        // A rank that closes a channel may be leaving, too.
        let may_ask =
            finding.closing.is_none() && !finding.snapshot.is_some_and(|snapshot| snapshot.leaving);
        if waited.is_some() && may_ask {
            let ask = |rank| (!self.is_stopped()).then(|| self.notices.ask(rank, &self.book))?;
            self.notices.set_asking(true);
            for line in inquiry::verdict(self.book.own_id, self.book.members, finding.state, ask) {
                let _ = writeln!(lines, "{who} {line}");
            }
            self.notices.set_asking(false);
        }
        // An inquiry that was cut short by the rank's end would wrongly report a deadlock.
        if !self.is_stopped() {
            say(&lines);
        }
    }
}
