//! The thread that makes hang reports. It sleeps but for a signal, a peer's question, or a look at
//! the engine four times in each `RINGBELL_HANG_REPORT`. So it speaks for a rank that computes, too.

use std::fmt::Write;
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{JoinHandle, sleep};
use std::time::{Duration, Instant};

use super::{Mailbox, Snapshot, Standing, inquiry};
use crate::base::say;
use crate::endpoint::Endpoint;
use crate::link::Links;
use crate::os::{BiasedLock, signal};
use crate::protocol::{BlockedOn, BlockedOnCell, Worker};

/// Of the ranks that one waits for, how many it tells.
const TOLD: usize = 128;
/// A rank that does not turn the engine in so many steps is not polling.
const STEPS: u32 = 20;
const STEP: Duration = Duration::from_millis(10);

pub(super) struct Watchdog {
    stopped: Arc<AtomicBool>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Watchdog {
    pub(super) fn start(endpoint: &Endpoint, mailbox: Mailbox) -> io::Result<Self> {
        let stopped = Arc::<AtomicBool>::default();
        let watch = Watch {
            rank: endpoint.rank(),
            size: endpoint.size(),
            engine: endpoint.engine.clone(),
            sign: endpoint.engine.visit().sign(),
            links: endpoint.links.clone(),
            mailbox,
            stopped: stopped.clone(),
            polling: None,
        };
        let (limit, signals) = (endpoint.settings().diagnostics.hang_report, signal::signals());
        let subscription = signal::Subscription::new();
        let thread = crate::os::spawn("ringbell-watch", move || {
            watch.run(limit, signals);
            drop(subscription);
        })?;
        Ok(Self { stopped, thread: Some(thread).into() })
    }

    pub(super) fn stop(&self) {
        self.stopped.store(true, SeqCst);
        signal::wake();
        let thread = self.thread.lock().unwrap_or_else(PoisonError::into_inner).take();
        let _ = thread.map(JoinHandle::join);
    }
}

/// What one look has found.
struct Sight {
    /// None if a thread of the rank keeps the engine to itself.
    snapshot: Option<Snapshot>,
    /// Why, if that is for a peer.
    holdup: Option<BlockedOn>,
    waiting_since: Option<Instant>,
    standing: Standing,
}

struct Watch {
    rank: usize,
    size: usize,
    engine: Arc<BiasedLock<Worker>>,
    sign: BlockedOnCell,
    links: Arc<Links>,
    mailbox: Mailbox,
    stopped: Arc<AtomicBool>,
    /// Since when the rank has been seen to wait with no blocked thread, and its traffic then.
    polling: Option<(Instant, Option<u64>)>,
}

impl Watch {
    fn run(mut self, limit: Duration, mut signals: u32) {
        let mut next_look = (!limit.is_zero()).then(|| Instant::now() + limit / 4);
        let mut reported = None;
        while !self.is_stopped() {
            let has_work = || signal::signals() != signals || self.mailbox.has_questions();
            let rest = next_look.map(|next| next.saturating_duration_since(Instant::now()));
            signal::sleep(rest, || has_work() || self.is_stopped());
            if !has_work() && next_look.is_none_or(|next| Instant::now() < next) {
                continue;
            }
            let signalled = std::mem::replace(&mut signals, signal::signals()) != signals;
            let sight = self.look();
            let unreported = sight.waiting_since.filter(|&since| reported != Some(since));
            let due = unreported.filter(|_| !limit.is_zero()).map(|since| since + limit);
            if due.is_some_and(|due| due <= Instant::now()) {
                reported = unreported;
                self.report(sight);
            } else if signalled {
                self.report(sight);
            }
            let usual = Instant::now() + limit / 4;
            next_look = next_look.map(|_| due.map_or(usual, |due| due.min(usual)));
        }
    }

    fn is_stopped(&self) -> bool {
        self.stopped.load(SeqCst)
    }

    /// Looks for as long as it takes to tell polling from computing, and keeps the answer.
    fn look(&mut self) -> Sight {
        let (mut first, mut last, mut waits) = (None, None, false);
        for _ in 0..STEPS {
            if let Some(snapshot) = self.engine.try_visit().map(|mut engine| engine.snapshot()) {
                let (turns, traffic) = *first.get_or_insert((snapshot.turns, snapshot.traffic));
                let polls = snapshot.turns != turns && snapshot.pending.count > 0;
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
        let holdup = self.sign.read().filter(|_| last.is_none());
        let traffic = last.as_ref().map(|snapshot| snapshot.traffic);
        let polling = self.polling.filter(|&(_, then)| then == traffic);
        self.polling =
            (waits || holdup.is_some()).then(|| polling.unwrap_or((Instant::now(), traffic)));
        let blocked_since = last.as_ref().and_then(|snapshot| snapshot.blocked_since);
        let waiting_since = blocked_since.or(self.polling.map(|(since, _)| since));

        let late = |what| {
            Standing::Late(format!(
                "(process {} on {}), which is alive but {what}",
                std::process::id(),
                crate::host_name()
            ))
        };
        let standing = match (&last, holdup) {
            (Some(snapshot), _) if waits => {
                Standing::Waiting(snapshot.awaited.iter().copied().take(TOLD).collect())
            }
            (Some(_), _) => late("has not arrived"),
            (None, Some(BlockedOn::Opening(rank) | BlockedOn::Closing(rank))) => {
                Standing::Waiting(vec![rank])
            }
            (None, None) => late("is busy in a long copy or reduction"),
        };
        self.mailbox.answer(&standing);
        Sight { snapshot: last, holdup, waiting_since, standing }
    }

    fn report(&self, sight: Sight) {
        let who = format!("ringbell: rank {}", self.rank);
        let waited = sight.waiting_since.map(|since| since.elapsed().as_secs_f64());
        let mut lines = match (&sight.snapshot, sight.holdup) {
            (Some(snapshot), _) => snapshot.words(self.rank, waited),
            (None, Some(BlockedOn::Opening(rank))) => {
                format!("{who} waits for rank {rank} to open their channel\n")
            }
            (None, Some(BlockedOn::Closing(rank))) => {
                format!(
                    "{who} waits for rank {rank} to end a copy, so that their channel can close\n"
                )
            }
            (None, None) => format!("{who} is busy in a long copy or reduction\n"),
        };
        // A rank that closes a channel may be leaving, too.
        let may_ask = !matches!(sight.holdup, Some(BlockedOn::Closing(_)))
            && !sight.snapshot.is_some_and(|snapshot| snapshot.leaving);
        if waited.is_some() && may_ask {
            let host = |rank| self.links.placement.host(rank);
            let ask = |rank| (!self.is_stopped()).then(|| self.mailbox.ask(rank, host(rank)))?;
            self.mailbox.set_away(true);
            for line in inquiry::verdict(self.rank, self.size, sight.standing, ask) {
                let _ = writeln!(lines, "{who} {line}");
            }
            self.mailbox.set_away(false);
        }
        // An inquiry that the rank's end has cut short would tell of a deadlock.
        if !self.is_stopped() {
            say(&lines);
        }
    }
}
