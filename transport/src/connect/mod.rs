//! The control plane: a service thread that opens connections, many at once, and notices when a
//! peer exits or fails. It reports to the protocol by events. Messages never use its sockets, but
//! it does flush those that the application has left queued (`timer.rs`).
//!
//! `connector.rs` and `acceptor.rs` yield an authenticated socket, the *control connection*.
//! `exchange.rs` opens a link over it, and keeps it for as long as the link is open. Between
//! machines it outlasts the loss of one network (`session.rs`). `port/` does the
//! same for peers that are not members.

mod acceptor;
mod address;
pub(crate) mod codec;
mod connector;
mod exchange;
mod foreign;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzz;
mod handshake;
pub(crate) mod interfaces;
mod keep_alive;
mod port;
mod resume;
mod service;
mod session;
mod socket;
mod timer;

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use tokio::sync::{mpsc, watch};

use crate::base::lock;
use crate::link::{Connection, Links};
pub(crate) use acceptor::Listener;
pub(crate) use address::{AddressBook, Alone, Contact, Directory, Lease, Location, kernel_id};
pub(crate) use connector::{Loss, explain, has_left, is_silence};
pub use foreign::{ForeignRank, Process};
pub(crate) use handshake::{Handshake, HandshakeStream, Secret, Step, VERSION, random};
pub(crate) use keep_alive::keep_alive;
pub(crate) use port::{Origin, OriginEvent};
pub(crate) use service::{Extension, ExtensionConnection, Service};
pub(crate) use socket::Socket;
use timer::FlushTimer;

#[derive(Clone, Debug)]
pub(crate) enum CloseReason {
    Finished,
    Failed(String),
}

/// Dropping it closes the control connection, which the peer notices.
pub(crate) type ControlGuard = watch::Sender<()>;

/// What the service thread reports. A number is a peer's id.
pub(crate) enum Event {
    Opened(usize, Box<Connection>, ControlGuard),
    /// The connection has ended, or could not be opened.
    Closed(usize, CloseReason),
    /// A third party knows that the peer has died, even if it seemed to have finished.
    Died(usize, String),
    /// Here the number is that of an [`Origin`].
    Origin(u64, OriginEvent),
    /// Nothing uses this [`ForeignRank`] any more.
    Released(Arc<Lease>),
    Revoked(crate::base::Revocation),
    /// This endpoint can no longer reach any peer.
    Fatal(String),
}

/// What [`Control`] and the service thread share.
struct Shared {
    links: Arc<Links>,
    book: Arc<AddressBook>,
    events: Mutex<Vec<Event>>,
    has_events: AtomicBool,
    /// This endpoint closes without an error.
    finished: AtomicBool,
    timer: FlushTimer,
}

impl Shared {
    fn post(&self, event: Event) {
        let mut events = lock(&self.events);
        events.push(event);
        self.has_events.store(true, Release);
        drop(events);
        self.links.wake_up().wake();
    }
}

enum Command {
    Connect(usize),
    Open(Origin),
    /// The sender is dropped once the commands before it have looked up their peers.
    Barrier(std::sync::mpsc::Sender<()>),
}

/// The protocol's handle on the service thread. Dropping it closes every control connection.
pub(crate) struct Control {
    shared: Arc<Shared>,
    service: Option<(mpsc::UnboundedSender<Command>, JoinHandle<()>)>,
}

impl Control {
    /// `listener` and `secret` are for the other members.
    pub(crate) fn start(
        listener: Option<Listener>,
        secret: Secret,
        links: Arc<Links>,
        book: Arc<AddressBook>,
        extension: Option<Extension>,
    ) -> io::Result<Self> {
        let (events, has_events, finished, timer) = Default::default();
        let shared = Arc::new(Shared { links, book, events, has_events, finished, timer });
        let (commands, queue) = mpsc::unbounded_channel();
        let thread = service::spawn(listener, secret, shared.clone(), queue, extension)?;
        Ok(Self { shared, service: Some((commands, thread)) })
    }

    fn command(&self, command: Command) {
        if self.service.as_ref().is_none_or(|(commands, _)| commands.send(command).is_err()) {
            self.shared.post(Event::Fatal("its service thread has ended".into()));
        }
    }

    /// Starts to connect, and returns at once. An `Opened` or a `Closed` event follows.
    pub(crate) fn connect(&self, peer: usize) {
        self.command(Command::Connect(peer));
    }

    /// Starts to listen or to connect, and returns at once. `Origin` events follow.
    pub(crate) fn open(&self, origin: Origin) {
        self.command(Command::Open(origin));
    }

    /// Returns a channel that disconnects once no earlier [`Self::connect`] still needs the
    /// [`Directory`].
    pub(crate) fn lookups_done(&self) -> std::sync::mpsc::Receiver<()> {
        let (done, receiver) = std::sync::mpsc::channel();
        self.command(Command::Barrier(done));
        receiver
    }

    #[inline]
    pub(crate) fn has_events(&self) -> bool {
        self.shared.has_events.load(Acquire)
    }

    /// Removes the events that `pick` chooses, and returns them in order.
    pub(crate) fn take_events(&self, pick: impl Fn(&Event) -> bool) -> Vec<Event> {
        let mut events = lock(&self.shared.events);
        let taken = events.extract_if(.., |event| pick(event)).collect();
        self.shared.has_events.store(!events.is_empty(), Release);
        taken
    }

    pub(crate) fn timer(&self) -> &FlushTimer {
        &self.shared.timer
    }

    #[cfg(test)]
    pub(crate) fn fail(&self, cause: &str) {
        self.shared.post(Event::Fatal(cause.into()));
    }

    /// From now on, closing a control connection tells the peer that we have finished, and not died.
    pub(crate) fn mark_finished(&self) {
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
