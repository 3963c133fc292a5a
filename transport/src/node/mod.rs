//! Connections: a [`Node`] listens and connects, and each connection is a [`Peer`].

mod message;
mod operation;
mod peer;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use operation::{Failed, Operation};
pub use peer::Peer;

use crate::endpoint::Endpoint;

/// One side of any number of connections. A clone is the same node.
#[derive(Clone)]
pub struct Node {
    endpoint: Arc<Endpoint>,
}

impl Node {
    /// What this node has done so far.
    pub fn counters(&self) -> crate::base::Counters {
        self.endpoint.counters()
    }
}
