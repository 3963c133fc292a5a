//! Opening a control connection. Some of a peer's addresses may be unreachable or belong to another
//! machine, so all are tried at once. The first that passes the handshake is used for that host
//! from then on, for as long as it answers.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use tokio::net::{TcpStream, UnixStream, unix};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use super::address::Name;
use super::codec::{Message, Purpose};
use super::keep_alive::longest_silence;
use super::{Contact, Handshake, Service, Socket};

/// A busy acceptor drops some connections. The pauses between these attempts add up to two seconds.
const HANDSHAKES: u32 = 11;
/// The first and the longest pause between attempts to connect.
const PAUSES: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(200)];

/// How long one attempt to connect lasts. The kernel would wait ever longer between its own. It is
/// also how long the address that served before has, until the others are tried too.
const ATTEMPT: Duration = Duration::from_millis(1500);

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

/// Whether the error says that the machine, or the network to it, does not answer.
pub(crate) fn is_silence(error: &io::Error) -> bool {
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
        let own_id = self.book().own_id;
        let socket = if self.host(peer) == self.host(own_id) && !self.needs(peer).socket {
            let address = contact.local_address()?.into();
            let begin = || Handshake::with_endpoint(self.secret, contact.name, None);
            handshake(begin, async || connect_locally(&address).await).await?
        } else {
            tokio::select! {
                biased;
                cause = self.loss_of_host(peer) => return Err(io::Error::other(cause)),
                socket = self.connect_by_network(peer, contact) => socket?,
            }
        };
        // The data of `tcp` cannot move, so its control connection must fail with it.
        let may_move = matches!(purpose, Purpose::Extension(_)) || !self.needs(peer).socket;
        let session = socket.session().filter(|_| may_move);
        let id = session.map(|_| getrandom::u64()).transpose()?;
        socket.send(&Message::Hello(own_id, purpose, id)).await?;
        if let Some((id, session)) = id.zip(session) {
            session.begin();
            self.keep_resuming(peer, contact.clone(), id, session);
        }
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

    pub(super) async fn connect_by_network(
        &self,
        peer: usize,
        contact: &Contact,
    ) -> io::Result<Socket> {
        let (all, start) = (self.candidates(contact), Instant::now());
        // The limit on descriptors allows for one socket a peer. A stopped peer keeps its permit, so
        // the wait for one is bounded.
        let is_probe = all.len() > 1 && self.known_address(peer, &all).is_none();
        let permit = timeout(Duration::from_secs(1), self.probes.acquire());
        let _permit = if is_probe { Some(permit.await) } else { None };

        let known = self.known_address(peer, &all);
        let mut outcome = Err(Vec::new());
        if let Some(known) = known {
            outcome = self.first_to_answer(contact.name, &[known], Some(known), ATTEMPT).await;
        }
        if outcome.as_ref().is_err_and(|tried| tried.iter().all(|(_, error)| is_silence(error))) {
            let limit = longest_silence(self.shared.links.settings.peer_timeout);
            let left = limit.saturating_sub(start.elapsed()).max(ATTEMPT);
            outcome = self.first_to_answer(contact.name, &all, known, left).await;
        }
        let failures = match outcome {
            Ok((address, socket)) => {
                self.note_route(peer, Route::Through(address.ip()));
                return Ok(socket);
            }
            Err(failures) => failures,
        };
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

    /// Tries the addresses at once, each for as long as `limit`. `known` has led to this host before.
    async fn first_to_answer(
        &self,
        name: Name,
        addresses: &[SocketAddr],
        known: Option<SocketAddr>,
        limit: Duration,
    ) -> Result<(SocketAddr, Socket), Vec<(SocketAddr, io::Error)>> {
        let (secret, peer_timeout) = (self.secret, self.shared.links.settings.peer_timeout);
        let mut attempts = JoinSet::new();
        for &address in addresses {
            let is_only_way = addresses.len() == 1 || known == Some(address);
            let connect = async move || {
                let is_temporary = |error: &_| is_outage(error, is_only_way);
                let attempt = async || timeout(ATTEMPT, TcpStream::connect(address)).await?;
                Socket::tcp(timeout(limit, retry(attempt, is_temporary)).await??, peer_timeout)
            };
            let begin = move || Handshake::with_endpoint(secret, name, Some(address));
            attempts.spawn_local(async move { (address, handshake(begin, connect).await) });
        }
        let mut failures = Vec::new();
        while let Some(Ok((address, outcome))) = attempts.join_next().await {
            match outcome {
                Ok(socket) => return Ok((address, socket)),
                Err(error) => failures.push((address, error)),
            }
        }
        Err(failures)
    }

    fn known_address(&self, peer: usize, among: &[SocketAddr]) -> Option<SocketAddr> {
        match self.routes.borrow().get(&self.host(peer))? {
            Route::Through(known) => among.iter().copied().find(|address| address.ip() == *known),
            Route::Lost(_) => None,
        }
    }

    /// An address that every machine has, such as that of a Docker bridge, leads back here. So those
    /// are left out, unless there is no other.
    fn candidates(&self, contact: &Contact) -> Vec<SocketAddr> {
        let mut others = contact.addresses.clone();
        others.retain(|address| self.contact.addresses.iter().all(|own| own.ip() != address.ip()));
        if others.is_empty() { contact.addresses.clone() } else { others }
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
            let end = if self.book().is_member(peer) { "finishing" } else { "closing" };
            format!("it failed, or exited without {end}")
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
    matches!(error.kind(), ErrorKind::HostUnreachable | ErrorKind::TimedOut)
        || is_only_way && is_silence(error)
}

/// Connections to a stopped process can fill its listen queue, and no event tells when there is room again.
pub(super) async fn connect_locally(address: &unix::SocketAddr) -> io::Result<Socket> {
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

pub(super) async fn handshake(
    begin: impl Fn() -> Handshake,
    connect: impl AsyncFn() -> io::Result<Socket>,
) -> io::Result<Socket> {
    let mut attempts = 0;
    loop {
        let mut socket = connect().await?;
        attempts += 1;
        match begin().initiate(&mut socket).await {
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
