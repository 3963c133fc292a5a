//! What a rank is doing at one moment, and its description in a hang report.

use std::collections::HashSet;
use std::fmt::{self, Write};
use std::time::Instant;

use crate::base::{Pattern, host_name};
use crate::progress::Worker;
use crate::protocol::Item;

/// How many of a kind a report lists.
const LISTED: usize = 8;

/// The first few items of one kind, as text.
#[derive(Default)]
pub(super) struct Listing {
    lines: Vec<String>,
    pub(super) count: usize,
}

impl Listing {
    pub(super) fn add(&mut self, line: impl FnOnce() -> String) {
        self.count += 1;
        if self.count <= LISTED {
            self.lines.push(line());
        }
    }

    fn print(&self, out: &mut String, start: &str) {
        for line in &self.lines {
            let _ = writeln!(out, "{start} {line}");
        }
        if self.count > LISTED {
            let _ = writeln!(out, "{start} {} more, {} in all", self.count - LISTED, self.count);
        }
    }
}

fn describe(item: Item, Pattern { rank, tag, .. }: Pattern, context: &str) -> String {
    let peer = rank.map_or("any rank".into(), |rank| format!("rank {rank}"));
    let tag = tag.map_or("any tag".into(), |tag| format!("tag {tag}"));
    let what = match item {
        Item::Receive(None) => "a receive from".into(),
        Item::Receive(Some(bytes)) => format!("the rest of {bytes} bytes from"),
        Item::Send(bytes) => format!("a send of {bytes} bytes to"),
        Item::Probe => "a probe for a message from".into(),
        Item::Message(bytes) => format!("a message of {bytes} bytes from"),
    };
    format!("{what} {peer} with {tag} in {context}")
}

#[derive(Default)]
pub(super) struct Snapshot {
    /// The start of the longest wait in which a thread sleeps.
    pub(super) blocked_since: Option<Instant>,
    pub(super) has_future: bool,
    /// A thread is in a wait that a timeout will end, so the rank is in no deadlock.
    pub(super) has_timeout: bool,
    /// It has disconnected from its launcher, so it can no longer look up other ranks.
    pub(super) leaving: bool,
    /// The operations in which threads are blocked.
    pub(super) operations: Vec<&'static str>,
    pub(super) pending: Listing,
    pub(super) unmatched: Listing,
    /// The ranks on which something pending depends, those of blocked threads first.
    pub(super) awaited: Vec<usize>,
    /// The progress passes that the application's threads have made.
    pub(super) passes: usize,
    /// Changes with each message that is sent or received.
    pub(super) traffic: u64,
}

impl Snapshot {
    pub(super) fn of(worker: &mut Worker) -> Self {
        let last_probe = worker.waits.last_probe.take();
        let (waits, engine) = (&worker.waits, &worker.engine);
        let (blocked, counters) = (&waits.blocked, engine.counters());
        let line = |item, pattern: Pattern| match &worker.contexts {
            Some(contexts) => describe(item, pattern, &contexts.describe(pattern.context)),
            None => describe(item, pattern, &format!("context {}", pattern.context)),
        };
        let mut snapshot = Self {
            blocked_since: blocked.iter().map(|wait| wait.since).chain(waits.closed_at).min(),
            has_future: engine.requests().has_future(),
            has_timeout: waits.timed > 0,
            leaving: engine.is_closed(),
            operations: blocked.iter().filter_map(|wait| wait.operation).collect(),
            awaited: blocked.iter().flat_map(|wait| &wait.peers).copied().collect(),
            passes: engine.polls().wrapping_sub(waits.background_passes),
            traffic: counters.messages_sent + counters.messages_received,
            ..Self::default()
        };
        snapshot.operations.extend(waits.closed_at.map(|_| "finish"));
        snapshot.operations.extend(snapshot.has_timeout.then_some("a wait with a timeout"));
        for name in worker.task_names() {
            snapshot.pending.add(|| format!("a non-blocking {name}"));
        }
        snapshot.awaited.extend(worker.awaited_by_tasks());
        let probes = blocked.iter().filter_map(|wait| wait.probe);
        let probes = probes.chain(last_probe.filter(|_| blocked.is_empty()));
        for (item, pattern) in probes.map(|probe| (Item::Probe, probe)).chain(engine.pending()) {
            snapshot.pending.add(|| line(item, pattern));
            snapshot.awaited.extend(pattern.rank);
        }
        for (item, pattern) in engine.unmatched() {
            snapshot.unmatched.add(|| line(item, pattern));
        }
        let mut seen = HashSet::new();
        snapshot.awaited.retain(|&rank| seen.insert(rank));
        snapshot
    }

    /// `waited` is `None` for a rank that is not waiting.
    pub(super) fn describe(&self, rank: usize, waited: Option<f64>) -> String {
        let who = format!("ringbell: rank {rank}");
        let mut out = format!("{who} (process {} on {}) ", std::process::id(), host_name());
        let _ = match waited {
            None => write!(out, "is not waiting in ringbell"),
            Some(seconds) if self.blocked_since.is_some() => {
                write!(out, "has waited {seconds:.1} s")
            }
            Some(seconds) => write!(out, "has been polling for at least {seconds:.1} s"),
        };
        if !self.operations.is_empty() {
            let _ = write!(out, " in {}", self.operations.join(" and "));
        }
        if waited.is_some() && !self.awaited.is_empty() {
            let _ = write!(out, " for {}", Ranks(&self.awaited));
        }
        out.push('\n');
        self.pending.print(&mut out, &format!("{who} has pending:"));
        self.unmatched.print(&mut out, &format!("{who} holds unmatched:"));
        out
    }
}

/// "rank 3", or "ranks 3, 4, 5", with no more than a few.
struct Ranks<'a>(&'a [usize]);

impl fmt::Display for Ranks<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let listed: Vec<_> = self.0.iter().take(LISTED).map(usize::to_string).collect();
        write!(out, "rank{} {}", if self.0.len() > 1 { "s" } else { "" }, listed.join(", "))?;
        match self.0.len() - listed.len() {
            0 => Ok(()),
            more => write!(out, " and {more} more"),
        }
    }
}
