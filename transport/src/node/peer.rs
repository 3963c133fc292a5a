//! The handle of one connection.

use std::sync::Arc;

use crate::endpoint::Endpoint;

/// A connection to another node. A clone is the same connection, and dropping the last one closes it.
#[derive(Clone)]
pub struct Peer(Arc<Handle>);

/// Keeps the peer's id from being reused. It must not be dropped under the endpoint's lock.
struct Handle {
    endpoint: Arc<Endpoint>,
    id: usize,
}

impl Peer {
    #[cfg(test)]
    pub(super) fn new(endpoint: Arc<Endpoint>, id: usize) -> Self {
        Self(Arc::new(Handle { endpoint, id }))
    }

    #[inline]
    pub(super) fn endpoint(&self) -> &Arc<Endpoint> {
        &self.0.endpoint
    }

    #[inline]
    pub(super) fn id(&self) -> usize {
        self.0.id
    }
}
