//! What an origin knows of its accesses to one target: which were issued, and which are complete.

use crate::{
    access::ResultBuffer, command::ReplyStatus, control::abandoned_lock_error, message::Receive,
};
use ringbell_collectives::{Error, Group, Result};
use ringbell_transport::{Request, Started, Worker};
use std::collections::VecDeque;

const MAX_COMMANDS: u64 = 64;
const MAX_TRANSFERS: u64 = 256;

/// A point in the accesses to one target: the number of a batch of commands, and that of a transfer.
#[derive(Clone, Copy, Default)]
pub(crate) struct Mark {
    pub commands: u64,
    pub transfers: u64,
}

/// A batch that has been sent.
pub(crate) struct Pending {
    pub reply: Receive,
    /// Where the fetched bytes go.
    pub result: Option<ResultBuffer>,
    /// The send of a streamed operand, unless that was done at once.
    pub operand: Option<Request>,
}

impl Pending {
    fn test(&self, worker: &mut Worker) -> bool {
        self.reply.test(worker) && self.operand.as_ref().is_none_or(|send| worker.test(send))
    }
}

#[derive(Default)]
pub(crate) struct TargetState {
    /// The commands that have not been sent yet.
    pub batch: Vec<u8>,
    pub issued: Mark,
    /// The last accesses that use a caller's buffer. Local completion waits for these.
    pub with_buffers: Mark,
    pub completed: Mark,
    pub pending: VecDeque<Pending>,
    /// Whether the client lists it as active.
    pub active: bool,
    pub error: Option<Error>,
    /// Whether this rank is a user of the target's device. `None` until it has tried to become one.
    pub joined: Option<bool>,
    /// Whether the device may no longer update the target's integers.
    pub revoked: bool,
    /// The number of the last transfer that was an atomic update.
    last_atomic: u64,
    /// The [`word_bit`] of each such update that may be under way.
    atomic_words: u64,
}

/// Words that share a bit only wait for each other needlessly.
fn word_bit(address: usize) -> u64 {
    1 << (address / 8 % 64)
}

impl TargetState {
    pub fn has_reached(&self, mark: Mark) -> bool {
        self.completed.commands >= mark.commands && self.completed.transfers >= mark.transfers
    }

    pub fn is_full(&self) -> bool {
        self.issued.commands - self.completed.commands >= MAX_COMMANDS
            || self.issued.transfers - self.completed.transfers >= MAX_TRANSFERS
    }

    pub fn add_batch(&mut self, pending: Pending) {
        self.issued.commands += 1;
        if pending.result.is_some() || pending.operand.is_some() {
            self.with_buffers.commands = self.issued.commands;
        }
        self.pending.push_back(pending);
    }

    /// Returns whether the transport has taken the transfer.
    pub fn add_transfer(&mut self, started: Started) -> bool {
        let Started::Posted { number, uses_buffer } = started else {
            return started != Started::Refused;
        };
        if self.completed.transfers >= self.issued.transfers {
            // The transport numbers the transfers of all windows. Those in between are not ours.
            self.completed.transfers = number - 1;
        }
        self.issued.transfers = number;
        if uses_buffer {
            self.with_buffers.transfers = number;
        }
        true
    }

    /// Like `add_transfer`, for an update of the word at `address`.
    pub fn add_atomic(&mut self, started: Started, address: usize) -> bool {
        if self.has_reached(self.atomics()) {
            self.atomic_words = 0;
        }
        if let Started::Posted { number, .. } = started {
            self.last_atomic = number;
            self.atomic_words |= word_bit(address);
        }
        self.add_transfer(started)
    }

    /// The mark after the last atomic update.
    pub fn atomics(&self) -> Mark {
        Mark { commands: 0, transfers: self.last_atomic }
    }

    /// What must be complete before the device updates the word at `address`.
    pub fn before_atomic(&self, address: usize) -> Mark {
        let is_updated = self.atomic_words & word_bit(address) != 0;
        Mark { transfers: if is_updated { self.last_atomic } else { 0 }, ..self.issued }
    }

    /// Reports a refused access once, and a failed peer every time.
    pub fn outcome(&mut self) -> Result<()> {
        let refusal = self.error.take_if(|error| matches!(error, Error::OutsideWindow(_)));
        refusal.or_else(|| self.error.clone()).map_or(Ok(()), Err)
    }

    pub fn advance(
        &mut self,
        peer: usize,
        group: &Group,
        worker: &mut Worker,
        spare: &mut Vec<Vec<u8>>,
    ) {
        if self.completed.transfers < self.issued.transfers {
            let completed = worker.advance_transfers(peer);
            let completed = completed.map_err(|error| self.error = Some(error.into()));
            self.completed.transfers = completed.unwrap_or(u64::MAX).min(self.issued.transfers);
        }
        while let Some(pending) = self.pending.pop_front_if(|next| next.test(worker)) {
            let Pending { reply, result, operand } = pending;
            let sent = operand.map_or(Ok(()), |send| worker.take(send).map(drop));
            let (reply, outcome) = reply.finish(worker);
            match outcome.and(sent).map(|()| ReplyStatus::read(&reply)) {
                Ok(ReplyStatus::Done) => {
                    if let Some(result) = result {
                        result.store(&reply[ReplyStatus::BYTES..]);
                    }
                }
                Ok(ReplyStatus::Outside) => {
                    self.error.get_or_insert(Error::OutsideWindow(format!(
                        "rank {peer} of the job has not attached the memory that an access named: \
                         attach it first, and give its address as the displacement"
                    )));
                }
                Ok(ReplyStatus::BlockedBy(rank)) => {
                    self.error =
                        Some(abandoned_lock_error(group.job_rank(rank).unwrap_or(peer), worker))
                }
                Err(error) => self.error = Some(error.into()),
            }
            self.completed.commands += 1;
            if spare.len() < MAX_COMMANDS as usize {
                spare.push(reply);
            }
        }
    }
}
