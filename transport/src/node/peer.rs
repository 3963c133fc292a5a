//! The handle of one connection.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::close::begin_to_close;
use crate::connect::Lease;
use crate::endpoint::Endpoint;

/// A connection to another node. A clone is the same connection.
///
/// Dropping the last clone, and the last of its operations, [closes](Self::close) it.
#[derive(Clone)]
pub struct Peer(Arc<Handle>);

/// Dropping it takes the endpoint's lock.
struct Handle {
    endpoint: Arc<Endpoint>,
    lease: Arc<Lease>,
    /// False if a [`ForeignRank`](crate::connect::ForeignRank) decides when the connection ends.
    closes: AtomicBool,
    #[cfg_attr(not(feature = "tokio"), allow(dead_code))]
    has_stream: AtomicBool,
}

impl Drop for Handle {
    fn drop(&mut self) {
        if *self.closes.get_mut() && !self.endpoint.is_inherited() {
            begin_to_close(&self.endpoint, self.lease.clone(), true);
        }
    }
}

impl Peer {
    pub(super) fn new(endpoint: Arc<Endpoint>, lease: Arc<Lease>) -> Self {
        Self(Arc::new(Handle { endpoint, lease, closes: true.into(), has_stream: false.into() }))
    }

    /// From now on, dropping this handle leaves the connection open.
    pub(super) fn leave_open(&self) {
        self.0.closes.store(false, Relaxed);
    }

    #[inline]
    pub(super) fn endpoint(&self) -> &Arc<Endpoint> {
        &self.0.endpoint
    }

    pub(super) fn lease(&self) -> &Arc<Lease> {
        &self.0.lease
    }

    /// True the first time.
    #[cfg(feature = "tokio")]
    pub(super) fn claim_stream(&self) -> bool {
        !self.0.has_stream.swap(true, Relaxed)
    }

    /// It may serve another peer once this one has been dropped.
    #[inline]
    pub(super) fn id(&self) -> usize {
        self.0.lease.id
    }

    /// The link that this connection uses: `shm`, `verbs` or `tcp`.
    pub fn link(&self) -> &'static str {
        self.0.lease.link.get().expect("it has been opened")
    }

    /// The peer's address as `host:port`: the one that this side connected to, or the one from
    /// which the peer connected.
    pub fn address(&self) -> String {
        self.0.endpoint.book.host_name(self.id())
    }
}

impl fmt::Debug for Peer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Peer")
            .field("address", &self.address())
            .field("link", &self.link())
            .finish()
    }
}
