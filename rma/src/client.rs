//! The origin's side of what is not over when its call returns: transfers by the link, and commands
//! that await their replies. Both are bounded for each target, and complete in order.

use crate::{
    Common, LockKind, Member, Window,
    access::Access,
    command::{self, COMMAND, REPLY, Verdict},
    enter,
    line::{Awaited, Line, Mark},
};
use foldhash::HashMap;
use ringbell_collectives::{Error, Result};
use ringbell_transport::{
    self as transport, Direction, Envelope, Pattern, Request, Started, Task, Worker,
};
use ringbell_typecache::RawBuffer;
use std::sync::{Arc, atomic::Ordering::Relaxed};

pub(crate) struct Client {
    context: u64,
    /// By rank in the job.
    lines: HashMap<usize, Line>,
    /// The lines that have something under way, or an error to report.
    active: Vec<usize>,
    message: Vec<u8>,
    spare: Vec<Vec<u8>>,
    /// Empty: the room for the list that `settle_all` works off.
    marks: Vec<(usize, Mark)>,
}

impl Client {
    pub fn new(context: u64) -> Client {
        let (active, message, spare, marks) = Default::default();
        Client { context, lines: HashMap::default(), active, message, spare, marks }
    }

    fn activate(&mut self, peer: usize) -> &mut Line {
        let line = self.lines.entry(peer).or_default();
        if !std::mem::replace(&mut line.active, true) {
            self.active.push(peer);
        }
        line
    }

    pub fn advance(&mut self, worker: &mut Worker) {
        self.active.retain(|peer| {
            let line = self.lines.get_mut(peer).expect("lines stay");
            line.advance(*peer, worker, &mut self.spare);
            line.active = !line.has_reached(line.issued) || line.error.is_some();
            line.active
        });
    }

    pub fn has_transfers(&self) -> bool {
        let mut lines = self.active.iter().map(|peer| &self.lines[peer]);
        lines.any(|line| line.completed.transfers < line.issued.transfers)
    }

    /// None until the line has come that far.
    fn outcome(&mut self, peer: usize, mark: Mark, worker: &mut Worker) -> Option<Result<()>> {
        let Some(line) = self.lines.get_mut(&peer) else {
            return Some(Ok(()));
        };
        if !line.has_reached(mark) {
            line.advance(peer, worker, &mut self.spare);
        }
        line.has_reached(mark).then(|| line.outcome())
    }

    /// `outcome`, for the `ready` of a wait.
    fn await_mark(&mut self, peer: usize, mark: Mark, worker: &mut Worker) -> Option<Result<()>> {
        worker.name_wait(|| "an access to a window, or its lock");
        worker.name_awaited([peer].into_iter());
        self.outcome(peer, mark, worker)
    }

    /// Sends `self.message`, whose reply brings so many bytes for that position of that buffer.
    fn ask(
        &mut self,
        peer: usize,
        result: Option<(&RawBuffer, usize, usize)>,
        worker: &mut Worker,
    ) -> transport::Result<()> {
        let context = self.context;
        command::send(worker, &mut self.message, Envelope::untyped(context, peer, COMMAND))?;
        let mut reply = self.spare.pop().unwrap_or_default();
        reply.resize(Verdict::BYTES + result.map_or(0, |(_, _, bytes)| bytes), 0);
        let room = RawBuffer::contiguous(reply.as_mut_ptr(), reply.len());
        let from = Pattern { context, rank: Some(peer), tag: Some(REPLY) };
        // SAFETY: the bytes are kept with the request.
        let request = unsafe { worker.start_recv(&room, from)? };
        let line = self.activate(peer);
        line.issued.commands += 1;
        if result.is_some() {
            line.lent.commands = line.issued.commands;
        }
        let result = result.map(|(buffer, at, _)| (buffer.clone(), at));
        line.awaited.push_back(Awaited { request, reply, result });
        Ok(())
    }

    /// Gives up the replies that have not come.
    pub fn forget(&mut self, worker: &mut Worker) {
        self.active.clear();
        for awaited in self.lines.drain().flat_map(|(_, line)| line.awaited) {
            command::give_up(worker, awaited.request, Some(Box::new(awaited.reply)));
        }
    }
}

/// Ends when a line has reached a mark.
struct Completion(Arc<Common>, usize, Mark);

impl Task for Completion {
    fn advance(&mut self, worker: &mut Worker) -> Option<transport::Result<()>> {
        // The service or a thread may take the reply, and a transfer has no request to wait for.
        worker.poll_again();
        let Completion(common, peer, mark) = self;
        let outcome = enter(&common.client).outcome(*peer, *mark, worker)?;
        let dropped = || Error::Epoch("the window was dropped: wait for requests first".into());
        let outcome = if common.stopped.load(Relaxed) { Err(dropped()) } else { outcome };
        Some(outcome.map_err(Error::into_transport))
    }
}

