//! A call's use of its machine's shared segment: it queues for the segment, and runs exchanges there.
#![allow(unsafe_code)]

use super::{Binding, Route};
use crate::{
    Error, Result,
    choice::Summary,
    schedule::Share,
    shared_segment::{Exchange, OpenSegment, SharedSegment, Stop, Ticket},
};
use ringbell_transport::{Endpoint, Worker};

/// As the number of steps that an exchange replaces: all that a schedule can have.
const ALL_STEPS: usize = u32::MAX as usize;

/// The part of a run that uses the segment. Without a ticket it does nothing.
#[derive(Default)]
pub(super) struct Sharing {
    pub call: Summary,
    /// One exchange does the whole call.
    pub is_whole: bool,
    /// The job rank that the exchange waits for.
    pub awaited: Option<usize>,
    ticket: Option<Ticket>,
    is_queued: bool,
    /// The exchange under way, and the number of steps that it replaces.
    exchange: Option<(Exchange, usize)>,
}

fn open<'a>(ticket: &'a mut Option<Ticket>, route: Route<'a>) -> Option<&'a mut OpenSegment> {
    route.segment?.get(ticket.as_mut()?)
}

impl Sharing {
    pub fn set_ticket(&mut self, ticket: Ticket) {
        (self.ticket, self.is_queued) = (Some(ticket), true);
    }

    pub fn has_ticket(&self) -> bool {
        self.ticket.is_some()
    }

    pub fn await_earlier_calls(&mut self, worker: &Worker, route: Route) -> Option<()> {
        match self.ticket.as_mut().zip(route.segment) {
            Some((ticket, segment)) => segment.queue.poll(ticket, worker).map(drop),
            None => Some(()),
        }
    }

    /// Returns whether the call can begin: it has the segment, or goes without.
    #[inline]
    pub fn enter(&mut self, worker: &mut Worker, route: Route, binding: &Binding) -> Result<bool> {
        let queued = self.ticket.as_mut().filter(|_| self.is_queued);
        let Some((ticket, segment)) = queued.zip(route.segment) else { return Ok(true) };
        if segment.enter(ticket, worker, route).transpose()?.is_none() {
            return Ok(false);
        }
        self.is_queued = false;
        if let Some(segment) = segment.get(ticket).filter(|_| self.is_whole) {
            self.exchange = Some((segment.begin_call(route, &self.call, binding), ALL_STEPS));
        }
        Ok(true)
    }

    /// Begins the step if the segment can take it. Otherwise the steps that it replaces will run.
    pub fn begin_step(&mut self, route: Route, step: Share, binding: &Binding) {
        if let Some(segment) = open(&mut self.ticket, route)
            && (self.call.regular || step.suits_any_call())
        {
            self.exchange =
                Some((segment.begin_step(route, step, binding), step.replaces as usize));
        }
    }

    /// Advances the exchange, if there is one. Returns the steps to skip, or `None` until it ends.
    ///
    /// # Safety
    /// The bound buffers must be valid, and free of other users.
    #[inline]
    pub unsafe fn advance(
        &mut self,
        worker: &mut Worker,
        route: Route,
        binding: &Binding,
    ) -> Result<Option<usize>> {
        let Some((exchange, _)) = &mut self.exchange else { return Ok(Some(0)) };
        let segment = open(&mut self.ticket, route).expect("an exchange holds its segment");
        self.awaited = None;
        // SAFETY: the caller's promise.
        match unsafe { segment.advance(worker, exchange, binding) } {
            Ok(()) => Ok(self.exchange.take().map(|(_, replaced)| replaced)),
            Err(Stop::Failed(error)) => Err(error),
            Err(Stop::Pending) => {
                self.awaited = Some(segment.awaited());
                Ok(None)
            }
        }
    }

    /// Fails the call on every rank, and returns its error.
    #[cold]
    pub fn fail_call(&mut self, worker: &mut Worker, route: Route, error: Error) -> Error {
        self.exchange = None;
        match self.ticket.as_mut().zip(route.segment) {
            Some((ticket, segment)) => segment.fail_call(ticket, worker, route.tag, error),
            None => route.history.fail_call(worker, route.tag, error),
        }
    }

    #[inline]
    pub fn leave(&mut self, worker: &mut Worker, route: Route) {
        if let Some((ticket, segment)) = self.ticket.take().zip(route.segment) {
            segment.queue.leave(ticket, worker);
        }
    }
}

impl Binding {
    /// Runs a whole blocking call as one exchange, spinning outside the endpoint's lock. Returns
    /// false, with no data moved, if the segment is unavailable.
    ///
    /// # Safety
    /// The bound buffers must be valid, and no other call on the segment can be made meanwhile.
    #[inline(always)]
    pub unsafe fn run_shared(
        &mut self,
        endpoint: &Endpoint,
        segment: &SharedSegment,
        route: Route,
        call: &Summary,
    ) -> Result<bool> {
        // SAFETY: the caller's promise.
        let mut ticket = unsafe { segment.queue.take_ticket() };
        let mut result = Ok(false);
        if segment.get(&mut ticket).is_none() {
            result = wait_to_enter(endpoint, segment, &mut ticket, route).map(|()| false);
        }
        if let Some(open) = segment.get(&mut ticket) {
            if !call.has_varying_blocks() {
                self.lay_out_streams();
            }
            let mut exchange = open.begin_call(route, call, self);
            // SAFETY: the caller's promise.
            result = unsafe {
                self.begin();
                match open.complete(endpoint, &mut exchange, self) {
                    Ok(()) => {
                        self.finish();
                        Ok(true)
                    }
                    Err(Stop::Failed(error)) => Err(error),
                    Err(Stop::Pending) => unreachable!("an endpoint blocks"),
                }
            };
        }
        let result = result.map_err(|error| {
            endpoint.with(|worker| segment.fail_call(&mut ticket, worker, route.tag, error))
        });
        segment.queue.leave_last(ticket);
        result
    }
}

#[cold]
fn wait_to_enter(
    endpoint: &Endpoint,
    segment: &SharedSegment,
    ticket: &mut Ticket,
    route: Route,
) -> Result<()> {
    endpoint.wait_until(|worker| {
        worker.name_wait(|| route.digest.operation().name());
        segment.enter(ticket, worker, route)
    })
}
