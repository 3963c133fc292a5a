//! The origin's side of accesses that outlast their call: remote writes, reads and atomics
//! (*transfers*), and commands that await their replies. Each kind is bounded for each target, and
//! completes in order.
//!
//! Commands collect in a batch for each target. Under a lock each is sent at once. Otherwise the
//! batch waits until it is full, a command fetches or is streamed, or the epoch ends.

use crate::{
    Common, LockKind, Member, Window,
    access::{Access, ResultBuffer},
    command::{self, ReplyStatus, StreamCommand},
    lock,
    message::{self, COMMAND, OPERAND, REPLY, Receive},
    target_state::{Mark, Pending, TargetState},
};
use foldhash::HashMap;
use ringbell_collectives::{Error, Group, Result};
use ringbell_transport::{self as transport, Envelope, Request, Task, Worker};
use std::sync::{Arc, atomic::Ordering::Relaxed};

/// A batch of this length is sent without waiting for more.
const FULL_BATCH: usize = 16 << 10;

pub(crate) struct Client {
    context: u64,
    group: Group,
    /// By rank in the job.
    targets: HashMap<usize, TargetState>,
    /// The targets that have accesses under way, or an error to report.
    active: Vec<usize>,
    /// Buffers of earlier replies, for reuse.
    spare: Vec<Vec<u8>>,
    /// Empty. `await_all_completions` borrows its capacity, so that a fence allocates nothing.
    marks: Vec<(usize, Mark)>,
}

impl Client {
    pub fn new(context: u64, group: Group) -> Client {
        let (active, spare, marks) = Default::default();
        Client { context, group, targets: HashMap::default(), active, spare, marks }
    }

    pub fn target(&mut self, peer: usize) -> &mut TargetState {
        self.targets.entry(peer).or_default()
    }

    pub fn activate(&mut self, peer: usize) -> &mut TargetState {
        let target = self.targets.entry(peer).or_default();
        if !std::mem::replace(&mut target.active, true) {
            self.active.push(peer);
        }
        target
    }

    pub fn advance(&mut self, worker: &mut Worker) {
        self.active.retain(|peer| {
            let target = self.targets.get_mut(peer).expect("an active target has a state");
            target.advance(*peer, &self.group, worker, &mut self.spare);
            target.active = !target.has_reached(target.issued) || target.error.is_some();
            target.active
        });
    }

    pub fn has_transfers(&self) -> bool {
        let mut targets = self.active.iter().map(|peer| &self.targets[peer]);
        targets.any(|target| target.completed.transfers < target.issued.transfers)
    }

    /// The outcome of the accesses up to `mark`, or `None` while any is under way.
    fn outcome(&mut self, peer: usize, mark: Mark, worker: &mut Worker) -> Option<Result<()>> {
        let Some(target) = self.targets.get_mut(&peer) else {
            return Some(Ok(()));
        };
        if !target.has_reached(mark) {
            target.advance(peer, &self.group, worker, &mut self.spare);
        }
        target.has_reached(mark).then(|| target.outcome())
    }

    /// Like `outcome`, and tells the hang report what the wait is for.
    fn await_mark(&mut self, peer: usize, mark: Mark, worker: &mut Worker) -> Option<Result<()>> {
        worker.name_wait(|| "an access to a window, or its lock");
        worker.name_awaited([peer].into_iter());
        self.outcome(peer, mark, worker)
    }

    /// Sends the target's batch, and posts the receive of its reply.
    fn send_batch(
        &mut self,
        peer: usize,
        result: Option<ResultBuffer>,
        worker: &mut Worker,
    ) -> transport::Result<()> {
        let reply = self.start_batch(peer, result.as_ref().map_or(0, ResultBuffer::len), worker)?;
        self.activate(peer).add_batch(Pending { reply, result, operand: None });
        Ok(())
    }

    fn start_batch(
        &mut self,
        peer: usize,
        fetched: usize,
        worker: &mut Worker,
    ) -> transport::Result<Receive> {
        let context = self.context;
        let envelope = |tag| Envelope::untyped(context, peer, tag);
        message::send(worker, &mut self.target(peer).batch, envelope(COMMAND))?;
        let mut bytes = self.spare.pop().unwrap_or_default();
        bytes.resize(ReplyStatus::BYTES + fetched, 0);
        Receive::post(worker, bytes, envelope(REPLY))
    }

