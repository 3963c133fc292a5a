//! A lane is a connection's queue pair on one rail.
//!
//! Its work requests are numbered from 1. Few are signalled, and a completion covers all before it.
//! The send queue's free entries are counted here, since not every device reports an overflow.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::Arc;

use super::nic::{Nic, Queue};
use crate::base::Counters;
use crate::memory::Run;
use crate::verbs::{Limits, Opcode, QueueStatus, RECEIVES, Sge, WorkRequest};

pub(super) struct Lane {
    queue: Box<dyn Queue>,
    status: Arc<QueueStatus>,
    pub(super) nic: Arc<dyn Nic>,
    pub(super) limits: Limits,
    /// The same at both ends of the connection.
    pub(super) id: u8,
    /// The index of our keys, and that of the peer's.
    pub(super) rail: usize,
    pub(super) their_rail: usize,

    /// Numbers of work requests: the last that was posted, signalled, and completed.
    pub(super) posted: u64,
    pub(super) signalled: u64,
    pub(super) completed: u64,
    /// The signalled work requests in flight, each with the value that [`Self::post`] got.
    signals: VecDeque<(u64, u64)>,
    /// The value of the last of those that has completed.
    pub(super) confirmed: u64,
    /// The numbers of the reads and atomics in flight.
    reads: VecDeque<u64>,
    /// How much of the counts in `status` has been taken.
    completions: u64,
    immediates: u64,

    /// The chain that is being built, and its SGEs.
    requests: Vec<WorkRequest>,
    sges: Vec<Sge>,
}

impl Lane {
    /// `queue` is connected, and belongs to `nic`.
    pub(super) fn new(
        mut queue: Box<dyn Queue>,
        nic: Arc<dyn Nic>,
        id: u8,
        [rail, their_rail]: [usize; 2],
    ) -> Self {
        // Before the peer can send a write with immediate, which would stall its queue pair.
        (0..RECEIVES).for_each(|_| queue.post_receive());
        let limits = queue.limits();
        Self {
            status: queue.status().clone(),
            queue,
            nic,
            limits,
            id,
            rail,
            their_rail,
            posted: 0,
            signalled: 0,
            completed: 0,
            signals: VecDeque::with_capacity(limits.depth),
            confirmed: 0,
            reads: VecDeque::new(),
            completions: 0,
            immediates: 0,
            requests: Vec::with_capacity(2),
            sges: Vec::with_capacity(2),
        }
    }

    #[inline]
    pub(super) fn failure(&self) -> Option<&String> {
        self.status.failure()
    }

    #[inline]
    pub(super) fn free_entries(&self) -> usize {
        self.limits.depth - (self.posted - self.completed) as usize
    }

    pub(super) fn free_reads(&self) -> usize {
        self.limits.max_reads - self.reads.len()
    }

    /// Adds a work request with one SGE to the chain.
    #[inline]
    pub(super) fn add(&mut self, opcode: Opcode, local: Sge, address: u64, key: u32) {
        self.add_request(opcode, address, key);
        self.add_sge(local);
    }

    #[inline]
    fn add_request(&mut self, opcode: Opcode, address: u64, key: u32) {
        self.posted += 1;
        if opcode.reads() {
            self.reads.push_back(self.posted);
        }
        let (sges, inline) = (self.sges.len()..self.sges.len(), !opcode.reads());
        self.requests.push(WorkRequest { opcode, sges, address, key, inline, signalled: false });
    }

    #[inline]
    fn add_sge(&mut self, sge: Sge) {
        let request = self.requests.last_mut().expect("one was added");
        request.inline &= request.sges.is_empty() && sge.length as usize <= self.limits.max_inline;
        request.sges.end += 1;
        self.sges.push(sge);
    }

    /// Adds up to `room` work requests, and returns the bytes that they cover. Each covers one
    /// contiguous remote range, with an SGE for each local piece.
    pub(super) fn add_runs(
        &mut self,
        opcode: Opcode,
        runs: impl Iterator<Item = Run>,
        [local_key, remote_key]: [u32; 2],
        room: usize,
    ) -> usize {
        let Limits { max_sge, max_read_sge, max_message, .. } = self.limits;
        let max_sge = if opcode.reads() { max_read_sge } else { max_sge };
        let (mut covered, mut remote_end, mut request_len) = (0, 0, 0);
        for mut run in runs {
            while run.len > 0 {
                if run.theirs != remote_end
                    || request_len == max_message
                    || self.requests.last().is_none_or(|request| request.sges.len() == max_sge)
                {
                    if self.requests.len() == room {
                        return covered;
                    }
                    self.add_request(opcode, run.theirs as u64, remote_key);
                    request_len = 0;
                }
                let len = run.len.min(max_message - request_len);
                self.add_sge(Sge { address: run.ours as u64, length: len as u32, key: local_key });
                (run.ours, run.theirs, run.len) = (run.ours + len, run.theirs + len, run.len - len);
                (remote_end, request_len) = (run.theirs, request_len + len);
                covered += len;
            }
        }
        covered
    }

    /// Posts the chain. With `signal`, its last work request generates a completion, which sets
    /// `confirmed` to that value.
    #[inline]
    pub(super) fn post(&mut self, signal: Option<u64>, counters: &mut Counters) {
        if let (Some(value), Some(last)) = (signal, self.requests.last_mut()) {
            (last.signalled, self.signalled) = (true, self.posted);
            self.signals.push_back((self.posted, value));
        }
        counters.work_requests += self.requests.len() as u64;
        // SAFETY: the link drops its lanes before its own memory. A user's buffer stays valid until
        // its transfer is reported complete, or the link is dropped.
        unsafe { self.queue.post(&self.requests, &self.sges) };
        self.requests.clear();
        self.sges.clear();
    }

    /// Takes what the last poll of the port has found, and returns whether the peer has sent a write
    /// with immediate.
    #[inline]
    pub(super) fn take_completions(&mut self, counters: &mut Counters) -> bool {
        while self.completions < self.status.completions() {
            let signal = self.signals.pop_front().expect("completions come in order");
            (self.completed, self.confirmed) = signal;
            while self.reads.pop_front_if(|read| *read <= self.completed).is_some() {}
            self.completions += 1;
            counters.completions += 1;
        }
        let before = std::mem::replace(&mut self.immediates, self.status.immediates());
        (before..self.immediates).for_each(|_| self.queue.post_receive());
        before < self.immediates
    }
}
