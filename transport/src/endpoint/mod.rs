//! A rank's place in its job: joining, waiting and leaving.

mod blocking;
mod point_to_point;
mod poll;
mod requests;

#[cfg(test)]
pub(crate) use blocking::PLAIN;
pub use point_to_point::{AnyOf, Transfer};

use std::ops::DerefMut;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use ringbell_typecache::cache;

use crate::base::{Counters, Error, Result, Settings, Status, enable_pauses, notify, pause_point};
use crate::job::diagnostics::{Diagnostics, Mailbox};
use crate::job::launch::{Bootstrap, Launcher};
use crate::job::startup::Member;
use crate::link::Links;
use crate::memory::{AbortOnUnwind, WakeUp};
use crate::os::{BiasedLock, can_bias};
use crate::progress::{
    AdaptiveSpinning, Background, Backoff, GRACE_IN_TESTS, Timer, WaitPolicy, make_way_for,
    suspect_desertion,
};
use crate::protocol::{Request, Worker};

/// The status of a Rust program that panics.
const PANICKED: i32 = 101;

/// One rank of a job. Any thread may use it. Dropping it finishes the rank.
pub struct Endpoint {
    pub(crate) engine: Arc<BiasedLock<Worker>>,
    pub(crate) background: Arc<Background>,
    pub(crate) links: Arc<Links>,
    pub(crate) diagnostics: Diagnostics,
    launcher: Arc<Launcher>,
    rank: usize,
    size: usize,
    pub(crate) policy: WaitPolicy,
    room: AdaptiveSpinning,
    process: u32,
    /// Keeps a second thread from returning, and exiting, while the first still hangs up.
    leaving: Mutex<()>,
}

impl Endpoint {
    /// Joins the job that a launcher started. With no launcher, this is a job of one rank.
    pub fn join() -> Result<Self> {
        static JOINED: AtomicBool = AtomicBool::new(false);
        can_bias();
        let settings = Settings::from_environment()?;
        if JOINED.swap(true, Ordering::Relaxed) {
            return Err(Error::Start(
                "a process joins once: keep the first result, and share it".into(),
            ));
        }
        let launcher = Launcher::find(&settings).map_err(Error::Start)?;
        Self::join_through(Bootstrap::new(launcher), settings)
    }

    pub(crate) fn join_through(launcher: Bootstrap, settings: Settings) -> Result<Self> {
        settings.diagnostics.prepare(Some(launcher.rank))?;
        let member = Member::join(&launcher, settings).map_err(Error::Start)?;
        let endpoint = Self::new(member, Arc::clone(&launcher))?;
        make_way_for(endpoint.links.device().map(Arc::as_ref), endpoint.settings().soft_nice);
        endpoint.with_progress_thread()
    }

    /// Makes a whole job inside this process, with a rank for each of as many threads.
    pub fn local_job(ranks: usize) -> Result<Vec<Self>> {
        Self::local_job_with(ranks, Settings::from_environment()?)
    }

    pub(crate) fn local_job_with(ranks: usize, settings: Settings) -> Result<Vec<Self>> {
        settings.diagnostics.prepare(None)?;
        let members = Member::local_job(ranks, &settings).map_err(Error::Start)?;
        let rank = |member| {
            let endpoint = Self::new(member, Arc::new(Launcher::alone()))?;
            endpoint.engine.visit().set_grace(GRACE_IN_TESTS);
            endpoint.with_progress_thread()
        };
        members.into_iter().map(rank).collect()
    }

    fn new(Member { links, control }: Member, launcher: Arc<Launcher>) -> Result<Self> {
        let (rank, size) = (links.rank, links.placement.size);
        let settings = &links.settings;
        settings.test_pauses.inspect(|&seed| enable_pauses(seed, rank));
        if !settings.type_cache {
            cache::set_enabled(false);
        }
        if let Some(bytes) = settings.type_cache_bytes {
            cache::set_capacity(bytes);
        }
        let oversubscribed = links.placement.is_oversubscribed(rank, settings.cores);
        let policy = WaitPolicy::new(oversubscribed, links.device().map(Arc::as_ref));
        let mailbox = Mailbox::new(control.as_ref());
        let engine = Worker::new(rank, size, links.clone(), control);
        let mut endpoint = Self {
            diagnostics: Diagnostics::default(),
            engine: Arc::new(BiasedLock::new(engine)),
            background: Background::new(links.clone()),
            links,
            launcher,
            rank,
            size,
            policy,
            room: AdaptiveSpinning::default(),
            process: std::process::id(),
            leaving: Mutex::new(()),
        };
        endpoint.engine.visit().allow_bursts(Timer::new(&endpoint.engine));
        endpoint.diagnostics = Diagnostics::start(&endpoint, mailbox)?;
        Ok(endpoint)
    }

    /// This rank's number, from 0.
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks in the job.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// What this rank has done so far.
    pub fn counters(&self) -> Counters {
        self.lock().counters()
    }

