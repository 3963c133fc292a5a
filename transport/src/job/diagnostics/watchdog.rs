//! The thread that makes hang reports. It wakes for a signal, for a peer's question, and four times
//! in each `RINGBELL_HANG_REPORT` to take a snapshot. So it also answers for a rank that computes.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::inspector::{Finding, Inspector};
use crate::base::{lock, say};
use crate::endpoint::Endpoint;
use crate::job::notices::Notices;
use crate::os::signal;

pub(crate) struct Watchdog {
    stopped: Arc<AtomicBool>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Watchdog {
    pub(in crate::job) fn start(endpoint: &Endpoint, notices: Notices) -> io::Result<Self> {
        let stopped = Arc::<AtomicBool>::default();
        let closing = endpoint.progress.worker.visit().engine.closing_peer();
        let inspector = Inspector::new(endpoint, closing);
        let monitor = Monitor { inspector, notices, stopped: stopped.clone() };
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

struct Monitor {
    inspector: Inspector,
    notices: Notices,
    stopped: Arc<AtomicBool>,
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
            let finding = self.inspector.inspect(|| self.stopped.load(SeqCst));
            self.notices.answer(&finding.state);
            let unreported = finding.waiting_since.filter(|&since| reported != Some(since));
            let due = unreported.filter(|_| !limit.is_zero()).map(|since| since + limit);
            if due.is_some_and(|due| due <= Instant::now()) {
                reported = unreported;
                self.report(&finding);
            } else if signalled {
                self.report(&finding);
            }
            let usual = Instant::now() + limit / 4;
            next_check = next_check.map(|_| due.map_or(usual, |due| due.min(usual)));
        }
    }

    fn is_stopped(&self) -> bool {
        self.stopped.load(SeqCst)
    }

    fn report(&self, finding: &Finding) {
        let book = &self.inspector.book;
        let ask = |rank| (!self.is_stopped()).then(|| self.notices.ask(rank, book))?;
        self.notices.set_asking(true);
        let lines = finding.report(book, ask);
        self.notices.set_asking(false);
        // An inquiry that was cut short by the rank's end would wrongly report a deadlock.
        if !self.is_stopped() {
            say(&lines);
        }
    }
}
