//! The sparse exchange, by Hoefler, Siebert and Lumsdaine's non-blocking consensus (NBX).
//!
//! A rank sends synchronously, and receives whatever comes. Once all its sends have been matched, it
//! starts an allreduce. So when that completes, every message of every rank has been matched. The
//! allreduce takes the place of a barrier, so that all ranks learn of one rank's error.
//!
//! The call has one sequence number. Its messages have the tag that a persistent call with that number
//! would have. No other call uses this tag, and a failure of the allreduce revokes it.
#![allow(unsafe_code)]

use super::{Communicator, calls::begin};
use crate::{
    Algorithm, Call, Error, Operands, Reducer, Result,
    digest::Digest,
    execute::CollectiveTask,
    history::{History, SEQUENCES},
};
use ringbell_transport::{self as transport, Envelope, Message, Mode, Request, Worker};
use ringbell_typecache::{Datatype, Element, Op, Plain, RawBuffer};
use std::{collections::VecDeque, mem::ManuallyDrop, ptr::NonNull};

impl Communicator {
    /// Sends each message to its rank, and returns those that this rank was sent, in the order of
    /// their senders. Collective. If a destination does not exist, all ranks get an error.
    #[doc(hidden)]
    pub fn sparse_exchange<T: Plain>(
        &self,
        messages: &[(usize, &[T])],
    ) -> Result<Vec<(usize, Vec<T>)>> {
        if self.is_inter() {
            return Err(Error::NotIntra);
        }
        let datatype = T::datatype();
        let address = |&(rank, items): &(usize, &[T])| {
            let data = RawBuffer::of_slice(items.as_ptr().cast_mut(), items.len());
            Some((self.job_rank(rank)?, data))
        };
        let outgoing: Option<Vec<_>> = messages.iter().map(address).collect();

        // The allreduce finds the highest rank that has failed. It counts from 1, and 0 is none.
        let own = self.rank() as u64 + 1;
        let mut failed = if outgoing.is_some() { 0 } else { own };
        let vote = &raw mut failed;
        let call = Call::Allreduce(Operands {
            send: None,
            recv: vote.cast(),
            count: 1,
            datatype: &Datatype::of(Element::U64),
            op: Reducer::Builtin(Op::Max),
        });
        let digest = Digest::of_sparse_exchange(&datatype);
        let mut allreduce = self.task_with(&call, Algorithm::Tuned, false, Some(digest))?;

        let _span = self.endpoint().span(|| digest.name());
        // The check comes before the messages, and not only before the allreduce.
        if let Some(argument_check) = &mut allreduce.argument_check {
            argument_check.rename(digest.name());
            argument_check.begin();
            self.endpoint().wait_until(|worker| {
                worker.name_wait(|| digest.name());
                allreduce.check_arguments(worker)
            })?;
            allreduce.argument_check = None;
        }
        let mut exchange = Exchange {
            history: &self.0.history,
            tag: allreduce.tag,
            digest,
            datatype,
            sends: VecDeque::new(),
            receives: VecDeque::new(),
            received: Vec::new(),
            failure: None,
        };
        // SAFETY: the messages are borrowed until the wait below is over, and that outlasts every send.
        self.endpoint().with(|it| unsafe { exchange.send(it, &outgoing.unwrap_or_default()) });

        let (mut planned, mut started) = (Some(allreduce), None);
        self.endpoint().wait_until(|worker| {
            worker.name_wait(|| digest.name());
            exchange.advance(worker);
            // The allreduce starts even after a failure: later calls wait for its turn in the shared segment.
            if let Some(allreduce) = planned.take_if(|_| exchange.sends.is_empty()) {
                // SAFETY: nothing else uses the vote until this wait, which outlasts the task, is over.
                started = Some(unsafe {
                    if exchange.failure.is_some() {
                        vote.write(own);
                    }
                    spawn(worker, allreduce)
                });
            }
            (worker.test(started.as_ref()?) && exchange.receives.is_empty()).then_some(())
        });
        let reduced = self.endpoint().with(|it| it.take(started.expect("the wait is over")));

        exchange.failure.map_or(Ok(()), Err)?;
        reduced?;
        if let Some(rank) = failed.checked_sub(1) {
            return Err(Error::Mismatch(format!(
                "the sparse exchange has failed on rank {rank}, whose own error says why"
            )));
        }
        exchange.received.sort_by_key(|&(source, _)| source);
        Ok(exchange.received)
    }
}

/// # Safety
/// As for [`begin`].
unsafe fn spawn(worker: &mut Worker, mut task: Box<CollectiveTask>) -> Request {
    // SAFETY: the caller's promise.
    unsafe { begin(&mut task) };
    worker.spawn(task)
}

/// A send or a receive under way, with the job rank of its peer.
struct Transfer {
    peer: usize,
    request: Request,
}

/// The buffer of a receive under way. It leaks if it is dropped, since the transport may still use it.
struct Room<T> {
    items: ManuallyDrop<Vec<T>>,
    count: usize,
}

/// The messages of one call.
struct Exchange<'a, T> {
    history: &'a History,
    /// The tag of the allreduce.
    tag: i32,
    digest: Digest,
    datatype: Datatype,
    sends: VecDeque<Transfer>,
    /// In the order in which the messages came.
    receives: VecDeque<(Transfer, Room<T>)>,
    received: Vec<(usize, Vec<T>)>,
    failure: Option<Error>,
}

