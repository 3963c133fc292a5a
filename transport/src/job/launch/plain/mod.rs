//! A job with no launcher. Rank 0 acts as one: every other rank connects to it, and stays
//! connected. Rank 0 gathers what the ranks share. When one dies or aborts, it notifies the rest,
//! which exit.
//!
//! After start-up, a connection that falls silent is only dropped: one of several networks may have
//! failed. If the machine has, a failure notice says so. In a job that is to keep going, so is one
//! that closes.
//!
//! Each rank does this on a thread of its own, since the application may be computing.

mod connection;
mod member;
mod root;

use std::io::{self, ErrorKind};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::variables::Plan;
use super::{ABORT_TIMEOUT, GRACE, Gathered, Protocol};
use crate::base::notify;
use crate::connect::is_silence;
use crate::os::exit_now;
use connection::Message;

/// How long a rank waits at start-up before it says so.
const NOTICE_DELAY: Duration = Duration::from_secs(10);

/// Why the job is over.
#[derive(Clone, Debug, bincode::Encode, bincode::Decode)]
struct End {
    status: i32,
    reason: String,
}

impl End {
    fn failure(reason: String) -> Self {
        Self { status: 1, reason }
    }

    fn lost(rank: usize, host: &str, error: Option<io::Error>) -> Self {
        let cause = match error {
            None => "broke the start-up protocol".into(),
            Some(error) if is_hang_up(&error) => "died, or exited without finishing".into(),
            Some(error) => format!("is out of reach: {error}"),
        };
        Self::failure(format!("rank {rank} on {host} {cause}"))
    }
}

fn is_hang_up(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof)
}

impl Plan {
    /// Whether a job that has started goes on after this error of a connection to rank 0.
    fn outlasts(&self, error: &io::Error) -> bool {
        is_silence(error) || self.keep_going && is_hang_up(error)
    }
}

/// The values of a round, or none once the rank may go.
type Answer = Result<Gathered, String>;

/// The thread's side of [`Plain`].
struct Mailbox {
    requests: UnboundedReceiver<Message>,
    answers: Sender<Answer>,
    /// Whether the rank is waiting in `share`, and so can be given an error.
    sharing: bool,
    aborted: bool,
}

impl Mailbox {
    /// The rank's next request, or `None` once it has dropped its side.
    async fn next(&mut self) -> Option<Message> {
        let request = self.requests.recv().await?;
        self.sharing |= matches!(request, Message::Share(_));
        self.aborted |= matches!(request, Message::End(_));
        Some(request)
    }

    fn deliver(&mut self, values: Gathered) {
        self.sharing = false;
        let _ = self.answers.send(Ok(values));
    }

    /// Ends this rank of a failed job, as a launcher would: by an error if it asks in time, else by
    /// force.
    async fn end(mut self, rank: usize, end: End) {
        let unaware = async {
            if !self.sharing && !self.aborted {
                notify(&format!("rank {rank} ends with its job: {}", end.reason));
            }
            while !self.sharing && !self.aborted && self.next().await.is_some() {}
        };
        if tokio::time::timeout(GRACE, unaware).await.is_err() {
            // Exit handlers would race with the application.
            exit_now(end.status)
        }
        let _ = self.answers.send(Err(end.reason));
    }
}

pub(super) struct Plain {
    rank: usize,
    requests: UnboundedSender<Message>,
    answers: Receiver<Answer>,
}

impl Plain {
    pub(super) fn start(plan: Plan) -> Result<Self, String> {
        let cannot = |error: io::Error| format!("cannot start a thread: {error}");
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let (runtime, rank) = (runtime.map_err(cannot)?, plan.rank);
        let ((requests, inbox), (outbox, answers)) = (unbounded_channel(), channel());
        let mut mailbox =
            Mailbox { requests: inbox, answers: outbox, sharing: false, aborted: false };
        let serve = async move {
            // The rank's first message is what it shares, or why it cannot.
            let Some(first) = mailbox.next().await else { return };
            let outcome = match rank {
                0 => root::serve(&plan, &mut mailbox, first).await,
                _ => member::serve(&plan, &mut mailbox, first).await,
            };
            if let Err(end) = outcome {
                mailbox.end(rank, end).await;
            }
        };
        let thread = crate::os::spawn("ringbell-start", move || runtime.block_on(serve));
        thread.map_err(cannot)?;
        Ok(Self { rank, requests, answers })
    }

    /// Sends a request to the thread and waits for the answer. `None` if the thread has ended.
    fn ask(&self, request: Message) -> Option<Answer> {
        let _ = self.requests.send(request);
        self.answers.recv().ok()
    }
}

impl Protocol for Plain {
    fn share(&mut self, _round: u8, bytes: &[u8]) -> Result<Gathered, String> {
        self.ask(Message::Share(bytes.to_vec())).ok_or("the job is over")?
    }

    fn close(&mut self) -> Result<(), String> {
        self.ask(Message::Finished).transpose().map(drop)
    }

    fn abort(&mut self, status: i32, reason: &str) -> bool {
        let reason =
            format!("rank {} on {} aborted: {reason}", self.rank, crate::base::host_name());
        let _ = self.requests.send(Message::End(End { status, reason }));
        let _ = self.answers.recv_timeout(ABORT_TIMEOUT);
        false
    }

    fn end_failed_job(&mut self, reason: &str) {
        let _ = self.requests.send(Message::PeerFailed(reason.into()));
    }
}
