//! What the ranks' service threads tell each other, beside opening links: failure notices, and
//! questions for the hang report.

use std::rc::Rc;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::spawn_local;

use super::chain::{self, Edge};
use super::diagnostics::{Inbox, ask, reply};
use super::launch::Launcher;
use crate::connect::{Contact, Extension, ExtensionConnection, Loss, Service, explain};

/// The purposes of a connection. After a `Ready`, the rank that connects is our predecessor.
pub(super) const FOLLOW: u8 = 0;
/// The rank that connects gets a [`WaitState`](super::diagnostics::WaitState).
pub(super) const QUESTION: u8 = 1;

#[derive(Debug, bincode::Encode, bincode::Decode)]
pub(super) enum Notice {
    Ready,
    /// The last notice on a connection that ends without an error.
    Finished,
    /// To the predecessor: take my successor, if I have one, as yours.
    Leaving(Option<(usize, Contact)>),
    Died(usize, Loss),
}

pub(super) enum Command {
    /// Makes that rank our successor.
    Follow(usize, Contact, Sender<Result<(), String>>),
    Ask(usize, Contact, Duration, Sender<Result<Option<Vec<u8>>, String>>),
}

/// A handle on the job's task on the service thread, for any other thread.
#[derive(Clone)]
pub(super) struct Notices {
    commands: UnboundedSender<Command>,
    pub(super) inbox: Arc<Mutex<Inbox>>,
}

impl Notices {
    /// `launcher` is told of the first death.
    pub(super) fn new(launcher: Arc<Launcher>) -> (Self, Extension) {
        let ((commands, queue), inbox) = (unbounded_channel(), Arc::<Mutex<Inbox>>::default());
        let notices = Self { commands, inbox: inbox.clone() };
        (
            notices,
            Box::new(|service, sockets| Box::pin(run(service, sockets, queue, inbox, launcher))),
        )
    }

    /// Sends a command, and waits for its result.
    pub(super) fn call<T>(
        &self,
        command: impl FnOnce(Sender<Result<T, String>>) -> Command,
    ) -> Result<T, String> {
        let (sender, result) = channel();
        let _ = self.commands.send(command(sender));
        result.recv().unwrap_or_else(|_| Err("this rank's service thread has ended".into()))
    }
}

async fn run(
    service: Rc<Service>,
    mut sockets: UnboundedReceiver<ExtensionConnection>,
    mut commands: UnboundedReceiver<Command>,
    inbox: Arc<Mutex<Inbox>>,
    launcher: Arc<Launcher>,
) {
    let (edges, new_edges) = unbounded_channel();
    let mut chain = std::pin::pin!(chain::run(service.clone(), launcher, new_edges));
    loop {
        let (service, edges) = (service.clone(), edges.clone());
        tokio::select! {
            () = &mut chain => return,
            Some((rank, purpose, socket)) = sockets.recv() => match purpose {
                FOLLOW => _ = edges.send(Edge::Predecessor((rank, socket))),
                _ if service.is_stopped() => {}
                _ => _ = spawn_local(reply(service, inbox.clone(), socket)),
            },
            Some(command) = commands.recv() => drop(spawn_local(async move {
                match command {
                    Command::Follow(rank, contact, result) => {
                        let edge = chain::follow(&service, rank, contact).await;
                        let edge = edge.map_err(|error| explain(&error));
                        _ = result.send(edge.map(|edge| _ = edges.send(edge)));
                    }
                    Command::Ask(rank, contact, limit, result) => tokio::select! {
                        answer = ask(&service, rank, &contact, limit) => drop(result.send(answer)),
                        () = service.stopped() => {}
                    },
                }
            })),
        }
    }
}

/// Decodes any bytes as each kind of message, which must not panic.
#[cfg(feature = "fuzzing")]
pub(crate) fn fuzz(bytes: &[u8]) {
    use crate::connect::codec::decode;
    let _ = (decode::<Notice>(bytes), decode::<super::diagnostics::WaitState>(bytes));
}
