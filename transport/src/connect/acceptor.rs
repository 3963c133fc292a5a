//! Accepting control connections. Only peers that pass the handshake get through.

use std::collections::{HashSet, VecDeque};
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::task::Poll;
use std::time::Duration;

use rustix::net::{Shutdown, shutdown};
use tokio::net::{TcpListener, UnixListener};
use tokio::task::{AbortHandle, JoinSet};

use super::Contact;
use super::address::Name;
use super::codec::{self, Identity, Message, Purpose};
use super::handshake::{Handshake, Nonce, Secret, random};
use super::socket::Socket;
use crate::os::keep_from_children;

/// Limits on the connections that have not begun the handshake, so that other programs cannot use
/// up our descriptors. A peer begins at once, and connects again if it is dropped.
const MOST_SILENT: usize = 32;
const LONGEST_SILENCE: Duration = Duration::from_secs(5);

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

    /// Also listens at a free port of this address.
    pub(crate) fn bind_to(&mut self, address: IpAddr) -> io::Result<()> {
        let socket = std::net::TcpListener::bind((address, 0))?;
        // Every peer may connect at once.
        rustix::net::listen(&socket, i32::MAX)?;
        keep_from_children(&socket);
        socket.set_nonblocking(true)?;
        self.contact.addresses.push(socket.local_addr()?);
        self.network.push(socket);
        Ok(())
    }
}

/// A connection that has passed the handshake, with its `Hello`.
pub(super) struct Incoming {
    pub(super) identity: Identity,
    pub(super) purpose: Purpose,
    pub(super) session: Option<u64>,
    pub(super) socket: Socket,
}

pub(super) struct Acceptor {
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
    /// Tasks that finish a handshake and read the `Hello`. They have no deadline: the peer may be
    /// stopped, and would take a closed socket for our exit. They end if its process or machine does.
    proven: JoinSet<io::Result<Incoming>>,
}

impl Acceptor {
    /// Call it inside the runtime.
    pub(super) fn new(
        listener: Listener,
        secret: Secret,
        peer_timeout: Duration,
    ) -> io::Result<Self> {
        let local = UnixListener::from_std(listener.local)?;
        let network = listener.network.into_iter().map(TcpListener::from_std);
        let network = network.collect::<io::Result<_>>()?;
        let (unproven, silent, nonces, proven) = Default::default();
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
        })
    }

    /// Fails only when the system has no room for another connection. It can be cancelled.
    pub(super) async fn next(&mut self) -> io::Result<Incoming> {
        loop {
            tokio::select! {
                biased;
                Some(hello) = self.proven.join_next() => if let Ok(Ok(incoming)) = hello {
                    return Ok(incoming);
                },
                Some(step) = self.unproven.join_next() => match step {
                    Ok(Ok((socket, handshake))) if self.nonces.insert(handshake.nonce()) => {
                        self.proven.spawn_local(read_hello(socket, handshake));
                    }
                    Ok(Err(error)) if error.kind() == ErrorKind::InvalidData => {
                        tracing::debug!("dropped a call from outside the job");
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

    fn admit(&mut self, accepted: io::Result<(Socket, Option<SocketAddr>)>) -> io::Result<()> {
        self.silent.retain(|step| !step.is_finished());
        match accepted {
            Ok((mut socket, address)) => {
                if self.silent.len() == MOST_SILENT {
                    self.drop_oldest();
                }
                let mut handshake = Handshake::with_endpoint(self.secret, self.name, address);
                self.silent.push_back(self.unproven.spawn_local(async move {
                    let step = handshake.verify(&mut socket);
                    tokio::time::timeout(LONGEST_SILENCE, step).await??;
                    Ok((socket, handshake))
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

async fn read_hello(mut socket: Socket, handshake: Handshake) -> io::Result<Incoming> {
    handshake.respond(&mut socket).await?;
    match socket.receive().await? {
        Message::Hello(identity, purpose, session) => {
            Ok(Incoming { identity, purpose, session, socket })
        }
        _ => Err(codec::unexpected()),
    }
}

impl Drop for Acceptor {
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
    use crate::connect::handshake::HandshakeStream;

    #[tokio::test]
    async fn a_first_step_is_answered_once() {
        let (listener, secret) = (Listener::bind().unwrap(), Secret::new().unwrap());
        let address = listener.contact.local_address().unwrap().into();
        let name = listener.contact.name;
        let mut acceptor = Acceptor::new(listener, secret, Duration::from_secs(30)).unwrap();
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
