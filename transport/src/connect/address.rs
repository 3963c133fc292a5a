//! Addresses, and the ids by which an endpoint knows its peers.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::net::SocketAddr;
use std::os::linux::net::SocketAddrExt;
use std::sync::Mutex;

use super::codec;
use crate::base::{Error, host_name, lock};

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

/// All that is needed, beside the secret, to connect to an endpoint.
#[derive(Clone, Debug, bincode::Encode, bincode::Decode)]
pub struct Address {
    pub(super) contact: Contact,
    pub(crate) location: Location,
    host_name: String,
}

impl Address {
    /// Of an endpoint of this process.
    pub(crate) fn here(contact: Contact) -> Self {
        let (host_name, mut hasher) = (host_name(), DefaultHasher::new());
        (&host_name, kernel_id()).hash(&mut hasher);
        let host = hasher.finish();
        Self { contact, location: Location { host, machine: host }, host_name }
    }

    pub(crate) fn is_same_endpoint(&self, other: &Self) -> bool {
        self.contact.name == other.contact.name
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&hex::encode(codec::encode(self).map_err(|_| std::fmt::Error)?))
    }
}

impl std::str::FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let address = hex::decode(text.trim()).ok().and_then(|bytes| codec::decode(&bytes).ok());
        address.ok_or_else(|| {
            Error::Setting(format!("{text:?} is no address: pass one as its endpoint printed it"))
        })
    }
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
impl Directory for Address {
    fn location(&self, _: usize) -> Location {
        self.location
    }

    fn host_name(&self, _: usize) -> String {
        self.host_name.clone()
    }

    fn contact(&self, _: usize) -> Result<Contact, String> {
        Ok(self.contact.clone())
    }
}

/// The peers that are not members, while they are connecting or connected.
#[derive(Default)]
struct Others {
    count: usize,
    addresses: HashMap<usize, Address>,
    ids: HashMap<Name, usize>,
}

/// Gives each peer an id, which is never reused. Members have the first, from 0.
pub(crate) struct AddressBook {
    pub(crate) own_id: usize,
    pub(crate) members: usize,
    directory: Box<dyn Directory>,
    others: Mutex<Others>,
}

impl AddressBook {
    pub(crate) fn new(own_id: usize, members: usize, directory: impl Directory + 'static) -> Self {
        Self { own_id, members, directory: Box::new(directory), others: Mutex::default() }
    }

    #[inline]
    pub(crate) fn is_member(&self, peer: usize) -> bool {
        peer < self.members
    }

    /// One more than the highest id so far.
    pub(crate) fn len(&self) -> usize {
        self.members + lock(&self.others).count
    }

    /// The id of the peer at this address, which is a new one unless that peer is in the book.
    pub(crate) fn add(&self, address: &Address) -> usize {
        let Others { count, addresses, ids } = &mut *lock(&self.others);
        *ids.entry(address.contact.name).or_insert_with(|| {
            addresses.insert(self.members + *count, address.clone());
            *count += 1;
            self.members + *count - 1
        })
    }

    /// Removes a peer that is not a member. If it connects again, it gets a new id.
    pub(crate) fn forget(&self, peer: usize) {
        let others = &mut *lock(&self.others);
        if let Some(address) = others.addresses.remove(&peer) {
            others.ids.remove(&address.contact.name);
        }
    }

    /// None for a peer that has been forgotten.
    fn look_up<T>(&self, peer: usize, ask: impl FnOnce(&dyn Directory) -> T) -> Option<T> {
        match self.is_member(peer) {
            true => Some(ask(&*self.directory)),
            false => lock(&self.others).addresses.get(&peer).map(|address| ask(address)),
        }
    }

    pub(super) fn knows(&self, peer: usize) -> bool {
        self.look_up(peer, |_| ()).is_some()
    }

    pub(crate) fn location(&self, peer: usize) -> Location {
        self.look_up(peer, |it| it.location(peer)).unwrap_or_default()
    }

    pub(crate) fn host_name(&self, peer: usize) -> String {
        self.look_up(peer, |it| it.host_name(peer)).unwrap_or_else(|| "unknown".into())
    }

    pub(crate) fn contact(&self, peer: usize) -> Result<Contact, String> {
        self.look_up(peer, |it| it.contact(peer)).unwrap_or_else(|| Err("it has gone".into()))
    }
}
