//! A ticket lock that never blocks: it lends a value to calls in the order in which they were made.
//!
//! A call that finds it free needs no locked instruction, which would wait for the stores that the
//! last call made to shared cache lines.
#![allow(unsafe_code)]

use crate::lock;
use foldhash::HashMap;
use ringbell_transport::{TaskId, Worker};
use std::cell::UnsafeCell;
use std::sync::{
    Mutex,
    atomic::{
        AtomicU64,
        Ordering::{Acquire, Relaxed, Release},
    },
};

/// A place in a queue. Later tickets wait until it is given back.
#[must_use]
pub(crate) struct Ticket(u64);

pub(crate) struct Queue<T> {
    issued: AtomicU64,
    serving: AtomicU64,
    /// The tasks that wait, by ticket.
    waiting: Mutex<HashMap<u64, TaskId>>,
    value: UnsafeCell<T>,
}

// SAFETY: only the holder of the one ticket that is being served reaches the value.
unsafe impl<T: Send> Sync for Queue<T> {}

impl<T> Queue<T> {
    pub fn new(value: T) -> Self {
        let (issued, serving, waiting) = Default::default();
        Queue { issued, serving, waiting, value: UnsafeCell::new(value) }
    }

    /// # Safety
    /// One thread at a time takes tickets, and uses them with this queue only.
    #[inline(always)]
    pub unsafe fn take_ticket(&self) -> Ticket {
        let number = self.issued.load(Relaxed);
        self.issued.store(number + 1, Relaxed);
        Ticket(number)
    }

    /// The value, if all earlier tickets have been given back.
    #[inline(always)]
    pub fn get<'a>(&'a self, ticket: &'a mut Ticket) -> Option<&'a mut T> {
        // SAFETY: no other ticket has this number, and this one stays borrowed.
        (self.serving.load(Acquire) == ticket.0).then(|| unsafe { &mut *self.value.get() })
    }

    /// Like [`Self::get`]. A task that gets nothing is woken when its ticket is served.
    #[inline]
    pub fn poll<'a>(&'a self, ticket: &'a mut Ticket, worker: &Worker) -> Option<&'a mut T> {
        let (number, value) = (ticket.0, self.get(ticket));
        if value.is_none()
            && let Some(task) = worker.current_task()
        {
            lock(&self.waiting).insert(number, task);
        }
        value
    }

    /// Gives back the ticket that is being served, and wakes the task that has the next.
    #[inline]
    pub fn leave(&self, ticket: Ticket, worker: &mut Worker) {
        let next = ticket.0 + 1;
        self.leave_last(ticket);
        if self.issued.load(Relaxed) != next
            && let Some(task) = lock(&self.waiting).remove(&next)
        {
            worker.wake_task(task);
        }
    }

    /// [`Self::leave`] for a blocking call, during which no later call can be made.
    #[inline(always)]
    pub fn leave_last(&self, ticket: Ticket) {
        assert!(self.serving.load(Relaxed) == ticket.0);
        self.serving.store(ticket.0 + 1, Release);
    }
}
