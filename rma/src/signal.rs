//! A put that tells its target, and the wait for that.

use crate::{
    Signal, Target, Update, Window, access::Access, control::Watch, line::Mark, update::Effect,
};
use ringbell_collectives::{Data, Error, Result};
use ringbell_transport::Worker;
use ringbell_typecache::{Datatype, Element, Op, RawBuffer};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

static WORD: Datatype = Datatype::of(Element::U64);

/// A long wait opens channels to so many of the next ranks, to hear of their end. In a larger
/// window, a failure goes round from rank to rank.
const WATCHED: usize = 32;

impl Window {
    fn locate_signal(&self, rank: usize, displacement: usize) -> Result<RawBuffer> {
        let word = self.locate(&Target { rank, displacement, count: 1, datatype: &WORD })?;
        if word.span(0..word.len()).start.is_multiple_of(align_of::<AtomicU64>()) {
            return Ok(word);
        }
        Err(Error::Buffer(format!(
            "the signal at displacement {displacement} of rank {rank} is not aligned: put it at a \
             multiple of 8 bytes"
        )))
    }

    /// Puts, and then updates a word of the same target, which never shows before the data does.
    ///
    /// # Safety
    /// As for `put`.
    pub unsafe fn put_signal(
        &self,
        origin: Data,
        target: Target,
        signal_at: usize,
        signal: Signal,
    ) -> Result<()> {
        let theirs = &self.locate_signal(target.rank, signal_at)?;
        // SAFETY: the caller's promise.
        unsafe { self.put(origin, target)? };
        // Commands keep their order, but may overtake a transfer. And a dynamic window may refuse.
        let member = &self.members[target.rank];
        self.settle(member, |line| {
            if self.dynamic { line.issued } else { Mark { commands: 0, ..line.issued } }
        })?;

        let (update, mut value) = match signal {
            Signal::Set(value) => (Update::Replace, value),
            Signal::Add(value) => (Update::Reduce(Op::Sum), value),
        };
        let (effect, given) =
            (Effect::new(update, Element::U64)?, RawBuffer::of_slice(&raw mut value, 1));
        let access =
            Access { effect, given: Some(&given), fetched: None, theirs, bytes: given.len() };
        // SAFETY: the operand outlives the call, and the word lies in the window.
        unsafe { self.update(member, &access)? };
        if member.mapped && member.control.is_some_and(|words| words.listeners().load(SeqCst) > 0) {
            self.endpoint().lock().rouse(member.job_rank);
        }
        Ok(())
    }

    /// The engine's lock keeps the word from being detached.
    fn load_signal(&self, word: &RawBuffer, _locked: &Worker) -> Result<u64> {
        if self.dynamic && !self.common.exposes(word.pieces(0..word.len())) {
            return Err(Error::OutsideWindow("the signal is not attached: attach it first".into()));
        }
        let word = word.as_contiguous().expect("one run");
        // SAFETY: it is aligned, and lies in this rank's part.
        Ok(unsafe { AtomicU64::from_ptr(word.cast()) }.load(SeqCst))
    }

    /// Waits until a signal in this rank's own part is ready, and returns it. It fails when any
    /// rank of the window is gone, since that one may have been the sender.
    pub fn wait_until(&self, signal_at: usize, mut ready: impl FnMut(u64) -> bool) -> Result<u64> {
        let word = self.locate_signal(self.communicator.rank(), signal_at)?;
        let control = self.own().control.expect("a rank is on its own machine");
        let (mut watch, mut trouble) = (Watch::default(), None);
        control.listeners().fetch_add(1, SeqCst);
        let outcome = self.endpoint().wait_until(|worker| {
            worker.name_wait(|| "a signal in a window");
            // A sender may signal and go, so the signal has one more chance after any trouble.
            let earlier = trouble.take();
            match self.load_signal(&word, worker) {
                Ok(value) if !ready(value) => {
                    trouble = watch.is_due().then(|| self.check_senders(worker).err()).flatten();
                    earlier.map(Err)
                }
                outcome => Some(outcome),
            }
        });
        control.listeners().fetch_sub(1, SeqCst);
        outcome
    }

    fn check_senders(&self, worker: &mut Worker) -> Result<()> {
        let (rank, size) = (self.communicator.rank(), self.members.len());
        for step in (1..size).take(WATCHED) {
            worker.check(self.members[(rank + step) % size].job_rank)?;
        }
        self.check_no_deaths(worker)
    }

    /// Fails if a rank of the window is known to have died.
    pub(crate) fn check_no_deaths(&self, worker: &Worker) -> Result<()> {
        let ranks = self.members.iter().map(|member| member.job_rank);
        worker.failure_among(ranks).map_or(Ok(()), |error| Err(error.into()))
    }
}
