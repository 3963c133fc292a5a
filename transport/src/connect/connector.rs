//! Opening a control connection. Some of a peer's addresses may be unreachable or belong to another
//! machine, so all are tried at once. The first that passes the handshake is used for that host
//! from then on.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use tokio::net::{TcpStream, UnixStream, unix};
use tokio::task::JoinSet;

use super::address::Name;
use super::codec::{Identity, Message, Purpose};
use super::keep_alive::longest_silence;
use super::{Address, Contact, Handshake, Secret, Service, Socket};

/// A busy acceptor drops some connections. The pauses between these attempts add up to two seconds.
const HANDSHAKES: u32 = 11;
/// The first and the longest pause between attempts to connect.
const PAUSES: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(200)];

/// How many connections may try several addresses at once.
pub(super) const MOST_PROBES: usize = 4;

/// What is known of the way to a host.
pub(super) enum Route {
    Through(IpAddr),
    /// Remembered, so that the host's other members do not cost a timeout each.
    Lost(String),
}

/// Why a control connection ended without a last message.
#[derive(Clone, Debug, bincode::Encode, bincode::Decode)]
pub(crate) struct Loss {
    pub(crate) cause: String,
    /// The peer's whole host has stopped answering.
    with_host: bool,
}

/// Whether the error says that the process is no longer there.
pub(crate) fn has_left(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionRefused | ConnectionReset | UnexpectedEof)
}

fn is_silence(error: &io::Error) -> bool {
    use ErrorKind::{HostUnreachable, NetworkDown, NetworkUnreachable, TimedOut};
    matches!(error.kind(), TimedOut | HostUnreachable | NetworkUnreachable | NetworkDown)
}

pub(crate) fn explain(error: &io::Error) -> String {
    match error.raw_os_error() {
        Some(libc::EMFILE) => {
            "too many open files: each peer takes two, so raise `ulimit -n`".into()
        }
        _ => error.to_string(),
    }
}

impl Service {
    /// Connects, passes the handshake, and sends the `Hello`.
    pub(crate) async fn open_socket(
        &self,
        peer: usize,
        contact: &Contact,
        purpose: Purpose,
    ) -> io::Result<Socket> {
        let (book, own_id) = (self.book(), self.book().own_id);
        let socket = if self.host(peer) == self.host(own_id) && !self.needs(peer).socket {
            let address = contact.local_address()?.into();
            handshake(self.secret, contact.name, None, async || connect_locally(&address).await)
                .await?
        } else {
            tokio::select! {
                biased;
                cause = self.loss_of_host(peer) => return Err(io::Error::other(cause)),
                socket = self.connect_by_network(peer, contact) => socket?,
            }
        };
        let identity = match book.is_member(peer) {
            true => Identity::Member(own_id),
            false => Identity::Other(Address::here(self.contact.clone())),
        };
        socket.send(&Message::Hello(identity, purpose)).await?;
        Ok(socket)
    }

    fn host(&self, peer: usize) -> u64 {
        self.book().location(peer).host
    }

    /// Ends, with the cause, once any connection has shown that the peer's host is gone.
    async fn loss_of_host(&self, peer: usize) -> String {
        let (host, mut routes) = (self.host(peer), self.routes.subscribe());
        loop {
            if let Some(Route::Lost(cause)) = routes.borrow_and_update().get(&host) {
                return cause.clone();
            }
            let _ = routes.changed().await;
        }
    }

    async fn connect_by_network(&self, peer: usize, contact: &Contact) -> io::Result<Socket> {
        let name = contact.name;
        let (secret, timeout) = (self.secret, self.shared.links.settings.peer_timeout);
        let mut attempts = JoinSet::new();
        // The limit on descriptors allows for one socket a peer. A stopped peer keeps its permit, so
        // the wait for one is bounded.
        let is_probe = self.candidates(peer, contact).len() > 1;
        let permit = tokio::time::timeout(Duration::from_secs(1), self.probes.acquire());
        let _permit = if is_probe { Some(permit.await) } else { None };
        let candidates = self.candidates(peer, contact);
        let is_only_way = candidates.len() == 1;
        for address in candidates {
            let connect = async move || {
                let is_temporary = |error: &_| is_outage(error, is_only_way);
                let stream = retry(async || TcpStream::connect(address).await, is_temporary);
                let stream = tokio::time::timeout(longest_silence(timeout), stream).await??;
                Socket::tcp(stream, timeout)
            };
            attempts.spawn_local(async move {
                (address, handshake(secret, name, Some(address), connect).await)
            });
        }
        let mut failures = Vec::new();
        while let Some(attempt) = attempts.join_next().await {
            match attempt? {
                (address, Ok(socket)) => {
                    self.note_route(peer, Route::Through(address.ip()));
                    return Ok(socket);
                }
                (address, Err(error)) => failures.push((address, error)),
            }
        }
        let each = failures.iter().map(|(address, error)| format!("{address}: {}", explain(error)));
        let cause = format!(
            "it does not answer ({}); if its machine is up, check the firewall, or name an \
             interface that reaches it in RINGBELL_INTERFACE",
            each.collect::<Vec<_>>().join("; ")
        );
        if failures.iter().all(|(_, error)| is_silence(error)) {
            self.note_route(peer, Route::Lost(cause.clone()));
        }
        let left = failures.iter().any(|(_, error)| has_left(error));
        let kind = if left { ErrorKind::ConnectionRefused } else { ErrorKind::Other };
        Err(io::Error::new(kind, cause))
    }

