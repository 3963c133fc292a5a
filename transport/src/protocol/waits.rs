//! What the engine keeps for the hang report and the timeline: who waits, and for what.
//!
//! A thread that falls asleep in a wait gets an entry. On each turn its `ready` fills that in anew,
//! without knowing: by checking on a peer, by probing, and by naming its operation.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};
use std::time::Instant;

use super::requests::Stage;
use super::{Contexts, Task, Worker};
use crate::base::{Pattern, Timeline};
use crate::job::diagnostics::{Item, Snapshot};

struct Wait {
    thread: ThreadId,
    since: Instant,
    operation: Option<&'static str>,
    ranks: Vec<usize>,
    probe: Option<Pattern>,
}

/// A wait for a peer during which the engine stays locked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum BlockedOn {
    Opening(usize),
    /// A neighbour must first end the copy that it has begun.
    Closing(usize),
}

/// Shows a [`BlockedOn`] to one who cannot get at the engine meanwhile.
#[derive(Clone, Default)]
pub(crate) struct BlockedOnCell(Arc<Mutex<Option<BlockedOn>>>);

impl BlockedOnCell {
    fn lock(&self) -> MutexGuard<'_, Option<BlockedOn>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn during(&self, holdup: BlockedOn, wait: impl FnOnce()) {
        *self.lock() = Some(holdup);
        wait();
        *self.lock() = None;
    }

    pub(crate) fn read(&self) -> Option<BlockedOn> {
        *self.lock()
    }
}

pub(super) struct Waits {
    pub(super) sign: BlockedOnCell,
    blocked: Vec<Wait>,
    /// From then on the rank has finished, and waits only for its neighbour and its launcher.
    pub(super) parting_since: Option<Instant>,
    /// The list of the last wait that ended, so that the next allocates nothing.
    spare_ranks: Vec<usize>,
    /// The last probe that found nothing, since the last picture.
    polled: Option<Pattern>,
    /// Of the engine, by the progress thread.
    pub(super) background_turns: usize,
    /// What a task checks on or probes for, no thread waits for.
    pub(super) in_task: bool,
}

impl Default for Waits {
    fn default() -> Self {
        Self {
            sign: BlockedOnCell::default(),
            blocked: Vec::new(),
            parting_since: None,
            spare_ranks: Vec::with_capacity(64),
            polled: None,
            background_turns: 0,
            in_task: false,
        }
    }
}

impl Waits {
    #[inline(always)]
    fn note(&mut self, note: impl FnOnce(&mut Wait)) {
        if !self.blocked.is_empty() {
            self.own().map(note);
        }
    }

    #[cold]
    #[inline(never)]
    fn own(&mut self) -> Option<&mut Wait> {
        let thread = thread::current().id();
        self.blocked.iter_mut().find(|wait| wait.thread == thread && !self.in_task)
    }

    #[inline]
    pub(super) fn note_rank(&mut self, rank: usize) {
        // Between two sleeps, a wait may go on for any number of turns.
        self.note(|wait| wait.ranks.extend((wait.ranks.len() < 4096).then_some(rank)));
    }

    pub(super) fn note_probe(&mut self, pattern: Pattern) {
        if !self.in_task {
            self.polled = Some(pattern);
        }
        self.note(|wait| wait.probe = Some(pattern));
    }
}

impl Worker {
    pub(crate) fn trace_to(&mut self, timeline: Arc<Timeline>) {
        self.core.timeline = Some(timeline);
    }

    #[inline]
    pub(super) fn trace_task(&self, task: &dyn Task, request: u32, starts: bool) {
        if let Some(timeline) = &self.core.timeline
            && let Some(name) = task.name()
        {
            timeline.task(name, request, starts);
        }
    }

    pub(crate) fn sign(&self) -> BlockedOnCell {
        self.waits.sign.clone()
    }

    /// Says who knows the meaning of contexts.
    pub fn set_contexts(&mut self, contexts: Arc<dyn Contexts>) {
        self.contexts = Some(contexts);
    }

