//! The target's side of commands. It is a task, which runs when a command has come or an access is
//! under way. The progress thread runs it while the application computes.

use crate::{
    Common, LockKind, Window,
    command::{self, COMMAND, Command, Order, REPLY, Verdict},
    control::{Control, Ticket, Watch},
    enter,
    update::Operands,
};
use ringbell_collectives::Group;
use ringbell_transport::{self as transport, Envelope, Request, Task, Worker};
use ringbell_typecache::RawBuffer;
use std::sync::{
    Arc,
    atomic::Ordering::{Relaxed, SeqCst},
};

/// One busy window must not keep all else waiting.
const COMMANDS_PER_TURN: usize = 64;

pub(crate) struct Service {
    common: Arc<Common>,
    context: u64,
    group: Group,
    job_rank: usize,
    control: Control,
    /// The rank of the job whose command is next, and its receive until that is done.
    origin: Option<usize>,
    receive: Option<Request>,
    message: Vec<u8>,
    reply: Vec<u8>,
    /// The ranks of other machines in the queue for this part's lock, and those that still wait.
    guests: usize,
    tickets: Vec<Ticket>,
    lock_watch: Watch,
    membership_version: u64,
    update_watch: Watch,
}

impl Task for Service {
    fn advance(&mut self, worker: &mut Worker) -> Option<transport::Result<()>> {
        self.common.service.get_or_init(|| worker.current_task().expect("this is a task"));
        if self.common.stopped.load(Relaxed) {
            if let Some(receive) = self.receive.take() {
                worker.detach(receive, Some(Box::new(std::mem::take(&mut self.message))));
            }
            return Some(Ok(()));
        }
        let served = (0..COMMANDS_PER_TURN).take_while(|_| self.serve(worker).is_some()).count();
        if served == COMMANDS_PER_TURN {
            worker.poll_again();
        }
        if served > 0 {
            worker.mark_progress();
            if self.control.listeners().load(SeqCst) > 0 {
                worker.rouse(self.job_rank);
            }
        }
        if self.guests > 0 {
            self.tend_queue(worker);
        }
        let mut client = enter(&self.common.client);
        client.advance(worker);
        // A ticket waits for a word in shared memory, and a transfer for the link.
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
            reply: Vec::new(),
            guests: 0,
            tickets: Vec::new(),
            lock_watch: Watch::default(),
            membership_version: 0,
            update_watch: Watch::default(),
        }
    }

    /// Gets the next command into `message`, and returns its origin.
    fn next_command(&mut self, worker: &mut Worker) -> Option<usize> {
        if self.origin.is_none() {
            let claimed = worker.claim_from_any(self.context, COMMAND)?;
            self.origin = Some(claimed.status().source);
            self.message.resize(claimed.status().bytes, 0);
            let room = RawBuffer::contiguous(self.message.as_mut_ptr(), self.message.len());
            // SAFETY: the bytes are left alone until the receive is done, or are given to it.
            self.receive = Some(unsafe { worker.start_recv_claimed(&room, claimed) });
        }
        if self.receive.is_some() {
            let receive = self.receive.take_if(|receive| worker.test(receive))?;
            if worker.take(receive).is_err() {
                self.origin = None;
                worker.poll_again();
            }
        }
        self.origin
    }

    /// None if there is no command, or it has to wait.
    fn serve(&mut self, worker: &mut Worker) -> Option<()> {
        let origin = self.next_command(worker)?;
        let message = std::mem::take(&mut self.message);
        let done = match (command::read(&message), self.group.rank_of(origin)) {
            (Some(Command::Access(order)), _) => self.access(&order, origin, worker),
            (Some(Command::Lock(kind)), Some(rank)) => {
                self.guests += 1;
                match self.control.request(rank, kind) {
                    Ok(()) => self.answer(origin, Verdict::Done, worker),
                    Err(ticket) => self.tickets.push(ticket),
                }
                // It may have gone since it asked.
                self.control.check_on(rank, origin, worker);
                true
            }
            (Some(Command::Unlock(kind)), Some(rank)) if self.guests > 0 => {
                self.unlock(rank, kind, worker);
                self.answer(origin, Verdict::Done, worker);
                true
            }
            _ => {
                worker.abort_connection(origin, "it sent a window a malformed command");
                true
            }
        };
        self.message = message;
        done.then(|| self.origin = None)
    }

    fn answer(&mut self, origin: usize, verdict: Verdict, worker: &mut Worker) {
        verdict.write(&mut self.reply);
        self.send_reply(origin, worker);
    }

    fn send_reply(&mut self, origin: usize, worker: &mut Worker) {
        let to = Envelope::untyped(self.context, origin, REPLY);
        // An origin that is gone needs none.
        let _ = command::send(worker, &mut self.reply, to);
    }

    /// False if a neighbour is updating the part just now.
    fn access(&mut self, order: &Order, origin: usize, worker: &mut Worker) -> bool {
        if !self.common.exposes(order.pieces()) {
            self.answer(origin, Verdict::Outside, worker);
            return true;
        }
        Verdict::Done.write(&mut self.reply);
        let mut fetched = std::ptr::null_mut();
        if order.fetches {
            self.reply.resize(Verdict::BYTES + order.bytes, 0);
            fetched = self.reply[Verdict::BYTES..].as_mut_ptr();
        }
        let operands = Operands { given: order.given.as_ptr(), fetched };
        // SAFETY: the pieces are exposed, and `read` has checked the lengths.
        match unsafe {
            order.effect.apply(order.pieces(), operands, (&self.control, self.job_rank))
        } {
            Ok(()) => self.send_reply(origin, worker),
            Err(other) if self.update_watch.is_due() && self.control.has_lost(other, worker) => {
                self.answer(origin, Verdict::BlockedBy(other), worker);
            }
            Err(_) => {
                worker.mark_progress();
                worker.poll_again();
                return false;
            }
        }
        true
    }

    fn unlock(&mut self, rank: usize, kind: LockKind, worker: &mut Worker) {
        self.guests -= 1;
        for waiter in self.control.release(rank, kind) {
            if !self.tickets.iter().any(|ticket| ticket.rank == waiter) {
                worker.rouse(self.job_rank_of(waiter));
            }
        }
    }

    fn job_rank_of(&self, rank: usize) -> usize {
        self.group.job_rank(rank).expect("a rank of the window")
    }

    /// Tells the guests whose turn has come, and those for whom it never will.
    fn tend_queue(&mut self, worker: &mut Worker) {
        let version = worker.membership_version();
        let anyone_left = std::mem::replace(&mut self.membership_version, version) != version;
        if anyone_left || self.lock_watch.is_due() {
            for (rank, job_rank) in self.group.job_ranks().enumerate() {
                self.control.check_on(rank, job_rank, worker);
            }
        }
        let mut tickets = std::mem::take(&mut self.tickets);
        tickets.retain(|&ticket| {
            let Some(outcome) = self.control.claim(ticket) else {
                return true;
            };
            let verdict = outcome.map_or_else(Verdict::BlockedBy, |()| Verdict::Done);
            self.answer(self.job_rank_of(ticket.rank), verdict, worker);
            false
        });
        self.tickets = tickets;
    }
}
