//! Making an endpoint that is a rank of a job.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::diagnostics::{self, Watchdog};
use super::launch::{Bootstrap, Launcher, is_launched};
use super::startup::Member;
use crate::base::{Builder, Error, Result, Setting, Settings};
use crate::connect::Secret;
use crate::endpoint::{Endpoint, Job};
use crate::link::LinkChoice;
use crate::os::can_bias;

/// The worker's `grace` where all ranks share a process. That is a test, which should fail soon.
const GRACE_IN_TESTS: Duration = Duration::from_secs(2);

impl Builder {
    /// As [`Endpoint::join`], but the builder's settings override the environment variables.
    pub fn join(&self) -> Result<Endpoint> {
        static JOINED: AtomicBool = AtomicBool::new(false);
        can_bias();
        let settings = self.job_settings()?;
        if JOINED.swap(true, Ordering::Relaxed) {
            let cause = "a process joins once: keep the result of the first call, and share it";
            return Err(Error::Start(cause.into()));
        }
        let launcher = Launcher::find(&settings).map_err(Error::Start)?;
        Endpoint::join_through(Bootstrap::new(launcher), settings)
    }

    /// As [`Endpoint::local_job`], but the builder's settings override the environment variables.
    pub fn local_job(&self, ranks: usize) -> Result<Vec<Endpoint>> {
        Endpoint::local_job_with(ranks, self.job_settings()?)
    }

    /// The settings, with the link's checked too.
    pub(super) fn job_settings(&self) -> Result<Settings> {
        let settings = self.settings()?;
        LinkChoice::of(&settings).map(|_| settings)
    }
}

impl Setting {
    /// Refuses a value as joining would, and gives the settings that it makes of the defaults.
    pub fn check(&self, value: &str) -> Result<Settings> {
        let settings = Settings::parse([(self.variable(), value.into())])?;
        LinkChoice::of(&settings).map(|_| settings)
    }
}

impl Endpoint {
    /// Joins the job that a launcher started. With no launcher, this is a job of one rank.
    pub fn join() -> Result<Self> {
        Builder::new().join()
    }

    /// Which of the launcher's programs this rank runs, from 0, as in `mpiexec a : b`. `None` if no
    /// launcher has said so.
    #[doc(hidden)]
    pub fn app_number(&self) -> Option<usize> {
        self.job.as_ref()?.app_number()
    }

    pub(super) fn join_through(launcher: Bootstrap, settings: Settings) -> Result<Self> {
        let link = LinkChoice::of(&settings)?;
        diagnostics::prepare(&settings.diagnostics, Some(launcher.rank))?;
        Self::meet(launcher, settings, link)
    }

    /// Makes a new job of the same ranks, once this one has finished. It waits for all of them.
    #[doc(hidden)]
    pub fn rejoin(&self) -> Result<Self> {
        let job = self.job.as_ref();
        job.ok_or_else(|| Error::Start("this endpoint is not a rank of a job".into()))?
            .rejoin(self.settings())
    }

    fn meet(launcher: Bootstrap, settings: Settings, link: LinkChoice) -> Result<Self> {
        let member = Member::join(&launcher, settings, link).map_err(Error::Start)?;
        // A software device works in kernel threads, and a fair scheduler gives those only half of
        // a core on which a rank polls.
        let nice = member.links.needs_cores().then_some(member.links.settings.soft_nice);
        let endpoint = Self::for_rank(member, Arc::clone(&launcher))?;
        nice.map(rustix::process::nice);
        endpoint.with_progress_thread()
    }

    /// Makes a whole job inside this process, and returns its ranks. Give each to its own thread.
    pub fn local_job(ranks: usize) -> Result<Vec<Self>> {
        Builder::new().local_job(ranks)
    }

    pub(super) fn local_job_with(ranks: usize, settings: Settings) -> Result<Vec<Self>> {
        diagnostics::prepare(&settings.diagnostics, None)?;
        let members = Member::local_job(ranks, &settings, LinkChoice::of(&settings)?);
        let rank = |member| {
            let endpoint = Self::for_rank(member, Arc::new(Launcher::alone()))?;
            endpoint.progress.worker.visit().grace = GRACE_IN_TESTS;
            endpoint.with_progress_thread()
        };
        members.map_err(Error::Start)?.into_iter().map(rank).collect()
    }

    fn for_rank(member: Member, launcher: Arc<Launcher>) -> Result<Self> {
        let Member { links, book, control, notices, oversubscribed, secret } = member;
        let root = book.contact(0).map(|contact| contact.spare_addresses());
        let open = |path| diagnostics::open_timeline(path, book.own_id).map_err(Error::Setting);
        let timeline = links.settings.diagnostics.trace.as_deref().map(open).transpose()?;
        let mut endpoint = Self::new(links, book, control, oversubscribed, timeline);
        notices.attach(&endpoint);
        let watchdog = Watchdog::start(&endpoint, notices)
            .inspect_err(|error| tracing::warn!(%error, "no hang reports: cannot start a thread"));
        endpoint.job = Some(Box::new(Rank { launcher, watchdog: watchdog.ok(), root, secret }));
        tracing::info!(ranks = endpoint.size(), "joined the job");
        Ok(endpoint)
    }
}

struct Rank {
    launcher: Arc<Launcher>,
    watchdog: Option<Watchdog>,
    /// Where the ranks would meet again. The launcher cannot be asked then.
    root: std::result::Result<Vec<SocketAddr>, String>,
    secret: Secret,
}

impl Job for Rank {
    fn begin_to_leave(&self) -> std::result::Result<(), String> {
        self.launcher.finalize()
    }

    fn leave(&self, has_finished: bool) -> std::result::Result<(), String> {
        let closed = if has_finished { self.launcher.close() } else { Ok(()) };
        self.watchdog.as_ref().map(Watchdog::stop);
        closed
    }

    fn abort(&self, status: i32, reason: &str) -> bool {
        self.launcher.abort(status, reason)
    }

    fn app_number(&self) -> Option<usize> {
        self.launcher.app_number
    }

    fn rejoin(&self, settings: &Settings) -> Result<Endpoint> {
        let again = self.root.clone().and_then(|it| self.launcher.again(it, self.secret, settings));
        let launcher = Bootstrap::new(again.map_err(Error::Start)?);
        Endpoint::meet(launcher, settings.clone(), LinkChoice::of(settings)?)
    }

    fn fail_at_exit(&self) {
        if is_launched() {
            crate::os::fail_at_exit();
        }
    }
}
