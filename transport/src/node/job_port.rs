//! A node on the endpoint of a job's rank, by which ranks of other jobs connect to it.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use super::{Node, Operation, Peer};
use crate::base::{Error, Result};
use crate::connect::{ForeignRank, Process, Secret, interfaces, random};
use crate::endpoint::Endpoint;

const PREFIX: &str = "ringbell:";
const SECRET_BYTES: usize = 16;

/// A rank's port, which listens until it is dropped.
pub struct JobPort {
    node: Node,
    name: String,
}

fn node(endpoint: &Arc<Endpoint>, password: &str) -> Result<Node> {
    endpoint.open_to_others()?;
    Ok(Node { port: None, endpoint: endpoint.clone(), secret: Secret::from_password(password) })
}

fn joined(addresses: impl Iterator<Item = SocketAddr>) -> String {
    Vec::from_iter(addresses.map(|address| address.to_string())).join(",")
}

/// The secret and the addresses. A name that was read from a file may have spaces around it.
fn parse(name: &str) -> Option<(&str, &str)> {
    let name = name.trim_matches(|letter: char| letter.is_whitespace() || letter == '\u{feff}');
    let (password, addresses) = name.strip_prefix(PREFIX)?.split_once('@')?;
    addresses.split(',').all(|it| it.parse::<SocketAddr>().is_ok()).then_some((password, addresses))
}

impl JobPort {
    /// Listens on the interfaces that lead to other machines, or else on loopback, with a new secret.
    pub fn open(endpoint: &Arc<Endpoint>) -> Result<Self> {
        let wanted = endpoint.settings().interface.as_deref();
        let hosts = match interfaces::usable(wanted) {
            Err(cause) if wanted.is_some() => return Err(Error::Setting(cause)),
            Ok(all) if endpoint.progress.links.may_leave_machine() => {
                all.into_iter().map(|(_, address)| address).collect()
            }
            _ => vec![Ipv4Addr::LOCALHOST.into()],
        };
        let password = random::<SECRET_BYTES>().map(hex::encode);
        let password =
            password.map_err(|error| Error::Resource(format!("no random numbers: {error}")))?;
        let wanted = joined(hosts.into_iter().map(|host| (host, 0).into()));
        let node = node(endpoint, &password)?.listen(&wanted).wait()?;
        let addresses = joined(node.port.iter().flat_map(|port| port.addresses.iter().copied()));
        Ok(Self { node, name: format!("{PREFIX}{password}@{addresses}") })
    }

    /// Its secret and its addresses, in fewer than 1,000 printable characters.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether [`Self::connect`] would take this text for its name.
    pub fn is_named(&self, name: &str) -> bool {
        parse(name) == parse(&self.name)
    }

    /// Stops listening now. Another thread's `accept` fails, and so do the peers that wait for one.
    pub fn close(&self) {
        self.node.port.iter().for_each(|port| port.close());
    }

    /// As [`Node::accept`].
    pub fn accept(&self) -> Operation<Peer> {
        self.node.accept()
    }

    /// How long a client waits to be accepted, unless it says otherwise.
    pub fn usual_timeout(endpoint: &Endpoint) -> Duration {
        endpoint.settings().launch.start_timeout()
    }

    /// As [`Node::connect`], to the port with this name.
    pub fn connect(endpoint: &Arc<Endpoint>, name: &str) -> Operation<Peer> {
        let start = || {
            let (password, addresses) = parse(name).ok_or_else(|| {
                Error::Connection(format!(
                    "that is not the name of a port: pass the whole name, which begins with \
                     {PREFIX:?}"
                ))
            })?;
            Ok::<_, Error>(node(endpoint, password)?.connect(addresses))
        };
        start().unwrap_or_else(|error| Operation::done(Err(error.into())))
    }
}

#[doc(hidden)]
impl Peer {
    /// Makes the peer of a [`JobPort`] known as that rank. The result then keeps the connection open.
    pub fn into_rank(self, process: Process, serial: u64) -> Result<Arc<ForeignRank>> {
        let endpoint = self.endpoint();
        let rank = endpoint.with(|worker| {
            worker.engine.check(0, endpoint.rank())?;
            let control = worker.engine.control().expect("the engine is open, and has a peer");
            Ok::<_, Error>(control.adopt(self.lease().clone(), process, serial))
        })?;
        self.leave_open();
        Ok(rank)
    }

    /// A handle for messages outside any communicator. It does not keep the connection open.
    pub fn of_rank(endpoint: &Arc<Endpoint>, rank: &ForeignRank) -> Self {
        let peer = Self::new(endpoint.clone(), rank.lease.clone());
        peer.leave_open();
        peer
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_read_as_people_save_it() {
        let parts = Some(("0a", "192.0.2.7:40,[2001:db8::7]:41"));
        assert_eq!(parse("\u{feff} ringbell:0a@192.0.2.7:40,[2001:db8::7]:41\r\n"), parts);
        for wrong in ["", "0a@192.0.2.7:40", "ringbell:0a", "ringbell:0a@", "ringbell:0a@node0:40"]
        {
            assert_eq!(parse(wrong), None, "{wrong}");
        }
    }
}
