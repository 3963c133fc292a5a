//! Addresses, and the ids by which an endpoint knows its peers.

use std::io;
use std::net::SocketAddr;
use std::os::linux::net::SocketAddrExt;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use slab::Slab;

use super::ForeignRank;
use crate::base::{host_name, lock};

/// Random, and new for each endpoint. So a process that replaces another is never taken for it.
pub(super) type Name = [u8; 16];

/// The sockets at which an endpoint listens.
#[derive(Clone, Debug, Default, bincode::Encode, bincode::Decode)]
pub(crate) struct Contact {
    pub(super) name: Name,
    /// Empty if the endpoint listens only inside its machine.
    pub(super) addresses: Vec<SocketAddr>,
}

impl Contact {
    /// An abstract Unix socket, so that it disappears with its process.
    pub(super) fn local_address(&self) -> io::Result<std::os::unix::net::SocketAddr> {
        let name = format!("ringbell-{}", hex::encode(self.name));
        std::os::unix::net::SocketAddr::from_abstract_name(name)
    }

    /// At least one address of the endpoint's machine. They follow from its name, and so are unlikely
    /// to be in use. The port is below those that the kernel hands out.
    pub(crate) fn spare_addresses(&self) -> Vec<SocketAddr> {
        let [a, b, c, d, ..] = self.name;
        let port = 0x4000 | u16::from_le_bytes([c, d]) >> 2;
        let outer = self.addresses.iter().map(SocketAddr::ip).filter(|ip| !ip.is_loopback());
        let outer = Vec::from_iter(outer.map(|ip| SocketAddr::new(ip, port)));
        if outer.is_empty() { vec![([127, a, b, 1], port).into()] } else { outer }
    }

    /// Whether the endpoint listens in our own kernel and network namespace. It never waits.
    pub(crate) fn is_local(&self) -> bool {
        use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
        let connect = |name| {
            let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
            let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
            net::connect(socket, &SocketAddrUnix::new_abstract_name(name)?)
        };
        let Ok(address) = self.local_address() else { return false };
        matches!(
            address.as_abstract_name().map(connect),
            Some(Ok(()) | Err(rustix::io::Errno::AGAIN))
        )
    }
}

/// Where an endpoint runs. Only the equality of these numbers means anything.
#[derive(Clone, Copy, Debug, Default, bincode::Encode, bincode::Decode)]
pub(crate) struct Location {
    /// Equal for endpoints that reach each other's abstract sockets.
    pub(crate) host: u64,
    /// Equal for endpoints that use the link for inside a machine. Tests split one host into several.
    pub(crate) machine: u64,
}

/// Identifies the kernel and the network namespace, which bound the reach of abstract sockets.
/// Machines restored from one snapshot have the same, and differ only in their names.
pub(crate) fn kernel_id() -> String {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let network = std::fs::read_link("/proc/thread-self/ns/net").unwrap_or_default();
    format!("{}{}", boot.trim(), network.display())
}

/// The *members*: peers that have agreed on their ids beforehand, such as the ranks of a job. The
/// endpoint itself is one of them.
pub(crate) trait Directory: Send + Sync {
    fn location(&self, member: usize) -> Location;
    fn host_name(&self, member: usize) -> String;
    /// Called on first use, and may wait for a launcher.
    fn contact(&self, member: usize) -> Result<Contact, String>;
}

/// For an endpoint that is its own only member.
pub(crate) struct Alone;

impl Directory for Alone {
    fn location(&self, _: usize) -> Location {
        Location::default()
    }

    fn host_name(&self, _: usize) -> String {
        host_name()
    }

    fn contact(&self, _: usize) -> Result<Contact, String> {
        Ok(Contact::default())
    }
}

/// Gives each peer an id. Members have the first, from 0, for good. Any other peer has a [`Lease`].
pub(crate) struct AddressBook {
    pub(crate) own_id: usize,
    pub(crate) members: usize,
    /// Random, and equal for the ranks of a job. A job's other peers are ranks too.
    pub(crate) job: Option<u64>,
    directory: Box<dyn Directory>,
    others: Mutex<Slab<Other>>,
}

/// A peer that is not a member.
struct Other {
    address: String,
    rank: Weak<ForeignRank>,
}

/// The id of a peer that is not a member. Once this is dropped, the id may serve another peer, so
/// that no table grows with the number of past peers.
pub(crate) struct Lease {
    pub(crate) id: usize,
    /// The name of its link, once that is open.
    pub(crate) link: OnceLock<&'static str>,
    book: Arc<AddressBook>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        lock(&self.book.others).remove(self.id - self.book.members);
    }
}

impl AddressBook {
    pub(crate) fn new(own_id: usize, members: usize, directory: impl Directory + 'static) -> Self {
        Self {
            own_id,
            members,
            job: None,
            directory: Box::new(directory),
            others: Mutex::default(),
        }
    }

    pub(crate) fn of_job(self, job: u64) -> Self {
        Self { job: Some(job), ..self }
    }

    /// Has the peer known by its rank from now on, in errors too.
    pub(super) fn name(&self, rank: &Arc<ForeignRank>) {
        let other = &mut lock(&self.others)[rank.peer() - self.members];
        other.address = format!("rank {} of another job, at {}", rank.process.rank, other.address);
        other.rank = Arc::downgrade(rank);
    }

    pub(crate) fn foreign_rank(&self, peer: usize) -> Option<Arc<ForeignRank>> {
        let other = peer.checked_sub(self.members)?;
        lock(&self.others).get(other)?.rank.upgrade()
    }

    pub(crate) fn foreign_ranks(&self) -> Vec<Arc<ForeignRank>> {
        lock(&self.others).iter().filter_map(|(_, other)| other.rank.upgrade()).collect()
    }

    #[inline]
    pub(crate) fn is_member(&self, peer: usize) -> bool {
        peer < self.members
    }

    /// None if there are `most` leases already.
    pub(super) fn lease(self: &Arc<Self>, address: String, most: usize) -> Option<Arc<Lease>> {
        let mut others = lock(&self.others);
        let other = Other { address, rank: Weak::new() };
        let id = (others.len() < most).then(|| self.members + others.insert(other))?;
        Some(Arc::new(Lease { id, link: OnceLock::new(), book: self.clone() }))
    }

    /// Known only of members.
    pub(crate) fn location(&self, peer: usize) -> Location {
        if self.is_member(peer) { self.directory.location(peer) } else { Location::default() }
    }

    /// Of a peer that is not a member, with its port.
    pub(crate) fn host_name(&self, peer: usize) -> String {
        match peer.checked_sub(self.members) {
            None => self.directory.host_name(peer),
            Some(other) => lock(&self.others).get(other).map_or("unknown", |it| &it.address).into(),
        }
    }

    pub(crate) fn contact(&self, member: usize) -> Result<Contact, String> {
        self.directory.contact(member)
    }
}
