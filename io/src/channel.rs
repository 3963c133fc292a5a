//! The messages of one access, and what it waits for.
//!
//! An access is an `async` function that never sees the transport: it lists messages here, and awaits
//! them. Its [`Driver`](crate::driver::Driver) posts them, and resumes it when they are done. After a
//! failure it is not resumed, but dropped once no message uses its buffers.
#![allow(unsafe_code)]

use std::future::poll_fn;
use std::mem;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::{Duration, Instant};

use bytemuck::Pod;
use ringbell_collectives::{self as collectives, Communicator, Group};
use ringbell_transport::{self as transport, Envelope, Mode, Pattern, Request, Worker};
use ringbell_typecache::RawBuffer;

use crate::lock;

/// The tags of an access. Between two ranks, each has messages of only one role in each direction.
#[derive(Clone, Copy)]
pub(crate) enum Tag {
    Allgather,
    Layout,
    Data,
}

const TAGS: u32 = 4;

/// A rank waits for the messages of each of its roles separately.
#[derive(Clone, Copy)]
pub(crate) enum Role {
    Member,
    Aggregator,
}

#[derive(Clone)]
pub(crate) struct Channel {
    pub rank: usize,
    pub size: usize,
    state: Arc<Mutex<State>>,
}

struct State {
    group: Group,
    context: u64,
    first_tag: i32,
    listed: Vec<Message>,
    /// For each role, its requests and their peers.
    posted: [Vec<(Request, usize)>; 2],
    awaited: Awaited,
    failure: Option<transport::Error>,
    /// Whether the other ranks have been told of the failure.
    revoked: bool,
}

struct Message {
    role: Role,
    rank: usize,
    tag: Tag,
    buffer: RawBuffer,
    is_send: bool,
}

#[derive(Clone, Copy)]
enum Awaited {
    Messages(Role),
    Time(Instant),
}

/// The memory of some items.
pub(crate) fn raw<T: Pod>(items: &mut [T]) -> RawBuffer {
    RawBuffer::contiguous(items.as_mut_ptr().cast(), size_of_val(items))
}

impl Channel {
    /// For the collective access with this number.
    pub fn new(communicator: &Communicator, sequence: u32) -> Channel {
        let state = State {
            group: communicator.group().clone(),
            context: communicator.context(),
            first_tag: sequence.wrapping_mul(TAGS) as i32 & i32::MAX,
            listed: Vec::new(),
            posted: Default::default(),
            awaited: Awaited::Messages(Role::Member),
            failure: None,
            revoked: false,
        };
        Channel {
            rank: communicator.rank(),
            size: communicator.size(),
            state: Arc::new(state.into()),
        }
    }

    /// # Safety
    /// The buffer can be read, and is not written, until [`Channel::wait`] has returned for the role.
    pub unsafe fn send(&self, role: Role, rank: usize, tag: Tag, buffer: RawBuffer) {
        lock(&self.state).listed.push(Message { role, rank, tag, buffer, is_send: true });
    }

    /// # Safety
    /// The buffer can be written, and is not used, until [`Channel::wait`] has returned for the role.
    pub unsafe fn receive(&self, role: Role, rank: usize, tag: Tag, buffer: RawBuffer) {
        lock(&self.state).listed.push(Message { role, rank, tag, buffer, is_send: false });
    }

    /// Posts all listed messages, and returns when those of `role` are done.
    pub async fn wait(&self, role: Role) {
        self.suspend(Awaited::Messages(role)).await;
    }

    /// Lets the rank's other work go on, for at least this long.
    pub async fn pause(&self, time: Duration) {
        self.suspend(Awaited::Time(Instant::now() + time)).await;
    }

    /// Ends the access on all ranks.
    pub async fn fail<T>(&self, error: collectives::Error) -> T {
        lock(&self.state).failure = Some(error.into_transport());
        std::future::pending().await
    }

    async fn suspend(&self, awaited: Awaited) {
        lock(&self.state).awaited = awaited;
        let mut resumed = false;
        poll_fn(|_| if mem::replace(&mut resumed, true) { Poll::Ready(()) } else { Poll::Pending })
            .await;
    }

