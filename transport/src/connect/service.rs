//! The service thread: it takes commands from the engine, calls from peers, and the device's faults.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::thread::JoinHandle;

use tokio::sync::{mpsc, watch};
use tokio::task::{JoinSet, LocalSet};

use super::acceptor::{Acceptor, Incoming};
use super::chain::{Link, Member};
use super::codec::Purpose;
use super::pairs::Pair;
use super::reach::{Route, explain};
use super::{Command, Contact, Departure, Event, Listener, Secret, Shared};
use crate::base::LinkKind;

pub(super) struct Service {
    pub(super) rank: usize,
    pub(super) secret: Secret,
    pub(super) contact: Contact,
    pub(super) shared: Arc<Shared>,
    pub(super) pairs: RefCell<HashMap<usize, Pair>>,
    /// By machine.
    pub(super) routes: watch::Sender<HashMap<usize, Route>>,
    /// Why nothing can go by verbs any more.
    pub(super) device_fault: OnceCell<String>,
    chain: mpsc::UnboundedSender<Link>,
    stopping: watch::Receiver<()>,
}

pub(super) fn spawn(
    listener: Listener,
    secret: Secret,
    shared: Arc<Shared>,
    commands: mpsc::UnboundedReceiver<Command>,
) -> io::Result<JoinHandle<()>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (rank, contact) = (shared.links.rank, listener.contact.clone());
    let acceptor = {
        let _inside = runtime.enter();
        Acceptor::new(listener, rank, secret, shared.links.settings.peer_timeout)?
    };
    crate::os::spawn("ringbell", move || {
        let ((stop, stopping), (chain, links)) = (watch::channel(()), mpsc::unbounded_channel());
        let (pairs, routes, device_fault) = Default::default();
        let service =
            Service { rank, secret, contact, shared, pairs, routes, device_fault, chain, stopping };
        LocalSet::new().block_on(&runtime, Rc::new(service).run(acceptor, commands, links, stop));
    })
}

impl Service {
    async fn run(
        self: Rc<Self>,
        mut acceptor: Acceptor,
        mut commands: mpsc::UnboundedReceiver<Command>,
        links: mpsc::UnboundedReceiver<Link>,
        stop: watch::Sender<()>,
    ) {
        let mut calls = JoinSet::new();
        calls.spawn_local(self.clone().watch_device());
        let mut chain = tokio::task::spawn_local(self.clone().keep_chain(links));
        let (mut stop, mut listening) = (Some(stop), true);
        loop {
            tokio::select! {
                command = commands.recv(), if stop.is_some() => match command {
                    Some(command) => _ = calls.spawn_local(self.clone().obey(command)),
                    None => stop = None,
                },
                caller = acceptor.next(), if listening => match caller {
                    Ok(caller) => _ = calls.spawn_local(self.clone().serve(caller)),
                    Err(error) => {
                        listening = false;
                        self.shared.post(Event::Failed(explain(&error)));
                    }
                },
                Some(_) = calls.join_next() => {}
                _ = &mut chain => break,
            }
        }
        drop((acceptor, stop));
        while calls.join_next().await.is_some() {}
    }

    async fn obey(self: Rc<Self>, command: Command) {
        match command {
            Command::Dial(dial) => self.call(dial).await,
            Command::Follow(rank, contact, answer) => {
                let link = self.follow(rank, contact).await.map_err(|error| explain(&error));
                let _ = answer.send(link.map(|link| _ = self.chain.send(link)));
            }
            Command::Ask(question) => self.ask(question).await,
        }
    }

    async fn serve(self: Rc<Self>, Incoming { rank, purpose, connection }: Incoming) {
        match purpose {
            _ if !self.is_peer(rank) => {}
            Purpose::Watch => _ = self.chain.send(Link::Before(Member { rank, connection })),
            _ if self.stopping.has_changed().is_err() => {}
            Purpose::Channel(offer) => self.answer(rank, offer, connection).await,
            Purpose::Data => self.keep_data_socket(rank, connection).await,
            Purpose::Question => self.reply(connection).await,
        }
    }

    pub(super) fn is_peer(&self, rank: usize) -> bool {
        rank < self.shared.links.placement.size && rank != self.rank
    }

    /// Ends when the engine has gone.
    pub(super) async fn stopped(&self) {
        let _ = self.stopping.clone().changed().await;
    }

    /// Whether the engine goes in good order.
    pub(super) fn has_finished(&self) -> bool {
        self.shared.finished.load(Acquire)
    }

    async fn watch_device(self: Rc<Self>) {
        let Some(device) = self.shared.links.device() else {
            return;
        };
        let watch = crate::os::on_readable(device.event_fd(), || {
            while let Some(fault) = device.next_fault() {
                match fault.label {
                    Some(rank) => {
                        self.shared.post(Event::Closed(rank, Departure::Died(fault.cause)))
                    }
                    None => self.lose_device(&fault.cause),
                }
            }
        });
        tokio::select! {
            () = self.stopped() => {}
            Err(error) = watch => self.shared.post(Event::Failed(explain(&error))),
        }
    }

    /// Every rank that only the device reaches is lost. Those on this machine are not.
    fn lose_device(&self, cause: &str) {
        let placement = &self.shared.links.placement;
        let cause = format!("on {}, {cause}", placement.host(self.rank));
        let _ = self.device_fault.set(cause.clone());
        for rank in (0..placement.size).filter(|&rank| self.is_peer(rank)) {
            if self.link_to(rank) == LinkKind::Verbs {
                self.settle(rank, Event::Closed(rank, Departure::Died(cause.clone())));
            }
        }
    }
}
