//! Runs an access: in the calling thread, or as a task of the endpoint.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};

use ringbell_transport::{self as transport, Endpoint, ProgressGuard, Request, Task, Worker};

use crate::access::Moved;
use crate::channel::Channel;
use crate::{Error, Result};

const NAME: &str = "access to a file";

/// Where a started access leaves its result.
#[derive(Clone)]
pub struct Outcome(Arc<Slot>);

struct Slot {
    result: OnceLock<Result<Moved>>,
    is_reported: AtomicBool,
    /// The file's, where an error goes that nobody has asked for.
    unreported: Arc<OnceLock<Error>>,
}

impl Drop for Slot {
    fn drop(&mut self) {
        if let (Some(Err(error)), false) = (self.result.take(), *self.is_reported.get_mut()) {
            self.unreported.get_or_init(|| error);
        }
    }
}

impl Outcome {
    pub(crate) fn new(unreported: Arc<OnceLock<Error>>, is_reported: bool) -> Outcome {
        Outcome(Arc::new(Slot {
            result: OnceLock::new(),
            is_reported: is_reported.into(),
            unreported,
        }))
    }

    pub(crate) fn set(&self, result: Result<Moved>) {
        self.0.result.get_or_init(|| result);
    }

    /// The bytes of the buffer that have moved. Panics unless the access's request has succeeded.
    pub fn get(&self) -> Result<usize> {
        self.0.is_reported.store(true, Relaxed);
        self.0.result.get().expect("the access has ended").clone().map(|moved| moved.buffer)
    }
}

pub(crate) struct Driver {
    channel: Channel,
    access: Pin<Box<dyn Future<Output = Result<Moved>> + Send>>,
}

impl Driver {
    /// `access` awaits nothing but `channel`.
    pub fn new(
        channel: Channel,
        access: impl Future<Output = Result<Moved>> + Send + 'static,
    ) -> Driver {
        Driver { channel, access: Box::pin(access) }
    }

    /// Runs the access up to its next wait, unless its last has failed.
    fn resume(&mut self, waited: transport::Result<()>) -> Poll<Result<Moved>> {
        waited.map_err(|error| Error::Communication(error.into()))?;
        let poll = || self.access.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        // Unwinding would free buffers that messages still use.
        catch_unwind(AssertUnwindSafe(poll)).unwrap_or_else(|_| std::process::abort())
    }

    /// Makes the system calls outside the endpoint's lock, so other threads go on meanwhile.
    pub fn run(mut self, endpoint: &Endpoint) -> Result<Moved> {
        let _span = endpoint.span(|| NAME);
        let mut waited = Ok(());
        loop {
            if let Poll::Ready(result) = self.resume(waited) {
                return result;
            }
            waited = endpoint.wait_until(|worker| {
                worker.name_wait(|| NAME);
                self.channel.advance(worker)
            });
        }
    }

    /// The progress thread works on the access while the program computes. `token` is dropped at the end.
    pub fn spawn(self, endpoint: &Endpoint, outcome: Outcome, token: Arc<()>) -> Request {
        // Without a thread, the access still goes on in the rank's calls.
        let _kept = (token, endpoint.keep_progressing().ok());
        endpoint.spawn(Box::new(Started { driver: self, outcome, _kept }))
    }
}

struct Started {
    driver: Driver,
    /// Dropped before the token, so that closing the file finds an unreported error.
    outcome: Outcome,
    _kept: (Arc<()>, Option<ProgressGuard>),
}

impl Task for Started {
    fn advance(&mut self, worker: &mut Worker) -> Option<transport::Result<()>> {
        loop {
            let waited = self.driver.channel.advance(worker)?;
            worker.mark_progress();
            if let Poll::Ready(result) = self.driver.resume(waited) {
                self.outcome.set(result);
                return Some(Ok(()));
            }
            if self.driver.channel.is_pausing() {
                worker.poll_again();
                return None;
            }
        }
    }

    fn name(&self) -> Option<&'static str> {
        Some(NAME)
    }
}
