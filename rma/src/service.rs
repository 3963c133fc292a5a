//! The target's side of commands. It is a task, which runs when a command has come or an access is
//! under way. The progress thread runs it while the application computes.

use crate::{
    Common, LockKind, Window,
    command::{self, AccessCommand, Command, ReplyStatus, StreamCommand},
    control::{Control, LivenessTimer, Ticket},
    lock,
    message::{self, COMMAND, Consume, OPERAND, REPLY, Receive},
    revocation::Revocations,
    stream::Stream,
    update::{Action, Effect},
};
use ringbell_collectives::Group;
use ringbell_transport::{self as transport, Envelope, Task, Worker};
use std::sync::{
    Arc,
    atomic::Ordering::{Relaxed, SeqCst},
};

/// The bound keeps one busy window from holding up all else.
const BATCHES_PER_PASS: usize = 64;

pub(crate) struct Service {
    common: Arc<Common>,
    context: u64,
    group: Group,
    job_rank: usize,
    control: Control,
    /// The job rank whose batch is next, and the receive of that batch until it is done.
    origin: Option<usize>,
    receive: Option<Receive>,
    message: Vec<u8>,
    /// How much of `message` has been carried out, and how that went.
    served: usize,
    status: ReplyStatus,
    /// The receive of the operand, if the next command is streamed and has begun.
    operand: Option<Consume<Stream>>,
    reply: Vec<u8>,
    /// The number of ranks of other machines that hold or await this part's lock.
    remote_locks: usize,
    /// The requests of those that still wait.
    tickets: Vec<Ticket>,
    lock_timer: LivenessTimer,
    membership_version: u64,
    update_timer: LivenessTimer,
    revocations: Revocations,
    /// Whether this rank may use the device of any other, and so be asked to stop.
    may_use_devices: bool,
}

impl Task for Service {
    fn advance(&mut self, worker: &mut Worker) -> Option<transport::Result<()>> {
        self.common.service.get_or_init(|| worker.current_task().expect("this is a task"));
        if self.common.stopped.load(Relaxed) {
            if let Some(receive) = self.receive.take() {
                receive.abandon(worker);
            }
            if let Some(operand) = self.operand.take() {
                operand.abandon(worker);
            }
            self.revocations.abandon(worker);
            return Some(Ok(()));
        }
        let served = (0..BATCHES_PER_PASS).take_while(|_| self.serve(worker).is_some()).count();
        if served == BATCHES_PER_PASS {
            worker.poll_again();
        }
        if served > 0 {
            worker.mark_progress();
            if self.control.listeners().load(SeqCst) > 0 {
                worker.wake(self.job_rank);
            }
        }
        if self.remote_locks > 0 {
            self.grant_locks(worker);
        }
        let mut client = lock(&self.common.client);
        client.advance(worker);
        if self.may_use_devices {
            self.revocations.answer(&mut client, worker);
        }
        // Nothing wakes the task for a lock word in shared memory, or for a transfer's completion.
        if !self.tickets.is_empty() || client.has_transfers() {
            worker.poll_again();
        }
        None
    }
}

impl Service {
    pub fn new(window: &Window) -> Service {
        Service {
            common: window.common.clone(),
            context: window.communicator.context(),
            group: window.communicator.group().clone(),
            job_rank: window.own().job_rank,
            control: window.own().control.expect("a rank is on its own machine"),
            origin: None,
            receive: None,
            message: Vec::new(),
            served: 0,
            status: ReplyStatus::Done,
            operand: None,
            reply: Vec::new(),
            remote_locks: 0,
            tickets: Vec::new(),
            lock_timer: LivenessTimer::default(),
            membership_version: 0,
            update_timer: LivenessTimer::default(),
            revocations: Revocations::new(window.communicator.context()),
            may_use_devices: window.members.iter().any(|member| member.words.is_some()),
        }
    }

    /// Receives the next batch into `message`, and returns its origin.
    fn next_batch(&mut self, worker: &mut Worker) -> Option<usize> {
        if self.origin.is_none() {
            let claimed = worker.claim_from_any(self.context, COMMAND)?;
            self.origin = Some(claimed.status().source);
            self.receive =
                Some(Receive::claimed(worker, std::mem::take(&mut self.message), claimed));
        }
        if self.receive.is_some() {
            let (bytes, outcome) =
                self.receive.take_if(|receive| receive.test(worker))?.finish(worker);
            self.message = bytes;
            if outcome.is_err() {
                self.origin = None;
                worker.poll_again();
            }
        }
        self.origin
    }

    /// Carries out one batch. Returns `None` if there is none, or if it has to wait.
    fn serve(&mut self, worker: &mut Worker) -> Option<()> {
        let origin = self.next_batch(worker)?;
        let message = std::mem::take(&mut self.message);
        let done = loop {
            let (command, rest) = command::read(&message[self.served..]).unzip();
            let left = rest.map_or(0, <[u8]>::len);
            let done = self.carry_out(command, left == 0, origin, worker);
            if !done || left == 0 {
                break done;
            }
            self.served = message.len() - left;
        };
        self.message = message;
        done.then(|| (self.origin, self.served, self.status) = (None, 0, ReplyStatus::Done))
    }

