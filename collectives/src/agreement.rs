//! The protocol by which the live ranks of a communicator decide on one value, while any may die.
//!
//! The lowest live rank coordinates. It combines the ranks' votes, and then sends all of them
//! `Propose`, `Commit` and `Release`, each once all have answered the one before. If it dies, the
//! next takes over, and proposes what was last proposed to itself, if anything was.
//!
//! - No rank commits until every live rank holds the proposal. So all later coordinators propose that
//!   one, and all ranks decide alike, even those that die afterwards.
//! - No rank is released until every live rank has committed. One that has committed and loses its
//!   coordinator sends the decision to all. So nobody ever waits for a rank that has returned.
//!
//! It relies on messages between live ranks arriving in order, and on no live rank being taken for
//! dead. This module does no I/O: `communicator/voting.rs` carries the messages.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

/// What one rank contributes, and what all decide. Ranks are those of the communicator.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Vote {
    /// The bits that every voter has set.
    pub flags: u64,
    /// The coordinator's proposal for the id of a new communicator.
    pub id: u64,
    /// Some voter knows that the communicator is revoked.
    pub revoked: bool,
    /// The ranks that some voter knows to have failed, and those that have not voted.
    pub failed: BTreeSet<usize>,
    /// The failures that every voter has acknowledged.
    pub acknowledged: BTreeSet<usize>,
}

impl Vote {
    fn add(&mut self, other: Vote) {
        self.flags &= other.flags;
        self.revoked |= other.revoked;
        self.failed.extend(other.failed);
        self.acknowledged.retain(|rank| other.acknowledged.contains(rank));
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Message {
    Vote(Vote),
    Propose(Vote),
    Decided(Vote),
    Commit,
    Release,
    /// The answer to `Propose` and to `Commit`.
    Ack,
}

impl Message {
    pub fn encode(&self) -> Vec<u64> {
        let (kind, vote) = match self {
            Message::Vote(vote) => (0, vote),
            Message::Propose(vote) => (1, vote),
            Message::Decided(vote) => (2, vote),
            Message::Commit => return vec![3],
            Message::Release => return vec![4],
            Message::Ack => return vec![5],
        };
        let head = [kind, vote.flags, vote.id, vote.revoked.into(), vote.failed.len() as u64];
        let ranks = vote.failed.iter().chain(&vote.acknowledged).map(|&rank| rank as u64);
        head.into_iter().chain(ranks).collect()
    }

    pub fn decode(words: &[u64]) -> Option<Message> {
        Some(match *words {
            [kind @ 0..=2, flags, id, revoked, failures, ref ranks @ ..] => {
                let lists = <[_; 2]>::from(ranks.split_at_checked(failures as usize)?);
                let [failed, acknowledged] =
                    lists.map(|list| list.iter().map(|&rank| rank as usize).collect());
                let vote = Vote { flags, id, revoked: revoked != 0, failed, acknowledged };
                [Message::Vote, Message::Propose, Message::Decided][kind as usize](vote)
            }
            [3] => Message::Commit,
            [4] => Message::Release,
            [5] => Message::Ack,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Voting,
    /// Only a coordinator has this stage.
    Proposing,
    Committed,
    Decided,
}

/// One rank's part in one agreement.
pub(crate) struct Agreement {
    rank: usize,
    size: usize,
    coordinator: usize,
    stage: Stage,
    /// This rank's vote, with those that it has received.
    vote: Vote,
    proposal: Option<Vote>,
    /// The ranks whose answer a coordinator lacks. At first that is their vote.
    awaited: BTreeSet<usize>,
    /// The messages that are to be sent, in order, with their receivers.
    pub outbox: Vec<(usize, Message)>,
}

impl Agreement {
    pub fn new(rank: usize, size: usize, vote: Vote) -> Agreement {
        let outbox = Vec::from_iter((rank != 0).then(|| (0, Message::Vote(vote.clone()))));
        let awaited = (0..size).filter(|&other| other != rank).collect();
        let (coordinator, stage, proposal) = (0, Stage::Voting, None);
        Agreement { rank, size, coordinator, stage, vote, proposal, awaited, outbox }
    }

    /// The rank may return with it once its outbox has been sent.
    pub fn decision(&self) -> Option<&Vote> {
        self.proposal.as_ref().filter(|_| self.stage == Stage::Decided)
    }

    pub fn receive(&mut self, from: usize, message: Message) {
        match message {
            _ if self.stage == Stage::Decided => {}
            Message::Decided(decision) => {
                self.proposal = Some(decision);
                self.spread_decision();
            }
            // Its sender may know sooner than this rank that it is the coordinator.
            Message::Vote(vote) if self.stage == Stage::Voting => {
                self.awaited.remove(&from);
                self.vote.add(vote);
            }
            Message::Vote(_) => {}
            Message::Ack => _ = self.awaited.remove(&from),
            // A dead coordinator's messages may come late.
            _ if from != self.coordinator => {}
            Message::Propose(proposal) => {
                self.proposal = Some(proposal);
                self.outbox.push((from, Message::Ack));
            }
            Message::Commit => {
                self.stage = Stage::Committed;
                self.outbox.push((from, Message::Ack));
            }
            Message::Release => self.stage = Stage::Decided,
        }
    }

    /// Does what the messages so far allow. `is_gone` is asked about the ranks that this one waits
    /// for, and must in the end be true of any that has died or finished.
    pub fn advance(&mut self, mut is_gone: impl FnMut(usize) -> bool) {
        while self.stage != Stage::Decided {
            if self.coordinator == self.rank {
                let gone = Vec::from_iter(self.awaited.extract_if(.., |&rank| is_gone(rank)));
                self.vote.failed.extend(gone);
                if !self.awaited.is_empty() {
                    return;
                }
                self.begin_next_stage();
            } else if !is_gone(self.coordinator) {
                return;
            } else if self.stage == Stage::Committed {
                self.spread_decision();
            } else {
                self.coordinator += 1;
                if self.coordinator != self.rank {
                    self.outbox.push((self.coordinator, Message::Vote(self.vote.clone())));
                }
            }
        }
    }

    fn begin_next_stage(&mut self) {
        let message;
        (self.stage, message) = match self.stage {
            Stage::Voting => {
                let proposal = self.proposal.get_or_insert_with(|| self.vote.clone());
                (Stage::Proposing, Message::Propose(proposal.clone()))
            }
            Stage::Proposing => (Stage::Committed, Message::Commit),
            Stage::Committed | Stage::Decided => (Stage::Decided, Message::Release),
        };
        self.awaited.extend(self.rank + 1..self.size);
        self.outbox.extend(self.awaited.iter().map(|&rank| (rank, message.clone())));
    }

    fn spread_decision(&mut self) {
        let decision = Message::Decided(self.proposal.clone().expect("it was proposed"));
        let others = (self.coordinator..self.size).filter(|&rank| rank != self.rank);
        self.outbox.extend(others.map(|rank| (rank, decision.clone())));
        self.stage = Stage::Decided;
    }
}
