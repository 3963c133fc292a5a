//! The service thread. It handles commands from the protocol, incoming connections, and the RDMA
//! devices' events.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::pin::Pin;
use std::rc::{self, Rc};
use std::sync::atomic::Ordering::Acquire;
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;

use tokio::runtime::Builder;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::JoinSet;

use super::acceptor::{Acceptor, Admits};
use super::codec::{Message, Purpose};
use super::connector::{MOST_PROBES, Route, explain};
use super::exchange::Exchange;
use super::session::Session;
use super::{AddressBook, Command, Contact, Event, Listener, Secret, Shared, Socket};
use crate::link::Needs;

const RAIL_CHECK: std::time::Duration = std::time::Duration::from_secs(1);

/// A member that has connected for [`Purpose::Extension`], that purpose's number, and the socket.
pub(crate) type ExtensionConnection = (usize, u8, Socket);

/// A task that a higher layer runs on the service thread, with control connections of its own. It
/// must end after [`Service::stopped`], and the thread goes on accepting until it has.
pub(crate) type Extension = Box<
    dyn FnOnce(
            Rc<Service>,
            mpsc::UnboundedReceiver<ExtensionConnection>,
        ) -> Pin<Box<dyn Future<Output = ()>>>
        + Send,
>;

pub(crate) struct Service {
    pub(super) this: rc::Weak<Self>,
    pub(super) secret: Secret,
    pub(super) contact: Contact,
    pub(super) shared: Arc<Shared>,
    /// By peer.
    pub(super) exchanges: RefCell<HashMap<usize, Exchange>>,
    /// By host.
    pub(super) routes: watch::Sender<HashMap<u64, Route>>,
    /// Those that peers have opened, by id.
    pub(super) sessions: RefCell<HashMap<u64, Weak<Session>>>,
    /// Bounds how many connections try several addresses at once.
    pub(super) probes: Semaphore,
    extension: mpsc::UnboundedSender<ExtensionConnection>,
    stopping: watch::Receiver<()>,
}

pub(super) fn spawn(
    listener: Option<Listener>,
    secret: Secret,
    shared: Arc<Shared>,
    commands: mpsc::UnboundedReceiver<Command>,
    extend: Option<Extension>,
) -> io::Result<JoinHandle<()>> {
    let contact = listener.as_ref().map(|it| it.contact.clone()).unwrap_or_default();
    let limit = shared.links.settings.peer_timeout;
    // Not a `LocalSet`: waking its tasks panics in an exit handler, where thread-local data is gone.
    let prepare = move || {
        let runtime = Builder::new_current_thread().enable_all().build_local(Default::default())?;
        let inside = runtime.enter();
        let acceptor = listener.map(|it| Acceptor::new(it, secret, limit, Admits::Members));
        drop(inside);
        io::Result::Ok((runtime, acceptor.transpose()?))
    };
    let (failure, has_failed) = std::sync::mpsc::channel();
    let thread = crate::os::spawn("ringbell", move || {
        let Ok((runtime, acceptor)) = prepare().map_err(|error| failure.send(error)) else {
            return;
        };
        drop(failure);
        let ((stop, stopping), (extension, incoming)) =
            (watch::channel(()), mpsc::unbounded_channel());
        let (exchanges, routes, sessions) = Default::default();
        let service = Rc::new_cyclic(|this| Service {
            this: this.clone(),
            sessions,
            secret,
            contact,
            shared,
            exchanges,
            routes,
            probes: Semaphore::new(MOST_PROBES),
            extension,
            stopping,
        });
        runtime.block_on(async {
            let extension = match extend {
                Some(extend) => extend(service.clone(), incoming),
                None => Box::pin(service.stopped()),
            };
            let extension = tokio::task::spawn_local(extension);
            tokio::select! {
                () = service.run(acceptor, commands, extension, stop) => {}
                () = service.shared.timer.run() => {}
            }
        });
    })?;
    has_failed.recv().map_or(Ok(thread), Err)
}

