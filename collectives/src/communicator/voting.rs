//! Carries the messages of an agreement, in a context that no revocation touches.
#![allow(unsafe_code)]

use super::Communicator;
use crate::{
    Result,
    agreement::{Agreement, Message, Vote},
};
use ringbell_transport::{Envelope, Mode, Request, Worker};
use ringbell_typecache::RawBuffer;
use std::{collections::VecDeque, mem::ManuallyDrop};

/// A late message of so many earlier agreements is discarded. Tags wrap, so it cannot be all.
const DISCARDED_TAGS: i32 = 1 << 20;

/// A send or a receive under way. Dropping it leaks its words, which the transport may still use.
struct Transfer {
    peer: usize,
    request: Request,
    words: ManuallyDrop<Vec<u64>>,
}

impl Transfer {
    /// The words of a transfer that is done, if it has succeeded.
    fn finish(self, worker: &mut Worker) -> Option<Vec<u64>> {
        let words = ManuallyDrop::into_inner(self.words);
        worker.take(self.request).ok().map(|_| words)
    }
}

struct Voting<'a> {
    communicator: &'a Communicator,
    context: u64,
    tag: i32,
    agreement: Agreement,
    /// In the order in which the messages came.
    receives: VecDeque<Transfer>,
    sends: VecDeque<Transfer>,
}

/// Returns the decision, once the other ranks need nothing more of this one.
pub(super) fn run(communicator: &Communicator, context: u64, tag: i32, vote: Vote) -> Result<Vote> {
    let agreement = Agreement::new(communicator.rank(), communicator.size(), vote);
    let (receives, sends) = Default::default();
    let mut voting = Voting { communicator, context, tag, agreement, receives, sends };
    let _span = communicator.endpoint().span(|| "agreement");
    communicator.endpoint().wait_until(|worker| voting.advance(worker).transpose())
}

impl Voting<'_> {
    fn advance(&mut self, worker: &mut Worker) -> Result<Option<Vote>> {
        worker.name_wait(|| "an agreement");
        let communicator = self.communicator;
        let job_rank = |rank| communicator.job_rank(rank).expect("a member");
        self.receive(worker);
        self.agreement.advance(|rank| worker.check(job_rank(rank)).is_err());
        // If this rank has left the job, all others only seem to be gone.
        let is_in_job = worker.check(communicator.endpoint().rank());
        for (rank, message) in std::mem::take(&mut self.agreement.outbox) {
            self.send(worker, job_rank(rank), &message);
        }
        while let Some(send) = self.sends.pop_front_if(|it| worker.test(&it.request)) {
            send.finish(worker);
        }
        is_in_job?;
        let is_idle = self.sends.is_empty() && self.receives.is_empty();
        let decision = self.agreement.decision().filter(|_| is_idle).cloned();
        // Also with no failure known: the coordinator may die after it has released only some ranks.
        if decision.is_some() {
            worker.discard_messages(self.context, self.tag - DISCARDED_TAGS..=self.tag);
        }
        Ok(decision)
    }

    fn receive(&mut self, worker: &mut Worker) {
        while let Some(message) = worker.claim_from_any(self.context, self.tag) {
            let status = message.status();
            let mut words = ManuallyDrop::new(vec![0_u64; status.bytes / size_of::<u64>()]);
            let buffer = RawBuffer::of_slice(words.as_mut_ptr(), words.len());
            // SAFETY: the words are kept with the request, and out of reach until that is done.
            let request = unsafe { worker.start_recv_claimed(&buffer, message) };
            self.receives.push_back(Transfer { peer: status.source, request, words });
        }
        while let Some(receive) = self.receives.pop_front_if(|it| worker.test(&it.request)) {
            let from = self.communicator.rank_of(receive.peer);
            let message = receive.finish(worker).and_then(|words| Message::decode(&words));
            if let Some((from, message)) = from.zip(message) {
                self.agreement.receive(from, message);
            }
        }
    }

    /// A send fails only if its receiver is gone, which the protocol allows for.
    fn send(&mut self, worker: &mut Worker, peer: usize, message: &Message) {
        let (mut words, to) = (message.encode(), Envelope::untyped(self.context, peer, self.tag));
        let buffer = RawBuffer::of_slice(words.as_mut_ptr(), words.len());
        // SAFETY: as for a receive.
        if let Ok(request) = unsafe { worker.start_send(&buffer, to, Mode::Standard) } {
            self.sends.push_back(Transfer { peer, request, words: ManuallyDrop::new(words) });
        }
    }
}