    /// Ends the target's batch with a streamed command, and sends the batch and the operand.
    fn send_stream(
        &mut self,
        peer: usize,
        command: StreamCommand,
        access: &Access,
        worker: &mut Worker,
    ) -> transport::Result<()> {
        command::write_stream(command, &mut self.target(peer).batch);
        let reply = self.start_batch(peer, 0, worker)?;
        match access.send_operand(Envelope::untyped(self.context, peer, OPERAND), worker) {
            Ok(send) => {
                let operand = Some(send).filter(|send| !send.is_immediate());
                self.activate(peer).add_batch(Pending { reply, result: None, operand });
                Ok(())
            }
            Err(error) => {
                reply.abandon(worker);
                Err(error)
            }
        }
    }

    /// The connections must have been aborted, unless all accesses are complete.
    pub fn abandon_replies(&mut self, worker: &mut Worker) {
        self.active.clear();
        for pending in self.targets.drain().flat_map(|(_, target)| target.pending) {
            pending.reply.abandon(worker);
            pending.operand.into_iter().for_each(|send| worker.detach(send, None));
        }
    }
}

/// The task behind [`Window::completion`]. It ends when a target's accesses have reached a mark.
struct Completion(Arc<Common>, usize, Mark);

impl Task for Completion {
    fn advance(&mut self, worker: &mut Worker) -> Option<transport::Result<()>> {
        // It must poll: the service or another thread may take the reply, and a transfer has no
        // request that could wake it.
        worker.poll_again();
        let Completion(common, peer, mark) = self;
        let outcome = lock(&common.client).outcome(*peer, *mark, worker)?;
        let dropped = || Error::Epoch("the window was dropped: wait for requests first".into());
        let outcome = if common.stopped.load(Relaxed) { Err(dropped()) } else { outcome };
        Some(outcome.map_err(Error::into_transport))
    }
}

impl Window {
    /// Calls `issue` whenever the target is ready for another access, until that returns a result.
    /// After an error, none of the caller's buffers is in use any more.
    pub(crate) fn with_room<T>(
        &self,
        member: &Member,
        mut issue: impl FnMut(&mut Client, &mut Worker) -> Option<transport::Result<T>>,
    ) -> Result<T> {
        let issued = self.endpoint().wait_until(|worker| {
            if !self.has_applied_last_fence(member) {
                worker.name_wait(|| "the target of an access to end its fence");
                worker.poll_again();
                let alive = worker.check(member.job_rank);
                let ranks = self.members.iter().map(|member| member.job_rank);
                return alive.err().or_else(|| worker.failure_among(ranks)).map(Err);
            }
            let client = &mut *lock(&self.common.client);
            let full = client.activate(member.job_rank).is_full();
            if full {
                client.advance(worker);
            }
            self.common.queue_service(worker);
            if full { None } else { issue(client, worker) }
        });
        Ok(issued
            .inspect_err(|_| drop(self.await_completion(member, |target| target.with_buffers)))?)
    }

    /// Starts a put or a get as a remote write or read. Returns false if the transport refuses.
    pub(crate) fn transfer(&self, member: &Member, access: &Access) -> Result<bool> {
        let peer = member.job_rank;
        self.with_room(member, |client, worker| {
            let started = match worker.is_connected(peer) {
                // It would be refused for now, and the path must not depend on timing.
                Ok(false) => return None,
                connected => connected.and_then(|_| access.start_transfer(member, worker)),
            };
            Some(started.map(|started| client.activate(peer).add_transfer(started)))
        })
    }

    /// Has the member carry out an access: as a stream, or else as one command for each chunk.
    pub(crate) fn delegate(&self, member: &Member, access: &Access) -> Result<()> {
        let peer = member.job_rank;
        if let Some(command) = access.as_stream(self.borrowed) {
            return self.with_room(member, |client, worker| {
                Some(client.send_stream(peer, command, access, worker))
            });
        }
        access.chunks().try_for_each(|chunk| {
            let append = |client: &mut Client| {
                let (pieces, batch) =
                    (access.target().pieces(chunk.clone()), &mut client.target(peer).batch);
                command::write_access(access.effect(), access.fetches(), pieces, batch);
                access.pack_operand(chunk.clone(), batch);
                batch.len()
            };
            if access.fetches() || member.access.is_locked() {
                return self.with_room(member, |client, worker| {
                    append(client);
                    Some(client.send_batch(peer, access.result(chunk.clone()), worker))
                });
            }
            let batched = append(&mut lock(&self.common.client));
            if batched < FULL_BATCH { Ok(()) } else { self.send_batch(member) }
        })
    }

