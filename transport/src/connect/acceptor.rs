//! Accepting control connections. Only peers that pass the handshake get through.

use std::collections::{HashSet, VecDeque};
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::task::Poll;
use std::time::Duration;

use bincode::Decode;
use rustix::net::{Shutdown, shutdown};
use tokio::net::{TcpListener, UnixListener};
use tokio::task::{AbortHandle, JoinSet};

use super::Contact;
use super::address::Name;
use super::handshake::{Handshake, HandshakeStream, Nonce, Secret, Step, random};
use super::socket::Socket;
use crate::os::keep_from_children;

/// Limits on the connections that have not begun the handshake, so that other programs cannot use
/// up our descriptors. A peer begins at once, and connects again if it is dropped.
const MOST_SILENT: usize = 32;
const LONGEST_SILENCE: Duration = Duration::from_secs(5);
/// The limit on the connections to a port that are in the middle of the handshake.
const MOST_PROVEN: usize = 128;

/// Listening sockets. Connections queue at them until the service thread starts.
pub(crate) struct Listener {
    pub(crate) contact: Contact,
    local: std::os::unix::net::UnixListener,
    network: Vec<std::net::TcpListener>,
}

impl Listener {
    pub(crate) fn bind() -> io::Result<Self> {
        let contact = Contact { name: random()?, addresses: Vec::new() };
        let local = std::os::unix::net::UnixListener::bind_addr(&contact.local_address()?)?;
        keep_from_children(&local);
        local.set_nonblocking(true)?;
        Ok(Self { contact, local, network: Vec::new() })
    }

