//! Opening a link to a member: the two sides exchange their connect info over a control connection, which then
//! stays open so that each notices when the other goes.
//!
//! If both sides connect at once, the connection from the lower id wins.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use tokio::sync::watch;

use super::codec::{self, Message, Purpose};
use super::{CloseReason, Contact, Event, Service, Socket, explain, has_left};
use crate::link::{Attachment, ConnectInfo, Connection, LocalSide, PeerProcess};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Unopened,
    Connecting,
    Accepting,
    /// An event has told the protocol the outcome.
    Reported,
}

/// The state of opening a link to one peer.
#[derive(Default)]
pub(super) struct Exchange {
    stage: watch::Sender<Stage>,
    /// If the peer's connection wins over ours, this is made again to suit the peer's side.
    local: Option<LocalSide>,
    /// The peer opens this before the control connection, if the link needs one.
    data_socket: Option<OwnedFd>,
    gone: Arc<AtomicBool>,
}

impl Service {
    fn exchange<T>(&self, peer: usize, act: impl FnOnce(&mut Exchange) -> T) -> T {
        act(self.exchanges.borrow_mut().entry(peer).or_default())
    }

    fn stage(&self, peer: usize) -> Stage {
        self.exchange(peer, |exchange| *exchange.stage.borrow())
    }

    fn enter(&self, peer: usize, stage: Stage) {
        self.exchange(peer, |exchange| exchange.stage.send_replace(stage));
    }

    async fn until(&self, peer: usize, reached: impl FnMut(&Stage) -> bool) {
        let _ = self.exchange(peer, |exchange| exchange.stage.subscribe()).wait_for(reached).await;
    }

    /// Posts the event that ends the opening of a link.
    pub(super) fn report(&self, peer: usize, event: Event) {
        self.shared.post(event);
        self.enter(peer, Stage::Reported);
        self.exchange(peer, |exchange| (exchange.local, exchange.data_socket) = (None, None));
    }

    /// Reports a death that a third party has noticed.
    pub(crate) fn report_death(&self, peer: usize, cause: String) {
        self.report(peer, Event::Died(peer, cause));
    }

    fn report_closed(&self, peer: usize, reason: CloseReason) {
        self.exchange(peer, |exchange| exchange.gone.store(true, Release));
        self.report(peer, Event::Closed(peer, reason));
    }

    /// Carries out a [`Control::connect`](super::Control::connect).
    pub(super) async fn connect(self: Rc<Self>, peer: usize, contact: Result<Contact, String>) {
        let open = async {
            if self.stage(peer) != Stage::Unopened {
                return;
            }
            self.enter(peer, Stage::Connecting);
            let outcome = tokio::select! {
                biased;
                () = self.until(peer, |&stage| stage != Stage::Connecting) => return,
                () = self.abandoned() => Err(ErrorKind::ConnectionAborted.into()),
                outcome = self.request_link(peer, contact) => outcome,
            };
            match outcome {
                Ok((connection, socket)) => self.keep_open(peer, connection, socket).await,
                // If the peer has died instead, a failure notice says so.
                Err(error) if has_left(&error) => self.report_closed(peer, CloseReason::Finished),
                Err(error) => self.report_closed(peer, CloseReason::Failed(explain(&error))),
            }
        };
        // Sends have queued meanwhile. If the application does not poll, this thread posts them.
        let send_queued = async {
            self.until(peer, |&stage| stage == Stage::Reported).await;
            let is_due = || self.shared.has_events.load(Acquire) && !self.is_stopped();
            tokio::select! {
                () = self.shared.timer.flush_if(is_due) => {}
                () = self.stopped() => {}
            }
        };
        tokio::join!(open, send_queued);
    }

    async fn request_link(
        &self,
        peer: usize,
        contact: Result<Contact, String>,
    ) -> io::Result<(Connection, Socket)> {
        let contact = contact.map_err(io::Error::other)?;
        // The peer knows nothing of this connection before our `Hello`, so until then an endpoint
        // that finishes can give up.
        let open_socket = async |purpose| {
            tokio::select! {
                biased;
                () = self.stopped() => Err(ErrorKind::ConnectionAborted.into()),
                socket = self.open_socket(peer, &contact, purpose) => socket,
            }
        };
        let mut data_socket = None;
        if self.needs(peer).socket {
            let mut socket = open_socket(Purpose::Data).await?;
            receive_ready(&mut socket).await?;
            data_socket = Some(socket.into_data_socket()?);
        }
        let mut socket = open_socket(Purpose::Link(self.set_up(peer, None)?)).await?;
        self.send_segment(peer, &socket).await?;
        let theirs = match socket.receive().await? {
            Message::Accept(theirs) => theirs,
            Message::Reject(cause) => return Err(io::Error::other(cause)),
            _ => return Err(codec::unexpected()),
        };
        match self.complete(peer, &theirs, &socket, data_socket).await {
            Ok(connection) => socket.send(&Message::Ready).await.map(|()| (connection, socket)),
            Err(error) => {
                socket.close_with(&Message::Reject(explain(&error))).await;
                Err(error)
            }
        }
    }

