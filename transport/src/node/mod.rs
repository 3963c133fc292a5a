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

/// The local end of any number of connections. A clone refers to the same node.
///
/// Dropping the last clone stops listening, and drops the peers that were not yet accepted. Other
/// peers stay connected. The last drop among a node and its peers waits until the connections have
/// closed.
#[derive(Clone)]
pub struct Node {
    /// None if it only connects.
    port: Option<Arc<Port>>,
    endpoint: Arc<Endpoint>,
    secret: Secret,
}

impl Node {
    /// Returns a builder for a node. Finish it with [`Builder::listen`] or [`Builder::node`].
    pub fn builder() -> Builder {
        Builder::new()
    }

    /// The address at which this node listens, or `None` if it only connects. If you asked for port
    /// 0, this has the port that the system chose.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.port.as_ref().map(|port| port.addresses[0])
    }

    /// Counts of this node's messages and other work so far.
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
