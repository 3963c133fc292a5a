//! The origin's side of accesses that outlast their call: remote writes, reads and atomics
//! (*transfers*), and commands that await their replies. Each kind is bounded for each target, and
//! completes in order.

use crate::{
    Common, LockKind, Member, Window,
    access::{Access, ResultBuffer},
    command::{self, ReplyStatus},
    lock,
    message::{self, COMMAND, REPLY, Receive},
    target_state::{Mark, TargetState},
};
use foldhash::HashMap;
use ringbell_collectives::{Error, Result};
use ringbell_transport::{self as transport, Envelope, Request, Task, Worker};
use std::sync::{Arc, atomic::Ordering::Relaxed};

pub(crate) struct Client {
    context: u64,
    /// By rank in the job.
    targets: HashMap<usize, TargetState>,
    /// The targets that have accesses under way, or an error to report.
    active: Vec<usize>,
    /// The command being written.
    message: Vec<u8>,
    /// Buffers of earlier replies, for reuse.
    spare: Vec<Vec<u8>>,
    /// Empty. `await_all_completions` borrows its capacity, so that a fence allocates nothing.
    marks: Vec<(usize, Mark)>,
}

impl Client {
    pub fn new(context: u64) -> Client {
        let (active, message, spare, marks) = Default::default();
        Client { context, targets: HashMap::default(), active, message, spare, marks }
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
            target.advance(*peer, worker, &mut self.spare);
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
            target.advance(peer, worker, &mut self.spare);
        }
        target.has_reached(mark).then(|| target.outcome())
    }

    /// Like `outcome`, and tells the hang report what the wait is for.
    fn await_mark(&mut self, peer: usize, mark: Mark, worker: &mut Worker) -> Option<Result<()>> {
        worker.name_wait(|| "an access to a window, or its lock");
        worker.name_awaited([peer].into_iter());
        self.outcome(peer, mark, worker)
    }

    /// Sends `self.message` as a command, and posts the receive of its reply.
    fn send_command(
        &mut self,
        peer: usize,
        result: Option<ResultBuffer>,
        worker: &mut Worker,
    ) -> transport::Result<()> {
        let envelope = |tag| Envelope::untyped(self.context, peer, tag);
        message::send(worker, &mut self.message, envelope(COMMAND))?;
        let mut bytes = self.spare.pop().unwrap_or_default();
        bytes.resize(ReplyStatus::BYTES + result.as_ref().map_or(0, ResultBuffer::len), 0);
        let reply = Receive::post(worker, bytes, envelope(REPLY))?;
        self.activate(peer).add_command(reply, result);
        Ok(())
    }

    pub fn abandon_replies(&mut self, worker: &mut Worker) {
        self.active.clear();
        for (reply, _) in self.targets.drain().flat_map(|(_, target)| target.replies) {
            reply.abandon(worker);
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
    /// Calls `issue` whenever the target has room for another access, until that returns a result.
    /// After an error, none of the caller's buffers is in use any more.
    pub(crate) fn with_room<T>(
        &self,
        member: &Member,
        mut issue: impl FnMut(&mut Client, &mut Worker) -> Option<transport::Result<T>>,
    ) -> Result<T> {
        let issued = self.endpoint().wait_until(|worker| {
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

    /// Sends an access to the member's service, as one command for each chunk.
    pub(crate) fn delegate(&self, member: &Member, access: &Access) -> Result<()> {
        access.chunks().try_for_each(|chunk| {
            self.with_room(member, |client, worker| {
                let (result, out) = (access.result(chunk.clone()), &mut client.message);
                let pieces = access.target().pieces(chunk.clone());
                command::write_access(access.effect(), result.is_some(), pieces, out);
                access.pack_operand(chunk.clone(), out);
                Some(client.send_command(member.job_rank, result, worker))
            })
        })
    }

    pub(crate) fn delegate_lock(
        &self,
        member: &Member,
        kind: LockKind,
        acquire: bool,
    ) -> Result<()> {
        self.with_room(member, |client, worker| {
            command::write_lock(kind, acquire, &mut client.message);
            Some(client.send_command(member.job_rank, None, worker))
        })
    }

    /// Has the member's service revoke the permissions of its device's users, and waits for that.
    #[cold]
    pub(crate) fn request_revocation(&self, member: &Member) -> Result<()> {
        let peer = member.job_rank;
        let mark = self.with_room(member, |client, worker| {
            command::write_revoke(&mut client.message);
            Some(client.send_command(peer, None, worker).map(|()| client.target(peer).issued))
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
    pub fn completion(&self, rank: usize) -> Result<Request> {
        let member = self.member(rank)?;
        let Some(mark) = self.mark(member, |target| target.with_buffers) else {
            return self.poll(Some(member)).map(|()| Request::DONE);
        };
        let task = Box::new(Completion(self.common.clone(), member.job_rank, mark));
        Ok(self.endpoint().spawn(task))
    }
}
