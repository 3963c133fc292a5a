//! Calling a rank. Of its addresses, some may lead nowhere or to a stranger, so all are tried at
//! once, and the first at which the rank proves itself serves for its whole machine from then on.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use tokio::net::{TcpStream, UnixStream, unix};
use tokio::task::JoinSet;

use super::Contact;
use super::codec::{Death, Message, Purpose};
use super::handshake::{Handshake, Secret};
use super::keep_alive::longest_silence;
use super::service::Service;
use super::socket::Socket;
use crate::base::LinkKind;

/// A rank that many call at once turns some away. The pauses between calls add up to two seconds.
const CALLS: u32 = 11;
/// The first and the longest, between attempts to connect.
const PAUSES: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(200)];

/// What is known of the way to a machine.
pub(super) enum Route {
    Through(IpAddr),
    /// So that its other ranks do not cost a timeout each.
    Lost(String),
}

/// Whether the error says that the process is no longer there.
pub(super) fn has_left(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionRefused | ConnectionReset | UnexpectedEof)
}

fn is_silence(error: &io::Error) -> bool {
    use ErrorKind::{HostUnreachable, NetworkDown, NetworkUnreachable, TimedOut};
    matches!(error.kind(), TimedOut | HostUnreachable | NetworkUnreachable | NetworkDown)
}

pub(super) fn explain(error: &io::Error) -> String {
    match error.raw_os_error() {
        Some(libc::EMFILE) => {
            "too many open files: each peer takes two, so raise `ulimit -n`".into()
        }
        _ => error.to_string(),
    }
}

impl Service {
    /// A connection on which both have proved themselves, and the purpose is stated.
    pub(super) async fn reach(
        &self,
        rank: usize,
        contact: &Contact,
        purpose: Purpose,
    ) -> io::Result<Socket> {
        let placement = &self.shared.links.placement;
        let connection = if placement.is_same_host(self.rank, rank)
            && placement.link(self.rank, rank) != LinkKind::Tcp
        {
            let address = contact.local_address()?.into();
            call(self.secret, rank, None, async || connect_locally(&address).await).await?
        } else {
            tokio::select! {
                biased;
                cause = self.loss_of_machine(rank) => return Err(io::Error::other(cause)),
                connection = self.reach_by_tcp(rank, contact) => connection?,
            }
        };
        connection.send(&Message::Hello(self.rank, purpose)).await?;
        Ok(connection)
    }

    /// Ends, with the cause, once any connection has shown that the rank's machine is gone.
    async fn loss_of_machine(&self, rank: usize) -> String {
        let host = self.shared.links.placement.host_number(rank);
        let mut routes = self.routes.subscribe();
        loop {
            if let Some(Route::Lost(cause)) = routes.borrow_and_update().get(&host) {
                return cause.clone();
            }
            let _ = routes.changed().await;
        }
    }

