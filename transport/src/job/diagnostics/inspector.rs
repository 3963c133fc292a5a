//! Finds out whether a rank waits, polls or computes, and words its hang report.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::snapshot::Snapshot;
use super::{WaitState, inquiry};
use crate::base::host_name;
use crate::connect::AddressBook;
use crate::endpoint::Endpoint;
use crate::os::BiasedLock;
use crate::progress::{AT_PORT, Worker};
use crate::protocol::ClosingPeer;

/// The most awaited ranks that an answer names.
const MOST_NAMED: usize = 128;
/// A rank that makes no progress pass in this many steps is not polling.
const STEPS: u32 = 20;
const STEP: Duration = Duration::from_millis(10);

/// What one inspection has found.
pub(super) struct Finding {
    /// None if a thread of the rank held the lock throughout.
    snapshot: Option<Snapshot>,
    /// The peer for whose copy that thread waits, so that it can close their connection.
    closing: Option<usize>,
    pub(super) waiting_since: Option<Instant>,
    pub(super) state: WaitState,
}

impl Finding {
    /// The rank's hang report. `ask` gives another rank's state, or `None` if it has left the job.
    pub(super) fn report(
        &self,
        book: &AddressBook,
        ask: impl FnMut(usize) -> Option<WaitState>,
    ) -> String {
        let who = format!("ringbell: rank {}", book.own_id);
        let waited = self.waiting_since.map(|since| since.elapsed().as_secs_f64());
        let mut lines = match (&self.snapshot, self.closing) {
            (Some(snapshot), _) => snapshot.describe(book.own_id, waited),
            (None, Some(rank)) => {
                format!(
                    "{who} waits for rank {rank} to end a copy, so that their channel can close\n"
                )
            }
            (None, None) => format!("{who} is busy in a long copy or reduction\n"),
        };
        // A rank that closes a channel may be leaving, too. One with a timeout goes on by itself.
        let may_ask = self.closing.is_none()
            && !self.snapshot.as_ref().is_some_and(|it| it.leaving || it.has_timeout);
        if waited.is_some() && may_ask {
            for line in inquiry::verdict(book.own_id, book.members, self.state.clone(), ask) {
                let _ = writeln!(lines, "{who} {line}");
            }
        }
        lines
    }
}

pub(super) struct Inspector {
    pub(super) book: Arc<AddressBook>,
    worker: Arc<BiasedLock<Worker>>,
    closing: ClosingPeer,
    polling: Option<Polling>,
}

/// A wait in which the rank has been seen with no blocked thread.
#[derive(Clone, Copy)]
struct Polling {
    since: Instant,
    /// The rank's traffic and passes at the last inspection.
    traffic: Option<u64>,
    passes: Option<usize>,
}

impl Polling {
    /// The wait after an inspection. One inspection can miss the polls of a rank that sleeps between
    /// them or has no core, so any pass since the last inspection keeps the wait's start.
    fn after(last: Option<Self>, waits: bool, snapshot: Option<&Snapshot>) -> Option<Self> {
        let (traffic, passes) = snapshot.map(|it| (it.traffic, it.passes)).unzip();
        let has_pending = snapshot.is_some_and(|it| it.pending.count > 0);
        let goes_on = last
            .filter(|it| it.traffic == traffic && (waits || has_pending && it.passes != passes));
        let since = goes_on.map(|it| it.since).or_else(|| waits.then(Instant::now))?;
        Some(Self { since, traffic, passes })
    }
}

impl Inspector {
    pub(super) fn new(endpoint: &Endpoint, closing: ClosingPeer) -> Self {
        let (book, worker) = (endpoint.book.clone(), endpoint.progress.worker.clone());
        Self { book, worker, closing, polling: None }
    }

    /// Takes snapshots until it can tell polling from computing.
    pub(super) fn inspect(&mut self, is_stopped: impl Fn() -> bool) -> Finding {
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
            if is_stopped() {
                break;
            }
            sleep(STEP);
        }
        let closing = self.closing.get().filter(|_| last.is_none());
        let is_waiting = waits || closing.is_some();
        self.polling = Polling::after(self.polling, is_waiting, last.as_ref());
        let polling_since = self.polling.filter(|_| is_waiting).map(|it| it.since);
        let blocked_since = last.as_ref().and_then(|snapshot| snapshot.blocked_since);
        let waiting_since = blocked_since.or(polling_since);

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
            (Some(snapshot), _) if snapshot.has_timeout => late("waits with a timeout"),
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
        Finding { snapshot: last, closing, waiting_since, state }
    }
}

impl Endpoint {
    /// The hang reports of some ranks of a [local job](Self::local_job), whose other ranks have
    /// finished. It never waits for a rank's lock.
    #[doc(hidden)]
    pub fn hang_report(ranks: &[&Endpoint]) -> String {
        let inspect = |rank: &&Endpoint| {
            (rank.rank(), Inspector::new(rank, ClosingPeer::default()).inspect(|| false))
        };
        let findings: HashMap<_, _> = ranks.iter().map(inspect).collect();
        let ask = |rank| findings.get(&rank).map(|finding| finding.state.clone());
        ranks.iter().map(|rank| findings[&rank.rank()].report(&rank.book, ask)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_outlasts_an_inspection_that_misses_its_polls() {
        let snapshot = |passes, traffic, pending| {
            let mut snapshot = Snapshot { passes, traffic, ..Snapshot::default() };
            snapshot.pending.count = pending;
            snapshot
        };
        let seen = Polling::after(None, true, Some(&snapshot(1, 7, 1)));
        let since = |next| Polling::after(seen, false, Some(&next)).map(|it| it.since);
        assert_eq!(since(snapshot(2, 7, 1)), Some(seen.unwrap().since));
        for computes in [snapshot(1, 7, 1), snapshot(2, 8, 1), snapshot(2, 7, 0)] {
            assert_eq!(since(computes), None);
        }
    }
}
