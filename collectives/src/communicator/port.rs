//! Joining two groups through a port, be they of one job or of two.

use super::{
    Communicator,
    meeting::{Exchange, Meeting},
};
use crate::{Error, Result};
use ringbell_transport::{self as transport, Endpoint, ForeignRank, JobPort, Peer};
use std::{sync::Arc, time::Duration};

/// The longest message between the roots: the ports of a million ranks.
const LONGEST_MESSAGE: usize = (1 << 30) + 1;

/// The connections of a communicator to other jobs.
#[must_use = "drop the communicator, and then call `close`"]
pub struct Connections(Vec<Arc<ForeignRank>>, Arc<Endpoint>);

impl Connections {
    /// Returns once those that no communicator uses any more have closed.
    pub fn close(self) {
        self.1.release(self.0);
    }
}

fn port_error(error: impl Into<transport::Error>) -> Error {
    Error::Port(error.into().to_string())
}

fn send(peer: &Peer, message: Vec<u8>) -> Result<()> {
    peer.send(0, message).wait().map(drop).map_err(port_error)
}

fn receive(peer: &Peer, limit: Duration) -> transport::Result<Vec<u8>> {
    Ok(peer.recv(0, LONGEST_MESSAGE).timeout(limit).wait()?.0)
}

/// Waits for a client that still answers. Others may have died or given up while they waited.
fn next_client(port: &JobPort, wait: Duration, limit: Duration) -> Result<Exchange<'static>> {
    loop {
        let peer = port.accept().timeout(wait).wait().map_err(port_error)?;
        if send(&peer, Vec::new()).is_ok() && receive(&peer, limit).is_ok() {
            return Ok(Box::new(move |message| {
                send(&peer, message)?;
                receive(&peer, Duration::MAX).map_err(port_error)
            }));
        }
    }
}

fn server(endpoint: &Arc<Endpoint>, name: &str, limit: Duration) -> Result<Exchange<'static>> {
    let peer = JobPort::connect(endpoint, name).timeout(limit).wait().map_err(port_error)?;
    receive(&peer, limit).map_err(|error| {
        Error::Port(format!(
            "nobody accepted at the port: {error}; have its owner accept sooner, or raise \
             RINGBELL_START_TIMEOUT"
        ))
    })?;
    send(&peer, Vec::new())?;
    Ok(Box::new(move |message| {
        let theirs = receive(&peer, Duration::MAX).map_err(port_error)?;
        send(&peer, message).map(|()| theirs)
    }))
}

impl Communicator {
    /// Waits for the next group that connects to `port`, and returns the inter-communicator with
    /// it. Collective. The port and the time limit count at `root` alone, which has opened it.
    #[doc(hidden)]
    pub fn accept(
        &self,
        port: Option<&JobPort>,
        limit: Option<Duration>,
        root: usize,
    ) -> Result<Communicator> {
        self.meet_at_port(root, 0, || {
            let cause = "the root has no such port open: pass one that it has opened itself";
            next_client(
                port.ok_or(Error::Port(cause.into()))?,
                limit.unwrap_or(Duration::MAX),
                self.endpoint().settings().peer_timeout,
            )
        })
    }

    /// Waits until the port with that name accepts this group, and returns the inter-communicator.
    /// Collective. The name and the time limit count at `root` alone.
    pub fn connect(
        &self,
        name: &str,
        limit: Option<Duration>,
        root: usize,
    ) -> Result<Communicator> {
        let limit = limit.unwrap_or(JobPort::usual_timeout(self.endpoint()));
        self.meet_at_port(root, 1, || server(self.endpoint(), name, limit))
    }

    fn meet_at_port(
        &self,
        leader: usize,
        precedence: u64,
        reach: impl FnOnce() -> Result<Exchange<'static>>,
    ) -> Result<Communicator> {
        self.check_intra()?;
        let exchange = (self.rank() == leader).then(reach);
        Meeting { local: self, leader, exchange, precedence, error: Error::Port }.run()
    }

    /// The first step of disconnecting: returns once all its ranks have called it, and the messages
    /// that they had sent, also by requests that nobody waits for, have left their buffers.
    pub fn begin_to_disconnect(&self) -> Result<Connections> {
        let complete_transfers = || {
            self.endpoint()
                .wait_until(|worker| (!worker.has_transfers(self.context())).then_some(()))
        };
        complete_transfers();
        self.barrier()?;
        complete_transfers();
        Ok(Connections(self.0.foreign.clone(), self.endpoint().clone()))
    }
}
