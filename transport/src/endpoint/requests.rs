//! Single steps on requests and tasks, for callers that hold no [`Worker`].

use crate::base::Result;
use crate::endpoint::Endpoint;
use crate::memory::{MemoryHandle, SharedMemory};
use crate::protocol::{Request, Task, Worker};

#[doc(hidden)]
impl Endpoint {
    /// Runs `steps` while no task, wait condition or other thread uses this endpoint. They must not
    /// block, and calling the endpoint from them panics.
    #[inline(always)]
    pub fn with<T>(&self, steps: impl FnOnce(&mut Worker) -> T) -> T {
        steps(&mut self.engine.lock())
    }

    /// See [`Worker::spawn`].
    pub fn spawn(&self, task: Box<dyn Task>) -> Request {
        self.with(|worker| worker.spawn(task))
    }

    /// See [`Worker::cancel`].
    pub fn cancel(&self, request: &Request) -> bool {
        self.with(|worker| worker.cancel(request))
    }

    /// See [`Worker::detach`].
    pub fn detach(&self, request: Request, owner: Option<Box<dyn Send>>) {
        self.with(|worker| worker.detach(request, owner))
    }

    /// Returns once the connection to a peer is open. Messages do not need this, remote access does.
    pub fn await_connection(&self, peer: usize) -> Result<()> {
        self.wait_until(|worker| match worker.is_connected(peer) {
            Ok(false) => None,
            result => Some(result.map(drop)),
        })
    }

    /// Maps memory that a peer on this machine got from [`Endpoint::allocate_shared`].
    pub fn map(&self, peer: usize, memory: MemoryHandle) -> Result<SharedMemory> {
        self.await_connection(peer)?;
        self.with(|worker| worker.map(peer, memory))
    }
}
