//! Where a rank is called. Only callers that prove to be of the job get through.

use std::collections::{HashSet, VecDeque};
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::os::linux::net::SocketAddrExt;
use std::task::Poll;
use std::time::Duration;

use rustix::net::{Shutdown, shutdown};
use tokio::net::{TcpListener, UnixListener};
use tokio::task::{AbortHandle, JoinSet};

use super::codec::{self, Message, Purpose};
use super::handshake::{Handshake, Nonce, Secret, random};
use super::socket::Socket;
use crate::os::keep_from_children;

/// Callers that have not knocked yet take at most so many descriptors, for so long. A rank knocks
/// at once, and calls again if it is turned away.
const MOST_SILENT: usize = 32;
const LONGEST_SILENCE: Duration = Duration::from_secs(5);

/// How to call a rank.
#[derive(Clone, Debug, Default, bincode::Encode, bincode::Decode)]
pub(crate) struct Contact {
    name: [u8; 16],
    /// Empty unless the job needs TCP.
    pub(super) addresses: Vec<SocketAddr>,
}

impl Contact {
    /// Abstract, so that it goes with its process.
    pub(super) fn local_address(&self) -> io::Result<std::os::unix::net::SocketAddr> {
        std::os::unix::net::SocketAddr::from_abstract_name(format!(
            "ringbell-{}",
            hex::encode(self.name)
        ))
    }
}

/// Sockets at which calls queue until the service thread starts.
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
        // Every rank may call at once.
        rustix::net::listen(&socket, i32::MAX)?;
        keep_from_children(&socket);
        socket.set_nonblocking(true)?;
        self.contact.addresses.push(socket.local_addr()?);
        self.network.push(socket);
        Ok(())
    }
}

/// A rank of the job that has called.
pub(super) struct Incoming {
    pub(super) rank: usize,
    pub(super) purpose: Purpose,
    pub(super) connection: Socket,
}

pub(super) struct Acceptor {
    rank: usize,
    secret: Secret,
    peer_timeout: Duration,
    local: UnixListener,
    network: Vec<TcpListener>,
    knocks: JoinSet<io::Result<(Socket, Handshake)>>,
    /// Those of `knocks`, the oldest first.
    silent: VecDeque<AbortHandle>,
    /// No knock counts twice, so that a recorded one holds no descriptor.
    heard: HashSet<Nonce>,
    /// These are ranks, and have no deadline: one may be stopped, and would take a hang-up for the
    /// end of this rank. A greeting ends with its caller's process or machine.
    greetings: JoinSet<io::Result<Incoming>>,
}

impl Acceptor {
    /// Call it inside the runtime.
    pub(super) fn new(
        listener: Listener,
        rank: usize,
        secret: Secret,
        peer_timeout: Duration,
    ) -> io::Result<Self> {
        let local = UnixListener::from_std(listener.local)?;
        let network = listener.network.into_iter().map(TcpListener::from_std);
        let network = network.collect::<io::Result<_>>()?;
        let (knocks, silent, heard, greetings) = Default::default();
        Ok(Self { rank, secret, peer_timeout, local, network, knocks, silent, heard, greetings })
    }

    /// Fails only when the system has no room for another caller. It can be cancelled.
    pub(super) async fn next(&mut self) -> io::Result<Incoming> {
        loop {
            tokio::select! {
                biased;
                Some(greeting) = self.greetings.join_next() => if let Ok(Ok(caller)) = greeting {
                    return Ok(caller);
                },
                Some(knock) = self.knocks.join_next() => match knock {
                    Ok(Ok((connection, handshake))) if self.heard.insert(handshake.nonce()) => {
                        self.greetings.spawn_local(greet(connection, handshake));
                    }
                    Ok(Err(error)) if error.kind() == ErrorKind::InvalidData => {
                        tracing::debug!("dropped a call from outside the job");
                    }
                    _ => {}
                },
                accepted = accept(&self.local, &self.network, self.peer_timeout) => {
                    self.admit(accepted)?;
                    // Those who have knocked are heard before more come.
                    tokio::task::yield_now().await;
                }
            }
        }
    }

    fn admit(&mut self, accepted: io::Result<(Socket, Option<SocketAddr>)>) -> io::Result<()> {
        self.silent.retain(|knock| !knock.is_finished());
        match accepted {
            Ok((mut connection, address)) => {
                if self.silent.len() == MOST_SILENT {
                    self.turn_away_oldest();
                }
                let mut handshake = Handshake::with_rank(self.secret, self.rank, address);
                self.silent.push_back(self.knocks.spawn_local(async move {
                    let knock = handshake.verify(&mut connection);
                    tokio::time::timeout(LONGEST_SILENCE, knock).await??;
                    Ok((connection, handshake))
                }));
                Ok(())
            }
            Err(error) => match error.raw_os_error() {
                Some(libc::EMFILE | libc::ENFILE | libc::ENOBUFS | libc::ENOMEM) => {
                    self.turn_away_oldest().ok_or(error)
                }
                // The others are failures of that one connection.
                _ => Ok(()),
            },
        }
    }

    fn turn_away_oldest(&mut self) -> Option<()> {
        self.silent.pop_front().map(|knock| knock.abort())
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

async fn greet(mut connection: Socket, handshake: Handshake) -> io::Result<Incoming> {
    handshake.answer(&mut connection).await?;
    match connection.receive().await? {
        Message::Hello(rank, purpose) => Ok(Incoming { rank, purpose, connection }),
        _ => Err(codec::unexpected()),
    }
}

impl Drop for Acceptor {
    /// Closing would not do: a forked child may have the sockets too.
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

    use super::super::handshake::Line;
    use super::*;

    #[tokio::test]
    async fn a_knock_is_answered_once() {
        let (listener, secret) = (Listener::bind().unwrap(), Secret::new().unwrap());
        let address = listener.contact.local_address().unwrap().into();
        let mut acceptor = Acceptor::new(listener, 0, secret, Duration::from_secs(30)).unwrap();
        let new_knock = async || {
            let (near, far) = UnixStream::pair().unwrap();
            let (mut near, mut far) = (Socket::unix(near), Socket::unix(far));
            tokio::select! {
                _ = Handshake::with_rank(secret, 0, None).call(&mut near) => panic!("nobody answers"),
                knock = far.receive_step() => knock.unwrap(),
            }
        };
        let (first, second) = (new_knock().await, new_knock().await);
        let calls = async {
            for (knock, is_answered) in [(first, true), (first, false), (second, true)] {
                let mut call = Socket::unix(UnixStream::connect_addr(&address).await.unwrap());
                call.send_step(&knock).await.unwrap();
                assert_eq!(call.receive_step().await.is_ok(), is_answered);
            }
        };
        let both = async {
            tokio::select! {
                _ = acceptor.next() => panic!("no greeting was finished"),
                () = calls => {}
            }
        };
        LocalSet::new().run_until(both).await;
    }
}