    /// For the `ready` of a wait: what the hang report calls it. The ranks that it
    /// [checks](Self::check) on are reported as awaited.
    #[inline(always)]
    pub fn name_wait(&mut self, operation: impl FnOnce() -> &'static str) {
        self.waits.note(|wait| wait.operation = Some(operation()));
    }

    /// For the `ready` of a wait: ranks that it awaits and does not check on. Seldom run.
    #[inline]
    pub fn name_awaited(&mut self, ranks: impl Iterator<Item = usize>) {
        self.waits.note(|wait| {
            wait.ranks.clear();
            wait.ranks.extend(ranks);
        });
    }

    /// Returns whether [`Self::end_wait`] is due.
    #[inline(always)]
    pub(crate) fn begin_wait(&self) -> bool {
        self.core.timeline.as_ref().map(|timeline| timeline.begin("wait")).is_some()
    }

    /// Comes just before `ready`, once the thread has begun to sleep. [`Self::end_wait`] is due.
    #[cold]
    pub(crate) fn go_on_waiting(&mut self) {
        match self.waits.own() {
            Some(wait) => {
                (wait.operation, wait.probe) = (None, None);
                wait.ranks.clear();
            }
            None => self.waits.blocked.push(Wait {
                thread: thread::current().id(),
                since: Instant::now(),
                operation: None,
                ranks: std::mem::take(&mut self.waits.spare_ranks),
                probe: None,
            }),
        }
    }

    #[cold]
    pub(crate) fn end_wait(&mut self) {
        let thread = thread::current().id();
        for wait in self.waits.blocked.extract_if(.., |wait| wait.thread == thread) {
            self.waits.spare_ranks = wait.ranks;
            self.waits.spare_ranks.clear();
        }
        self.core.timeline.as_deref().map(Timeline::end);
    }

    pub(crate) fn snapshot(&mut self) -> Snapshot {
        let polled = self.waits.polled.take();
        let (Waits { blocked, parting_since, .. }, core) = (&self.waits, &self.core);
        let place = |context| match &self.contexts {
            Some(contexts) => contexts.describe(context),
            None => format!("context {context}"),
        };
        let mut snapshot = Snapshot {
            blocked_since: blocked.iter().map(|wait| wait.since).chain(*parting_since).min(),
            operations: blocked.iter().filter_map(|wait| wait.operation).collect(),
            awaited: blocked.iter().flat_map(|wait| &wait.ranks).copied().collect(),
            turns: self.peers.turns.wrapping_sub(self.waits.background_turns),
            traffic: core.counters.messages_sent + core.counters.messages_received,
            leaving: self.closed.is_some(),
            ..Snapshot::default()
        };
        snapshot.operations.extend(parting_since.map(|_| "finish"));
        for name in core.requests.tasks.names() {
            snapshot.pending.add(|| format!("a non-blocking {name}"));
        }
        let probes = blocked.iter().filter_map(|wait| wait.probe);
        let probes = probes.chain(polled.filter(|_| blocked.is_empty()));
        let probes = probes.map(|probe| (Item::Probe, probe.context, probe.rank, probe.tag));
        let requests = core.requests.select(|_| true).into_iter().map(|id| &core.requests[id]);
        snapshot.has_future = requests.clone().any(|entry| entry.has_alarm());
        let requests = requests.filter_map(|entry| {
            let item = match entry.stage {
                Stage::Posted => Item::Receive(None),
                Stage::Receiving => Item::Receive(Some(entry.bytes)),
                Stage::Sending(_) => Item::Send(entry.bytes),
                _ => return None,
            };
            Some((item, entry.context, entry.peer, entry.tag))
        });
        for (item, context, peer, tag) in probes.chain(requests) {
            snapshot.pending.add(|| item.describe(peer, tag, &place(context)));
            snapshot.awaited.extend(peer);
        }
        for (context, message) in core.unexpected.all() {
            let (item, source) = (Item::Message(message.bytes), Some(message.source));
            snapshot.unmatched.add(|| item.describe(source, Some(message.tag), &place(context)));
        }
        let mut seen = HashSet::new();
        snapshot.awaited.retain(|&rank| seen.insert(rank));
        snapshot
    }
}
