//! What the ranks' service threads tell each other, beside opening links: failure notices,
//! revocations, and questions for the hang report.

use std::rc::Rc;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::spawn_local;

use super::chain::{self, Input};
use super::diagnostics::{Inbox, ask, reply};
use super::launch::Launcher;
use crate::base::Revocation;
use crate::connect::{Contact, Extension, ExtensionConnection, Loss, Service, explain};
use crate::endpoint::Endpoint;
use crate::protocol::Announcement;

/// The purposes of a connection. After a `Ready`, the rank that connects is our predecessor.
pub(super) const FOLLOW: u8 = 0;
/// The rank that connects gets a [`WaitState`](super::diagnostics::WaitState).
pub(super) const QUESTION: u8 = 1;

/// The first rank that may be next in the chain, with its contact if that is known.
pub(super) type Next = Option<(usize, Option<Contact>)>;

#[derive(Debug, bincode::Encode, bincode::Decode)]
pub(super) enum Notice {
    Ready,
    /// The last notice on a connection that ends without an error.
    Finished,
    /// To the predecessor: take my successor, if I have one, as yours.
    Leaving(Next),
    Died(usize, Loss),
    /// To the predecessor: do that if I die.
    Next(Next),
    Revoked(Revocation),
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
    chain: UnboundedSender<Input>,
    pub(super) inbox: Arc<Mutex<Inbox>>,
}

impl Notices {
    /// Unless the job is to `keep_going`, `launcher` is told of the first death.
    pub(super) fn new(launcher: Arc<Launcher>, keep_going: bool) -> (Self, Extension) {
        let ((commands, queue), inbox) = (unbounded_channel(), Arc::<Mutex<Inbox>>::default());
        let (chain, inputs) = unbounded_channel();
        let notices = Self { commands, chain: chain.clone(), inbox: inbox.clone() };
        let run = async move |service: Rc<Service>, sockets| {
            tokio::select! {
                () = chain::run(service.clone(), launcher, keep_going, inputs) => {}
                () = serve(service, sockets, queue, inbox, chain) => {}
            }
        };
        (notices, Box::new(|service, sockets| Box::pin(run(service, sockets))))
    }

    /// Has the chain carry the endpoint's announcements to all other ranks.
    pub(super) fn attach(&self, endpoint: &Endpoint) {
        let chain = self.chain.clone();
        let announce = move |news: Announcement| _ = chain.send(Input::Announcement(news));
        endpoint.progress.worker.visit().engine.set_announcer(Box::new(announce));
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

/// Serves connections and commands until it is dropped.
async fn serve(
    service: Rc<Service>,
    mut sockets: UnboundedReceiver<ExtensionConnection>,
    mut commands: UnboundedReceiver<Command>,
    inbox: Arc<Mutex<Inbox>>,
    inputs: UnboundedSender<Input>,
) {
    loop {
        let (service, inputs) = (service.clone(), inputs.clone());
        tokio::select! {
            Some((rank, purpose, socket)) = sockets.recv() => match purpose {
                FOLLOW => _ = inputs.send(Input::Predecessor((rank, socket))),
                _ if service.is_stopped() => {}
                _ => _ = spawn_local(reply(service, inbox.clone(), socket)),
            },
            Some(command) = commands.recv() => drop(spawn_local(async move {
                match command {
                    Command::Follow(rank, contact, result) => {
                        let edge = chain::follow(&service, rank, contact).await;
                        let edge = edge.map_err(|error| explain(&error));
                        _ = result.send(edge.map(|edge| _ = inputs.send(edge)));
                    }
                    Command::Ask(rank, contact, limit, result) => tokio::select! {
                        answer = ask(&service, rank, &contact, limit) => drop(result.send(answer)),
                        () = service.stopped() => {}
                    },
                }
            })),
            else => std::future::pending().await,
        }
    }
}

/// Decodes any bytes as each kind of message, which must not panic.
#[cfg(feature = "fuzzing")]
pub(crate) fn fuzz(bytes: &[u8]) {
    use crate::connect::codec::decode;
    let _ = (decode::<Notice>(bytes), decode::<super::diagnostics::WaitState>(bytes));
}
