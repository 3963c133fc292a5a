//! Making a node, accepting and connecting. The service thread does the work: see `connect/port/`.

use std::net::SocketAddr;
use std::sync::Arc;

use super::close::discard;
use super::operation::{Outcome, Steps};
use super::{Node, Operation, Peer};
use crate::base::{Builder, Error, Result};
use crate::connect::Secret;
use crate::endpoint::Endpoint;
use crate::progress::{AT_PORT, Progress, Worker};

/// A node's listening, which ends when this is dropped. That takes the endpoint's lock.
pub(super) struct Port {
    endpoint: Arc<Endpoint>,
    origin: u64,
    /// At least one.
    pub(super) addresses: Vec<SocketAddr>,
}

impl Port {
    pub(super) fn close(&self) {
        if !self.endpoint.is_inherited() {
            self.endpoint.with(|worker| close_origin(worker, self.origin));
        }
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        self.close();
    }
}

fn close_origin(worker: &mut Worker, origin: u64) {
    worker.engine.close_origin(origin).into_iter().for_each(|lease| discard(worker, lease));
}

impl Builder {
    /// Makes a node that only connects. Fails without a secret.
    pub fn node(&self) -> Result<Node> {
        let settings = self.settings()?;
        let Some(secret) = settings.launch.secret.as_deref().filter(|it| !it.trim().is_empty())
        else {
            return Err(Error::Setting(
                "a node needs a secret, which its peers must have too: set RINGBELL_SECRET, or call \
                 `secret`"
                    .into(),
            ));
        };
        let secret = Secret::from_password(secret);
        Ok(Node { port: None, endpoint: Arc::new(Endpoint::outside_jobs(settings)?), secret })
    }

    /// Makes a node that listens at `host:port`, and can connect too. `0.0.0.0:7400` is that port
    /// of every interface, and port 0 is any free one. Fails without a secret.
    pub fn listen(&self, address: impl ToString) -> Operation<Node> {
        match self.node() {
            Ok(node) => node.listen(&address.to_string()),
            Err(error) => Operation::done(Err(error.into())),
        }
    }
}

impl Node {
    /// Waits for the next peer that has connected with the right secret. A peer can connect and
    /// send before it is accepted. Failed attempts to connect are only logged.
    pub fn accept(&self) -> Operation<Peer> {
        let cause = "this node only connects: make it with `listen` to accept peers";
        match &self.port {
            Some(port) => self.arrival(port.origin, false),
            None => Operation::done(Err(Error::Setting(cause.into()).into())),
        }
    }

    /// Opens a new connection to the node that listens at `host:port`. It fails at once if nothing
    /// listens there, and after `RINGBELL_PEER_TIMEOUT` if there is no answer.
    pub fn connect(&self, address: impl ToString) -> Operation<Peer> {
        self.arrival(self.open_origin(false, &address.to_string()), true)
    }

    pub(super) fn listen(self, address: &str) -> Operation<Node> {
        let origin = self.open_origin(true, address);
        Operation::new(&self.endpoint.clone(), Box::new(Listening { node: self, origin }))
    }

    fn open_origin(&self, listens: bool, address: &str) -> u64 {
        self.endpoint.with(|worker| worker.engine.open_origin(listens, address, self.secret))
    }

    fn arrival(&self, origin: u64, is_only: bool) -> Operation<Peer> {
        let endpoint = self.endpoint.clone();
        Operation::new(&self.endpoint, Box::new(Arrival { endpoint, origin, is_only }))
    }
}

struct Listening {
    /// It has no port, so it may be dropped under the lock.
    node: Node,
    origin: u64,
}

impl Steps<Node, ()> for Listening {
    fn advance(&mut self, worker: &mut Worker) -> Option<Outcome<Node, ()>> {
        let addresses = worker.engine.listens_at(self.origin).transpose()?;
        let (endpoint, origin) = (self.node.endpoint.clone(), self.origin);
        let port = addresses.map(|addresses| Some(Arc::new(Port { endpoint, origin, addresses })));
        Some(port.map(|port| Node { port, ..self.node.clone() }).map_err(Into::into))
    }

    fn abandon(self: Box<Self>, worker: &mut Worker, _: &Progress) -> Option<()> {
        close_origin(worker, self.origin);
        None
    }
}

/// The wait for an origin's next peer.
struct Arrival {
    endpoint: Arc<Endpoint>,
    origin: u64,
    /// The origin serves only this wait.
    is_only: bool,
}

impl Steps<Peer, ()> for Arrival {
    fn advance(&mut self, worker: &mut Worker) -> Option<Outcome<Peer, ()>> {
        worker.name_wait(|| AT_PORT);
        let lease = worker.engine.take_peer(self.origin).transpose()?;
        if self.is_only {
            close_origin(worker, self.origin);
        }
        Some(lease.map(|lease| Peer::new(self.endpoint.clone(), lease)).map_err(Into::into))
    }

    fn abandon(self: Box<Self>, worker: &mut Worker, _: &Progress) -> Option<()> {
        if self.is_only {
            close_origin(worker, self.origin);
        }
        None
    }
}
