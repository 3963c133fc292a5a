//! The process's one monitor of its memory.
//!
//! A thread that frees watched memory waits for the monitor thread, perhaps with `malloc`'s lock.
//! So that thread only logs events: it takes no lock, and neither allocates nor frees. A second
//! thread has the caches apply the log. Both last as long as the process, since a mapping that has
//! moved stays watched at an address that nobody knows.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Mutex, OnceLock, Weak};
use std::time::Duration;

use rustix::thread::futex::{self, Flags};
use slab::Slab;

use crate::base::lock;
use crate::os::{self, CannotWatch, Change, Userfault, anonymous_mappings};

pub(super) const LOG_ENTRIES: usize = 4096;
/// A burst of events wakes the second thread only this often.
const RELEASE_INTERVAL: Duration = Duration::from_millis(5);
const STACK_BYTES: usize = 256 << 10;

/// Told soon after events, on a thread that may lock and free.
pub(super) trait Listener: Send + Sync {
    fn on_changes(&self);
}

#[derive(Default)]
struct Logged {
    start: AtomicUsize,
    end: AtomicUsize,
    is_discard: AtomicBool,
}

pub(super) struct Monitor {
    events: Userfault,
    process: u32,
    /// A futex. It is odd while the monitor thread starts, and while it reads and logs an event.
    phase: AtomicU32,
    /// How many events have been logged.
    count: AtomicUsize,
    log: Box<[Logged]>,
    /// The span of each [`Watch`].
    watched: Mutex<Slab<Range<usize>>>,
    listeners: Mutex<Vec<Weak<dyn Listener>>>,
}

/// Whether this process could have a monitor. It starts none.
pub(crate) fn can_watch() -> Result<(), CannotWatch> {
    Userfault::open()?;
    let unreadable = |error| CannotWatch::Other(format!("cannot read /proc/self/maps: {error}"));
    std::fs::File::open("/proc/self/maps").map(drop).map_err(unreadable)
}

impl Monitor {
    /// Starts the monitor on first use. A child that is forked after that has none.
    pub(super) fn get() -> Option<&'static Self> {
        static MONITOR: OnceLock<Option<&Monitor>> = OnceLock::new();
        let tell = |cause: &CannotWatch| tracing::info!(%cause, "the registration cache is off");
        MONITOR.get_or_init(|| Self::start().inspect_err(tell).ok()).filter(|it| it.is_ours())
    }

    fn start() -> Result<&'static Self, CannotWatch> {
        let this: &Self = Box::leak(Box::new(Self {
            events: Userfault::open()?,
            process: std::process::id(),
            phase: AtomicU32::new(1),
            count: AtomicUsize::new(0),
            log: (0..LOG_ENTRIES).map(|_| Logged::default()).collect(),
            watched: Mutex::default(),
            listeners: Mutex::default(),
        }));
        this.events.keep_from_children();
        os::spawn_with_stack("ringbell-watch", STACK_BYTES, || this.log_events())?;
        os::spawn("ringbell-unpin", || this.tell_listeners())?;
        // A thread allocates as it starts, so nothing may be watched until then.
        this.await_phase_after(1);
        Ok(this)
    }

    fn is_ours(&self) -> bool {
        self.process == std::process::id()
    }

    fn log_events(&self) {
        let mut is_open = true;
        loop {
            self.phase.fetch_add(1, SeqCst);
            let _ = futex::wake(&self.phase, Flags::PRIVATE, i32::MAX as u32);
            if !is_open {
                return;
            }
            self.events.wait();
            self.phase.fetch_add(1, SeqCst);
            match self.events.read() {
                Ok(Some(Change { span, is_discard })) => {
                    let entry = &self.log[self.count() % LOG_ENTRIES];
                    entry.start.store(span.start, SeqCst);
                    entry.end.store(span.end, SeqCst);
                    entry.is_discard.store(is_discard, SeqCst);
                    self.count.fetch_add(1, SeqCst);
                }
                Ok(None) => {}
                // The program has closed our descriptor. No look-up gets past `catch_up` now.
                Err(_) => is_open = false,
            }
        }
    }

    fn tell_listeners(&self) {
        loop {
            let phase = self.phase.load(SeqCst);
            let listeners = lock(&self.listeners).clone();
            listeners.into_iter().filter_map(|it| it.upgrade()).for_each(|it| it.on_changes());
            std::thread::sleep(RELEASE_INTERVAL);
            self.await_phase_after(phase);
        }
    }

    fn await_phase_after(&self, phase: u32) {
        while self.phase.load(SeqCst) == phase {
            let _ = futex::wait(&self.phase, Flags::PRIVATE, phase, None);
        }
    }

    pub(super) fn listen(&self, listener: Weak<dyn Listener>) {
        let mut listeners = lock(&self.listeners);
        listeners.retain(|it| it.strong_count() > 0);
        listeners.push(listener);
    }

    /// Returns true once every change that began before this call is in the log, or false if
    /// another thread is in the middle of one. It costs one system call.
    pub(super) fn catch_up(&self) -> bool {
        if self.events.is_changing() {
            return false;
        }
        let phase = self.phase.load(SeqCst);
        if phase % 2 == 1 {
            self.await_phase_after(phase);
        }
        true
    }

    pub(super) fn count(&self) -> usize {
        self.count.load(SeqCst)
    }

    /// The change with this number, if it is logged, and moves `next` past it. If it has been
    /// overwritten, the result covers all addresses.
    pub(super) fn change(&self, next: &mut usize) -> Option<Change> {
        if *next == self.count() {
            return None;
        }
        let Logged { start, end, is_discard } = &self.log[*next % LOG_ENTRIES];
        let (span, is_discard) = (start.load(SeqCst)..end.load(SeqCst), is_discard.load(SeqCst));
        let count = self.count();
        if count - *next >= LOG_ENTRIES {
            *next = count;
            return Some(Change { span: 0..usize::MAX, is_discard: true });
        }
        *next += 1;
        Some(Change { span, is_discard })
    }

    /// Has changes to `span` logged. None if its memory is of a kind that can change unseen.
    pub(super) fn watch(&'static self, span: Range<usize>) -> Option<Watch> {
        // Watching a part of a mapping would split it, and `mremap` refuses a split mapping.
        let mut watched = lock(&self.watched);
        let mappings = anonymous_mappings(&span)?;
        self.events.watch(&mappings).ok()?;
        Some(Watch { monitor: self, key: watched.insert(span), mappings })
    }
}

/// Keeps a span watched.
pub(super) struct Watch {
    monitor: &'static Monitor,
    key: usize,
    /// As they were when the watch began.
    mappings: Range<usize>,
}

impl Drop for Watch {
    fn drop(&mut self) {
        if !self.monitor.is_ours() {
            return;
        }
        let mut watched = lock(&self.monitor.watched);
        let span = watched.remove(self.key);
        let is_needed = |mappings| watched.iter().any(|(_, other)| overlap(other, mappings));
        // The mappings may have grown or merged since.
        if !is_needed(&self.mappings)
            && let Some(mappings) = &anonymous_mappings(&span)
            && !is_needed(mappings)
        {
            let _ = self.monitor.events.unwatch(mappings);
        }
    }
}

pub(super) fn overlap(one: &Range<usize>, other: &Range<usize>) -> bool {
    one.start < other.end && other.start < one.end
}
