//! A short call to any rank's service thread, which opens no channel and whose failure ends nothing.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

use super::codec::{self, Message, Purpose};
use super::reach::{explain, has_left};
use super::service::Service;
use super::socket::Socket;
use super::{Command, Contact, ENDED};
use crate::job::startup::Directory;

/// Runs on the service thread, so it must not block. An answer has up to 4,000 bytes.
pub(crate) type Answerer = Box<dyn Fn(oneshot::Sender<Vec<u8>>) + Send + Sync>;

pub(super) struct Question {
    rank: usize,
    contact: Contact,
    limit: Duration,
    answer: std::sync::mpsc::Sender<Result<Option<Vec<u8>>, String>>,
}

/// Asks from any thread but the service's, and does not keep that alive.
pub(crate) struct Asker {
    pub(super) commands: Option<mpsc::WeakUnboundedSender<Command>>,
    pub(super) directory: Arc<Directory>,
}

impl Asker {
    /// Another rank's answer, or why there is none. `None` if it has left the job.
    pub(crate) fn ask(&self, rank: usize, limit: Duration) -> Result<Option<Vec<u8>>, String> {
        let (answer, answered) = std::sync::mpsc::channel();
        let commands = self.commands.as_ref().and_then(|weak| weak.upgrade()).ok_or(ENDED)?;
        let contact = self.directory.contact(rank)?;
        let _ = commands.send(Command::Ask(Question { rank, contact, limit, answer }));
        drop(commands);
        answered.recv().unwrap_or_else(|_| Err(ENDED.into()))
    }
}

impl Service {
    pub(super) async fn ask(self: Rc<Self>, Question { rank, contact, limit, answer }: Question) {
        let call = async {
            match self.reach(rank, &contact, Purpose::Question).await?.receive().await? {
                Message::Answer(bytes) => Ok(bytes),
                _ => Err(codec::unexpected()),
            }
        };
        let outcome = tokio::select! {
            outcome = tokio::time::timeout(limit, call) => outcome,
            () = self.stopped() => return,
        };
        let _ = answer.send(match outcome {
            Ok(Ok(bytes)) => Ok(Some(bytes)),
            Ok(Err(error)) if has_left(&error) => Ok(None),
            Ok(Err(error)) => Err(explain(&error)),
            Err(_) => Err(format!("no answer in {limit:?}")),
        });
    }

    pub(super) async fn reply(self: Rc<Self>, connection: Socket) {
        let (answer, answered) = oneshot::channel();
        match self.shared.answerer.get() {
            Some(answerer) => answerer(answer),
            None => _ = answer.send(Vec::new()),
        }
        tokio::select! {
            answered = answered => if let Ok(bytes) = answered {
                let _ = connection.send(&Message::Answer(bytes)).await;
            },
            () = self.stopped() => {}
        }
    }
}