impl<T: Plain> Exchange<'_, T> {
    fn message_tag(&self) -> i32 {
        self.tag + SEQUENCES as i32
    }

    fn envelope(&self, rank: usize, tag: i32) -> Envelope {
        Envelope { context: self.history.context, rank, tag, signature: self.digest.0 }
    }

    /// # Safety
    /// The buffers stay valid and unchanged until `self.sends` is empty.
    unsafe fn send(&mut self, worker: &mut Worker, outgoing: &[(usize, RawBuffer)]) {
        for &(peer, ref data) in outgoing {
            let to = self.envelope(peer, self.message_tag());
            // SAFETY: the caller's promise.
            match unsafe { worker.start_send(data, to, Mode::Synchronous) } {
                Ok(request) => self.sends.push_back(Transfer { peer, request }),
                Err(error) => return self.fail(worker, error.into()),
            }
        }
    }

    /// Does what can be done without waiting.
    fn advance(&mut self, worker: &mut Worker) {
        let (context, tag) = (self.history.context, self.message_tag());
        // A revocation discards messages, and their senders may not notice.
        if let Err(error) = worker.check_not_revoked(context, tag) {
            self.fail(worker, error.into());
        }
        while let Some(message) = worker.claim_from_any(context, tag) {
            self.receive(worker, message);
        }
        while let Some(send) = self.sends.pop_front_if(|it| worker.test(&it.request)) {
            if let Err(error) = worker.take(send.request) {
                self.fail(worker, error.into());
            }
        }
        while let Some((receive, room)) =
            self.receives.pop_front_if(|it| worker.test(&it.0.request))
        {
            let mut items = ManuallyDrop::into_inner(room.items);
            match worker.take(receive.request) {
                Ok(_) => {
                    // SAFETY: the message has filled so many items, and any bits are a `T`.
                    unsafe { items.set_len(room.count) };
                    self.received.push((self.rank_of(receive.peer), items));
                }
                Err(error) => self.fail(worker, error.into()),
            }
        }
        if worker.is_stalled() {
            self.check_stall(worker);
        }
    }

    fn rank_of(&self, peer: usize) -> usize {
        self.history.group.rank_of(peer).unwrap_or(peer)
    }

    fn receive(&mut self, worker: &mut Worker, message: Message) {
        let peer = message.status().source;
        match self.make_room(message.status()) {
            Ok((room, buffer)) => {
                // SAFETY: the room is kept with the request, and out of reach until that is done.
                let request = unsafe { worker.start_recv_claimed(&buffer, message) };
                self.receives.push_back((Transfer { peer, request }, room));
            }
            Err(error) => {
                self.fail(worker, error);
                // The sender waits for a receive.
                let nothing = RawBuffer::contiguous(NonNull::dangling().as_ptr(), 0);
                // SAFETY: the buffer has no bytes.
                let request = unsafe { worker.start_recv_claimed(&nothing, message) };
                worker.detach(request, None);
            }
        }
    }

    /// Checks that a message belongs to this call, and allocates exactly what it will fill.
    fn make_room(&self, message: transport::Status) -> Result<(Room<T>, RawBuffer)> {
        let (theirs, bytes, unit) =
            (Digest(message.signature), message.bytes, self.datatype.size());
        let (sender, own) = (self.rank_of(message.source), self.history.rank);
        if !self.digest.matches(theirs) {
            let tag = self.tag as u32;
            return Err(self.history.disagreement(tag, Some(self.digest), sender, theirs));
        }
        if !bytes.is_multiple_of(unit) {
            return Err(Error::disagreement(format_args!(
                "rank {sender} sent {bytes} bytes, but rank {own} expected items of {unit} bytes"
            )));
        }
        let (mut items, count) = (Vec::<T>::new(), bytes.checked_div(unit).unwrap_or(0));
        items.try_reserve_exact(count).map_err(|_| {
            transport::Error::Resource(format!(
                "rank {own} has no memory for the {bytes} bytes that rank {sender} sent"
            ))
        })?;
        let buffer = RawBuffer::new(items.as_mut_ptr().cast(), count, &self.datatype)?;
        Ok((Room { items: ManuallyDrop::new(items), count }, buffer))
    }

    /// Reports a stalled wait to the awaited peers, and looks for a disagreement behind it.
    #[cold]
    fn check_stall(&mut self, worker: &mut Worker) {
        for transfer in self.sends.iter().chain(self.receives.iter().map(|it| &it.0)) {
            match self.failure {
                None => worker.report_blocked(self.envelope(transfer.peer, self.tag)),
                Some(_) => worker.stop_waiting_for(transfer.peer),
            }
        }
        if let Some(error) = self.history.find_disagreement(worker, None) {
            self.fail(worker, error);
        }
    }

    /// Fails the call on every rank, so that none hangs. Transfers that have matched run to their end.
    #[cold]
    fn fail(&mut self, worker: &mut Worker, error: Error) {
        if self.failure.is_none() {
            self.failure = Some(self.history.fail_call(worker, self.tag, error));
        }
    }
}
