//! A run that the engine drives in the background: a non-blocking or persistent collective.

use super::{Route, Run};
use crate::{Error, Result, agreement::Agreement, digest::Digest, enter, history::History};
use ringbell_transport::{self as transport, Endpoint, Request, Task, Worker};
use std::sync::{Arc, Mutex, Weak};

const MAX_IDLE_JOBS: usize = 16;

/// Where finished jobs wait, with their buffers, to be used again.
#[derive(Default)]
#[expect(clippy::vec_box, reason = "the engine takes and returns boxes")]
pub(crate) struct Pool(Mutex<Vec<Box<Job>>>);

impl Pool {
    pub fn take(&self) -> Option<Box<Job>> {
        enter(&self.0).pop()
    }

    fn put(&self, job: Box<Job>) {
        let mut idle = enter(&self.0);
        if idle.len() < MAX_IDLE_JOBS {
            idle.push(job);
        }
    }
}

pub(crate) struct Job {
    pub run: Run,
    pub tag: i32,
    pub digest: Digest,
    /// In check mode, comes before the run.
    pub agreement: Option<Box<Agreement>>,
    history: Arc<History>,
    pool: Weak<Pool>,
    persistent: bool,
}

impl Job {
    pub fn new(history: &Arc<History>, pool: &Arc<Pool>) -> Box<Job> {
        Box::new(Job {
            run: Run::default(),
            tag: 0,
            agreement: None,
            digest: Digest::NONE,
            history: history.clone(),
            pool: Arc::downgrade(pool),
            persistent: false,
        })
    }

    /// # Safety
    /// The bound buffers must be valid, and left alone, until the request is done.
    pub unsafe fn spawn(mut self: Box<Self>, endpoint: &Endpoint) -> Request {
        // SAFETY: the caller's promise.
        unsafe { self.begin() };
        endpoint.lock().spawn(self)
    }

    /// # Safety
    /// The bound buffers must be valid, and left alone, until `advance` gives a result.
    pub unsafe fn begin(&mut self) {
        if let Some(agreement) = &mut self.agreement {
            agreement.begin();
        }
        // SAFETY: the caller's promise.
        unsafe { self.run.begin() };
    }
}

impl Task for Job {
    fn advance(&mut self, worker: &mut Worker) -> Option<transport::Result<()>> {
        let route = Route { history: &self.history, tag: self.tag, digest: self.digest };
        let mut result = Ok(());
        if let Some(agreement) = &mut self.agreement {
            result = agreement.advance(worker, route)?;
        }
        if result.is_ok() {
            // SAFETY: `spawn` began the run.
            result = unsafe { self.run.advance(worker, route)? };
        }
        Some(result.map_err(Error::into_transport))
    }

    fn name(&self) -> Option<&'static str> {
        Some(self.run.name)
    }

    fn retire(mut self: Box<Self>) {
        if !self.persistent {
            self.run.release();
        }
        if let Some(pool) = self.pool.upgrade() {
            pool.put(self);
        }
    }
}

/// A collective that was checked and planned once, to be started many times.
pub struct Persistent {
    /// Holds the job, except while it runs.
    pool: Arc<Pool>,
    endpoint: Arc<Endpoint>,
}

impl Persistent {
    pub(crate) fn new(mut job: Box<Job>, endpoint: &Arc<Endpoint>) -> Persistent {
        let pool = Arc::<Pool>::default();
        (job.pool, job.persistent) = (Arc::downgrade(&pool), true);
        pool.put(job);
        Persistent { pool, endpoint: endpoint.clone() }
    }

    /// # Safety
    /// The call's buffers must be valid, and left alone, until the request is done.
    pub unsafe fn start(&self) -> Result<Request> {
        let job = self.pool.take().ok_or(Error::Busy)?;
        // SAFETY: the caller's promise.
        Ok(unsafe { job.spawn(&self.endpoint) })
    }
}
