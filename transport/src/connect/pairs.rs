//! Opening the channel between two ranks, and watching the peer for as long as it is open.
//!
//! When both call at once, the call of the lower rank wins, and the other is dropped.

use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Release;

use tokio::sync::watch;

use super::codec::{self, Message, Purpose};
use super::reach::{explain, has_left};
use super::service::Service;
use super::socket::Socket;
use super::{Contact, Departure, Dial, Event};
use crate::base::LinkKind;
use crate::link::{Attachment, ConnectInfo, Connection, LocalSide, Neighbour};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Unopened,
    Calling,
    Answering,
    /// An event has told the engine what came of it.
    Settled,
}

#[derive(Default)]
pub(super) struct Pair {
    stage: watch::Sender<Stage>,
    /// Made once, whichever call it ends up in.
    half: Option<(LocalSide, ConnectInfo)>,
    /// The peer's connection for a tcp link, which comes before its offer.
    data_socket: Option<OwnedFd>,
    gone: Arc<AtomicBool>,
}

impl Service {
    fn pair<T>(&self, rank: usize, act: impl FnOnce(&mut Pair) -> T) -> T {
        act(self.pairs.borrow_mut().entry(rank).or_default())
    }

    fn stage(&self, rank: usize) -> Stage {
        self.pair(rank, |pair| *pair.stage.borrow())
    }

    fn enter(&self, rank: usize, stage: Stage) {
        self.pair(rank, |pair| pair.stage.send_replace(stage));
    }

    async fn until(&self, rank: usize, reached: impl FnMut(&Stage) -> bool) {
        let _ = self.pair(rank, |pair| pair.stage.subscribe()).wait_for(reached).await;
    }

    /// Tells the engine how it stands with a peer, which ends any wait for that.
    pub(super) fn settle(&self, rank: usize, event: Event) {
        self.shared.post(event);
        self.enter(rank, Stage::Settled);
        self.pair(rank, |pair| (pair.half, pair.data_socket) = (None, None));
    }

    pub(super) fn link_to(&self, rank: usize) -> LinkKind {
        self.shared.links.placement.link(self.rank, rank)
    }

    pub(super) async fn call(self: Rc<Self>, dial: Dial) {
        let rank = dial.rank;
        if self.stage(rank) == Stage::Unopened {
            self.enter(rank, Stage::Calling);
            tokio::select! {
                biased;
                () = self.until(rank, |&stage| stage != Stage::Calling) => {}
                outcome = self.introduce(rank, &dial.contact) => match outcome {
                    Ok((wire, connection)) => return self.watch(rank, wire, connection, Some(dial)).await,
                    // If it has died instead, the chain says so.
                    Err(error) if has_left(&error) => self.close(rank, Departure::Finished),
                    Err(error) => self.close(rank, Departure::Died(explain(&error))),
                },
            }
        }
        self.until(rank, |&stage| stage == Stage::Settled).await;
    }

    async fn introduce(&self, rank: usize, contact: &Contact) -> io::Result<(Connection, Socket)> {
        let mut data_socket = None;
        if self.link_to(rank) == LinkKind::Tcp {
            let mut connection = self.reach(rank, contact, Purpose::Data).await?;
            connection.receive_ready().await?;
            data_socket = Some(connection.into_data_socket()?);
        }
        let mut connection = self.reach(rank, contact, Purpose::Channel(self.offer(rank)?)).await?;
        self.share_memory(rank, &connection).await?;
        let theirs = match connection.receive().await? {
            Message::Welcome(offer) => offer,
            Message::Refusal(cause) => return Err(io::Error::other(cause)),
            _ => return Err(codec::unexpected()),
        };
        match self.connect(rank, &theirs, &connection, data_socket).await {
            Ok(wire) => connection.send(&Message::Ready).await.map(|()| (wire, connection)),
            Err(error) => {
                connection.part(&Message::Refusal(explain(&error))).await;
                Err(error)
            }
        }
    }

    pub(super) async fn keep_data_socket(self: Rc<Self>, rank: usize, connection: Socket) {
        // Nothing comes between the sending and the keeping: a fresh socket has room.
        if connection.send(&Message::Ready).await.is_ok() && self.stage(rank) != Stage::Settled {
            self.pair(rank, |pair| pair.data_socket = connection.into_data_socket().ok());
        }
    }