impl Window {
    /// Calls `issue` once the line has room. After an error, no buffer is in use any more.
    fn with_room<T>(
        &self,
        member: &Member,
        mut issue: impl FnMut(&mut Client, &mut Worker) -> transport::Result<T>,
    ) -> Result<T> {
        let issued = self.endpoint().wait_until(|worker| {
            let client = &mut *enter(&self.common.client);
            let full = client.activate(member.job_rank).is_full();
            if full {
                client.advance(worker);
            }
            self.common.queue_service(worker);
            (!full).then(|| issue(client, worker))
        });
        Ok(issued.inspect_err(|_| drop(self.settle(member, |line| line.lent)))?)
    }

    /// Has the link copy between the two buffers. False if it cannot.
    ///
    /// # Safety
    /// `ours` is lent until it is released, and `theirs` lies in the member's part.
    pub(crate) unsafe fn transfer(
        &self,
        member: &Member,
        direction: Direction,
        ours: &RawBuffer,
        &Access { theirs, bytes, .. }: &Access,
    ) -> Result<bool> {
        let &Member { job_rank: peer, key, .. } = member;
        self.with_room(member, |client, worker| {
            // SAFETY: the caller's promise. A window that is dropped early severs its channels.
            let started =
                unsafe { worker.start_transfer(peer, direction, ours, theirs, bytes, key) }?;
            if let Started::Posted { number, uses_buffer } = started {
                let line = client.activate(peer);
                if line.completed.transfers >= line.issued.transfers {
                    // Those in between were of other windows.
                    line.completed.transfers = number - 1;
                }
                line.issued.transfers = number;
                if uses_buffer {
                    line.lent.transfers = number;
                }
            }
            Ok(started != Started::Refused)
        })
    }

    /// Has the member's service do the access.
    ///
    /// # Safety
    /// The operand can be read during the call, and the result is lent until it is released.
    pub(crate) unsafe fn delegate(&self, member: &Member, access: &Access) -> Result<()> {
        access.chunks().try_for_each(|chunk| {
            let result = access.fetched.map(|buffer| (buffer, chunk.start, chunk.len()));
            self.with_room(member, |client, worker| {
                // SAFETY: the caller's promise.
                unsafe { command::write_access(access, chunk.clone(), &mut client.message) };
                client.ask(member.job_rank, result, worker)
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
            client.ask(member.job_rank, None, worker)
        })
    }

    /// Waits until the traffic to the member has reached a mark, or has failed for good.
    pub(crate) fn settle(&self, member: &Member, mark: impl Fn(&Line) -> Mark) -> Result<()> {
        let Some(mark) = self.mark(member, mark) else {
            return Ok(());
        };
        let client = &self.common.client;
        self.endpoint().wait_until(|worker| enter(client).await_mark(member.job_rank, mark, worker))
    }

    /// `settle` for every member. It returns the first error, after it has waited for all.
    pub(crate) fn settle_all(&self, mark: impl Fn(&Line) -> Mark) -> Result<()> {
        let mut marks = {
            let _engine = self.endpoint().lock();
            let mut client = enter(&self.common.client);
            let mut marks = std::mem::take(&mut client.marks);
            marks.extend(client.active.iter().map(|peer| (*peer, mark(&client.lines[peer]))));
            marks
        };
        let mut outcome = Ok(());
        self.endpoint().wait_until(|worker| {
            let mut client = enter(&self.common.client);
            while let Some(&(peer, mark)) = marks.last() {
                let settled = client.await_mark(peer, mark, worker)?;
                outcome = std::mem::replace(&mut outcome, Ok(())).and(settled);
                marks.pop();
            }
            client.marks = std::mem::take(&mut marks);
            Some(())
        });
        outcome
    }

    /// None if there is nothing to wait for or to report.
    #[inline]
    fn mark(&self, member: &Member, mark: impl Fn(&Line) -> Mark) -> Option<Mark> {
        if member.mapped {
            return None;
        }
        let _engine = self.endpoint().lock();
        let client = enter(&self.common.client);
        let line = client.lines.get(&member.job_rank)?;
        Some(mark(line)).filter(|&mark| !line.has_reached(mark) || line.error.is_some())
    }

    /// Waits until the accesses to a rank so far have freed their buffers and fetched their results.
    #[inline]
    pub fn release(&self, rank: usize) -> Result<()> {
        let member = self.member(rank)?;
        self.settle(member, |line| line.lent)?;
        self.poll(Some(member))
    }

    /// [`Window::release`] as a request.
    pub fn completion(&self, rank: usize) -> Result<Request> {
        let member = self.member(rank)?;
        let Some(mark) = self.mark(member, |line| line.lent) else {
            return self.poll(Some(member)).map(|()| Request::DONE);
        };
        let task = Box::new(Completion(self.common.clone(), member.job_rank, mark));
        Ok(self.endpoint().lock().spawn(task))
    }
}
