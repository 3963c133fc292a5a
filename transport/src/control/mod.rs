//! The control plane: a service thread that opens channels while the application computes, and
//! notices peers that go. No message passes through it.

mod codec;
mod service;

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;

use tokio::sync::{mpsc, watch};

use crate::link::{Links, Wire};
use crate::memory::Bell;
use crate::startup::Directory;

/// How to call a rank. Only the job learns it.
#[derive(Clone, Debug, bincode::Encode, bincode::Decode)]
pub(crate) struct Contact {
    socket: [u8; 16],
    /// Anyone on the machine can list the sockets, so a caller must also know this.
    secret: [u8; 16],
}

impl Contact {
    /// Abstract, so that it goes with its process.
    fn address(&self) -> io::Result<SocketAddr> {
        SocketAddr::from_abstract_name(format!("ringbell-{}", hex::encode(self.socket)))
    }
}

/// A socket at which calls queue until [`Control::start`].
pub(crate) struct Listener {
    pub(crate) contact: Contact,
    socket: UnixListener,
}

impl Listener {
    pub(crate) fn bind() -> io::Result<Self> {
        let mut contact = Contact { socket: [0; 16], secret: [0; 16] };
        getrandom::fill(&mut contact.socket)?;
        getrandom::fill(&mut contact.secret)?;
        let socket = UnixListener::bind_addr(&contact.address()?)?;
        socket.set_nonblocking(true)?;
        Ok(Self { contact, socket })
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Departure {
    Finished,
    Died(String),
}

/// Dropping it hangs up on the peer.
pub(crate) type Lifeline = watch::Sender<()>;

pub(crate) enum Event {
    Opened(usize, Box<Wire>, Lifeline),
    Closed(usize, Departure),
    /// This rank can no longer reach its peers.
    Failed(String),
}

/// What the engine and the service thread share.
struct Shared {
    links: Arc<Links>,
    events: Mutex<Vec<Event>>,
    has_events: AtomicBool,
    /// This rank leaves in good order.
    finished: AtomicBool,
}

impl Shared {
    fn post(&self, event: Event) {
        let mut events = self.events.lock().unwrap_or_else(PoisonError::into_inner);
        events.push(event);
        self.has_events.store(true, Release);
        drop(events);
        Bell(&self.links.bell.mapping).ring();
    }
}

struct Dial {
    rank: usize,
    contact: Contact,
    /// Dropped once an event tells the outcome.
    _answered: std::sync::mpsc::Sender<()>,
}

/// The engine's end of the control plane. Dropping it hangs up on every peer.
pub(crate) struct Control {
    shared: Arc<Shared>,
    directory: Arc<Directory>,
    service: Option<(mpsc::UnboundedSender<Dial>, JoinHandle<()>)>,
}

impl Control {
    pub(crate) fn start(
        rank: usize,
        size: usize,
        listener: Listener,
        links: Arc<Links>,
        directory: Arc<Directory>,
    ) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            links,
            events: Mutex::default(),
            has_events: false.into(),
            finished: false.into(),
        });
        let (dials, queue) = mpsc::unbounded_channel();
        let thread = service::spawn(rank, size, listener, shared.clone(), queue)?;
        Ok(Self { shared, directory, service: Some((dials, thread)) })
    }

    /// Calls a peer, and waits until an event tells what came of it.
    pub(crate) fn dial(&self, rank: usize) {
        let fail = |cause| self.shared.post(Event::Closed(rank, Departure::Died(cause)));
        let contact = match self.directory.contact(rank) {
            Ok(contact) => contact,
            Err(cause) => return fail(cause),
        };
        let (_answered, answer) = std::sync::mpsc::channel();
        match &self.service {
            Some((dials, _)) if dials.send(Dial { rank, contact, _answered }).is_ok() => {
                _ = answer.recv()
            }
            _ => fail("this rank's service thread has ended".into()),
        }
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
        if let Some((dials, thread)) = self.service.take() {
            drop(dials);
            let _ = thread.join();
        }
    }
}