    /// Leaves the job, once every message of this rank is with its receiver or unwanted. It does
    /// not wait for the other ranks to finish; one that waits for this rank afterwards gets an error.
    /// It fails if a peer has died, since messages to that one may be lost, and if the ranks turn out
    /// to have disagreed on a collective.
    pub fn finish(&self) -> Result<()> {
        let first = self.lock().begin_to_finish();
        if first && self.settings().type_report {
            for layout in cache::retained() {
                notify(&format!("rank {} still holds {layout}", self.rank));
            }
        }
        let told = if first { self.launcher.finalize() } else { Ok(()) };
        pause_point();
        let leaving = self.leaving.lock();
        let (flushed, control) = self.wait_until(|engine| {
            engine.name_wait(|| "finish");
            engine.has_flushed().then(|| engine.finish())
        });
        pause_point();
        drop((control, leaving));
        pause_point();
        self.background.stop();
        self.diagnostics.flush();
        let close = || told.and_then(|()| self.launcher.close()).map_err(Error::Closed);
        let closed = flushed.and_then(|()| close());
        self.diagnostics.stop();
        closed
    }
}

/// For the crates above.
#[doc(hidden)]
impl Endpoint {
    #[inline]
    pub fn settings(&self) -> &Settings {
        &self.links.settings
    }

    /// Whether this machine's ranks outnumber its cores.
    #[inline]
    pub fn oversubscribed(&self) -> bool {
        self.policy.oversubscribed
    }

    /// Equal for ranks that share memory.
    pub fn machine_of(&self, rank: usize) -> usize {
        self.links.placement.machine(rank)
    }

    /// Ends the whole job.
    pub fn abort(&self, status: i32, reason: &str) -> ! {
        let status = crate::begin_abort(status);
        self.diagnostics.flush();
        if !self.launcher.abort(status, reason) {
            notify(&format!("rank {} aborted: {reason}", self.rank));
        }
        std::process::exit(status)
    }

    /// Fails every pending and later call. On return no peer can touch this rank's buffers.
    pub fn abandon(&self, reason: &str) {
        self.diagnostics.flush();
        if std::thread::panicking() {
            self.launcher.abort(PANICKED, "panicked");
        }
        self.lock().abandon(reason);
    }

    /// Panics if this thread has the engine already.
    #[inline]
    pub fn lock(&self) -> impl DerefMut<Target = Worker> {
        self.engine.lock()
    }

    /// Whether this is a forked child, whose parent's other thread had the engine and so has it for
    /// ever here.
    #[inline]
    pub fn is_stranded(&self) -> bool {
        self.engine.is_in_use() && self.process != std::process::id()
    }

    #[inline(always)]
    pub(crate) fn wait_policy(&self) -> WaitPolicy {
        self.policy.given(self.room.is_found()).among(self.engine.is_shared())
    }

    #[inline]
    fn bell(&self) -> WakeUp<'_> {
        WakeUp(&self.links.bell.mapping)
    }

    /// Moves everything on until `ready` gives a value. That is asked first, and after every turn.
    #[inline]
    pub fn wait_until<T>(&self, mut ready: impl FnMut(&mut Worker) -> Option<T>) -> T {
        let mut backoff = Backoff::default();
        let mut engine = self.lock();
        let (mut busy, mut watched) = (true, engine.begin_wait());
        loop {
            if let Some(value) = ready(&mut engine) {
                if watched {
                    engine.end_wait();
                }
                return value;
            }
            drop(engine);
            if busy {
                backoff = Backoff::default();
            } else {
                backoff.pause(self.wait_policy(), &self.room, self.bell());
            }
            engine = self.lock();
            let turn = AbortOnUnwind;
            busy = if backoff.is_long() { engine.sweep() } else { engine.spin() };
            if !busy && let Some(waited) = backoff.suspect() {
                engine.on_stall();
                suspect_desertion(&self.engine, &mut engine, self.bell(), waited);
            }
            turn.disarm();
            if backoff.is_drowsy() {
                engine.go_on_waiting();
                watched = true;
            }
        }
    }

    #[inline]
    pub fn wait(&self, request: Request) -> Result<Status> {
        if request.is_immediate() {
            return Ok(Status::default());
        }
        self.wait_until(|engine| engine.test(&request).then_some(()));
        self.lock().take(request)
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        if self.process != std::process::id() {
            // A forked child shares the rings and sockets, and must leave them to the rank.
            std::mem::forget((self.engine.clone(), self.background.clone()));
        } else if std::thread::panicking() {
            self.abandon("it panicked");
            self.background.stop();
            self.diagnostics.stop();
        } else if let Err(disagreement @ Error::Task(_)) = self.finish() {
            // Nobody gets the error, and results are wrong: the job must not pass for a success.
            notify(&format!("rank {}: {disagreement}", self.rank));
            if crate::is_launched() {
                crate::os::fail_at_exit();
            }
        }
    }
}
