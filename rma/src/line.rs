//! The traffic from this rank to one target: what was issued, and what is complete.

use crate::{command::Verdict, control::gone_with_lock};
use ringbell_collectives::{Error, Result};
use ringbell_transport::{Request, Worker};
use ringbell_typecache::RawBuffer;
use std::collections::VecDeque;

const MOST_COMMANDS: u64 = 64;
const MOST_TRANSFERS: u64 = 256;

/// A point in the traffic to one target: the numbers of a command and of a transfer.
#[derive(Clone, Copy, Default)]
pub(crate) struct Mark {
    pub commands: u64,
    pub transfers: u64,
}

pub(crate) struct Awaited {
    pub request: Request,
    pub reply: Vec<u8>,
    /// Where the reply's bytes belong: a buffer, and a position in it.
    pub result: Option<(RawBuffer, usize)>,
}

/// The traffic to one target.
#[derive(Default)]
pub(crate) struct Line {
    pub issued: Mark,
    /// Up to here it uses the caller's buffers.
    pub lent: Mark,
    pub completed: Mark,
    pub awaited: VecDeque<Awaited>,
    pub active: bool,
    pub error: Option<Error>,
}

impl Line {
    pub fn has_reached(&self, mark: Mark) -> bool {
        self.completed.commands >= mark.commands && self.completed.transfers >= mark.transfers
    }

    pub fn is_full(&self) -> bool {
        self.issued.commands - self.completed.commands >= MOST_COMMANDS
            || self.issued.transfers - self.completed.transfers >= MOST_TRANSFERS
    }

    /// A refused access is reported once; a lost peer for ever.
    pub fn outcome(&mut self) -> Result<()> {
        let refusal = self.error.take_if(|error| matches!(error, Error::OutsideWindow(_)));
        refusal.or_else(|| self.error.clone()).map_or(Ok(()), Err)
    }

    pub fn advance(&mut self, peer: usize, worker: &mut Worker, spare: &mut Vec<Vec<u8>>) {
        if self.completed.transfers < self.issued.transfers {
            let completed = worker.advance_transfers(peer);
            let completed = completed.map_err(|error| self.error = Some(error.into()));
            self.completed.transfers = completed.unwrap_or(u64::MAX).min(self.issued.transfers);
        }
        while let Some(awaited) = self.awaited.pop_front_if(|next| worker.test(&next.request)) {
            let Awaited { request, reply, result } = awaited;
            match worker.take(request).map(|_| Verdict::read(&reply)) {
                Ok(Verdict::Done) => {
                    if let Some((buffer, at)) = result {
                        let bytes = &reply[Verdict::BYTES..];
                        // SAFETY: the result is lent until this reply is counted, and has the room.
                        unsafe { buffer.unpack(at, bytes.as_ptr(), bytes.len()) };
                    }
                }
                Ok(Verdict::Outside) => {
                    self.error.get_or_insert(Error::OutsideWindow(format!(
                        "rank {peer} of the job has not attached the memory that an access named: \
                         attach it first, and give its address as the displacement"
                    )));
                }
                Ok(Verdict::BlockedBy(rank)) => self.error = Some(gone_with_lock(rank, worker)),
                Err(error) => self.error = Some(error.into()),
            }
            self.completed.commands += 1;
            if spare.len() < MOST_COMMANDS as usize {
                spare.push(reply);
            }
        }
    }
}