impl Service {
    async fn run(
        self: &Rc<Self>,
        mut acceptor: Option<Acceptor<Message>>,
        mut commands: mpsc::UnboundedReceiver<Command>,
        mut extension: tokio::task::JoinHandle<()>,
        stop: watch::Sender<()>,
    ) {
        let mut tasks = JoinSet::new();
        let mut watched = self.watch_devices(0, &mut tasks);
        let (mut stop, mut listening) = (Some(stop), true);
        let mut is_extended = true;
        // A connection that is closing may have to be resumed first, so go on accepting.
        while is_extended || !tasks.is_empty() {
            tokio::select! {
                command = commands.recv(), if stop.is_some() => match command {
                    Some(Command::Connect(peer)) => {
                        tasks.spawn_local(self.clone().connect(peer, self.book().contact(peer)));
                    }
                    Some(Command::Open(origin)) => {
                        // A job may have opened its devices only for this.
                        watched = self.watch_devices(watched, &mut tasks);
                        tokio::task::spawn_local(self.clone().open_origin(origin));
                    }
                    Some(Command::Barrier(done)) => drop(done),
                    None => stop = None,
                },
                Some(incoming) = async { Some(acceptor.as_mut()?.next().await) }, if listening => match incoming {
                    Ok(incoming) => _ = tasks.spawn_local(self.clone().serve(incoming)),
                    Err(error) => {
                        listening = false;
                        self.shared.post(Event::Fatal(explain(&error)));
                    }
                },
                Some(_) = tasks.join_next() => {}
                _ = &mut extension, if is_extended => (is_extended, stop) = (false, None),
            }
        }
    }

    async fn serve(self: Rc<Self>, (hello, socket): (Message, Socket)) {
        let Message::Hello(peer, purpose, session) = hello else { return };
        if let Purpose::Resume(id) = purpose {
            return self.accept_resumption(id, socket).await;
        }
        if let (Some(id), Some(session)) = (session, socket.session()) {
            session.begin();
            self.expect_resumption(id, session);
        }
        match purpose {
            _ if !self.is_other_member(peer) => {}
            Purpose::Extension(number) => _ = self.extension.send((peer, number, socket)),
            _ if self.is_stopped() => {}
            Purpose::Link(theirs) => self.accept(peer, theirs, socket).await,
            Purpose::Data => self.keep_data_socket(peer, socket).await,
            Purpose::Resume(_) => {}
        }
    }

    pub(crate) fn post(&self, event: Event) {
        self.shared.post(event);
    }

    pub(crate) fn book(&self) -> &AddressBook {
        &self.shared.book
    }

    pub(super) fn needs(&self, peer: usize) -> Needs {
        self.shared.links.needs(self.book().location(peer).machine)
    }

    pub(crate) fn is_other_member(&self, peer: usize) -> bool {
        self.book().is_member(peer) && peer != self.book().own_id
    }

    /// Whether the [`Control`](super::Control) has been dropped.
    pub(crate) fn is_stopped(&self) -> bool {
        self.stopping.has_changed().is_err()
    }

    /// Ends once [`Self::is_stopped`] is true.
    pub(crate) fn stopped(&self) -> impl Future<Output = ()> + 'static {
        let mut stopping = self.stopping.clone();
        async move { _ = stopping.changed().await }
    }

    /// Whether the endpoint closes without an error.
    pub(crate) fn has_finished(&self) -> bool {
        self.shared.finished.load(Acquire)
    }

    /// Ends if the endpoint stops without having finished.
    pub(crate) async fn abandoned(&self) {
        self.stopped().await;
        if self.has_finished() {
            std::future::pending().await
        }
    }

    /// Watches the devices past the first `watched`, and returns how many there are.
    fn watch_devices(self: &Rc<Self>, watched: usize, tasks: &mut JoinSet<()>) -> usize {
        let devices = self.shared.links.devices().count();
        if watched < devices && self.shared.links.can_fail_over() {
            tasks.spawn_local(self.clone().watch_rails());
        }
        for rail in watched..devices {
            tasks.spawn_local(self.clone().watch_device(rail));
        }
        devices
    }

    /// A send that has returned must arrive even if its rail fails while the application computes.
    async fn watch_rails(self: Rc<Self>) {
        while tokio::time::timeout(RAIL_CHECK, self.stopped()).await.is_err() {
            self.shared.timer.flush();
        }
    }

    /// Wakes the endpoint for a device's completions and faults, which its connections then find.
    async fn watch_device(self: Rc<Self>, rail: usize) {
        let links = &self.shared.links;
        let device = links.devices().nth(rail).expect("it was counted");
        let events = crate::os::on_readable(device.event_fd(), || {
            device.handle_events();
            links.wake_up().wake();
        });
        let completions = crate::os::on_readable(device.channel_fd(), || {
            if device.take_notifications() {
                links.wake_up().wake();
            }
        });
        tokio::select! {
            () = self.stopped() => {}
            Err(error) = events => self.shared.post(Event::Fatal(explain(&error))),
            Err(error) = completions => self.shared.post(Event::Fatal(explain(&error))),
        }
    }
}
