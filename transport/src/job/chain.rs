//! How every rank learns of a death, also of a rank that it never talked to: a wildcard receive may
//! be waiting for that rank, and not every launcher ends the job.
//!
//! The ranks that have not finished form a chain, each connected to its successor. A failure notice
//! is forwarded along it both ways. A rank that finishes first has its predecessor take over its
//! successor. From then on it takes over nobody, so adjacent ranks that finish at once leave in order.

use std::collections::BTreeMap;
use std::future::pending;
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::mpsc::UnboundedReceiver;

use super::launch::Launcher;
use super::notices::{FOLLOW, Notice};
use crate::connect::codec::{self, Purpose};
use crate::connect::{Contact, Loss, Service, Socket};

/// A rank that is next to this one in the chain.
type Adjacent = (usize, Socket);

pub(super) enum Edge {
    Predecessor(Adjacent),
    Successor(Adjacent, Contact),
}

struct Chain {
    service: Rc<Service>,
    launcher: Arc<Launcher>,
    predecessor: Option<Adjacent>,
    successor: Option<Adjacent>,
    successor_contact: Contact,
    leaving: bool,
    dead: BTreeMap<usize, Loss>,
}

/// Becomes the predecessor of `rank`.
pub(super) async fn follow(service: &Service, rank: usize, contact: Contact) -> io::Result<Edge> {
    let mut socket = service.open_socket(rank, &contact, Purpose::Extension(FOLLOW)).await?;
    match socket.receive().await? {
        Notice::Ready => Ok(Edge::Successor((rank, socket), contact)),
        _ => Err(codec::unexpected()),
    }
}

/// Ends once this rank has left the chain.
pub(super) async fn run(
    service: Rc<Service>,
    launcher: Arc<Launcher>,
    edges: UnboundedReceiver<Edge>,
) {
    let (predecessor, successor, successor_contact, leaving, dead) = Default::default();
    let mut chain = Chain {
        service: service.clone(),
        launcher,
        predecessor,
        successor,
        successor_contact,
        leaving,
        dead,
    };
    tokio::select! {
        () = chain.run(edges) => {}
        () = service.abandoned() => {}
    }
    [chain.predecessor, chain.successor]
        .into_iter()
        .flatten()
        .for_each(|(_, socket)| socket.close());
}

async fn receive(from: &mut Option<Adjacent>) -> io::Result<Notice> {
    match from {
        Some((_, socket)) => socket.receive().await,
        None => pending().await,
    }
}

/// A failure shows in the next `receive`.
async fn send(to: &Option<Adjacent>, notice: &Notice) {
    if let Some((_, socket)) = to {
        let _ = socket.send(notice).await;
    }
}

async fn release(adjacent: Option<Adjacent>) {
    if let Some((_, socket)) = adjacent {
        socket.close_with(&Notice::Finished).await;
    }
}

impl Chain {
    async fn run(&mut self, mut edges: UnboundedReceiver<Edge>) {
        while !self.leaving || self.predecessor.is_some() {
            tokio::select! {
                biased;
                Some(edge) = edges.recv() => self.attach(edge).await,
                notice = receive(&mut self.predecessor) => {
                    self.handle(|chain| &mut chain.predecessor, notice).await
                }
                notice = receive(&mut self.successor) => match notice {
                    Ok(Notice::Leaving(_)) if self.leaving => {}
                    Ok(Notice::Leaving(next)) => self.take_over(next).await,
                    notice => self.handle(|chain| &mut chain.successor, notice).await,
                },
                () = self.service.stopped(), if !self.leaving => {
                    if !self.service.has_finished() {
                        return;
                    }
                    self.leaving = true;
                    self.ask_to_leave().await;
                }
            }
        }
        release(self.successor.take()).await;
    }

    async fn attach(&mut self, edge: Edge) {
        match edge {
            Edge::Predecessor(adjacent) => {
                let former = self.predecessor.replace(adjacent);
                send(&self.predecessor, &Notice::Ready).await;
                self.send_known_deaths(&self.predecessor).await;
                if self.leaving {
                    self.ask_to_leave().await;
                }
                release(former).await;
            }
            Edge::Successor(adjacent, contact) => {
                (self.successor, self.successor_contact) = (Some(adjacent), contact);
                self.send_known_deaths(&self.successor).await;
            }
        }
    }

    async fn send_known_deaths(&self, to: &Option<Adjacent>) {
        for (&rank, loss) in &self.dead {
            send(to, &Notice::Died(rank, loss.clone())).await;
        }
    }

    async fn ask_to_leave(&self) {
        let next = self.successor.as_ref().map(|(rank, _)| (*rank, self.successor_contact.clone()));
        send(&self.predecessor, &Notice::Leaving(next)).await;
    }

    async fn take_over(&mut self, next: Option<(usize, Contact)>) {
        let leaver = self.successor.take();
        if let Some((rank, contact)) = next.filter(|(rank, _)| self.service.is_other_member(*rank))
        {
            match follow(&self.service, rank, contact).await {
                Ok(edge) => self.attach(edge).await,
                Err(error) => self.forward(rank, self.service.loss(rank, &error)).await,
            }
        }
        release(leaver).await;
    }

    async fn handle(
        &mut self,
        side: fn(&mut Self) -> &mut Option<Adjacent>,
        notice: io::Result<Notice>,
    ) {
        let error = match notice {
            Ok(Notice::Died(rank, loss)) => return self.forward(rank, loss).await,
            Ok(Notice::Finished) => return *side(self) = None,
            Ok(_) => codec::unexpected(),
            Err(error) => error,
        };
        if let Some((rank, _)) = side(self).take() {
            self.forward(rank, self.service.loss(rank, &error)).await;
        }
    }

    /// Tells the others before this rank can fail in turn, so that their errors name the root cause.
    async fn forward(&mut self, rank: usize, loss: Loss) {
        if self.service.is_other_member(rank) && self.dead.insert(rank, loss.clone()).is_none() {
            for adjacent in [&self.predecessor, &self.successor] {
                send(adjacent, &Notice::Died(rank, loss.clone())).await;
            }
            self.service.note_loss(rank, &loss);
            self.launcher.on_peer_failed(rank, &loss.cause);
            self.service.report_death(rank, loss.cause);
        }
    }
}