    fn candidates(&self, peer: usize, contact: &Contact) -> Vec<SocketAddr> {
        let mut all = contact.addresses.clone();
        // A rule that would leave no address does not apply.
        let mut narrow = |keep: &dyn Fn(&SocketAddr) -> bool| {
            if all.iter().any(keep) {
                all.retain(keep);
            }
        };
        if let Some(Route::Through(known)) = self.routes.borrow().get(&self.host(peer)) {
            narrow(&|address| address.ip() == *known);
        }
        // An address that every machine has, such as that of a Docker bridge, leads back here.
        narrow(&|address| self.contact.addresses.iter().all(|own| own.ip() != address.ip()));
        all
    }

    /// Only for members: other peers come and go, and a host that was lost may be back.
    fn note_route(&self, peer: usize, route: Route) {
        let (host, lost) = (self.host(peer), matches!(route, Route::Lost(_)));
        if self.book().is_member(peer) {
            self.routes.send_if_modified(|routes| {
                routes.insert(host, route);
                lost
            });
        }
    }

    /// Gives up connecting to the peer's host, if that is gone too.
    pub(crate) fn note_loss(&self, peer: usize, loss: &Loss) {
        if loss.with_host {
            self.note_route(peer, Route::Lost(loss.cause.clone()));
        }
    }

    /// Interprets the error with which a control connection ended.
    pub(crate) fn loss(&self, peer: usize, error: &io::Error) -> Loss {
        let with_host = is_silence(error);
        let cause = if with_host {
            let seconds = self.shared.links.settings.peer_timeout.as_secs();
            format!(
                "its machine, or the network to it, is down: {error}, with RINGBELL_PEER_TIMEOUT \
                 at {seconds} s"
            )
        } else if has_left(error) {
            "it failed, or exited without finishing".into()
        } else {
            explain(error)
        };
        let loss = Loss { cause, with_host };
        self.note_loss(peer, &loss);
        loss
    }
}

/// The kernel reports a short outage at once or after three seconds. One of several addresses may
/// simply be of a network that this machine is not on.
fn is_outage(error: &io::Error, is_only_way: bool) -> bool {
    error.kind() == ErrorKind::HostUnreachable || is_only_way && is_silence(error)
}

/// Connections to a stopped process can fill its listen queue, and no event tells when there is room again.
async fn connect_locally(address: &unix::SocketAddr) -> io::Result<Socket> {
    let is_full = |error: &io::Error| error.kind() == ErrorKind::WouldBlock;
    retry(async || UnixStream::connect_addr(address).await, is_full).await.map(Socket::unix)
}

/// Tries again after each error that `is_temporary` accepts.
async fn retry<T>(
    attempt: impl AsyncFn() -> io::Result<T>,
    is_temporary: impl Fn(&io::Error) -> bool,
) -> io::Result<T> {
    let mut pause = PAUSES[0];
    loop {
        match attempt().await {
            Err(error) if is_temporary(&error) => tokio::time::sleep(pause).await,
            outcome => return outcome,
        }
        pause = (2 * pause).min(PAUSES[1]);
    }
}

async fn handshake(
    secret: Secret,
    name: Name,
    address: Option<SocketAddr>,
    connect: impl AsyncFn() -> io::Result<Socket>,
) -> io::Result<Socket> {
    let mut attempts = 0;
    loop {
        let mut socket = connect().await?;
        attempts += 1;
        match Handshake::with_endpoint(secret, name, address).initiate(&mut socket).await {
            Err(error) if has_left(&error) && attempts < HANDSHAKES => {
                tokio::time::sleep(Duration::from_millis(1 << attempts)).await;
            }
            outcome => return outcome.map(|()| socket),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net;

    use super::*;
    use crate::connect::handshake::random;

    #[tokio::test]
    async fn an_outage_is_outlasted_but_not_a_refusal_or_one_of_several_dead_ends() {
        use ErrorKind::{ConnectionRefused, HostUnreachable, NetworkUnreachable};
        for (errors, is_only_way, expected) in [
            ([HostUnreachable, NetworkUnreachable], true, Ok(())),
            ([HostUnreachable, NetworkUnreachable], false, Err(NetworkUnreachable)),
            ([NetworkUnreachable, ConnectionRefused], true, Err(ConnectionRefused)),
        ] {
            let errors = RefCell::new(errors.into_iter());
            let attempt =
                async || errors.borrow_mut().next().map_or(Ok(()), |kind| Err(kind.into()));
            let outcome = retry(attempt, |error| is_outage(error, is_only_way)).await;
            assert_eq!(outcome.map_err(|error| error.kind()), expected);
        }
    }

    #[tokio::test]
    async fn connecting_to_a_full_queue_waits_and_leaves_the_thread_free() {
        let name = hex::encode(random::<16>().unwrap());
        let address = net::SocketAddr::from_abstract_name(name).unwrap();
        let listener = net::UnixListener::bind_addr(&address).unwrap();
        rustix::net::listen(&listener, 0).unwrap();
        let _fills_queue = net::UnixStream::connect_addr(&address).unwrap();

        let address = address.into();
        let mut connecting = std::pin::pin!(connect_locally(&address));
        tokio::select! {
            biased;
            _ = &mut connecting => panic!("it did not wait"),
            _ = async { listener.accept().unwrap() } => {}
        }
        connecting.await.unwrap();
    }
}
