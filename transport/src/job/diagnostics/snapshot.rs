//! What a rank is about at one moment, and the words for it.

use std::fmt::{self, Write};
use std::time::Instant;

/// How many of a kind a report spells out.
const LISTED: usize = 8;

pub(crate) enum Item {
    /// With its length once it is matched.
    Receive(Option<usize>),
    Send(usize),
    Probe,
    Message(usize),
}

/// The first few of a kind, in words.
#[derive(Default)]
pub(crate) struct Listing {
    lines: Vec<String>,
    pub(crate) count: usize,
}

impl Listing {
    pub(crate) fn add(&mut self, line: impl FnOnce() -> String) {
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

impl Item {
    pub(crate) fn describe(&self, peer: Option<usize>, tag: Option<i32>, place: &str) -> String {
        let peer = peer.map_or("any rank".into(), |rank| format!("rank {rank}"));
        let tag = tag.map_or("any tag".into(), |tag| format!("tag {tag}"));
        let what = match self {
            Self::Receive(None) => "a receive from".into(),
            Self::Receive(Some(bytes)) => format!("the rest of {bytes} bytes from"),
            Self::Send(bytes) => format!("a send of {bytes} bytes to"),
            Self::Probe => "a probe for a message from".into(),
            Self::Message(bytes) => format!("a message of {bytes} bytes from"),
        };
        format!("{what} {peer} with {tag} in {place}")
    }
}

#[derive(Default)]
pub(crate) struct Snapshot {
    /// The start of the longest wait in which a thread sleeps.
    pub(crate) blocked_since: Option<Instant>,
    pub(crate) has_future: bool,
    /// It has said farewell to its launcher, which alone knows how to call the others.
    pub(crate) leaving: bool,
    /// What the blocked threads are in.
    pub(crate) operations: Vec<&'static str>,
    pub(crate) pending: Listing,
    pub(crate) unmatched: Listing,
    /// The ranks on which something pending depends, those of blocked threads first.
    pub(crate) awaited: Vec<usize>,
    /// Of the engine, by the application's threads.
    pub(crate) turns: usize,
    /// Changes with each message that is sent or received.
    pub(crate) traffic: u64,
}

impl Snapshot {
    /// `waited` is `None` for a rank that is not waiting.
    pub(super) fn words(&self, rank: usize, waited: Option<f64>) -> String {
        let who = format!("ringbell: rank {rank}");
        let mut out = format!("{who} (process {} on {}) ", std::process::id(), crate::host_name());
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
