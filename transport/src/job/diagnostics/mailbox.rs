//! Where a rank's lookout and those of its peers put their questions to each other.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::oneshot::Sender;

use crate::connect::{Asker, Control};
use crate::os::signal;

/// For how long one look at the engine serves as the answer.
const FRESH_FOR: Duration = Duration::from_millis(250);
const ANSWER_WITHIN: Duration = Duration::from_secs(3);

/// A rank's answer.
#[derive(Clone, Debug, PartialEq, bincode::Encode, bincode::Decode)]
pub(crate) enum Standing {
    /// With no rank named, it waits for any. A wildcard receive is often posted for good, so beside
    /// other waits it does not count.
    Waiting(Vec<usize>),
    /// It waits for nobody. The text follows "rank 3".
    Late(String),
}

fn format() -> impl bincode::config::Config {
    bincode::config::standard().with_limit::<4096>()
}

impl Standing {
    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        bincode::decode_from_slice(bytes, format()).ok().map(|(standing, _)| standing)
    }
}

#[derive(Default)]
struct Tray {
    answer: Option<(Instant, Vec<u8>)>,
    /// The lookout is asking others, perhaps the very rank that asks it. Its last answer must do.
    away: bool,
    questions: Vec<Sender<Vec<u8>>>,
}

impl Tray {
    /// Returns whether that was all.
    fn reply(&mut self) -> bool {
        if let Some((_, answer)) =
            self.answer.as_ref().filter(|(at, _)| self.away || at.elapsed() < FRESH_FOR)
        {
            self.questions.drain(..).for_each(|question| _ = question.send(answer.clone()));
        }
        self.questions.is_empty()
    }
}

pub(crate) struct Mailbox {
    tray: Arc<Mutex<Tray>>,
    /// None in a job of one rank.
    asker: Option<Asker>,
}

fn lock(tray: &Mutex<Tray>) -> MutexGuard<'_, Tray> {
    tray.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Mailbox {
    pub(crate) fn new(control: Option<&Control>) -> Self {
        let tray = Arc::<Mutex<Tray>>::default();
        let shared = Arc::downgrade(&tray);
        // The service thread must not wait for the engine, whose holder may be waiting for it.
        let take = move |question| {
            if let Some(tray) = shared.upgrade() {
                let mut tray = lock(&tray);
                tray.questions.push(question);
                if !tray.reply() {
                    signal::wake();
                }
            }
        };
        if let Some(control) = control {
            control.on_question(Box::new(take));
        }
        Self { tray, asker: control.map(Control::asker) }
    }

    pub(super) fn has_questions(&self) -> bool {
        !lock(&self.tray).questions.is_empty()
    }

    pub(super) fn answer(&self, standing: &Standing) {
        let mut tray = lock(&self.tray);
        let bytes = bincode::encode_to_vec(standing, format()).unwrap_or_default();
        tray.answer = Some((Instant::now(), bytes));
        tray.reply();
    }

    pub(super) fn set_away(&self, away: bool) {
        let mut tray = lock(&self.tray);
        tray.away = away;
        tray.reply();
    }

    /// `None` if that rank has left the job.
    pub(super) fn ask(&self, rank: usize, host: &str) -> Option<Standing> {
        let silent = |cause: &str| {
            Standing::Late(format!("(on {host}), which may be stopped, or in a debugger: {cause}"))
        };
        match self.asker.as_ref()?.ask(rank, ANSWER_WITHIN) {
            Ok(answer) => {
                Some(Standing::decode(&answer?).unwrap_or_else(|| silent("it is still starting")))
            }
            Err(cause) => Some(silent(&cause)),
        }
    }
}