    /// Returns false if the command has to wait. The last one of a batch replies.
    fn carry_out(
        &mut self,
        command: Option<Command>,
        is_last: bool,
        origin: usize,
        worker: &mut Worker,
    ) -> bool {
        match (command, self.group.rank_of(origin)) {
            (Some(Command::Access(command)), _) => {
                let done = self.access(&command, worker);
                match self.status {
                    _ if !done || !is_last => {}
                    ReplyStatus::Done => self.send_reply(origin, worker),
                    status => self.reply_with(origin, status, worker),
                }
                done
            }
            // A stream cannot give up on an update lock that another process holds.
            (Some(Command::Stream(command)), _)
                if self.control.locks_every_update
                    || matches!(command.effect.action, Action::Put) =>
            {
                self.stream(command, origin, worker)
            }
            (Some(Command::Lock(kind)), Some(rank)) => {
                self.remote_locks += 1;
                match self.control.request(rank, kind) {
                    Ok(()) => self.reply_with(origin, ReplyStatus::Done, worker),
                    Err(ticket) => self.tickets.push(ticket),
                }
                // The origin may have finished or died since it asked.
                self.control.check_alive(rank, origin, worker);
                true
            }
            (Some(Command::Unlock(kind)), Some(rank)) if self.remote_locks > 0 => {
                self.unlock(rank, kind, worker);
                self.reply_with(origin, ReplyStatus::Done, worker);
                true
            }
            (Some(Command::Revoke), _) => {
                let done = self.revocations.revoke(&self.control, &self.group, worker);
                if done {
                    self.reply_with(origin, ReplyStatus::Done, worker);
                }
                done
            }
            _ => {
                worker.abort_connection(origin, "it sent a window a malformed command");
                true
            }
        }
    }

    fn reply_with(&mut self, origin: usize, status: ReplyStatus, worker: &mut Worker) {
        status.write(&mut self.reply);
        self.send_reply(origin, worker);
    }

    fn send_reply(&mut self, origin: usize, worker: &mut Worker) {
        let to = Envelope::untyped(self.context, origin, REPLY);
        // An origin that is gone needs no reply.
        let _ = message::send(worker, &mut self.reply, to);
    }

    /// Whether no device may update such elements any more. If one may, this revokes that.
    fn excludes_device(&mut self, effect: Effect, worker: &mut Worker) -> bool {
        !effect.updates_words() || self.revocations.revoke(&self.control, &self.group, worker)
    }

    /// Returns false until all of the operand has been applied.
    fn stream(&mut self, command: StreamCommand, origin: usize, worker: &mut Worker) -> bool {
        if self.operand.is_none() {
            if !self.excludes_device(command.effect, worker) {
                return false;
            }
            let (common, control, job_rank) = (self.common.clone(), self.control, self.job_rank);
            let stream = Stream { command, common, control, job_rank, refused: false };
            let from = Envelope::untyped(self.context, origin, OPERAND);
            // The post fails only if the origin is gone.
            let Ok(operand) = Consume::post(worker, stream, command.target.len, from) else {
                return true;
            };
            self.operand = Some(operand);
        }
        let Some(operand) = self.operand.take_if(|operand| operand.test(worker)) else {
            return false;
        };
        match operand.finish(worker, |stream| stream.refused) {
            Ok(false) => self.reply_with(origin, self.status, worker),
            Ok(true) => self.reply_with(origin, ReplyStatus::Outside, worker),
            Err(_) => worker.abort_connection(origin, "an access to a window did not arrive whole"),
        }
        true
    }

    /// Leaves any fetched bytes in `reply`, and any failure in `status`. Returns false while a
    /// revocation is under way, or another thread holds the update lock.
    fn access(&mut self, command: &AccessCommand, worker: &mut Worker) -> bool {
        if !self.excludes_device(command.effect, worker) {
            return false;
        }
        ReplyStatus::Done.write(&mut self.reply);
        match self.common.exposed.apply(command, &mut self.reply, (&self.control, self.job_rank)) {
            None => self.status = ReplyStatus::Outside,
            Some(Ok(())) => {}
            Some(Err(other))
                if self.update_timer.is_due() && self.control.is_abandoned_by(other, worker) =>
            {
                self.status = ReplyStatus::BlockedBy(self.group.rank_of(other).expect("a member"));
            }
            Some(Err(_)) => {
                // The holder may be a thread that this one has displaced.
                std::thread::yield_now();
                worker.mark_progress();
                worker.poll_again();
                return false;
            }
        }
        true
    }

    fn unlock(&mut self, rank: usize, kind: LockKind, worker: &mut Worker) {
        self.remote_locks -= 1;
        for waiter in self.control.release(rank, kind) {
            if !self.tickets.iter().any(|ticket| ticket.rank == waiter) {
                worker.wake(self.job_rank_of(waiter));
            }
        }
    }

    fn job_rank_of(&self, rank: usize) -> usize {
        self.group.job_rank(rank).expect("a rank of the window")
    }

    /// Replies to the remote requests that now have the lock, and to those that never will.
    fn grant_locks(&mut self, worker: &mut Worker) {
        let version = worker.membership_version();
        let anyone_left = std::mem::replace(&mut self.membership_version, version) != version;
        if anyone_left || self.lock_timer.is_due() {
            for (rank, job_rank) in self.group.job_ranks().enumerate() {
                self.control.check_alive(rank, job_rank, worker);
            }
        }
        let mut tickets = std::mem::take(&mut self.tickets);
        tickets.retain(|&ticket| {
            let Some(outcome) = self.control.claim(ticket) else {
                return true;
            };
            let status = outcome.map_or_else(ReplyStatus::BlockedBy, |()| ReplyStatus::Done);
            self.reply_with(self.job_rank_of(ticket.rank), status, worker);
            false
        });
        self.tickets = tickets;
    }
}
