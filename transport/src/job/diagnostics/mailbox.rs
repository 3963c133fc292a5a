//! How the watchdogs of different ranks ask each other what they wait for. A question is a short
//! control connection between service threads. It opens no link, and its failure fails nothing.

use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use crate::base::lock;
use crate::connect::codec::{self, Purpose};
use crate::connect::{AddressBook, Contact, Service, Socket, explain, has_left};
use crate::job::notices::{Command, Notices, QUESTION};
use crate::os::signal;

/// For how long one snapshot serves as the answer.
const FRESH_FOR: Duration = Duration::from_millis(250);
const ANSWER_WITHIN: Duration = Duration::from_secs(3);

/// A rank's answer.
#[derive(Clone, Debug, PartialEq, bincode::Encode, bincode::Decode)]
pub(crate) enum WaitState {
    /// With no rank named, it waits for any. A wildcard receive is often left posted for good, so
    /// beside other waits it does not count.
    Waiting(Vec<usize>),
    /// It waits for nobody. The text follows "rank 3".
    Late(String),
}

/// Passes questions from the service thread, which must not wait for the lock, to the watchdog.
#[derive(Default)]
pub(crate) struct Inbox {
    answer: Option<(Instant, Vec<u8>)>,
    /// The watchdog is asking others, perhaps the very rank that asks it. Its last answer must do.
    is_asking: bool,
    questions: Vec<oneshot::Sender<Vec<u8>>>,
}

impl Inbox {
    /// Answers the waiting questions if it can, and returns whether none is left.
    fn reply(&mut self) -> bool {
        let usable =
            self.answer.as_ref().filter(|(at, _)| self.is_asking || at.elapsed() < FRESH_FOR);
        if let Some((_, answer)) = usable {
            self.questions.drain(..).for_each(|question| _ = question.send(answer.clone()));
        }
        self.questions.is_empty()
    }
}

/// On the service thread: another rank's answer, or `None` if it has left the job.
pub(crate) async fn ask(
    service: &Service,
    rank: usize,
    contact: &Contact,
    limit: Duration,
) -> Result<Option<Vec<u8>>, String> {
    let question = async {
        service.open_socket(rank, contact, Purpose::Extension(QUESTION)).await?.receive().await
    };
    match tokio::time::timeout(limit, question).await {
        Ok(Ok(bytes)) => Ok(Some(bytes)),
        Ok(Err(error)) if has_left(&error) => Ok(None),
        Ok(Err(error)) => Err(explain(&error)),
        Err(_) => Err(format!("no answer in {limit:?}")),
    }
}

/// On the service thread: answers another rank.
pub(crate) async fn reply(service: Rc<Service>, inbox: Arc<Mutex<Inbox>>, socket: Socket) {
    let (question, answer) = oneshot::channel();
    lock(&inbox).questions.push(question);
    if !lock(&inbox).reply() {
        signal::wake();
    }
    tokio::select! {
        Ok(bytes) = answer => drop(socket.send(&bytes).await),
        () = service.stopped() => {}
    }
}

/// The watchdog's side.
impl Notices {
    pub(super) fn has_questions(&self) -> bool {
        !lock(&self.inbox).questions.is_empty()
    }

    pub(super) fn answer(&self, state: &WaitState) {
        let mut inbox = lock(&self.inbox);
        inbox.answer = Some((Instant::now(), codec::encode(state).unwrap_or_default()));
        inbox.reply();
    }

    pub(super) fn set_asking(&self, is_asking: bool) {
        let mut inbox = lock(&self.inbox);
        inbox.is_asking = is_asking;
        inbox.reply();
    }

    /// `None` if that rank has left the job.
    pub(super) fn ask(&self, rank: usize, book: &AddressBook) -> Option<WaitState> {
        let answer = book.contact(rank).and_then(|contact| {
            self.call(|result| Command::Ask(rank, contact, ANSWER_WITHIN, result))
        });
        let state = answer
            .transpose()?
            .and_then(|bytes| codec::decode(&bytes).map_err(|error| error.to_string()));
        Some(state.unwrap_or_else(|cause| {
            let host = book.host_name(rank);
            WaitState::Late(format!("(on {host}), which may be stopped, or in a debugger: {cause}"))
        }))
    }
}