    /// Every rank's value, by Bruck's algorithm. The communicator's own collectives will not do, since
    /// a task can start none, and ranks may reach this point of two accesses in different orders.
    pub async fn allgather<T: Pod>(&self, own: T) -> Vec<T> {
        let (rank, size) = (self.rank, self.size);
        let (mut all, mut known) = (vec![own; size], 1);
        while known < size {
            let count = known.min(size - known);
            let (old, new) = all.split_at_mut(known);
            let (to, from) = ((rank + size - known) % size, (rank + known) % size);
            // SAFETY: the two parts are apart, and are left alone until the wait returns.
            unsafe {
                self.receive(Role::Member, from, Tag::Allgather, raw(&mut new[..count]));
                self.send(Role::Member, to, Tag::Allgather, raw(&mut old[..count]));
            }
            self.wait(Role::Member).await;
            known += count;
        }
        all.rotate_right(rank);
        all
    }

    /// Whether the access has asked for a pause.
    pub fn is_pausing(&self) -> bool {
        matches!(lock(&self.state).awaited, Awaited::Time(_))
    }

    /// For the driver: `Ok` if the access may be resumed, and `Err` if it is to be dropped.
    pub fn advance(&self, worker: &mut Worker) -> Option<transport::Result<()>> {
        let mut state = lock(&self.state);
        if state.failure.is_none() {
            match state.advance(worker)? {
                Ok(()) => return Some(Ok(())),
                Err(error) => state.failure = Some(error),
            }
        }
        state.drain(worker).map(Err)
    }
}

impl State {
    fn advance(&mut self, worker: &mut Worker) -> Option<transport::Result<()>> {
        for message in mem::take(&mut self.listed) {
            if let Err(error) = self.post(worker, message) {
                return Some(Err(error));
            }
        }
        match self.awaited {
            Awaited::Time(end) if Instant::now() < end => {
                worker.poll_again();
                return None;
            }
            Awaited::Time(_) => {}
            Awaited::Messages(role) => {
                let posted = &mut self.posted[role as usize];
                while let Some((request, _)) = posted.pop_if(|(request, _)| worker.test(request)) {
                    if let Err(error) = worker.take(request) {
                        return Some(Err(error));
                    }
                }
                posted.is_empty().then_some(())?;
            }
        }
        Some(Ok(()))
    }

    fn post(&mut self, worker: &mut Worker, message: Message) -> transport::Result<()> {
        let Message { role, rank, tag, buffer, is_send } = message;
        let peer = self.group.job_rank(rank).expect("a rank of the file");
        let (context, tag) = (self.context, self.first_tag + tag as i32);
        // SAFETY: the promise of whoever listed it; and `drain` waits for it before the access is dropped.
        let request = unsafe {
            match is_send {
                true => worker.start_send(
                    &buffer,
                    Envelope::untyped(context, peer, tag),
                    Mode::Standard,
                ),
                false => worker
                    .start_recv(&buffer, Pattern { context, rank: Some(peer), tag: Some(tag) }),
            }
        };
        self.posted[role as usize].push((request?, peer));
        Ok(())
    }

    /// Fails this access and later ones on all ranks, and gives the failure once no request is left.
    fn drain(&mut self, worker: &mut Worker) -> Option<transport::Error> {
        let failure = self.failure.as_ref()?;
        if !mem::replace(&mut self.revoked, true) {
            worker.fail_collective(self.context, self.first_tag..=i32::MAX, failure);
        }
        for posted in &mut self.posted {
            for (request, peer) in mem::take(posted) {
                worker.cancel(&request);
                if worker.is_stalled() && !worker.is_done(&request) {
                    worker.stop_waiting_for(peer);
                }
                match worker.test(&request) {
                    true => drop(worker.take(request)),
                    false => posted.push((request, peer)),
                }
            }
        }
        self.posted.iter().all(Vec::is_empty).then(|| failure.clone())
    }
}
