//! The side that connects.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::task::{JoinSet, spawn_local};
use tokio::time::{sleep, timeout};

use super::{Hello, Message, Opened, Origin, receive, resolve, start_probes};
use crate::base::Error;
use crate::connect::address::Name;
use crate::connect::connector::{connect_locally, handshake};
use crate::connect::{Contact, Handshake, Secret, Service, Socket, VERSION, codec, explain};
use crate::link::Candidate;

/// How long an RDMA path has to answer.
const LONGEST_PROOF: Duration = Duration::from_secs(3);
const POLL_EVERY: Duration = Duration::from_millis(1);

/// A server that has welcomed us.
struct Server {
    socket: Socket,
    secret: Secret,
    name: Name,
    token: u64,
}

impl Service {
    pub(super) async fn connect_to_port(self: &Rc<Self>, origin: &Origin) -> Result<(), Error> {
        let limit = self.shared.links.settings.peer_timeout;
        let cause = match timeout(limit, self.open_to(origin)).await {
            Ok(Ok(opened)) => {
                spawn_local(self.clone().hand_over(origin.number, opened));
                return Ok(());
            }
            Ok(Err(error)) => match error.kind() {
                ErrorKind::ConnectionRefused if self.book().job.is_some() => {
                    format!("{error}; the port is closed, or its job has ended")
                }
                ErrorKind::ConnectionRefused => format!("{error}; no node listens there"),
                ErrorKind::UnexpectedEof => "it closed the connection".into(),
                _ => explain(&error),
            },
            Err(_) => format!("no answer within RINGBELL_PEER_TIMEOUT, which is {limit:?}"),
        };
        Err(Error::Connection(format!("cannot connect to {:?}: {cause}", origin.address)))
    }

    async fn open_to(&self, origin: &Origin) -> io::Result<Opened> {
        let (lease, links) = (self.lease(origin.address.clone())?, &self.shared.links);
        let mut socket = self.first_of(resolve(&origin.address).await?, origin.secret).await?;
        socket.send(&Hello::First { version: VERSION.into() }).await?;
        let Message::Welcome { name, token, links: allowed } = receive(&mut socket).await? else {
            return Err(codec::unexpected());
        };
        let mut server = Server { socket, secret: origin.secret, name, token };
        let (link, second) = self.choose_link(&mut server, &allowed).await?;

        let mut socket = server.socket;
        let (local, ours) = links.local_side_on(link, lease.id, None).map_err(io::Error::other)?;
        socket.send(&Message::Open(link, ours)).await?;
        let second = self.attach(link, second).await;
        // The server's refusal says more than the closing of its second socket.
        let Message::Accept(theirs) = receive(&mut socket).await? else {
            return Err(codec::unexpected());
        };
        let second = second?;
        let connection =
            links.connect(local, &theirs, second.attachment).map_err(io::Error::other)?;
        socket.send(&Message::Ready).await?;
        Ok(Opened {
            lease,
            connection,
            control: second.control.unwrap_or(socket),
            gone: second.gone,
        })
    }

    /// Tries the addresses at once, and gives the first socket that has passed the handshake.
    async fn first_of(&self, addresses: Vec<SocketAddr>, secret: Secret) -> io::Result<Socket> {
        let (limit, mut attempts) = (self.shared.links.settings.peer_timeout, JoinSet::new());
        for address in addresses {
            let connect = async move || Socket::tcp(TcpStream::connect(address).await?, limit);
            attempts.spawn_local(handshake(move || Handshake::with_port(secret, None), connect));
        }
        let mut failure = io::Error::other("the name has no address");
        while let Some(Ok(outcome)) = attempts.join_next().await {
            match outcome {
                Ok(socket) => return Ok(socket),
                Err(error) if error.kind() == ErrorKind::InvalidData => {
                    return Err(io::Error::other(match self.book().job {
                        Some(_) => {
                            "it has another secret: pass the whole name of a port that is open"
                        }
                        None => {
                            "it has another secret, or is not a ringbell node: give both the \
                             same RINGBELL_SECRET"
                        }
                    }));
                }
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// Gives the best link that works, with its second socket if it needs one.
    async fn choose_link(
        &self,
        server: &mut Server,
        allowed: &[Candidate],
    ) -> io::Result<(Candidate, Option<Socket>)> {
        let mut obstacles = Vec::new();
        for link in self.shared.links.candidates() {
            let outcome = if !allowed.contains(&link) {
                Err(io::Error::other("it does not offer that link"))
            } else if link.needs_proof() {
                self.prove_path(&mut server.socket).await?.map(|()| None)
            } else {
                self.second_socket(server, link).await.map(Some)
            };
            match outcome {
                Ok(second) => return Ok((link, second)),
                Err(error) => obstacles.push(format!("{}: {}", link.name(), explain(&error))),
            }
            tracing::info!(obstacle = obstacles.last(), "a link is left out");
        }
        Err(io::Error::other(format!(
            "no link works ({}); see RINGBELL_LINK on both sides",
            obstacles.join("; ")
        )))
    }

    async fn second_socket(&self, server: &Server, link: Candidate) -> io::Result<Socket> {
        let mut socket = if link.needs().segment {
            // Only processes of the server's machine and network namespace have this name.
            let contact = Contact { name: server.name, addresses: Vec::new() };
            let address = contact.local_address()?.into();
            let begin = || Handshake::with_port(server.secret, Some(server.name));
            match handshake(begin, async || connect_locally(&address).await).await {
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                    Err(io::Error::other("it is on another machine"))
                }
                outcome => outcome,
            }
        } else {
            self.first_of(vec![server.socket.peer_address()?], server.secret).await
        }?;
        socket.send(&Hello::Second { token: server.token }).await?;
        let Message::Ready = receive(&mut socket).await? else { return Err(codec::unexpected()) };
        Ok(socket)
    }

    /// The outer error is the socket's, and the inner one the path's.
    async fn prove_path(&self, socket: &mut Socket) -> io::Result<io::Result<()>> {
        let probes = match self.shared.links.probes() {
            Ok(probes) => probes,
            Err(cause) => return Ok(Err(io::Error::other(cause))),
        };
        socket.send(&Message::Probes(probes.addresses())).await?;
        let Message::Probes(theirs) = receive(socket).await? else {
            return Err(codec::unexpected());
        };
        let prove = async {
            let probes = start_probes(probes, theirs).await?;
            while !probes.are_proved().map_err(io::Error::other)? {
                sleep(POLL_EVERY).await;
            }
            Ok(())
        };
        let silence = |_| Err(io::Error::other("an RDMA write to it got no answer"));
        Ok(timeout(LONGEST_PROOF, prove).await.unwrap_or_else(silence))
    }
}