    /// Also listens at the first of these addresses that works, and returns that with its port.
    pub(crate) fn bind_to(&mut self, addresses: impl ToSocketAddrs) -> io::Result<SocketAddr> {
        let socket = std::net::TcpListener::bind(addresses)?;
        // Every peer may connect at once.
        rustix::net::listen(&socket, i32::MAX)?;
        keep_from_children(&socket);
        socket.set_nonblocking(true)?;
        let address = socket.local_addr()?;
        self.contact.addresses.push(address);
        self.network.push(socket);
        Ok(address)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Admits {
    /// There are only so many, and one that is stopped would take a closed socket for our exit. So a
    /// handshake that has begun has no deadline, and a replay is not answered.
    Members,
    /// Nothing is kept of past peers. So a handshake has a deadline, and the oldest makes room.
    Anyone,
}

/// Yields the connections that have passed the handshake, each with its first message, an `M`.
pub(super) struct Acceptor<M> {
    admits: Admits,
    name: Name,
    secret: Secret,
    peer_timeout: Duration,
    local: UnixListener,
    network: Vec<TcpListener>,
    /// Tasks that wait for the first step of a handshake.
    unproven: JoinSet<io::Result<(Socket, Handshake)>>,
    /// The same tasks, the oldest first.
    silent: VecDeque<AbortHandle>,
    /// A first step is accepted only once, so that a replay cannot tie up a descriptor.
    nonces: HashSet<Nonce>,
    /// Tasks that finish a handshake and read the first message.
    proven: JoinSet<io::Result<(M, Socket)>>,
    /// The same tasks, the oldest first, where they are limited.
    unfinished: VecDeque<AbortHandle>,
}

impl<M: Decode<()> + 'static> Acceptor<M> {
    /// Call it inside the runtime.
    pub(super) fn new(
        listener: Listener,
        secret: Secret,
        peer_timeout: Duration,
        admits: Admits,
    ) -> io::Result<Self> {
        let local = UnixListener::from_std(listener.local)?;
        let network = listener.network.into_iter().map(TcpListener::from_std);
        let network = network.collect::<io::Result<_>>()?;
        let (unproven, silent, nonces, proven, unfinished) = Default::default();
        Ok(Self {
            name: listener.contact.name,
            secret,
            peer_timeout,
            local,
            network,
            unproven,
            silent,
            nonces,
            proven,
            unfinished,
            admits,
        })
    }

    /// Fails only when the system has no room for another connection. It can be cancelled.
    pub(super) async fn next(&mut self) -> io::Result<(M, Socket)> {
        loop {
            tokio::select! {
                biased;
                Some(hello) = self.proven.join_next() => if let Ok(Ok(incoming)) = hello {
                    return Ok(incoming);
                },
                Some(step) = self.unproven.join_next() => match step {
                    Ok(Ok((socket, handshake))) => self.answer(socket, handshake),
                    Ok(Err(error)) if error.kind() == ErrorKind::InvalidData => {
                        tracing::debug!("dropped a connection that does not know the secret");
                    }
                    _ => {}
                },
                accepted = accept(&self.local, &self.network, self.peer_timeout) => {
                    self.admit(accepted)?;
                    // Pending handshakes go first, so that new connections do not displace them.
                    tokio::task::yield_now().await;
                }
            }
        }
    }

    fn answer(&mut self, socket: Socket, handshake: Handshake) {
        if self.admits == Admits::Anyone {
            self.unfinished.retain(|task| !task.is_finished());
            if self.unfinished.len() == MOST_PROVEN {
                self.unfinished.pop_front().inspect(|oldest| oldest.abort());
            }
            let hello = tokio::time::timeout(self.peer_timeout, read_hello(socket, handshake));
            self.unfinished.push_back(self.proven.spawn_local(async { hello.await? }));
        } else if self.nonces.insert(handshake.nonce()) {
            self.proven.spawn_local(read_hello(socket, handshake));
        }
    }

    fn admit(&mut self, accepted: io::Result<(Socket, Option<SocketAddr>)>) -> io::Result<()> {
        self.silent.retain(|step| !step.is_finished());
        match accepted {
            Ok((mut socket, address)) => {
                if self.silent.len() == MOST_SILENT {
                    self.drop_oldest();
                }
                let (admits, name) = (self.admits, self.name);
                let mut handshake = match admits {
                    Admits::Members => Handshake::with_endpoint(self.secret, name, address),
                    Admits::Anyone => {
                        Handshake::with_port(self.secret, address.is_none().then_some(name))
                    }
                };
                self.silent.push_back(self.unproven.spawn_local(async move {
                    let step = handshake.verify(&mut socket);
                    let verified = tokio::time::timeout(LONGEST_SILENCE, step).await?;
                    // A wrong proof in return tells the user at once that the secrets differ.
                    if verified.is_err() && admits == Admits::Anyone {
                        socket.send_step(&[0; size_of::<Step>()]).await?;
                    }
                    verified.map(|()| (socket, handshake))
                }));
                Ok(())
            }
            Err(error) => match error.raw_os_error() {
                Some(libc::EMFILE | libc::ENFILE | libc::ENOBUFS | libc::ENOMEM) => {
                    self.drop_oldest().ok_or(error)
                }
                // The others are failures of that one connection.
                _ => Ok(()),
            },
        }
    }

    fn drop_oldest(&mut self) -> Option<()> {
        self.silent.pop_front().map(|step| step.abort())
    }
}

async fn accept(
    local: &UnixListener,
    network: &[TcpListener],
    peer_timeout: Duration,
) -> io::Result<(Socket, Option<SocketAddr>)> {
    poll_fn(|context| {
        if let Poll::Ready((stream, _)) = local.poll_accept(context)? {
            return Poll::Ready(Ok((Socket::unix(stream), None)));
        }
        for socket in network {
            if let Poll::Ready((stream, _)) = socket.poll_accept(context)? {
                let address = Some(socket.local_addr()?);
                return Poll::Ready(Ok((Socket::tcp(stream, peer_timeout)?, address)));
            }
        }
        Poll::Pending
    })
    .await
}

async fn read_hello<M: Decode<()>>(
    mut socket: Socket,
    handshake: Handshake,
) -> io::Result<(M, Socket)> {
    handshake.respond(&mut socket).await?;
    Ok((socket.receive().await?, socket))
}

impl<M> Drop for Acceptor<M> {
    /// Shuts the sockets down, since a forked child may hold them open.
    fn drop(&mut self) {
        for socket in &self.network {
            let _ = shutdown(socket, Shutdown::Both);
        }
        let _ = shutdown(&self.local, Shutdown::Both);
        while let Ok(waiting) = rustix::net::accept(&self.local) {
            drop(waiting);
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::UnixStream;
    use tokio::task::LocalSet;

    use super::*;

    #[tokio::test]
    async fn a_first_step_is_answered_once() {
        let (listener, secret) = (Listener::bind().unwrap(), Secret::new().unwrap());
        let address = listener.contact.local_address().unwrap().into();
        let name = listener.contact.name;
        let mut acceptor =
            Acceptor::<()>::new(listener, secret, Duration::from_secs(30), Admits::Members)
                .unwrap();
        let first_step = async || {
            let (near, far) = UnixStream::pair().unwrap();
            let (mut near, mut far) = (Socket::unix(near), Socket::unix(far));
            tokio::select! {
                _ = Handshake::with_endpoint(secret, name, None).initiate(&mut near) => panic!("nobody answers"),
                step = far.receive_step() => step.unwrap(),
            }
        };
        let (first, second) = (first_step().await, first_step().await);
        let replays = async {
            for (step, is_answered) in [(first, true), (first, false), (second, true)] {
                let mut socket = Socket::unix(UnixStream::connect_addr(&address).await.unwrap());
                socket.send_step(&step).await.unwrap();
                assert_eq!(socket.receive_step().await.is_ok(), is_answered);
            }
        };
        let both = async {
            tokio::select! {
                _ = acceptor.next() => panic!("no hello was finished"),
                () = replays => {}
            }
        };
        LocalSet::new().run_until(both).await;
    }
}