    pub(super) async fn answer(self: Rc<Self>, rank: usize, theirs: ConnectInfo, mut call: Socket) {
        match self.stage(rank) {
            Stage::Unopened => {}
            Stage::Calling if rank < self.rank => {}
            // Hanging up before our own call has got through would look like leaving.
            _ => return self.until(rank, |&stage| stage == Stage::Settled).await,
        }
        self.enter(rank, Stage::Answering);
        let welcome = async {
            let data_socket = self.pair(rank, |pair| pair.data_socket.take());
            let ours = self.offer(rank)?;
            let wire = self.connect(rank, &theirs, &call, data_socket).await?;
            call.send(&Message::Welcome(ours)).await?;
            self.share_memory(rank, &call).await?;
            call.receive_ready().await.map(|()| wire)
        };
        match welcome.await {
            Ok(wire) => self.watch(rank, wire, call, None).await,
            Err(error) => {
                self.close(rank, Departure::Died(self.death(rank, &error).cause));
                call.part(&Message::Refusal(explain(&error))).await;
            }
        }
    }

    fn offer(&self, rank: usize) -> io::Result<ConnectInfo> {
        if let (LinkKind::Verbs, Some(cause)) = (self.link_to(rank), self.device_fault.get()) {
            return Err(io::Error::other(cause.clone()));
        }
        self.pair(rank, |pair| {
            let half = pair.half.take().map_or_else(|| self.shared.links.half(rank), Ok);
            Ok(pair.half.insert(half.map_err(io::Error::other)?).1.clone())
        })
    }

    async fn share_memory(&self, rank: usize, connection: &Socket) -> io::Result<()> {
        match self.link_to(rank) {
            LinkKind::Shm => connection.send_descriptor(self.shared.links.segment.file()).await,
            _ => Ok(()),
        }
    }

    async fn connect(
        &self,
        rank: usize,
        theirs: &ConnectInfo,
        connection: &Socket,
        data_socket: Option<OwnedFd>,
    ) -> io::Result<Connection> {
        let attachment = match self.link_to(rank) {
            LinkKind::Shm => {
                let (segment, process) = connection.receive_descriptor().await?;
                let gone = self.pair(rank, |pair| pair.gone.clone());
                Attachment::Neighbour(Neighbour { process, segment, gone })
            }
            LinkKind::Verbs => Attachment::None,
            LinkKind::Tcp => Attachment::Socket(rank, data_socket.ok_or_else(codec::unexpected)?),
        };
        let (half, _) = self.pair(rank, |pair| pair.half.take()).ok_or_else(codec::unexpected)?;
        self.shared.links.connect(half, theirs, attachment).map_err(io::Error::other)
    }

    fn close(&self, rank: usize, departure: Departure) {
        self.pair(rank, |pair| pair.gone.store(true, Release));
        self.settle(rank, Event::Closed(rank, departure));
    }

    /// Gives the engine its wire, and keeps the connection until one side leaves.
    async fn watch(
        &self,
        rank: usize,
        wire: Connection,
        mut connection: Socket,
        dial: Option<Dial>,
    ) {
        let (lifeline, mut hung_up) = watch::channel(());
        self.settle(rank, Event::Opened(rank, Box::new(wire), lifeline));
        drop(dial);
        tokio::select! {
            last_word = connection.receive() => {
                let error = match last_word {
                    Ok(Message::Finished) => return self.close(rank, Departure::Finished),
                    Ok(Message::Refusal(cause)) => io::Error::other(cause),
                    Ok(_) => codec::unexpected(),
                    Err(error) => error,
                };
                return self.close(rank, Departure::Died(self.death(rank, &error).cause));
            }
            _ = hung_up.changed() => {}
            () = self.stopped() => {}
        }
        match self.device_fault.get() {
            _ if self.has_finished() => connection.part(&Message::Finished).await,
            Some(cause) => {
                let _ = connection.send(&Message::Refusal(cause.clone())).await;
                connection.hang_up();
            }
            None => connection.hang_up(),
        }
    }
}