    /// Sends the member's service its batch, if there is one.
    pub(crate) fn send_batch(&self, member: &Member) -> Result<()> {
        let peer = member.job_rank;
        if member.mapped || lock(&self.common.client).target(peer).batch.is_empty() {
            return Ok(());
        }
        let sent = self.with_room(member, |client, worker| {
            // Another thread may have sent it meanwhile.
            let is_empty = client.target(peer).batch.is_empty();
            Some(if is_empty { Ok(()) } else { client.send_batch(peer, None, worker) })
        });
        sent.inspect_err(|_| lock(&self.common.client).target(peer).batch.clear())
    }

    /// Leaves an epoch's last batch in the member's inbox with this index, or else sends it.
    pub(crate) fn deliver_batch(&self, member: &Member, inbox: usize) -> Result<()> {
        let mut earlier = Ok(());
        if let Some(inboxes) = member.inboxes {
            // The target may apply its inbox at any time, and accumulates keep their order.
            earlier = self.await_completion(member, |target| target.issued);
            let mut client = lock(&self.common.client);
            let batch = &mut client.target(member.job_rank).batch;
            if batch.is_empty() || inboxes[inbox].push(batch) {
                batch.clear();
                return earlier;
            }
        }
        earlier.and(self.send_batch(member))
    }

    pub(crate) fn delegate_lock(
        &self,
        member: &Member,
        kind: LockKind,
        acquire: bool,
    ) -> Result<()> {
        self.with_room(member, |client, worker| {
            command::write_lock(kind, acquire, &mut client.target(member.job_rank).batch);
            Some(client.send_batch(member.job_rank, None, worker))
        })
    }

    /// Has the member's service revoke the permissions of its device's users, and waits for that.
    #[cold]
    pub(crate) fn request_revocation(&self, member: &Member) -> Result<()> {
        let peer = member.job_rank;
        let mark = self.with_room(member, |client, worker| {
            command::write_revoke(&mut client.target(peer).batch);
            Some(client.send_batch(peer, None, worker).map(|()| client.target(peer).issued))
        })?;
        self.endpoint()
            .wait_until(|worker| lock(&self.common.client).await_mark(peer, mark, worker))
    }

    /// Waits until the accesses to the member have completed up to a mark, or have failed.
    pub(crate) fn await_completion(
        &self,
        member: &Member,
        mark: impl Fn(&TargetState) -> Mark,
    ) -> Result<()> {
        let Some(mark) = self.mark(member, mark) else {
            return Ok(());
        };
        let client = &self.common.client;
        self.endpoint().wait_until(|worker| lock(client).await_mark(member.job_rank, mark, worker))
    }

    /// Like `await_completion`, for every member. Waits for all, and returns the first error.
    pub(crate) fn await_all_completions(&self, mark: impl Fn(&TargetState) -> Mark) -> Result<()> {
        let mut marks = {
            let mut client = lock(&self.common.client);
            let mut marks = std::mem::take(&mut client.marks);
            marks.extend(client.active.iter().map(|peer| (*peer, mark(&client.targets[peer]))));
            if marks.is_empty() {
                client.marks = marks;
                return Ok(());
            }
            marks
        };
        let mut outcome = Ok(());
        self.endpoint().wait_until(|worker| {
            let mut client = lock(&self.common.client);
            while let Some(&(peer, mark)) = marks.last() {
                let completed = client.await_mark(peer, mark, worker)?;
                outcome = std::mem::replace(&mut outcome, Ok(())).and(completed);
                marks.pop();
            }
            client.marks = std::mem::take(&mut marks);
            Some(())
        });
        outcome
    }

    /// The mark to wait for, or `None` if there is nothing to wait for or to report.
    #[inline]
    fn mark(&self, member: &Member, mark: impl Fn(&TargetState) -> Mark) -> Option<Mark> {
        if member.mapped {
            return None;
        }
        let client = lock(&self.common.client);
        let target = client.targets.get(&member.job_rank)?;
        Some(mark(target)).filter(|&mark| !target.has_reached(mark) || target.error.is_some())
    }

    /// Waits for local completion of the accesses to a rank so far: their buffers are free, and
    /// their results have arrived.
    #[inline]
    pub fn release(&self, rank: usize) -> Result<()> {
        let member = self.member(rank)?;
        self.await_completion(member, |target| target.with_buffers)?;
        self.poll(Some(member))
    }

    /// [`Window::release`] as a request.
    #[doc(hidden)]
    pub fn completion(&self, rank: usize) -> Result<Request> {
        let member = self.member(rank)?;
        let Some(mark) = self.mark(member, |target| target.with_buffers) else {
            return self.poll(Some(member)).map(|()| Request::DONE);
        };
        let task = Box::new(Completion(self.common.clone(), member.job_rank, mark));
        Ok(self.endpoint().spawn(task))
    }
}
