//! Connections: a [`Node`] listens and connects, and each connection is a [`Peer`].

mod access;
mod buffer;
mod close;
mod job_port;
mod message;
mod open;
mod operation;
mod peer;
mod region;
mod selection;
#[cfg(feature = "tokio")]
mod stream;
#[cfg(test)]
mod tests;

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

pub use buffer::Buffer;
pub use job_port::JobPort;
pub use operation::{Failed, Operation};
pub use peer::Peer;
pub use region::{Access, Region};
pub use selection::Selection;
#[cfg(feature = "tokio")]
pub use stream::Stream;

use crate::base::{Builder, Counters};
use crate::connect::Secret;
use crate::endpoint::Endpoint;
use open::Port;

/// One side of any number of connections. A clone is the same node.
///
/// Dropping the last clone stops the listening, and drops the peers that were not accepted. The
/// others go on. Whichever of a node and its peers is dropped last waits until they have closed.
#[derive(Clone)]
pub struct Node {
    /// None if it only connects.
    port: Option<Arc<Port>>,
    endpoint: Arc<Endpoint>,
    secret: Secret,
}

impl Node {
    /// Begins a node, which [`Builder::listen`] or [`Builder::node`] then makes.
    pub fn builder() -> Builder {
        Builder::new()
    }

    /// Where this node listens, with the port that the system chose if it was asked for port 0.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.port.as_ref().map(|port| port.addresses[0])
    }

    /// What this node has done so far.
    pub fn counters(&self) -> Counters {
        self.endpoint.counters()
    }
}

/// Leaves out the secret.
impl fmt::Debug for Node {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Node").field("local_addr", &self.local_addr()).finish_non_exhaustive()
    }
}
