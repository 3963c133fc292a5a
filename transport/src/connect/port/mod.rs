//! Connections between endpoints that are not members of one job. One side listens at a *port*, and
//! the other connects to that by its `host:port`.
//!
//! ```text
//! client                                      server
//!         ◄──────────── handshake ──────────►
//!         ── Hello::First ──────────────────►
//!         ◄── Welcome, with its links ───────
//!         ── Hello::Second, on a new socket ─►   where the link needs one
//!         ◄──────────── Probes ─────────────►   where its path must be proved
//!         ── Open ──────────────────────────►
//!         ◄── Accept ────────────────────────
//!         ── Ready ─────────────────────────►
//! ```
//!
//! The client takes the best link that both allow and that works. Each connection is one task with a
//! deadline, so no peer can delay another.

mod client;
mod server;

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Release;

use bincode::{Decode, Encode};
use tokio::sync::{oneshot, watch};

use super::address::{Lease, Name};
use super::{CloseReason, ControlGuard, Event, Secret, Service, Socket};
use crate::base::Error;
use crate::link::{Attachment, Candidate, ConnectInfo, Connection, PeerProcess, Probes};
use crate::verbs::ProbeAddress;

/// Where new peers come from: a port of ours, or one attempt to connect.
pub(crate) struct Origin {
    pub(crate) number: u64,
    pub(crate) listens: bool,
    /// As the user gave it. Commas separate the addresses of a port that has several.
    pub(crate) address: String,
    pub(crate) secret: Secret,
    /// Closes when no more peers are wanted.
    pub(crate) wanted: watch::Receiver<()>,
}

/// What the service thread reports of an [`Origin`].
pub(crate) enum OriginEvent {
    Listening(Vec<SocketAddr>),
    Peer(Arc<Lease>, Box<Connection>, ControlGuard),
    Failed(Error),
}

/// The first message on a socket. Its encoding must be the same in every version.
#[derive(Encode, Decode)]
enum Hello {
    First {
        version: String,
    },
    /// This socket belongs to the connection that was given this token.
    Second {
        token: u64,
    },
}

#[derive(Encode, Decode)]
enum Message {
    /// First, so that other versions understand it.
    Reject(String),
    Welcome {
        name: Name,
        token: u64,
        links: Vec<Candidate>,
    },
    Probes(Vec<(u8, ProbeAddress)>),
    Open(Candidate, ConnectInfo),
    Accept(ConnectInfo),
    Ready,
}

async fn receive(socket: &mut Socket) -> io::Result<Message> {
    match socket.receive().await? {
        Message::Reject(cause) => Err(io::Error::other(format!("it refused: {cause}"))),
        message => Ok(message),
    }
}

/// A connection that is open, before the protocol has it.
struct Opened {
    lease: Arc<Lease>,
    connection: Connection,
    control: Socket,
    gone: Arc<AtomicBool>,
}

/// A connection's second socket, as its link uses it.
#[derive(Default)]
struct Second {
    attachment: Attachment,
    /// Inside a machine it becomes the control connection, which then needs no network.
    control: Option<Socket>,
    gone: Arc<AtomicBool>,
}

impl Service {
    /// Carries out a [`Control::open`](super::Control::open).
    pub(super) async fn open_origin(self: Rc<Self>, origin: Origin) {
        let mut wanted = origin.wanted.clone();
        let run = async {
            if origin.listens {
                self.listen(&origin).await
            } else {
                self.connect_to_port(&origin).await
            }
        };
        tokio::select! {
            _ = wanted.changed() => {}
            outcome = run => if let Err(error) = outcome {
                self.shared.post(Event::Origin(origin.number, OriginEvent::Failed(error)));
            }
        }
    }

    /// Gives a new peer its id, unless there are too many.
    fn lease(&self, address: String) -> io::Result<Arc<Lease>> {
        let most = self.shared.links.settings.max_peers;
        self.shared.book.lease(address, most).ok_or_else(|| {
            io::Error::other(format!(
                "the node has {most} peers, which is its limit: drop some, or raise RINGBELL_MAX_PEERS"
            ))
        })
    }

    /// Both sides call this, once the server knows the link.
    async fn attach(&self, link: Candidate, socket: Option<Socket>) -> io::Result<Second> {
        let mut second = Second::default();
        match socket {
            Some(socket) if link.needs().segment => {
                socket.send_descriptor(self.shared.links.segment.file()).await?;
                let ((segment, process), gone) =
                    (socket.receive_descriptor().await?, second.gone.clone());
                second.attachment.process = Some(PeerProcess { process, segment, gone });
                second.control = Some(socket);
            }
            Some(socket) => second.attachment.socket = Some(socket.into_data_socket()?),
            None => {}
        }
        Ok(second)
    }

    /// Hands the connection to the protocol, and keeps the socket open until either side closes. The
    /// lease outlasts the last event, so that no event is taken for the id's next peer.
    async fn hand_over(self: Rc<Self>, origin: u64, opened: Opened) {
        let Opened { lease, connection, mut control, gone } = opened;
        let (guard, mut guard_dropped) = watch::channel(());
        let peer = OriginEvent::Peer(lease.clone(), Box::new(connection), guard);
        self.shared.post(Event::Origin(origin, peer));
        tokio::select! {
            last = control.receive::<Message>() => {
                let error = last.err().unwrap_or_else(super::codec::unexpected);
                gone.store(true, Release);
                // The protocol knows better if the peer has said goodbye.
                let reason = CloseReason::Failed(self.loss(lease.id, &error).cause);
                self.shared.post(Event::Closed(lease.id, reason));
            }
            _ = guard_dropped.changed() => {}
        }
        control.close();
    }
}

/// Runs a call that may block for seconds on a thread of its own.
async fn unblocked<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
    let (sender, result) = oneshot::channel();
    crate::os::spawn("ringbell-lookup", move || drop(sender.send(call())))?;
    result.await.map_err(io::Error::other)
}

async fn start_probes(probes: Probes, theirs: Vec<(u8, ProbeAddress)>) -> io::Result<Probes> {
    unblocked(move || probes.start(&theirs)).await?.map_err(io::Error::other)
}

async fn resolve(address: &str) -> io::Result<Vec<SocketAddr>> {
    if let Ok(addresses) = address.split(',').map(str::parse).collect() {
        return Ok(addresses);
    }
    let name = address.to_owned();
    unblocked(move || name.to_socket_addrs().map(Vec::from_iter)).await?.map_err(|error| {
        let remedy = match error.kind() {
            ErrorKind::InvalidInput => "give a host and a port, such as node0:7400 or [::1]:7400",
            _ => "check the host's name",
        };
        io::Error::other(format!("{error}; {remedy}"))
    })
}
