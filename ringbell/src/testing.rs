//! Jobs of several ranks inside a `#[test]`, under plain `cargo test`.
//!
//! ```
//! // In a test function:
//! ringbell::testing::run(4, |world| {
//!     let mut total = [world.rank()];
//!     world.allreduce(&mut total, ringbell::op::Sum)?;
//!     assert_eq!(total, [6]);
//!     Ok(())
//! });
//! ```

use std::any::Any;
use std::cell::Cell;
use std::fmt::Debug;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use ringbell_transport::{Endpoint, thread_builder};

use crate::{Communicator, Error, Result};

/// How long the other ranks of a failed job get to return.
const WIND_DOWN: Duration = Duration::from_secs(2);

/// As much as a process's main thread commonly has.
const STACK_BYTES: usize = 8 << 20;

/// Runs `body` once for each of `ranks` ranks, all at the same time, and returns the results in
/// rank order.
///
/// The ranks are threads of this process. They communicate over the real links, which
/// `RINGBELL_LINK` selects. Any number of such jobs may run at once.
///
/// # Panics
/// If a rank panics or returns an error. The other ranks are then stopped, and the panic names the
/// first failure. It also panics if the job takes over a minute, as a deadlocked job does. The
/// message then contains the hang report, which says what each rank waits for.
#[track_caller]
pub fn run<R: Send + 'static>(
    ranks: usize,
    body: impl Fn(&Communicator) -> Result<R> + Send + Sync + 'static,
) -> Vec<R> {
    run_within(Duration::from_secs(60), ranks, body)
}

/// As [`run`], but `body` returns an error type of your own.
///
/// ```
/// ringbell::testing::try_run(2, |world| {
///     let mut steps = ["100".parse::<u32>()?];
///     world.broadcast(&mut steps, 0)?;
///     Ok::<_, Box<dyn std::error::Error>>(())
/// });
/// ```
#[track_caller]
pub fn try_run<R: Send + 'static, E: Debug>(
    ranks: usize,
    body: impl Fn(&Communicator) -> Result<R, E> + Send + Sync + 'static,
) -> Vec<R> {
    run(ranks, move |world| body(world).map_err(|error| Error::other(format!("{error:?}"))))
}

/// As [`run`], with a time limit of your own.
#[track_caller]
pub fn run_within<R: Send + 'static>(
    limit: Duration,
    ranks: usize,
    body: impl Fn(&Communicator) -> Result<R> + Send + Sync + 'static,
) -> Vec<R> {
    let endpoints: Vec<_> = match Endpoint::local_job(ranks) {
        Ok(endpoints) => endpoints.into_iter().map(Arc::new).collect(),
        Err(error) => panic!("cannot start {ranks} ranks: {error}"),
    };
    let body = Arc::new(body);
    let (report, reports) = mpsc::channel();
    // Not scoped threads: the test must be able to fail while a rank is stuck in its own code.
    for (rank, endpoint) in endpoints.iter().cloned().enumerate() {
        let (body, report) = (Arc::clone(&body), report.clone());
        thread_builder(&format!("rank {rank}"), STACK_BYTES)
            .spawn(move || drop(report.send((rank, run_rank(endpoint, &*body)))))
            .expect("cannot start a thread for each rank");
    }

    let mut results: Vec<_> = endpoints.iter().map(|_| None).collect();
    let (started, mut hang_report) = (Instant::now(), String::new());
    let mut cause = loop {
        if results.iter().all(Option::is_some) {
            return results.into_iter().flatten().collect();
        }
        match reports.recv_timeout(limit.saturating_sub(started.elapsed())) {
            Ok((rank, Ok(result))) => results[rank] = Some(result),
            Ok((_, Err(failure))) => break failure,
            Err(_) => {
                let late: Vec<_> = (0..ranks).filter(|&rank| results[rank].is_none()).collect();
                let stuck: Vec<_> = late.iter().map(|&rank| &*endpoints[rank]).collect();
                hang_report = format!("\n{}", Endpoint::hang_report(&stuck));
                let text = format!(
                    "ranks {late:?} had not returned after {limit:?}: they are in a deadlock, or \
                     need a longer limit from `run_within`"
                );
                break Failure { at: Instant::now(), text };
            }
        }
    };

    for endpoint in endpoints.iter().cloned() {
        // On a thread, because a rank that is stuck in a custom reduction keeps its endpoint locked.
        // The thread holds a sender so that the loop below waits for it.
        let (text, report) = (cause.text.clone(), report.clone());
        std::thread::spawn(move || {
            endpoint.abandon(&text);
            drop((endpoint, report));
        });
    }
    drop(report);
    let stopped = Instant::now();
    while let Ok((_, outcome)) = reports.recv_timeout(WIND_DOWN.saturating_sub(stopped.elapsed())) {
        if let Err(failure) = outcome
            && failure.at < cause.at
        {
            cause = failure;
        }
    }
    panic!("{}{}", cause.text, hang_report.trim_end())
}

struct Failure {
    at: Instant,
    text: String,
}

thread_local! {
    static ABANDONED_AT: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Records now as the time of this thread's failure. A scope or a window that abandons the job
/// makes its peers fail before the panic or the error that caused it has left the rank's body.
pub(crate) fn note_abandonment() {
    ABANDONED_AT.set(ABANDONED_AT.get().or(Some(Instant::now())));
}

fn run_rank<R>(
    endpoint: Arc<Endpoint>,
    body: &impl Fn(&Communicator) -> Result<R>,
) -> Result<R, Failure> {
    let rank = endpoint.rank();
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
        let world = Communicator::world(endpoint)?;
        let result = body(&world)?;
        world.finish()?;
        Result::<R>::Ok(result)
    }));
    let text = match outcome {
        Ok(Ok(result)) => return Ok(result),
        Ok(Err(error)) => format!("rank {rank} failed: {error}"),
        Err(payload) => format!("rank {rank} panicked: {}", panic_text(&*payload)),
    };
    Err(Failure { at: ABANDONED_AT.get().unwrap_or_else(Instant::now), text })
}

fn panic_text(payload: &(dyn Any + Send)) -> &str {
    let owned = payload.downcast_ref::<String>().map(String::as_str);
    owned.or(payload.downcast_ref::<&str>().copied()).unwrap_or("(not a text)")
}
