//! Endpoints outside a job, and connecting by address.

use std::net::IpAddr;
use std::sync::Arc;

use super::Endpoint;
use crate::base::{Error, Result, Settings};
use crate::connect::{Address, AddressBook, Control, Listener, Secret};
use crate::link::{LinkCosts, LinkPlan, Links};
use crate::os::can_bias;

#[doc(hidden)]
impl Endpoint {
    /// Makes an endpoint that belongs to no job. Peers that know `secret` can connect to it from
    /// this machine, and at a free port of each of `interfaces`. Its own id is 0. A peer that
    /// connects gets the next unused id, which shows as the source of its messages.
    pub fn listen(secret: &str, interfaces: &[IpAddr]) -> Result<Self> {
        Self::listen_with(crate::base::Builder::new().settings()?, secret, interfaces)
    }

    pub(crate) fn listen_with(
        settings: Settings,
        secret: &str,
        interfaces: &[IpAddr],
    ) -> Result<Self> {
        can_bias();
        let cannot_listen = |error| Error::Resource(format!("cannot listen for peers: {error}"));
        let mut listener = Listener::bind().map_err(cannot_listen)?;
        interfaces.iter().try_for_each(|&it| listener.bind_to(it)).map_err(cannot_listen)?;
        let address = Address::here(listener.contact.clone());
        let plan = LinkPlan::open_ended(&settings, address.location.machine)?;
        let links = Arc::new(Links::new(settings, plan).map_err(Error::Resource)?);
        let (book, secret) =
            (Arc::new(AddressBook::new(0, 1, address.clone())), Secret::from_password(secret));
        let control = Control::start(listener, secret, links.clone(), book.clone(), None);
        let mut endpoint =
            Self::new(links, book, Some(control.map_err(cannot_listen)?), false, None);
        endpoint.address = Some(address);
        endpoint.with_progress_thread()
    }

    /// What a peer passes to [`Self::connect`]. None for a rank of a job.
    pub fn address(&self) -> Option<&Address> {
        self.address.as_ref()
    }

    /// Starts to connect, and returns the peer's id at once. Sends to it queue until the connection
    /// is open, and fail if it cannot be opened.
    pub fn connect(&self, address: &Address) -> Result<usize> {
        match &self.address {
            Some(own) if own.is_same_endpoint(address) => Ok(self.rank),
            Some(_) => self.with(|worker| worker.engine.connect_to(address)),
            None => Err(Error::Setting("a rank of a job cannot connect by address".into())),
        }
    }

    /// Returns once the connection to a peer is open. Messages do not need this, remote access does.
    pub fn await_connection(&self, peer: usize) -> Result<()> {
        self.wait_until(|worker| {
            worker.is_connected(peer).map(|open| open.then_some(())).transpose()
        })
    }

    /// Equal for peers that share memory.
    pub fn machine_of(&self, peer: usize) -> usize {
        self.book.location(peer).machine as usize
    }

    /// The name of the link to a peer.
    pub fn link_to(&self, peer: usize) -> &'static str {
        self.progress.links.kind(self.book.location(peer).machine).name()
    }

    /// What messages cost inside a machine, and between machines. Equal on all ranks of a job.
    #[inline]
    pub fn link_costs(&self) -> [&'static LinkCosts; 2] {
        self.progress.links.costs()
    }
}
