//! The thread that makes hang reports. It sleeps but for a signal, a peer's question, or a look at
//! the engine four times in each `RINGBELL_HANG_REPORT`. So it speaks for a rank that computes, too.

use std::fmt::Write;
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{JoinHandle, sleep};
use std::time::{Duration, Instant};

use super::{Desk, Picture, Standing, inquiry, signal};
use crate::endpoint::Endpoint;
use crate::engine::{Engine, Holdup, Sign};
use crate::link::Links;
use crate::lock::BiasedLock;
use crate::system::say;

/// Of the ranks that one waits for, how many it tells.
const TOLD: usize = 128;
/// A rank that does not turn the engine in so many steps is not polling.
const STEPS: u32 = 20;
const STEP: Duration = Duration::from_millis(10);

/// The value of `RINGBELL_HANG_REPORT`. On failure, what was expected.
pub(crate) fn parse_limit(text: &str) -> Result<Duration, String> {
    match text.to_lowercase().trim_end_matches('s').trim() {
        "off" | "no" | "false" | "none" | "never" => Ok(Duration::ZERO),
        number => match number.parse() {
            Ok(seconds @ (0.0 | 0.01..=1e9)) => Ok(Duration::from_secs_f64(seconds)),
            _ => Err("a number of seconds from 0.01 up, or 0 for never".into()),
        },
    }
}

pub(super) struct Lookout {
    stopped: Arc<AtomicBool>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Lookout {
    pub(super) fn start(endpoint: &Endpoint, desk: Desk) -> io::Result<Self> {
        let stopped = Arc::<AtomicBool>::default();
        let watch = Watch {
            rank: endpoint.rank(),
            size: endpoint.size(),
            engine: endpoint.engine.clone(),
            sign: endpoint.engine.visit().sign(),
            links: endpoint.links.clone(),
            desk,
            stopped: stopped.clone(),
            polling: None,
        };
        let (limit, signals) = (endpoint.settings().insight.hang_report, signal::signals());
        let subscription = signal::Subscription::new();
        let thread = crate::system::spawn("ringbell-watch", move || {
            watch.run(limit, signals);
            drop(subscription);
        })?;
        Ok(Self { stopped, thread: Some(thread).into() })
    }

    pub(super) fn stop(&self) {
        self.stopped.store(true, SeqCst);
        signal::stir();
        let thread = self.thread.lock().unwrap_or_else(PoisonError::into_inner).take();
        let _ = thread.map(JoinHandle::join);
    }
}

/// What one look has found.
struct Sight {
    /// None if a thread of the rank keeps the engine to itself.
    picture: Option<Picture>,
    /// Why, if that is for a peer.
    holdup: Option<Holdup>,
    waiting_since: Option<Instant>,
    standing: Standing,
}

struct Watch {
    rank: usize,
    size: usize,
    engine: Arc<BiasedLock<Engine>>,
    sign: Sign,
    links: Arc<Links>,
    desk: Desk,
    stopped: Arc<AtomicBool>,
    /// Since when the rank has been seen to wait with no blocked thread, and its traffic then.
    polling: Option<(Instant, Option<u64>)>,
}

impl Watch {
    fn run(mut self, limit: Duration, mut signals: u32) {
        let mut next_look = (!limit.is_zero()).then(|| Instant::now() + limit / 4);
        let mut reported = None;
        while !self.is_stopped() {
            let has_work = || signal::signals() != signals || self.desk.has_questions();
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
            if let Some(picture) = self.engine.try_visit().map(|mut engine| engine.picture()) {
                let (turns, traffic) = *first.get_or_insert((picture.turns, picture.traffic));
                let polls = picture.turns != turns && picture.pending.count > 0;
                let works = picture.traffic != traffic;
                waits = picture.blocked_since.is_some() || picture.has_future || polls && !works;
                last = Some(picture);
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
        let traffic = last.as_ref().map(|picture| picture.traffic);
        let polling = self.polling.filter(|&(_, then)| then == traffic);
        self.polling =
            (waits || holdup.is_some()).then(|| polling.unwrap_or((Instant::now(), traffic)));
        let blocked_since = last.as_ref().and_then(|picture| picture.blocked_since);
        let waiting_since = blocked_since.or(self.polling.map(|(since, _)| since));

        let late = |what| {
            Standing::Late(format!(
                "(process {} on {}), which is alive but {what}",
                std::process::id(),
                crate::host_name()
            ))
        };
        let standing = match (&last, holdup) {
            (Some(picture), _) if waits => {
                Standing::Waiting(picture.awaited.iter().copied().take(TOLD).collect())
            }
            (Some(_), _) => late("has not arrived"),
            (None, Some(Holdup::Opening(rank) | Holdup::Closing(rank))) => {
                Standing::Waiting(vec![rank])
            }
            (None, None) => late("is busy in a long copy or reduction"),
        };
        self.desk.answer(&standing);
        Sight { picture: last, holdup, waiting_since, standing }
    }

    fn report(&self, sight: Sight) {
        let who = format!("ringbell: rank {}", self.rank);
        let waited = sight.waiting_since.map(|since| since.elapsed().as_secs_f64());
        let mut lines = match (&sight.picture, sight.holdup) {
            (Some(picture), _) => picture.words(self.rank, waited),
            (None, Some(Holdup::Opening(rank))) => {
                format!("{who} waits for rank {rank} to open their channel\n")
            }
            (None, Some(Holdup::Closing(rank))) => {
                format!(
                    "{who} waits for rank {rank} to end a copy, so that their channel can close\n"
                )
            }
            (None, None) => format!("{who} is busy in a long copy or reduction\n"),
        };
        // A rank that closes a channel may be leaving, too.
        let may_ask = !matches!(sight.holdup, Some(Holdup::Closing(_)))
            && !sight.picture.is_some_and(|picture| picture.leaving);
        if waited.is_some() && may_ask {
            let host = |rank| self.links.placement.host(rank);
            let ask = |rank| (!self.is_stopped()).then(|| self.desk.ask(rank, host(rank)))?;
            self.desk.set_away(true);
            for line in inquiry::verdict(self.rank, self.size, sight.standing, ask) {
                let _ = writeln!(lines, "{who} {line}");
            }
            self.desk.set_away(false);
        }
        // An inquiry that the rank's end has cut short would tell of a deadlock.
        if !self.is_stopped() {
            say(&lines);
        }
    }
}