    pub(super) async fn keep_data_socket(&self, peer: usize, socket: Socket) {
        // The send never waits on a fresh socket, so the peer's next connection cannot overtake.
        if socket.send(&Message::Ready).await.is_ok() && self.stage(peer) != Stage::Reported {
            self.exchange(peer, |exchange| exchange.data_socket = socket.into_data_socket().ok());
        }
    }

    pub(super) async fn accept(&self, peer: usize, theirs: ConnectInfo, mut socket: Socket) {
        match self.stage(peer) {
            Stage::Unopened => {}
            Stage::Connecting if peer < self.book().own_id => {}
            // Our own connection wins. Keep the peer's socket open until ours is through, or the
            // peer would conclude that we have exited.
            _ => return self.until(peer, |&stage| stage == Stage::Reported).await,
        }
        self.enter(peer, Stage::Accepting);
        let accepted = async {
            let data_socket = self.exchange(peer, |exchange| exchange.data_socket.take());
            let ours = self.set_up(peer, Some(&theirs))?;
            let connection = self.complete(peer, &theirs, &socket, data_socket).await?;
            socket.send(&Message::Accept(ours)).await?;
            self.send_segment(peer, &socket).await?;
            receive_ready(&mut socket).await.map(|()| connection)
        };
        match accepted.await {
            Ok(connection) => self.keep_open(peer, connection, socket).await,
            Err(error) => {
                self.report_closed(peer, CloseReason::Failed(self.loss(peer, &error).cause));
                socket.close_with(&Message::Reject(explain(&error))).await;
            }
        }
    }

    /// Sets up our side of the link, and returns its connect info.
    fn set_up(&self, peer: usize, theirs: Option<&ConnectInfo>) -> io::Result<ConnectInfo> {
        let (links, machine) = (&self.shared.links, self.book().location(peer).machine);
        self.exchange(peer, |exchange| {
            exchange.local = None;
            let (local, ours) =
                links.local_side(peer, machine, theirs).map_err(io::Error::other)?;
            exchange.local = Some(local);
            Ok(ours)
        })
    }

    async fn send_segment(&self, peer: usize, socket: &Socket) -> io::Result<()> {
        let segment = self.shared.links.segment.file();
        if self.needs(peer).segment { socket.send_descriptor(segment).await } else { Ok(()) }
    }

    /// Connects our local side to the peer's. On verbs, this moves the queue pair to RTS.
    async fn complete(
        &self,
        peer: usize,
        theirs: &ConnectInfo,
        socket: &Socket,
        data_socket: Option<OwnedFd>,
    ) -> io::Result<Connection> {
        let mut attachment = Attachment { process: None, socket: data_socket };
        if self.needs(peer).segment {
            let (segment, process) = socket.receive_descriptor().await?;
            let gone = self.exchange(peer, |exchange| exchange.gone.clone());
            attachment.process = Some(PeerProcess { process, segment, gone });
        }
        let local = self.exchange(peer, |exchange| exchange.local.take());
        let local = local.ok_or_else(codec::unexpected)?;
        self.shared.links.connect(local, theirs, attachment).map_err(io::Error::other)
    }

    /// Hands the connection to the protocol, and keeps the socket open until either side closes.
    async fn keep_open(&self, peer: usize, connection: Connection, mut socket: Socket) {
        let (guard, mut guard_dropped) = watch::channel(());
        self.report(peer, Event::Opened(peer, Box::new(connection), guard));
        tokio::select! {
            last = socket.receive() => {
                let error = match last {
                    Ok(Message::Finished) => return self.report_closed(peer, CloseReason::Finished),
                    Ok(Message::Reject(cause)) => io::Error::other(cause),
                    Ok(_) => codec::unexpected(),
                    Err(error) => error,
                };
                return self.report_closed(peer, CloseReason::Failed(self.loss(peer, &error).cause));
            }
            _ = guard_dropped.changed() => {}
            () = self.stopped() => {}
        }
        if self.has_finished() {
            socket.close_with(&Message::Finished).await
        } else {
            socket.close()
        }
    }
}

pub(super) async fn receive_ready(socket: &mut Socket) -> io::Result<()> {
    match socket.receive().await? {
        Message::Ready => Ok(()),
        Message::Reject(cause) => Err(io::Error::other(cause)),
        _ => Err(codec::unexpected()),
    }
}