    async fn reach_by_tcp(&self, rank: usize, contact: &Contact) -> io::Result<Socket> {
        let (secret, timeout) = (self.secret, self.shared.links.settings.peer_timeout);
        let mut attempts = JoinSet::new();
        let candidates = self.candidates(rank, contact);
        let is_only_way = candidates.len() == 1;
        for address in candidates {
            let connect = async move || {
                let passes = |error: &_| is_outage(error, is_only_way);
                let stream = persist(async || TcpStream::connect(address).await, passes);
                let stream = tokio::time::timeout(longest_silence(timeout), stream).await??;
                Socket::tcp(stream, timeout)
            };
            attempts.spawn_local(async move {
                (address, call(secret, rank, Some(address), connect).await)
            });
        }
        let mut failures = Vec::new();
        while let Some(attempt) = attempts.join_next().await {
            match attempt? {
                (address, Ok(connection)) => {
                    self.note_route(rank, Route::Through(address.ip()));
                    return Ok(connection);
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
            self.note_route(rank, Route::Lost(cause.clone()));
        }
        let left = failures.iter().any(|(_, error)| has_left(error));
        let kind = if left { ErrorKind::ConnectionRefused } else { ErrorKind::Other };
        Err(io::Error::new(kind, cause))
    }

    fn candidates(&self, rank: usize, contact: &Contact) -> Vec<SocketAddr> {
        let mut all = contact.addresses.clone();
        // A rule that would leave no address does not apply.
        let mut narrow = |keep: &dyn Fn(&SocketAddr) -> bool| {
            if all.iter().any(keep) {
                all.retain(keep);
            }
        };
        let host = self.shared.links.placement.host_number(rank);
        if let Some(Route::Through(known)) = self.routes.borrow().get(&host) {
            narrow(&|address| address.ip() == *known);
        }
        // An address that every machine has, such as that of a Docker bridge, leads back here.
        narrow(&|address| self.contact.addresses.iter().all(|own| own.ip() != address.ip()));
        all
    }

    pub(super) fn note_route(&self, rank: usize, route: Route) {
        let (host, lost) =
            (self.shared.links.placement.host_number(rank), matches!(route, Route::Lost(_)));
        self.routes.send_if_modified(|routes| {
            routes.insert(host, route);
            lost
        });
    }

    /// What it means that a connection to a rank ended with no last word.
    pub(super) fn death(&self, rank: usize, error: &io::Error) -> Death {
        let with_machine = is_silence(error);
        let cause = if with_machine {
            let seconds = self.shared.links.settings.peer_timeout.as_secs();
            let cause = format!(
                "its machine, or the network to it, is down: {error}, with RINGBELL_PEER_TIMEOUT \
                 at {seconds} s"
            );
            self.note_route(rank, Route::Lost(cause.clone()));
            cause
        } else if has_left(error) {
            "it failed, or exited without finishing".into()
        } else {
            explain(error)
        };
        Death { rank, cause, with_machine }
    }
}

/// The kernel reports a short outage at once or after three seconds. One of several addresses may
/// simply be of a network that this machine is not on.
fn is_outage(error: &io::Error, is_only_way: bool) -> bool {
    error.kind() == ErrorKind::HostUnreachable || is_only_way && is_silence(error)
}

/// The calls to a stopped rank can fill its queue, and no event tells when there is room again.
async fn connect_locally(address: &unix::SocketAddr) -> io::Result<Socket> {
    let is_full = |error: &io::Error| error.kind() == ErrorKind::WouldBlock;
    persist(async || UnixStream::connect_addr(address).await, is_full).await.map(Socket::unix)
}

/// Tries again after each error that `passes` with time.
async fn persist<T>(
    attempt: impl AsyncFn() -> io::Result<T>,
    passes: impl Fn(&io::Error) -> bool,
) -> io::Result<T> {
    let mut pause = PAUSES[0];
    loop {
        match attempt().await {
            Err(error) if passes(&error) => tokio::time::sleep(pause).await,
            outcome => return outcome,
        }
        pause = (2 * pause).min(PAUSES[1]);
    }
}

async fn call(
    secret: Secret,
    rank: usize,
    address: Option<SocketAddr>,
    connect: impl AsyncFn() -> io::Result<Socket>,
) -> io::Result<Socket> {
    let mut calls = 0;
    loop {
        let mut connection = connect().await?;
        calls += 1;
        match Handshake::with_rank(secret, rank, address).call(&mut connection).await {
            Err(error) if has_left(&error) && calls < CALLS => {
                tokio::time::sleep(Duration::from_millis(1 << calls)).await;
            }
            outcome => return outcome.map(|()| connection),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net;

    use super::super::handshake::random;
    use super::*;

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
            let outcome = persist(attempt, |error| is_outage(error, is_only_way)).await;
            assert_eq!(outcome.map_err(|error| error.kind()), expected);
        }
    }

    #[tokio::test]
    async fn a_call_to_a_full_queue_waits_and_leaves_the_thread_free() {
        let name = hex::encode(random::<16>().unwrap());
        let address = net::SocketAddr::from_abstract_name(name).unwrap();
        let listener = net::UnixListener::bind_addr(&address).unwrap();
        rustix::net::listen(&listener, 0).unwrap();
        let _only_place = net::UnixStream::connect_addr(&address).unwrap();

        let address = address.into();
        let mut call = std::pin::pin!(connect_locally(&address));
        tokio::select! {
            biased;
            _ = &mut call => panic!("it did not wait"),
            _ = async { listener.accept().unwrap() } => {}
        }
        call.await.unwrap();
    }
}
