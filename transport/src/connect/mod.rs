//! The control plane: a service thread that opens channels while the application computes, and
//! notices peers that go. No message passes through it.

mod acceptor;
mod chain;
mod codec;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzz;
mod handshake;
pub(crate) mod interfaces;
mod keep_alive;
mod pairs;
mod questions;
mod reach;
mod service;
mod socket;

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread::JoinHandle;

use tokio::sync::{mpsc, watch};

use crate::job::startup::Directory;
use crate::link::{Connection, Links};
use crate::memory::WakeUp;
pub(crate) use acceptor::{Contact, Listener};
pub(crate) use handshake::{Handshake, Line, Secret, Step};
pub(crate) use keep_alive::keep_alive;
pub(crate) use questions::{Answerer, Asker};

const ENDED: &str = "this rank's service thread has ended";

#[derive(Clone, Debug)]
pub(crate) enum Departure {
    Finished,
    Died(String),
}

/// Dropping it hangs up on the peer.
pub(crate) type Lifeline = watch::Sender<()>;

pub(crate) enum Event {
    Opened(usize, Box<Connection>, Lifeline),
    Closed(usize, Departure),
    /// Word from the chain. It also holds for a rank that was taken to have finished.
    Died(usize, String),
    /// This rank can no longer reach its peers.
    Failed(String),
}

/// What the engine and the service thread share.
struct Shared {
    links: Arc<Links>,
    directory: Arc<Directory>,
    events: Mutex<Vec<Event>>,
    has_events: AtomicBool,
    /// This rank leaves in good order.
    finished: AtomicBool,
    answerer: OnceLock<Answerer>,
}

impl Shared {
    fn post(&self, event: Event) {
        let mut events = self.events.lock().unwrap_or_else(PoisonError::into_inner);
        events.push(event);
        self.has_events.store(true, Release);
        drop(events);
        WakeUp(&self.links.bell.mapping).ring();
    }
}

struct Dial {
    rank: usize,
    contact: Contact,
    /// Dropped once an event tells the outcome.
    _answered: std::sync::mpsc::Sender<()>,
}

enum Command {
    Dial(Dial),
    Follow(usize, Contact, std::sync::mpsc::Sender<Result<(), String>>),
    Ask(questions::Question),
}

/// The engine's end of the control plane. Dropping it hangs up on every peer.
pub(crate) struct Control {
    shared: Arc<Shared>,
    service: Option<(mpsc::UnboundedSender<Command>, JoinHandle<()>)>,
}

impl Control {
    pub(crate) fn start(
        listener: Listener,
        secret: Secret,
        links: Arc<Links>,
        directory: Arc<Directory>,
    ) -> io::Result<Self> {
        let (events, has_events, finished, answerer) = Default::default();
        let shared = Arc::new(Shared { links, directory, events, has_events, finished, answerer });
        let (commands, queue) = mpsc::unbounded_channel();
        let thread = service::spawn(listener, secret, shared.clone(), queue)?;
        Ok(Self { shared, service: Some((commands, thread)) })
    }

    fn command(&self, command: Command) -> Result<(), String> {
        let sent = self.service.as_ref().and_then(|(commands, _)| commands.send(command).ok());
        sent.ok_or_else(|| ENDED.into())
    }

    /// Calls a peer, and waits until an event tells what came of it.
    pub(crate) fn dial(&self, rank: usize) {
        let (_answered, answer) = std::sync::mpsc::channel();
        let dial = |contact| self.command(Command::Dial(Dial { rank, contact, _answered }));
        match self.shared.directory.contact(rank).and_then(dial) {
            Ok(()) => _ = answer.recv(),
            Err(cause) => self.shared.post(Event::Closed(rank, Departure::Died(cause))),
        }
    }

    /// Joins the chain, as the one before this rank. No rank may finish until all have.
    pub(crate) fn follow(&self, rank: usize) -> Result<(), String> {
        let (answer, answered) = std::sync::mpsc::channel();
        self.command(Command::Follow(rank, self.shared.directory.contact(rank)?, answer))?;
        answered.recv().unwrap_or_else(|_| Err(ENDED.into()))
    }

    pub(crate) fn asker(&self) -> Asker {
        let commands = self.service.as_ref().map(|(commands, _)| commands.downgrade());
        Asker { commands, directory: self.shared.directory.clone() }
    }

    /// Says, once, how this rank answers an [`Asker`]. Until then its answer is empty.
    pub(crate) fn on_question(&self, answerer: Answerer) {
        let _ = self.shared.answerer.set(answerer);
    }

    #[inline]
    pub(crate) fn has_events(&self) -> bool {
        self.shared.has_events.load(Acquire)
    }

    pub(crate) fn events(&self) -> Vec<Event> {
        let mut events = self.shared.events.lock().unwrap_or_else(PoisonError::into_inner);
        self.shared.has_events.store(false, Release);
        std::mem::take(&mut events)
    }

    #[cfg(test)]
    pub(crate) fn fail(&self, cause: &str) {
        self.shared.post(Event::Failed(cause.into()));
    }

    /// From now on, hanging up tells a peer that this rank has finished, and not died.
    pub(crate) fn announce_finish(&self) {
        self.shared.finished.store(true, Release);
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        if let Some((commands, thread)) = self.service.take() {
            drop(commands);
            let _ = thread.join();
        }
    }
}
